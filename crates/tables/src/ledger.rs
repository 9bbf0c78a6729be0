//! `offtake_positions` and `offtake_history`: fencing, leases and the record of what was committed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use offtake_engine::{Outcome, Trouble};
use offtake_model::text::printable;
use offtake_model::{Failure, Move, MoveKind, Partition, PastMove, Position, Positions};

use crate::database::{Answer, Database, Features, Name};

/// Of all three of Offtake's tables.
const FORMAT_VERSION: i64 = 1;
/// A third of the lease.
const RENEW_EVERY: Duration = Duration::from_secs(5);
const PRUNE_EVERY: Duration = Duration::from_secs(30);
/// Lines for batches, per pipeline. Gaps and resets are never pruned.
const HISTORY_KEPT: usize = 10_000;

/// Who asks for partitions.
#[derive(Clone, Debug)]
pub struct Claimant {
    pub pipeline: String,
    /// The same for an instance and its restart, and otherwise unique.
    pub holder: String,
    /// Whether another holder's lease makes this one a standby. In a group, the group decides instead.
    pub respects_leases: bool,
}

struct Saved {
    position: Position,
    owner: i64,
    /// Empty once the lease has run out.
    holder: String,
    target: String,
}

pub struct Ledger {
    claimant: Claimant,
    target: String,
    features: Features,
    pub positions: Name,
    history: Name,
    /// The owner count under which each partition was claimed.
    owners: BTreeMap<Partition, i64>,
    renewed_at: Instant,
    pruned_at: Instant,
    has_grown: bool,
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, Failure> {
    text.parse().map_err(|_| {
        Failure::failed(format!(
            "Offtake's own tables hold `{}` where a number belongs. Restore them, or reset the positions",
            printable(text)
        ))
    })
}

impl Ledger {
    pub fn new(claimant: Claimant, target: String, schema: Option<String>, features: Features) -> Self {
        Self {
            features,
            claimant,
            target,
            positions: Name { schema: schema.clone(), table: "offtake_positions".into() },
            history: Name { schema, table: "offtake_history".into() },
            owners: BTreeMap::new(),
            renewed_at: Instant::now(),
            pruned_at: Instant::now(),
            has_grown: false,
        }
    }

    pub fn pipeline(&self) -> &str {
        &self.claimant.pipeline
    }

    fn create<D: Database>(&self, database: &mut D) -> Outcome {
        let (time, positions, history) = (D::DIALECT.time_type, self.positions.sql(), self.history.sql());
        database.create(
            &self.positions,
            &format!(
                "CREATE TABLE {positions} (
                   pipeline text NOT NULL, topic text NOT NULL, \"partition\" integer NOT NULL, next_offset bigint NOT NULL,
                   leader_epoch integer NOT NULL, cluster_id text NOT NULL, topic_id text NOT NULL, delivered boolean NOT NULL,
                   target text NOT NULL, owner bigint NOT NULL DEFAULT 0, holder text, lease_until {time},
                   updated_at {time} NOT NULL, format_version integer NOT NULL,
                   PRIMARY KEY (pipeline, topic, \"partition\"))"
            ),
        )?;
        let definition = format!(
            "CREATE TABLE {history} (
               pipeline text NOT NULL, at {time} NOT NULL, kind text NOT NULL, topic text NOT NULL, \"partition\" integer NOT NULL,
               from_offset bigint NOT NULL, to_offset bigint NOT NULL, records bigint NOT NULL, bad_records bigint NOT NULL);
             CREATE INDEX offtake_history_by_time ON {history} (pipeline, at)"
        );
        database.create(&self.history, &definition).map(drop)
    }

    /// A condition for this pipeline's rows.
    fn all_rows<D: Database>(&self) -> String {
        format!("pipeline = {}", (D::DIALECT.literal)(&self.claimant.pipeline))
    }

    /// The same for those of `partitions`, of which there must be some.
    fn rows_of<'p, D: Database>(&self, partitions: impl Iterator<Item = &'p Partition>) -> String {
        let pair =
            |partition: &Partition| format!("({}, {})", (D::DIALECT.literal)(&partition.topic), partition.number);
        let pairs = partitions.map(pair).collect::<Vec<_>>().join(", ");
        format!("{} AND (topic, \"partition\") IN (VALUES {pairs})", self.all_rows::<D>())
    }

