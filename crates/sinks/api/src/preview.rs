//! What `preview` shows of a sink.

pub struct PreviewTable {
    pub name: String,
    pub columns: Vec<String>,
    /// The fields that `evolve` would add columns for.
    pub new_columns: Vec<String>,
    pub rows: Vec<PreviewRow>,
}

pub struct PreviewRow {
    /// The record's index in its batch.
    pub record: usize,
    pub is_delete: bool,
    /// For each column: `None` if the row leaves it out, and otherwise its text, if it is not
    /// NULL.
    pub cells: Vec<Option<Option<String>>>,
}
