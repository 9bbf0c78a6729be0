//! `sink` or `sinks`: one sink that gets the records as they are, or a list in which each has its
//! own transform.

use offtake_core::{Delivery, Format, SourceSettings, TransformSettings};
use offtake_sink::OutputKind;

use crate::definition::KeyGroup;
use crate::definition::Syntax::{List, Sink};
use crate::format::Formats;
use crate::identifier::IDENTIFIER;
use crate::item::Item;
use crate::key::{Key, Required};
use crate::plan::{SinkPlan, Sinks};
use crate::section::Section;
use crate::sink_kind::{self, SinkKind};
use crate::{message, transform};

const MAX_SINKS: usize = 256;

pub const SINK: Required = Key::required(
    "sink",
    &Sink,
    "{kind: postgres, url: \"postgres://localhost/shop\", table: orders}",
    "Where records go.",
)
.unless("there are `sinks`");
pub(crate) const SINKS: Key = Key::optional(
    "sinks",
    &List(&Sink),
    "none",
    "In place of `sink`: [several sinks](sinks.md#sinks), for which the source is read once.",
);

/// For a sink that can stand in `sinks`. They are read for it.
pub const LIST_KEYS: KeyGroup = &[&ID, &transform::FILTER, &transform::TIME];
const ID: Key<String> = Key::optional(
    "id",
    &IDENTIFIER,
    "what the sink writes to",
    "Tells [this sink's positions](positions.md#whose-they-are) from those of the pipeline's \
     other sinks.",
);

/// The value of `sink` or `sinks`, whichever the pipeline has.
pub(crate) fn sinks_item<'s, 'a>(pipeline: &'s Section<'a>) -> Option<&'s Item<'a>> {
    pipeline.get(&SINK).or(pipeline.get(&SINKS))
}

pub(crate) fn read(
    pipeline: &Section<'_>,
    kinds: &[SinkKind],
    formats: &Formats,
    source: Option<&SourceSettings>,
) -> Option<Sinks> {
    let message = message::read(pipeline, formats);
    let Some(list) = pipeline.get(&SINKS) else {
        let item = pipeline.require(&SINK)?;
        let transform = transform::read(item, &message);
        if !transform.is_plain() {
            return Some(Sinks::List(vec![in_list(
                item, transform, kinds, formats, source,
            )?]));
        }
        let factory = sink_kind::read(item, kinds, formats, source)?;
        return Some(Sinks::Single(Box::new(SinkPlan {
            factory,
            id: id(item),
            transform: TransformSettings::default(),
        })));
    };
    if let Some(item) = pipeline.get(&SINK) {
        item.error(
            "`sink` cannot stand beside `sinks`",
            "move it into the list",
        );
    }
    if !(1..=MAX_SINKS).contains(&list.list().len()) {
        return list.invalid(
            &format!("1 to {MAX_SINKS} entries"),
            "write it like `[{kind: stdout}, {kind: file, path: out.log}]`",
        );
    }
    // All are read before any is missed, so that the errors of each are found.
    let sinks: Vec<_> = list
        .list()
        .iter()
        .map(|item| {
            in_list(
                item,
                transform::read(item, &message),
                kinds,
                formats,
                source,
            )
        })
        .collect();
    sinks.into_iter().collect::<Option<_>>().map(Sinks::List)
}

fn in_list(
    item: &Item<'_>,
    transform: TransformSettings,
    kinds: &[SinkKind],
    formats: &Formats,
    source: Option<&SourceSettings>,
) -> Option<SinkPlan> {
    let formats = if transform.template.is_some() {
        formats.after_steps()
    } else {
        formats.clone()
    };
    let factory = sink_kind::read(item, kinds, &formats, source)?;
    let capabilities = factory.capabilities();
    if capabilities.output == OutputKind::Discarded {
        return item.fail("a sink that discards has no use among others", "remove it");
    }
    if capabilities.takes_raw_values && formats.value.is_some_and(|format| format != Format::Raw) {
        return item.fail(
            "here a topic gets values as they are, and `format` would not apply",
            "add `process: [{jq: .}]`, which decodes them for all sinks",
        );
    }
    Some(SinkPlan {
        factory,
        id: id(item),
        transform,
    })
}

fn id(sink: &Item<'_>) -> Option<String> {
    ID.read(&sink.peek(&ID)?)
}

/// Exactly once, each sink has positions of its own, and something must tell them from those of the
/// others.
pub(crate) fn check_ids(pipeline: &Section<'_>, sinks: &Sinks, delivery: Delivery) {
    let Some(list) = pipeline.get(&SINKS) else {
        return;
    };
    for (index, (sink, item)) in sinks.all().iter().zip(list.list()).enumerate() {
        let name = sink.factory.default_id();
        let mut earlier = sinks.all()[..index]
            .iter()
            .filter(|other| other.id == sink.id);
        match &sink.id {
            Some(id) if earlier.next().is_some() => {
                item.error(format!("two sinks have the id `{id}`"), "give each its own")
            }
            None if delivery == Delivery::ExactlyOnce
                && earlier.any(|other| {
                    other.factory.default_id() == name && other.factory.has_store_of(&*sink.factory)
                }) =>
            {
                item.error(
                    format!(
                        "two sinks write to {name} in the same place, so nothing tells their \
                         positions apart"
                    ),
                    "give each an `id`. If the pipeline has run, keep their order until it has \
                     started once more",
                )
            }
            _ => {}
        }
    }
}
