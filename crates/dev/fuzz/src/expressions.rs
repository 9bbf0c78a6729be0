//! The small languages within settings, requests and PostgreSQL's catalog.

use offtake_columnar::ColumnType;
use offtake_config::{parse_path, parse_size, parse_span, parse_start};
use offtake_core::Template;
use offtake_iceberg_sink::for_fuzzing::PartitionTerm;
use offtake_runtime::ResetTarget;
use offtake_sql_sink::for_fuzzing::{Pick, Type, find_password, origins};

use crate::{Target, texts};

/// A letter that chooses the language, and a text in it.
pub const EXPRESSION: Target = Target {
    name: "expression",
    run: |input| {
        let Some((letter, text)) = input.split_first() else {
            return false;
        };
        let Ok(text) = str::from_utf8(text) else {
            return false;
        };
        match letter {
            b'c' => is_column_type(text),
            b'f' => parse_path(text).is_some(),
            b'i' => PartitionTerm::parse(text).is_some(),
            b'p' => find_password(text, ["host", "5432", "shop", "user"]).is_some(),
            b'r' => offtake_broker::is_valid_pattern(text),
            b's' => Pick::parse(text).is_some() || Type::parse(text).is_some(),
            b't' => Template::parse(text).is_ok(),
            b'u' => is_amount(text),
            b'v' => !origins(text).is_empty(),
            _ => false,
        }
    },
    seeds: || {
        texts(&[
            "cstruct<a: list<decimal(12,2)>, b: map<string, timestamptz_ns>>",
            r#"f.x[0]."y \"z""#,
            "ibucket(16, .id)",
            "p# c\nother:*:*:*:x\nhost:*:shop:user:a\\:b",
            r"r(?i)logs-[^\d\p{L}a-f[:upper:]]{1,3}\Q.*\E|\x{41}\101(?P<n>.)",
            "s(cast(j AS jsonb) -> 'a' #>> '{b, c}')::numeric(10, 2)",
            "sjson_extract_path_text(\"J\", 'a', 'b')::timestamp(3) with time zone",
            "t{{a}}/{topic}/{1}/{.b[0]}/{hour}",
            "u1.5MiB",
            "u250ms",
            "ulast 5",
            "u2026-01-31T12:00:00+01:00",
            r"v({QUERY ({TARGETENTRY :expr {VAR} :resno 1 :resname a\} :resorigtbl 16384 :resorigcol 2 })})",
        ])
    },
};

/// A type that is shown in a message can be pasted into a pipeline file.
fn is_column_type(text: &str) -> bool {
    let Some(kind) = ColumnType::parse(text) else {
        return false;
    };
    assert_eq!(ColumnType::parse(&kind.to_string()), Some(kind));
    true
}

/// A size, a span of time, or a place in a partition.
fn is_amount(text: &str) -> bool {
    let accepted = [
        parse_size(text).is_some(),
        parse_span(text).is_some(),
        parse_start(text).is_some(),
        text.parse::<ResetTarget>().is_ok(),
    ];
    accepted.contains(&true)
}
