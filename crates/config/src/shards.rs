//! `sink.connections`, and what it cannot go with.

use offtake_core::{DeadLetters, Delivery, Plan, SinkSettings};

use crate::reader::{Item, Section};

const MAX_CONNECTIONS: usize = 64;
const MIN_MEMORY_EACH: usize = 1_000_000;

pub(crate) fn read(pipeline: &Section<'_>, plan: &mut Plan) -> Option<()> {
    let sinks = pipeline.get("sink").or(pipeline.get("sinks"))?.list();
    let (_, item) = sinks.iter().filter_map(Item::entries).flatten().find(|(key, _)| *key == "connections")?;
    let count = item.count(1, MAX_CONNECTIONS).filter(|&count| count > 1)?;
    let SinkSettings::Postgres { table, .. } = &plan.sink else {
        return item.fault("`connections` is for a single sink without a `filter`", "remove it");
    };
    let conflicts = [
        (!plan.source.is_kafka(), "a file source is read in one order", "remove `connections`"),
        (
            plan.delivery != Delivery::ExactlyOnce,
            "each keeps its positions in the sink",
            "use `delivery: exactly-once`",
        ),
        (
            !table.hooks.before.is_empty() || !table.hooks.after.is_empty(),
            "`before` and `after` would run once for each",
            "run that SQL outside the pipeline",
        ),
        (
            matches!(plan.dead_letters, Some(DeadLetters::File(_))),
            "they cannot share a file of dead letters",
            "use a table or a topic",
        ),
        (plan.limits.memory_bytes / count < MIN_MEMORY_EACH, "each needs 1 MB of `memory`", "raise `memory`"),
    ];
    for (_, why, remedy) in conflicts.iter().filter(|(is_met, ..)| *is_met) {
        item.error(format!("this pipeline cannot have several connections: {why}"), *remedy);
    }
    plan.source.shard.count = count;
    Some(())
}
