//! A temporary table that gets what a target should have, and remembers each row's record.

use offtake_core::text::{counted, printable};
use offtake_core::*;
use offtake_engine::Outcome;

use super::candidates::PickCandidates;
use super::difference::{self, Sides};
use super::duplicates;
use crate::database::{Database, WriteError};
use crate::name::{Name, quoted};
use crate::routing::BoundTable;
use crate::settings::{Fill, Mode, OnDuplicate, TargetSettings};
use crate::table::{RowRef, Table, TableDetails, UniqueKey};

const PLACE: [(&str, &str, Variable); 3] = [
    ("offtake topic", "text", Variable::Topic),
    ("offtake partition", "integer", Variable::Partition),
    ("offtake offset", "bigint", Variable::Offset),
];
/// The starts of the names of functions that give another value each time.
const VOLATILE: [&str; 13] = [
    "now",
    "current_",
    "localtime",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
    "timeofday",
    "random",
    "nextval",
    "gen_random_",
    "uuid_generate_v1",
    "uuid_generate_v4",
    "uuidv",
];

pub struct ExpectedTable {
    target: Table,
    name: Name,
    /// The keys of the rows that were deleted.
    deleted: Option<String>,
    candidates: Option<PickCandidates>,
    /// The columns that tell rows apart, if any do.
    identity: Vec<usize>,
    /// Columns whose default the database works out for each row.
    generated: Vec<usize>,
    volatile: Vec<usize>,
    is_filtered: bool,
    /// Those by which duplicates are skipped. `None` if they are not known.
    skipping_keys: Option<Vec<UniqueKey>>,
    pub rows: u64,
}

/// The target's settings, made to fill the columns of [`PLACE`] too.
fn with_place(settings: &TargetSettings, target: &Table, key: Vec<String>) -> TargetSettings {
    let mut settings = TargetSettings {
        max_columns: None,
        widens: false,
        partitions: None,
        on_rounding: match settings.on_rounding {
            OnRounding::Warn => OnRounding::Ignore,
            other => other,
        },
        ..settings.clone()
    };
    let TargetSettings { rows, changes, .. } = &mut settings;
    if changes.mode != Mode::Insert {
        changes.key = key;
    }
    if rows.on_unknown_field == OnUnknownField::Warn {
        rows.on_unknown_field = OnUnknownField::Ignore;
    }
    if let (Fill::Inputs, [column], [(input, _)], []) = (
        changes.fill,
        &target.columns[..],
        &changes.inputs[..],
        &changes.computed[..],
    ) {
        changes.computed.push((column.name.clone(), quoted(input)));
    }
    for (name, declared, variable) in PLACE {
        rows.columns.push(ColumnRule {
            source: ColumnSource::Variable(variable),
            ..ColumnRule::by_name(name)
        });
        if let Some(columns) = &mut changes.update_columns {
            columns.push(name.into());
        }
        if changes.fill != Fill::Fields {
            changes.inputs.push((name.into(), declared.into()));
            changes.computed.push((name.into(), quoted(name)));
        }
    }
    settings
}

/// The columns of a table that is like the target, with each row's place.
struct Definitions {
    definitions: Vec<String>,
    /// The same without NOT NULL.
    nullable: Vec<String>,
    /// The indexes of those whose default is not constant.
    generated: Vec<usize>,
}

impl Definitions {
    fn of(target: &Table, details: &TableDetails) -> Self {
        let (mut definitions, mut nullable, mut generated) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (column, (declared, default))) in
            target.columns.iter().zip(&details.columns).enumerate()
        {
            let is_constant = |default: &&String| !default.contains('(') && !is_volatile(default);
            let mut definition = format!("{} {declared}", quoted(&column.name));
            definition.extend(
                default
                    .as_ref()
                    .filter(is_constant)
                    .map(|default| format!(" DEFAULT {default}")),
            );
            nullable.push(definition.clone());
            let is_generated = default
                .as_ref()
                .is_some_and(|default| !is_constant(&default));
            if is_generated {
                generated.push(index);
            } else if column.is_required {
                definition += " NOT NULL";
            }
            definitions.push(definition);
        }
        let place = PLACE.map(|(name, declared, _)| format!("{} {declared}", quoted(name)));
        definitions.extend(place.clone());
        nullable.extend(place);
        Self {
            definitions,
            nullable,
            generated,
        }
    }
}

