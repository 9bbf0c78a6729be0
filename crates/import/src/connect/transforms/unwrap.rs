//! Debezium's `ExtractNewRecordState`.

use offtake_core::UnwrappedDelete::{Drop, Rewrite, Tombstone};

use super::Transform;
use crate::connect::chain::{Action, Unwrap, path_of};

/// Unless the sink `takes_tombstones`, deletes are dropped by default. That was Debezium's default
/// once, and under today's the connector would have failed at the first.
pub fn read(transform: &mut Transform<'_, '_>, takes_tombstones: bool) {
    let keys = &transform.keys;
    if transform.is_schemaless {
        let why = "unwraps change events here, while Debezium leaves those without a schema whole";
        keys.warn("type", why, "to store whole events, remove the transform");
    }
    let has_older_keys = keys.has("delete.handling.mode") | keys.has("drop.tombstones");
    let (deletes, keeps_tombstones) = if keys.has("delete.tombstone.handling.mode") {
        let modes = [
            ("tombstone", (Tombstone, false)),
            ("delete-to-tombstone", (Tombstone, false)),
            ("drop", (Drop, false)),
            ("rewrite", (Rewrite, false)),
            ("rewrite-with-tombstone", (Rewrite, true)),
        ];
        keys.word("delete.tombstone.handling.mode", &modes)
    } else if has_older_keys || !takes_tombstones {
        let modes = [("drop", Drop), ("none", Tombstone), ("rewrite", Rewrite)];
        (
            keys.word("delete.handling.mode", &modes),
            !keys.flag("drop.tombstones", true),
        )
    } else {
        (Tombstone, false)
    };
    let prefix = keys
        .any_text("add.fields.prefix")
        .map_or("__".into(), |it| it.value);
    let fields = keys.list("add.fields");
    let fields = fields
        .iter()
        .map(|field| added_field(field, &prefix))
        .collect();
    let header_prefix = keys
        .any_text("add.headers.prefix")
        .map_or("__".into(), |it| it.value);
    let headers = keys.list("add.headers");
    let headers = headers
        .iter()
        .map(|it| added_field(it, &header_prefix).0)
        .collect();
    transform.set_headers(headers, true);
    transform.push(Action::Unwrap(Unwrap {
        deletes,
        keeps_tombstones,
        fields,
    }));
}

/// Its name in the row, and its path in the event.
fn added_field(entry: &str, prefix: &str) -> (String, String) {
    let (field, name) = entry.split_once(':').unwrap_or((entry, entry));
    let path = match field.split_once('.') {
        Some((part, field)) => path_of(part) + &path_of(field),
        None => match field {
            "op" | "ts_ms" | "ts_us" | "ts_ns" => path_of(field),
            "id" | "total_order" | "data_collection_order" => format!(".transaction.{field}"),
            _ => format!(".source{}", path_of(field)),
        },
    };
    (format!("{prefix}{}", name.replace('.', "_")), path)
}
