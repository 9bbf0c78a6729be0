//! The columns of a table or of a family of files, and how records find their way into them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use arrow_schema::{Schema, SchemaRef};
use offtake_core::{FatalError, Format, OnRounding, OnUnknownField, RowSettings};
use offtake_formats::debezium::ValueNormalizer;
use offtake_formats::{ColumnSet, Mapping, Naming};

use crate::types::{arrow_fields, leaves};
use crate::{Column, ColumnType};

/// Of a file, and of a new table. Each part of a nested value counts.
const MAX_COLUMNS: usize = 1600;
const MAX_WARNINGS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnSettings {
    pub rows: RowSettings,
    /// By column. Such a column never changes its type.
    pub types: Vec<(String, ColumnType)>,
    /// Those that hold times, if their values come as text.
    pub time_columns: Vec<String>,
    pub on_rounding: OnRounding,
    pub evolution: Evolution,
    /// Whether a field that `columns` does not name gets no column.
    pub lists_all_columns: bool,
    /// Whether a new column may count in nanoseconds.
    pub has_nanos: bool,
}

/// How columns follow the records, once there are some.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evolution {
    None,
    /// A table gets new fields. With `widens` its types grow as Iceberg allows.
    Table {
        max_columns: usize,
        widens: bool,
    },
    /// The next file may have any columns.
    Files,
}

impl ColumnSettings {
    pub(crate) fn naming(&self) -> Naming {
        Naming {
            ignores_case: self.ignores_case(),
            ..Naming::EXACT
        }
    }

    /// Engines that read tables fold the case of names.
    pub(crate) fn ignores_case(&self) -> bool {
        self.evolution != Evolution::Files
    }

    /// For reading records only to look at them.
    pub(crate) fn quiet(&self) -> Self {
        let mut quiet = self.clone();
        quiet.rows.on_unknown_field = OnUnknownField::Ignore;
        quiet
    }

    pub(crate) fn declared_type(&self, column: &Column) -> Option<&ColumnType> {
        let declared = self.types.iter().find(|(name, _)| column.is_named(name));
        declared.map(|(_, kind)| kind)
    }

    /// How many more columns there may be.
    pub(crate) fn room_beside(&self, columns: &[Column]) -> usize {
        let max = match self.evolution {
            Evolution::None if !columns.is_empty() => 0,
            Evolution::Table { max_columns, .. } if !columns.is_empty() => max_columns,
            _ => MAX_COLUMNS,
        };
        max.saturating_sub(leaves(columns))
    }

    /// What is left under today's settings of the columns that earlier files had.
    pub fn for_files(&self, mut earlier: Vec<Column>) -> Vec<Column> {
        if self.lists_all_columns {
            let find = |name: &str| earlier.iter().find(|column| column.name == name).cloned();
            earlier = self
                .rows
                .columns
                .iter()
                .filter_map(|rule| find(&rule.column))
                .collect();
        }
        for column in &mut earlier {
            if let Some(kind) = self.declared_type(column) {
                column.kind = kind.clone();
            }
        }
        earlier
    }
}

pub struct ColumnLayout {
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    /// As a message names it, such as `table shop.orders`.
    pub description: String,
    pub(crate) settings: Arc<ColumnSettings>,
    /// `None` while there are no columns, or `columns` names one that has yet to be added.
    pub(crate) inputs: Option<Inputs>,
    pub(crate) normalizer: Option<ValueNormalizer>,
    warnings: Mutex<HashSet<String>>,
}

/// Where a row has the value of each column.
pub(crate) struct Inputs {
    /// Its first columns are those of the layout, and the rest are their former names.
    pub mapping: Mapping,
    /// By column, those of its former names.
    pub former: Vec<Vec<usize>>,
}

impl Inputs {
    pub fn new(
        settings: &ColumnSettings,
        columns: &[Column],
        description: &str,
    ) -> Result<Self, String> {
        let mut rows = settings.rows.clone();
        for rule in &mut rows.columns {
            if let Some(column) = columns.iter().find(|it| it.is_named(&rule.column)) {
                rule.column.clone_from(&column.name);
            }
        }
        let mut names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let mut former = Vec::new();
        for column in columns {
            let start = names.len();
            if rows.columns.iter().all(|rule| rule.column != column.name) {
                names.extend(column.former_names.iter().map(String::as_str));
            }
            former.push((start..names.len()).collect());
        }
        let taken = names.iter().map(|name| name.to_string()).collect();
        let target = ColumnSet {
            description: description.to_owned(),
            columns: names,
            naming: settings.naming(),
        };
        let takes_new_fields =
            settings.room_beside(columns) > 0 && !settings.lists_all_columns && !rows.takes_whole();
        if takes_new_fields {
            // Though no column reads a field yet.
            rows.format.get_or_insert(Format::Json);
        }
        let mut mapping = Mapping::new(&rows, target)?;
        mapping.give_advice();
        if takes_new_fields {
            mapping.evolve(taken);
        }
        for (index, column) in columns.iter().enumerate() {
            match &column.kind {
                ColumnType::String | ColumnType::Binary => {}
                ColumnType::Json => mapping.expect_json(index),
                nested if !nested.children().is_empty() => {}
                _ => mapping.expect_no_text(index),
            }
        }
        Ok(Self { mapping, former })
    }
}

impl ColumnLayout {
    /// Fails if `columns` of the pipeline file names a column that is not there and cannot be added.
    pub fn new(
        settings: &Arc<ColumnSettings>,
        columns: Vec<Column>,
        description: &str,
    ) -> Result<Self, FatalError> {
        let inputs = match Inputs::new(settings, &columns, description) {
            _ if columns.is_empty() => None,
            Ok(inputs) => Some(inputs),
            Err(_) if settings.room_beside(&columns) > 0 => None,
            Err(why) => return Err(FatalError::usage(why)),
        };
        if inputs
            .as_ref()
            .is_some_and(|it| !it.mapping.feeds_any_column())
        {
            return Err(FatalError::usage(format!(
                "nothing of a record would reach {description}. Map a column, as in `columns: \
                 {{payload: $value}}`"
            )));
        }
        Ok(Self {
            schema: Arc::new(Schema::new(arrow_fields(&columns))),
            columns,
            description: description.to_owned(),
            settings: settings.clone(),
            inputs,
            normalizer: settings
                .rows
                .decoding
                .debezium
                .as_ref()
                .map(ValueNormalizer::new),
            warnings: Mutex::default(),
        })
    }

    pub(crate) fn warn_once(&self, warning: String) {
        if let Ok(mut given) = self.warnings.lock()
            && given.len() < MAX_WARNINGS
            && !given.contains(&warning)
        {
            tracing::warn!("in {}, {warning}", self.description);
            given.insert(warning);
        }
    }
}