/// Has the table `name`, with `own_settings`, skip the duplicates that the target skips. Returns the
/// keys that tell those.
fn follow_unique_keys<D: Database>(
    database: &mut D,
    target: &Table,
    settings: &TargetSettings,
    name: &Name,
    own_settings: &mut TargetSettings,
) -> Outcome<Option<Vec<UniqueKey>>> {
    let skipping_keys = match settings.changes.on_duplicate {
        OnDuplicate::Skip => duplicates::keys(database, target, settings)?,
        OnDuplicate::Refuse => Some(Vec::new()),
    };
    match skipping_keys.as_deref() {
        None => own_settings.changes.on_duplicate = OnDuplicate::Refuse,
        Some(
            [
                UniqueKey {
                    columns: Some(columns),
                    ..
                },
            ],
        ) => own_settings.changes.key = columns.clone(),
        Some(keys) => duplicates::add_indexes(database, name, keys)?,
    }
    Ok(skipping_keys)
}

/// The columns with a record's topic, partition and offset, if those tell its row from all others.
fn own_place(
    settings: &TargetSettings,
    find: impl Fn(&String) -> Option<usize>,
) -> Option<Vec<usize>> {
    let fed_by = |variable| {
        settings
            .rows
            .columns
            .iter()
            .find(|rule| rule.source == ColumnSource::Variable(variable))
            .and_then(|rule| find(&rule.column))
    };
    let place = [Variable::Topic, Variable::Partition, Variable::Offset].map(fed_by);
    // An exploded record has many rows in one place.
    let has_own_place = place[1].is_some() && place[2].is_some() && settings.rows.explode.is_none();
    has_own_place.then(|| place.into_iter().flatten().collect())
}

impl ExpectedTable {
    /// Within the caller's transaction. Also returns how records reach it.
    pub fn new<D: Database>(
        database: &mut D,
        target: Table,
        settings: &TargetSettings,
        number: usize,
    ) -> Outcome<(Self, BoundTable)> {
        let details = database.details(&target)?;
        let settings = &*settings.for_table(&details);
        let changes = &settings.changes;
        let find = |name: &String| {
            D::DIALECT.naming.find(
                target.columns.iter().map(|column| column.name.as_str()),
                name,
            )
        };
        let key: Vec<_> = if changes.key.is_empty() {
            &details.primary_key
        } else {
            &changes.key
        }
        .iter()
        .filter_map(find)
        .collect();
        let Definitions {
            mut definitions,
            nullable,
            generated,
        } = Definitions::of(&target, &details);
        let temporary = |role| Name {
            schema: Some(D::DIALECT.temporary_schema.into()),
            table: format!("offtake_{role}_{number}"),
        };
        let (name, is_keyed) = (temporary("shadow"), changes.mode != Mode::Insert);
        let key_names: Vec<_> = if is_keyed {
            key.iter()
                .map(|&index| target.columns[index].name.clone())
                .collect()
        } else {
            Vec::new()
        };
        let quoted_key: Vec<_> = key_names.iter().map(|name| quoted(name)).collect();
        let key_list = quoted_key.join(", ");
        if is_keyed {
            definitions.push(format!("PRIMARY KEY ({key_list})"));
        }
        let ddl = database.ddl();
        let placement = ddl.placement("", &key_list);
        database.run(&format!(
            "CREATE TEMP TABLE {} ({}) {placement}",
            name.sql(),
            definitions.join(", ")
        ))?;
        let deleted = is_keyed.then(|| temporary("deleted").sql());
        if let Some(deleted) = &deleted {
            database.run(
                &ddl.temporary_copy(deleted, &format!("SELECT {key_list} FROM {}", name.sql())),
            )?;
        }
        let mut own_settings = with_place(settings, &target, key_names);
        let skipping_keys =
            follow_unique_keys(database, &target, settings, &name, &mut own_settings)?;
        let signature = database.signature(&name)?;
        let table = database.table(&name, signature)?;
        // The SQL is the judge of the rows that a shortcut has written.
        let is_staged = !changes.is_plain_insert();
        let bound = BoundTable::new(database, table, &own_settings, is_staged)?;
        let picking = bound
            .staging
            .as_ref()
            .filter(|_| !changes.pick_by.is_empty());
        let candidates = picking
            .map(|staging| {
                PickCandidates::new(
                    database,
                    format!("offtake_rivals_{number}"),
                    &nullable.join(", "),
                    quoted_key,
                    &staging.staged,
                )
            })
            .transpose()?;

        let identity = own_place(settings, find)
            .filter(|_| !is_keyed)
            .unwrap_or(key);
        let volatile = changes
            .computed
            .iter()
            .filter(|(_, sql)| is_volatile(sql))
            .filter_map(|(name, _)| find(name))
            .collect();
        let is_filtered =
            !is_keyed && (changes.filter.is_some() || changes.on_duplicate == OnDuplicate::Skip);
        Ok((
            Self {
                target,
                name,
                deleted,
                candidates,
                identity,
                generated,
                volatile,
                is_filtered,
                skipping_keys,
                rows: 0,
            },
            bound,
        ))
    }

