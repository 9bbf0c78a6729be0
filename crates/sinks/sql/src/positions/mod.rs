//! `offtake_positions` and `offtake_history`: fencing, leases and the record of what was committed.

mod commands;
mod definition;
mod evidence;
mod history;
mod locking;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use offtake_core::text::printable;
use offtake_core::{FatalError, OffsetRange, Partition, Position, Positions, Target, set_key};
use offtake_engine::{CommitState, ConnectorError, Outcome};

use crate::database::{Answer, Database, Features, Name};

/// Of all three of Offtake's tables.
const FORMAT_VERSION: i64 = 1;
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
    /// Whether another holder's lease makes this one a standby. In a group, the group decides instead.
    pub respects_leases: bool,
}

/// Of `offtake_positions`.
struct Row {
    position: Position,
    owner: i64,
    /// Empty once the lease has run out.
    holder: String,
    target: Target,
}

pub struct PositionTable {
    claimant: Claimant,
    /// What the column `pipeline` holds for this sink's set of positions.
    key: String,
    target: Target,
    features: Features,
    pub positions: Name,
    history: Name,
    /// The owner count under which each partition was claimed.
    owners: BTreeMap<Partition, i64>,
    renewed_at: Instant,
    pruned_at: Instant,
    has_grown: bool,
    has_tried_upgrade: bool,
    /// Whether the table is known to have the column `bad_in_a_row`.
    counts_bad_records: bool,
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, FatalError> {
    text.parse().map_err(|_| {
        FatalError::failed(format!(
            "Offtake's own tables hold `{}` where a number belongs. Restore them, or reset the positions",
            printable(text)
        ))
    })
}

impl PositionTable {
    pub fn new(claimant: Claimant, target: Target, schema: Option<String>, features: Features) -> Self {
        Self {
            features,
            key: claimant.pipeline.clone(),
            claimant,
            target,
            positions: Name { schema: schema.clone(), table: "offtake_positions".into() },
            history: Name { schema, table: "offtake_history".into() },
            owners: BTreeMap::new(),
            renewed_at: Instant::now(),
            pruned_at: Instant::now(),
            has_grown: false,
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

    /// A condition for the rows of one set of positions.
    fn rows_under<D: Database>(key: &str) -> String {
        format!("pipeline = {}", (D::DIALECT.literal)(key))
    }

    /// The same for this sink's.
    fn all_rows<D: Database>(&self) -> String {
        Self::rows_under::<D>(&self.key)
    }

    /// The same for those of `partitions`, of which there must be some.
    fn rows_of<'p, D: Database>(&self, partitions: impl Iterator<Item = &'p Partition>) -> String {
        let pair =
            |partition: &Partition| format!("({}, {})", (D::DIALECT.literal)(&partition.topic), partition.number);
        let pairs = partitions.map(pair).collect::<Vec<_>>().join(", ");
        format!("{} AND (topic, \"partition\") IN (VALUES {pairs})", self.all_rows::<D>())
    }

    fn query<D: Database>(&self, condition: &str, suffix: &str) -> String {
        format!(
            "SELECT format_version, topic, \"partition\", next_offset, leader_epoch, cluster_id, topic_id,
                    CASE WHEN delivered THEN 1 ELSE 0 END, owner, CASE WHEN lease_until > {} THEN holder END, target, {}
             FROM {} WHERE {condition} ORDER BY topic, \"partition\" {suffix}",
            D::DIALECT.now,
            if self.counts_bad_records { "coalesce(bad_in_a_row, 0)" } else { "0" },
            self.positions.sql()
        )
    }

    fn parse(&self, answer: Answer) -> Result<BTreeMap<Partition, Row>, FatalError> {
        let parse = |row: Vec<String>| {
            let [
                version,
                topic,
                partition,
                offset,
                epoch,
                cluster_id,
                topic_id,
                delivered,
                owner,
                holder,
                target,
                bad_in_a_row,
            ] = row.try_into().map_err(|_| {
                FatalError::failed(format!("table {} gave an answer of the wrong width", self.positions))
            })?;
            if number::<i64>(&version)? > FORMAT_VERSION {
                return Err(FatalError::newer_format(
                    &format!("table {}", self.positions),
                    number(&version)?,
                    FORMAT_VERSION,
                ));
            }
            let position = Position {
                offset: number(&offset)?,
                leader_epoch: number(&epoch)?,
                cluster_id,
                topic_id,
                delivered: delivered == "1",
                bad_in_a_row: number(&bad_in_a_row)?,
            };
            Ok((
                Partition::new(topic, number(&partition)?),
                Row { position, owner: number(&owner)?, holder, target: Target::parse(&target) },
            ))
        };
        answer.into_iter().map(parse).collect()
    }

    fn rows<D: Database>(&self, database: &mut D, key: &str, suffix: &str) -> Outcome<BTreeMap<Partition, Row>> {
        Ok(self.parse(database.run(&self.query::<D>(&Self::rows_under::<D>(key), suffix))?)?)
    }

    fn rows_if_any(&self, database: &mut impl Database, key: &str) -> Outcome<BTreeMap<Partition, Row>> {
        if database.shape(&self.positions)?.is_empty() { Ok(BTreeMap::new()) } else { self.rows(database, key, "") }
    }

    /// Inserts the positions that are new. Of the others, it sets the columns `changed`.
    fn insert<'p, D: Database>(
        &self,
        positions: impl Iterator<Item = (&'p Partition, &'p Position)>,
        changed: &[&str],
    ) -> String {
        let literal = D::DIALECT.literal;
        let (pipeline, target, now) = (literal(&self.key), literal(&self.target.to_string()), D::DIALECT.now);
        let row = |(partition, at): (&Partition, &Position)| {
            let (topic, cluster_id, topic_id) =
                (literal(&partition.topic), literal(&at.cluster_id), literal(&at.topic_id));
            let count = if self.counts_bad_records { format!(", {}", at.bad_in_a_row) } else { String::new() };
            format!(
                "({pipeline}, {topic}, {}, {}, {}, {cluster_id}, {topic_id}, {}, {target}, {now}, {FORMAT_VERSION}{count})",
                partition.number, at.offset, at.leader_epoch, at.delivered
            )
        };
        let key = "pipeline, topic, \"partition\"";
        let columns = format!(
            "{key}, next_offset, leader_epoch, cluster_id, topic_id, delivered, target, updated_at, format_version{}",
            if self.counts_bad_records { ", bad_in_a_row" } else { "" }
        );
        let (table, values) = (self.positions.sql(), positions.map(row).collect::<Vec<_>>().join(", "));
        let assignments =
            changed.iter().map(|column| format!("{column} = excluded.{column}")).collect::<Vec<_>>().join(", ");
        if self.features.has_on_conflict {
            let action = if changed.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {assignments}") };
            return format!("INSERT INTO {table} ({columns}) VALUES {values} ON CONFLICT ({key}) DO {action}");
        }
        let given = format!("(VALUES {values}) AS excluded ({columns})");
        let is_same = "saved.pipeline = excluded.pipeline AND saved.topic = excluded.topic AND saved.\"partition\" = excluded.\"partition\"";
        let update = format!("UPDATE {table} AS saved SET {assignments} FROM {given} WHERE {is_same};");
        format!(
            "{}
             INSERT INTO {table} ({columns}) SELECT * FROM {given} WHERE NOT EXISTS (SELECT 1 FROM {table} AS saved WHERE {is_same})",
            if changed.is_empty() { "" } else { &update }
        )
    }

