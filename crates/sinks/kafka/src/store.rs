//! The Kafka sink as a store of positions, which are in its [`PositionTopic`].
//!
//! In a group, each transaction also moves the group's offsets, since the broker fences a member by
//! those. An earlier release kept nothing else, so such an offset stands in for a position that the
//! topic lacks.

use offtake_core::{
    OffsetRange, Partition, PositionSet, PositionSets, Positions, Target, pick, seed, set_key,
    set_number, split_set_key,
};
use offtake_engine::{
    Catalog, CommitState, ConnectorError, OtherName, OtherTarget, Outcome, PositionStore, Saved,
};
use offtake_kafka::{GroupOffsets, OffsetQuery, Producer};

use crate::position_topic::{self, CompactedPositions, PositionRecord, PositionTopic, ReadTo};
use crate::sink::TopicSink;

impl TopicSink {
    /// What the topic holds for `pipeline`, and the group for the partitions that it lacks, with
    /// their target.
    fn saved_with_group(
        &self,
        contents: &CompactedPositions,
        pipeline: &str,
        known: &[Partition],
    ) -> Outcome<(Saved, Option<Target>)> {
        let mut saved = contents.saved();
        let mut target = contents.target.clone();
        if let Some(group) = &self.writer.group {
            let lacking: Vec<_> = known
                .iter()
                .filter(|each| !saved.positions.contains_key(each))
                .cloned()
                .collect();
            let (positions, their_target) = group.positions_of(pipeline, &lacking)?;
            saved.positions.extend(positions);
            target = target.or(their_target);
        }
        Ok((saved, target))
    }

    fn saved_from(&self, contents: &CompactedPositions, known: &[Partition]) -> Outcome<Saved> {
        let (saved, target) = self.saved_with_group(contents, &self.pipeline, known)?;
        let other = target.filter(|saved| !self.target.matches(saved));
        let other_target = other.map(|saved| OtherTarget {
            saved: saved.to_string(),
            configured: self.target.to_string(),
        });
        Ok(Saved {
            other_target,
            ..saved
        })
    }

    /// Other pipelines' topics may be closed to this user, so an error from one is no evidence.
    fn other_name(&self, known: &[Partition]) -> Option<OtherName> {
        let keys = PositionTopic::all_keys(&self.writer.destination).ok()?;
        keys.iter()
            .filter(|key| set_number(&self.pipeline, key).is_none())
            .find_map(|key| {
                let contents = PositionTopic::of_key(key)
                    .read(&self.writer.destination, ReadTo::FirstOpenTransaction)
                    .ok()?;
                let positions = contents.saved().positions;
                if contents.target?.name != self.target.name {
                    return None;
                }
                OtherName::if_it_has_read(split_set_key(key).0, positions, known)
            })
    }

    /// For a command. The group's offsets come first, since the broker refuses them while the
    /// pipeline runs.
    fn overwrite(
        &mut self,
        ranges: &[OffsetRange],
        also: impl FnOnce(&Producer) -> Outcome,
    ) -> Outcome {
        if let Some(group) = &mut self.writer.group {
            group.reset(ranges)?;
        }
        self.writer.transact(self.entries(ranges), also)
    }
}

impl PositionStore for TopicSink {
    fn catalog(&mut self, known: &[Partition]) -> Outcome<Option<Catalog>> {
        // This ends a dead predecessor's transaction, which would hold the reads up. A member
        // fences nobody else.
        if self
            .writer
            .group
            .as_ref()
            .is_some_and(GroupOffsets::is_member)
        {
            self.writer.start_producer()?;
        }
        let keys = PositionTopic::all_keys(&self.writer.destination)?;
        let mut sets = PositionSets::new();
        for number in keys
            .iter()
            .filter_map(|key| set_number(&self.pipeline, key))
            .filter(|&number| number > 1)
            .chain([1])
        {
            let topic = PositionTopic::of_key(&set_key(&self.pipeline, number));
            let contents = topic.read(&self.writer.destination, ReadTo::FirstOpenTransaction)?;
            let (saved, target) = self.saved_with_group(
                &contents,
                &self.pipeline,
                if number == 1 { known } else { &[] },
            )?;
            if let Some(target) = target {
                sets.insert(
                    number,
                    PositionSet {
                        target,
                        positions: saved.positions,
                    },
                );
            }
        }
        let store = format!("cluster {}", self.writer.destination.cluster_id());
        Ok(Some(Catalog {
            store,
            target: self.target.clone(),
            sets,
        }))
    }

