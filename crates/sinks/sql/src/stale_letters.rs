//! After a rewind, a record that is read again lands or gets a new letter. Its old letter goes, or
//! a replay would double it.

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::{Partition, Positions};
use offtake_engine::{Outcome, WriteRequest};

use crate::database::Database;
use crate::dead_letters::{offset_and_time, rows_between};
use crate::encoder::TableRows;
use crate::name::Name;

/// For each slot with letters at or past its position: its partition, and the last of their
/// offsets.
#[derive(Clone, Default)]
pub struct StaleLetters(BTreeMap<u32, (Partition, i64)>);

impl StaleLetters {
    /// Within the caller's transaction.
    pub fn find<D: Database>(
        database: &mut D,
        name: &Name,
        pipeline: &str,
        positions: &Positions,
    ) -> Outcome<Self> {
        let answer = database.run(&format!(
            "SELECT topic, \"partition\", max(\"offset\") FROM {} WHERE pipeline = {} GROUP BY 1, \
             2",
            name.sql(),
            (D::DIALECT.literal)(pipeline)
        ))?;
        let parse = |row: &Vec<String>| {
            Some((
                Partition::new(&row[0], row[1].parse().ok()?),
                row[2].parse().ok()?,
            ))
        };
        let lasts: BTreeMap<Partition, i64> = answer.iter().filter_map(parse).collect();
        let ahead = (0..)
            .zip(positions)
            .filter_map(|(slot, (partition, position))| {
                lasts
                    .get(partition)
                    .filter(|&&last| last >= position.offset)
                    .map(|&last| (slot, (partition.clone(), last)))
            });
        Ok(Self(ahead.collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes the letters of the commit's records, within its transaction.
    pub fn remove<D: Database>(
        &self,
        database: &mut D,
        name: &Name,
        pipeline: &str,
        commit: &WriteRequest<'_, TableRows>,
    ) -> Outcome {
        if self.is_empty() {
            return Ok(());
        }
        // The time tells a record from one that had its offset before the topic was made anew.
        let mut read_again = BTreeMap::<u32, BTreeSet<(i64, i64)>>::new();
        let landed = commit
            .parts
            .iter()
            .flat_map(|part| part.batch.good_records())
            .map(|record| record.meta);
        for meta in landed.chain(commit.dead_letters.iter().map(|letter| letter.record.meta)) {
            if self
                .0
                .get(&meta.slot)
                .is_some_and(|(_, last)| meta.offset <= *last)
            {
                read_again
                    .entry(meta.slot)
                    .or_default()
                    .insert((meta.offset, meta.timestamp_ms.max(-1)));
            }
        }
        let place = offset_and_time::<D>();
        for (slot, records) in &read_again {
            let Some((first, last)) = records.first().zip(records.last()) else {
                continue;
            };
            let rows = rows_between::<D>(name, pipeline, &self.0[slot].0, (first.0, last.0));
            let is_read_again = |row: &Vec<String>| {
                row[0]
                    .parse()
                    .ok()
                    .zip(row[1].parse().ok())
                    .is_some_and(|letter| records.contains(&letter))
            };
            let letters = database.run(&format!("SELECT {place} {rows}"))?;
            let stale: Vec<_> = letters
                .into_iter()
                .filter(is_read_again)
                .map(|row| format!("({})", row.join(", ")))
                .collect();
            if !stale.is_empty() {
                database.change_shared(&format!(
                    "DELETE {rows} AND ({place}) IN (VALUES {})",
                    stale.join(", ")
                ))?;
            }
        }
        Ok(())
    }
}
