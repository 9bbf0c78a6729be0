//! Rows that reach their table by way of temporary ones: upserts, deletes, and whatever has SQL of
//! the user's.
//!
//! The temporary tables are made if missing in each transaction and are empty after it, so no
//! session has to last.

mod encode;
mod probe;

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use offtake_core::ColumnSource;
use offtake_engine::Outcome;
use offtake_formats::Value;
use offtake_formats::debezium::Restater;

pub use self::encode::Restatements;
use crate::changes::own_columns::{DELETED, FILLED, NEEDS_STORED_ROW, ORDER, ROUND};
use crate::changes::{Presences, Relations, Slots, Statements};
use crate::column::{Absent, Column};
use crate::database::{Database, SqlFunction, WriteError};
use crate::name::Name;
use crate::settings::{Mode, TargetSettings};
use crate::table::{Answer, Mark, RowBuffer, RowRef, Table};

/// What a field of the staged row is for.
struct Role {
    is_in_key: bool,
    /// Whether a delete carries it.
    is_in_delete: bool,
    /// Why a put, and a delete if it is in the key, cannot do without it.
    needed_as: Option<&'static str>,
    /// The declared scale, or precision of seconds.
    digits: Option<i64>,
    /// Whether a whole document that lacks it makes it NULL. A column with a default is the
    /// target's own.
    is_cleared: bool,
}

pub struct Staging {
    /// What the workers encode: the record's fields, and then [`DELETED`].
    pub fields: Table,
    /// The same with [`ORDER`] and [`FILLED`], which only the commit can know.
    raw: Table,
    roles: Vec<Role>,
    pub slots: Slots,
    relations: Relations,
    /// Creates the temporary tables that are missing.
    definitions: String,
    temporaries: Vec<String>,
    restater: Option<Restater>,
}

/// The functions that `expression` may call.
fn functions_in(database: &mut impl Database, expression: &str) -> Outcome<Vec<SqlFunction>> {
    let name = |before: &str| {
        let before = before.trim_end();
        match before.strip_suffix('"') {
            Some(quoted) => quoted.rsplit('"').next().map(str::to_owned),
            None => before
                .rsplit(|c: char| !c.is_alphanumeric() && !"_$".contains(c))
                .next()
                .map(str::to_ascii_lowercase),
        }
    };
    let befores = expression.rsplit('(').skip(1);
    database.functions(
        &befores
            .filter_map(name)
            .filter(|name| !name.is_empty())
            .collect::<Vec<_>>(),
    )
}

impl Staging {
    /// Within the caller's transaction. Fails if the database cannot make sense of the user's SQL.
    pub fn new<D: Database>(
        database: &mut D,
        table: &Table,
        settings: &TargetSettings,
    ) -> Outcome<Self> {
        let details = database.details(table)?;
        let settings = &*settings.for_table(&details);
        let mut slots = Slots::new(table, details, &settings.changes, D::DIALECT.naming)?;
        if settings.changes.mode != Mode::Insert {
            for slot in &mut slots.all {
                let functions =
                    functions_in(database, slot.expression.as_deref().unwrap_or_default())?;
                slot.expands = functions.iter().any(|function| function.returns_set);
            }
        }
        let (ddl, sql) = (database.ddl(), database.change_sql());
        let (mut definitions, mut temporaries) = (database.staging_settings(), Vec::new());
        let mut define = |role: &str, columns: String, key: &str| {
            let mut hasher = DefaultHasher::new();
            (&table.name.table, &table.signature, &columns).hash(&mut hasher);
            let name = Name {
                schema: Some(D::DIALECT.temporary_schema.into()),
                table: format!("offtake_{role}_{:016x}", hasher.finish()),
            };
            let ending = ddl.placement(D::DIALECT.emptied_on_commit, key);
            definitions += &format!(
                "CREATE TEMP TABLE IF NOT EXISTS {} ({columns}) {ending};",
                name.sql()
            );
            temporaries.push(name.sql());
            name
        };
        let own = format!(
            "{DELETED} boolean, {ORDER} {}, {FILLED} text",
            if slots.expands() { "bigint" } else { "integer" }
        );
        let fields: String = slots
            .fields()
            .map(|field| format!("{} {}, ", field.sql, field.declared))
            .collect();
        let columns: String = slots
            .carried()
            .map(|slot| format!("{} {}, ", slot.sql, slot.declared))
            .collect();
        let changes = &settings.changes;
        let raw = define("raw", fields + &own, "");
        let is_evaluated = slots.has_expressions()
            || changes.filter.is_some()
            || changes.delete_when.is_some()
            || !changes.pick_by.is_empty();
        let may_need_rounds =
            changes.update_when.is_some() || changes.version.is_some() || changes.has_soft_deletes;
        let may_move = changes.mode != Mode::Insert
            && slots
                .columns()
                .any(|slot| slot.is_updated && slot.is_placing);
        let relations = Relations {
            target: table.name.sql(),
            raw: raw.sql(),
            evaluated: is_evaluated.then(|| {
                define("evaluated", format!("{columns}{own}{}", slots.checks()), "").sql()
            }),
            rounds: may_need_rounds.then(|| {
                define(
                    "rounds",
                    format!("{columns}{own}, {ROUND} integer, PRIMARY KEY ({ROUND}, {ORDER})"),
                    ORDER,
                )
                .sql()
            }),
            net: (changes.mode != Mode::Insert)
                .then(|| define("net", format!("{columns}{own}"), "").sql()),
            moved: may_move.then(|| {
                let stored = slots
                    .stored
                    .iter()
                    .map(|(name, declared)| format!("{name} {declared}"));
                define(
                    "moved",
                    stored
                        .chain(sql.row_address())
                        .collect::<Vec<_>>()
                        .join(", "),
                    "",
                )
                .sql()
            }),
        };
        database.run_users_sql(&format!("`inputs` of table {}", table.name), &definitions)?;

        let signature = database.signature(&raw)?;
        let raw = database.table(&raw, signature)?;
        let mut staging = Self {
            fields: raw.clone(),
            raw,
            roles: Vec::new(),
            slots,
            relations,
            definitions,
            temporaries,
            restater: settings.rows.decoding.debezium.as_ref().map(Restater::new),
        };
        staging.assign_roles(table, settings);
        staging.explain_all(database, table)?;
        Ok(staging)
    }

