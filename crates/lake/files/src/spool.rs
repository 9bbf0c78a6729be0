//! A file without a name, for rows that wait for their turn to be written.
//!
//! Each piece starts with the place of the one before it in its chain, so memory holds only the
//! last place of each chain, however many pieces there are.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const HEADER_BYTES: usize = 16;

/// Where a piece is. The default is the start of a chain.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Piece {
    start: u64,
    /// With its header.
    length: u64,
}

pub(crate) struct Spool {
    file: BufWriter<File>,
    pub bytes: u64,
}

impl Spool {
    pub fn new(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        Ok(Self {
            file: BufWriter::with_capacity(256 << 10, tempfile::tempfile_in(folder)?),
            bytes: 0,
        })
    }

    pub fn append(&mut self, previous: Piece, bytes: &[u8]) -> io::Result<Piece> {
        self.file.write_all(&previous.start.to_le_bytes())?;
        self.file.write_all(&previous.length.to_le_bytes())?;
        self.file.write_all(bytes)?;
        let piece = Piece {
            start: self.bytes,
            length: (HEADER_BYTES + bytes.len()) as u64,
        };
        self.bytes += piece.length;
        Ok(piece)
    }

    /// Comes before any reading.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }

    /// The pieces up to `last`, oldest first.
    pub fn chain(&self, mut last: Piece) -> io::Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        while last != Piece::default() {
            pieces.push(last);
            let mut header = [[0; 8]; 2];
            let file = self.file.get_ref();
            file.read_exact_at(header.as_flattened_mut(), last.start)?;
            let [start, length] = header.map(u64::from_le_bytes);
            last = Piece { start, length };
        }
        pieces.reverse();
        Ok(pieces)
    }

    pub fn read(&self, piece: Piece) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; piece.length as usize - HEADER_BYTES];
        let file = self.file.get_ref();
        file.read_exact_at(&mut bytes, piece.start + HEADER_BYTES as u64)?;
        Ok(bytes)
    }
}
