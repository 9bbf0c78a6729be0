//! Writes a pipeline file from a sample of a topic.

use offtake_core::text::{counted, printable};
use offtake_core::*;
use offtake_formats::detect::{self, Detected};
use offtake_sql_sink::{Database, Name, Postgres, Sqlite, definition};

use crate::schemas::Schemas;
use crate::{Failure, PipelineFile, excerpt};

/// What to write a pipeline file for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Init {
    pub topic: String,
    pub brokers: String,
    /// librdkafka's.
    pub properties: Vec<(String, String)>,
    pub registry: Option<String>,
    /// Without this or `sqlite`, the `PG*` variables name the database.
    pub url: Option<String>,
    pub sqlite: Option<String>,
    /// The default is made from the topic's name.
    pub table: Option<String>,
    /// How many records to sample.
    pub records: usize,
}

/// A YAML string that reads back as `text`.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}

fn quoted_list(texts: &[String]) -> String {
    format!(
        "[{}]",
        texts
            .iter()
            .map(|text| quoted(text))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

/// A URL in quotes. Its password is left to a variable, which may be unset.
fn without_password(url: &str, variable: &str) -> String {
    let parts = url.split_once("://").and_then(|(scheme, rest)| {
        let (login, place) = rest.rsplit_once('@')?;
        Some((
            format!("{scheme}://{}:", login.split_once(':')?.0),
            format!("@{place}"),
        ))
    });
    parts.map_or_else(
        || quoted(url),
        |(before, after)| {
            (quoted(&before) + &quoted(&after)).replacen("\"\"", &format!("${{{variable}}}"), 1)
        },
    )
}

impl Init {
    /// The text of the file. It holds no password, only the names of variables for them.
    pub fn pipeline_file(&self) -> Result<String, Failure> {
        let probe = format!("name: init\n{}sink: {{kind: stdout}}\n", self.source(false));
        let file = PipelineFile::parse(&probe, ".").map_err(|invalid| {
            let messages = invalid
                .diagnostics()
                .iter()
                .map(|diagnostic| format!("{}; {}", diagnostic.message, diagnostic.remedy));
            // A diagnostic may quote a property's value.
            let hide = |text: String, (_, value): &(String, String)| {
                if value.len() > 3 {
                    text.replace(value, "...")
                } else {
                    text
                }
            };
            Failure::usage(
                self.properties
                    .iter()
                    .fold(messages.collect::<Vec<_>>().join(". "), hide),
            )
        })?;
        let (_, batch) = excerpt::read(&file.pipelines()[0].plan, Start::Earliest, self.records)?;
        let values: Vec<_> = batch
            .good_records()
            .filter_map(|record| record.value)
            .collect();
        if values.is_empty() {
            return Err(Failure::failed(format!(
                "topic {} has no records to learn from. Send it some first",
                printable(&self.topic)
            )));
        }
        let (mut format, mut options) = detect::format(&values);
        let is_framed = matches!(format, Format::Avro | Format::Protobuf | Format::FramedJson);
        if is_framed && let Some(url) = &self.registry {
            options.registry = Some(RegistrySettings {
                url: Secret(url.clone()),
                login: None,
                ca_file: None,
                identity: None,
            });
        }
        let both = Decoding {
            value: options.clone(),
            key: Some((format, options.clone())),
            debezium: None,
        };
        let schemas = Schemas::of(&both);
        schemas.fetch_or_fail(&batch)?;
        if options.registry.is_some() {
            format = values
                .iter()
                .find_map(|value| schemas.format_of_value(value))
                .unwrap_or(format);
        } else if is_framed && format != Format::FramedJson {
            return Err(Failure::usage(format!(
                "the records look like {format} from a schema registry. Name it with `--registry \
                 URL`"
            )));
        }
        match &self.sqlite {
            Some(path) => self.write::<Sqlite>(
                &format!("  kind: sqlite\n  path: {}\n", quoted(path)),
                format,
                options,
                &batch,
            ),
            None => {
                let url = match &self.url {
                    Some(url) => format!("  url: {}\n", without_password(url, "PGPASSWORD")),
                    None => "  # url: postgres://user@host/database   # Without it, the PG* \
                             variables say where.\n"
                        .to_owned(),
                };
                self.write::<Postgres>(&format!("  kind: postgres\n{url}"), format, options, &batch)
            }
        }
        .map_err(Failure::from)
    }

    fn source(&self, hides_secrets: bool) -> String {
        let mut text = format!(
            "source:\n  kind: kafka\n  brokers: {}\n  topics: [{}]\n",
            quoted(&self.brokers),
            quoted(&self.topic)
        );
        if !self.properties.is_empty() {
            text += "  properties:\n";
        }
        for (key, value) in &self.properties {
            let is_secret = hides_secrets
                && ["password", "secret", "key.pem", "config"]
                    .iter()
                    .any(|word| key.contains(word));
            let variable = || {
                format!(
                    "\"${{KAFKA_{}}}\"",
                    key.to_uppercase()
                        .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
                )
            };
            text += &format!(
                "    {}: {}\n",
                quoted(key),
                if is_secret { variable() } else { quoted(value) }
            );
        }
        text
    }

    fn write<D: Database>(
        &self,
        place: &str,
        format: Format,
        options: FormatOptions,
        batch: &Batch,
    ) -> Result<String, FatalError> {
        let naming = D::DIALECT.naming;
        let Detected {
            settings,
            columns,
            key,
        } = detect::table(format, options, batch, naming).map_err(|why| {
            FatalError::failed(format!("cannot make a table of the records: {why}"))
        })?;
        let from_topic = || {
            self.topic
                .to_lowercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        };
        let table = self
            .table
            .clone()
            .unwrap_or_else(|| naming.column_for(&from_topic()).to_owned());
        let name = match table.split_once('.') {
            Some((schema, table)) => Name {
                schema: Some(schema.into()),
                table: table.into(),
            },
            None => Name {
                schema: None,
                table: table.clone(),
            },
        };
        let mut text = format!(
            "# Written by `offtake init` from {}. `offtake preview` shows the rows, and `offtake \
             run` loads them.\n\n# Identifies the saved positions.\nname: {}\n\n{}\nformat: {}\n",
            counted(batch.len() as u64, "record"),
            quoted(&self.topic[..self.topic.floor_char_boundary(64)]),
            self.source(true),
            format_entry(format, &settings.decoding.value)
        );
        let is_debezium = settings.decoding.debezium.is_some();
        if is_debezium && format.is_decoded() {
            text += &format!(
                "key_format: {}\n",
                format_entry(format, &settings.decoding.value)
            );
        }
        text += &format!("\nsink:\n{place}  table: {}\n", quoted(&table));
        text += if is_debezium {
            "  # The records are change events, which keep the table in step with its source.\n  \
             cdc: debezium\n"
        } else {
            "  # mode: upsert   # Keeps one row for each primary key.\n"
        };
        text += "  # evolve: true   # Adds a column for each new field.\n";
        if !settings.columns.is_empty() {
            text += "  # These numbers look like times.\n  columns:\n";
        }
        for ColumnRule {
            column, reading, ..
        } in &settings.columns
        {
            let unit = match reading {
                Reading::Epoch(EpochUnit::Millis) => "ms",
                Reading::Epoch(EpochUnit::Micros) => "us",
                Reading::Epoch(EpochUnit::Nanos) => "ns",
                _ => "s",
            };
            text += &format!(
                "    {}: {{epoch: {unit}}}\n",
                serde_json::Value::from(column.as_str())
            );
        }
        let lines = definition::<D>(&name, &columns, &key)?;
        let statement = format!(
            "CREATE TABLE IF NOT EXISTS {} (\n  {}\n)",
            name.sql(),
            lines.join(",\n  ")
        );
        text += "  # The types lose nothing of the values seen. Narrow them before the first \
                 run.\n  before: ";
        if lines
            .iter()
            .chain([&table])
            .all(|line| printable(line) == *line)
        {
            text += &format!(
                "|\n    {}\n",
                statement.replace("${", "$${").replace('\n', "\n    ")
            );
        } else {
            text += &format!("{}\n", quoted(&statement));
        }
        Ok(text)
    }
}

fn format_entry(format: Format, FormatOptions { csv, registry, .. }: &FormatOptions) -> String {
    match registry {
        Some(registry) => {
            format!(
                "{{kind: {format}, registry: {}}}",
                without_password(&registry.url.0, "REGISTRY_PASSWORD")
            )
        }
        None if format == Format::Csv => format!(
            "\n  kind: csv\n  delimiter: {}\n  \"null\": {}\n  header: {}\n  fields: {}",
            quoted(&csv.delimiter),
            quoted(&csv.null),
            csv.header,
            quoted_list(&csv.fields)
        ),
        None => format.to_string(),
    }
}
