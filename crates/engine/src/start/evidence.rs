//! All that the decision about one partition of one sink may rest on.

use std::collections::BTreeMap;

use offtake_core::{OnGap, Partition, Position, Start};

use super::PredecessorProgress;

/// A partition as the source has it now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionLog {
    /// Both ids are empty where the source has none.
    pub cluster_id: String,
    pub topic_id: String,
    pub start: i64,
    /// Open transactions included.
    pub end: i64,
    /// The path, if the partition is a file.
    pub file: Option<String>,
}

impl PartitionLog {
    pub fn position(&self, offset: i64) -> Position {
        Position {
            cluster_id: self.cluster_id.clone(),
            topic_id: self.topic_id.clone(),
            ..Position::at(offset)
        }
    }

    pub fn is_in_cluster_of(&self, position: &Position) -> bool {
        may_be_equal(&self.cluster_id, &position.cluster_id)
    }

    /// Whether `position` may have been saved for this very log.
    pub fn is_log_of(&self, position: &Position) -> bool {
        self.is_in_cluster_of(position) && may_be_equal(&self.topic_id, &position.topic_id)
    }
}

fn may_be_equal(one: &str, other: &str) -> bool {
    one.is_empty() || other.is_empty() || one == other
}

/// Who has committed a group's offset, as the mark in its metadata tells.
#[derive(Clone, Debug, PartialEq)]
pub enum CommittedBy {
    /// Any consumer for which the offset is its position.
    Other,
    /// This pipeline, as its position.
    Itself,
    /// This pipeline, as a copy for lag tools. `began` is where it first read the partition, if the
    /// copy says.
    OwnCopy { began: Option<i64> },
    /// The pipeline of this name, as such a copy.
    OthersCopy(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupOffset {
    pub position: Position,
    pub committed_by: CommittedBy,
}

/// A member that is no instance of this pipeline.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupMember {
    /// A clause that names the group too.
    pub description: String,
    /// Those of which it has partitions. Empty also during a rebalance.
    pub topics: Vec<String>,
    /// An instance of an earlier release with its own `client.id` looks like any other consumer.
    pub may_be_instance: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: String,
    pub offsets: BTreeMap<Partition, GroupOffset>,
    pub other_members: Vec<GroupMember>,
}

/// What a pipeline does with its group's offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupUse {
    /// It never writes them.
    StartOnly,
    /// It copies its positions there, a little later.
    Copy,
    /// It moves them with each commit.
    Commit,
}

/// What the pipeline file says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    pub start: Start,
    pub on_gap: OnGap,
    pub group_use: GroupUse,
}

#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    pub rules: Rules,
    /// `resume: false`, or a flag that forces a reset.
    pub starts_over: bool,
    pub saved: Option<&'a Position>,
    /// Whether `saved`, or without it `other_sinks`, is still where a start has set it.
    pub is_unmoved: bool,
    /// Whether the bytes before `saved` have changed, as only a file's can.
    pub is_rewritten: bool,
    /// Whether the pipeline has started before, on any partition.
    pub has_started: bool,
    /// Whether it has a position for any partition.
    pub has_positions: bool,
    /// What shows that this partition once had a position, and that position if it tells.
    pub trace: Option<(&'a str, Option<&'a Position>)>,
    /// Set if a store that the pipeline used under other settings is further than any that it uses
    /// now.
    pub other_store: Option<&'a Position>,
    /// Where the other sinks are, if this one has no position at all.
    pub other_sinks: Option<&'a Position>,
    /// A pipeline of another name with the same target, and its position.
    pub other_name: Option<(&'a str, &'a Position)>,
    /// Whether `offsets rename` has named that as a former name.
    pub was_renamed: bool,
    pub group_offset: Option<&'a GroupOffset>,
    /// By the program that this pipeline replaces.
    pub predecessor: Option<PredecessorProgress<'a>>,
    /// Another consumer that may be reading the partition in the group.
    pub other_member: Option<&'a str>,
    pub log: &'a PartitionLog,
}

impl<'a> Evidence<'a> {
    /// A saved position, and nothing else to go by.
    pub fn of_position(rules: Rules, saved: &'a Position, log: &'a PartitionLog) -> Self {
        Self {
            rules,
            starts_over: false,
            saved: Some(saved),
            is_unmoved: false,
            is_rewritten: false,
            has_started: true,
            has_positions: true,
            trace: None,
            other_store: None,
            other_sinks: None,
            other_name: None,
            was_renamed: false,
            group_offset: None,
            predecessor: None,
            other_member: None,
            log,
        }
    }
}
