//! Imports Bruco's functions. Each is a consumer group, a Python handler and a topic, and becomes
//! one pipeline.

pub mod options;
mod yaml11;

use std::path::{Path, PathBuf};

use offtake_config::Diagnostic;
use offtake_core::is_legal_topic_name;
use offtake_core::text::excerpt;

use crate::context::{ImportContext, pipeline_name};
use crate::document::Map;
use crate::imported::Imported;
use crate::reporter::{Reporter, read_all};
use crate::section::{self, ConfigItem, ConfigSection};
use crate::span::{Span, Spanned};

/// The configuration at `path`, which may be a function's folder.
pub fn file_at(path: &Path) -> PathBuf {
    let inside = path.join("config.yaml");
    if inside.is_file() {
        inside
    } else {
        path.to_owned()
    }
}

/// Takes a `config.yaml`, or a `Bruco` or `BrucoProject` resource.
pub fn import(text: &str, context: &ImportContext<'_>) -> Result<Imported, Vec<Diagnostic>> {
    let text = offtake_config::with_plain_line_ends(text);
    let reporter = Reporter::default();
    reporter.add_file(context.path, &text);
    let pipelines = section::parse(&text, &reporter)
        .and_then(|root| pipelines(ConfigItem::root(&reporter, &root), &text, context));
    Imported::new("Bruco", pipelines.map(Map::of_pipelines), reporter)
}

fn pipelines(
    root: ConfigItem<'_>,
    text: &str,
    context: &ImportContext<'_>,
) -> Option<Vec<Spanned<Map>>> {
    let Some(kind) = root.peek("kind") else {
        let function = BrucoFunction {
            context,
            text,
            folder: context.resolve(""),
            environment: Map::default(),
        };
        return Some(vec![Spanned::new(function.pipeline(root)?, root.span)]);
    };
    let specs = match kind.word(&["Bruco", "BrucoProject"])?.value {
        "BrucoProject" => root.peek("spec").and_then(|spec| spec.peek("brucos")),
        _ => root.peek("spec"),
    };
    let Some(specs) = specs else {
        return kind.fail(
            "the resource has no `spec` with a function",
            "check that the file is whole",
        );
    };
    read_all(specs.list(), |spec| {
        Some(Spanned::new(resource(spec, text, context)?, spec.span))
    })
}

fn resource(spec: ConfigItem<'_>, text: &str, context: &ImportContext<'_>) -> Option<Map> {
    let spec = spec.lenient_section(&options::RESOURCE)?;
    let mut folder = context.resolve("");
    if let Some(Spanned { value: url, span }) = spec.text("functionURL") {
        let path = url.strip_prefix("file://").unwrap_or(&url);
        if path.contains("://")
            || [".zip", ".tar", ".gz", ".tgz"]
                .iter()
                .any(|ending| path.ends_with(ending))
        {
            let reason = "nothing is downloaded or unpacked, so the function's files must be \
                          beside the resource";
            spec.item
                .reporter
                .warn_ignored(span, "`functionURL`", reason);
        } else {
            folder = context.resolve(path);
        }
    }
    BrucoFunction {
        context,
        text,
        folder,
        environment: environment(&spec, text, Map::default()),
    }
    .pipeline(spec.require("stream")?)
}

/// `inherited` with the section's `env` on top.
fn environment(section: &ConfigSection<'_>, text: &str, mut inherited: Map) -> Map {
    for item in section.get("env").map(ConfigItem::list).unwrap_or_default() {
        let Some(entry) = item.lenient_section(&options::VARIABLE) else {
            continue;
        };
        let Some(name) = entry.require("name").and_then(ConfigItem::text) else {
            continue;
        };
        if item.peek("valueFrom").is_some() {
            continue;
        }
        let value = entry
            .get("value")
            .and_then(ConfigItem::text)
            .unwrap_or(Spanned::new(String::new(), name.span));
        warn_if_respelt(&name.value, &value, text, section.item.reporter);
        inherited.set(&name.value, value);
    }
    inherited
}

