//! How a `kafka()` source turns a record into a message.

use super::options;
use super::source::Source;
use crate::document::{Map, Placed};

impl Source<'_> {
    /// How filters and templates see its records.
    pub fn message(&self, object: &str, has_types: bool) -> Map {
        let settings = &self.0;
        settings.refuse_if_on(
            "chain-hostnames use-fqdn normalize-hostnames check-hostname use-syslogng-pid",
            "set it to `no` inside the `kafka()` source. `host-override()` can give the host another name",
        );
        let flags = settings.flags(&options::SOURCE_FLAGS);
        let has = |flag: &str| flags.iter().any(|known| known == flag);
        let chosen = [
            ("syslog", !has("no-parse")),
            ("local-host", settings.flag("keep-hostname") != Some(true)),
            ("local-time", settings.flag("keep-timestamp") == Some(false)),
            ("no-hostname", has("no-hostname")),
            ("no-legacy-header", has("dont-store-legacy-msghdr")),
            ("no-metadata", settings.flag("store-metadata") == Some(false)),
            ("one-line", has("no-multi-line")),
            ("keep-raw", has("store-raw-message")),
            ("untyped", !has_types),
        ];
        let object = if object.is_empty() { "#anon-source0" } else { object };
        let tags = settings.words("tags").into_iter().map(|tag| tag.0).chain([format!(".source.{object}")]);
        let prefix = settings
            .text("log-prefix")
            .map(|prefix| prefix.map(|text| text.rsplit_once(':').map_or(&*text, |(program, _)| program).to_owned()));
        Map::of("flags", chosen.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag).collect::<Vec<_>>())
            .with("source", object)
            .with("tags", tags.collect::<Vec<_>>())
            .with_some("facility", settings.text("default-facility"))
            .with_some("level", settings.text("default-level default-priority default-severity"))
            .with_some("host", settings.text("host-override"))
            .with_some("program", settings.text("program-override").or(prefix))
            .with_some("timezone", self.zone())
            .with_some("bad_host", settings.text("bad-hostname"))
    }

    /// A global `time-zone()` is the destinations'.
    fn zone(&self) -> Option<Placed<String>> {
        let own = self.0.own("time-zone");
        self.0.value_of(own.or(self.0.last("recv-time-zone"))?)
    }
}
