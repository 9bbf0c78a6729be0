//! Collects the fields that are to become columns, for a new target or one that evolves.

use std::collections::HashMap;

use offtake_schema::{DeclaredTypes, InferredType};

/// PostgreSQL's limit. SQLite's is 2,000.
pub(crate) const MAX_COLUMNS: usize = 1600;

/// Fields in the order in which they were met, each with a type that takes its values.
#[derive(Default)]
pub struct Fields {
    guesses: Vec<(String, InferredType)>,
    indexes: HashMap<String, usize>,
    /// What schemas say, which outranks what values suggest.
    declared: HashMap<String, InferredType>,
}

impl Fields {
    pub(crate) fn note(&mut self, name: &str, guess: InferredType) {
        match self.indexes.get(name) {
            Some(&index) => self.guesses[index].1.widen(guess),
            None if self.guesses.len() <= MAX_COLUMNS => {
                self.indexes.insert(name.to_owned(), self.guesses.len());
                self.guesses.push((name.to_owned(), guess));
            }
            None => {}
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.guesses.len()
    }

    pub(crate) fn declare(&mut self, hints: Option<DeclaredTypes>) {
        self.declared.extend(hints.into_iter().flatten());
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(name, guess)| self.note(name, guess));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, InferredType)> {
        self.guesses.iter().map(|(name, guess)| (name.as_str(), *self.declared.get(name).unwrap_or(guess)))
    }
}
