//! Finds fixed places in JSON that is already in memory, in one pass and by their exact names.

use offtake_core::Step;

use crate::error::FormatError;
use crate::extract::{Extractor, Place};
use crate::{Mapping, Value};

/// The paths that are wanted, compiled once for all workers.
pub struct Paths {
    mapping: Mapping,
    /// By path.
    nodes: Vec<usize>,
}

impl Paths {
    pub fn new(paths: &[Vec<Step>]) -> Self {
        let mut mapping = Mapping::of_paths();
        let nodes = paths.iter().map(|steps| mapping.add_path(steps)).collect();
        Self { mapping, nodes }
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
            extractor: Extractor::new(&paths.mapping),
        }
    }

    pub fn read(&mut self, json: &str) -> Result<(), Box<FormatError>> {
        if self.paths.nodes.is_empty() {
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
        self.extractor
            .value(&Place::of(Value::Json(json)), self.paths.nodes[path])
    }
}
