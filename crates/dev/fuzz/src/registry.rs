//! Schemas as a registry gives them, and the values that they describe.

use std::convert::Infallible;

use offtake_core::{Format, FormatOptions, RegistrySettings, Secret};
use offtake_formats::{
    Encoded, RegisteredSchema, SchemaCache, SchemaFetcher, SchemaName, SchemaReference,
};

use crate::records::decodes;
use crate::{Target, texts};

/// Each value names schema 1.
const FRAME: &[u8] = b"\0\0\0\0\x01";

/// A letter for the format. Then a schema, one that it may refer to as `other`, and a value, with
/// a zero byte after each of the schemas.
pub const REGISTERED_SCHEMA: Target = Target {
    name: "registered-schema",
    run: |input| decode(input).unwrap_or(false),
    seeds: || {
        texts(&[
            concat!(
                r##"j{"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}, "b": {"$ref": "other"},
                "c": {"oneOf": [{"type": "null"}, {"type": "string", "format": "date-time"}]},
                "d": {"type": "number", "title": "org.apache.kafka.connect.data.Decimal", "connect.type": "bytes",
                "connect.parameters": {"scale": "2"}, "connect.index": 0}, "e": {"enum": ["x", null]}},
                "$defs": {"a": {"type": ["array", "null"], "items": {"$ref": "#"}}}}"##,
                "\0",
                r#"{"type": "object", "additionalProperties": {"type": "integer", "title": "io.debezium.time.NanoTimestamp"}}"#,
                "\0",
                r#"{"a": [{"e": "x"}], "b": {"k": 5}, "c": "2026-03-02T09:14:05Z", "d": 1.50}"#
            ),
            concat!(
                r#"a{"type": "record", "name": "T", "fields": [{"name": "u", "type": ["null", "n.U"]}, {"name": "d", "type":
                {"type": "int", "connect.name": "io.debezium.time.Date"}}]}"#,
                "\0",
                r#"{"type": "fixed", "name": "U", "namespace": "n", "size": 2, "logicalType": "decimal", "precision": 4, "scale": 1}"#,
                "\0\x02\x01\x02\x08"
            ),
            concat!(
                r#"psyntax = "proto3"; import "other"; import "google/type/date.proto";
                message M { sint64 a = 1; oneof one { O o = 2; string s = 3; } map<string, E> m = 4; google.type.Date d = 5;
                enum E { X = 0; } }"#,
                "\0",
                r#"syntax = "proto3"; message O { repeated fixed32 n = 1; }"#,
                "\0\0\x08\x03\x1a\x01s"
            ),
        ])
    },
};

struct OneSchema<'a> {
    format: Format,
    text: &'a str,
    other: &'a str,
}

impl SchemaFetcher for OneSchema<'_> {
    type Error = Infallible;

    fn fetch(&self, _: &SchemaName) -> Result<Option<RegisteredSchema>, Infallible> {
        Ok(Some(RegisteredSchema {
            format: self.format,
            text: self.text.into(),
            references: vec![SchemaReference {
                name: "other".into(),
                text: self.other.into(),
            }],
        }))
    }
}

fn decode(input: &[u8]) -> Option<bool> {
    let (format, rest) = match input.split_first()? {
        (b'a', rest) => (Format::Avro, rest),
        (b'p', rest) => (Format::Protobuf, rest),
        (_, rest) => (Format::FramedJson, rest),
    };
    let mut parts = rest.splitn(3, |&byte| byte == 0);
    let schema = OneSchema {
        format,
        text: str::from_utf8(parts.next()?).ok()?,
        other: str::from_utf8(parts.next()?).ok()?,
    };
    let value = [FRAME, parts.next()?].concat();
    let encoded = Encoded::bare(&value);

    // The address only names the cache, which the decoder finds as long as it is held here.
    let registry = RegistrySettings {
        url: Secret("http://127.0.0.1".into()),
        login: None,
        ca_file: None,
        identity: None,
    };
    let cache = SchemaCache::shared(&registry);
    let fetched = cache.fetch(&SchemaName::of(&encoded)?, &schema);
    fetched.map_err(|error| error.to_string()).ok()?;
    let options = FormatOptions {
        registry: Some(registry),
        ..FormatOptions::default()
    };
    Some(decodes(format, &options, encoded))
}
