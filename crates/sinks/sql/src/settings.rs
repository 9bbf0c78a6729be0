//! What a table sink does with its rows.

use offtake_core::{Keyword, RowSettings, TableName};

#[derive(Clone, Debug, PartialEq)]
pub struct TableSettings {
    /// Each gets every record. There is at least one.
    pub targets: Vec<TargetSettings>,
    pub hooks: Hooks,
    /// Whether to speak Greenplum's dialect. `None` asks the server.
    pub is_greenplum: Option<bool>,
    /// The schema of Offtake's own tables. `None` follows the search path.
    pub work_schema: Option<String>,
    /// Whether the good lines of a record land though it has bad ones.
    pub rejects_lines: bool,
}

impl TableSettings {
    /// The targets' names, as the saved positions know them.
    pub fn names(&self) -> String {
        self.targets
            .iter()
            .map(|target| target.name.to_string())
            .collect::<Vec<_>>()
            .join(", ")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TargetSettings {
    pub name: TableName,
    pub rows: RowSettings,
    pub changes: Changes,
    /// Under `evolve`, how many columns the table may come to have.
    pub max_columns: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Insert,
    Upsert,
    Update,
}

impl Keyword for Mode {
    const KEYWORDS: &[(&str, Self)] = &[
        ("insert", Self::Insert),
        ("upsert", Self::Upsert),
        ("update", Self::Update),
    ];
}

/// What fills the columns that have no `sql`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fill {
    #[default]
    Fields,
    /// The input of the same name, if there is one.
    Inputs,
    Defaults,
}

impl Keyword for Fill {
    const KEYWORDS: &[(&str, Self)] = &[
        ("fields", Self::Fields),
        ("inputs", Self::Inputs),
        ("defaults", Self::Defaults),
    ];
}

/// How rows change the table. The expressions are the user's own SQL.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    pub mode: Mode,
    /// Empty is the primary key.
    pub key: Vec<String>,
    pub version: Option<String>,
    /// Of a batch's rows for one key, only the one that is greatest in these columns counts.
    pub pick_by: Vec<String>,
    pub fill: Fill,
    /// `None` is all of them.
    pub update_columns: Option<Vec<String>>,
    pub update_when: Option<String>,
    pub delete_when: Option<String>,
    pub filter: Option<String>,
    /// Columns, each with its expression.
    pub computed: Vec<(String, String)>,
    /// Names for expressions to use, each with its SQL type.
    pub inputs: Vec<(String, String)>,
}

impl Changes {
    /// Whether rows go straight into the table.
    pub fn is_plain_insert(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hooks {
    pub before: Vec<String>,
    pub after_batch: Vec<String>,
    /// How many batches pass without `after_batch` between two that have it.
    pub batches_between: usize,
    pub after: Vec<String>,
}
