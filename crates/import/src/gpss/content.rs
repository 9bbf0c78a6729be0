//! A record's value, key and place, as a format and the columns that expressions can name.

use super::job::{ContentSpec, LoadJob};
use super::{options, sql};
use crate::context::Context;
use crate::document::Map;
use crate::section::{ConfigItem, ConfigSection};
use crate::span::Spanned;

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
enum RecordPart {
    Value,
    Key,
    Meta,
}

impl Inputs {
    pub fn read(job: &LoadJob<'_>, context: &Context<'_>) -> Option<Self> {
        let mut inputs = Self::default();
        let encoding =
            job.text(&["ENCODING"]).filter(|name| !["utf8", "utf-8"].contains(&name.value.to_lowercase().as_str()));
        let parts = [(RecordPart::Value, &job.value), (RecordPart::Key, &job.key), (RecordPart::Meta, &job.meta)];
        let read = parts.map(|(part, content)| {
            content.as_ref().map_or(Some(()), |content| inputs.add(job, part, content, encoding.as_ref(), context))
        });
        if inputs.follow_table && !inputs.names.is_empty() {
            return job
                .top
                .fail("beside a key or META, the value needs COLUMNS", "list them, each with its NAME and TYPE");
        }
        read.iter().all(Option::is_some).then_some(inputs)
    }

    fn add(
        &mut self,
        job: &LoadJob<'_>,
        part: RecordPart,
        content: &ContentSpec<'_>,
        encoding: Option<&Spanned<String>>,
        context: &Context<'_>,
    ) -> Option<()> {
        let (reporter, Spanned { value: kind, span }) = (job.top.reporter, content.format.clone());
        let (default_type, whole) = if kind == "binary" { ("bytea", "$value") } else { ("json", ".") };
        let columns: Vec<_> = content.columns.iter().map(|item| column(*item, default_type)).collect();
        let columns: Vec<_> = columns.into_iter().collect::<Option<_>>()?;
        let (key, options) = (if part == RecordPart::Key { "key_format" } else { "format" }, content.options.as_ref());
        if (part == RecordPart::Meta && kind != "json") || (part == RecordPart::Key && kind == "jsonl") {
            return reporter.fail(span, format!("this part of a record cannot be {kind}"), "use json");
        }
        if matches!(kind, "csv" | "delimited") {
            let mut fields = Vec::new();
            for (index, (name, declared)) in columns.into_iter().enumerate() {
                if name.value == "__ignored__" {
                    fields.push(format!("__ignored_{index}"));
                    continue;
                }
                let from = if part == RecordPart::Key {
                    format!("$key.{}", name.value)
                } else {
                    format!(".{}", sql::path_step(&name.value))
                };
                fields.push(name.value.clone());
                self.declare(job, name, from, declared);
            }
            self.follow_table |= fields.is_empty();
            let format = delimited(kind == "csv", options)
                .with_some("encoding", encoding.map(|name| name.clone().map(encoding_label)));
            self.formats.set(
                key,
                Spanned::new(format.with_some("fields", Some(fields).filter(|fields| !fields.is_empty())), span),
            );
            return Some(());
        }
        if let Some(Spanned { span, .. }) = encoding.filter(|_| part == RecordPart::Value && kind.starts_with("json")) {
            return reporter.fail(
                *span,
                "JSON is read as UTF-8 only",
                "load it as binary, and use `convert_from` in the mapping",
            );
        }
        if let Some(newline) = options.and_then(|options| options.get("NEWLINE")) {
            newline.one_of(&[("LF", ()), ("CRLF", ())]);
        }
        let (name, declared) = match &columns[..] {
            [] if part == RecordPart::Value => (Spanned::new("value".to_owned(), span), default_type.to_owned()),
            [only] => only.clone(),
            _ => {
                return reporter.fail(
                    span,
                    format!("{kind} fills exactly one column"),
                    "declare one, and take it apart in the mapping",
                );
            }
        };
        match (kind, part) {
            ("avro", _) => self.formats.set(key, Spanned::new(avro(options, context), span)),
            (_, RecordPart::Value) => self.formats.set(key, if kind == "binary" { "raw" } else { kind }),
            _ => {}
        }
        let from = match part {
            RecordPart::Value => whole,
            RecordPart::Key => "$key",
            RecordPart::Meta => "$meta",
        };
        self.declare(job, name, from.to_owned(), declared);
        Some(())
    }

    fn declare(
        &mut self,
        job: &LoadJob<'_>,
        Spanned { value: name, span }: Spanned<String>,
        from: String,
        declared: String,
    ) {
        if self.names.contains(&name) {
            job.top.reporter.error(span, "another input column has this name", "give each its own");
        }
        self.declared.set(&name, Spanned::new(Map::of("from", from).with("type", declared), span));
        self.names.push(name);
    }
}

/// A bare name, or a name with its type.
fn column(item: ConfigItem<'_>, default_type: &str) -> Option<(Spanned<String>, String)> {
    let (name, declared) = if item.is_map() {
        let section = item.section(&options::COLUMN)?;
        let name = section.require("NAME")?.text()?;
        let declared = if name.value == "__IGNORED__" { String::new() } else { section.require("TYPE")?.text()?.value };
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

fn delimited(is_csv: bool, options: Option<&ConfigSection<'_>>) -> Map {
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

fn avro(options: Option<&ConfigSection<'_>>, context: &Context<'_>) -> Map {
    let Some(options) = options else { return Map::of("kind", "avro") };
    let path = |name| options.text(name).map(|path| path.map(|path| context.resolve(path)));
    let registry = options.text("SCHEMA_REGISTRY_ADDR").map(|Spanned { value: addresses, span }| {
        let (first, others) = addresses.split_once(',').unwrap_or((&addresses, ""));
        if !others.is_empty() {
            options.item.reporter.warn_ignored(span, "a second registry", "the first is waited for while it is down");
        }
        let url = if first.contains("://") { first.trim().to_owned() } else { format!("http://{}", first.trim()) };
        Map::of("url", Spanned::new(url, span))
            .with_some("ca_file", path("SCHEMA_CA_ON_GPDB"))
            .with_some("cert_file", path("SCHEMA_CERT_ON_GPDB"))
            .with_some("key_file", path("SCHEMA_KEY_ON_GPDB"))
    });
    Map::of("kind", "avro")
        .with_some("registry", registry)
        .with_some("schema", path("SCHEMA_PATH_ON_GPDB"))
        .with_some("bytes", (options.flag("BYTES_TO_BASE64") == Some(true)).then_some("base64"))
}
