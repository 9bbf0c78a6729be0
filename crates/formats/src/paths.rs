//! Finds fixed places in JSON that is already in memory, in one pass and by their exact names.

use offtake_core::{
    ColumnRule, ColumnSource, Decoding, Format, OnTombstone, OnUnknownField, RowSettings, Step,
};

use crate::error::FormatError;
use crate::extract::Extractor;
use crate::mapping::ColumnInput;
use crate::{Mapping, Value};

/// The paths that are wanted, compiled once for all workers.
pub struct Paths(Mapping);

impl Paths {
    pub fn new(paths: &[Vec<Step>]) -> Self {
        let rule = |steps: &Vec<Step>| ColumnRule {
            source: ColumnSource::Path(steps.clone()),
            ..ColumnRule::by_name("")
        };
        let settings = RowSettings {
            format: Some(Format::Json),
            decoding: Decoding::default(),
            columns: paths.iter().map(rule).collect(),
            on_unknown_field: OnUnknownField::Ignore,
            on_tombstone: OnTombstone::Skip,
        };
        let mut mapping = Mapping::of_rules(&settings, "");
        mapping.drops_fields = false;
        Self(mapping)
    }
}

/// One worker's state for finding [`Paths`].
pub struct Picker<'p> {
    paths: &'p Paths,
    extractor: Extractor<'p>,
}

impl<'p> Picker<'p> {
    pub fn new(paths: &'p Paths) -> Self {
        Self {
            paths,
            extractor: Extractor::new(&paths.0),
        }
    }

    pub fn read(&mut self, json: &str) -> Result<(), Box<FormatError>> {
        if self.paths.0.columns.is_empty() {
            Ok(())
        } else {
            self.extractor.extract(json)
        }
    }

    /// Makes every value absent.
    pub fn clear(&mut self) {
        self.extractor.clear();
    }

    /// The value at the path of this index, in the `json` that was read last.
    #[inline(always)]
    pub fn get<'a>(&'a self, json: &'a str, path: usize) -> Option<Value<'a>> {
        let ColumnInput::Node(node) = self.paths.0.columns[path].input else {
            return None;
        };
        self.extractor.value(json, node)
    }
}
