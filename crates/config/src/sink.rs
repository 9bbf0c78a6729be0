//! The `sink` section.

use std::time::Duration;

use offtake_core::*;

use crate::format::Formats;
use crate::reader::{Item, Section};
use crate::{columns, table};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Postgres,
    Sqlite,
    File,
    Stdout,
    Kafka,
    Discard,
}

const KINDS: [(&str, Kind); 7] = [
    ("postgres", Kind::Postgres),
    ("sqlite", Kind::Sqlite),
    ("file", Kind::File),
    ("stdout", Kind::Stdout),
    ("kafka", Kind::Kafka),
    ("discard", Kind::Discard),
    ("postgresql", Kind::Postgres),
];
const ROW_KEYS: [&str; 4] = ["kind", "columns", "on_unknown_field", "on_tombstone"];
const DEFAULT_ROLL: Roll = Roll { bytes: 128 << 20, every: Duration::from_secs(300) };

impl Kind {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Postgres => {
                &["url", "dialect", "connections", "work_schema", "before", "after_batch", "after_batch_every", "after"]
            }
            Self::Sqlite => &["path", "before", "after_batch", "after_batch_every", "after"],
            Self::File => &["path", "path_template", "encoding", "roll", "permissions", "escape_formulas", "template"],
            Self::Stdout => &["encoding", "escape_formulas", "template"],
            Self::Kafka => &crate::topic_sink::KEYS,
            Self::Discard => &[],
        }
    }
}

pub(crate) fn read(item: &Item<'_>, formats: &Formats, source: Option<&SourceSettings>) -> Option<SinkSettings> {
    let topics = &source.map(|source| source.topics.clone()).unwrap_or_default();
    let kind = item.entries()?.into_iter().find(|(key, _)| *key == "kind").and_then(|(_, kind)| kind.one_of(&KINDS));
    // Without a kind, only keys that no kind has can be called wrong.
    let kinds = KINDS[..5].iter().map(|&(_, each)| each).filter(|&each| kind.is_none_or(|kind| kind == each));
    let mut keys =
        ROW_KEYS[..if matches!(kind, Some(Kind::Kafka | Kind::Discard)) { 1 } else { ROW_KEYS.len() }].to_vec();
    let table_keys = table::TARGET_KEYS.iter().filter(|_| matches!(kind, None | Some(Kind::Postgres | Kind::Sqlite)));
    for key in kinds.flat_map(Kind::keys).chain(table_keys) {
        keys.extend((!keys.contains(key)).then_some(*key));
    }
    keys.extend(["template", "key_template"].iter().filter(|_| kind == Some(Kind::Kafka)));
    keys.extend(kind.is_none().then_some("key_template"));
    keys.extend(keys.contains(&"template").then_some("on_bad_cast"));
    keys.extend(["id", "filter", "time"].iter().filter(|_| kind != Some(Kind::Discard)));
    let section = item.section(&keys)?;
    section.require("kind", "postgres");
    let rows = || RowSettings {
        format: formats.value,
        decoding: formats.decoding.clone(),
        columns: section.read("columns", |columns| columns::read(columns, formats.value, false)).unwrap_or_default(),
        on_unknown_field: section.read("on_unknown_field", Item::word).unwrap_or(OnUnknownField::Warn),
        on_tombstone: section
            .read("on_tombstone", |item| table::on_tombstone(item, Mode::Insert))
            .unwrap_or(OnTombstone::Skip),
    };
    let table = || table::read(&section, formats, topics);
    Some(match kind? {
        Kind::Postgres => {
            let (url, table) = (section.get("url").map_or(Some(String::new()), postgres_url), table());
            SinkSettings::Postgres { url: Secret(url?), table: table? }
        }
        Kind::Sqlite => {
            let (path, table) = (section.require("path", "orders.db").and_then(Item::path), table());
            SinkSettings::Sqlite { path: path?, table: table? }
        }
        Kind::File => SinkSettings::File(file(&section, rows(), topics)?),
        Kind::Stdout => SinkSettings::Stdout(text(&section, rows())),
        Kind::Kafka => SinkSettings::Kafka(crate::topic_sink::read(&section, source)?),
        Kind::Discard => SinkSettings::Several(Vec::new()),
    })
}

fn postgres_url(item: &Item<'_>) -> Option<String> {
    let url = item.text()?;
    match (item.reader.environment.check_postgres_url)(&url) {
        Ok(()) => Some(url),
        Err(why) => item.fault(
            format!("`sink.url` {why}"),
            "write it like `postgres://user@host:5432/database?sslmode=verify-full`",
        ),
    }
}

pub(crate) fn template(item: &Item<'_>, text: &str, topics: &TopicSelection, is_path: bool) -> Option<Template> {
    let remedy = if is_path {
        "the placeholders are {topic}, {partition}, {date} and a pattern's captures, as {1}"
    } else {
        "the placeholders are {topic} and a pattern's captures, as {1}"
    };
    let template = match Template::parse(text) {
        Ok(template) => template,
        Err(why) => return item.fault(format!("in `{}`, {why}", item.name), remedy),
    };
    for piece in &template.0 {
        match piece {
            Piece::Partition | Piece::Date if !is_path => {
                return item.fault("only a path can depend on the partition or the date", remedy);
            }
            Piece::Capture(group) if topics.0.iter().any(|entry| entry.name.capture_count() < *group) => {
                return item.fault(
                    format!("`{{{group}}}` needs a group {group} in every entry of `source.topics`"),
                    "capture it with brackets, as in `logs-(.*)`",
                );
            }
            _ => {}
        }
    }
    Some(template)
}

