//! A backlog's rows, sent as they come and committed about once a second.
//!
//! A commit for each batch leaves the database idle for six round trips, and holds the batch in
//! memory meanwhile. A stream keeps its COPY open, and lets the engine release each batch at once.
//! If it fails, a new session reads those records again and commits them batch by batch. So only
//! plain inserts without a bad record go this way.
//!
//! Under `connections: auto` the partitions are dealt out to further connections. Each commits the
//! rows and the positions of its own, so it does no harm if only some of them succeed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use offtake_core::OffsetRange;
use offtake_engine::{ConnectorError, Outcome, WriteRequest, fail_point};

use crate::database::{Database, WriteError};
use crate::encoder::{TablePlan, TableRows};
use crate::positions::PositionTable;
use crate::table::RowRef;
use crate::writing::{RowsByRoute, advance_and_check_schema, in_target_order};

const MIN_LENGTH: Duration = Duration::from_secs(1);
/// Well within a lease, which is not renewed meanwhile.
const MAX_LENGTH: Duration = Duration::from_secs(4);
/// A stream lasts this many times as long as the last commit took.
const LENGTH_PER_COMMIT: u32 = 20;
/// After this long without a write, the backlog is taken to be over.
const MAX_PAUSE: Duration = Duration::from_millis(90);
const MAX_CONNECTIONS: usize = 4;

/// Decides when to stream, and for how long.
pub struct StreamPolicy {
    /// The commits that are still to be made batch by batch.
    batches_first: u32,
    failures: u32,
    length: Duration,
}

impl Default for StreamPolicy {
    /// The first batch is committed by itself, so that rows and errors show at once.
    fn default() -> Self {
        Self {
            batches_first: 1,
            failures: 0,
            length: MIN_LENGTH,
        }
    }
}

impl StreamPolicy {
    pub fn allows_stream(&self) -> bool {
        self.batches_first == 0
    }

    pub fn note_batch(&mut self) {
        self.batches_first = self.batches_first.saturating_sub(1);
    }

    pub fn note_stream(&mut self, commit_time: Duration) {
        self.failures = self.failures.saturating_sub(1);
        self.length = (commit_time * LENGTH_PER_COMMIT).clamp(MIN_LENGTH, MAX_LENGTH);
    }

    /// Each failure costs a stream's work, so they are made to come ever more rarely.
    pub fn note_failure(&mut self) {
        self.batches_first = 16 << self.failures;
        self.failures = (self.failures + 2).min(12);
    }
}

/// Whether the rows go straight into tables that are there as they need to be.
pub fn is_plain(plan: &TablePlan, output: &TableRows) -> bool {
    output.new_tables.is_empty()
        && output.by_route.iter().all(|routed| {
            let bound = plan.routes.routes[routed.route].bound.as_ref();
            bound.is_some_and(|bound| bound.staging.is_none())
                && routed.growth.is_empty()
                && routed.days.is_empty()
        })
}

/// What one connection has been given.
#[derive(Default)]
struct Load {
    partitions: usize,
    routes: BTreeSet<usize>,
}

/// The open transactions. Dropping it closes the further connections.
pub struct Stream<D> {
    /// Beside the sink's own, which is connection 0.
    further: Vec<D>,
    max_connections: usize,
    /// By connection.
    loads: Vec<Load>,
    connection_by_slot: BTreeMap<u32, usize>,
    ends_at: Instant,
    written_at: Instant,
    pub is_due: bool,
}

