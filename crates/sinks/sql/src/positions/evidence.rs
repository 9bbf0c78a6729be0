//! What Offtake's tables tell of a pipeline before it claims anything. Nothing here writes or
//! locks.

use std::collections::BTreeSet;

use offtake_core::{
    Partition, Position, PositionSet, PositionSets, Positions, RangeKind, Target, set_number,
    split_set_key,
};
use offtake_engine::{OtherName, OtherTarget, Outcome, Saved, Trace};

use super::PositionTable;
use crate::database::{Database, PositionRows, number};

fn positions_of(rows: PositionRows) -> Positions {
    rows.into_iter()
        .map(|(partition, row)| (partition, row.position))
        .collect()
}

impl PositionTable {
    /// Within the caller's transaction, as are the others here.
    pub fn positions_now<D: Database>(&self, database: &mut D) -> Outcome<Positions> {
        self.rows_if_any(database, &self.key).map(positions_of)
    }

    pub fn sets<D: Database>(&self, database: &mut D) -> Outcome<PositionSets> {
        let mut sets = PositionSets::new();
        for (key, target) in self.keys(database)? {
            if let Some(number) = set_number(&self.claimant.pipeline, &key) {
                sets.insert(
                    number,
                    PositionSet {
                        target,
                        positions: positions_of(self.rows(database, &key)?),
                    },
                );
            }
        }
        Ok(sets)
    }

    pub fn read<D: Database>(&self, database: &mut D, known: &[Partition]) -> Outcome<Saved> {
        let rows = self.rows_if_any(database, &self.key)?;
        let other_target = self.other_target(&rows);
        let mut saved = Saved {
            other_target,
            ..Saved::of(positions_of(rows))
        };
        let undelivered = saved
            .positions
            .iter()
            .filter(|(_, at)| !at.delivered)
            .map(|(partition, _)| partition);
        let unsaved: Vec<_> = known
            .iter()
            .filter(|partition| !saved.positions.contains_key(partition))
            .collect();
        let doubtful: BTreeSet<_> = undelivered.chain(unsaved).cloned().collect();
        let mut last_moves = self.last_moves(database, &doubtful)?;
        let is_unmoved =
            |each: &Partition| saved.positions.contains_key(each) && !last_moves.contains_key(each);
        saved.unmoved = doubtful.into_iter().filter(is_unmoved).collect();
        last_moves.retain(|partition, _| !saved.positions.contains_key(partition));
        if !last_moves.is_empty() {
            saved.trace = Some(Trace {
                shown_by: format!("table {} lists its work", self.history),
                positions: last_moves,
            });
        }
        if saved.is_unmoved() {
            saved.other_name = self.other_name(database, known)?;
        }
        Ok(saved)
    }

    pub(super) fn other_target(&self, rows: &PositionRows) -> Option<OtherTarget> {
        let other = rows
            .values()
            .find(|row| !self.target.matches(&row.target))?;
        Some(OtherTarget {
            saved: other.target.to_string(),
            configured: self.target.to_string(),
        })
    }

    /// Of every pipeline in this store.
    fn keys<D: Database>(&self, database: &mut D) -> Outcome<Vec<(String, Target)>> {
        if database.signature(&self.positions)?.is_empty() {
            return Ok(Vec::new());
        }
        let answer = database.run(&format!(
            "SELECT pipeline, min(target) FROM {} GROUP BY 1",
            self.positions.sql()
        ))?;
        Ok(answer
            .iter()
            .map(|row| (row[0].clone(), Target::parse(&row[1])))
            .collect())
    }

    /// Where the latest commit or command has left each of `partitions`.
    fn last_moves<D: Database>(
        &self,
        database: &mut D,
        partitions: &BTreeSet<Partition>,
    ) -> Outcome<Positions> {
        if partitions.is_empty() || database.signature(&self.history)?.is_empty() {
            return Ok(Positions::new());
        }
        let answer = database.run(&format!(
            "SELECT topic, \"partition\", to_offset FROM (
               SELECT *, row_number() OVER (PARTITION BY topic, \"partition\" ORDER BY at DESC, \
             to_offset DESC) AS age
               FROM {} WHERE {} AND kind <> '{}') AS moves WHERE age = 1",
            self.history.sql(),
            self.sql::<D>().rows_of(partitions.iter()),
            RangeKind::Takeover.word()
        ))?;
        let parse = |row: &Vec<String>| {
            Ok((
                Partition::new(&row[0], number(&row[1])?),
                Position::at(number(&row[2])?),
            ))
        };
        answer.iter().map(parse).collect()
    }

    fn other_name<D: Database>(
        &self,
        database: &mut D,
        known: &[Partition],
    ) -> Outcome<Option<OtherName>> {
        for (key, target) in self.keys(database)? {
            if set_number(&self.claimant.pipeline, &key).is_some()
                || target.name.to_lowercase() != self.target.name.to_lowercase()
            {
                continue;
            }
            let positions = positions_of(self.rows(database, &key)?);
            if let Some(other) = OtherName::if_it_has_read(split_set_key(&key).0, positions, known)
            {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }
}
