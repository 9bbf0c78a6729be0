//! Rows that reach their table by way of temporary ones: upserts, deletes, and whatever has SQL of
//! the user's.
//!
//! The temporary tables are made if missing in each transaction and are empty after it, so no
//! session has to last.

mod apply;
mod encode;
mod layout;
mod loading;
mod probe;
mod queries;

use std::collections::HashMap;

use offtake_core::ColumnSource;
use offtake_core::spelling::same_ignoring_case;
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::ParentKey;
use offtake_formats::debezium::ValueNormalizer;

pub use self::encode::Restatements;
use self::layout::StagingTables;
use self::loading::Loader;
use crate::changes::own_columns::{DELETED, ORDER};
use crate::changes::{Presences, Skipping, StagedColumns, Statements};
use crate::column::{Absent, Column};
use crate::database::{Database, SqlFunction};
use crate::name::quoted;
use crate::settings::{Mode, OnDuplicate, TargetSettings};
use crate::table::{RowEncoding, Table};

/// What a field of the staged row is for.
struct Role {
    is_in_key: bool,
    /// Whether a delete carries it.
    is_in_delete: bool,
    is_version: bool,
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
    raw: Loader,
    net: Option<Loader>,
    roles: Vec<Role>,
    pub staged: StagedColumns,
    layout: StagingTables,
    normalizer: Option<ValueNormalizer>,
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

/// What the workers encode, as the database has understood the raw table's definition. Also returns
/// the column [`ORDER`].
fn read_fields(
    database: &mut impl Database,
    layout: &StagingTables,
    staged: &StagedColumns,
) -> Outcome<(Table, Column)> {
    let mut parts = Vec::new();
    for part in &layout.relations.raw.parts {
        let signature = database.signature(&part.name)?;
        parts.push(database.table(&part.name, signature)?);
    }
    let columns = parts.iter().flat_map(|part| &part.columns);
    let by_name: HashMap<_, _> = columns
        .map(|column| (quoted(&column.name), column))
        .collect();
    let column = |name: &str| {
        let column = by_name.get(name).ok_or(ConnectorError::SchemaChanged)?;
        Ok(Column {
            absent: Absent::Noted,
            ..(*column).clone()
        })
    };
    let names = staged
        .fields()
        .map(|column| column.sql.as_str())
        .chain([DELETED]);
    let columns = names.map(column).collect::<Outcome<_>>()?;
    let as_text = parts
        .iter()
        .find(|part| part.encoding == RowEncoding::TextCopy);
    let first = as_text.unwrap_or(&parts[0]);
    Ok((
        first.with_columns(first.name.clone(), columns),
        column(ORDER)?,
    ))
}

impl Staging {
    /// Within the caller's transaction. Fails if the database cannot make sense of the user's SQL.
    pub fn new<D: Database>(
        database: &mut D,
        table: &Table,
        settings: &TargetSettings,
    ) -> Outcome<Self> {
        let staging = Self::unchecked(database, table, settings, None)?;
        staging.explain_all(database, table)?;
        Ok(staging)
    }

    /// For rows that were encoded to go straight into `table`, and are only to be looked at.
    pub fn of_plain_rows(
        database: &mut impl Database,
        table: &Table,
        settings: &TargetSettings,
    ) -> Outcome<Self> {
        let settings = TargetSettings {
            changes: Default::default(),
            ..settings.clone()
        };
        Self::unchecked(database, table, &settings, Some(table.encoding))
    }

