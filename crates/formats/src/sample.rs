//! Works out from records which columns a new target needs.

use std::collections::HashMap;

use offtake_core::text::excerpt;
use offtake_core::{
    ColumnRule, ColumnSource, Format, OnUnknownField, Partition, Reading, Record, RowSettings,
    Step, Variable,
};
use offtake_schema::Type;

use crate::debezium::{MONGODB_KEY, flattened_path};
use crate::error::FormatError;
use crate::fields::{Fields, MAX_COLUMNS, NewColumn};
use crate::key::RecordKey;
use crate::rows::ReadBuffers;
use crate::{Advice, Mapping, Naming, Row, RowReader, Seen, Value};

/// The columns of the `columns` rules, and one for each field that no rule reads.
pub struct Sample {
    rules: Mapping,
    buffers: Option<Box<ReadBuffers>>,
    seen: SeenRows,
    advice: Vec<Advice>,
}

struct SeenRows {
    has_fields: bool,
    has_rows: bool,
    ruled: Vec<NewColumn>,
    fields: Fields,
    /// Whether the records' keys are to give the primary key.
    is_keyed: bool,
    /// The columns that a record's key fills where its value does not. Empty is all its fields.
    key_columns: Vec<String>,
    /// The fields of the first record's key.
    key: Vec<NewColumn>,
    has_key: bool,
}

impl Sample {
    pub fn new(settings: &RowSettings, naming: Naming) -> Self {
        let takes_whole = settings.takes_whole();
        let has_fields = !takes_whole && settings.format.is_none_or(Format::has_fields);
        let quiet = RowSettings {
            format: settings.format.or(has_fields.then_some(Format::Json)),
            on_unknown_field: OnUnknownField::Ignore,
            ..settings.clone()
        };
        let mut rules = Mapping::of_rules(&quiet, "the new target");
        rules.naming = naming;
        let ruled =
            |rule: &ColumnRule| NewColumn::new(&rule.column, type_of_rule(rule, settings.format));
        let variables = Variable::NAMED
            .iter()
            .filter(|(_, variable)| !has_fields && !takes_whole && *variable != Variable::Meta);
        let mut fields = Fields::default();
        for &(name, variable) in variables {
            fields.add(NewColumn::new(
                name,
                type_of_variable(variable, settings.format),
            ));
        }
        Self {
            rules,
            buffers: None,
            seen: SeenRows {
                has_fields,
                has_rows: false,
                ruled: settings.columns.iter().map(ruled).collect(),
                fields,
                is_keyed: false,
                key_columns: Vec::new(),
                key: Vec::new(),
                has_key: false,
            },
            advice: Vec::new(),
        }
    }

    /// Says whether the records' keys are to give the primary key.
    pub fn keyed(mut self, is_keyed: bool) -> Self {
        self.seen.is_keyed = is_keyed;
        self
    }

    /// Has the records' keys give those of these columns that their values lack.
    pub fn keyed_by(mut self, columns: &[String]) -> Self {
        self.seen.key_columns = columns.to_vec();
        self
    }

    /// The error is that of a record that no target could take.
    pub fn add(
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
    ) -> Result<Seen, Box<FormatError>> {
        self.add_units(partition, record, &[])
    }

    /// With the `units` of [`RowReader::select`].
    pub fn add_units(
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
        units: &[u32],
    ) -> Result<Seen, Box<FormatError>> {
        let mut reader =
            RowReader::with_buffers(&self.rules, self.buffers.take().unwrap_or_default());
        reader.select(units);
        let seen = reader.read(partition, record, |row| self.seen.add(&self.rules, row));
        for advice in reader.take_advice() {
            if !self.advice.contains(&advice) {
                self.advice.push(advice);
            }
        }
        self.buffers = Some(reader.into_buffers());
        seen
    }

    /// Whether any record has had a row to put.
    pub fn has_rows(&self) -> bool {
        self.seen.has_rows
    }

    /// Whether the first of those has a key, with fields or without.
    pub fn has_key(&self) -> bool {
        self.seen.has_key
    }

    pub fn take_advice(&mut self) -> Vec<Advice> {
        std::mem::take(&mut self.advice)
    }