    fn select<D: Database>(&self, condition: &str, suffix: &str) -> String {
        format!(
            "SELECT format_version, topic, \"partition\", next_offset, leader_epoch, cluster_id, topic_id,
                    CASE WHEN delivered THEN 1 ELSE 0 END, owner, CASE WHEN lease_until > {} THEN holder END, target
             FROM {} WHERE {condition} ORDER BY topic, \"partition\" {suffix}",
            D::DIALECT.now,
            self.positions.sql()
        )
    }

    /// Locks in sorted order, as every writer does, so that they cannot deadlock.
    fn lock<'p, D: Database>(&self, partitions: impl Iterator<Item = &'p Partition>) -> String {
        self.table_lock() + &self.select::<D>(&self.rows_of::<D>(partitions), D::DIALECT.for_update)
    }

    /// Taken up front, since two transactions that both strengthen a lock would deadlock.
    fn table_lock(&self) -> String {
        let lock = || format!("LOCK TABLE {} IN EXCLUSIVE MODE;", self.positions.sql());
        self.features.locks_whole_tables.then(lock).unwrap_or_default()
    }

    fn parse(&self, answer: Answer) -> Result<BTreeMap<Partition, Saved>, Failure> {
        let parse = |row: Vec<String>| {
            let [version, topic, partition, offset, epoch, cluster_id, topic_id, delivered, owner, holder, target] =
                row.try_into().map_err(|_| {
                    Failure::failed(format!("table {} gave an answer of the wrong width", self.positions))
                })?;
            if number::<i64>(&version)? > FORMAT_VERSION {
                return Err(Failure::newer_format(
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
            };
            Ok((Partition::new(topic, number(&partition)?), Saved { position, owner: number(&owner)?, holder, target }))
        };
        answer.into_iter().map(parse).collect()
    }

    fn all<D: Database>(&self, database: &mut D, suffix: &str) -> Outcome<BTreeMap<Partition, Saved>> {
        Ok(self.parse(database.run(&self.select::<D>(&self.all_rows::<D>(), suffix))?)?)
    }

    fn all_if_any(&self, database: &mut impl Database) -> Outcome<BTreeMap<Partition, Saved>> {
        if database.shape(&self.positions)?.is_empty() { Ok(BTreeMap::new()) } else { self.all(database, "") }
    }

    pub fn saved(&self, database: &mut impl Database) -> Outcome<Positions> {
        database.transact(|database| self.saved_now(database))
    }

    /// Within the caller's transaction.
    pub fn saved_now(&self, database: &mut impl Database) -> Outcome<Positions> {
        Ok(self.all_if_any(database)?.into_iter().map(|(partition, saved)| (partition, saved.position)).collect())
    }

    /// Inserts the positions that are new. Of the others, it sets the columns `changed`.
    fn insert<'p, D: Database>(
        &self,
        positions: impl Iterator<Item = (&'p Partition, &'p Position)>,
        changed: &[&str],
    ) -> String {
        let literal = D::DIALECT.literal;
        let (pipeline, target, now) = (literal(&self.claimant.pipeline), literal(&self.target), D::DIALECT.now);
        let row = |(partition, at): (&Partition, &Position)| {
            let (topic, cluster_id, topic_id) =
                (literal(&partition.topic), literal(&at.cluster_id), literal(&at.topic_id));
            format!(
                "({pipeline}, {topic}, {}, {}, {}, {cluster_id}, {topic_id}, {}, {target}, {now}, {FORMAT_VERSION})",
                partition.number, at.offset, at.leader_epoch, at.delivered
            )
        };
        let key = "pipeline, topic, \"partition\"";
        let columns = format!(
            "{key}, next_offset, leader_epoch, cluster_id, topic_id, delivered, target, updated_at, format_version"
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
            "{} {}
             INSERT INTO {table} ({columns}) SELECT * FROM {given} WHERE NOT EXISTS (SELECT 1 FROM {table} AS saved WHERE {is_same})",
            self.table_lock(),
            if changed.is_empty() { "" } else { &update }
        )
    }

    /// Fails if the saved positions belong to another target.
    pub fn check_target(&self, database: &mut impl Database) -> Outcome {
        self.check_claim(&database.transact(|database| self.all_if_any(database))?, &[])
    }

    fn check_claim(&self, saved: &BTreeMap<Partition, Saved>, mine: &[Partition]) -> Outcome {
        if let Some(other) = saved.values().find(|saved| !saved.target.eq_ignore_ascii_case(&self.target)) {
            return Err(Failure::other_target(&self.claimant.pipeline, &printable(&other.target), &self.target).into());
        }
        let mut holders = mine.iter().filter_map(|partition| saved.get(partition)).map(|saved| &saved.holder);
        match holders
            .find(|holder| self.claimant.respects_leases && !holder.is_empty() && **holder != self.claimant.holder)
        {
            Some(holder) => Err(Trouble::Standby(format!("{} holds the lease", printable(holder)))),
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
        let claimed = database.transact(|database| {
            self.create(database)?;
            // First without locks, so that a standby never holds the owner up.
            self.check_claim(&self.all(database, "")?, mine)?;
            if !seeds.is_empty() {
                database.run(&self.insert::<D>(seeds.iter(), &[]))?;
            }
            if mine.is_empty() {
                return Ok(BTreeMap::new());
            }
            let locked = self.parse(database.run(&self.lock::<D>(mine.iter()))?)?;
            self.check_claim(&locked, mine)?;
            if locked.len() < mine.len() {
                return Err(Trouble::Fenced);
            }
            let (table, holder, rows) =
                (self.positions.sql(), (D::DIALECT.literal)(&self.claimant.holder), self.rows_of::<D>(mine.iter()));
            database.run(&format!(
                "UPDATE {table} SET owner = owner + 1, holder = {holder}, lease_until = {} WHERE {rows}",
                D::DIALECT.end_of_lease
            ))?;
            Ok(locked)
        })?;
        self.renewed_at = Instant::now();
        self.owners = claimed.iter().map(|(partition, saved)| (partition.clone(), saved.owner + 1)).collect();
        Ok(claimed.into_iter().map(|(partition, saved)| (partition, saved.position)).collect())
    }

    /// Begins a transaction that holds the positions of `moves`. Returns false if they have been made already.
    pub fn begin<D: Database>(&self, database: &mut D, moves: &[Move]) -> Outcome<bool> {
        if moves.is_empty() {
            return database.begin("").map(|_| true);
        }
        self.is_due(database.begin(&self.lock::<D>(moves.iter().map(|step| &step.partition)))?, moves)
    }

    /// As [`Self::begin`], but where that would hold every other pipeline up, only [`Self::lock_late`] locks.
    pub fn begin_long<D: Database>(&self, database: &mut D, moves: &[Move]) -> Outcome<bool> {
        if moves.is_empty() || !self.features.locks_whole_tables {
            return self.begin(database, moves);
        }
        let rows = self.rows_of::<D>(moves.iter().map(|step| &step.partition));
        self.is_due(database.begin(&self.select::<D>(&rows, ""))?, moves)
    }

    /// Returns false if `moves` have been made since [`Self::begin_long`].
    pub fn lock_late<D: Database>(&self, database: &mut D, moves: &[Move]) -> Outcome<bool> {
        if moves.is_empty() || !self.features.locks_whole_tables {
            return Ok(true);
        }
        let lock = self.lock::<D>(moves.iter().map(|step| &step.partition));
        self.is_due(database.run(&lock)?, moves)
    }

    fn is_due(&self, saved: Answer, moves: &[Move]) -> Outcome<bool> {
        let locked = self.parse(saved)?;
        let all_at = |offset: fn(&Move) -> i64| {
            moves.iter().all(|step| {
                locked.get(&step.partition).is_some_and(|saved| {
                    saved.position.offset == offset(step) && self.owners.get(&step.partition) == Some(&saved.owner)
                })
            })
        };
        // `scripts/campaign --sabotage` breaks these arms one at a time.
        match (all_at(|step| step.from), all_at(|step| step.to.offset)) {
            (true, _) => Ok(true),
            (false, true) => Ok(false),
            (false, false) => Err(Trouble::Fenced),
        }
    }

    /// The statements that make `moves`, whose rows are locked.
    pub fn moving<D: Database>(&mut self, moves: &[Move]) -> String {
        if moves.is_empty() {
            return String::new();
        }
        self.has_grown = true;
        let changed = ["next_offset", "leader_epoch", "cluster_id", "topic_id", "delivered", "updated_at"];
        let upsert = self.insert::<D>(moves.iter().map(|step| (&step.partition, &step.to)), &changed);
        let (literal, now) = (D::DIALECT.literal, D::DIALECT.now);
        let line = |step: &Move| {
            let (pipeline, topic) = (literal(&self.claimant.pipeline), literal(&step.partition.topic));
            format!(
                "({pipeline}, {now}, '{}', {topic}, {}, {}, {}, {}, {})",
                step.kind.word(),
                step.partition.number,
                step.from,
                step.to.offset,
                step.records,
                step.bad_records
            )
        };
        format!(
            "{upsert}; INSERT INTO {} (pipeline, at, kind, topic, \"partition\", from_offset, to_offset, records, bad_records) VALUES {};",
            self.history.sql(),
            moves.iter().map(line).collect::<Vec<_>>().join(", ")
        )
    }

    /// Raises the owner counts, which fences a running pipeline, and accepts the target as it is now.
    pub fn reset<D: Database>(&mut self, database: &mut D, moves: &[Move]) -> Outcome {
        database.transact(|database| {
            self.create(database)?;
            database.run(&self.table_lock())?;
            let now = self.all(database, D::DIALECT.for_update)?;
            let from_now = |step: &Move| Move {
                from: now.get(&step.partition).map_or(step.from, |saved| saved.position.offset),
                ..step.clone()
            };
            let moving = self.moving::<D>(&moves.iter().map(from_now).collect::<Vec<_>>());
            let (target, rows) = ((D::DIALECT.literal)(&self.target), self.all_rows::<D>());
            database
                .run(&format!(
                    "{moving} UPDATE {} SET owner = owner + 1, target = {target} WHERE {rows}",
                    self.positions.sql()
                ))
                .map(drop)
        })
    }

    /// Sets the lease of the partitions that are still this instance's, and fails if any is not.
    fn set_lease<D: Database>(&self, database: &mut D, until: &str) -> Outcome {
        let kept = database.transact(|database| {
            let locked = self.parse(database.run(&self.lock::<D>(self.owners.keys()))?)?;
            let kept: Vec<_> = locked
                .iter()
                .filter(|(partition, saved)| self.owners.get(partition) == Some(&saved.owner))
                .map(|(partition, _)| partition)
                .collect();
            if !kept.is_empty() {
                database.run(&format!(
                    "UPDATE {} SET lease_until = {until} WHERE {}",
                    self.positions.sql(),
                    self.rows_of::<D>(kept.iter().copied())
                ))?;
            }
            Ok(kept.len())
        })?;
        if kept == self.owners.len() { Ok(()) } else { Err(Trouble::Fenced) }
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

    /// What fails here is done the next time.
    fn prune<D: Database>(&mut self, database: &mut D) {
        self.pruned_at = Instant::now();
        if std::mem::take(&mut self.has_grown) {
            let (history, rows, kind) = (self.history.sql(), self.all_rows::<D>(), MoveKind::Batch.word());
            let oldest_kept =
                format!("SELECT at FROM {history} WHERE {rows} ORDER BY at DESC LIMIT 1 OFFSET {HISTORY_KEPT}");
            let _ = database.transact(|database| {
                database
                    .run(&format!("DELETE FROM {history} WHERE {rows} AND kind = '{kind}' AND at <= ({oldest_kept})"))
            });
        }
    }

    pub fn history<D: Database>(&self, database: &mut D, limit: usize) -> Outcome<Vec<PastMove>> {
        let query = format!(
            "SELECT {}, kind, topic, \"partition\", from_offset, to_offset, records, bad_records FROM {} WHERE {}
             ORDER BY at DESC, topic, \"partition\", to_offset DESC LIMIT {limit}",
            D::DIALECT.time_as_text,
            self.history.sql(),
            self.all_rows::<D>()
        );
        let answer = database.transact(|database| {
            if database.shape(&self.history)?.is_empty() { Ok(Vec::new()) } else { database.run(&query) }
        })?;
        let parse = |row: &Vec<String>| {
            let partition = Partition::new(&row[2], number(&row[3])?);
            Ok(PastMove {
                at: row[0].clone(),
                kind: row[1].clone(),
                partition,
                from_offset: number(&row[4])?,
                to_offset: number(&row[5])?,
                records: number(&row[6])?,
                bad_records: number(&row[7])?,
            })
        };
        answer.iter().map(parse).collect()
    }
}