    pub fn write(
        &mut self,
        database: &mut impl Database,
        bound: &BoundTable,
        rows: &[RowRef<'_>],
    ) -> Result<(), WriteError> {
        if let (Some(candidates), Some(staging)) = (&mut self.candidates, &bound.staging) {
            candidates.note(database, staging, rows)?;
        }
        bound.write(database, rows, true)?;
        Ok(self.note_deletes(database, bound)?)
    }

    /// After each write, while its rows are still staged.
    fn note_deletes(&self, database: &mut impl Database, bound: &BoundTable) -> Outcome {
        let (Some(deleted), Some(staging)) = (&self.deleted, &bound.staging) else {
            return Ok(());
        };
        let key = self
            .identity
            .iter()
            .map(|&index| quoted(&self.target.columns[index].name))
            .collect::<Vec<_>>()
            .join(", ");
        database
            .run(&format!(
                "INSERT INTO {deleted} SELECT {key} FROM {}",
                staging.deletes()
            ))
            .map(drop)
    }

    fn names(&self, columns: &[usize]) -> Vec<String> {
        columns
            .iter()
            .map(|&index| quoted(&self.target.columns[index].name))
            .collect()
    }

    /// The columns whose values the records alone decide.
    fn comparable(
        &self,
        database: &mut impl Database,
        findings: &mut Findings,
    ) -> Outcome<Vec<usize>> {
        let (mut columns, mut left_out) = (Vec::new(), Vec::new());
        for (index, column) in self.target.columns.iter().enumerate() {
            let mut has = |test| {
                database
                    .run(&format!(
                        "SELECT 1 FROM {} WHERE {} {test} LIMIT 1",
                        self.name.sql(),
                        quoted(&column.name)
                    ))
                    .map(|rows| !rows.is_empty())
            };
            if self.volatile.contains(&index)
                || !has("IS NOT NULL")?
                || (self.generated.contains(&index) && has("IS NULL")?)
            {
                left_out.push(printable(&column.name));
            } else {
                columns.push(index);
            }
        }
        if !left_out.is_empty() && self.rows > 0 {
            findings.unchecked.push(format!(
                "the values of {} in table {}, which the database fills, or which no record gives",
                left_out.join(", "),
                self.target.name
            ));
        }
        Ok(columns)
    }

    /// Returns how many rows `where` and `on_duplicate` left out.
    pub fn compare<D: Database>(&self, database: &mut D, findings: &mut Findings) -> Outcome<u64> {
        let Some(skipping_keys) = &self.skipping_keys else {
            findings.unchecked.push(format!(
                "table {}, whose keys for `on_duplicate` are not known. `sink.key` can name them",
                self.target.name
            ));
            return Ok(0);
        };
        let columns = self.comparable(database, findings)?;
        if !skipping_keys.is_empty() {
            let content = (D::DIALECT.row_digest)(&self.names(&columns));
            duplicates::excuse(
                database,
                &self.name,
                &self.target.name,
                skipping_keys,
                &content,
                findings,
            )?;
        }
        let (expected_table, target) = (self.name.sql(), self.target.name.sql());
        let checksum = database.checksum(&self.target, &columns);
        let sum = checksum.as_deref().unwrap_or("0");
        let totals = database.run(&format!(
            "SELECT count(*), {sum} FROM {expected_table}; SELECT count(*), {sum} FROM {target}"
        ))?;
        let count = |side: usize| totals[side][0].parse().unwrap_or(0_u64);
        findings.expected += count(0);
        findings.found += count(1);
        if checksum.is_none() || totals[0] != totals[1] {
            let is_exact = !self.identity.is_empty()
                && self.identity.iter().all(|column| columns.contains(column));
            let identity = if is_exact || self.deleted.is_some() {
                &self.identity[..]
            } else {
                &columns[..columns.len().min(1)]
            };
            let (id, content) = (
                (D::DIALECT.row_as_text)(&self.names(identity)),
                (D::DIALECT.row_digest)(&self.names(&columns)),
            );
            let place = PLACE.map(|(name, ..)| quoted(name)).join(" || ' ' || ");
            let mut expected = format!(
                "SELECT {id} AS id, {content} AS content, {place} AS place, 1 AS copies FROM \
                 {expected_table}"
            );
            expected.extend(self.deleted.iter().map(|deleted| {
                format!(" UNION ALL SELECT {id}, '', {id} || ' -1 -1', 0 FROM {deleted}")
            }));
            let surplus = if self.deleted.is_some() {
                Some(DiscrepancyKind::Changed)
            } else {
                is_exact.then_some(DiscrepancyKind::Doubled)
            };
            let mut found = format!("SELECT {id} AS id, {content} AS content FROM {target}");
            if let Some(candidates) = &self.candidates {
                let excused = candidates.excuse(
                    database,
                    &self.target,
                    &expected_table,
                    &columns,
                    findings,
                )?;
                [expected, found] = [expected, found].map(|side| {
                    format!(
                        "SELECT side.* FROM ({side}) AS side LEFT JOIN {excused} AS excused ON \
                         excused.id = side.id WHERE excused.id IS NULL"
                    )
                });
            }
            difference::compare(
                database,
                &Sides {
                    expected,
                    found,
                    surplus,
                },
                findings,
            )?;
        }
        tracing::debug!(
            "table {} should have {}",
            self.target.name,
            counted(count(0), "row")
        );
        Ok(if self.is_filtered {
            self.rows.saturating_sub(count(0))
        } else {
            0
        })
    }
}

fn is_volatile(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let mut words = sql
        .split('\'')
        .step_by(2)
        .flat_map(|code| code.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_'));
    let is_call = |word: &str| {
        let bare = word.trim_end_matches(|c: char| !c.is_alphanumeric());
        word.ends_with('(')
            || [
                "current_date",
                "current_time",
                "current_timestamp",
                "localtime",
                "localtimestamp",
            ]
            .contains(&bare)
    };
    sql.contains("'now'")
        || words.any(|word| is_call(word) && VOLATILE.iter().any(|start| word.starts_with(start)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_calls_are_volatile_and_not_the_names_of_fields() {
        let volatile = [
            "NOW()",
            "1 + random()",
            "CURRENT_TIMESTAMP",
            "datetime('now')",
            "nextval('s')",
        ];
        let steady = [
            "j->>'current_balance'",
            "current_price * 2",
            "to_timestamp(random_seed)",
            "'now()'",
        ];
        assert_eq!(
            (
                volatile.map(super::is_volatile),
                steady.map(super::is_volatile)
            ),
            ([true; 5], [false; 4])
        );
    }
}