    fn unchecked<D: Database>(
        database: &mut D,
        table: &Table,
        settings: &TargetSettings,
        encoding: Option<RowEncoding>,
    ) -> Outcome<Self> {
        let details = database.details(table)?;
        let settings = &*settings.for_table(&details);
        let changes = &settings.changes;
        let unique_keys =
            if changes.update_when.is_some() || changes.on_duplicate == OnDuplicate::Skip {
                database.unique_keys(&table.name)?
            } else {
                Vec::new()
            };
        let mut staged =
            StagedColumns::new(table, &details, &unique_keys, changes, D::DIALECT.naming)?;
        if changes.mode != Mode::Insert || staged.skipping == Some(Skipping::ByKey) {
            for column in &mut staged.all {
                let functions =
                    functions_in(database, column.expression.as_deref().unwrap_or_default())?;
                column.expands = functions.iter().any(|function| function.returns_set);
            }
        }
        let layout = StagingTables::new(database, table, &staged);
        database.run_users_sql(
            &format!("`inputs` of table {}", table.name),
            &layout.definitions,
        )?;
        let (mut fields, integer) = read_fields(database, &layout, &staged)?;
        fields.encoding = encoding.unwrap_or(fields.encoding);
        let is_column: Vec<_> = staged
            .fields()
            .map(|column| column.table_index.is_some())
            .collect();
        let net = |net| Loader::new(net, &fields, |field| is_column[field], &integer);
        let mut staging = Self {
            raw: Loader::new(&layout.relations.raw, &fields, |_| true, &integer),
            net: layout.relations.net.as_ref().map(net),
            fields,
            roles: Vec::new(),
            staged,
            layout,
            normalizer: settings
                .rows
                .decoding
                .debezium
                .as_ref()
                .map(ValueNormalizer::new),
        };
        staging.assign_roles(table, settings);
        Ok(staging)
    }

    fn assign_roles(&mut self, table: &Table, settings: &TargetSettings) {
        let changes = &settings.changes;
        // Otherwise only the database knows whether the row is to be written.
        let is_written = changes.filter.is_none() && changes.delete_when.is_none();
        for (field, column) in self.staged.fields().zip(&mut self.fields.columns) {
            let is_in_key = self.staged.feeds_key(field);
            let is_variable = settings.rows.columns.iter().any(|rule| {
                same_ignoring_case(&rule.column, &field.name)
                    && !matches!(rule.source, ColumnSource::Path(_))
            });
            let needed_as = if field.is_key && changes.filter.is_none() {
                Some("it is in the key, which a record's value or its key must give")
            } else {
                (field.is_version && is_written).then_some(
                    "it is the `version`, without which nothing tells whether the \
                     record is newer than the row",
                )
            };
            column.is_required = is_written
                && field
                    .table_index
                    .is_some_and(|index| table.columns[index].is_required);
            column.narrow_type = field
                .table_index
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
                is_version: field.is_version,
                needed_as,
                digits,
                is_cleared: field.default.is_none(),
            });
        }
    }

    /// Has the database plan each statement, which runs nothing.
    fn explain_all<D: Database>(&self, database: &mut D, table: &Table) -> Outcome {
        let presences = Presences::of_anything(&self.staged);
        let statements = self.statements(database, &presences, 1);
        let mut steps = statements.evaluation();
        if self.staged.changes.mode == Mode::Insert {
            steps.extend(statements.inserts());
        } else {
            steps.extend(statements.picking());
            steps.extend(
                statements
                    .rounding()
                    .into_iter()
                    .flat_map(|(steps, _)| steps),
            );
            steps.extend(statements.round(1).into_iter().chain(statements.walk(1)));
        }
        let explained = steps.iter().map(|step| format!("EXPLAIN {};", step.sql()));
        let explained: String = explained.collect();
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

    /// Set if an exploded record replaces its earlier rows.
    pub fn parent_key(&self) -> Option<ParentKey> {
        self.staged.replaces_rows().then(|| ParentKey {
            columns: self
                .staged
                .parent_key()
                .filter_map(|column| column.field)
                .collect(),
            is_declared: self.staged.changes.parent_key.is_some(),
            whole_length: self.staged.key().count(),
        })
    }

    /// Whether a delete from a record's key alone could remove a row that is newer.
    pub fn deletes_blindly(&self) -> bool {
        !self
            .staged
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
            staged: &self.staged,
            relations: &self.layout.relations,
            presences,
            sql: database.change_sql(),
            raw_rows,
            reads_only_keys: false,
            now: D::DIALECT.now,
        }
    }
}