    fn assign_roles(&mut self, table: &Table, settings: &TargetSettings) {
        let changes = &settings.changes;
        self.fields.columns.truncate(self.raw.columns.len() - 2);
        for column in &mut self.fields.columns {
            column.absent = Absent::Noted;
        }
        // Otherwise only the database knows whether the row is to be written.
        let is_written = changes.filter.is_none() && changes.delete_when.is_none();
        for (field, column) in self.slots.fields().zip(&mut self.fields.columns) {
            let is_in_key = self.slots.feeds_key(field);
            let is_variable = settings.rows.columns.iter().any(|rule| {
                rule.column.eq_ignore_ascii_case(&field.name)
                    && !matches!(rule.source, ColumnSource::Path(_))
            });
            let needed_as = if field.is_key && changes.filter.is_none() {
                Some("it is in the key, which a record's value or its key must give")
            } else {
                (field.is_version && is_written).then_some("it is the `version`")
            };
            column.is_required = is_written
                && field
                    .column
                    .is_some_and(|index| table.columns[index].is_required);
            column.narrow_type = field
                .column
                .and_then(|index| table.columns[index].narrow_type.clone());
            let modifier = field
                .declared
                .split_once('(')
                .and_then(|(_, rest)| rest.split_once(')'));
            let is_decimal = matches!(column.kind, offtake_formats::Kind::Decimal(_));
            let digits = modifier.and_then(|(digits, _)| match digits.split_once(',') {
                Some((_, scale)) => scale.trim().parse().ok(),
                None if is_decimal => Some(0),
                None => digits.trim().parse().ok(),
            });
            self.roles.push(Role {
                is_in_key,
                is_in_delete: is_in_key
                    || field.is_deletion_time
                    || (field.is_version && is_variable),
                needed_as,
                digits,
                is_cleared: field.default.is_none(),
            });
        }
    }

    /// Has the database plan each statement, which runs nothing.
    fn explain_all<D: Database>(&self, database: &mut D, table: &Table) -> Outcome {
        let presences = Presences::of_anything(&self.slots);
        let statements = self.statements(database, &presences, 1);
        let all = statements
            .evaluation()
            .into_iter()
            .chain(statements.picking())
            .chain(statements.direct_insert())
            .chain(statements.rounding())
            .chain(statements.round(1));
        let explained: String = all
            .map(|statement| format!("EXPLAIN {statement};"))
            .collect();
        database.run_users_sql(&format!("the SQL for table {}", table.name), &explained)
    }

    /// Those that a record fills.
    pub fn columns_mut(&mut self) -> &mut [Column] {
        &mut self.fields.columns[..self.roles.len()]
    }

    /// The fields that a record is read for, each with whether the record's key may fill it.
    pub fn mapped(&self) -> impl Iterator<Item = (&Column, bool)> {
        self.fields
            .columns
            .iter()
            .zip(self.roles.iter().map(|role| role.is_in_key))
    }

    /// Whether a delete from a record's key alone could remove a row that is newer.
    pub fn deletes_blindly(&self) -> bool {
        !self
            .slots
            .fields()
            .zip(&self.roles)
            .any(|(field, role)| field.is_version && role.is_in_delete)
    }

