//! Whose positions are whose. They belong to a pipeline and a target, and never to a place in a
//! list or to an address.
//!
//! A store may hold several sets of one pipeline's positions, since several sinks may share it.
//! Each set has a number, which only tells it from the others, and names its target.

use std::collections::BTreeMap;
use std::fmt;

use crate::Positions;

/// What positions kept outside the sinks were saved with, before they named each sink of a list.
const ANY_LIST: &str = "a list of sinks";
const ID_OPENS: &str = " (id: ";

/// What a sink writes to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// Such as `table orders`.
    pub name: String,
    /// The sink's `id`, which outlasts a change of the name.
    pub id: Option<String>,
}

impl Target {
    /// The name of the standard output, which any number of pipelines may share.
    pub const STDOUT: &str = "stdout";

    pub fn new(name: impl Into<String>, id: Option<&str>) -> Self {
        Self {
            name: name.into(),
            id: id.map(str::to_owned),
        }
    }

    /// Reads what [`fmt::Display`] wrote.
    pub fn parse(stored: &str) -> Self {
        match stored
            .strip_suffix(')')
            .and_then(|rest| rest.split_once(ID_OPENS))
        {
            Some((name, id)) => Self::new(name, Some(id)),
            None => Self::new(stored, None),
        }
    }

    fn has_id_of(&self, other: &Self) -> bool {
        self.id.is_some() && self.id == other.id
    }

    fn has_name_of(&self, other: &Self) -> bool {
        // SQL folds the case of names.
        if self.name.starts_with("table ") {
            self.name.eq_ignore_ascii_case(&other.name)
        } else {
            self.name == other.name
        }
    }

    /// Whether positions saved for `other` can be this target's.
    pub fn matches(&self, other: &Self) -> bool {
        self.has_id_of(other) || self.has_name_of(other)
    }

