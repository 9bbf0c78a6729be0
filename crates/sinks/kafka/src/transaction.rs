//! The sink's producer and its transactions, which commit records and positions together.
//!
//! After any error, and with each new producer, it is unknown whether the last commit took effect.
//! The next one then reads the saved positions first.

use offtake_core::{Delivery, FatalError, OffsetRange};
use offtake_engine::{CommitState, ConnectorError, Outcome};
use offtake_kafka::{GroupOffsets, Producer, TargetCluster, Topic, TransactionOffsets, sizes};

use crate::position_topic::{self, PositionRecord, PositionTopic, ReadTo};

/// What a write has left for its commit.
struct PendingCommit {
    entries: Vec<PositionRecord>,
    /// For a member of a group. They are taken before anything is sent, while the partitions are
    /// still its own.
    group_offsets: Option<TransactionOffsets>,
}

/// Without exactly-once delivery it uses no transactions: beginning only sends, and committing only
/// flushes.
pub(crate) struct TopicWriter {
    pub destination: TargetCluster,
    /// That of this sink's set of positions.
    pub key: String,
    /// Set if instances share the source's partitions, exactly once.
    pub group: Option<GroupOffsets>,
    delivery: Delivery,
    /// The transactional id in a group, where each instance has its own.
    instance_id: String,
    /// Those that the producer is sized for.
    topics: Vec<Topic>,
    /// The position topic, once it is known to exist.
    positions: Option<Topic>,
    producer: Option<Producer>,
    transaction: Option<PendingCommit>,
    /// Whether the saved positions are known to be those that this writer last committed.
    positions_are_verified: bool,
}

impl TopicWriter {
    pub fn new(
        destination: TargetCluster,
        pipeline: &str,
        holder: &str,
        delivery: Delivery,
        group: Option<GroupOffsets>,
    ) -> Self {
        Self {
            destination,
            key: pipeline.to_owned(),
            group,
            delivery,
            instance_id: format!("offtake-{pipeline} {holder}"),
            topics: Vec::new(),
            positions: None,
            producer: None,
            transaction: None,
            positions_are_verified: false,
        }
    }

    pub fn is_transactional(&self) -> bool {
        self.delivery == Delivery::ExactlyOnce
    }

    pub fn position_topic(&self) -> PositionTopic {
        PositionTopic::of_key(&self.key)
    }

    pub fn transactional_id(&self) -> Option<String> {
        if !self.is_transactional() {
            None
        } else if self.group.is_some() {
            Some(self.instance_id.clone())
        } else {
            Some(format!("offtake-{}", self.key))
        }
    }

    /// Drops a producer that was sized for other topics.
    pub fn set_topics(&mut self, topics: Vec<Topic>) {
        if sizes(topics.iter()) != sizes(self.topics.iter()) {
            self.producer = None;
        }
        self.topics = topics;
    }

    /// For a caller that has read the positions to their end, after [`Self::connect`].
    pub fn mark_positions_verified(&mut self) {
        self.positions_are_verified = true;
    }

    /// Whether `ranges` are yet to be committed. It reads the saved positions only if they are in
    /// doubt.
    pub fn commit_state(&mut self, ranges: &[OffsetRange]) -> Outcome<CommitState> {
        self.connect()?;
        if self.positions_are_verified || ranges.is_empty() {
            return Ok(CommitState::Pending);
        }
        let saved = self
            .position_topic()
            .read(&self.destination, ReadTo::End)?
            .saved()
            .positions;
        let state = CommitState::of(ranges, |partition| Some(saved.get(partition)?.offset));
        self.positions_are_verified = state != CommitState::Fenced;
        Ok(state)
    }

    /// A new transactional producer fences its predecessor, and ends that one's open transaction.
    pub fn start_producer(&mut self) -> Outcome {
        if self.producer.is_none() {
            self.positions_are_verified = false;
            let producer = Producer::new(
                &self.destination,
                &self.topics,
                self.transactional_id().as_deref(),
            );
            self.producer = Some(producer.map_err(|error| self.reclassify(error))?);
        }
        Ok(())
    }

