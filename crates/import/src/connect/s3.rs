//! Confluent's S3 sink. Its folders are kept, and the files in them have Offtake's names.

use super::Connector;
use super::chain::{Action, path_of};
use super::converters::Encoding;
use super::java::{self, TimePart, literal};
use super::settings::{Keys, shown};
use crate::document::Map;

const MILLIS_PER_HOUR: u64 = 3_600_000;
const DAILY: &str = "'year'=YYYY/'month'=MM/'day'=dd";
const PAYLOAD: &str = r#"if type == "object" and has("payload") then .payload else error("the value has no schema and payload") end"#;

pub fn sink(connector: &mut Connector<'_>) -> Option<Map> {
    let keys = &connector.keys.clone();
    let bucket = keys.require("s3.bucket.name", "name the bucket");
    let folder = keys
        .any_text("topics.dir")
        .map_or("topics".into(), |it| it.value);
    let (encoding, partitioned) = (encoding(connector), partitioner(keys));
    let store = Map::default()
        .with_some("endpoint", keys.passed("store.url"))
        .with_some("region", keys.passed("s3.region"))
        .with_some("access_key", keys.passed("aws.access.key.id"))
        .with_some("secret_key", keys.passed("aws.secret.access.key"));
    let intervals =
        ["rotate.schedule.interval.ms", "rotate.interval.ms"].map(|key| keys.number(key));
    let every = intervals.into_iter().flatten().min();
    let on_tombstone = keys.word(
        "behavior.on.null.values",
        &[("fail", Some("reject")), ("ignore", None)],
    );
    if let Some(router) = &connector.chain.time_router {
        let message = "`TimestampRouter` is not supported before the S3 sink";
        return keys
            .reporter
            .fail(router.span, message, "use `TimeBasedPartitioner`");
    }

    let (partition, time_keys) = partitioned?;
    let path = bucket?.map(|bucket| {
        let path = format!(
            "{}/{}/{{topic}}/{partition}",
            literal(&bucket),
            literal(&folder)
        );
        let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
        format!("s3://{}", names.join("/"))
    });
    let sink = Map::of("kind", "file")
        .with("path", path)
        .and(time_keys)
        .and(encoding?)
        .with_some(
            "roll",
            every.map(|millis| Map::of("every", format!("{millis}ms"))),
        )
        .with_some("s3", store.non_empty())
        .with_some("on_tombstone", on_tombstone);
    Some(Map::of("sink", sink))
}

/// It may add a last step to the chain.
fn encoding(connector: &mut Connector<'_>) -> Option<Map> {
    let Connector {
        keys,
        chain,
        values,
        ..
    } = connector;
    let key = "format.class";
    keys.require(key, "name the files' format")?;
    let (class, span) = (keys.class(key)?, keys.span_of(key));
    let text = |encoding: &str| {
        let compression = keys.word(
            "s3.compression.type",
            &[("none", None), ("gzip", Some("gzip"))],
        );
        Map::of("encoding", encoding).with_some("compression", compression)
    };
    match class.as_str() {
        "ParquetFormat" => {
            let codecs = ["snappy", "zstd", "gzip", "none"].map(|codec| (codec, codec));
            let codecs = [&codecs[..], &[("uncompressed", "none")]].concat();
            Some(
                Map::of("encoding", "parquet")
                    .with("compression", keys.word("parquet.codec", &codecs)),
            )
        }
        "ByteArrayFormat" => {
            let separator = "format.bytearray.separator";
            if !matches!(keys.untrimmed(separator), None | Some("\n" | "\\n")) {
                keys.fail::<()>(separator, "is not a line feed", "remove it");
            }
            let encoding = text("lines");
            match values.as_ref()?.encoding {
                Encoding::Bytes => Some(encoding),
                _ => keys.fail(key, "needs the values as bytes", "use `ByteArrayConverter`"),
            }
        }
        "JsonFormat" => {
            let (encoding, values) = (text("jsonl"), values.as_mut()?);
            let last_step = match values.encoding {
                Encoding::Bytes => {
                    return keys.fail(
                        key,
                        "would write each value in base64",
                        "use `ByteArrayFormat`",
                    );
                }
                Encoding::Json | Encoding::Text => return Some(encoding),
                Encoding::EnvelopedJson if chain.steps.is_empty() => {
                    chain.push(Action::Reshape(Map::of("jq", PAYLOAD)), span);
                    return Some(encoding);
                }
                Encoding::EnvelopedJson => Some(Map::of("encode", "json")),
                Encoding::Avro => {
                    values.options.set("bytes", "base64");
                    None
                }
                Encoding::Protobuf | Encoding::JsonSchema => None,
            };
            last_step
                .into_iter()
                .for_each(|step| chain.push(Action::Reshape(step), span));
            keys.warn(
                key,
                "writes a time as RFC 3339 text here, and a decimal as a number, where Connect writes a count and base64",
                "if the values have such fields, check what reads the files",
            );
            Some(encoding)
        }
        _ => keys.fail(
            key,
            &format!("is {}, which is not supported", shown(&class)),
            "use `JsonFormat`, `ParquetFormat` or `ByteArrayFormat`",
        ),
    }
}