/// `table` or `schema.table`. A part in double quotes may hold dots.
pub(crate) fn table_name(item: &Item<'_>, topics: &TopicSelection) -> Option<TableName> {
    let text = item.text()?;
    let mut parts = vec![String::new()];
    let mut is_quoted = false;
    let mut chars = text.trim().chars().peekable();
    while let Some(c) = chars.next() {
        let part = parts.last_mut()?;
        match c {
            '"' if is_quoted && chars.next_if_eq(&'"').is_none() => is_quoted = false,
            '"' if !is_quoted && part.is_empty() => is_quoted = true,
            '.' if !is_quoted => parts.push(String::new()),
            _ => part.push(c),
        }
    }
    if is_quoted || parts.len() > 2 || parts.iter().any(String::is_empty) {
        return item.invalid(
            "`table` or `schema.table`",
            "put a part that holds a dot in double quotes, as in 'sales.\"orders.v2\"'",
        );
    }
    let mut parts = parts.iter().rev().map(|part| template(item, part, topics, false));
    Some(TableName { table: parts.next()??, schema: parts.next().map_or(Some(None), |schema| schema.map(Some))? })
}

fn text(section: &Section<'_>, rows: RowSettings) -> TextSettings {
    let has_template = section.get("template").is_some();
    let encoding =
        section.read("encoding", Item::word).unwrap_or(if has_template { Encoding::Verbatim } else { Encoding::Lines });
    if let Some(item) = section.get("escape_formulas").filter(|_| encoding != Encoding::Csv) {
        item.error("`escape_formulas` is for CSV", "set `encoding: csv`, or remove it");
    }
    if let Some(item) = section.get("columns").filter(|_| matches!(encoding, Encoding::Lines | Encoding::Verbatim)) {
        item.error(
            format!("`encoding: {encoding}` writes each value as it is, and has no columns"),
            "set `encoding` to `jsonl` or `csv`",
        );
    }
    if let Some(format) =
        rows.format.filter(|format| format.is_decoded() && rows.columns.is_empty() && encoding != Encoding::Csv)
    {
        section.item.error(
            format!("`format: {format}` reaches a text sink only as columns"),
            "list `columns`, or set `encoding: csv`",
        );
    }
    TextSettings { encoding, escape_formulas: section.read("escape_formulas", Item::flag).unwrap_or(false), rows }
}

fn file(section: &Section<'_>, rows: RowSettings, topics: &TopicSelection) -> Option<FileSettings> {
    let text = text(section, rows);
    let roll = section.get("roll").map_or(Some(None), roll);
    let permissions = section.read("permissions", |item| match roll {
        Some(Some(_)) => {
            item.fault("`permissions` is for a file that is appended to", "remove it, and set those of the folder")
        }
        _ => item.parsed("permissions in octal", "`0640`", |text| {
            u32::from_str_radix(text, 8).ok().filter(|&bits| bits <= 0o777)
        }),
    });
    if let Some(item) = section.get("path_template") {
        if section.get("path").is_some() || !text.rows.columns.is_empty() {
            item.error("`path_template` cannot stand beside `path` or `columns`", "keep one of them");
        }
        let root = item.reader.folder.join(crate::branches::split_path(&item.local_path()?).0).components().collect();
        return Some(FileSettings {
            root,
            below_root: Template(vec![Piece::Rendered]),
            roll: roll?,
            permissions,
            text,
        });
    }
    let item = section.require("path", "out/{topic}")?;
    let path = item.local_path()?;
    let roll = roll?;
    let fixed = &path[..path.find(['{', '}']).unwrap_or(path.len())];
    let root_length =
        if roll.is_some() && fixed == path { path.len() } else { fixed.rfind('/').map_or(0, |slash| slash + 1) };
    let (root, below_root) = path.split_at(root_length);
    if below_root.split('/').any(|part| part == "..")
        || (roll.is_none() && (below_root.is_empty() || below_root.ends_with('/')))
    {
        return item.invalid(
            "a file's path, or with `roll` a folder's",
            "end it in a file name or add `roll`, and use no `..` after a placeholder",
        );
    }
    let root = item.reader.folder.join(root).components().collect();
    Some(FileSettings { root, below_root: template(item, below_root, topics, true)?, roll, permissions, text })
}

fn roll(item: &Item<'_>) -> Option<Option<Roll>> {
    if !item.is_map() {
        return Some(
            item.parsed("`bytes`, `every` or both", "`{bytes: 128MiB, every: 5m}`", |text| text.parse::<bool>().ok())?
                .then_some(DEFAULT_ROLL),
        );
    }
    let section = item.section(&["bytes", "every"])?;
    Some(Some(Roll {
        bytes: section.read("bytes", |bytes| bytes.size("1", "1TiB")).map_or(DEFAULT_ROLL.bytes, |bytes| bytes as u64),
        every: section.read("every", Item::duration).unwrap_or(DEFAULT_ROLL.every),
    }))
}
