//! Adds lines to the hidden files, and starts a new one where one is full.

use std::fs::File;
use std::io::{self, Write};

use rustix::fs::{Advice, fadvise};

use super::{FolderState, HiddenFile, Rolled, Uncommitted};
use crate::encoder::Lines;

/// How many files may stay open until their commit syncs them.
const MAX_UNSYNCED: usize = 16;

impl Rolled {
    pub(super) fn append(
        &self,
        written: &mut Uncommitted,
        folder: &str,
        lines: &[&Lines],
    ) -> io::Result<()> {
        let mut open: Option<(u64, File)> = None;
        for lines in lines {
            let header = String::from_utf8_lossy(&lines.header);
            let mut start = 0;
            while start < lines.ends.len() {
                let index = self.current_file(&mut written.state, folder, &header);
                let file = &mut written.state.files[index];
                let mut out = match open.take() {
                    Some((_, out)) => out,
                    None if file.length == 0 => File::create(self.hidden_path(file))?,
                    None => File::options().append(true).open(self.hidden_path(file))?,
                };
                let header = if file.length == 0 {
                    &lines.header[..]
                } else {
                    &[]
                };
                let free_bytes = self
                    .roll
                    .bytes
                    .saturating_sub(file.length + header.len() as u64);
                let (count, data) = lines.fitting(start, free_bytes, file.length == 0);
                out.write_all(header)?;
                out.write_all(data)?;
                file.length += (header.len() + data.len()) as u64;
                start += count;
                file.sealed = start < lines.ends.len() || file.length >= self.roll.bytes;
                let number = file.number;
                if file.sealed {
                    self.set_aside(written, number, out)?;
                } else {
                    open = Some((number, out));
                }
            }
        }
        open.map_or(Ok(()), |(number, out)| self.set_aside(written, number, out))
    }

    /// For a file that this write is done with.
    fn set_aside(&self, written: &mut Uncommitted, number: u64, file: File) -> io::Result<()> {
        if !self.more_follows || written.unsynced.len() >= MAX_UNSYNCED {
            return file.sync_data();
        }
        // The disk then works while the next batch is written. It is only advice.
        let _ = fadvise(&file, 0, None, Advice::DontNeed);
        written.unsynced.insert(number, file);
        Ok(())
    }

    /// The index of the file that takes a folder's next lines, which may be a new one.
    fn current_file(&self, state: &mut FolderState, folder: &str, header: &str) -> usize {
        match state
            .files
            .iter()
            .position(|file| !file.sealed && file.folder == folder)
        {
            Some(index)
                if state.files[index].header == header
                    && state.files[index].extension == self.extension =>
            {
                return index;
            }
            Some(index) => state.files[index].sealed = true,
            None => {}
        }
        self.add_file(state, folder, header)
    }

    /// Returns its index.
    pub(super) fn add_file(&self, state: &mut FolderState, folder: &str, header: &str) -> usize {
        state.last_number += 1;
        let (folder, extension, header) =
            (folder.to_owned(), self.extension.clone(), header.to_owned());
        state.files.push(HiddenFile {
            number: state.last_number,
            folder,
            extension,
            header,
            length: 0,
            opened_at_ms: self.clock.unix_ms(),
            sealed: false,
        });
        state.files.len() - 1
    }
}
