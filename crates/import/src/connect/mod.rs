//! Kafka Connect's sink connectors.
//!
//! `files` reads the settings of connectors and their worker, and `settings` hands them out by key.
//! `source` and `converters` say what is read, `transforms` builds a `chain` of steps, and `jdbc`,
//! `s3`, `iceberg` and `file_stream` each make a sink.

mod chain;
mod converters;
mod file_stream;
mod files;
mod iceberg;
mod java;
mod jdbc;
pub mod options;
mod providers;
mod s3;
mod settings;
mod source;
mod table_fields;
#[cfg(test)]
mod tests;
mod transforms;

use offtake_config::Diagnostic;

use self::chain::Chain;
use self::converters::Converter;
pub(crate) use self::files::has_connector;
use self::jdbc::Vendor;
use self::providers::Providers;
use self::settings::{Keys, Settings};
use crate::context::{ImportContext, pipeline_name};
use crate::document::Map;
use crate::imported::Imported;
use crate::options::OptionTable;
use crate::reporter::{Reporter, read_all};
use crate::span::Spanned;

#[derive(Clone, Copy, PartialEq)]
enum SinkClass {
    Jdbc(Vendor),
    S3,
    Iceberg,
    /// Iceberg's sink from before Apache had it.
    TabularIceberg,
    FileStream,
}

/// A name without its package is enough for Connect, where only one class has it.
const CLASSES: [(&str, SinkClass); 7] = [
    (
        "io.confluent.connect.jdbc.JdbcSinkConnector",
        SinkClass::Jdbc(Vendor::Confluent),
    ),
    (
        "io.aiven.connect.jdbc.JdbcSinkConnector",
        SinkClass::Jdbc(Vendor::Aiven),
    ),
    (
        "io.debezium.connector.jdbc.JdbcSinkConnector",
        SinkClass::Jdbc(Vendor::Debezium),
    ),
    ("io.confluent.connect.s3.S3SinkConnector", SinkClass::S3),
    (
        "org.apache.iceberg.connect.IcebergSinkConnector",
        SinkClass::Iceberg,
    ),
    (
        "io.tabular.iceberg.connect.IcebergSinkConnector",
        SinkClass::TabularIceberg,
    ),
    (
        "org.apache.kafka.connect.file.FileStreamSinkConnector",
        SinkClass::FileStream,
    ),
];

/// What a sink is made from.
struct Connector<'a> {
    keys: Keys<'a>,
    worker: Keys<'a>,
    chain: Chain,
    /// `None` after an error.
    values: Option<Converter>,
}

pub fn import(text: &str, context: &ImportContext<'_>) -> Result<Imported, Vec<Diagnostic>> {
    let reporter = Reporter::default();
    let document = files::read(text, context, &reporter).and_then(|read| {
        let pipelines = read_all(&read.connectors, |connector| {
            let pipeline = pipeline(&connector.value, &read.worker, context, &reporter)?;
            Some(Spanned::new(pipeline, connector.span))
        })?;
        Some(Map::of_pipelines(pipelines))
    });
    Imported::new("Kafka Connect", document, reporter)
}

fn pipeline(
    connector: &Settings,
    worker: &Settings,
    context: &ImportContext<'_>,
    reporter: &Reporter,
) -> Option<Map> {
    let providers = Providers::new(worker, context);
    let keys = Keys::new(connector, &providers, reporter);
    let worker = Keys::new(worker, &providers, reporter);
    let class = sink_class(&keys)?;
    // After an error the rest is still read, so that all that is refused is named at once.
    let name = name(&keys, &worker);
    let topics = source::topics(&keys);
    let values = converters::read(&keys, &worker, "value");
    let is_schemaless =
        (values.as_ref()).is_some_and(|it| it.encoding == converters::Encoding::Json);
    let chain = transforms::read(&keys, &topics, class, is_schemaless);
    let source = source::read(&keys, &worker, class, &name.value, &topics);
    let mut connector = Connector {
        keys: keys.clone(),
        worker,
        chain,
        values,
    };
    let output = match class {
        SinkClass::Jdbc(vendor) => jdbc::sink(&mut connector, vendor),
        SinkClass::S3 => s3::sink(&mut connector),
        SinkClass::Iceberg | SinkClass::TabularIceberg => iceberg::sink(&connector),
        SinkClass::FileStream => file_stream::sink(&mut connector),
    };
    let name = name.map(|name| pipeline_name(&name));
    let errors = on_errors(&keys, class, &name.value);
    keys.check_rest(options_of(class));

    let Connector { chain, values, .. } = connector;
    let names_topics = matches!(class, SinkClass::Jdbc(_) | SinkClass::S3);
    let source = source?.with_some("rename", chain.topic_renames().filter(|_| names_topics));
    let pipeline = Map::of("name", name)
        .with("source", source)
        .with("format", values?.format())
        .with_some("process", chain.process());
    Some(pipeline.and(output?).and(errors))
}

fn sink_class(keys: &Keys<'_>) -> Option<SinkClass> {
    let written = keys.require("connector.class", "name the sink's class")?;
    let has_name = |class: &str| {
        let name = class.rsplit('.').next().unwrap_or(class);
        [class, name, name.trim_end_matches("Connector")].contains(&written.value.as_str())
    };
    let found: Vec<_> = CLASSES
        .iter()
        .filter(|(class, _)| has_name(class))
        .collect();
    let (why, remedy) = match found[..] {
        [(_, class)] => return Some(*class),
        [] => (
            "is not supported",
            "Offtake replaces Confluent's, Aiven's and Debezium's JDBC sinks, Confluent's S3 sink, \
             Iceberg's sink and the file sink",
        ),
        _ => ("may be any of several", "write the class with its package"),
    };
    let message = format!("the connector {} {why}", settings::shown(&written.value));
    keys.reporter.fail(written.span, message, remedy)
}

fn options_of(class: SinkClass) -> &'static OptionTable {
    match class {
        SinkClass::Jdbc(Vendor::Debezium) => &options::DEBEZIUM_JDBC,
        SinkClass::Jdbc(_) => &options::JDBC,
        SinkClass::S3 => &options::S3,
        SinkClass::Iceberg | SinkClass::TabularIceberg => &options::ICEBERG,
        SinkClass::FileStream => &options::FILE_STREAM,
    }
}

/// It decides where reading starts, so it is never made up. It is empty after an error.
fn name(keys: &Keys<'_>, worker: &Keys<'_>) -> Spanned<String> {
    let keys = if keys.has("name") || !worker.has("name") {
        keys
    } else {
        worker
    };
    let remedy = "give it as `-p name=NAME`, since its offsets are in the group `connect-NAME`";
    let name = keys.require("name", remedy);
    name.unwrap_or_else(|| Spanned::new(String::new(), keys.span))
}

fn on_errors(keys: &Keys<'_>, class: SinkClass, name: &str) -> Map {
    let topic = keys.text("errors.deadletterqueue.topic.name");
    let goes_on = keys.word("errors.tolerance", &[("none", false), ("all", true)]);
    match topic {
        _ if !goes_on => Map::of("on_error", "stop"),
        Some(topic) => Map::of("dead_letters", Map::of("topic", topic)).with("error_limit", "none"),
        None if matches!(class, SinkClass::Jdbc(_)) => Map::of("error_limit", "none").with_comment(
            "Connect passes over bad records. They are kept in offtake_dead_letters.",
        ),
        None => keys
            .context()
            .dead_letters(name, "Connect passes over bad records. They are kept here."),
    }
}
