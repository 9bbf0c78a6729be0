//! Works out from records which columns a new target needs.

use std::collections::HashMap;

use offtake_core::text::excerpt;
use offtake_core::{ColumnSource, Format, Partition, Reading, Record, RowSettings, Step, Variable};
use offtake_schema::InferredType;

use crate::error::FormatError;
use crate::fields::{Fields, MAX_COLUMNS};
use crate::json::json_fields;
use crate::{Mapping, Naming, RowReader, Seen, Value};

/// The columns of the `columns` rules, and one for each field that no rule reads.
pub struct Sample {
    rules: Mapping,
    naming: Naming,
    has_fields: bool,
    ruled: Vec<(String, InferredType)>,
    fields: Fields,
}

impl Sample {
    pub fn new(settings: &RowSettings, naming: Naming) -> Self {
        let takes_whole = settings.columns.iter().any(|rule| {
            matches!(&rule.source, ColumnSource::Variable(Variable::Value))
                || rule.source == ColumnSource::Path(Vec::new())
        });
        let has_fields = !takes_whole && settings.format.is_none_or(Format::has_fields);
        let quiet = RowSettings {
            format: settings.format.or(has_fields.then_some(Format::Json)),
            on_unknown_field: offtake_core::OnUnknownField::Ignore,
            ..settings.clone()
        };
        let rules = Mapping::of_rules(&quiet, "the new target");
        let type_of_rule = |source: &ColumnSource, reading: &Reading| match (source, reading) {
            (_, Reading::Epoch(_) | Reading::TimeFormat(_)) => InferredType::Timestamp,
            (_, Reading::Base64) | (ColumnSource::Header(_), _) => InferredType::Bytes,
            (ColumnSource::KeyField(_), _) => InferredType::Text,
            (ColumnSource::Variable(variable), _) => type_of_variable(*variable, settings.format),
            (ColumnSource::Path(_), _) => InferredType::Unknown,
        };
        let ruled = settings
            .columns
            .iter()
            .map(|rule| {
                (
                    rule.column.clone(),
                    type_of_rule(&rule.source, &rule.reading),
                )
            })
            .collect();
        let variables = Variable::NAMED
            .iter()
            .filter(|(_, variable)| !has_fields && !takes_whole && *variable != Variable::Meta);
        let mut fields = Fields::default();
        for &(name, variable) in variables {
            fields.add(name, type_of_variable(variable, settings.format));
        }
        Self {
            rules,
            naming,
            has_fields,
            ruled,
            fields,
        }
    }

    /// The error is that of a record that no target could take.
    pub fn add(
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
    ) -> Result<Seen, Box<FormatError>> {
        let Self {
            rules,
            ruled,
            fields,
            has_fields,
            ..
        } = self;
        let (mut reader, known) = (RowReader::new(rules), fields.len());
        let seen = reader.read(partition, record, |row| {
            if row.is_delete {
                return Ok(());
            }
            for (column, (_, inferred)) in ruled.iter_mut().enumerate() {
                if let (ColumnSource::Path(_), Reading::Plain, Some(value)) =
                    (rules.source(column), rules.reading(column), row.get(column))
                {
                    inferred.widen(value.inferred_type());
                }
            }
            let mut field_count = 0;
            let mut add_field = |name: &str, value: Value<'_>| {
                field_count += 1;
                fields.add(name, value.inferred_type());
            };
            if *has_fields {
                // An array that rules pick from has no fields.
                let _ = json_fields(row.json, &mut add_field);
            }
            if *has_fields && field_count == 0 && ruled.is_empty() {
                return Err(FormatError::NoFields.into());
            }
            Ok(())
        });
        if fields.len() > known {
            fields.declare(reader.declared_types(record));
        }
        seen
    }

    /// Each column's name and type. The error says why the fields cannot all be columns.
    pub fn columns(&self) -> Result<Vec<(String, InferredType)>, String> {
        // A field that a rule takes whole has its column already.
        let is_ruled = |field: &str| {
            let whole = ColumnSource::Path(vec![Step::Field(field.to_owned())]);
            self.rules.settings.columns.iter().any(|rule| {
                rule.source == whole
                    || self.naming.identity(&rule.column) == self.naming.identity(field)
            })
        };
        let mut taken = HashMap::new();
        let mut columns = Vec::new();
        let ruled = self
            .ruled
            .iter()
            .map(|(name, inferred)| (name.as_str(), *inferred));
        for (name, inferred) in self
            .fields
            .iter()
            .filter(|(name, _)| !is_ruled(name))
            .chain(ruled)
        {
            let shown = excerpt(name.as_bytes());
            if name.is_empty() || name.contains('\0') {
                return Err(format!(
                    "field `{shown}` cannot be a column's name. Give it one under `columns`"
                ));
            }
            if let Some(other) = taken.insert(self.naming.identity(name), shown.clone()) {
                return Err(format!(
                    "fields `{other}` and `{shown}` collide in one column. Give one of them \
                     another name under `columns`"
                ));
            }
            columns.push((self.naming.column_for(name).to_owned(), inferred));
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

fn type_of_variable(variable: Variable, format: Option<Format>) -> InferredType {
    match (variable, format) {
        (Variable::Topic, _) | (Variable::Value, Some(Format::Text)) => InferredType::Text,
        (Variable::Partition | Variable::Offset, _) => InferredType::Integer,
        (Variable::Timestamp, _) => InferredType::Timestamp,
        (Variable::Headers | Variable::Meta, _)
        | (Variable::Value, Some(Format::Json | Format::JsonLines)) => InferredType::Json,
        (Variable::Key | Variable::Value, _) => InferredType::Bytes,
    }
}
