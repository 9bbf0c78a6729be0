//! Fetches each record's schema as it is read, so that decoding never waits and never blames a record for an outage.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use offtake_core::{Batch, Decoding, FatalError, Partition, Position, Positions, Start};
use offtake_engine::start::{Group, Log};
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source};
use offtake_formats::Registry;

/// A registry's framing: a zero byte and an id.
type Framing = [u8; 5];

/// The registries of a pipeline's keys and values. Their schemas are kept for as long as this is.
pub(crate) struct Schemas([Option<Arc<Registry>>; 2]);

pub(crate) struct Outage {
    /// The first record that cannot be decoded yet.
    record: usize,
    registry: Arc<Registry>,
    framing: Framing,
    pub why: String,
}

impl Schemas {
    pub fn of(decoding: &Decoding) -> Self {
        let options = [decoding.key.as_ref().map(|(_, options)| options), Some(&decoding.value)];
        Self(options.map(|options| options?.registry.as_ref().map(Registry::shared)))
    }

    /// For the records of `batch` from index `first` on.
    pub fn fetch(&self, batch: &Batch, first: usize) -> Result<(), Outage> {
        if self.0.iter().all(Option::is_none) {
            return Ok(());
        }
        let (mut asked, mut latest) = (HashSet::new(), [None; 2]);
        for record in (first..batch.len()).map(|index| batch.record(index)) {
            for (side, bytes) in [record.key, record.value].into_iter().enumerate() {
                let (Some(registry), Some(&framing)) = (&self.0[side], bytes.and_then(<[u8]>::first_chunk)) else {
                    continue;
                };
                if latest[side].replace(framing) != Some(framing) && asked.insert((side, framing)) {
                    let outage = |why| Outage { record: record.index, registry: registry.clone(), framing, why };
                    registry.fetch_for(&framing).map_err(outage)?;
                }
            }
        }
        Ok(())
    }

    /// For commands that try once.
    pub fn fetch_or_fail(&self, batch: &Batch) -> Result<(), FatalError> {
        self.fetch(batch, 0).map_err(|outage| FatalError::failed(outage.why))
    }

    pub fn check(&self) -> impl Iterator<Item = Result<String, FatalError>> {
        self.0.iter().flatten().map(|registry| registry.check().map_err(FatalError::failed))
    }
}

/// A source that ends its session at a record whose schema cannot be had, and begins no other until it can.
pub(crate) struct WithSchemas {
    source: Box<dyn Source>,
    schemas: Schemas,
    outage: Option<Outage>,
}

impl WithSchemas {
    pub fn new(source: Box<dyn Source>, decoding: &Decoding) -> Self {
        Self { source, schemas: Schemas::of(decoding), outage: None }
    }
}

// A default here would hide the answer of the source within.
#[deny(clippy::missing_trait_methods)]
impl Source for WithSchemas {
    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        self.source.partitions()
    }

    fn has_to_join(&self) -> bool {
        self.source.has_to_join()
    }

    fn share(&mut self, all: &[Partition]) -> Outcome<Vec<Partition>> {
        let mine = self.source.share(all)?;
        if let Some(Outage { registry, framing, .. }) = &self.outage
            && let Err(why) = registry.fetch_for(framing)
        {
            // So that the group need not wait for this member.
            self.source.stop();
            return Err(ConnectorError::Retry(why));
        }
        self.outage = None;
        Ok(mine)
    }

    fn leave(&mut self) {
        self.source.leave();
    }

    fn recall(&mut self, saved: &Positions) -> bool {
        self.source.recall(saved)
    }

    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        self.source.locate(partitions, start)
    }

    fn group(&mut self, partitions: &[Partition]) -> Outcome<Group> {
        self.source.group(partitions)
    }

    fn former_group(&mut self, name: &str) -> Outcome<Positions> {
        self.source.former_group(name)
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, Log>> {
        self.source.logs(partitions)
    }

    fn is_rewritten(&self, partition: &Partition, position: &Position) -> bool {
        self.source.is_rewritten(partition, position)
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        self.source.start(positions)
    }

    fn read(&mut self, batch: &mut Batch, room: PollLimit, wait: Duration) -> Result<PollStatus, FatalError> {
        let first = batch.len();
        let poll_status = self.source.read(batch, room, wait);
        let Err(outage) = self.schemas.fetch(batch, first) else { return poll_status };
        batch.truncate(outage.record);
        self.outage = Some(outage);
        poll_status.map(|_| PollStatus::Changed)
    }

    fn stop(&mut self) {
        self.source.stop();
    }

    fn is_finished_at(&self, positions: &Positions) -> bool {
        self.source.is_finished_at(positions)
    }
}