    fn check_claim(&self, saved: &BTreeMap<Partition, Row>, mine: &[Partition]) -> Outcome {
        if let Some(other) = self.other_target(saved) {
            return Err(other.failure(&self.claimant.pipeline).into());
        }
        let mut holders = mine.iter().filter_map(|partition| saved.get(partition)).map(|saved| &saved.holder);
        match holders
            .find(|holder| self.claimant.respects_leases && !holder.is_empty() && **holder != self.claimant.holder)
        {
            Some(holder) => Err(ConnectorError::Standby(format!("{} holds the lease", printable(holder)))),
            None => Ok(()),
        }
    }

    pub fn claim<D: Database>(
        &mut self,
        database: &mut D,
        seeds: &Positions,
        mine: &[Partition],
    ) -> Outcome<Positions> {
        self.owners.clear();
        self.upgrade(database)?;
        self.create(database)?;
        database.transact(|database| {
            // First without locks, so that a standby never holds the owner up.
            let saved = self.rows(database, &self.key, "")?;
            self.check_claim(&saved, mine)?;
            if saved.values().any(|row| row.target != self.target) {
                // Locked in the usual order, which the UPDATE would not keep.
                let (target, rows) = ((D::DIALECT.literal)(&self.target.to_string()), self.all_rows::<D>());
                self.hold(database, &self.key, &rows)?;
                database
                    .change_shared(&format!("UPDATE {} SET target = {target} WHERE {rows}", self.positions.sql()))?;
            }
            if seeds.is_empty() {
                return Ok(());
            }
            database.change_shared(&(self.table_lock() + &self.insert::<D>(seeds.iter(), &[])))
        })?;
        if mine.is_empty() {
            return Ok(Positions::new());
        }
        let claimed = database.transact(|database| {
            let locked = self.hold(database, &self.key, &self.rows_of::<D>(mine.iter()))?;
            self.check_claim(&locked, mine)?;
            if locked.len() < mine.len() {
                return Err(ConnectorError::Fenced);
            }
            let (table, holder, rows) =
                (self.positions.sql(), (D::DIALECT.literal)(&self.claimant.holder), self.rows_of::<D>(mine.iter()));
            database.change_shared(&format!(
                "UPDATE {table} SET owner = owner + 1, holder = {holder}, lease_until = {} WHERE {rows}",
                D::DIALECT.end_of_lease
            ))?;
            Ok(locked)
        })?;
        self.renewed_at = Instant::now();
        self.owners = claimed.iter().map(|(partition, saved)| (partition.clone(), saved.owner + 1)).collect();
        Ok(claimed.into_iter().map(|(partition, saved)| (partition, saved.position)).collect())
    }

