//! What each column and input is for, with the settings checked against the table.

mod builder;
mod keys;

use offtake_core::FatalError;
use offtake_formats::Naming;

use self::builder::Builder;
use super::own_columns::{DELETED, ORDER, PARENT, flag_word, flag_words};
use crate::settings::{Changes, Fill};
use crate::table::{Table, TableDetails, UniqueKey};

/// A column of the table, or an input.
#[derive(Default)]
pub struct StagedColumn {
    pub name: String,
    /// The name in quotes.
    pub sql: String,
    /// The type, without the constraints of a domain.
    pub declared: String,
    pub default: Option<String>,
    /// Its index in the table. An input has none.
    pub table_index: Option<usize>,
    /// Its index among the fields of a record. A computed column has none.
    pub field: Option<usize>,
    pub expression: Option<String>,
    pub is_key: bool,
    /// Whether [`Skipping::ByKey`] goes by it.
    pub is_unique: bool,
    /// Whether it is, or may be, in the parent key of an exploded record.
    pub is_parent: bool,
    pub is_version: bool,
    /// Whether a soft delete sets it.
    pub is_deletion_time: bool,
    /// Its place in `pick_by`.
    pub pick_rank: Option<usize>,
    /// Whether an update may set it.
    pub is_updated: bool,
    /// Whether only a DELETE and an INSERT can change it.
    pub needs_delete_and_insert: bool,
    /// Whether its expression may give several rows.
    pub expands: bool,
}

/// How `on_duplicate: skip` finds duplicates.
#[derive(Clone, Copy, PartialEq)]
pub enum Skipping {
    OnConflict,
    ByKey,
}

pub struct StagedColumns {
    /// The columns, and then the inputs.
    pub all: Vec<StagedColumn>,
    pub changes: Changes,
    /// Whether ON CONFLICT on the key does just what an UPDATE and an INSERT would.
    pub has_arbiter: bool,
    /// Whether COPY does just what an INSERT would.
    pub takes_copy: bool,
    pub has_rules: bool,
    pub skipping: Option<Skipping>,
    /// Whether `update_when` can be worked out for all rows of a key before any is written.
    pub evaluates_recursively: bool,
    /// The quoted name and the type of each column that can be written, also of those that nothing
    /// fills.
    pub stored: Vec<(String, String)>,
}

/// Whether `sql` may name this column.
pub fn mentions(sql: &str, name: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    if name.contains(|c| !is_in_word(c)) {
        return sql.contains(&name.replace('"', "\"\""));
    }
    let mut words = sql.split(|c| !is_in_word(c));
    words.any(|word| word.eq_ignore_ascii_case(name))
}

impl StagedColumns {
    pub fn new(
        table: &Table,
        details: &TableDetails,
        unique_keys: &[UniqueKey],
        changes: &Changes,
        naming: Naming,
    ) -> Result<Self, FatalError> {
        let mut builder = Builder::new(table, details, changes, naming);
        let stored = (builder.all.iter())
            .map(|column| (column.sql.clone(), column.declared.clone()))
            .collect();
        builder.set_expressions()?;
        builder.mark_roles()?;
        let mut has_arbiter = builder.mark_key()? && details.has_arbiter;
        let (skipping, unique) =
            keys::skipping(table, details.skips_on_conflict, unique_keys, changes)?;
        for name in unique {
            builder.column("`key`", name)?.is_unique = true;
        }
        for name in changes.parent_key.iter().flatten() {
            builder.column("`parent_key`", name)?.is_parent = true;
        }
        if changes.fill != Fill::Fields {
            builder.drop_unfilled()?;
            // ON CONFLICT checks the row that it proposes, which now lacks columns.
            has_arbiter &= builder.all.len() == table.columns.len();
        }
        builder.add_inputs()?;
        let mut staged = Self {
            all: builder.finish(),
            changes: changes.clone(),
            has_arbiter,
            takes_copy: details.takes_copy,
            has_rules: details.has_rules,
            skipping,
            evaluates_recursively: false,
            stored,
        };
        staged.settle_parent_key(table)?;
        staged.evaluates_recursively =
            details.is_passive && staged.may_evaluate_recursively(table, unique_keys);
        Ok(staged)
    }