    pub fn connect(&mut self) -> Outcome {
        if self.is_transactional() && self.positions.is_none() {
            self.positions = Some(self.position_topic().find_or_create(&self.destination)?);
        }
        self.start_producer()
    }

    /// Commits what `fill` sends, and with it `entries` if this sink keeps positions.
    pub fn transact(
        &mut self,
        entries: Vec<PositionRecord>,
        fill: impl FnOnce(&Producer) -> Outcome,
    ) -> Outcome {
        self.begin(entries, fill)?;
        self.commit()
    }

    /// Sends the first half of a transaction, or without exactly-once delivery the records alone.
    pub fn begin(
        &mut self,
        entries: Vec<PositionRecord>,
        fill: impl FnOnce(&Producer) -> Outcome,
    ) -> Outcome {
        self.connect()?;
        let Some(producer) = &self.producer else {
            return Ok(());
        };
        let own = position_topic::own_positions(&entries);
        let member = self
            .group
            .as_ref()
            .filter(|group| group.is_member() && !own.is_empty());
        let group_offsets = member
            .map(|group| group.for_transaction(&own))
            .transpose()?;
        let sent = if self.is_transactional() {
            producer.begin_transaction(|| fill(producer))
        } else {
            fill(producer)
        };
        sent.map_err(|error| self.after_error(error))?;
        self.transaction = Some(PendingCommit {
            entries,
            group_offsets,
        });
        Ok(())
    }

    /// Does nothing if [`Self::begin`] was not called, as when an earlier try has taken effect.
    pub fn commit(&mut self) -> Outcome {
        let (Some(transaction), Some(producer)) = (self.transaction.take(), &self.producer) else {
            return Ok(());
        };
        let is_member = transaction.group_offsets.is_some();
        let committed = match &self.positions {
            Some(topic) => producer.commit_transaction(transaction.group_offsets, || {
                // While the transaction is open in the positions' topic, no other member can start.
                if is_member {
                    producer.flush()?;
                }
                position_topic::send(producer, topic, &transaction.entries)
            }),
            None => producer.flush(),
        };
        committed.map_err(|error| self.after_error(error))
    }

    /// Drops the producer, unless it has aborted its transaction and can begin another.
    fn after_error(&mut self, error: ConnectorError) -> ConnectorError {
        self.positions_are_verified = false;
        let is_reusable = match error {
            ConnectorError::Retry(_) => true,
            ConnectorError::Refused(_) | ConnectorError::TimedOut(_) => self.is_transactional(),
            _ => false,
        };
        if !is_reusable {
            self.producer = None;
        }
        self.reclassify(error)
    }

    pub fn abort(&mut self) {
        let Some(_transaction) = self.transaction.take() else {
            return;
        };
        // A new producer knows nothing of what this one has queued.
        let Some(producer) = self.producer.take() else {
            return;
        };
        if self.is_transactional() {
            producer.abandon_transaction();
        }
    }

    /// What the producer's error means under this delivery mode.
    fn reclassify(&self, error: ConnectorError) -> ConnectorError {
        match error {
            // Kafka fences a producer both for a newer one and for a transaction that has timed
            // out. A member shares its transactional id with no other, so it may take
            // it again.
            ConnectorError::Fenced if self.group.is_some() => {
                ConnectorError::OutcomeUnknown("a transaction has timed out".into())
            }
            ConnectorError::Fenced => FatalError::failed(
                "fenced: a newer instance of this pipeline has taken over, or a transaction has \
                 timed out. Nothing is lost or repeated",
            )
            .into(),
            // Without a transaction, the search for the record sends its neighbours again.
            ConnectorError::Refused(why) if self.delivery == Delivery::AtMostOnce => {
                ConnectorError::OutcomeUnknown(why)
            }
            other => other,
        }
    }
}