impl<D: Database> Stream<D> {
    pub fn begin(
        database: &mut D,
        plan: &TablePlan,
        adds_connections: bool,
        policy: &StreamPolicy,
        now: Instant,
    ) -> Outcome<Self> {
        database.begin("")?;
        let bound = plan.routes.routes.iter().flat_map(|route| &route.bound);
        let tables: Vec<_> = bound.map(|bound| &bound.table).collect();
        let may_add =
            adds_connections && plan.partitions.len() > 1 && database.hides_order(&tables)?;
        // The database's cores are unknown, and these have to feed it.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            further: Vec::new(),
            max_connections: if may_add {
                cores.clamp(2, MAX_CONNECTIONS)
            } else {
                1
            },
            loads: vec![Load::default()],
            connection_by_slot: BTreeMap::new(),
            ends_at: now + policy.length,
            written_at: now,
            is_due: false,
        })
    }

    /// A partition stays with the connection that has the fewest when its first row comes.
    fn connection_for(&mut self, slot: u32, database: &D) -> usize {
        if let Some(&known) = self.connection_by_slot.get(&slot) {
            return known;
        }
        if self.loads[0].partitions > 0 && self.loads.len() < self.max_connections {
            match database.further_connection() {
                Some(further) => {
                    self.further.push(further);
                    self.loads.push(Load::default());
                }
                None => self.max_connections = self.loads.len(),
            }
        }
        let least = (0..self.loads.len()).min_by_key(|&index| self.loads[index].partitions);
        let least = least.unwrap_or(0);
        self.loads[least].partitions += 1;
        self.connection_by_slot.insert(slot, least);
        least
    }

    /// By connection.
    fn deal_out<'a>(
        &mut self,
        database: &D,
        request: &WriteRequest<'a, TableRows>,
    ) -> Vec<RowsByRoute<'a>> {
        let mut dealt: Vec<_> = (0..MAX_CONNECTIONS).map(|_| RowsByRoute::new()).collect();
        for (index, part) in request.parts.iter().enumerate() {
            let slot = |row: &RowRef<'_>| part.batch.slot(row.record());
            for routed in &part.output.by_route {
                let rows: Vec<_> = routed.rows.refs(index).collect();
                for run in rows.chunk_by(|one, next| slot(one) == slot(next)) {
                    let connection = self.connection_for(slot(&run[0]), database);
                    self.loads[connection].routes.insert(routed.route);
                    let of_route = dealt[connection].entry(routed.route).or_default();
                    of_route.extend_from_slice(run);
                }
            }
        }
        dealt
    }

    /// Does `work` on all connections side by side, each with its index.
    fn on_each(
        further: &mut [D],
        database: &mut D,
        work: impl Fn(usize, &mut D) -> Result<(), WriteError> + Sync,
    ) -> Result<(), WriteError> {
        let (work, span) = (&work, &tracing::Span::current());
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (index, connection) in (1..).zip(further) {
                let work = move || span.in_scope(|| work(index, connection));
                let thread = std::thread::Builder::new().spawn_scoped(scope, work);
                threads.push(thread.map_err(|error| {
                    ConnectorError::Retry(format!("cannot start a thread: {error}"))
                })?);
            }
            let mut result = work(0, database);
            for thread in threads {
                let done = thread.join();
                result = result.and(done.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            result
        })
    }

    pub fn write(
        &mut self,
        database: &mut D,
        plan: &TablePlan,
        request: &WriteRequest<'_, TableRows>,
    ) -> Result<(), WriteError> {
        let dealt = self.deal_out(database, request).into_iter();
        let tables: Vec<_> = dealt.map(|rows| in_target_order(plan, rows)).collect();
        Self::on_each(&mut self.further, database, |index, connection| {
            let mut tables = tables[index].iter();
            tables.try_for_each(|(_, bound, rows)| connection.stream_rows(&bound.table, rows))
        })
    }

    pub fn note_write(&mut self, now: Instant) {
        self.written_at = now;
    }

    pub fn note_time(&mut self, now: Instant) {
        self.is_due |= now >= self.ends_at || now >= self.written_at + MAX_PAUSE;
    }

    pub fn commit(
        &mut self,
        database: &mut D,
        position_table: &PositionTable,
        plan: &TablePlan,
        ranges: &[OffsetRange],
    ) -> Result<(), WriteError> {
        let mut dealt = vec![Vec::new(); self.loads.len()];
        for range in ranges {
            let slot = plan.partitions.binary_search(&range.partition).ok();
            let connection = slot.and_then(|slot| self.connection_by_slot.get(&(slot as u32)));
            dealt[connection.copied().unwrap_or(0)].push(range.clone());
        }
        // All that may be refused comes before any commit, so that what is counted is what landed.
        let loads = &self.loads;
        Self::on_each(&mut self.further, database, |index, connection| {
            connection.finish_rows()?;
            position_table.lock(connection, &dealt[index])?;
            let routes = loads[index].routes.iter();
            let routes: Vec<_> = routes.map(|&route| &plan.routes.routes[route]).collect();
            advance_and_check_schema(connection, position_table, &routes, &dealt[index])?;
            Ok(())
        })?;
        fail_point::reach("in-transaction");
        Self::on_each(&mut self.further, database, |_, connection| {
            connection.commit()?;
            fail_point::reach("between-connections");
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_that_keep_failing_are_tried_ever_more_rarely() {
        let (mut policy, mut tried_at) = (StreamPolicy::default(), Vec::new());
        for batch in 0..1000 {
            if policy.allows_stream() {
                tried_at.push(batch);
                policy.note_failure();
            }
            policy.note_batch();
        }
        assert_eq!(tried_at, [1, 17, 81, 337]);
    }
}
