//! What each column and input is for, with the settings checked against the table.

mod keys;

use offtake_core::FatalError;
use offtake_core::text::{excerpt, printable};
use offtake_formats::Naming;

use super::own_columns::{DELETED, ORDER, PARENT, flag_word, flag_words};
use crate::name::quoted;
use crate::settings::{Changes, DELETED_AT, Fill, Mode};
use crate::table::{Details, Table, UniqueKey};

/// A column of the table, or an input.
#[derive(Default)]
pub struct Slot {
    pub name: String,
    /// The name in quotes.
    pub sql: String,
    /// The type, without the constraints of a domain.
    pub declared: String,
    pub default: Option<String>,
    /// Its index in the table. An input has none.
    pub column: Option<usize>,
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
    pub is_placing: bool,
    /// Whether its expression may give several rows.
    pub expands: bool,
}

/// How `on_duplicate: skip` finds duplicates.
#[derive(Clone, Copy, PartialEq)]
pub enum Skipping {
    OnConflict,
    ByKey,
}

pub struct Slots {
    /// The columns, and then the inputs.
    pub all: Vec<Slot>,
    pub changes: Changes,
    /// Whether ON CONFLICT on the key does just what an UPDATE and an INSERT would.
    pub has_arbiter: bool,
    /// Whether COPY does just what an INSERT would.
    pub takes_copy: bool,
    pub has_rules: bool,
    pub skipping: Option<Skipping>,
    /// Whether `update_when` can be worked out for all rows of a key before any is written.
    pub walks: bool,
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

/// Leaves the columns without an expression to the database.
fn drop_unfilled(columns: &mut Vec<Slot>, table: &Table) -> Result<(), FatalError> {
    let is_needed =
        |slot: &Slot| slot.is_key || slot.is_unique || slot.is_version || slot.pick_rank.is_some();
    let unfilled = columns
        .iter()
        .find(|slot| slot.expression.is_none() && is_needed(slot));
    let unfilled = unfilled.map(|slot| format!("column `{}`", printable(&slot.name)));
    columns.retain(|slot| slot.expression.is_some());
    match unfilled.or(columns.is_empty().then(|| "any column".into())) {
        Some(what) => Err(FatalError::usage(format!(
            "nothing fills {what} of table {}. Map it, or name an input after it",
            table.name
        ))),
        None => Ok(()),
    }
}

impl Slots {
    pub fn new(
        table: &Table,
        (details, unique_keys): (Details, &[UniqueKey]),
        changes: &Changes,
        naming: Naming,
    ) -> Result<Self, FatalError> {
        let names = table.columns.iter().map(|column| column.name.as_str());
        let find = |setting: &str, name: &str| {
            naming.find(names.clone(), name).ok_or_else(|| {
                FatalError::usage(format!(
                    "{setting} names `{}`, but table {} has no such column that can be written. \
                     It has: {}",
                    excerpt(name.as_bytes()),
                    table.name,
                    printable(&names.clone().collect::<Vec<_>>().join(", "))
                ))
            })
        };
        let named = |name: &str| Slot {
            name: name.to_owned(),
            sql: quoted(name),
            ..Slot::default()
        };
        let column = |(index, (name, (declared, default))): (usize, (&str, _))| Slot {
            is_placing: details
                .placing_columns
                .iter()
                .any(|placing| placing == name),
            declared,
            default,
            column: Some(index),
            is_updated: changes.update_columns.is_none(),
            ..named(name)
        };
        let mut all: Vec<_> = names
            .clone()
            .zip(details.columns)
            .enumerate()
            .map(column)
            .collect();
        let stored = all
            .iter()
            .map(|slot| (slot.sql.clone(), slot.declared.clone()))
            .collect();
        for (name, expression) in &changes.computed {
            all[find("`columns`", name)?].expression = Some(expression.clone());
        }
        for (name, declared) in changes
            .inputs
            .iter()
            .filter(|_| changes.fill == Fill::Inputs)
        {
            let is_only_choice = all.len() == 1 && changes.inputs.len() == 1;
            if let Some(index) = naming
                .find(names.clone(), name)
                .or(is_only_choice.then_some(0))
            {
                let (column, mut input) = (&mut all[index], quoted(naming.column_for(name)));
                if details.needs_json_casts
                    && matches!(
                        (&*declared.to_lowercase(), &*column.declared),
                        ("json", "jsonb") | ("jsonb", "json")
                    )
                {
                    input = format!("{input}::{}", column.declared);
                }
                column.expression.get_or_insert(input);
            }
        }
        for (rank, name) in changes.pick_by.iter().enumerate() {
            all[find("`pick_by`", name)?].pick_rank = Some(rank);
        }
        for name in changes.update_columns.iter().flatten() {
            all[find("`update_columns`", name)?].is_updated = true;
        }
        if let Some(name) = &changes.version {
            let slot = &mut all[find("`version`", name)?];
            slot.is_version = true;
            slot.is_updated = true;
        }
        if changes.has_soft_deletes {
            let index = naming.find(names.clone(), DELETED_AT).ok_or_else(|| {
                FatalError::usage(format!(
                    "`deletes: soft` needs a column for the time. Run `ALTER TABLE {} ADD {DELETED_AT} \
                     timestamptz`",
                    table.name.sql()
                ))
            })?;
            (all[index].is_deletion_time, all[index].is_updated) = (true, true);
        }
        let (setting, key) = match (changes.mode, &changes.key[..]) {
            (Mode::Insert, _) => ("", &[][..]),
            (_, []) if details.primary_key.is_empty() => {
                return Err(FatalError::usage(format!(
                    "table {} has no primary key to match rows by. Name the columns as `sink.key`",
                    table.name
                )));
            }
            (_, []) => ("the primary key", &details.primary_key[..]),
            (_, key) => ("`key`", key),
        };
        for name in key {
            let slot = &mut all[find(setting, name)?];
            slot.is_key = true;
            slot.is_updated = false;
        }
        let (skipping, unique) =
            keys::skipping(table, details.skips_on_conflict, unique_keys, changes)?;
        for name in unique {
            all[find("`key`", name)?].is_unique = true;
        }
        if let Some(parent_key) = &changes.parent_key {
            for name in parent_key {
                all[find("`parent_key`", name)?].is_parent = true;
            }
        }
        let is_primary = |slot: &Slot| slot.is_key == details.primary_key.contains(&slot.name);
        let mut has_arbiter = details.has_arbiter
            && key.len() == details.primary_key.len()
            && all.iter().all(is_primary);
        if changes.fill != Fill::Fields {
            drop_unfilled(&mut all, table)?;
            // ON CONFLICT checks the row that it proposes, which now lacks columns.
            has_arbiter &= all.len() == table.columns.len();
        }

        for (name, declared) in &changes.inputs {
            if changes.fill == Fill::Fields
                && naming
                    .find(names.clone(), name)
                    .is_some_and(|index| all[index].expression.is_none())
            {
                return Err(FatalError::usage(format!(
                    "`inputs` declares `{}`, which is a column of table {} and so can be used as \
                     it is. Remove the input",
                    excerpt(name.as_bytes()),
                    table.name
                )));
            }
            all.push(Slot {
                declared: declared.clone(),
                ..named(naming.column_for(name))
            });
        }
        let fields = all.iter_mut().filter(|slot| slot.expression.is_none());
        fields
            .enumerate()
            .for_each(|(index, slot)| slot.field = Some(index));
        let mut slots = Self {
            all,
            changes: changes.clone(),
            has_arbiter,
            takes_copy: details.takes_copy,
            has_rules: details.has_rules,
            skipping,
            walks: false,
            stored,
        };
        slots.settle_parent_key(table)?;
        slots.walks = details.is_passive && slots.may_walk(table, unique_keys);
        Ok(slots)
    }

