//! `sink.connections`, and what it cannot go with.

use offtake_core::{DeadLetters, Delivery};
use offtake_sink::SeveralConnections;

use crate::definition::Syntax;
use crate::item::Item;
use crate::key::{Defaulted, Key};
use crate::plan::Plan;
use crate::section::Section;
use crate::sinks::sinks_item;
use crate::value_type::{Count, Custom, Words};

const AUTO: (&str, Connections) = ("auto", Connections::Auto);
const COUNT: Count = Count { min: 1, max: 64 };

#[derive(Clone, Copy, PartialEq)]
pub enum Connections {
    Auto,
    Fixed(usize),
}

/// For a sink that takes several. It is read for the sink.
pub const CONNECTIONS: Defaulted<Connections> = Key::defaulted(
    "connections",
    &Custom {
        syntax: Syntax::Either(&[&Words(&[AUTO]), &COUNT]),
        read: |item| {
            let Count { min, max } = COUNT;
            let what = format!("`auto` or a whole number from {min} to {max}");
            item.parsed(&what, "`auto`", |text| {
                match text.replace('_', "").parse() {
                    Ok(count) => (min..=max)
                        .contains(&count)
                        .then_some(Connections::Fixed(count)),
                    Err(_) => text.eq_ignore_ascii_case(AUTO.0).then_some(AUTO.1),
                }
            })
        },
    },
    "auto",
    "Deals the partitions out to [this many connections](tables.md#several-connections), each \
     with its own transactions and positions. `auto` takes several for a backlog, where no reader \
     could tell.",
);

const MIN_MEMORY_EACH: usize = 1_000_000;

pub(crate) fn read(pipeline: &Section<'_>, plan: &Plan) -> Connections {
    let sinks = sinks_item(pipeline).map(Item::list).unwrap_or_default();
    let Some(item) = sinks.iter().find_map(|sink| sink.peek(&CONNECTIONS)) else {
        return pipeline.item.empty_section().value(&CONNECTIONS);
    };
    let connections = CONNECTIONS.read(&item).unwrap_or(Connections::Auto);
    if let Connections::Fixed(count @ 2..) = connections {
        check(&item, count, plan);
    }
    connections
}

fn check(item: &Item<'_>, count: usize, plan: &Plan) {
    let conflict = |why: &str, remedy: &str| {
        item.error(
            format!("this pipeline cannot have several connections: {why}"),
            remedy,
        )
    };
    match plan.sinks.capabilities().several_connections {
        SeveralConnections::Unsupported => {
            return item.error(
                "`connections` is for a single sink without a `filter`",
                "remove it",
            );
        }
        SeveralConnections::Conflict { why, remedy } => conflict(why, remedy),
        SeveralConnections::Supported => {}
    }
    if !plan.source.is_kafka() {
        conflict("a file source is read in one order", "remove `connections`");
    }
    if plan.delivery != Delivery::ExactlyOnce {
        conflict(
            "each keeps its positions in the sink",
            "use `delivery: exactly-once`",
        );
    }
    if matches!(plan.dead_letters, Some(DeadLetters::File(_))) {
        conflict(
            "they cannot share a file of dead letters",
            "use a table or a topic",
        );
    }
    if plan.limits.memory_bytes / count < MIN_MEMORY_EACH {
        conflict("each needs 1 MB of `memory`", "raise `memory`");
    }
}
