//! Which temporary tables some settings need, and their definitions.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::changes::own_columns::{DELETED, FIRST, FOLLOWS, NEXT, ORDER, ROUND};
use crate::changes::{Relations, Skipping, StagedColumn, StagedColumns, Temporary, TemporaryPart};
use crate::database::{Database, TableDdl};
use crate::name::Name;
use crate::settings::Mode;
use crate::table::Table;

/// With more, a temporary table has two parts.
const MAX_COLUMNS_IN_ONE: usize = 1500;

pub struct StagingTables {
    pub relations: Relations,
    /// Creates the temporary tables that are missing.
    pub definitions: String,
    pub temporaries: Vec<String>,
}

struct Definer<'a> {
    target: &'a Table,
    staged: &'a StagedColumns,
    ddl: &'static dyn TableDdl,
    schema: &'static str,
    emptied_on_commit: &'static str,
    definitions: String,
    temporaries: Vec<String>,
}

/// What a temporary table has besides its staged columns and the usual columns of Offtake's.
#[derive(Default)]
struct Extras<'a> {
    columns: &'a [&'a str],
    checks: String,
    /// Empty, or columns of which the last is [`ORDER`].
    key: &'a [&'a str],
}

impl StagingTables {
    pub fn new<D: Database>(database: &D, target: &Table, staged: &StagedColumns) -> Self {
        let mut definer = Definer {
            target,
            staged,
            ddl: database.ddl(),
            schema: D::DIALECT.temporary_schema,
            emptied_on_commit: D::DIALECT.emptied_on_commit,
            definitions: database.staging_settings(),
            temporaries: Vec::new(),
        };
        let changes = &staged.changes;
        let is_evaluated = staged.has_expressions()
            || changes.filter.is_some()
            || changes.delete_when.is_some()
            || !changes.pick_by.is_empty()
            || staged.replaces_rows()
            || staged.skipping == Some(Skipping::ByKey);
        let may_need_rounds =
            changes.update_when.is_some() || changes.version.is_some() || changes.has_soft_deletes;
        let updates = changes.mode != Mode::Insert;
        let may_move = updates
            && staged
                .columns()
                .any(|column| column.is_updated && column.needs_delete_and_insert);

        let raw = definer.temporary("raw", staged.fields().collect(), Extras::default());
        let mut carrying = |is_needed: bool, role: &str, extras| {
            is_needed.then(|| definer.temporary(role, staged.carried().collect(), extras))
        };
        let checks = Extras {
            checks: staged.checks(),
            ..Extras::default()
        };
        let in_rounds = Extras {
            columns: &[ROUND, NEXT, FOLLOWS],
            key: &[ROUND, ORDER],
            ..Extras::default()
        };
        let merged = Extras {
            columns: &[FIRST],
            ..Extras::default()
        };
        let relations = Relations {
            target: target.name.sql(),
            raw,
            evaluated: carrying(is_evaluated, "evaluated", checks),
            rounds: carrying(may_need_rounds, "rounds", in_rounds),
            net: carrying(updates, "net", merged),
            unmatched: carrying(updates && staged.has_rules, "unmatched", Extras::default()),
            moved: may_move.then(|| {
                let stored = staged.stored.iter();
                let stored = stored.map(|(name, declared)| format!("{name} {declared}"));
                let columns = stored.chain(database.change_sql().row_address());
                let columns = columns.collect::<Vec<_>>().join(", ");
                definer.table("moved", &columns, "").sql()
            }),
        };
        Self {
            relations,
            definitions: definer.definitions,
            temporaries: definer.temporaries,
        }
    }
}

impl Definer<'_> {
    fn temporary(
        &mut self,
        role: &str,
        mut staged: Vec<&StagedColumn>,
        extras: Extras<'_>,
    ) -> Temporary {
        let mut second = Vec::new();
        if staged.len() > MAX_COLUMNS_IN_ONE {
            let may_move = |column: &mut &StagedColumn| !column.is_key && !column.is_version;
            second.extend(staged.extract_if(staged.len() / 2.., may_move));
        }
        let own = self.staged.own_columns();
        let own = own.chain(extras.columns.iter().map(|&name| name.to_owned()));
        let mut parts = vec![self.part(role, &staged, own.collect(), &extras)];
        if !second.is_empty() {
            let only_key = Extras {
                key: &extras.key[extras.key.len().saturating_sub(1)..],
                ..Extras::default()
            };
            parts.push(self.part(role, &second, vec![ORDER.into()], &only_key));
        }
        Temporary { parts }
    }

    fn part(
        &mut self,
        role: &str,
        staged: &[&StagedColumn],
        own: Vec<String>,
        extras: &Extras<'_>,
    ) -> TemporaryPart {
        let own_type = |name: &str| if name == DELETED { "boolean" } else { "bigint" };
        let declared = staged
            .iter()
            .map(|column| format!("{} {}", column.sql, column.declared));
        let declared = declared.chain(own.iter().map(|name| format!("{name} {}", own_type(name))));
        let mut columns = declared.collect::<Vec<_>>().join(", ") + &extras.checks;
        if !extras.key.is_empty() {
            columns += &format!(", PRIMARY KEY ({})", extras.key.join(", "));
        }
        TemporaryPart {
            name: self.table(role, &columns, extras.key.last().unwrap_or(&"")),
            columns: staged
                .iter()
                .map(|column| column.sql.clone())
                .chain(own)
                .collect(),
        }
    }

    fn table(&mut self, role: &str, columns: &str, key: &str) -> Name {
        let mut hasher = DefaultHasher::new();
        (&self.target.name.table, &self.target.signature, columns).hash(&mut hasher);
        let name = Name {
            schema: Some(self.schema.into()),
            table: format!("offtake_{role}_{:016x}", hasher.finish()),
        };
        let ending = self.ddl.placement(self.emptied_on_commit, key);
        self.definitions += &format!(
            "CREATE TEMP TABLE IF NOT EXISTS {} ({columns}) {ending};",
            name.sql()
        );
        self.temporaries.push(name.sql());
        name
    }
}
