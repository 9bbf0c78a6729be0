//! `offtake_positions` and `offtake_history`: fencing, leases and the record of what was committed.

mod commands;
mod definition;
mod evidence;
mod history;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use offtake_core::text::printable;
use offtake_core::{OffsetRange, Partition, Positions, Shard, Target, set_key};
use offtake_engine::{Clock, CommitState, ConnectorError, Outcome};

use crate::database::{Database, Epochs, PositionRow, PositionRows, PositionSql, TableDdl};
use crate::name::Name;
use crate::table::Answer;

/// A third of the lease.
const RENEW_EVERY: Duration = Duration::from_secs(5);
const PRUNE_EVERY: Duration = Duration::from_secs(30);

/// Who asks for partitions.
#[derive(Clone, Debug)]
pub struct Claimant {
    pub pipeline: String,
    pub sink_id: Option<String>,
    /// The same for an instance and its restart, and otherwise unique.
    pub holder: String,
    /// Whether another holder's lease makes this one a standby. In a group, the group decides
    /// instead.
    pub respects_leases: bool,
    /// The shards of an instance have one `holder`.
    pub shard: Shard,
}

pub struct PositionTable {
    claimant: Claimant,
    /// What the column `pipeline` holds for this sink's set of positions.
    key: String,
    target: Target,
    ddl: &'static dyn TableDdl,
    clock: Arc<dyn Clock>,
    pub positions: Name,
    history: Name,
    epochs: Epochs,
    renewed_at: Instant,
    pruned_at: Instant,
    /// Whether the history has got lines since it was last pruned.
    has_grown: AtomicBool,
    has_tried_upgrade: bool,
    /// Whether the table is known to have the column `bad_in_a_row`.
    counts_bad_records: bool,
}

