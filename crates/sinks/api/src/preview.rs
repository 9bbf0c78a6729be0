//! What `preview` shows of a sink.

/// What a sink writes to. A file's lines and a topic's records are shown as rows too.
#[derive(Clone, Copy, Debug, Default)]
pub enum PreviewKind {
    #[default]
    Table,
    Text,
    Topic,
}

#[derive(Default)]
pub struct PreviewTable {
    pub kind: PreviewKind,
    pub name: String,
    /// The first line of a CSV file.
    pub header: Option<String>,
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

impl PreviewRow {
    /// Bytes that are not UTF-8 are shown as `\xNN`.
    pub fn of_bytes(record: usize, cells: &[Option<&[u8]>]) -> Self {
        let text = |bytes: &[u8]| {
            let chunks = bytes.utf8_chunks();
            chunks
                .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
                .collect()
        };
        Self {
            record,
            is_delete: false,
            cells: cells.iter().map(|cell| Some(cell.map(text))).collect(),
        }
    }
}
