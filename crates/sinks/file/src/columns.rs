//! The columns that were taken from the records, which later files keep. They are saved, so their
//! fields are a format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use offtake_engine::Outcome;
use offtake_local::disk;
use serde::{Deserialize, Serialize};

/// By family of files.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedColumns {
    #[serde(rename = "columns")]
    pub csv: BTreeMap<String, Vec<String>>,
    /// As JSON, which a build without Parquet keeps all the same.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parquet: BTreeMap<String, serde_json::Value>,
}

/// Keeps [`SavedColumns`] between runs.
pub trait ColumnStore {
    fn columns(&mut self) -> Outcome<SavedColumns>;

    /// Does nothing unless the saved ones are still `old`, since another instance has then chosen.
    fn replace_columns(&mut self, old: &SavedColumns, new: SavedColumns) -> Outcome;
}

/// For a store whose lock keeps other instances out.
pub trait HasColumnsFile {
    fn columns_file(&self) -> PathBuf;
}

impl<T: HasColumnsFile> ColumnStore for T {
    fn columns(&mut self) -> Outcome<SavedColumns> {
        Ok(disk::load(&self.columns_file())?.unwrap_or_default())
    }

    fn replace_columns(&mut self, _old: &SavedColumns, new: SavedColumns) -> Outcome {
        disk::save(&self.columns_file(), &new)
    }
}
