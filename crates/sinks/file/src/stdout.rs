//! Lines on standard output, which keeps no positions and can take nothing back.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};

use offtake_core::{FatalError, OffsetRange};
use offtake_engine::{ConnectorError, Outcome};

use crate::columns::{ColumnStore, SavedColumns};
use crate::encoder::Lines;
use crate::writer::Writer;

#[derive(Default)]
pub struct Stdout {
    has_header: bool,
    /// They last as long as the run.
    columns: SavedColumns,
}

impl Stdout {
    fn print(&mut self, lines: &BTreeMap<&str, Vec<&Lines>>) -> io::Result<()> {
        let mut out = io::stdout().lock();
        for lines in lines.values().flatten() {
            if !self.has_header {
                self.has_header = true;
                out.write_all(&lines.header)?;
            }
            out.write_all(&lines.data)?;
        }
        out.flush()
    }
}

impl ColumnStore for Stdout {
    fn columns(&mut self) -> Outcome<SavedColumns> {
        Ok(self.columns.clone())
    }

    fn replace_columns(&mut self, _old: &SavedColumns, new: SavedColumns) -> Outcome {
        self.columns = new;
        Ok(())
    }
}

impl Writer for Stdout {
    fn write(&mut self, lines: &BTreeMap<&str, Vec<&Lines>>, _ranges: &[OffsetRange]) -> Outcome {
        self.print(lines).map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => ConnectorError::OutputClosed,
            // How much went out is not known, so going on would leave a torn line in the middle.
            _ => FatalError::failed(format!(
                "cannot write to stdout: {error}. Mend that and run again"
            ))
            .into(),
        })
    }
}
