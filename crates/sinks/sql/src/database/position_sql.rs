//! The SQL on `offtake_positions` that is the same in every database. Each builds its locking out
//! of it.

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::text::printable;
use offtake_core::{FatalError, OffsetRange, Partition, Position, Positions, Target};
use offtake_engine::Outcome;

use super::dialect::Dialect;
use crate::name::Name;
use crate::table::Answer;

/// Of all three of Offtake's tables.
const FORMAT_VERSION: i64 = 1;
/// The columns of the primary key.
pub const POSITION_KEY: &str = "pipeline, topic, \"partition\"";

pub struct PositionRow {
    pub position: Position,
    /// The column `owner`. Each claim and each reset raises it, which fences whoever knows a lower
    /// one.
    pub fencing_epoch: i64,
    /// Empty once the lease has run out.
    pub holder: String,
    /// Who has claimed it and not given it up, however long ago.
    pub claimed_by: String,
    pub target: Target,
}

pub type PositionRows = BTreeMap<Partition, PositionRow>;

/// The fencing epoch under which each partition was claimed.
pub type Epochs = BTreeMap<Partition, i64>;

/// For one set of positions.
pub struct PositionSql<'a> {
    pub dialect: &'a Dialect,
    pub table: &'a Name,
    pub history: &'a Name,
    /// What the column `pipeline` holds for the set.
    pub key: &'a str,
    pub target: &'a Target,
    /// Whether the table is known to have the column `bad_in_a_row`.
    pub counts_bad_records: bool,
}

/// The parts of a statement that inserts the positions that are new.
pub struct Upsert {
    pub table: String,
    pub columns: String,
    pub values: String,
    /// What is set in the others, from `excluded`. Empty leaves them alone.
    pub assignments: String,
}

impl Upsert {
    pub fn on_conflict(&self) -> String {
        let Self {
            table,
            columns,
            values,
            assignments,
        } = self;
        let action = if assignments.is_empty() {
            "NOTHING".to_owned()
        } else {
            format!("UPDATE SET {assignments}")
        };
        format!(
            "INSERT INTO {table} ({columns}) VALUES {values} ON CONFLICT ({POSITION_KEY}) DO \
             {action}"
        )
    }
}

pub fn number<T: std::str::FromStr>(text: &str) -> Result<T, FatalError> {
    text.parse().map_err(|_| {
        FatalError::failed(format!(
            "Offtake's own tables hold `{}` where a number belongs. Restore them, or reset the \
             positions",
            printable(text)
        ))
    })
}

