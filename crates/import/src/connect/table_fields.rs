//! Renames, drops and additions as a table's own keys. Those cost nothing, while a step reads and
//! writes each record once more.

use offtake_core::spelling::same_ignoring_case;

use super::chain::{Action, Condition, Source, Step, Unwrap, map_of};
use crate::document::Map;

/// The lists go by the record's own names, and the methods by those that fields have come to.
#[derive(Clone, Default)]
pub struct TableFields {
    renames: Vec<(String, String)>,
    excluded: Vec<String>,
    included: Option<Vec<String>>,
    pub columns: Vec<(String, Source)>,
    /// If the first step is one that `cdc` stands in for.
    pub unwrap: Option<Unwrap>,
}

impl TableFields {
    /// `None` if any of them has to be a step.
    pub fn of_steps(steps: &[Step]) -> Option<Self> {
        let mut fields = Self::default();
        for (index, step) in steps.iter().enumerate() {
            if !matches!(step.condition, Condition::Always) {
                return None;
            }
            match &step.action {
                Action::Rename(renames) => fields.rename(renames)?,
                Action::Drop(names) => fields.drop(names),
                Action::Keep(names) => fields.keep(names),
                Action::Add(added) if added.iter().any(|(_, source)| source.is_field()) => {
                    return None;
                }
                Action::Add(added) => added
                    .iter()
                    .for_each(|(name, it)| fields.add(name, it.clone())),
                Action::Unwrap(unwrap) if index == 0 && !unwrap.rewrites() => {
                    for (name, path) in &unwrap.fields {
                        fields.add(name, Source::From(format!("$event{path}")));
                    }
                    fields.unwrap = Some(unwrap.clone());
                }
                _ => return None,
            }
        }
        // An empty `include` would be all fields.
        Some(fields).filter(|fields| !fields.is_without_fields() && !fields.has_lookalikes())
    }

    /// A table's lists go by a name in any case, and Connect's by the exact one.
    fn has_lookalikes(&self) -> bool {
        let renamed = self.renames.iter().flat_map(|(old, new)| [old, new]);
        let mut kept = renamed.chain(self.included.iter().flatten());
        kept.any(|name| (self.excluded.iter()).any(|it| it != name && same_ignoring_case(it, name)))
    }

    pub fn is_without_fields(&self) -> bool {
        self.included.as_ref().is_some_and(Vec::is_empty)
    }

    fn is_column(&self, name: &str) -> bool {
        self.columns.iter().any(|(column, _)| column == name)
    }

    /// The record's own names of the fields that may have come to this one, and are still there.
    fn origins(&self, name: &str) -> Vec<String> {
        let renamed = self.renames.iter().filter(|(_, new)| new == name);
        let is_own = self.renames.iter().all(|(old, _)| old != name) && !self.is_column(name);
        let origins = renamed.map(|(old, _)| old.clone());
        let origins = origins.chain(is_own.then(|| name.to_owned()));
        origins.filter(|origin| self.is_kept(origin)).collect()
    }

    fn is_kept(&self, own: &String) -> bool {
        !self.excluded.contains(own) && self.included.as_ref().is_none_or(|it| it.contains(own))
    }

    /// All at once, so that two fields can swap names. `None` if two would get one name.
    fn rename(&mut self, renames: &[(String, String)]) -> Option<()> {
        let moved = |(old, new): &(String, String)| {
            let origins = self.origins(old).into_iter();
            origins
                .map(|origin| (origin, new.clone()))
                .collect::<Vec<_>>()
        };
        let moved: Vec<_> = renames.iter().flat_map(moved).collect();
        self.renames
            .retain(|(old, _)| moved.iter().all(|(origin, _)| origin != old));
        for (origin, new) in moved.into_iter().filter(|(origin, new)| origin != new) {
            if self.renames.iter().any(|(_, taken)| *taken == new) {
                return None;
            }
            self.renames.push((origin, new));
        }
        for (column, _) in &mut self.columns {
            if let Some((_, new)) = renames.iter().find(|(old, _)| old == column) {
                column.clone_from(new);
            }
        }
        Some(())
    }

    pub fn drop(&mut self, names: &[String]) {
        let origins: Vec<_> = names.iter().flat_map(|name| self.origins(name)).collect();
        self.renames.retain(|(old, _)| !origins.contains(old));
        self.excluded.extend(origins);
        self.columns.retain(|(name, _)| !names.contains(name));
    }

    pub fn keep(&mut self, names: &[String]) {
        let origins: Vec<_> = names.iter().flat_map(|name| self.origins(name)).collect();
        self.renames.retain(|(old, _)| origins.contains(old));
        self.included = Some(origins);
        self.columns.retain(|(name, _)| names.contains(name));
    }

    pub fn add(&mut self, name: &str, source: Source) {
        self.columns.retain(|(known, _)| known != name);
        self.columns.push((name.to_owned(), source));
    }

    /// Whether a column of this name gets the field of that name.
    pub fn stores(&self, name: &str) -> bool {
        !self.origins(name).is_empty() || self.is_column(name)
    }

    /// `spelt` gives a column's name.
    pub fn into_keys(self, spelt: impl Fn(&str) -> String) -> Map {
        let columns = self
            .columns
            .into_iter()
            .map(|(name, source)| (spelt(&name), source));
        Map::default()
            .with_some("rename", map_of(self.renames).non_empty())
            .with_some("include", self.included)
            .with_some(
                "exclude",
                Some(self.excluded).filter(|names| !names.is_empty()),
            )
            .with_some("columns", map_of(columns).non_empty())
    }
}

impl Source {
    fn is_field(&self) -> bool {
        matches!(self, Self::From(path) if path.starts_with('.'))
    }
}

impl Unwrap {
    fn rewrites(&self) -> bool {
        self.deletes == offtake_core::UnwrappedDelete::Rewrite
    }
}

#[cfg(test)]
impl TableFields {
    /// The columns that a table fills from a record in which each field holds its own name.
    pub fn row_of(&self, record: &[String]) -> Vec<(String, String)> {
        let stored = |field: &String| {
            let rename = self.renames.iter().find(|(old, _)| old == field);
            let name = rename.map_or(field, |(_, new)| new);
            self.is_kept(field).then(|| (name.clone(), field.clone()))
        };
        let added = self
            .columns
            .iter()
            .map(|(name, _)| (name.clone(), "added".to_owned()));
        let mut row: Vec<_> = record.iter().filter_map(stored).chain(added).collect();
        row.sort();
        row
    }
}
