//! A folder as the store of files that are committed whole. Each is sealed from its start.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use offtake_core::{OffsetRange, Positions};
use offtake_engine::{Outcome, PositionStore};
use offtake_lake::{Finished, Output};
use offtake_local::disk;

use super::Rolled;
use crate::whole::FileStore;
use crate::writer::Writer;

struct LocalFile {
    file: BufWriter<File>,
    path: PathBuf,
    /// Among the files of the folder's state.
    index: usize,
}

impl LocalFile {
    fn named<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| {
            io::Error::other(format!("cannot write {}: {error}", self.path.display()))
        })
    }
}

impl Write for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes);
        self.named(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.file.flush();
        self.named(flushed)
    }
}

impl Output for LocalFile {
    fn finish(mut self: Box<Self>) -> io::Result<Finished> {
        self.flush()?;
        let file = self.file.get_ref();
        Ok(Finished {
            index: self.index,
            bytes: self
                .named(file.sync_data().and_then(|()| file.metadata()))?
                .len(),
            parts: Vec::new(),
        })
    }
}

impl FileStore for Rolled {
    fn open(&mut self, _positions: &Positions) -> Outcome {
        self.publish()
    }

    fn create(&mut self, folders: &[&str]) -> Outcome<Vec<Box<dyn Output>>> {
        // No tick publishes while a transaction has files.
        if self.uncommitted.is_none() {
            self.publish()?;
        }
        let mut written = self.begin()?;
        let mut outputs = Vec::new();
        for folder in folders {
            let index = self.add_file(&mut written.state, folder, "");
            let hidden = &mut written.state.files[index];
            hidden.sealed = true;
            let path = self.hidden_path(hidden);
            let file = BufWriter::with_capacity(
                32 << 10,
                File::create(&path).map_err(disk::error_at(&path))?,
            );
            outputs.push(Box::new(LocalFile { file, path, index }) as _);
        }
        self.uncommitted = Some(written);
        Ok(outputs)
    }

    fn commit(&mut self, files: Vec<Finished>, ranges: &[OffsetRange]) -> Outcome {
        let mut state = self.begin()?.state;
        // The next call finds no state, and so removes the files of this repeat.
        if state.checkpoint.has_made(ranges) {
            return Ok(());
        }
        for file in files {
            state.files[file.index].length = file.bytes;
        }
        disk::sync_folder(&self.root).map_err(disk::error_at(&self.root))?;
        state.checkpoint.apply(ranges);
        self.save_checkpoint(state)
    }

    fn abort(&mut self) {
        Writer::abort(self);
    }

    fn positions(&mut self) -> &mut dyn PositionStore {
        self
    }

    fn tick(&mut self) -> Outcome {
        Writer::tick(self)
    }

    fn close(&mut self) -> Outcome {
        Writer::close(self)
    }
}