impl PositionSql<'_> {
    /// A condition for all rows of the set.
    pub fn all_rows(&self) -> String {
        format!("pipeline = {}", (self.dialect.literal)(self.key))
    }

    /// The same for those of `partitions`, of which there must be some.
    pub fn rows_of<'p>(&self, partitions: impl Iterator<Item = &'p Partition>) -> String {
        let pair = |partition: &Partition| {
            format!(
                "({}, {})",
                (self.dialect.literal)(&partition.topic),
                partition.number
            )
        };
        let pairs = partitions.map(pair).collect::<Vec<_>>().join(", ");
        format!(
            "{} AND (topic, \"partition\") IN (VALUES {pairs})",
            self.all_rows()
        )
    }

    /// Sorted, so that a `suffix` that locks does so in the same order for every writer.
    pub fn select(&self, condition: &str, suffix: &str) -> String {
        format!(
            "SELECT format_version, topic, \"partition\", next_offset, leader_epoch, cluster_id, \
             topic_id,
                    CASE WHEN delivered THEN 1 ELSE 0 END, owner, CASE WHEN lease_until > {} THEN \
             holder END, CASE WHEN lease_until IS NOT NULL THEN holder END, target, {}
             FROM {} WHERE {condition} ORDER BY topic, \"partition\" {suffix}",
            self.dialect.now,
            if self.counts_bad_records {
                "coalesce(bad_in_a_row, 0)"
            } else {
                "0"
            },
            self.table.sql()
        )
    }

    /// Reads the answer to [`Self::select`]. A holder renews the lease in only one of its rows, and
    /// that counts for all of them.
    pub fn parse(&self, answer: Answer) -> Outcome<PositionRows> {
        let rows = answer.into_iter().map(|row| self.parse_row(row));
        let mut rows: PositionRows = rows.collect::<Result<_, _>>()?;
        let holders: BTreeSet<_> = rows.values().map(|row| row.holder.clone()).collect();
        for row in rows.values_mut() {
            if holders.contains(&row.claimed_by) {
                row.holder.clone_from(&row.claimed_by);
            }
        }
        Ok(rows)
    }

    fn parse_row(&self, row: Vec<String>) -> Result<(Partition, PositionRow), FatalError> {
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
            claimed_by,
            target,
            bad_in_a_row,
        ] = row.try_into().map_err(|_| {
            FatalError::failed(format!(
                "table {} gave an answer of the wrong width",
                self.table
            ))
        })?;
        if number::<i64>(&version)? > FORMAT_VERSION {
            return Err(FatalError::newer_format(
                &format!("table {}", self.table),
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
            PositionRow {
                position,
                fencing_epoch: number(&owner)?,
                holder,
                claimed_by,
                target: Target::parse(&target),
            },
        ))
    }

    /// Leaves the positions that exist alone.
    pub fn seed(&self, seeds: &Positions) -> Upsert {
        self.upsert(seeds.iter(), &[])
    }

    /// The statements that move locked positions, and add them to the history. `render` is the
    /// database's upsert.
    pub fn advance(&self, ranges: &[OffsetRange], render: fn(&Upsert) -> String) -> String {
        if ranges.is_empty() {
            return String::new();
        }
        let mut changed = vec![
            "next_offset",
            "leader_epoch",
            "cluster_id",
            "topic_id",
            "delivered",
            "updated_at",
        ];
        if self.counts_bad_records {
            changed.push("bad_in_a_row");
        }
        let upsert = self.upsert(
            ranges.iter().map(|range| (&range.partition, &range.to)),
            &changed,
        );
        format!("{}; {}", render(&upsert), self.history_insert(ranges))
    }

    /// As [`Self::advance`]. They also raise the set's fencing epochs, and save the target.
    pub fn overwrite(&self, ranges: &[OffsetRange], render: fn(&Upsert) -> String) -> String {
        let (advance, target) = (
            self.advance(ranges, render),
            (self.dialect.literal)(&self.target.to_string()),
        );
        format!(
            "{advance} UPDATE {} SET owner = owner + 1, target = {target} WHERE {}",
            self.table.sql(),
            self.all_rows()
        )
    }

    fn upsert<'p>(
        &self,
        positions: impl Iterator<Item = (&'p Partition, &'p Position)>,
        changed: &[&str],
    ) -> Upsert {
        let literal = self.dialect.literal;
        let (pipeline, target, now) = (
            literal(self.key),
            literal(&self.target.to_string()),
            self.dialect.now,
        );
        let row = |(partition, at): (&Partition, &Position)| {
            let (topic, cluster_id, topic_id) = (
                literal(&partition.topic),
                literal(&at.cluster_id),
                literal(&at.topic_id),
            );
            let count = if self.counts_bad_records {
                format!(", {}", at.bad_in_a_row)
            } else {
                String::new()
            };
            format!(
                "({pipeline}, {topic}, {}, {}, {}, {cluster_id}, {topic_id}, {}, {target}, {now}, \
                 {FORMAT_VERSION}{count})",
                partition.number, at.offset, at.leader_epoch, at.delivered
            )
        };
        let columns = format!(
            "{POSITION_KEY}, next_offset, leader_epoch, cluster_id, topic_id, delivered, target, \
             updated_at, format_version{}",
            if self.counts_bad_records {
                ", bad_in_a_row"
            } else {
                ""
            }
        );
        Upsert {
            table: self.table.sql(),
            columns,
            values: positions.map(row).collect::<Vec<_>>().join(", "),
            assignments: changed
                .iter()
                .map(|column| format!("{column} = excluded.{column}"))
                .collect::<Vec<_>>()
                .join(", "),
        }
    }

    /// The statement that adds the lines of `ranges`.
    fn history_insert(&self, ranges: &[OffsetRange]) -> String {
        let (literal, now) = (self.dialect.literal, self.dialect.now);
        let line = |range: &OffsetRange| {
            format!(
                "({}, {now}, '{}', {}, {}, {}, {}, {}, {})",
                literal(self.key),
                range.kind.word(),
                literal(&range.partition.topic),
                range.partition.number,
                range.from,
                range.to.offset,
                range.records,
                range.bad_records
            )
        };
        let lines: Vec<_> = ranges
            .iter()
            .filter(|range| range.is_for_history())
            .map(line)
            .collect();
        if lines.is_empty() {
            return String::new();
        }
        format!(
            "INSERT INTO {} (pipeline, at, kind, topic, \"partition\", from_offset, to_offset, \
             records, bad_records) VALUES {};",
            self.history.sql(),
            lines.join(", ")
        )
    }
}
