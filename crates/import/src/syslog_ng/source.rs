//! Translates the `kafka()` source into a pipeline's `source`, and the keys that say where its
//! positions are kept.

use offtake_core::is_legal_topic_name;

use super::objects::Objects;
use super::settings::{DriverSettings, NameValue};
use super::syntax::SyntaxNode;
use super::{options, persist_path};
use crate::context::ImportContext;
use crate::document::Map;
use crate::span::Spanned;

/// syslog-ng sets these itself, and passes over the user's.
const PROTECTED: [&str; 6] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "enable.auto.offset.store",
    "auto.offset.reset",
    "enable.auto.commit",
    "auto.commit.enable",
];

pub struct SourceDriver<'a> {
    pub settings: DriverSettings<'a>,
}

/// What `config()` says.
#[derive(Default)]
struct ClientConfig {
    group: Option<Spanned<String>>,
    isolation: Option<Spanned<String>>,
    /// Those that have no key of their own in a pipeline file.
    properties: Map,
}

impl<'a> SourceDriver<'a> {
    pub fn read(driver: &'a SyntaxNode, objects: &Objects<'a>) -> Self {
        let own = DriverSettings::read(
            driver.arguments(),
            &options::SOURCE,
            driver.span,
            objects.reporter,
        );
        Self {
            settings: own.with_global(&objects.global),
        }
    }

    /// What identifies the bookmarks. `object` is the name of the source that holds the driver.
    pub fn name(&self, object: &str) -> String {
        let own = match self.settings.text("persist-name") {
            Some(name) => name.value,
            None if !object.is_empty() => object.to_owned(),
            None => {
                let topics = self
                    .settings
                    .last("topic")
                    .map(|call| self.settings.pairs(call))
                    .unwrap_or_default();
                topics
                    .into_iter()
                    .map(|topic| topic.name.value)
                    .collect::<Vec<_>>()
                    .join("+")
            }
        };
        format!("syslog-ng-{own}")
    }

    /// `source`, and the keys of the pipeline that go with it.
    pub fn settings(
        &self,
        pipeline: &str,
        object: &str,
        context: &ImportContext<'_>,
    ) -> Option<Map> {
        let settings = &self.settings;
        let brokers = settings
            .require("bootstrap-servers")
            .and_then(|call| settings.value_of(call));
        let is_remote = settings
            .word("persist-store", &["local", "remote"])
            .is_some_and(|store| store.value == "remote");
        let ClientConfig {
            properties,
            mut group,
            isolation,
        } = self.client_config(is_remote);
        let take_over = if group.is_some() {
            None
        } else {
            self.take_over(object, is_remote, context)
        };
        let saves = settings.flag("disable-bookmarks") != Some(true);
        if group.is_none() && is_remote && !saves {
            group = Some(Spanned::new(format!("offtake-{pipeline}"), settings.span));
        }
        let reads_old = settings.flag("read-old-records") != Some(false);
        let source = Map::of("kind", "kafka")
            .with_some("brokers", brokers)
            .with("topics", self.topics()?)
            .with_some(
                "strategy",
                settings.word("strategy-hint", &["assign", "subscribe"]),
            )
            .with_some("group", group)
            .with("start", if reads_old { "earliest" } else { "latest" })
            .with("on_gap", if reads_old { "skip" } else { "latest" })
            .with_some("isolation", isolation)
            .with_some("take_over", take_over)
            .with(
                "buffer_records",
                settings
                    .number("log-fetch-limit")
                    .unwrap_or(Spanned::new(10_000, settings.span)),
            )
            .with_some("properties", properties.non_empty());
        let (delivery, store) = match (saves, is_remote) {
            (true, false) => ("at-least-once", "local"),
            (true, true) => ("at-least-once", "broker"),
            (false, _) => ("none", "none"),
        };
        let resume = if settings.flag("ignore-saved-bookmarks") == Some(true) {
            Some("false")
        } else {
            (!saves && !is_remote).then_some("local")
        };
        let queues = settings
            .last("separate-worker-queues single-worker-queue")
            .map(|call| call.keyword());
        let is_separate = queues
            .is_some_and(|name| settings.flag(&name) == Some(name == "separate-worker-queues"));
        let workers = settings
            .number("workers")
            .unwrap_or(Spanned::new(2, settings.span));
        Some(
            Map::of("source", source)
                .with("delivery", delivery)
                .with("positions", store)
                .with_some("resume", resume)
                .with("workers", workers.map(|count| count.max(2) - 1))
                .with_comment("syslog-ng also counts the thread that fetches.")
                .with(
                    "worker_queues",
                    if is_separate { "separate" } else { "shared" },
                ),
        )
    }

    fn client_config(&self, is_remote: bool) -> ClientConfig {
        let settings = &self.settings;
        let mut config = ClientConfig::default();
        for NameValue { name, value } in
            settings.all("config").flat_map(|call| settings.pairs(call))
        {
            let ignore = |reason| {
                settings
                    .reporter
                    .warn_ignored(name.span, &format!("`{}`", name.value), reason)
            };
            match name.value.as_str() {
                "group.id" if is_remote => {
                    config.group = Some(value).filter(|group| !group.value.is_empty())
                }
                "group.id" => ignore("as in syslog-ng, local bookmarks share no group"),
                "isolation.level" => config.isolation = Some(value),
                "enable.partition.eof" => ignore("it changes no record"),
                other if PROTECTED.contains(&other) => ignore("syslog-ng passes over it too"),
                other => config
                    .properties
                    .set(other, Spanned::new(value.value, name.span)),
            }
        }
        config
    }

    /// Where syslog-ng has left the offsets of a source without a `group.id` of its own.
    fn take_over(&self, object: &str, is_remote: bool, context: &ImportContext<'_>) -> Option<Map> {
        let object = if object.is_empty() {
            "#anon-source"
        } else {
            object
        };
        Map::default()
            .with_some(
                "persist_file",
                persist_path::find(context, self.settings.reporter, self.settings.span),
            )
            .with_some("generated_group", is_remote.then_some(object))
            .non_empty()
    }

    fn topics(&self) -> Option<Spanned<Vec<Spanned<Map>>>> {
        let call = self.settings.require("topic")?;
        Some(Spanned::new(
            self.settings
                .pairs(call)
                .into_iter()
                .map(topic_entry)
                .collect(),
            call.span,
        ))
    }
}

fn topic_entry(
    NameValue {
        name,
        value: partitions,
    }: NameValue,
) -> Spanned<Map> {
    let Spanned { value: name, span } = name;
    let is_whole = is_legal_topic_name(&name)
        || (!name.contains('|') && (name.ends_with('$') || name.ends_with(".*")));
    // syslog-ng searches in a name, where a pattern here must match all of it.
    let name = if name.starts_with('^') && !is_whole {
        format!("^({name}).*")
    } else {
        name
    };
    Spanned::new(
        Map::of("name", Spanned::new(name, span)).with("partitions", partitions),
        span,
    )
}
