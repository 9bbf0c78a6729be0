//! Reads a whole topic outside a run, as an audit does with a sink's output. It leaves no trace in
//! Kafka.

use std::time::Duration;

use offtake_core::{
    Batch, FatalError, ProducerSettings, Record, Shard, SourcePlan, Start, TopicEntry, TopicName,
    TopicSelection,
};
use offtake_engine::{PollLimit, PollStatus, Source};

use crate::{KafkaSource, Retention};

/// Calls `each` with all that a topic of `cluster` holds, within `plan`'s limits. Returns whether
/// that is all it ever held.
pub fn scan_topic(
    plan: &SourcePlan,
    cluster: &ProducerSettings,
    topic: &str,
    mut each: impl FnMut(&Record<'_>),
) -> Result<bool, FatalError> {
    let mut plan = plan.clone();
    let source = &mut plan.settings;
    source.brokers = cluster.brokers.clone();
    source.properties = cluster.properties.clone();
    source.properties = ProducerSettings::beside(source).properties;
    source.topics = TopicSelection::new(vec![TopicEntry {
        name: TopicName::Exact(topic.to_owned()),
        partitions: None,
    }]);
    source.group = None;
    source.joins_group = false;
    source.shard = Shard::ONLY;
    source.is_read_only = true;
    let mut source = KafkaSource::new(&plan, true, &Default::default(), &Default::default())?;
    if source.cluster().metadata()?.partitions.is_empty() {
        return Ok(true);
    }
    let partitions = source.partitions()?;
    let positions = source.locate(&partitions, Start::Earliest)?;
    source.start(&positions)?;
    let limit = PollLimit {
        records: usize::MAX,
        bytes: 1 << 20,
    };
    let mut poll_status = PollStatus::Flowing;
    while poll_status == PollStatus::Flowing {
        let mut batch = Batch::default();
        poll_status = source.read(&mut batch, limit, Duration::from_millis(100))?;
        batch.good_records().for_each(|record| each(&record));
    }
    source.stop();
    if poll_status == PollStatus::Changed {
        return Err(FatalError::failed(format!(
            "topic {topic} changed while it was read. Try again"
        )));
    }
    let surveyed = source.admin().survey(&[topic.to_owned()])?.topics;
    let is_compacted = surveyed.iter().any(|topic| {
        topic
            .settings
            .as_ref()
            .is_ok_and(|settings| Retention::of(settings).compacts)
    });
    Ok(!is_compacted && positions.values().all(|position| position.offset == 0))
}
