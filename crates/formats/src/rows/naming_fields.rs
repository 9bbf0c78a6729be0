//! Reads the fields that choose a row's table, before anything is known of that table.

use std::borrow::Cow;

use offtake_core::{ColumnRule, ColumnSource, RowSettings, Step};

use super::row::{Change, Row};
use crate::error::FormatError;
use crate::mapping::ParentKey;
use crate::{Mapping, Value};

pub struct NamingFields {
    pub mapping: Mapping,
    paths: Vec<Vec<Step>>,
}

impl NamingFields {
    /// `replaces_rows` is for an `explode` whose empty list has an effect.
    pub fn new(settings: &RowSettings, paths: Vec<Vec<Step>>, replaces_rows: bool) -> Self {
        let rule = |(index, steps): (usize, &Vec<Step>)| ColumnRule {
            source: ColumnSource::Path(steps.clone()),
            ..ColumnRule::by_name(&format!("\0{index}"))
        };
        let settings = RowSettings {
            columns: paths.iter().enumerate().map(rule).collect(),
            explode: settings.explode.clone(),
            renames: settings.renames.clone(),
            on_tombstone: settings.on_tombstone,
            ..RowSettings::lenient(settings.format, settings.decoding.clone())
        };
        let mut mapping = Mapping::of_rules(&settings, "the table's name");
        mapping.reads_keys_of_deletes = true;
        mapping.parent_key = replaces_rows.then(|| ParentKey {
            is_declared: true,
            ..ParentKey::default()
        });
        Self { mapping, paths }
    }

    /// Their texts, for a row of [`Self::mapping`]. `None` is for an exploded record whose elements
    /// alone have them.
    pub fn texts<'a>(&self, row: &Row<'a>) -> Result<Option<Vec<Cow<'a, str>>>, Box<FormatError>> {
        let mut texts = Vec::new();
        for (index, path) in self.paths.iter().enumerate() {
            let in_key = || match path.last()? {
                Step::Field(name) if row.is_delete() => row.key_field(name),
                _ => None,
            };
            let why = match row.get(index).or_else(in_key) {
                None if row.change == Change::Replace => return Ok(None),
                None if row.is_delete() => "is in neither the delete nor its key",
                None => "is absent",
                Some(Value::Null) => "is null",
                Some(value) if value.is_list() || value.is_object() => "is no single value",
                Some(value) => match value.to_text() {
                    Some(text) if !text.is_empty() && !text.contains(char::is_control) => {
                        texts.push(text);
                        continue;
                    }
                    _ => "is empty or has a control character",
                },
            };
            let field = self.mapping.source(index).to_string();
            return Err(FormatError::NoTableName { field, why }.into());
        }
        Ok(Some(texts))
    }
}
