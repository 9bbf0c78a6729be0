//! What a table sink does with its rows.

use std::borrow::Cow;

use offtake_core::{Keyword, OnRounding, OnTombstone, RowSettings, TableName, TopicName};

use crate::table::TableDetails;

/// The column that `deletes: soft` sets.
pub const DELETED_AT: &str = "_deleted_at";

#[derive(Clone, Debug, PartialEq)]
pub struct TableSettings {
    /// There is at least one. Those of `overrides` come last.
    pub targets: Vec<TargetSettings>,
    pub hooks: Hooks,
    /// Whether to speak Greenplum's dialect. `None` asks the server.
    pub is_greenplum: Option<bool>,
    /// The schema of Offtake's own tables. `None` follows the search path.
    pub work_schema: Option<String>,
    /// Whether the good lines of a record land though it has bad ones.
    pub rejects_lines: bool,
    pub has_replica_role: bool,
}

/// Those of `targets` that get the records of `topic`, each with its index: the one of `overrides`
/// that names it or else the first whose pattern does, and otherwise all the others.
pub fn targets_of<'a>(
    targets: &'a [TargetSettings],
    topic: &str,
) -> impl Iterator<Item = (usize, &'a TargetSettings)> + use<'a> {
    let chosen = targets.iter().filter_map(|target| target.only_for.as_ref());
    let chosen = chosen
        .filter(|name| name.matches(topic))
        .min_by_key(|name| matches!(name, TopicName::Pattern { .. }));
    let all = targets.iter().enumerate();
    all.filter(move |(_, target)| target.only_for.as_ref() == chosen)
}

impl TableSettings {
    /// The targets' names, as the saved positions know them.
    pub fn names(&self) -> String {
        self.targets
            .iter()
            .filter(|target| target.only_for.is_none())
            .map(|target| target.name.to_string())
            .collect::<Vec<_>>()
            .join(", ")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TargetSettings {
    pub name: TableName,
    pub spelling: Spelling,
    /// Whether a missing table may be created.
    pub creates: bool,
    /// `primary_key`. Empty is all the fields of the records' keys.
    pub insert_key: Option<Vec<String>>,
    pub prefers_key: bool,
    pub counts_times: bool,
    pub rows: RowSettings,
    pub changes: Changes,
    /// Under `evolve`, how many columns the table may come to have.
    pub max_columns: Option<usize>,
    /// Whether `evolve` widens columns too.
    pub widens: bool,
    /// The tables for which the database has refused that, in this run.
    pub unwidened: Vec<crate::name::Name>,
    pub on_rounding: OnRounding,
    pub partitions: Option<PartitionSettings>,
    /// With a field in `name`, how many tables may come to have such a name.
    pub max_tables: usize,
    /// Those that records have named in this run.
    pub chosen: Vec<crate::name::Name>,
    /// For one of `overrides`, the topics that it is for.
    pub only_for: Option<TopicName>,
}

/// How the names of topics and fields are written in those of tables and new columns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spelling {
    pub is_lower_case: bool,
    pub dots: TopicDots,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TopicDots {
    #[default]
    Keep,
    Underscore,
    Schema,
}

impl Spelling {
    pub fn of_column(self, name: &str) -> String {
        match self.is_lower_case {
            true => name.to_ascii_lowercase(),
            false => name.to_owned(),
        }
    }

    /// For a topic's name, or a part of it.
    pub fn of_topic(self, name: &str) -> String {
        match self.dots {
            TopicDots::Underscore => self.of_column(&name.replace('.', "_")),
            TopicDots::Keep | TopicDots::Schema => self.of_column(name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PartitionSettings {
    pub period: Period,
    /// With this many, only those near the present are added.
    pub max: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    Day,
    Month,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnDuplicate {
    #[default]
    Refuse,
    Skip,
}

impl TargetSettings {
    /// Whether a new table's primary key comes from the records' keys.
    pub fn takes_key_from_records(&self) -> bool {
        (self.changes.mode == Mode::Upsert || self.insert_key.is_some()) && self.key().is_empty()
    }

    /// The primary key of a new table, as far as it is named.
    pub fn key(&self) -> &[String] {
        self.insert_key.as_deref().unwrap_or(&self.changes.key)
    }

    /// A database that is mirrored may have tables without a key, which should not stop the others.
    pub fn may_be_keyless(&self) -> bool {
        self.takes_key_from_records()
            && self.insert_key.is_none()
            && self.rows.decoding.debezium.is_some()
            && !self.name.table.is_fixed()
    }

    /// These settings as they apply to one table. One without a key only ever gets rows added.
    pub fn for_table(&self, details: &TableDetails) -> Cow<'_, Self> {
        if !self.may_be_keyless() || !details.primary_key.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut settings = self.clone();
        settings.rows.on_tombstone = OnTombstone::Skip;
        settings.changes = Changes {
            mode: Mode::Insert,
            is_keyless: true,
            version: None,
            pick_by: Vec::new(),
            update_when: None,
            delete_when: None,
            ..settings.changes
        };
        Cow::Owned(settings)
    }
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
    pub on_duplicate: OnDuplicate,
    /// Whether the rows are elements, under a mode in which a record can replace its earlier ones.
    pub explodes: bool,
    /// The key columns that a record's rows share. `None` asks each record.
    pub parent_key: Option<Vec<String>>,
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
    /// Whether a delete keeps its row, and sets its [`DELETED_AT`].
    pub has_soft_deletes: bool,
    /// Whether the mode is `insert` only because the table has no key.
    pub is_keyless: bool,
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
