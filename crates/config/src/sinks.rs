//! `sink` or `sinks`, with each one's `filter` and templates, and `message`, which says what those see.

use offtake_core::*;
use offtake_sink::OutputKind;

use crate::format::Formats;
use crate::plan::{SinkPlan, Sinks};
use crate::reader::{Item, Section};
use crate::sink::SinkKind;
use crate::{filter, sink};

const MAX_SINKS: usize = 256;

pub(crate) fn read(
    pipeline: &Section<'_>,
    kinds: &[SinkKind],
    formats: &Formats,
    source: Option<&SourceSettings>,
) -> Option<Sinks> {
    let message = message(pipeline, formats);
    let Some(list) = pipeline.get("sinks") else {
        let item = pipeline.require("sink", "{kind: postgres, url: \"postgres://localhost/shop\", table: orders}")?;
        let transform = transform(item, &message)?;
        if !transform.is_plain() {
            return Some(Sinks::List(vec![in_list(item, transform, kinds, formats, source)?]));
        }
        let factory = sink::read(item, kinds, formats, source)?;
        return Some(Sinks::Single(Box::new(SinkPlan {
            factory,
            id: id(item),
            transform: TransformSettings::default(),
        })));
    };
    if let Some(item) = pipeline.get("sink") {
        item.error("`sink` cannot stand beside `sinks`", "move it into the list");
    }
    if !(1..=MAX_SINKS).contains(&list.list().len()) {
        return list.invalid(
            &format!("1 to {MAX_SINKS} entries"),
            "write it like `[{kind: stdout}, {kind: file, path: out.log}]`",
        );
    }
    // All are read before any is missed, so that the faults of each are found.
    let sinks: Vec<_> =
        list.list().iter().map(|item| in_list(item, transform(item, &message)?, kinds, formats, source)).collect();
    sinks.into_iter().collect::<Option<_>>().map(Sinks::List)
}

fn in_list(
    item: &Item<'_>,
    transform: TransformSettings,
    kinds: &[SinkKind],
    formats: &Formats,
    source: Option<&SourceSettings>,
) -> Option<SinkPlan> {
    let formats = if transform.template.is_some() { formats.after_steps() } else { formats.clone() };
    let factory = sink::read(item, kinds, &formats, source)?;
    let capabilities = factory.capabilities();
    if capabilities.output == OutputKind::Discarded {
        return item.fault("a sink that discards has no use among others", "remove it");
    }
    if capabilities.takes_raw_values && formats.value.is_some_and(|format| format != Format::Raw) {
        return item.fault(
            "here a topic gets values as they are, and `format` would not apply",
            "add `process: [{jq: .}]`, which decodes them for all sinks",
        );
    }
    Some(SinkPlan { factory, id: id(item), transform })
}

fn id(sink: &Item<'_>) -> Option<String> {
    crate::pipeline::name(&sink.entries()?.into_iter().find(|(key, _)| *key == "id")?.1)
}

/// Exactly once, each sink has positions of its own, and something must tell them from those of the others.
pub(crate) fn check_ids(pipeline: &Section<'_>, sinks: &Sinks, delivery: Delivery) {
    let Some(list) = pipeline.get("sinks") else { return };
    for (index, (sink, item)) in sinks.all().iter().zip(list.list()).enumerate() {
        let name = sink.factory.default_id();
        let mut earlier = sinks.all()[..index].iter().filter(|other| other.id == sink.id);
        match &sink.id {
            Some(id) if earlier.next().is_some() => {
                item.error(format!("two sinks have the id `{id}`"), "give each its own")
            }
            None if delivery == Delivery::ExactlyOnce
                && earlier
                    .any(|other| other.factory.default_id() == name && other.factory.has_store_of(&*sink.factory)) =>
            {
                item.error(
                    format!("two sinks write to {name} in the same place, so nothing tells their positions apart"),
                    "give each an `id`. If the pipeline has run, keep their order until it has started once more",
                )
            }
            _ => {}
        }
    }
}

/// A path template's fixed folder, and the rest.
pub fn split_path(path: &str) -> (&str, &str) {
    let fixed = &path[..path.find('$').unwrap_or(path.len())];
    path.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1))
}

pub(crate) fn template(item: &Item<'_>) -> Option<String> {
    let text = item.any_text()?;
    match offtake_messages::check_template(&text) {
        Ok(()) => Some(text),
        Err(why) => item
            .fault(format!("in the template, {why}"), "the manual's page on templates lists the macros and functions"),
    }
}

fn zone(item: &Item<'_>) -> Option<String> {
    item.parsed("a time zone", "`Europe/Berlin` or `+02:00`", |name| {
        offtake_messages::zone(name).map(|_| name.to_owned())
    })
}

/// Which of these keys a sink may have is for the sink to say.
fn transform(sink: &Item<'_>, message: &MessageSettings) -> Option<TransformSettings> {
    let entries = sink.entries()?;
    let get = |key: &str| entries.iter().find(|(known, _)| *known == key).map(|(_, item)| item);
    let time =
        get("time").and_then(|time| time.section(&["zone", "path_zone", "fraction_digits", "stamp"])).map(|time| {
            TimeStyle {
                zone: time.read("zone", zone),
                path_zone: time.read("path_zone", zone),
                fraction_digits: time.read("fraction_digits", |digits| digits.count(0, 6)).unwrap_or(0),
                stamp: time.read("stamp", Item::word).unwrap_or_default(),
            }
        });
    Some(TransformSettings {
        message: message.clone(),
        filters: get("filter").map(filter::read).unwrap_or_default(),
        template: get("template").and_then(template),
        key_template: get("key_template").and_then(template),
        path_template: get("path_template").and_then(template).map(|path| split_path(&path).1.to_owned()),
        time: time.unwrap_or_default(),
        on_bad_cast: get("on_bad_cast").and_then(Item::word),
    })
}

fn message(pipeline: &Section<'_>, formats: &Formats) -> MessageSettings {
    let keys = [
        "flags", "facility", "level", "priority", "host", "program", "timezone", "bad_host", "domain", "source", "tags",
    ];
    let mut settings =
        pipeline.read("message", |item| item.section(&keys)).map_or_else(MessageSettings::default, |section| {
            let list = |key| section.get(key).map(Item::list).unwrap_or_default();
            MessageSettings {
                flags: list("flags").iter().filter_map(Item::word).collect(),
                facility: section.read("facility", filter::facility),
                level: section.read("level", filter::level),
                priority: section.read("priority", |item| item.count(0, u16::MAX.into())).map(|number| number as u16),
                domain: section.read("domain", Item::text),
                host: section.read("host", Item::any_text),
                program: section.read("program", Item::any_text),
                timezone: section.read("timezone", zone),
                bad_host: section.read("bad_host", filter::pattern),
                source: section.read("source", Item::text).unwrap_or_default(),
                tags: list("tags").iter().filter_map(Item::text).collect(),
            }
        });
    if formats.value == Some(Format::Syslog) {
        settings.flags.push(MessageFlag::Syslog);
        settings.timezone = settings.timezone.or(formats.decoding.value.timezone.clone()).or(Some("UTC".into()));
    }
    settings
}
