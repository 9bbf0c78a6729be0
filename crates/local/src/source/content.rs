//! A file's bytes by their offsets, unpacked if its name says that it is compressed.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Gzip,
    Zstd,
}

impl Packing {
    pub fn of(path: &Path) -> Option<Self> {
        endings(path).find_map(|ending| match &*ending {
            "gz" => Some(Self::Gzip),
            "zst" => Some(Self::Zstd),
            _ => None,
        })
    }
}

/// Whether its name says that it is packed in another way.
pub(super) fn cannot_be_unpacked(path: &Path) -> bool {
    endings(path).any(|ending| ["7z", "bz2", "lz4", "xz", "zip"].contains(&&*ending))
}

/// Each counts, since a file may be renamed to `a.gz.done`.
fn endings(path: &Path) -> impl Iterator<Item = String> {
    let name = path.file_name().and_then(|name| name.to_str());
    let parts = name.unwrap_or_default().split('.');
    parts.skip(1).map(str::to_ascii_lowercase)
}

pub(super) struct Content {
    pub file: File,
    pub packing: Option<Packing>,
    /// How much of the file counts.
    limit: u64,
    unpacking: Option<Unpacking>,
}

struct Unpacking {
    reader: Box<dyn Read + Send>,
    /// The latest bytes that it has given, and the offset of their first.
    window: Vec<u8>,
    start: u64,
}

pub(super) struct Block {
    pub bytes: Vec<u8>,
    /// Whether the content ends with it, for now.
    pub is_last: bool,
    /// Whether that is in the middle of compressed data, as while that is being written.
    pub is_cut_short: bool,
}

impl Content {
    pub fn new(file: File, packing: Option<Packing>, limit: u64) -> Self {
        Self {
            file,
            packing,
            limit,
            unpacking: None,
        }
    }

    /// Another reader of the same file, which leaves this one where it is.
    pub fn another(&self) -> io::Result<Self> {
        Ok(Self::new(self.file.try_clone()?, self.packing, u64::MAX))
    }

    /// As it is stored.
    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len().min(self.limit))
    }

    pub fn unpacked_length(&self) -> io::Result<u64> {
        let Some(packing) = self.packing else {
            return self.length();
        };
        let mut unpacking = Unpacking::new(self.file.try_clone()?, packing)?;
        io::copy(&mut unpacking.reader, &mut io::sink())
    }

    /// Frees what unpacking holds. The next read begins at the file's start again.
    pub fn rest(&mut self) {
        self.unpacking = None;
    }

    /// Up to `length` bytes. Compressed ones are quick to read only in their order.
    pub fn read(&mut self, offset: u64, length: usize) -> io::Result<Block> {
        let Some(packing) = self.packing else {
            let available = self.length()?.saturating_sub(offset);
            let mut bytes = vec![0; available.min(length as u64) as usize];
            match self.file.read_exact_at(&mut bytes, offset) {
                // It has just been truncated.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bytes.clear(),
                read => read?,
            }
            return Ok(Block {
                is_last: bytes.len() < length,
                bytes,
                is_cut_short: false,
            });
        };
        let mut unpacking = match self.unpacking.take() {
            Some(unpacking) if unpacking.start <= offset => unpacking,
            _ => Unpacking::new(self.file.try_clone()?, packing)?,
        };
        let is_cut_short = match unpacking.advance(offset, length) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => true,
            Err(error) => {
                return Err(io::Error::other(format!(
                    "{error}. Replace it, or rename it if it is not compressed"
                )));
            }
            Ok(()) => false,
        };
        let bytes = unpacking.window[..unpacking.window.len().min(length)].to_vec();
        self.unpacking = Some(unpacking).filter(|_| !is_cut_short);
        Ok(Block {
            is_last: bytes.len() < length,
            bytes,
            is_cut_short,
        })
    }
}

/// Reads a file without moving the place that its other readers share.
struct FromStart(File, u64);

impl Read for FromStart {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read_at(buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}

impl Unpacking {
    fn new(file: File, packing: Packing) -> io::Result<Self> {
        let file = FromStart(file, 0);
        Ok(Self {
            reader: match packing {
                Packing::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
                Packing::Zstd => Box::new(zstd::Decoder::new(file)?),
            },
            window: Vec::new(),
            start: 0,
        })
    }

    /// Has the window start at `offset`, and hold `length` bytes if there are so many.
    fn advance(&mut self, offset: u64, length: usize) -> io::Result<()> {
        let held = (offset - self.start).min(self.window.len() as u64);
        self.window.drain(..held as usize);
        let unread = offset - self.start - held;
        self.start = offset;
        io::copy(&mut self.reader.by_ref().take(unread), &mut io::sink())?;
        let lacking = length.saturating_sub(self.window.len()) as u64;
        self.reader
            .by_ref()
            .take(lacking)
            .read_to_end(&mut self.window)
            .map(drop)
    }
}