    /// The rule that takes the field whole, or has its name. It has a column already then.
    fn rule_for(&self, field: &str) -> Option<&ColumnRule> {
        let (whole, naming) = ([Step::Field(field.to_owned())], self.rules.naming);
        self.rules
            .settings
            .columns
            .iter()
            .find(|rule| match &rule.source {
                ColumnSource::Path(steps) if *steps == whole => true,
                ColumnSource::Event(steps) if flattened_path(steps) == whole => true,
                _ => naming.identity(&rule.column) == naming.identity(field),
            })
    }

    /// The columns that the records' keys name. Empty unless those have fields.
    pub fn key(&self) -> Vec<String> {
        let column = |field: &NewColumn| {
            let name = self
                .rule_for(&field.name)
                .map_or(&field.name, |rule| &rule.column);
            self.rules.naming.column_for(name).to_owned()
        };
        self.seen.key.iter().map(column).collect()
    }

    /// Where the field of this name stands among those of the records.
    pub fn place_of(&self, field: &str) -> Option<usize> {
        self.seen.fields.index_of(field)
    }

    /// The error says why the fields cannot all be columns.
    pub fn columns(&self) -> Result<Vec<NewColumn>, String> {
        self.columns_where(|_| true)
    }

    /// With only those fields that are wanted.
    pub fn columns_where(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<NewColumn>, String> {
        let (
            SeenRows {
                fields, ruled, key, ..
            },
            naming,
        ) = (&self.seen, self.rules.naming);
        let stored = fields
            .iter()
            .filter(|field| !self.rules.passes_over(&field.name));
        let is_in_value = |name: &str| {
            let mut stored = stored.clone();
            stored.any(|field| naming.matches(name, &field.name))
        };
        let only_in_key = key.iter().filter(|field| !is_in_value(&field.name));
        let unruled = only_in_key
            .chain(stored.clone())
            .filter(|field| self.rule_for(&field.name).is_none());
        let mut taken = HashMap::new();
        let mut columns = Vec::new();
        for column in unruled.chain(ruled).filter(|it| is_wanted(&it.name)) {
            let name = &column.name;
            let shown = excerpt(name.as_bytes());
            if name.is_empty() || name.contains('\0') {
                return Err(format!(
                    "field `{shown}` cannot be a column's name. Give it one under `columns`"
                ));
            }
            if let Some(other) = taken.insert(naming.identity(name), shown.clone()) {
                return Err(format!(
                    "fields `{other}` and `{shown}` collide in one column. Give one of them \
                     another name under `columns`"
                ));
            }
            let mut column = column.clone();
            column.name = naming.column_for(name).to_owned();
            columns.push(column);
        }
        if columns.len() > MAX_COLUMNS {
            return Err(format!(
                "the records have more than {MAX_COLUMNS} fields. Keep them in one JSON column \
                 with `columns: {{doc: .}}`"
            ));
        }
        Ok(columns)
    }
}

impl SeenRows {
    fn add(&mut self, rules: &Mapping, row: &Row<'_>) -> Result<(), Box<FormatError>> {
        if row.is_delete() {
            return Ok(());
        }
        let (types, is_bare) = (row.origin.row_types(), row.origin.is_bare_event());
        let mut field_count = 0;
        if self.has_fields {
            // A schema's fields come in its order, and though this record may lack some.
            for field in types.iter().flat_map(|types| types.fields()) {
                self.fields.add_value(
                    rules.settings.renamed(&field.name),
                    Value::Null,
                    Some(field),
                    false,
                );
            }
            let mut index = 0;
            row.whole().each_field(|name, value| {
                let in_place = types.and_then(|types| types.fields().get(index));
                let declared = in_place.filter(|field| field.name == name);
                let declared = declared.or_else(|| types?.field(name));
                self.fields
                    .add_value(rules.settings.renamed(name), value, declared, is_bare);
                index += 1;
            });
            field_count = index;
        }
        if self.has_fields && field_count == 0 && self.ruled.is_empty() {
            return Err(FormatError::NoFields.into());
        }
        for (index, column) in self.ruled.iter_mut().enumerate() {
            let source = rules.source(index);
            if let (
                ColumnSource::Path(_) | ColumnSource::Event(_) | ColumnSource::Record(_),
                Reading::Plain,
                Some(value),
            ) = (source, rules.reading(index), row.get(index))
            {
                let is_bare = is_bare && matches!(source, ColumnSource::Path(_));
                column.widen(NewColumn::of("", value, row.declared(index), is_bare));
            } else if let (ColumnSource::KeyField(name), Reading::Plain) =
                (source, rules.reading(index))
                && let Some(declared) = row.key_types().and_then(|types| types.field(name))
            {
                column.kind = declared.kind.clone();
            }
        }
        if self.is_keyed && !self.has_rows {
            self.key = key_fields(rules, row)?;
            self.has_key = row.has_key();
        } else if !self.key_columns.is_empty() && !self.has_rows {
            self.key = named_key_fields(rules, row, &self.key_columns);
        }
        self.has_rows = true;
        Ok(())
    }
}

fn key_fields(rules: &Mapping, row: &Row<'_>) -> Result<Vec<NewColumn>, Box<FormatError>> {
    if row.origin.is_of_mongodb() {
        return Ok(vec![NewColumn::new(MONGODB_KEY, Type::TEXT)]);
    }
    let mut key = RecordKey::default();
    key.read(rules, row.origin.partition, row.origin.record)?;
    Ok(columns_of(&key))
}

/// Those of the key's fields that `names` has. A key without fields stands for a single name.
fn named_key_fields(rules: &Mapping, row: &Row<'_>, names: &[String]) -> Vec<NewColumn> {
    let mut key = RecordKey::default();
    // The value may well have them all, and then the key need not be readable.
    let is_read = key
        .read(rules, row.origin.partition, row.origin.record)
        .is_ok();
    let mut columns = columns_of(&key);
    if let [name] = names
        && is_read
        && row.has_key()
        && columns.is_empty()
    {
        let kind = key.types.as_deref().cloned().unwrap_or(Type::TEXT);
        return vec![NewColumn::new(name, kind)];
    }
    let is_named = |field: &str| names.iter().any(|name| rules.naming.matches(field, name));
    columns.retain(|column| is_named(&column.name));
    columns
}

fn columns_of(key: &RecordKey) -> Vec<NewColumn> {
    let column = |(name, value): &(String, crate::key::OwnedValue)| {
        let declared = key.types.as_ref().and_then(|types| types.field(name));
        NewColumn::of(
            name,
            value.value(),
            declared.map(|field| &field.kind),
            false,
        )
    };
    key.fields.iter().map(column).collect()
}

/// Unknown where only the values can tell.
fn type_of_rule(rule: &ColumnRule, format: Option<Format>) -> Type {
    match (&rule.source, &rule.reading) {
        (_, Reading::Day(..)) => Type::Date,
        (_, Reading::Hmac(_)) => Type::TEXT,
        (ColumnSource::Index, _) => Type::Integer(8),
        (_, Reading::Epoch(_) | Reading::TimeFormat(_)) | (ColumnSource::DeletionTime, _) => {
            Type::INSTANT
        }
        (_, Reading::Base64) | (ColumnSource::Header(_), _) => Type::Bytes,
        (ColumnSource::KeyField(_) | ColumnSource::Constant(_), _) => Type::TEXT,
        (ColumnSource::Variable(variable), _) => type_of_variable(*variable, format),
        (ColumnSource::Path(_) | ColumnSource::Event(_) | ColumnSource::Record(_), _) => {
            Type::Unknown
        }
    }
}

fn type_of_variable(variable: Variable, format: Option<Format>) -> Type {
    match (variable, format) {
        (Variable::Topic, _) | (Variable::Value, Some(Format::Text)) => Type::TEXT,
        (Variable::Partition | Variable::Offset, _) => Type::Integer(8),
        (Variable::Timestamp, _) => Type::INSTANT,
        (Variable::Headers | Variable::Meta, _)
        | (Variable::Value, Some(Format::Json | Format::JsonLines)) => Type::Any,
        (Variable::Key | Variable::Value, _) => Type::Bytes,
    }
}
