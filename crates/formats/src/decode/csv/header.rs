//! The names of a row's fields.

use std::collections::HashSet;
use std::sync::Arc;

use offtake_core::CsvOptions;
use offtake_core::text::excerpt;
use offtake_schema::{Field, Type};

use super::cells::take_row;
use super::delimiter_hint;
use crate::document::{Name, Shape};

const MAX_FIELDS: usize = 10_000;

pub struct Header {
    pub shape: Arc<Shape>,
    pub fields: Vec<HeaderField>,
    /// What the names add to a row that is written as JSON.
    pub name_bytes: usize,
}

pub struct HeaderField {
    pub name: Name,
    /// False for a column that a spreadsheet has saved without a name. It is mostly empty too.
    pub is_named: bool,
    pub is_never_null: bool,
}

impl Header {
    pub fn new(names: &[String], options: &CsvOptions) -> Self {
        let (mut shape, mut types, mut fields) = (Shape::default(), Vec::new(), Vec::new());
        for (number, name) in (1..).zip(names) {
            let is_named = !name.is_empty();
            let name = if is_named {
                types.push(Field::new(name, Type::TEXT));
                name
            } else {
                &format!("column {number}")
            };
            fields.push(HeaderField {
                name: shape.add_name(name),
                is_named,
                is_never_null: options.not_null.contains(name),
            });
        }
        shape.types = Type::Struct(types).into();
        Self {
            name_bytes: shape.names.iter().map(|name| name.len()).sum(),
            shape: shape.into(),
            fields,
        }
    }

    pub fn parse(line: &str, options: &CsvOptions) -> Result<Self, String> {
        let names = take_names(&mut { line }, options)?;
        let hint = delimiter_hint(line, options);
        let is_quoted_whole = matches!(line.trim().as_bytes(), [first, inside @ .., _]
            if Some(*first) == options.quote && !inside.contains(first));
        if names.len() == 1 && !hint.is_empty() && !is_quoted_whole {
            return Err(format!("its header has only one field{hint}"));
        }
        let mut seen = HashSet::new();
        match names
            .iter()
            .find(|name| !name.is_empty() && !seen.insert(*name))
        {
            Some(name) => Err(format!(
                "its header has `{}` twice; rename one",
                excerpt(name.as_bytes())
            )),
            None => Ok(Self::new(&names, options)),
        }
    }
}

/// Takes a row off the front, and returns its cells without the spaces around them.
pub fn take_names(rest: &mut &str, options: &CsvOptions) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    let count = take_row(rest, options, |index, cell| {
        if index < MAX_FIELDS {
            names.push(cell.unwrap_or(&options.null).trim().to_owned());
        }
    })?;
    if count > MAX_FIELDS {
        return Err(format!("it has more than {MAX_FIELDS} fields"));
    }
    Ok(names)
}