    fn select(&mut self, number: u32) {
        self.writer.key = set_key(&self.pipeline, number);
    }

    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        let topic = self.writer.position_topic();
        topic.check_retention(&self.writer.destination)?;
        // Members commit side by side. A lone owner's open transaction is its last, and is ended by
        // the claim.
        let read_to = if self.writer.group.is_some() {
            ReadTo::End
        } else {
            ReadTo::FirstOpenTransaction
        };
        let mut saved = self.saved_from(&topic.read(&self.writer.destination, read_to)?, known)?;
        if saved.is_unmoved() && !self.is_target_empty(known)? {
            saved.other_name = self.other_name(known);
        }
        Ok(saved)
    }

    fn is_target_empty(&mut self, partitions: &[Partition]) -> Outcome<bool> {
        let mut names: Vec<_> = partitions
            .iter()
            .map(|partition| self.router.topic_for(&partition.topic))
            .collect();
        names.dedup();
        for name in names {
            let count = self
                .writer
                .destination
                .find(&name)?
                .map_or(0, |topic| topic.partitions);
            let held: Vec<_> = (0..count)
                .map(|number| Partition::new(&name, number))
                .collect();
            if self
                .writer
                .destination
                .cluster
                .offsets(&held, OffsetQuery::HighWatermark)?
                .values()
                .any(|&end| end > 0)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn check_output(&mut self, positions: &Positions) -> Outcome {
        self.router
            .check_not_lost(&self.writer.destination, positions)
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        // On a first start: so that no position is saved for a target that will not do, and so that
        // a new topic is sized for all partitions and not for one member's.
        if !seeds.is_empty() && mine.iter().all(|partition| seeds.contains_key(partition)) {
            self.route(seeds)?;
        }
        // A predecessor's open transaction has to end before its positions mean anything.
        self.writer.connect()?;
        let contents = self
            .writer
            .position_topic()
            .read(&self.writer.destination, ReadTo::End)?;
        let mut saved = self.saved_from(&contents, mine)?;
        if let Some(other) = &saved.other_target {
            return Err(other.failure(&self.pipeline).into());
        }
        let new: Vec<_> = seeds
            .keys()
            .filter(|partition| !saved.positions.contains_key(partition))
            .cloned()
            .collect();
        saved.unmoved.extend(new.iter().cloned());
        seed(&mut saved.positions, seeds);
        let has_new_id = contents
            .target
            .as_ref()
            .is_some_and(|target| *target != self.target);
        let mut entries = Vec::new();
        for (partition, position) in &saved.positions {
            let is_mine = mine.binary_search(partition).is_ok();
            let is_due = if is_mine {
                has_new_id || !contents.has_own(partition)
            } else {
                new.binary_search(partition).is_ok()
            };
            if is_due {
                let mut entry = PositionRecord::new(
                    &self.target,
                    partition,
                    position,
                    saved.unmoved.contains(partition),
                );
                entry.is_for_others = !is_mine;
                entries.push(entry);
            }
        }
        if !entries.is_empty() {
            self.writer.transact(entries, |_| Ok(()))?;
        }
        self.writer.mark_positions_verified();
        Ok(pick(&saved.positions, mine))
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        match self.writer.commit_state(ranges)? {
            CommitState::Pending => self.writer.transact(self.entries(ranges), |_| Ok(())),
            CommitState::Applied => Ok(()),
            CommitState::Fenced => Err(ConnectorError::Fenced),
        }
    }

    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.overwrite(ranges, |_| Ok(()))
    }

    fn adopt(&mut self, former: &str, number: u32, known: &[Partition]) -> Outcome {
        let former_key = set_key(former, number);
        if self.writer.group.is_none() {
            // Fences an instance that still runs under the former name.
            Producer::new(
                &self.writer.destination,
                &[],
                Some(&format!("offtake-{former_key}")),
            )?;
        }
        let old_topic = PositionTopic::of_key(&former_key);
        let old = old_topic.read(&self.writer.destination, ReadTo::End)?;
        let ranges = self
            .read(known)?
            .ranges_to_adopt(&self.saved_with_group(&old, former, known)?.0.positions);
        let found = self.writer.destination.find(&old_topic.name)?;
        self.overwrite(&ranges, |producer| match &found {
            Some(topic) => position_topic::erase(producer, topic, &old),
            None => Ok(()),
        })
    }

    fn is_shared(&self) -> bool {
        true
    }
}
