//! Writes a pipeline file from a sample of a topic, or of each topic that a pattern matches.

mod lake;
mod sampling;
mod sink;
mod yaml;

use offtake_config::Plan;
use offtake_core::text::{counted, printable};
use offtake_core::{Template, TopicName};
use offtake_formats::Naming;
use offtake_kafka::is_secret_property;
use offtake_sql_sink::{Database, Postgres, Sqlite};

use self::sampling::Sampled;
use self::yaml::{indented, quoted, quoted_list, without_password};
use crate::{Failure, PipelineFile, excerpt};

/// What to write a pipeline file for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Init {
    /// A name or a pattern.
    pub topic: String,
    pub brokers: String,
    /// librdkafka's.
    pub properties: Vec<(String, String)>,
    pub registry: Option<String>,
    /// Without this or `sqlite`, the `PG*` variables name the database.
    pub url: Option<String>,
    pub sqlite: Option<String>,
    /// A folder or an `s3://` prefix, for Parquet files in place of a database.
    pub parquet: Option<String>,
    /// The address of a REST catalog, for an Iceberg table in place of a database.
    pub iceberg: Option<String>,
    pub warehouse: Option<String>,
    /// That of another store than AWS's.
    pub endpoint: Option<String>,
    /// The default is made from the topic's name, or from what a pattern captures.
    pub table: Option<String>,
    /// How many records to sample.
    pub records: usize,
}

impl Init {
    /// The text of the file. It holds no password, only the names of variables for them.
    pub fn pipeline_file(&self) -> Result<String, Failure> {
        if let Some(path) = &self.parquet {
            return self.write_for_lake(|sample| lake::parquet(self, path, sample));
        }
        if let Some(url) = &self.iceberg {
            let table = self.table.clone();
            let table = table.unwrap_or_else(|| {
                format!("default.{}", plain_name(&name_for_pattern(&self.topic)))
            });
            return self.write_for_lake(|sample| lake::iceberg(self, (url, &table), sample));
        }
        match &self.sqlite {
            Some(path) => self.write::<Sqlite>(&format!("kind: sqlite\npath: {}\n", quoted(path))),
            None => {
                let url = match &self.url {
                    Some(url) => format!("url: {}\n", without_password(url, "PGPASSWORD")),
                    None => "# url: postgres://user@host/database   # Without it, the PG* \
                             variables say where.\n"
                        .to_owned(),
                };
                self.write::<Postgres>(&format!("kind: postgres\n{url}"))
            }
        }
    }

    /// A pipeline that reads `topics`.
    fn plan(&self, topics: &str) -> Result<Plan, Failure> {
        let probe = format!(
            "name: init\n{}sink: {{kind: stdout}}\n",
            self.source(topics, false)
        );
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
        Ok(Plan::clone(&file.pipelines()[0].plan))
    }

    fn source(&self, topics: &str, hides_secrets: bool) -> String {
        let mut text = format!(
            "source:\n  kind: kafka\n  brokers: {}\n  topics: [{}]\n",
            quoted(&self.brokers),
            quoted(topics)
        );
        if !self.properties.is_empty() {
            text += "  properties:\n";
        }
        for (key, value) in &self.properties {
            let variable = key
                .to_uppercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let value = if !hides_secrets {
                quoted(value)
            } else if is_secret_property(key) {
                format!("\"${{KAFKA_{variable}}}\"")
            } else {
                without_password(value, &format!("KAFKA_{variable}_PASSWORD"))
            };
            text += &format!("    {}: {value}\n", quoted(key));
        }
        text
    }

    /// The `table` key, for topics that `name` matches.
    fn table<D: Database>(&self, name: &TopicName) -> Result<String, Failure> {
        if let Some(table) = &self.table {
            Template::parse(table).map_err(|why| Failure::usage(format!("in `--table`, {why}")))?;
            return Ok(table.clone());
        }
        Ok(match (name, name.capture_count()) {
            (TopicName::Exact(topic), _) => {
                D::DIALECT.naming.column_for(&plain_name(topic)).to_owned()
            }
            (_, 0) => "{topic}".into(),
            (_, 2) if self.sqlite.is_none() => "{1}.{2}".into(),
            (_, groups) => (1..=groups)
                .map(|group| format!("{{{group}}}"))
                .collect::<Vec<_>>()
                .join("_"),
        })
    }

    /// A sample for each topic, or one of them all if they share their table. Those without records
    /// are left out.
    fn samples<D: Database>(&self, plan: &Plan, table: &str) -> Result<Vec<Sampled>, Failure> {
        let sample = |plan| {
            sampling::read(
                plan,
                self.records,
                self.registry.as_deref(),
                D::DIALECT.naming,
            )
        };
        if Template::parse(table).is_ok_and(|table| table.is_fixed()) {
            return Ok(Vec::from_iter(sample(plan)?));
        }
        let mut topics: Vec<_> = excerpt::partitions(plan)?
            .into_iter()
            .map(|partition| partition.topic)
            .collect();
        topics.sort();
        topics.dedup();
        let plans: Vec<_> = topics
            .iter()
            .map(|topic| self.plan(topic))
            .collect::<Result<_, _>>()?;
        plans
            .iter()
            .filter_map(|plan| sample(plan).transpose())
            .collect()
    }