    /// Those that a record fills.
    pub fn fields(&self) -> impl Iterator<Item = &Slot> {
        self.all.iter().filter(|slot| slot.field.is_some())
    }

    pub fn columns(&self) -> impl Iterator<Item = &Slot> {
        self.all.iter().filter(|slot| slot.column.is_some())
    }

    pub fn has_expressions(&self) -> bool {
        self.columns().any(|slot| slot.expression.is_some())
    }

    /// Whether a raw row may become several.
    pub fn expands(&self) -> bool {
        self.columns().any(|slot| slot.expands || slot.is_parent)
    }

    pub fn replaces_rows(&self) -> bool {
        self.parent_key().next().is_some()
    }

    pub fn parent_key(&self) -> impl Iterator<Item = &Slot> {
        self.all.iter().filter(|slot| slot.is_parent)
    }

    pub fn unique_key(&self) -> impl Iterator<Item = &Slot> {
        self.all.iter().filter(|slot| slot.is_unique)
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
    pub fn carried(&self) -> impl Iterator<Item = &Slot> {
        let is_hidden = |input: &Slot| {
            self.columns()
                .any(|column| column.name.eq_ignore_ascii_case(&input.name))
        };
        self.all
            .iter()
            .filter(move |slot| slot.column.is_some() || !is_hidden(slot))
    }

    pub fn key(&self) -> impl Iterator<Item = &Slot> {
        self.all.iter().filter(|slot| slot.is_key)
    }

    /// The ORDER BY of `pick_by`, which is empty without that.
    pub fn ranking(&self) -> String {
        let mut ranked: Vec<_> = self
            .columns()
            .filter(|slot| slot.pick_rank.is_some())
            .collect();
        ranked.sort_by_key(|slot| slot.pick_rank);
        ranked
            .iter()
            .map(|slot| format!("{} DESC NULLS LAST", slot.sql))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn version(&self) -> Option<&Slot> {
        self.all.iter().find(|slot| slot.is_version)
    }

    pub fn deletion_time(&self) -> Option<&Slot> {
        self.all.iter().find(|slot| slot.is_deletion_time)
    }

    /// Whether `field` is in the key, or named by the expression of a column that is.
    pub fn feeds_key(&self, field: &Slot) -> bool {
        let is_named_in = |sql: &String| mentions(sql, &field.name);
        field.is_key
            || self
                .key()
                .filter_map(|slot| slot.expression.as_ref())
                .any(is_named_in)
    }

    /// Constraints that make a bad record of an evaluated row without its key or version.
    pub fn checks(&self) -> String {
        let key: Vec<_> = self
            .key()
            .map(|slot| format!("{} IS NOT NULL", slot.sql))
            .collect();
        let key = (!key.is_empty()).then(|| {
            format!(
                ", CONSTRAINT \"a row needs its key\" CHECK ({})",
                key.join(" AND ")
            )
        });
        let version = self.version().map(|slot| {
            format!(
                ", CONSTRAINT \"a row needs its version\" CHECK ({DELETED} IS NOT NULL OR {} IS \
                 NOT NULL)",
                slot.sql
            )
        });
        key.into_iter().chain(version).collect()
    }
}