    fn statements<'a, D: Database>(
        &'a self,
        database: &D,
        presences: &'a Presences,
        raw_rows: usize,
    ) -> Statements<'a> {
        Statements {
            slots: &self.slots,
            relations: &self.relations,
            presences,
            sql: database.change_sql(),
            raw_rows,
            now: D::DIALECT.now,
        }
    }

    /// Fills the raw table. `is_trial` says that this transaction may have filled it before.
    fn stage(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        is_in_savepoint: bool,
    ) -> Result<Presences, WriteError> {
        let sql = database.change_sql();
        let clear = |table: &String| {
            if is_in_savepoint {
                sql.truncate(table)
            } else {
                format!("DELETE FROM {table};")
            }
        };
        let clearing: String = self.temporaries.iter().map(clear).collect();
        database.run(&format!("{}{clearing}", self.definitions))?;
        let (presences, marks) = Presences::of(&self.slots, rows);
        let bytes = rows.iter().map(|row| row.bytes().len() + 16).sum();
        let mut numbered = RowBuffer::with_capacity(bytes, rows.len());
        for (order, (row, pattern)) in rows.iter().zip(marks).enumerate() {
            let mut filled = Cow::Borrowed(presences.filled(pattern));
            match row.mark() {
                Some(Mark::Truncate(_)) => continue,
                Some(Mark::NeedsStoredRow) => filled.to_mut().push(NEEDS_STORED_ROW),
                None => {}
            }
            let own = [Value::Integer(order as i64), Value::Text(&filled)];
            numbered.push_widened(&self.raw, row, &own);
        }
        database.bulk_load(&self.raw, &numbered.finish().refs(0).collect::<Vec<_>>())?;
        Ok(presences)
    }

    /// Changes the table as applying `rows` one at a time would.
    pub fn apply(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        is_in_savepoint: bool,
    ) -> Result<(), WriteError> {
        let presences = self.stage(database, rows, is_in_savepoint)?;
        let statements = self.statements(database, &presences, rows.len());
        database.apply_changes(&statements)
    }

    /// Ends all rows. With a `time` they are kept, as soft deletes of that time. TRUNCATE would show
    /// readers an empty table before the commit, and refuse one that others refer to.
    pub fn truncate<D: Database>(
        &self,
        database: &mut D,
        time: Option<&str>,
    ) -> Result<(), WriteError> {
        let target = &self.relations.target;
        let statement = match self.slots.deletion_time().zip(time) {
            Some((slot, time)) => {
                let time = (D::DIALECT.literal)(time);
                format!(
                    "UPDATE {target} SET {0} = {time} WHERE {0} IS NULL",
                    slot.sql
                )
            }
            None => format!("DELETE FROM {target}"),
        };
        database.execute(&statement).map(drop)
    }

    /// The stored rows that have the keys of `rows`. Each cell is empty, or `=` and its text.
    pub fn show_stored<D: Database>(
        &self,
        database: &mut D,
        rows: &[RowRef<'_>],
    ) -> Result<Answer, WriteError> {
        self.query(database, rows, |statements| {
            vec![statements.stored(D::DIALECT.as_text)]
        })
    }

    /// Stages and evaluates `rows`, and returns the answer to the statements that `last` gives.
    fn query(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        last: impl FnOnce(&Statements<'_>) -> Vec<String>,
    ) -> Result<Answer, WriteError> {
        let presences = self.stage(database, rows, true)?;
        let statements = self.statements(database, &presences, rows.len());
        let mut all = statements.evaluation();
        all.extend(last(&statements));
        database.execute(&all.join(";"))
    }

    /// A FROM clause for the deletes among the rows that were applied last.
    pub fn deletes(&self) -> String {
        format!(
            "{} WHERE {DELETED}",
            self.relations
                .evaluated
                .as_ref()
                .unwrap_or(&self.relations.raw)
        )
    }

    /// Adds all that `pick_by` would choose among to `table`, and leaves the target alone. After
    /// the columns, `table` gets `batch_number`, each row's place in `rows`, and whether it
    /// deletes, under the names `own`.
    pub fn list_candidates(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        (table, own): (&str, &str),
        batch_number: u64,
    ) -> Result<(), WriteError> {
        let presences = self.stage(database, rows, true)?;
        let statements = self.statements(database, &presences, rows.len());
        let columns = self
            .slots
            .columns()
            .map(|slot| slot.sql.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        let mut all = statements.evaluation();
        all.push(format!(
            "INSERT INTO {table} ({columns}, {own}) SELECT {columns}, {batch_number}, {ORDER}, \
             {DELETED} FROM {}",
            statements.evaluated()
        ));
        database.execute(&all.join(";")).map(drop)
    }

    /// The rows as they would be written, and leaves the table alone. Each starts with its index
    /// and whether it deletes. Then comes each column: empty if the row leaves it out, `null`,
    /// or `=` and its text.
    pub fn show<D: Database>(
        &self,
        database: &mut D,
        rows: &[RowRef<'_>],
    ) -> Result<Answer, WriteError> {
        self.query(database, rows, |statements| {
            let picking = statements.picking().into_iter();
            picking
                .chain([statements.listing(D::DIALECT.as_text)])
                .collect()
        })
    }
}