    fn no_records(&self) -> Failure {
        Failure::failed(format!(
            "topic {} has no records to learn from. Send it some first",
            printable(&self.topic)
        ))
    }

    /// All topics of a pattern share the sink.
    fn write_for_lake(&self, sink: impl Fn(&Sampled) -> String) -> Result<String, Failure> {
        let plan = self.plan(&self.topic)?;
        let sample = sampling::read(&plan, self.records, self.registry.as_deref(), Naming::EXACT)?;
        let sample = sample.ok_or_else(|| self.no_records())?;
        Ok(heading(sample.records) + &self.pipeline(&self.topic, &[], &sample, &sink(&sample)))
    }

    fn write<D: Database>(&self, place: &str) -> Result<String, Failure> {
        let plan = self.plan(&self.topic)?;
        let selection = &plan.source.topics;
        let table = self.table::<D>(&selection.entries[0].name)?;
        let samples = self.samples::<D>(&plan, &table)?;
        let Some(format) = commonest(samples.iter().map(Sampled::format_entry)) else {
            return Err(self.no_records());
        };
        let heading = heading(samples.iter().map(|sample| sample.records).sum());
        let (alike, others): (Vec<_>, Vec<_>) = samples
            .iter()
            .partition(|sample| sample.format_entry() == format);
        let excluded: Vec<_> = others.iter().map(|sample| sample.topic.clone()).collect();
        let main = self.pipeline(
            &self.topic,
            &excluded,
            alike[0],
            &sink::keys::<D>(place, &table, selection, &alike)?,
        );
        if others.is_empty() {
            return Ok(heading + &main);
        }
        let mut pipelines = vec![main];
        for sample in others {
            let table = sink::table_key(&sink::table_name(&table, selection, &sample.topic));
            let keys = sink::keys::<D>(place, &table, selection, &[sample])?;
            pipelines.push(self.pipeline(&sample.topic, &[], sample, &keys));
        }
        let entries = pipelines
            .iter()
            .map(|text| indented(text, "    ").replacen("    ", "  - ", 1));
        let entries = entries.collect::<Vec<_>>().join("\n");
        Ok(format!(
            "{heading}# A pipeline has one format, and these topics have several.\npipelines:\n{entries}"
        ))
    }

    fn pipeline(&self, topics: &str, excluded: &[String], like: &Sampled, sink: &str) -> String {
        let name = match TopicName::parse(topics) {
            Ok(TopicName::Exact(topic)) => topic,
            _ => name_for_pattern(topics),
        };
        let mut text = format!(
            "name: {}   # Identifies the saved positions.\n\n{}",
            quoted(&name[..name.floor_char_boundary(64)]),
            self.source(topics, true)
        );
        if !excluded.is_empty() {
            text += &format!("  exclude: {}\n", quoted_list(excluded));
        }
        format!(
            "{text}\nformat: {}\n\nsink:\n{}",
            like.format_entry(),
            indented(sink, "  ")
        )
    }
}

fn heading(records: usize) -> String {
    format!(
        "# Written by `offtake init` from {}. `offtake preview` shows the rows, and `offtake run` \
         loads them.\n\n",
        counted(records as u64, "record")
    )
}

fn plain_name(topic: &str) -> String {
    topic
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// Its words, as in `shop-public` for `shop\.public\.(.*)`.
fn name_for_pattern(pattern: &str) -> String {
    let words = pattern
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| word.len() > 1);
    let name = words.collect::<Vec<_>>().join("-");
    if name.is_empty() {
        "topics".into()
    } else {
        name
    }
}

/// The first of those that are equally common.
fn commonest<T: PartialEq + Clone>(items: impl Iterator<Item = T>) -> Option<T> {
    let items: Vec<_> = items.collect();
    let count = |item: &&T| items.iter().filter(|other| other == item).count();
    items.iter().rev().max_by_key(count).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_among_the_properties_is_written() {
        let properties = [
            ("ssl.keystore.key", "-----BEGIN PRIVATE KEY----- s3cret"),
            (
                "sasl.oauthbearer.token.endpoint.url",
                "https://ada:s3cret@h/",
            ),
            ("sasl.username", "ada"),
        ];
        let init = Init {
            properties: properties
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
            ..Init::default()
        };
        let text = init.source("t", true);
        assert!(!text.contains("s3cret"), "{text}");
        assert!(text.contains(r#""ssl.keystore.key": "${KAFKA_SSL_KEYSTORE_KEY}""#));
        assert!(text.contains(r#""sasl.username": "ada""#));
    }
}