    /// Whether nothing would tell the positions of the two apart in one store.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.id == other.id && (self.id.is_some() || self.has_name_of(other))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.id {
            Some(id) => write!(f, "{}{ID_OPENS}{id})", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The targets of all sinks, for a store that keeps one set of positions for them together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Targets {
    pub each: Vec<Target>,
    pub is_list: bool,
}

impl Targets {
    pub fn only(target: Target) -> Self {
        Self {
            each: vec![target],
            is_list: false,
        }
    }

    /// A line for each target, as far as they fit into `limit` bytes.
    pub fn stored(&self, limit: usize) -> String {
        let mut lines: Vec<_> = self.each.iter().map(Target::to_string).collect();
        lines.sort();
        lines.dedup();
        let mut text = lines.join("\n");
        if text.len() > limit {
            let fitting = &text[..text.floor_char_boundary(limit)];
            text.truncate(fitting.rfind('\n').unwrap_or(fitting.len()));
        }
        text
    }

    /// Whether positions that were saved with `stored` are those of these sinks: sinks may have
    /// been added or removed, but not all replaced. Having stdout in common proves nothing.
    pub fn continue_from(&self, stored: &str) -> bool {
        if stored == ANY_LIST {
            return self.is_list;
        }
        let saved: Vec<_> = stored.lines().map(Target::parse).collect();
        let is_in =
            |target: &Target, list: &[Target]| list.iter().any(|other| target.matches(other));
        self.each.iter().all(|target| is_in(target, &saved))
            || saved.iter().all(|target| is_in(target, &self.each))
            || saved
                .iter()
                .any(|target| target.name != Target::STDOUT && is_in(target, &self.each))
    }
}

/// One sink's positions in a store.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PositionSet {
    pub target: Target,
    pub positions: Positions,
}

impl PositionSet {
    /// Greater for a set that has come further.
    pub fn progress(&self) -> i128 {
        self.positions
            .values()
            .map(|position| i128::from(position.offset))
            .sum()
    }
}

/// A pipeline's sets in one store, by number.
pub type PositionSets = BTreeMap<u32, PositionSet>;

/// What a store files a set under.
pub fn set_key(pipeline: &str, number: u32) -> String {
    if number == 1 {
        pipeline.to_owned()
    } else {
        format!("{pipeline}#{number}")
    }
}

/// The reverse of [`set_key`].
pub fn split_set_key(key: &str) -> (&str, u32) {
    let numbered = key
        .rsplit_once('#')
        .and_then(|(pipeline, number)| Some((pipeline, number.parse().ok()?)));
    numbered
        .filter(|&(pipeline, number)| number > 1 && set_key(pipeline, number) == key)
        .unwrap_or((key, 1))
}

/// `None` if `key` is another pipeline's.
pub fn set_number(pipeline: &str, key: &str) -> Option<u32> {
    let (owner, number) = split_set_key(key);
    if key == pipeline {
        Some(1)
    } else {
        (owner == pipeline).then_some(number)
    }
}

/// For each of the sinks that share a store, the number of its set, if it has one.
///
/// An id decides before a name. Sinks with one name whose sets have no ids yet take them in order,
/// once.
pub fn match_sets(sinks: &[&Target], sets: &PositionSets) -> Vec<Option<u32>> {
    let by_id = |sink: &&Target| {
        sets.iter()
            .find(|(_, set)| sink.has_id_of(&set.target))
            .map(|(number, _)| *number)
    };
    let mut numbers: Vec<_> = sinks.iter().map(by_id).collect();
    for (index, sink) in sinks.iter().enumerate() {
        if numbers[index].is_some() {
            continue;
        }
        let is_free = |number: u32| !numbers.contains(&Some(number));
        let mut free: Vec<_> = sets
            .iter()
            .filter(|(n, set)| is_free(**n) && sink.has_name_of(&set.target))
            .collect();
        // Sets that removed sinks have left are behind those in use.
        let is_rival = |&other: &usize| numbers[other].is_none() && sink.has_name_of(sinks[other]);
        free.sort_by_key(|(_, set)| (set.target.id != sink.id, std::cmp::Reverse(set.progress())));
        free.truncate((index..sinks.len()).filter(is_rival).count());
        numbers[index] = free.iter().map(|(number, _)| **number).min();
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Partition, Position};

    fn sets(stored: &[(&str, i64)]) -> PositionSets {
        let set = |&(target, offset): &(&str, i64)| PositionSet {
            target: Target::parse(target),
            positions: [(Partition::new("t", 0), Position::at(offset))].into(),
        };
        (1..).zip(stored.iter().map(set)).collect()
    }

    fn matched(sinks: &[&str], stored: &[(&str, i64)]) -> Vec<Option<u32>> {
        let sinks: Vec<_> = sinks.iter().copied().map(Target::parse).collect();
        match_sets(&sinks.iter().collect::<Vec<_>>(), &sets(stored))
    }

    #[test]
    fn a_set_follows_its_target_through_any_edit_of_the_list() {
        let stored = [("table a", 5), ("table b", 3)];
        assert_eq!(
            matched(&["table B", "table c", "table a"], &stored),
            [Some(2), None, Some(1)]
        );
        assert_eq!(matched(&["table b (id: x)"], &stored), [Some(2)]);
        let named = [("table a (id: x)", 5), ("table a (id: y)", 9)];
        assert_eq!(
            matched(&["table a (id: y)", "table renamed (id: x)"], &named),
            [Some(2), Some(1)]
        );
        assert_eq!(
            matched(&["table a", "table a (id: y)"], &named),
            [Some(1), Some(2)]
        );
        assert_eq!(matched(&["table a"], &named), [Some(2)]);
        assert_eq!(matched(&["topic A"], &[("topic a", 1)]), [None]);
    }

    #[test]
    fn sinks_with_one_name_take_sets_without_ids_in_order() {
        let sinks = ["table a (id: x)", "table a (id: y)"];
        assert_eq!(
            matched(&sinks, &[("table a", 3), ("table a", 5)]),
            [Some(1), Some(2)]
        );
        assert_eq!(matched(&sinks, &[("table a", 3)]), [Some(1), None]);
    }

    #[test]
    fn shared_positions_go_on_unless_every_sink_is_replaced() {
        let list = |names: &[&str]| Targets {
            each: names.iter().copied().map(Target::parse).collect(),
            is_list: true,
        };
        let stored = list(&["path a", "stdout"]).stored(100);
        for names in [
            &["path a"][..],
            &["stdout"],
            &["path b", "path a"],
            &["stdout", "path a", "path c"],
        ] {
            assert!(list(names).continue_from(&stored), "{names:?}");
        }
        assert!(
            !list(&["path b"]).continue_from(&stored)
                && !list(&["path b", "stdout"]).continue_from(&stored)
        );
        assert!(list(&["path b"]).continue_from(ANY_LIST));
        assert_eq!(list(&["path a", "path b"]).stored(10), "path a");
    }

    #[test]
    fn a_key_tells_its_pipeline_and_number() {
        let numbers =
            ["p", "p#2", "p#1", "p#02", "p#x", "q#2", "p#2#3"].map(|key| set_number("p", key));
        assert_eq!(numbers, [Some(1), Some(2), None, None, None, None, None]);
        assert_eq!(
            ["p#2", "p#2#3"].map(|key| set_number("p#2", key)),
            [Some(1), Some(3)]
        );
    }
}
