//! What `explode` adds to a mapping.

use offtake_core::{ColumnSource, Step};

use super::Mapping;

pub(crate) struct Explosion {
    pub path: Vec<Step>,
    /// The places that are wanted in the record itself.
    pub paths: Mapping,
    /// The node of `path` among those.
    pub list: usize,
}

/// The key columns whose values the rows of one record share.
#[derive(Default)]
pub struct ParentKey {
    pub columns: Vec<usize>,
    /// Or else those of `columns` count that a record gives, and that no element of it changes.
    pub is_declared: bool,
    /// How many columns the table's key has.
    pub whole_length: usize,
}

impl Explosion {
    pub fn new(path: &[Step]) -> Box<Self> {
        let mut paths = Mapping::of_paths();
        Box::new(Self {
            list: paths.add_path(path),
            path: path.to_vec(),
            paths,
        })
    }

    /// The field that an element stands as if it is no object.
    pub fn scalar_name(&self) -> &str {
        match self.path.last() {
            Some(Step::Field(name)) => name,
            _ => "value",
        }
    }

    pub fn shown(&self) -> String {
        ColumnSource::Path(self.path.clone()).to_string()
    }
}

impl Mapping {
    /// Has each exploded record end with a [`Change::Replace`](crate::Change::Replace).
    pub fn replace_rows_by(&mut self, mut key: ParentKey) {
        // A field that another column takes by `$record` is the element's in this one.
        let is_hidden = |column: &usize| match self.source(*column) {
            ColumnSource::Path(steps) => {
                let mut sources = self.columns.iter().map(|column| &column.source);
                sources.any(|source| matches!(source, ColumnSource::Record(own) if own == steps))
            }
            source => *source == ColumnSource::Index,
        };
        if !key.is_declared {
            key.columns.retain(|column| !is_hidden(column));
        }
        self.parent_key = Some(key);
    }

    pub(crate) fn declares_parent_key(&self) -> bool {
        self.parent_key.as_ref().is_some_and(|key| key.is_declared)
    }

    /// The column that a record's key fills if it has no fields.
    pub(crate) fn only_parent_column(&self) -> Option<usize> {
        match self.parent_key.as_ref()?.columns[..] {
            [column] => Some(column),
            _ => None,
        }
    }
}