impl PositionTable {
    pub fn new(
        claimant: Claimant,
        target: Target,
        schema: Option<String>,
        ddl: &'static dyn TableDdl,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self {
            ddl,
            key: claimant.pipeline.clone(),
            claimant,
            target,
            positions: Name {
                schema: schema.clone(),
                table: "offtake_positions".into(),
            },
            history: Name {
                schema,
                table: "offtake_history".into(),
            },
            epochs: Epochs::new(),
            renewed_at: clock.now(),
            pruned_at: clock.now(),
            clock,
            has_grown: AtomicBool::new(false),
            has_tried_upgrade: false,
            counts_bad_records: false,
        }
    }

    pub fn pipeline(&self) -> &str {
        &self.claimant.pipeline
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn select(&mut self, number: u32) {
        self.key = set_key(&self.claimant.pipeline, number);
    }

    /// The SQL for this sink's set of positions.
    fn sql<D: Database>(&self) -> PositionSql<'_> {
        self.sql_under::<D>(&self.key)
    }

    fn sql_under<'a, D: Database>(&'a self, key: &'a str) -> PositionSql<'a> {
        PositionSql {
            dialect: &D::DIALECT,
            table: &self.positions,
            history: &self.history,
            key,
            target: &self.target,
            counts_bad_records: self.counts_bad_records,
        }
    }

    /// Takes no lock.
    fn rows<D: Database>(&self, database: &mut D, key: &str) -> Outcome<PositionRows> {
        let sql = self.sql_under::<D>(key);
        sql.parse(database.run(&sql.select(&sql.all_rows(), ""))?)
    }

    fn rows_if_any(&self, database: &mut impl Database, key: &str) -> Outcome<PositionRows> {
        if database.signature(&self.positions)?.is_empty() {
            Ok(PositionRows::new())
        } else {
            self.rows(database, key)
        }
    }

    fn check_claim(&self, saved: &PositionRows, mine: &[Partition]) -> Outcome {
        if let Some(other) = self.other_target(saved) {
            return Err(other.failure(&self.claimant.pipeline).into());
        }
        let mut holders = mine
            .iter()
            .filter_map(|partition| saved.get(partition))
            .map(|saved| &saved.holder);
        match holders.find(|holder| {
            self.claimant.respects_leases && !holder.is_empty() && **holder != self.claimant.holder
        }) {
            Some(holder) => Err(ConnectorError::Standby(format!(
                "{} holds the lease",
                printable(holder)
            ))),
            None => Ok(()),
        }
    }

    /// Ends the lease of what this holder has read before and reads no longer, which its new lease
    /// would otherwise keep from others.
    fn give_up_former<D: Database>(
        &self,
        database: &mut D,
        saved: &PositionRows,
        mine: &[Partition],
    ) -> Outcome {
        let Claimant {
            holder,
            shard,
            respects_leases,
            ..
        } = &self.claimant;
        let mine: BTreeSet<_> = mine.iter().collect();
        let claimed = saved.iter().filter(|(_, row)| row.claimed_by == *holder);
        let former: Vec<_> = claimed
            .map(|(partition, _)| partition)
            .filter(|partition| shard.has(partition) && !mine.contains(partition))
            .collect();
        if former.is_empty() || holder.is_empty() || !respects_leases {
            return Ok(());
        }
        let sql = self.sql::<D>();
        let holder = (D::DIALECT.literal)(holder);
        let rows = format!("{} AND holder = {holder}", sql.rows_of(former.into_iter()));
        database.lock_positions(&sql, &rows)?;
        self.set_lease(database, &rows, "NULL")
    }

    pub fn claim<D: Database>(
        &mut self,
        database: &mut D,
        seeds: &Positions,
        mine: &[Partition],
    ) -> Outcome<Positions> {
        self.epochs.clear();
        self.upgrade(database)?;
        self.create(database)?;
        let sql = self.sql::<D>();
        database.transact(|database| {
            // First without locks, so that a standby never holds the owner up.
            let saved = self.rows(database, &self.key)?;
            self.check_claim(&saved, mine)?;
            if saved.values().any(|row| row.target != self.target) {
                // Locked in the usual order, which the UPDATE would not keep.
                let (target, rows) = (
                    (D::DIALECT.literal)(&self.target.to_string()),
                    sql.all_rows(),
                );
                database.lock_positions(&sql, &rows)?;
                database.change_shared(&format!(
                    "UPDATE {} SET target = {target} WHERE {rows}",
                    self.positions.sql()
                ))?;
            }
            self.give_up_former(database, &saved, mine)?;
            if seeds.is_empty() {
                return Ok(());
            }
            database.seed_positions(&sql, seeds)
        })?;
        if mine.is_empty() {
            return Ok(Positions::new());
        }
        let claimed = database.transact(|database| {
            let locked = database.lock_positions(&sql, &sql.rows_of(mine.iter()))?;
            self.check_claim(&locked, mine)?;
            if locked.len() < mine.len() {
                return Err(ConnectorError::Fenced);
            }
            let (table, holder, rows) = (
                self.positions.sql(),
                (D::DIALECT.literal)(&self.claimant.holder),
                sql.rows_of(mine.iter()),
            );
            database.change_shared(&format!(
                "UPDATE {table} SET owner = owner + 1, holder = {holder}, lease_until = {} WHERE \
                 {rows}",
                D::DIALECT.end_of_lease
            ))?;
            Ok(locked)
        })?;
        self.renewed_at = self.clock.now();
        self.epochs = claimed
            .iter()
            .map(|(partition, saved)| (partition.clone(), saved.fencing_epoch + 1))
            .collect();
        Ok(claimed
            .into_iter()
            .map(|(partition, saved)| (partition, saved.position))
            .collect())
    }

    /// Begins a transaction that is to commit `ranges`. Being fenced is an error, and not a state
    /// that it returns.
    pub fn begin<D: Database>(
        &self,
        database: &mut D,
        ranges: &[OffsetRange],
    ) -> Outcome<CommitState> {
        if ranges.is_empty() {
            database.begin("")?;
            return Ok(CommitState::Pending);
        }
        let sql = self.sql::<D>();
        let saved = database.begin_at_positions(
            &sql,
            &sql.rows_of(ranges.iter().map(|range| &range.partition)),
        )?;
        self.commit_state(&saved, ranges)
    }

    /// As [`Self::begin`], at the end of a transaction whose rows cannot be passed over any more.
    pub fn lock<D: Database>(&self, database: &mut D, ranges: &[OffsetRange]) -> Outcome {
        if ranges.is_empty() {
            return Ok(());
        }
        let sql = self.sql::<D>();
        let rows = sql.rows_of(ranges.iter().map(|range| &range.partition));
        match self.commit_state(&database.lock_positions(&sql, &rows)?, ranges)? {
            CommitState::Pending => Ok(()),
            _ => Err(ConnectorError::Fenced),
        }
    }

    /// Moves the positions of [`Self::begin`], and returns what `queries` give in the same round
    /// trip.
    pub fn advance<D: Database>(
        &self,
        database: &mut D,
        ranges: &[OffsetRange],
        queries: &str,
    ) -> Outcome<Answer> {
        self.has_grown
            .fetch_or(!ranges.is_empty(), Ordering::Relaxed);
        database.advance_positions(&self.sql::<D>(), ranges, &self.epochs, queries)
    }

    fn is_claimed(&self, partition: &Partition, saved: &PositionRow) -> bool {
        self.epochs.get(partition) == Some(&saved.fencing_epoch)
    }

    fn commit_state(&self, locked: &PositionRows, ranges: &[OffsetRange]) -> Outcome<CommitState> {
        let still_claimed = |partition: &Partition| {
            let saved = locked.get(partition)?;
            self.is_claimed(partition, saved)
                .then_some(saved.position.offset)
        };
        // `scripts/campaign --sabotage` breaks these arms one at a time.
        match CommitState::of(ranges, still_claimed) {
            CommitState::Pending => Ok(CommitState::Pending),
            CommitState::Applied => Ok(CommitState::Applied),
            CommitState::Fenced => Err(ConnectorError::Fenced),
        }
    }

    fn set_lease<D: Database>(&self, database: &mut D, rows: &str, until: &str) -> Outcome {
        let table = self.positions.sql();
        database.change_shared(&format!(
            "UPDATE {table} SET lease_until = {until} WHERE {rows}"
        ))
    }

    /// Writes one row, however many partitions there are. Fails if any is no longer this
    /// instance's.
    fn extend_lease<D: Database>(&self, database: &mut D) -> Outcome {
        let Some((first, epoch)) = self.epochs.first_key_value() else {
            return Ok(());
        };
        database.transact(|database| {
            let saved = self.rows(database, &self.key)?;
            let is_kept = |partition| {
                let row = saved.get(partition);
                row.is_some_and(|row| self.is_claimed(partition, row))
            };
            if !self.epochs.keys().all(is_kept) {
                return Err(ConnectorError::Fenced);
            }
            let row = self.sql::<D>().rows_of([first].into_iter());
            let row = format!("{row} AND owner = {epoch}");
            self.set_lease(database, &row, D::DIALECT.end_of_lease)
        })
    }

    pub fn renew<D: Database>(&mut self, database: &mut D) -> Outcome {
        if self.clock.since(self.renewed_at) >= RENEW_EVERY {
            self.extend_lease(database)?;
            self.renewed_at = self.clock.now();
        }
        if self.clock.since(self.pruned_at) >= PRUNE_EVERY {
            self.prune(database);
        }
        Ok(())
    }

    /// Ends the lease of the partitions that are still this instance's. One that cannot be given up
    /// runs out by itself.
    pub fn release<D: Database>(&mut self, database: &mut D) {
        if self.epochs.is_empty() {
            return;
        }
        let sql = self.sql::<D>();
        let released = database.transact(|database| {
            let mut kept = database.lock_positions(&sql, &sql.rows_of(self.epochs.keys()))?;
            kept.retain(|partition, saved| self.is_claimed(partition, saved));
            if !kept.is_empty() {
                self.set_lease(database, &sql.rows_of(kept.keys()), "NULL")?;
            }
            Ok(kept.len())
        });
        if released == Ok(self.epochs.len()) {
            self.prune(database);
        }
    }
}