    /// Begins a transaction that is to make `moves`. Returns false if they have been made already.
    pub fn begin<D: Database>(&self, database: &mut D, ranges: &[OffsetRange]) -> Outcome<bool> {
        if ranges.is_empty() {
            return database.begin("").map(|_| true);
        }
        let rows = self.rows_of::<D>(ranges.iter().map(|step| &step.partition));
        self.is_due(database.begin(&self.locking_query::<D>(&rows))?, ranges)
    }

    /// Makes the `moves` of [`Self::begin`], and returns what `queries` give in the same round trip.
    pub fn make<D: Database>(&mut self, database: &mut D, ranges: &[OffsetRange], queries: &str) -> Outcome<Answer> {
        let moving = self.moving::<D>(ranges);
        if ranges.is_empty() || !self.features.locks_whole_tables {
            return database.run(&format!("{queries}{moving}"));
        }
        database.change_shared(&self.turn(database, &self.key))?;
        let owner = |step: &OffsetRange| self.owners.get(&step.partition).copied().unwrap_or(-1);
        self.expect(database, &self.key, ranges.iter().map(|step| (&step.partition, step.from, owner(step))));
        database.change_shared(&moving)?;
        database.run(queries)
    }

    fn is_due(&self, saved: Answer, ranges: &[OffsetRange]) -> Outcome<bool> {
        let locked = self.parse(saved)?;
        let still_claimed = |partition: &Partition| {
            let saved = locked.get(partition)?;
            (self.owners.get(partition) == Some(&saved.owner)).then_some(saved.position.offset)
        };
        // `scripts/campaign --sabotage` breaks these arms one at a time.
        match CommitState::of(ranges, still_claimed) {
            CommitState::Pending => Ok(true),
            CommitState::Applied => Ok(false),
            CommitState::Fenced => Err(ConnectorError::Fenced),
        }
    }

    /// The statements that make `moves`, whose rows are locked.
    fn moving<D: Database>(&mut self, ranges: &[OffsetRange]) -> String {
        if ranges.is_empty() {
            return String::new();
        }
        self.has_grown = true;
        let mut changed = vec!["next_offset", "leader_epoch", "cluster_id", "topic_id", "delivered", "updated_at"];
        changed.extend(self.counts_bad_records.then_some("bad_in_a_row"));
        let upsert = self.insert::<D>(ranges.iter().map(|step| (&step.partition, &step.to)), &changed);
        format!("{upsert}; {}", self.recording::<D>(ranges))
    }

    /// Sets the lease of the partitions that are still this instance's, and fails if any is not.
    fn set_lease<D: Database>(&self, database: &mut D, until: &str) -> Outcome {
        let kept = database.transact(|database| {
            let locked = self.hold(database, &self.key, &self.rows_of::<D>(self.owners.keys()))?;
            let kept: Vec<_> = locked
                .iter()
                .filter(|(partition, saved)| self.owners.get(partition) == Some(&saved.owner))
                .map(|(partition, _)| partition)
                .collect();
            if !kept.is_empty() {
                database.change_shared(&format!(
                    "UPDATE {} SET lease_until = {until} WHERE {}",
                    self.positions.sql(),
                    self.rows_of::<D>(kept.iter().copied())
                ))?;
            }
            Ok(kept.len())
        })?;
        if kept == self.owners.len() { Ok(()) } else { Err(ConnectorError::Fenced) }
    }

    pub fn renew<D: Database>(&mut self, database: &mut D) -> Outcome {
        if self.renewed_at.elapsed() >= RENEW_EVERY && !self.owners.is_empty() {
            self.set_lease(database, D::DIALECT.end_of_lease)?;
            self.renewed_at = Instant::now();
        }
        if self.pruned_at.elapsed() >= PRUNE_EVERY {
            self.prune(database);
        }
        Ok(())
    }

    /// A lease that cannot be given up runs out by itself.
    pub fn release(&mut self, database: &mut impl Database) {
        if !self.owners.is_empty() && self.set_lease(database, "NULL").is_ok() {
            self.prune(database);
        }
    }
}