/// Warns where YAML 1.1 gave Bruco's handler another spelling of a variable's value.
fn warn_if_respelt(
    name: &str,
    Spanned { value, span }: &Spanned<String>,
    text: &str,
    reporter: &Reporter,
) {
    let before_value = text
        .get(span.start..span.end)
        .and_then(|entry| entry.strip_suffix(value.as_str()));
    let is_plain = before_value.is_some_and(|key| key.trim_end().ends_with(':'));
    let respelt = yaml11::respelt(value);
    if !is_plain || respelt == *value {
        return;
    }
    let start = format!(
        "the handler gets `{}` as it is written, where Bruco passes it",
        excerpt(name.as_bytes())
    );
    let remedy = "put the value that the handler expects in quotes";
    let may_be_secret = ["PASS", "PWD", "SECRET", "TOKEN", "KEY", "PIN"]
        .iter()
        .any(|word| name.to_uppercase().contains(word));
    if may_be_secret {
        // Neither the value nor its line is shown.
        reporter.warn(
            Span::default(),
            format!("{start} in another spelling"),
            remedy,
        );
    } else {
        reporter.warn(*span, format!("{start} as `{respelt}`"), remedy);
    }
}

struct BrucoFunction<'a> {
    context: &'a ImportContext<'a>,
    /// Of the configuration.
    text: &'a str,
    folder: PathBuf,
    environment: Map,
}

impl BrucoFunction<'_> {
    fn pipeline(&self, stream: ConfigItem<'_>) -> Option<Map> {
        let top = stream.lenient_section(&options::TOP)?;
        let processor = top
            .get("processor")
            .and_then(|item| item.lenient_section(&options::PROCESSOR));
        let sink = top.get("sink").map(|item| sink(item, processor.is_some()));
        let source = kafka(top.require("source")?)?.lenient_section(&options::SOURCE)?;
        let process = processor.map(|processor| self.process(&processor, &source));
        let group = source.require("consumerGroup").and_then(ConfigItem::text);
        let settings = source_settings(&source)?;
        let group = group?;
        let sink = match sink {
            Some(sink) => sink?,
            None => BrucoSink {
                settings: Map::of("kind", "discard"),
                topic: None,
            },
        };
        let name = match &sink.topic {
            Some(topic) => pipeline_name(&format!("{}-to-{topic}", group.value)),
            None => pipeline_name(&group.value),
        };
        let dead_letters = self.context.dead_letters(
            &name,
            "Bruco passes over a record that fails. This keeps it, and goes on too.",
        );
        Some(
            Map::of("name", Spanned::new(name, group.span))
                .with(
                    "source",
                    Spanned::new(settings.with("group", group), source.item.span),
                )
                .and(process.unwrap_or_default())
                .with(
                    "sink",
                    Spanned::new(sink.settings, top.get("sink").unwrap_or(stream).span),
                )
                .with("delivery", "at-least-once")
                .with_comment(
                    "The positions are the group's offsets, so this goes on where Bruco stopped.",
                )
                .with("positions", "broker")
                .and(dead_letters),
        )
    }

    fn process(&self, processor: &ConfigSection<'_>, source: &ConfigSection<'_>) -> Map {
        let module = processor
            .text("moduleName")
            .unwrap_or(Spanned::new("handler".into(), processor.item.span));
        let folder = self.folder.join(
            processor
                .text("handlerPath")
                .map(|path| path.value)
                .unwrap_or_default(),
        );
        let path: PathBuf = folder
            .join(module.value.replace('.', "/") + ".py")
            .components()
            .collect();
        if self.context.reads_files && self.folder.join("requirements.txt").is_file() {
            let reason =
                "install it yourself, as into a `.venv` beside the handler, which is then used";
            processor
                .item
                .reporter
                .warn_ignored(processor.item.span, "`requirements.txt`", reason);
        }
        let python = Map::of("path", Spanned::new(path, module.span))
            .with("compat", "bruco")
            .with("timeout", "1d")
            .with_comment("Bruco waits for a handler without end.")
            .with_some(
                "env",
                environment(processor, self.text, self.environment.clone()).non_empty(),
            );
        let workers = processor
            .number("workers")
            .map_or(Spanned::new(1, processor.item.span), |workers| {
                workers.map(|count| count.max(1))
            });
        Map::of(
            "process",
            vec![Map::of("python", Spanned::new(python, processor.item.span))],
        )
        .with("workers", workers)
        .with(
            "order",
            if source.flag("fireAndForget") == Some(true) {
                "none"
            } else {
                "partition"
            },
        )
    }
}

