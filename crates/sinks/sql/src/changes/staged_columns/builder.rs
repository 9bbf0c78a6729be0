//! The steps that apply a target's settings to its table's columns.

use offtake_core::FatalError;
use offtake_core::text::{excerpt, printable};
use offtake_formats::Naming;

use super::StagedColumn;
use crate::name::quoted;
use crate::settings::{Changes, DELETED_AT, Fill, Mode};
use crate::table::{Table, TableDetails};

pub(super) struct Builder<'a> {
    table: &'a Table,
    details: &'a TableDetails,
    changes: &'a Changes,
    naming: Naming,
    /// As in the table, until [`Self::drop_unfilled`].
    pub all: Vec<StagedColumn>,
}

fn named(name: &str, declared: &str) -> StagedColumn {
    StagedColumn {
        name: name.to_owned(),
        sql: quoted(name),
        declared: declared.to_owned(),
        ..StagedColumn::default()
    }
}

impl<'a> Builder<'a> {
    pub fn new(
        table: &'a Table,
        details: &'a TableDetails,
        changes: &'a Changes,
        naming: Naming,
    ) -> Self {
        let columns = table.columns.iter().zip(&details.columns).enumerate();
        let all = columns.map(|(index, (column, (declared, default)))| StagedColumn {
            needs_delete_and_insert: details.placing_columns.contains(&column.name),
            default: default.clone(),
            table_index: Some(index),
            is_updated: changes.update_columns.is_none(),
            ..named(&column.name, declared)
        });
        Self {
            table,
            details,
            changes,
            naming,
            all: all.collect(),
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.table.columns.iter().map(|column| column.name.as_str())
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.naming.find(self.names(), name)
    }

    /// The one that `setting` names.
    pub fn column(&mut self, setting: &str, name: &str) -> Result<&mut StagedColumn, FatalError> {
        let index = self.find(name).ok_or_else(|| {
            FatalError::usage(format!(
                "{setting} names `{}`, but table {} has no such column that can be written. It \
                 has: {}",
                excerpt(name.as_bytes()),
                self.table.name,
                printable(&self.names().collect::<Vec<_>>().join(", "))
            ))
        })?;
        Ok(&mut self.all[index])
    }

    pub fn set_expressions(&mut self) -> Result<(), FatalError> {
        let changes = self.changes;
        for (name, expression) in &changes.computed {
            self.column("`columns`", name)?.expression = Some(expression.clone());
        }
        if changes.fill != Fill::Inputs {
            return Ok(());
        }
        let is_only_choice = self.all.len() == 1 && changes.inputs.len() == 1;
        for (name, declared) in &changes.inputs {
            let Some(index) = self.find(name).or(is_only_choice.then_some(0)) else {
                continue;
            };
            let (column, mut input) = (&mut self.all[index], quoted(self.naming.column_for(name)));
            if self.details.needs_json_casts
                && matches!(
                    (&*declared.to_lowercase(), &*column.declared),
                    ("json", "jsonb") | ("jsonb", "json")
                )
            {
                input = format!("{input}::{}", column.declared);
            }
            column.expression.get_or_insert(input);
        }
        Ok(())
    }

    /// Those of `pick_by`, `update_columns`, `version` and soft deletes.
    pub fn mark_roles(&mut self) -> Result<(), FatalError> {
        let changes = self.changes;
        for (rank, name) in changes.pick_by.iter().enumerate() {
            self.column("`pick_by`", name)?.pick_rank = Some(rank);
        }
        for name in changes.update_columns.iter().flatten() {
            self.column("`update_columns`", name)?.is_updated = true;
        }
        if let Some(name) = &changes.version {
            let column = self.column("`version`", name)?;
            column.is_version = true;
            column.is_updated = true;
        }
        if changes.has_soft_deletes {
            let index = self.find(DELETED_AT).ok_or_else(|| {
                FatalError::usage(format!(
                    "`deletes: soft` needs a column for the time. Run `ALTER TABLE {} ADD \
                     {DELETED_AT} timestamptz`",
                    self.table.name.sql()
                ))
            })?;
            self.all[index].is_deletion_time = true;
            self.all[index].is_updated = true;
        }
        Ok(())
    }

    /// Returns whether the key is the table's primary key.
    pub fn mark_key(&mut self) -> Result<bool, FatalError> {
        let primary_key = &self.details.primary_key;
        let (setting, key) = match (self.changes.mode, &self.changes.key[..]) {
            (Mode::Insert, _) => ("", &[][..]),
            (_, []) if primary_key.is_empty() => {
                return Err(FatalError::usage(format!(
                    "table {} has no primary key to match rows by. Name the columns as `sink.key`",
                    self.table.name
                )));
            }
            (_, []) => ("the primary key", &primary_key[..]),
            (_, key) => ("`key`", key),
        };
        for name in key {
            let column = self.column(setting, name)?;
            column.is_key = true;
            column.is_updated = false;
        }
        let agrees = |column: &StagedColumn| column.is_key == primary_key.contains(&column.name);
        Ok(key.len() == primary_key.len() && self.all.iter().all(agrees))
    }

    /// Leaves the columns without an expression to the database.
    pub fn drop_unfilled(&mut self) -> Result<(), FatalError> {
        let columns = &mut self.all;
        let is_needed = |column: &StagedColumn| {
            column.is_key || column.is_unique || column.is_version || column.pick_rank.is_some()
        };
        let unfilled = columns
            .iter()
            .find(|column| column.expression.is_none() && is_needed(column));
        let unfilled = unfilled.map(|column| format!("column `{}`", printable(&column.name)));
        columns.retain(|column| column.expression.is_some());
        match unfilled.or(columns.is_empty().then(|| "any column".into())) {
            Some(what) => Err(FatalError::usage(format!(
                "nothing fills {what} of table {}. Map it, or name an input after it",
                self.table.name
            ))),
            None => Ok(()),
        }
    }

    pub fn add_inputs(&mut self) -> Result<(), FatalError> {
        for (name, declared) in &self.changes.inputs {
            let is_plain_column = |index: usize| self.all[index].expression.is_none();
            if self.changes.fill == Fill::Fields && self.find(name).is_some_and(is_plain_column) {
                return Err(FatalError::usage(format!(
                    "`inputs` declares `{}`, which is a column of table {} and so can be used as \
                     it is. Remove the input",
                    excerpt(name.as_bytes()),
                    self.table.name
                )));
            }
            self.all.push(named(self.naming.column_for(name), declared));
        }
        Ok(())
    }

    /// Numbers the fields.
    pub fn finish(mut self) -> Vec<StagedColumn> {
        let fields = self
            .all
            .iter_mut()
            .filter(|column| column.expression.is_none());
        for (index, column) in fields.enumerate() {
            column.field = Some(index);
        }
        self.all
    }
}