    /// Those that a record fills.
    pub fn fields(&self) -> impl Iterator<Item = &StagedColumn> {
        self.all.iter().filter(|column| column.field.is_some())
    }

    pub fn columns(&self) -> impl Iterator<Item = &StagedColumn> {
        self.all
            .iter()
            .filter(|column| column.table_index.is_some())
    }

    pub fn has_expressions(&self) -> bool {
        self.columns().any(|column| column.expression.is_some())
    }

    /// Whether a raw row may become several.
    pub fn expands(&self) -> bool {
        self.columns()
            .any(|column| column.expands || column.is_parent)
    }

    pub fn replaces_rows(&self) -> bool {
        self.parent_key().next().is_some()
    }

    pub fn parent_key(&self) -> impl Iterator<Item = &StagedColumn> {
        self.all.iter().filter(|column| column.is_parent)
    }

    pub fn unique_key(&self) -> impl Iterator<Item = &StagedColumn> {
        self.all.iter().filter(|column| column.is_unique)
    }

    /// Those that every staged row has, in quotes.
    pub fn own_columns(&self) -> impl Iterator<Item = String> + use<> {
        let parent = self.replaces_rows().then_some(PARENT);
        let named = [DELETED, ORDER]
            .into_iter()
            .chain(parent)
            .map(str::to_owned);
        named.chain((0..flag_words(self.fields().count())).map(flag_word))
    }

    /// Those that an evaluated row has. A computed column hides the input of its name.
    pub fn carried(&self) -> impl Iterator<Item = &StagedColumn> {
        let is_hidden = |input: &StagedColumn| {
            self.columns()
                .any(|column| column.name.eq_ignore_ascii_case(&input.name))
        };
        self.all
            .iter()
            .filter(move |column| column.table_index.is_some() || !is_hidden(column))
    }

    pub fn key(&self) -> impl Iterator<Item = &StagedColumn> {
        self.all.iter().filter(|column| column.is_key)
    }

    /// The ORDER BY of `pick_by`, which is empty without that.
    pub fn ranking(&self) -> String {
        let mut ranked: Vec<_> = self
            .columns()
            .filter(|column| column.pick_rank.is_some())
            .collect();
        ranked.sort_by_key(|column| column.pick_rank);
        ranked
            .iter()
            .map(|column| format!("{} DESC NULLS LAST", column.sql))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn version(&self) -> Option<&StagedColumn> {
        self.all.iter().find(|column| column.is_version)
    }

    pub fn deletion_time(&self) -> Option<&StagedColumn> {
        self.all.iter().find(|column| column.is_deletion_time)
    }

    /// Whether `field` is in the key, or named by the expression of a column that is.
    pub fn feeds_key(&self, field: &StagedColumn) -> bool {
        let is_named_in = |sql: &String| mentions(sql, &field.name);
        field.is_key
            || self
                .key()
                .filter_map(|column| column.expression.as_ref())
                .any(is_named_in)
    }

    /// Constraints that make a bad record of an evaluated row without its key or version.
    pub fn checks(&self) -> String {
        let key: Vec<_> = self
            .key()
            .map(|column| format!("{} IS NOT NULL", column.sql))
            .collect();
        let key = (!key.is_empty()).then(|| {
            format!(
                ", CONSTRAINT \"a row needs its key\" CHECK ({})",
                key.join(" AND ")
            )
        });
        let version = self.version().map(|column| {
            format!(
                ", CONSTRAINT \"a row needs its version\" CHECK ({DELETED} IS NOT NULL OR {} IS \
                 NOT NULL)",
                column.sql
            )
        });
        key.into_iter().chain(version).collect()
    }
}