/// `block`, if its kind is Kafka.
fn kafka(block: ConfigItem<'_>) -> Option<ConfigItem<'_>> {
    block.entries()?;
    let kind = block.peek("kind").or_else(|| {
        block.fail(
            format!("{} has no `kind`", block.shown_name()),
            "add `kind: kafka`",
        )
    })?;
    match kind.text()?.value.to_lowercase().as_str() {
        "kafka" => Some(block),
        other @ ("nats" | "http") => kind.fail(
            format!("the {} kind `{other}` is not supported", block.name),
            "use `kind: kafka`, or leave this function to Bruco",
        ),
        _ => kind.fail_expecting("to be `kafka`", "`kind: kafka`"),
    }
}

fn source_settings(source: &ConfigSection<'_>) -> Option<Map> {
    let brokers = source.require("brokers").and_then(ConfigItem::texts);
    let topics = source.require("topics").and_then(ConfigItem::texts);
    if let Some(Spanned { value: names, span }) = &topics
        && let Some(illegal) = names.iter().find(|name| !is_legal_topic_name(name))
    {
        let message = format!("`{}` is no legal topic name", excerpt(illegal.as_bytes()));
        source.item.reporter.error(
            *span,
            message,
            "Bruco takes a list of names, and no patterns",
        );
    }
    // Checked even where there is no handler for it to apply to.
    source.flag("fireAndForget");
    let word = |name: &str, words: &[&'static str]| {
        source
            .text(name)
            .and_then(|_| source.get(name)?.word(words))
            .unwrap_or(Spanned::new(words[0], source.item.span))
    };
    let number = |name: &str, default: u64| {
        source
            .number(name)
            .unwrap_or(Spanned::new(default, source.item.span))
    };
    let seconds = number("rebalanceTimeout", 60)
        .map(|seconds| format!("{}s", if seconds == 0 { 60 } else { seconds }));
    let settings = Map::of("start", word("offset", &["latest", "earliest"]))
        .with("on_gap", "skip")
        .with(
            "balance",
            word("balanceStrategy", &["range", "sticky", "roundrobin"]),
        )
        .with("rebalance_timeout", seconds)
        .with("buffer_records", number("channelBufferSize", 256))
        .with("fetch_bytes", number("fetchDefaultBytes", 1 << 20))
        .with(
            "properties",
            Map::of("client.id", "bruco").with("session.timeout.ms", 10_000),
        );
    Some(
        Map::of("kind", "kafka")
            .with("brokers", brokers?)
            .with("topics", topics?)
            .and(settings),
    )
}

struct BrucoSink {
    settings: Map,
    /// `None` if results are discarded.
    topic: Option<String>,
}

fn sink(item: ConfigItem<'_>, has_handler: bool) -> Option<BrucoSink> {
    let sink = kafka(item)?.lenient_section(&options::SINK)?;
    let brokers = sink.require("brokers").and_then(ConfigItem::texts);
    let topic = sink
        .require("topic")
        .and_then(|item| item.topic_name("`results`"));
    let partitioning = partitioning(&sink)?;
    let topic = topic?;
    let settings = Map::of("kind", "kafka")
        .with("brokers", brokers?)
        .with("topic", topic.clone())
        .and(partitioning)
        .with("keep", if has_handler { vec!["key"] } else { Vec::new() })
        .with_comment(
            "Bruco passes on no headers and no timestamp, and only a key that the handler gives.",
        )
        .with("compression", "none")
        .with("properties", Map::of("client.id", "bruco"));
    Some(BrucoSink {
        settings,
        topic: Some(topic.value),
    })
}

fn partitioning(sink: &ConfigSection<'_>) -> Option<Map> {
    let reporter = sink.item.reporter;
    let partition = match sink.text("partition") {
        Some(text) if text.value.trim() != "-1" => sink.number("partition"),
        _ => None,
    };
    let partitioner = match sink.text("partitioner") {
        Some(_) => sink
            .get("partitioner")?
            .word(&["hash", "random", "manual"])?,
        None => Spanned::new(
            if partition.is_some() {
                "manual"
            } else {
                "hash"
            },
            sink.item.span,
        ),
    };
    if let Some(partition) = &partition
        && partitioner.value != "manual"
    {
        reporter.warn_ignored(
            partition.span,
            "`partition`",
            "only `partitioner: manual` uses it, in Bruco too",
        );
    }
    match (partitioner.value, partition) {
        ("hash", _) => Some(
            Map::of("partitioner", "fnv1a")
                .with_comment("Sarama's hash.")
                .with("keyless", "random"),
        ),
        ("random", _) => Some(Map::of("partitioner", "random")),
        (_, Some(partition)) => Some(Map::of("partitioner", partition)),
        (_, None) => reporter.fail(
            partitioner.span,
            "`partitioner: manual` needs a `partition`",
            "add it, or use `hash`",
        ),
    }
}
