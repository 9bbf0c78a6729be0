//! The pipeline's `message` settings: how a `kafka()` source turns a record into what filters and
//! templates see.

use offtake_messages::{TemplateDependency, facility_named, level_named};

use super::objects::Objects;
use super::options;
use super::source::SourceDriver;
use crate::document::Map;
use crate::span::Spanned;

const DEFAULT_LEVEL: &str = "default-level default-priority default-severity";
const CHAINING: &str = "chain-hostnames long-hostnames";
/// syslog-ng's mark for "no default", which it gives to a message that is not parsed: facility 127,
/// level `debug`.
const UNSET_PRIORITY: u64 = 0xffff;

impl SourceDriver<'_> {
    /// How filters and templates see its records.
    pub fn message(&self, object: &str, has_types: bool) -> Map {
        let settings = &self.settings;
        settings.refuse_if_on(
            "use-syslogng-pid",
            "set it to `no`, or use a rewrite rule with `set()`",
        );
        if let Some(call) = settings.last("keep-timestamp")
            && settings.flag("keep-timestamp") == Some(false)
        {
            let reason = "syslog-ng's `kafka()` source passes over it too. `$R_DATE` and its kin \
                          give the time of reading";
            settings
                .reporter
                .warn_ignored(call.span, "`keep-timestamp(no)`", reason);
        }
        let flags = settings.flags(&options::SOURCE_FLAGS);

        let chosen = [
            ("syslog", !flags.has("no-parse")),
            ("local-host", settings.flag("keep-hostname") != Some(true)),
            ("parser-tags", !flags.has("no-parse")),
            ("full-host", settings.flag("use-fqdn") == Some(true)),
            (
                "lower-host",
                settings.flag("normalize-hostnames") == Some(true),
            ),
            ("chain-hosts", settings.flag(CHAINING) == Some(true)),
            ("check-host", flags.has("check-hostname")),
            ("no-header", flags.has("no-header")),
            ("no-hostname", flags.has("no-hostname")),
            ("no-legacy-header", flags.has("dont-store-legacy-msghdr")),
            (
                "no-metadata",
                settings.flag("store-metadata") == Some(false),
            ),
            ("one-line", flags.has("no-multi-line")),
            ("keep-raw", flags.has("store-raw-message")),
            ("untyped", !has_types),
            ("exact-types", has_types),
        ];
        let object = if object.is_empty() {
            "#anon-source0"
        } else {
            object
        };
        let tags = settings
            .words("tags")
            .into_iter()
            .map(|tag| tag.value)
            .chain([format!(".source.{object}")]);
        let prefix = settings.text("log-prefix").map(|prefix| {
            prefix.map(|text| {
                text.rsplit_once(':')
                    .map_or(&*text, |(program, _)| program)
                    .to_owned()
            })
        });
        Map::of(
            "flags",
            chosen
                .into_iter()
                .filter(|(_, is_on)| *is_on)
                .map(|(flag, _)| flag)
                .collect::<Vec<_>>(),
        )
        .with("source", object)
        .with("tags", tags.collect::<Vec<_>>())
        .with_some(
            "priority",
            self.default_priority()
                .or(flags.has("no-parse").then_some(UNSET_PRIORITY)),
        )
        .with_some("domain", settings.text("custom-domain"))
        .with_some("host", settings.text("host-override"))
        .with_some("program", settings.text("program-override").or(prefix))
        .with_some("timezone", self.zone())
        .with_some("bad_host", settings.text("bad-hostname"))
    }

    /// In a `kafka()` source, a default replaces what the message says.
    fn default_priority(&self) -> Option<u64> {
        let facility = self.settings.parsed(
            "default-facility",
            "a facility, such as `local0`",
            facility_named,
        );
        let level = self
            .settings
            .parsed(DEFAULT_LEVEL, "a level, such as `info`", level_named);
        let is_set = facility.is_some() || level.is_some();
        is_set.then(|| {
            u64::from(facility.map_or(1, |found| found.value)) * 8
                + u64::from(level.map_or(5, |found| found.value))
        })
    }

    /// Notes what Offtake 0.1 wrote otherwise, as far as this source's filters and templates show
    /// it.
    pub fn note_corrections(&self, objects: &Objects<'_>) {
        let settings = &self.settings;
        let template_dependencies = objects.template_dependencies.take();
        let stores_groups = objects.stores_groups.take();
        let is_parsed = !settings.flags(&options::SOURCE_FLAGS).has("no-parse");
        let has_default = self.default_priority().is_some();
        let is_long = settings
            .last(CHAINING)
            .is_some_and(|call| call.keyword() == "long-hostnames");
        let corrections = [
            (
                TemplateDependency::Priority,
                is_parsed && has_default,
                "`default-facility()` and `default-level()` now replace a message's own priority, \
                 as in syslog-ng's `kafka()` source; remove them to keep that priority",
            ),
            (
                TemplateDependency::Priority,
                !is_parsed && !has_default,
                "under `flags(no-parse)` the level is now `debug` and the facility `7f`, as in \
                 syslog-ng; `default-level(notice)` keeps `user.notice`",
            ),
            (
                TemplateDependency::SentTime,
                is_parsed && settings.flag("keep-timestamp") == Some(false),
                "`keep-timestamp(no)` no longer replaces a message's time, since it does not in \
                 syslog-ng's `kafka()` source; `$R_DATE` and its kin give the time of reading",
            ),
            (
                TemplateDependency::Host,
                is_long && settings.flag(CHAINING) == Some(true),
                "`long-hostnames(yes)` now chains host names, as in syslog-ng; set it to `no` to \
                 keep them as they were",
            ),
            (
                TemplateDependency::Tags,
                is_parsed,
                "`$TAGS` now holds the parser's tags, such as `syslog.missing_pri`, as in \
                 syslog-ng; an imported file without the flag `parser-tags` leaves them out",
            ),
            (
                TemplateDependency::ExactType,
                objects.has_types,
                "`$(format-json)` now writes `null` for a name that is not set, `$UNIXTIME` in \
                 quotes and inner JSON as it is, as syslog-ng 4 does; an imported file without \
                 the flag `exact-types` keeps the old output",
            ),
            (
                TemplateDependency::RareMacro,
                true,
                "a pattern of names in `$(format-json)` now also takes `RAWMSG_SIZE`, `BSDTAG`, \
                 `MONTH_WEEK` and the connection's macros, as in syslog-ng; `--exclude` leaves \
                 them out",
            ),
            (
                TemplateDependency::Groups,
                stores_groups,
                "`flags(store-matches)` now stores a pattern's groups, as in syslog-ng; remove it \
                 to leave them unset",
            ),
        ];
        for (reading, applies, change) in corrections {
            if applies && template_dependencies.contains(&reading) {
                settings.reporter.note_correction(change);
            }
        }
    }

    /// A global `time-zone()` is the destinations'.
    fn zone(&self) -> Option<Spanned<String>> {
        let own = self.settings.own("time-zone");
        self.settings
            .value_of(own.or(self.settings.last("recv-time-zone"))?)
    }
}
