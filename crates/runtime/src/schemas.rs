//! Fetches each record's schema as it is read, so that decoding never waits and never blames a
//! record for an outage.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use offtake_core::{
    Batch, Decoding, FatalError, Format, Partition, Position, Positions, RegistrySettings, Start,
};
use offtake_engine::start::{Group, PartitionLog};
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source};
use offtake_formats::{Encoded, FetchError, SchemaCache, SchemaName};
use offtake_registry::{RegistryClient, RegistryError};

/// A registry's client, and the cache that it fills for the decoders.
pub(crate) struct Registry {
    client: RegistryClient,
    cache: Arc<SchemaCache>,
}

impl Registry {
    pub fn new(settings: &RegistrySettings) -> Arc<Self> {
        Arc::new(Self {
            client: RegistryClient::new(settings),
            cache: SchemaCache::shared(settings),
        })
    }

    pub fn fetch(&self, name: &SchemaName) -> Result<Option<Format>, FetchError<RegistryError>> {
        self.cache.fetch(name, &self.client)
    }

    fn check(&self) -> Result<String, FatalError> {
        self.client
            .check()
            .map_err(|error| FatalError::failed(error.to_string()))?;
        Ok(format!(
            "the schema registry at {} answers",
            self.client.address()
        ))
    }
}

/// The registries of a pipeline's keys and values. Their schemas are kept for as long as this is.
pub(crate) struct Schemas {
    /// Whether keys are looked up though no `key_format` asks for it. Few records need them then.
    are_keys_optional: bool,
    key: Option<Arc<Registry>>,
    value: Option<Arc<Registry>>,
}

struct Outage {
    /// The first record that cannot be decoded yet.
    record: usize,
    registry: Arc<Registry>,
    schema: SchemaName,
    error: Box<FetchError<RegistryError>>,
}

impl Schemas {
    pub fn of(decoding: &Decoding) -> Self {
        let key_settings = decoding
            .key
            .as_ref()
            .or(decoding.framed_key.as_ref())
            .and_then(|(_, options)| options.registry.as_ref());
        let value_settings = decoding.value.registry.as_ref();
        let value = value_settings.map(Registry::new);
        let key = if key_settings == value_settings {
            value.clone()
        } else {
            key_settings.map(Registry::new)
        };
        Self {
            are_keys_optional: decoding.key.is_none(),
            key,
            value,
        }
    }

    /// The format of the schema that a value names, if its registry has one.
    pub fn format_of_value(&self, value: Encoded<'_>) -> Option<Format> {
        self.value.as_ref()?.fetch(&SchemaName::of(&value)?).ok()?
    }

    /// For the records of `batch` from index `first` on. `partitions` are by slot.
    fn fetch(&self, batch: &Batch, first: usize, partitions: &[Partition]) -> Result<(), Outage> {
        if self.key.is_none() && self.value.is_none() {
            return Ok(());
        }
        let mut requested = HashSet::new();
        // Spares the hashing for a record that has the schema of the one before it.
        let mut latest = [None; 2];
        for record in (first..batch.len()).map(|index| batch.record(index)) {
            let partition = &partitions[record.meta.slot as usize];
            let sides = [
                (&self.key, Encoded::key(partition, &record)),
                (&self.value, Encoded::value(partition, &record)),
            ];
            for (latest, side) in latest.iter_mut().zip(sides) {
                let (Some(registry), Some(encoded)) = side else {
                    continue;
                };
                let named = Some((record.meta.slot, encoded.schema_id()));
                if std::mem::replace(latest, named) != named
                    && let Some(schema) = SchemaName::of(&encoded)
                    && requested.insert(schema.clone())
                {
                    let is_optional = encoded.is_key && self.are_keys_optional;
                    match registry.fetch(&schema) {
                        Ok(_) => {}
                        Err(
                            FetchError::Invalid { .. }
                            | FetchError::Unavailable {
                                reason: RegistryError::Unauthorized { status: 403 },
                                ..
                            },
                        ) if is_optional => {}
                        Err(error) => {
                            return Err(Outage {
                                record: record.index,
                                registry: registry.clone(),
                                schema,
                                error: Box::new(error),
                            });
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// For commands that try once.
    pub fn fetch_or_fail(&self, batch: &Batch, partitions: &[Partition]) -> Result<(), FatalError> {
        self.fetch(batch, 0, partitions)
            .map_err(|outage| FatalError::failed(outage.error.to_string()))
    }

    pub fn check(&self) -> impl Iterator<Item = Result<String, FatalError>> {
        let is_shared =
            |key: &&Arc<Registry>| self.value.iter().any(|value| Arc::ptr_eq(key, value));
        let own_of_keys = self.key.iter().filter(move |key| !is_shared(key));
        own_of_keys
            .chain(&self.value)
            .map(|registry| registry.check())
    }
}

/// A source that ends its session at a record whose schema cannot be had, and begins no other until
/// it can.
pub(crate) struct WithSchemas {
    source: Box<dyn Source>,
    schemas: Schemas,
    outage: Option<Outage>,
    /// Those that are being read, by slot.
    partitions: Vec<Partition>,
}

impl WithSchemas {
    pub fn new(source: Box<dyn Source>, decoding: &Decoding) -> Self {
        Self {
            source,
            schemas: Schemas::of(decoding),
            outage: None,
            partitions: Vec::new(),
        }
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
        if let Some(Outage {
            registry, schema, ..
        }) = &self.outage
            && let Err(error) = registry.fetch(schema)
        {
            // So that the group need not wait for this member.
            self.source.stop();
            return Err(ConnectorError::Retry(error.to_string()));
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

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, PartitionLog>> {
        self.source.logs(partitions)
    }

    fn is_rewritten(&self, partition: &Partition, position: &Position) -> bool {
        self.source.is_rewritten(partition, position)
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        self.partitions = positions.keys().cloned().collect();
        self.source.start(positions)
    }

    fn read(
        &mut self,
        batch: &mut Batch,
        room: PollLimit,
        wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        let first = batch.len();
        let poll_status = self.source.read(batch, room, wait);
        let Err(outage) = self.schemas.fetch(batch, first, &self.partitions) else {
            return poll_status;
        };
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
