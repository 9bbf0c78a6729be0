//! Turns a job's VALUE, KEY and META into the pipeline's formats, and into the input columns that
//! expressions can name.

use super::job::{ContentSpec, LoadJob};
use super::{options, sql};
use crate::context::ImportContext;
use crate::document::Map;
use crate::reporter::{Reporter, read_all};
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
    pub follows_table: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum RecordPart {
    Value,
    Key,
    Meta,
}

impl RecordPart {
    fn format_key(self) -> &'static str {
        if self == Self::Key {
            "key_format"
        } else {
            "format"
        }
    }
}

#[derive(Clone)]
struct InputColumn {
    name: Spanned<String>,
    sql_type: String,
}

impl Inputs {
    pub fn read(job: &LoadJob<'_>, context: &ImportContext<'_>) -> Option<Self> {
        let encoding = job
            .text(&["ENCODING"])
            .filter(|name| !["utf8", "utf-8"].contains(&name.value.to_lowercase().as_str()));
        let mut builder = InputsBuilder {
            inputs: Self::default(),
            encoding,
            context,
            reporter: job.top.reporter,
        };
        let parts = [
            (RecordPart::Value, &job.value),
            (RecordPart::Key, &job.key),
            (RecordPart::Meta, &job.meta),
        ];
        let added = read_all(parts, |(part, content)| match content {
            Some(content) => builder.add(part, content),
            None => Some(()),
        });
        let inputs = builder.inputs;
        if inputs.follows_table && !inputs.names.is_empty() {
            return job.top.fail(
                "beside a key or META, the value needs COLUMNS",
                "list them, each with its NAME and TYPE",
            );
        }
        added?;
        Some(inputs)
    }
}

struct InputsBuilder<'a> {
    inputs: Inputs,
    /// `None` for UTF-8.
    encoding: Option<Spanned<String>>,
    context: &'a ImportContext<'a>,
    reporter: &'a Reporter,
}

impl InputsBuilder<'_> {
    fn add(&mut self, part: RecordPart, content: &ContentSpec<'_>) -> Option<()> {
        let Spanned {
            value: format,
            span,
        } = content.format;
        let columns = read_all(&content.columns, |item| column(*item, default_type(format)))?;
        if (part == RecordPart::Meta && format != "json")
            || (part == RecordPart::Key && format == "jsonl")
        {
            return self.reporter.fail(
                span,
                format!("this part of a record cannot be {format}"),
                "use json",
            );
        }
        if matches!(format, "csv" | "delimited") {
            self.add_delimited(part, content, columns);
            return Some(());
        }
        self.add_whole(part, content, &columns)
    }

    /// Each field of the text is a column.
    fn add_delimited(
        &mut self,
        part: RecordPart,
        content: &ContentSpec<'_>,
        columns: Vec<InputColumn>,
    ) {
        let mut fields = Vec::new();
        for (index, column) in columns.into_iter().enumerate() {
            let name = &column.name.value;
            if name == "__ignored__" {
                fields.push(format!("__ignored_{index}"));
                continue;
            }
            let from = if part == RecordPart::Key {
                format!("$key.{name}")
            } else {
                format!(".{}", sql::path_step(name))
            };
            fields.push(name.clone());
            self.declare(column, &from);
        }
        let mut format = delimited(content.format.value == "csv", content.options.as_ref())
            .with_some(
                "encoding",
                self.encoding.clone().map(|name| name.map(encoding_label)),
            );
        if fields.is_empty() {
            self.inputs.follows_table = true;
        } else {
            format.set("fields", fields);
        }
        self.inputs
            .formats
            .set(part.format_key(), Spanned::new(format, content.format.span));
    }

    /// All of the part is one column.
    fn add_whole(
        &mut self,
        part: RecordPart,
        content: &ContentSpec<'_>,
        columns: &[InputColumn],
    ) -> Option<()> {
        let Spanned {
            value: format,
            span,
        } = content.format;
        let options = content.options.as_ref();
        if let Some(encoding) = &self.encoding
            && part == RecordPart::Value
            && format.starts_with("json")
        {
            let remedy = "load it as binary, and use `convert_from` in the mapping";
            return self
                .reporter
                .fail(encoding.span, "JSON is read as UTF-8 only", remedy);
        }
        // It is only checked: both line ends are always read.
        if let Some(newline) = options.and_then(|options| options.get("NEWLINE")) {
            newline.word(&["LF", "CRLF"]);
        }
        let column = match columns {
            [] if part == RecordPart::Value => InputColumn {
                name: Spanned::new("value".to_owned(), span),
                sql_type: default_type(format).to_owned(),
            },
            [only] => only.clone(),
            _ => {
                let remedy = "declare one, and take it apart in the mapping";
                return self.reporter.fail(
                    span,
                    format!("{format} fills exactly one column"),
                    remedy,
                );
            }
        };
        let formats = &mut self.inputs.formats;
        match (format, part) {
            ("avro", _) => formats.set(
                part.format_key(),
                Spanned::new(avro(options, self.context), span),
            ),
            ("binary", RecordPart::Value) => formats.set(part.format_key(), "raw"),
            (_, RecordPart::Value) => formats.set(part.format_key(), format),
            _ => {}
        }
        let from = match part {
            RecordPart::Value if format == "binary" => "$value",
            RecordPart::Value => ".",
            RecordPart::Key => "$key",
            RecordPart::Meta => "$meta",
        };
        self.declare(column, from);
        Some(())
    }

    fn declare(&mut self, InputColumn { name, sql_type }: InputColumn, from: &str) {
        if self.inputs.names.contains(&name.value) {
            self.reporter.error(
                name.span,
                "another input column has this name",
                "give each its own",
            );
        }
        self.inputs.declared.set(
            &name.value,
            Spanned::new(Map::of("from", from).with("type", sql_type), name.span),
        );
        self.inputs.names.push(name.value);
    }
}