/// The path below a topic's folder, and the keys that say which time it goes by.
fn partitioner(keys: &Keys<'_>) -> Option<(String, Map)> {
    let key = "partitioner.class";
    let pattern = match keys.class(key).as_deref().unwrap_or("DefaultPartitioner") {
        "DefaultPartitioner" => {
            note_unused_time_keys(keys);
            return Some(("partition={partition}".into(), Map::default()));
        }
        "FieldPartitioner" => {
            note_unused_time_keys(keys);
            keys.require("partition.field.name", "name the fields")?;
            keys.warn(
                "partition.field.name",
                "gives the same folders only for values of ASCII letters, digits, `_`, `-` and `.`. \
                 Other characters are percent-encoded here, and NULL is a bad record",
                "if the fields have such values, check what reads the folders",
            );
            let folder = |field: &String| format!("{}={{{}}}", literal(field), path_of(field));
            let folders: Vec<_> = keys
                .list("partition.field.name")
                .iter()
                .map(folder)
                .collect();
            return Some((folders.join("/"), Map::default()));
        }
        "DailyPartitioner" => DAILY.to_owned(),
        "HourlyPartitioner" => format!("{DAILY}/'hour'=HH"),
        "TimeBasedPartitioner" => {
            let pattern = keys
                .require("path.format", "add the folders' pattern")?
                .value;
            check_duration(keys, &pattern);
            pattern
        }
        other => {
            let remedy = "use the default, field, time-based, daily or hourly partitioner";
            return keys.fail(
                key,
                &format!("is {}, which is not supported", shown(other)),
                remedy,
            );
        }
    };
    let (folders, time_field) = (time_folders(keys, &pattern), time_field(keys));
    let zone = keys.require("timezone", "name the zone of the folders' times")?;
    let time_keys =
        time_field?.with_some("timezone", Some(zone).filter(|zone| zone.value != "UTC"));
    Some((folders?, time_keys))
}

fn note_unused_time_keys(keys: &Keys<'_>) {
    if keys.has("path.format") {
        let remedy = "it has none in Connect either. Only `TimeBasedPartitioner` uses it";
        keys.warn("path.format", "has no effect with this partitioner", remedy);
    }
}

/// Connect rounds each time down to this duration, which must then not move it to another folder.
fn check_duration(keys: &Keys<'_>, pattern: &str) {
    let has_hours = java::time_parts(pattern).contains(&TimePart::Letters('H', 2));
    let per_folder = MILLIS_PER_HOUR * if has_hours { 1 } else { 24 };
    if keys
        .number("partition.duration.ms")
        .is_some_and(|millis| !per_folder.is_multiple_of(millis))
    {
        let why = "does not divide the time that one folder of `path.format` covers";
        keys.fail::<()>(
            "partition.duration.ms",
            why,
            &format!("set it to {per_folder}"),
        );
    }
}

fn time_folders(keys: &Keys<'_>, pattern: &str) -> Option<String> {
    let part = |part| match part {
        TimePart::Literal(c) => Some(literal(&c.to_string())),
        TimePart::Letters('y' | 'Y', 1 | 3 | 4) => Some("{year}".to_owned()),
        TimePart::Letters('M', 2) => Some("{month}".to_owned()),
        TimePart::Letters('d', 2) => Some("{day}".to_owned()),
        TimePart::Letters('H', 2) => Some("{hour}".to_owned()),
        TimePart::Letters(letter, count) => {
            let why = format!(
                "has {}, which is not supported",
                shown(&letter.to_string().repeat(count))
            );
            keys.fail(
                "path.format",
                &why,
                "use `YYYY`, `MM`, `dd` and `HH`, and put other letters in quotes",
            )
        }
    };
    let folders: Option<String> = java::time_parts(pattern).into_iter().map(part).collect();
    Some(folders?.replace("{year}-{month}-{day}", "{date}"))
}

fn time_field(keys: &Keys<'_>) -> Option<Map> {
    let key = "timestamp.extractor";
    match keys.text_or(key, "Wallclock").as_str() {
        "Record" => Some(Map::default()),
        "RecordField" => {
            let path: String = keys
                .text_or("timestamp.field", "timestamp")
                .split('.')
                .map(path_of)
                .collect();
            Some(Map::of(
                "time_field",
                Map::of("from", path).with("epoch", "ms"),
            ))
        }
        "Wallclock" => {
            let why = "is `Wallclock`, but here a record's own timestamp decides its folder";
            keys.warn(
                key,
                why,
                "set it to `Record`; the two differ only while there is a backlog",
            );
            Some(Map::default())
        }
        _ => keys.fail(key, "is Java code", "use `Record` or `RecordField`"),
    }
}
