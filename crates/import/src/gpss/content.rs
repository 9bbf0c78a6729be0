//! A record's value, key and place, as a format and the columns that expressions can name.

use super::job::{Content, Job};
use super::{options, sql};
use crate::Context;
use crate::document::{Map, Placed};
use crate::section::{Item, Section};

#[derive(Default)]
pub struct Inputs {
    /// `format` and `key_format`.
    pub formats: Map,
    /// The sink's `inputs`.
    pub declared: Map,
    pub names: Vec<String>,
    /// Whether the value is delimited text whose fields are the table's columns.
    pub follow_table: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Value,
    Key,
    Meta,
}

impl Inputs {
    pub fn read(job: &Job<'_>, context: &Context<'_>) -> Option<Self> {
        let mut inputs = Self::default();
        let encoding =
            job.text(&["ENCODING"]).filter(|name| !["utf8", "utf-8"].contains(&name.0.to_lowercase().as_str()));
        let parts = [(Part::Value, &job.value), (Part::Key, &job.key), (Part::Meta, &job.meta)];
        let read = parts.map(|(part, content)| {
            content.as_ref().map_or(Some(()), |content| inputs.add(job, part, content, encoding.as_ref(), context))
        });
        if inputs.follow_table && !inputs.names.is_empty() {
            return job
                .top
                .fault("beside a key or META, the value needs COLUMNS", "list them, each with its NAME and TYPE");
        }
        read.iter().all(Option::is_some).then_some(inputs)
    }

    fn add(
        &mut self,
        job: &Job<'_>,
        part: Part,
        content: &Content<'_>,
        encoding: Option<&Placed<String>>,
        context: &Context<'_>,
    ) -> Option<()> {
        let (report, Placed(kind, at)) = (job.top.report, content.format.clone());
        let (default_type, whole) = if kind == "binary" { ("bytea", "$value") } else { ("json", ".") };
        let columns: Vec<_> = content.columns.iter().map(|item| column(*item, default_type)).collect();
        let columns: Vec<_> = columns.into_iter().collect::<Option<_>>()?;
        let (key, options) = (if part == Part::Key { "key_format" } else { "format" }, content.options.as_ref());
        if (part == Part::Meta && kind != "json") || (part == Part::Key && kind == "jsonl") {
            return report.fault(at, format!("this part of a record cannot be {kind}"), "use json");
        }
        if matches!(kind, "csv" | "delimited") {
            let mut fields = Vec::new();
            for (index, (name, declared)) in columns.into_iter().enumerate() {
                if name.0 == "__ignored__" {
                    fields.push(format!("__ignored_{index}"));
                    continue;
                }
                let from = if part == Part::Key {
                    format!("$key.{}", name.0)
                } else {
                    format!(".{}", sql::json_string(&name.0))
                };
                fields.push(name.0.clone());
                self.declare(job, name, from, declared);
            }
            self.follow_table |= fields.is_empty();
            let format = delimited(kind == "csv", options)
                .with_some("encoding", encoding.map(|name| name.clone().map(encoding_label)));
            self.formats
                .set(key, Placed(format.with_some("fields", Some(fields).filter(|fields| !fields.is_empty())), at));
            return Some(());
        }
        if let Some(Placed(_, at)) = encoding.filter(|_| part == Part::Value && kind.starts_with("json")) {
            return report.fault(
                *at,
                "JSON is read as UTF-8 only",
                "load it as binary, and use `convert_from` in the mapping",
            );
        }
        if let Some(newline) = options.and_then(|options| options.get("NEWLINE")) {
            newline.one_of(&[("LF", ()), ("CRLF", ())]);
        }
        let (name, declared) = match &columns[..] {
            [] if part == Part::Value => (Placed("value".to_owned(), at), default_type.to_owned()),
            [only] => only.clone(),
            _ => {
                return report.fault(
                    at,
                    format!("{kind} fills exactly one column"),
                    "declare one, and take it apart in the mapping",
                );
            }
        };
        match (kind, part) {
            ("avro", _) => self.formats.set(key, Placed(avro(options, context), at)),
            (_, Part::Value) => self.formats.set(key, if kind == "binary" { "raw" } else { kind }),
            _ => {}
        }
        let from = match part {
            Part::Value => whole,
            Part::Key => "$key",
            Part::Meta => "$meta",
        };
        self.declare(job, name, from.to_owned(), declared);
        Some(())
    }