fn default_type(format: &str) -> &'static str {
    if format == "binary" { "bytea" } else { "json" }
}

/// A bare name, or a name with its type.
fn column(item: ConfigItem<'_>, default_type: &str) -> Option<InputColumn> {
    if !item.is_map() {
        return Some(InputColumn {
            name: item.text()?.map(|name| sql::name(&name)),
            sql_type: default_type.to_owned(),
        });
    }
    let section = item.section(&options::COLUMN)?;
    let name = section.require("NAME")?.text()?;
    let written = if name.value == "__IGNORED__" {
        String::new()
    } else {
        section.require("TYPE")?.text()?.value
    };
    // Greenplum's own type for JSON with broken escapes is not everywhere.
    let sql_type = match written.to_ascii_lowercase().as_str() {
        "gp_json" => "json".to_owned(),
        "gp_jsonb" => "jsonb".to_owned(),
        _ => written,
    };
    Some(InputColumn {
        name: name.map(|name| sql::name(&name)),
        sql_type,
    })
}

/// From PostgreSQL's name.
fn encoding_label(name: String) -> String {
    let name = name.to_lowercase();
    match name
        .strip_prefix("win")
        .filter(|number| number.starts_with(char::is_numeric))
    {
        Some(number) => format!("windows-{number}"),
        None => name
            .replace("euc_", "euc-")
            .replace("iso_8859_", "iso-8859-"),
    }
}

fn delimited(is_csv: bool, options: Option<&ConfigSection<'_>>) -> Map {
    let text = |name| options?.get(name)?.text();
    let unescaped = |text: String| if text == "\\t" { "\t".to_owned() } else { text };
    let never_null = options
        .and_then(|options| options.get("FORCE_NOT_NULL")?.texts())
        .map(|names| {
            names.map(|names| {
                names
                    .iter()
                    .flat_map(|names| names.split(','))
                    .map(sql::name)
                    .collect::<Vec<_>>()
            })
        });
    let unquoted = if is_csv {
        Map::default()
    } else {
        Map::of("quote", "none")
    };
    Map::of("kind", "csv")
        .and(unquoted)
        .with_some(
            "delimiter",
            text("DELIMITER").map(|text| text.map(unescaped)),
        )
        .with_some("quote", text("QUOTE"))
        .with_some("escape", text("ESCAPE"))
        .with_some("null", text("NULL_STRING"))
        .with_some("line_prefix", text("EOL_PREFIX"))
        .with_some("not_null", never_null)
        .with_some(
            "fill_missing",
            options.and_then(|options| options.flag("FILL_MISSING_FIELDS")),
        )
}

fn avro(options: Option<&ConfigSection<'_>>, context: &ImportContext<'_>) -> Map {
    let Some(options) = options else {
        return Map::of("kind", "avro");
    };
    let path = |name| {
        options
            .text(name)
            .map(|path| path.map(|path| context.resolve(path)))
    };
    let registry = options.text("SCHEMA_REGISTRY_ADDR").map(
        |Spanned {
             value: addresses,
             span,
         }| {
            let (first, others) = addresses.split_once(',').unwrap_or((&addresses, ""));
            if !others.is_empty() {
                options.item.reporter.warn_ignored(
                    span,
                    "a second registry",
                    "the first is waited for while it is down",
                );
            }
            let url = if first.contains("://") {
                first.trim().to_owned()
            } else {
                format!("http://{}", first.trim())
            };
            Map::of("url", Spanned::new(url, span))
                .with_some("ca_file", path("SCHEMA_CA_ON_GPDB"))
                .with_some("cert_file", path("SCHEMA_CERT_ON_GPDB"))
                .with_some("key_file", path("SCHEMA_KEY_ON_GPDB"))
        },
    );
    Map::of("kind", "avro")
        .with_some("registry", registry)
        .with_some("schema", path("SCHEMA_PATH_ON_GPDB"))
        .with_some(
            "bytes",
            (options.flag("BYTES_TO_BASE64") == Some(true)).then_some("base64"),
        )
}
