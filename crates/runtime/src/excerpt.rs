//! Reads records outside a run, and leaves no trace in Kafka.

use std::time::{Duration, Instant};

use offtake_engine::{Room, Source, Supply};
use offtake_kafka::{KafkaSource, Retention};
use offtake_model::*;

use crate::input::Input;

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_BYTES: usize = 64 << 20;

/// Up to `records` records from `start` on, and the partitions by slot.
pub(crate) fn read(plan: &Plan, start: Start, records: usize) -> Result<(Vec<Partition>, Batch), Failure> {
    let (_broker, plan) = crate::wiring::onlooking(plan)?;
    let mut source = Input::new(&plan, true, &Default::default(), &Default::default())?.into_source();
    let partitions = source.partitions()?;
    let positions = source.locate(&partitions, start)?;
    source.start(&positions)?;
    let (mut batch, room, began) = (Batch::default(), Room { records, bytes: MOST_BYTES }, Instant::now());
    while !room.is_filled_by(&batch)
        && began.elapsed() < PATIENCE
        && source.read(&mut batch, room, Duration::from_millis(100))? == Supply::Flowing
    {}
    source.stop();
    Ok((partitions, batch))
}

/// Calls `each` with all that a topic of `cluster` holds, within `plan`'s limits. Returns whether that is all it ever held.
pub(crate) fn scan(
    plan: &Plan,
    cluster: &ProducerSettings,
    topic: &str,
    mut each: impl FnMut(&Record<'_>),
) -> Result<bool, Failure> {
    let mut plan = plan.clone();
    let source = &mut plan.source;
    (source.brokers, source.properties) = (cluster.brokers.clone(), cluster.properties.clone());
    source.properties = ProducerSettings::beside(source).properties;
    source.topics = TopicSelection(vec![TopicEntry { name: TopicName::Exact(topic.to_owned()), partitions: None }]);
    (source.group, source.joins_group, source.lane) = (None, false, Lane::ONLY);
    source.is_onlooker = true;
    let mut source = KafkaSource::new(&plan, true, &Default::default(), &Default::default())?;
    if source.cluster().layout()?.partitions.is_empty() {
        return Ok(true);
    }
    let partitions = source.partitions()?;
    let positions = source.locate(&partitions, Start::Earliest)?;
    source.start(&positions)?;
    let (room, mut supply) = (Room { records: usize::MAX, bytes: 1 << 20 }, Supply::Flowing);
    while supply == Supply::Flowing {
        let mut batch = Batch::default();
        supply = source.read(&mut batch, room, Duration::from_millis(100))?;
        batch.good_records().for_each(|record| each(&record));
    }
    source.stop();
    if supply == Supply::Changed {
        return Err(Failure::failed(format!("topic {topic} changed while it was read. Try again")));
    }
    let surveyed = source.admin().survey(&[topic.to_owned()])?.topics;
    let is_compacted =
        surveyed.iter().any(|topic| topic.settings.as_ref().is_ok_and(|settings| Retention::of(settings).compacts));
    Ok(!is_compacted && positions.values().all(|position| position.offset == 0))
}
