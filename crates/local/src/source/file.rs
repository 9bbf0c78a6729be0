//! Reads whole lines from one open file, and notices when it is no longer what was read.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use offtake_core::Batch;
use offtake_engine::PollLimit;

use super::position::{CHECKSUM_BYTES, Checksum, FilePosition, Inode, push_line};

const MAX_LINE_BYTES: usize = 16 << 20;
const BLOCK_BYTES: usize = 128 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) enum FileRead {
    Lines,
    /// There is no whole line yet.
    Nothing,
    /// The file was truncated or written anew.
    Rewritten,
}

pub(super) struct TailedFile {
    /// Where it was last seen.
    pub path: PathBuf,
    pub inode: Inode,
    /// Where `--until-end` stops.
    pub end: u64,
    /// The offset of the next byte to read.
    pub next: u64,
    file: File,
    slot: u32,
    checksum: Option<Checksum>,
    /// How long the file was when it last had no whole line to give.
    eof_at: Option<u64>,
}

impl TailedFile {
    pub fn new(path: PathBuf, inode: Inode, file: File, end: u64) -> Self {
        Self {
            path,
            inode,
            end,
            next: 0,
            file,
            slot: 0,
            checksum: None,
            eof_at: None,
        }
    }

    pub fn start(&mut self, slot: u32, position: &FilePosition) {
        self.slot = slot;
        self.next = position.offset;
        self.checksum = position.checksum;
        self.eof_at = None;
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn modified(&self) -> io::Result<SystemTime> {
        self.file.metadata()?.modified()
    }

    pub fn is_read_to_end(&self) -> bool {
        self.eof_at == self.length().ok()
    }

    /// Whether the bytes before `position` are still those that were read.
    pub fn still_holds(&self, position: &FilePosition) -> bool {
        let mut before = vec![0; CHECKSUM_BYTES.min(position.offset as usize)];
        let start = position.offset - before.len() as u64;
        let Ok(()) = self.file.read_exact_at(&mut before, start) else {
            return false;
        };
        position
            .checksum
            .is_none_or(|expected| Checksum::of(&before) == expected)
    }

    /// The offset after the last whole line.
    pub fn last_line_end(&self) -> io::Result<u64> {
        let length = self.length()?;
        let mut tail = vec![0; MAX_LINE_BYTES.min(length as usize)];
        let start = length - tail.len() as u64;
        self.file.read_exact_at(&mut tail, start)?;
        Ok(start + memchr::memrchr(b'\n', &tail).map_or(0, |at| at as u64 + 1))
    }

    pub fn read(&mut self, batch: &mut Batch, limit: PollLimit) -> io::Result<FileRead> {
        let length = self.length()?.min(self.end);
        if self.eof_at == Some(length) {
            return Ok(FileRead::Nothing);
        }
        // The bytes that the checksum covers are read again, in the same call as the new ones.
        let lead = CHECKSUM_BYTES.min(self.next as usize);
        let start = self.next - lead as u64;
        let bytes = match self.read_block(lead, length.saturating_sub(self.next) as usize) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Ok(FileRead::Rewritten);
            }
            result => result?,
        };
        if self
            .checksum
            .is_some_and(|expected| Checksum::of(&bytes[..lead]) != expected)
        {
            return Ok(FileRead::Rewritten);
        }
        let mut from = lead;
        for end in memchr::memchr_iter(b'\n', &bytes[lead..]).map(|at| lead + at + 1) {
            let mut line = &bytes[from..end - 1];
            line = line.strip_suffix(b"\r").unwrap_or(line);
            if self.next == 0 {
                line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            }
            let checksum = Checksum::of(&bytes[end.saturating_sub(CHECKSUM_BYTES)..end]);
            from = end;
            self.next = start + end as u64;
            self.checksum = Some(checksum);
            push_line(batch, self.slot, line, self.next, checksum);
            if limit.is_filled_by(batch) {
                break;
            }
        }
        self.eof_at = (from == lead).then_some(length);
        Ok(if from == lead {
            FileRead::Nothing
        } else {
            FileRead::Lines
        })
    }

    /// The `lead` bytes before `next`, and enough of the `available` ones after it to hold a whole
    /// line if there is one.
    fn read_block(&self, lead: usize, available: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for size in [BLOCK_BYTES, MAX_LINE_BYTES + 1] {
            bytes.resize(lead + available.min(size), 0);
            self.file
                .read_exact_at(&mut bytes, self.next - lead as u64)?;
            if bytes[lead..].contains(&b'\n') || available <= size {
                return Ok(bytes);
            }
        }
        Err(io::Error::other(format!(
            "the line at byte {} is longer than the limit of 16 MiB",
            self.next
        )))
    }
}
