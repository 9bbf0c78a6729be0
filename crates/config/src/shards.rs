//! `sink.connections`, and what it cannot go with.

use offtake_core::{DeadLetters, Delivery};
use offtake_sink::SeveralConnections;

use crate::plan::Plan;
use crate::reader::{Item, Section};

const MAX_CONNECTIONS: usize = 64;
const MIN_MEMORY_EACH: usize = 1_000_000;

pub(crate) fn read(pipeline: &Section<'_>, plan: &mut Plan) -> Option<()> {
    let sinks = pipeline.get("sink").or(pipeline.get("sinks"))?.list();
    let (_, item) = sinks.iter().filter_map(Item::entries).flatten().find(|(key, _)| *key == "connections")?;
    let count = item.count(1, MAX_CONNECTIONS).filter(|&count| count > 1)?;
    let conflict =
        |why: &str, remedy: &str| item.error(format!("this pipeline cannot have several connections: {why}"), remedy);
    match plan.sinks.capabilities().several_connections {
        SeveralConnections::Unsupported => {
            return item.fault("`connections` is for a single sink without a `filter`", "remove it");
        }
        SeveralConnections::Conflict { why, remedy } => conflict(why, remedy),
        SeveralConnections::Supported => {}
    }
    if !plan.source.is_kafka() {
        conflict("a file source is read in one order", "remove `connections`");
    }
    if plan.delivery != Delivery::ExactlyOnce {
        conflict("each keeps its positions in the sink", "use `delivery: exactly-once`");
    }
    if matches!(plan.dead_letters, Some(DeadLetters::File(_))) {
        conflict("they cannot share a file of dead letters", "use a table or a topic");
    }
    if plan.limits.memory_bytes / count < MIN_MEMORY_EACH {
        conflict("each needs 1 MB of `memory`", "raise `memory`");
    }
    plan.source.shard.count = count;
    Some(())
}
