//! Keeps a partition's second record back until its first is acknowledged.
//!
//! A broker that does not know a producer yet accepts any sequence number from it. So if it refuses
//! the first batch, as a new leader may, it still stores the second. librdkafka then takes the first
//! for stored too, and never sends it again.

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unused,
    FirstIsUnderway,
    Known,
}

#[derive(Default)]
pub(crate) struct FirstRecords {
    /// By topic and partition.
    stages: BTreeMap<String, Vec<Stage>>,
}

impl FirstRecords {
    /// Notes a record that is about to be sent. Returns whether a flush must come before it.
    pub fn needs_flush(&mut self, topic: &str, partition: usize) -> bool {
        let stages = match self.stages.get_mut(topic) {
            Some(stages) => stages,
            None => self.stages.entry(topic.to_owned()).or_default(),
        };
        if stages.len() <= partition {
            stages.resize(partition + 1, Stage::Unused);
        }
        let stage = stages[partition];
        if stage == Stage::Unused {
            stages[partition] = Stage::FirstIsUnderway;
        }
        stage == Stage::FirstIsUnderway
    }

    pub fn note_flush(&mut self) {
        for stage in self.stages.values_mut().flatten() {
            if *stage == Stage::FirstIsUnderway {
                *stage = Stage::Known;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flush_serves_every_partition_whose_first_record_is_underway() {
        let mut first = FirstRecords::default();
        let underway = [("a", 0), ("a", 7), ("b", 0)];
        for expected in [false, true] {
            for (topic, partition) in underway {
                assert_eq!(first.needs_flush(topic, partition), expected);
            }
        }
        first.note_flush();
        for (topic, partition) in underway.repeat(2) {
            assert!(!first.needs_flush(topic, partition));
        }
        assert!(!first.needs_flush("a", 3));
        assert!(first.needs_flush("a", 3));
    }
}
