use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use offtake_core::{FatalError, OffsetRange};
use offtake_engine::{ConnectorError, Outcome};

use crate::encoder::Lines;
use crate::sink::Writer;

#[derive(Default)]
pub struct Stdout {
    has_header: bool,
}

impl Writer for Stdout {
    fn columns_file(&self) -> Option<PathBuf> {
        None
    }

    fn write(&mut self, lines: &BTreeMap<&str, Vec<&Lines>>, _moves: &[OffsetRange]) -> Outcome {
        let mut out = io::stdout().lock();
        let written = lines.values().flatten().try_for_each(|lines| {
            if !std::mem::replace(&mut self.has_header, true) {
                out.write_all(&lines.header)?;
            }
            out.write_all(&lines.data)
        });
        written.and_then(|()| out.flush()).map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => ConnectorError::OutputClosed,
            // How much went out is not known, so going on would leave a torn line in the middle.
            _ => FatalError::failed(format!("cannot write to stdout: {error}. Mend that and run again")).into(),
        })
    }
}