    fn declare(&mut self, job: &Job<'_>, Placed(name, at): Placed<String>, from: String, declared: String) {
        if self.names.contains(&name) {
            job.top.report.error(at, "another input column has this name", "give each its own");
        }
        self.declared.set(&name, Placed(Map::of("from", from).with("type", declared), at));
        self.names.push(name);
    }
}

/// A bare name, or a name with its type.
fn column(item: Item<'_>, default_type: &str) -> Option<(Placed<String>, String)> {
    let (name, declared) = if item.is_map() {
        let section = item.section(&options::COLUMN)?;
        let name = section.require("NAME")?.text()?;
        let declared = if name.0 == "__IGNORED__" { String::new() } else { section.require("TYPE")?.text()?.0 };
        (name, declared)
    } else {
        (item.text()?, default_type.to_owned())
    };
    // Greenplum's own type for JSON with broken escapes is not everywhere.
    let declared = if declared.eq_ignore_ascii_case("gp_json") {
        "json".into()
    } else if declared.eq_ignore_ascii_case("gp_jsonb") {
        "jsonb".into()
    } else {
        declared
    };
    Some((name.map(|name| sql::name(&name)), declared))
}

/// From PostgreSQL's name.
fn encoding_label(name: String) -> String {
    let name = name.to_lowercase();
    match name.strip_prefix("win").filter(|number| number.starts_with(char::is_numeric)) {
        Some(number) => format!("windows-{number}"),
        None => name.replace("euc_", "euc-").replace("iso_8859_", "iso-8859-"),
    }
}

fn delimited(is_csv: bool, options: Option<&Section<'_>>) -> Map {
    let text = |name| options?.get(name)?.text();
    let unescaped = |text: String| if text == "\\t" { "\t".to_owned() } else { text };
    let never_null = options.and_then(|options| options.get("FORCE_NOT_NULL")?.texts()).map(|names| {
        names.map(|names| names.iter().flat_map(|names| names.split(',')).map(sql::name).collect::<Vec<_>>())
    });
    let unquoted = if is_csv { Map::default() } else { Map::of("quote", "none") };
    Map::of("kind", "csv")
        .and(unquoted)
        .with_some("delimiter", text("DELIMITER").map(|text| text.map(unescaped)))
        .with_some("quote", text("QUOTE"))
        .with_some("escape", text("ESCAPE"))
        .with_some("null", text("NULL_STRING"))
        .with_some("line_prefix", text("EOL_PREFIX"))
        .with_some("not_null", never_null)
        .with_some("fill_missing", options.and_then(|options| options.flag("FILL_MISSING_FIELDS")))
}

fn avro(options: Option<&Section<'_>>, context: &Context<'_>) -> Map {
    let Some(options) = options else { return Map::of("kind", "avro") };
    let path = |name| options.text(name).map(|path| path.map(|path| context.resolve(path)));
    let registry = options.text("SCHEMA_REGISTRY_ADDR").map(|Placed(addresses, at)| {
        let (first, others) = addresses.split_once(',').unwrap_or((&addresses, ""));
        if !others.is_empty() {
            options.item.report.idle(at, "a second registry", "the first is waited for while it is down");
        }
        let url = if first.contains("://") { first.trim().to_owned() } else { format!("http://{}", first.trim()) };
        Map::of("url", Placed(url, at))
            .with_some("ca_file", path("SCHEMA_CA_ON_GPDB"))
            .with_some("cert_file", path("SCHEMA_CERT_ON_GPDB"))
            .with_some("key_file", path("SCHEMA_KEY_ON_GPDB"))
    });
    Map::of("kind", "avro")
        .with_some("registry", registry)
        .with_some("schema", path("SCHEMA_PATH_ON_GPDB"))
        .with_some("bytes", (options.flag("BYTES_TO_BASE64") == Some(true)).then_some("base64"))
}
