//! Collects the fields that are to become columns, for a new target or one that evolves.

use std::collections::HashMap;

use offtake_schema::{DeclaredTypes, InferredType};

/// PostgreSQL's limit. SQLite's is 2,000.
pub(crate) const MAX_COLUMNS: usize = 1600;

/// Fields in the order in which they were met, each with a type that takes its values.
#[derive(Default)]
pub struct Fields {
    fields: Vec<(String, InferredType)>,
    indexes: HashMap<String, usize>,
    /// What schemas say, which outranks what values suggest.
    declared: HashMap<String, InferredType>,
}

impl Fields {
    pub(crate) fn add(&mut self, name: &str, inferred: InferredType) {
        match self.indexes.get(name) {
            Some(&index) => self.fields[index].1.widen(inferred),
            None if self.fields.len() <= MAX_COLUMNS => {
                self.indexes.insert(name.to_owned(), self.fields.len());
                self.fields.push((name.to_owned(), inferred));
            }
            None => {}
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.fields.len()
    }

    pub(crate) fn declare(&mut self, declared_types: Option<DeclaredTypes>) {
        if let Some(declared) = declared_types {
            self.declared.extend(declared);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (name, inferred) in other.iter() {
            self.add(name, inferred);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, InferredType)> {
        self.fields
            .iter()
            .map(|(name, inferred)| (name.as_str(), *self.declared.get(name).unwrap_or(inferred)))
    }
}
