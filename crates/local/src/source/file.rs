//! Reads whole records from one open file, and notices when it is no longer what was read.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use offtake_core::text::printable;
use offtake_core::{Batch, LastLine};
use offtake_engine::{PollLimit, SourceFile};

use super::content::{Block, Content, Packing};
use super::layout::{Layout, Syntax, Text};
use super::position::{CHECKSUM_BYTES, Checksum, FilePosition, Head, Inode, push_record};

const MAX_RECORD_BYTES: usize = 16 << 20;
/// How much is read at once: at first, and for what does not end within that.
const BLOCK_SIZES: [usize; 3] = [128 << 10, 1 << 20, MAX_RECORD_BYTES + 2];

const OPEN_QUOTE: &str = "a quote in the next row is never closed. Mend that row";
const CARRIAGE_RETURNS: &str = "its lines end in a carriage return (CR) alone. Save it with line \
                                feeds, or set `source.last_line: read` to take it as one line";

#[derive(PartialEq)]
pub(super) enum FileRead {
    Records,
    /// There is no whole record yet.
    Nothing,
    /// The file was truncated or written anew.
    Rewritten,
    /// A last line that was read without its line break has turned out to be longer.
    LineGrew,
}

/// What a read goes by, besides the file.
#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub syntax: &'a Syntax,
    /// What holds for this file now.
    pub last_line: LastLine,
    /// Whether the run ends with what is there.
    pub until_end: bool,
    /// Whether the rest of a line that has grown is passed over.
    pub skips_growth: bool,
}

pub(super) struct TailedFile {
    /// Where it was last seen.
    pub path: PathBuf,
    pub inode: Inode,
    /// Whether nothing more is to be written to it.
    pub is_rotated: bool,
    /// The offset of the next byte to read.
    pub next: u64,
    pub content: Content,
    /// Since when, and why, the next record has seemed to have no end.
    pub stall: Option<(Instant, &'static str)>,
    is_left_alone: bool,
    slot: u32,
    head: Head,
    checksum: Option<Checksum>,
    layout: Option<Layout>,
    idle: Option<Idle>,
}

/// How things stood when the file last had no record to give.
#[derive(Clone, Copy)]
struct Idle {
    length: u64,
    last_line: LastLine,
    /// Whether something is left that has no line break.
    has_rest: bool,
}

fn too_long(offset: u64, syntax: &Syntax) -> io::Error {
    let quote = syntax
        .csv
        .as_ref()
        .map_or("", |_| ", and that each quote is closed");
    io::Error::other(format!(
        "the line at byte {offset} is longer than the limit of 16 MiB. Check that lines end in a \
         line feed{quote}"
    ))
}

impl TailedFile {
    /// No more than `limit` of it is read.
    pub fn new(path: PathBuf, inode: Inode, file: File, limit: u64) -> Self {
        Self {
            content: Content::new(file, Packing::of(&path), limit),
            path,
            inode,
            is_rotated: false,
            next: 0,
            stall: None,
            is_left_alone: false,
            slot: 0,
            head: Head::default(),
            checksum: None,
            layout: None,
            idle: None,
        }
    }

    pub fn shown(&self) -> String {
        printable(&self.path.display().to_string())
    }

    pub fn start(&mut self, slot: u32, position: &FilePosition) {
        self.slot = slot;
        if self.is_at(position) {
            return;
        }
        if self.was_read_packed(position) {
            tracing::warn!(
                "{} has been read without being unpacked, and is left alone. To have it read, replace \
                 it by a copy of itself",
                self.shown()
            );
            self.is_left_alone = true;
        }
        (self.next, self.checksum) = (position.offset, position.checksum);
        (self.layout, self.idle, self.stall) = (None, None, None);
    }

    /// Whether `position` is in its compressed bytes, which the first release has taken for lines.
    pub fn was_read_packed(&self, position: &FilePosition) -> bool {
        let is_held = |file| position.is_held_by(&mut Content::new(file, None, u64::MAX));
        self.content.packing.is_some()
            && position.checksum.is_some()
            && self.content.file.try_clone().is_ok_and(is_held)
    }

    /// Whether what has been read of it started so, whatever it holds now.
    pub fn has_started_with(&self, head: &[u8]) -> bool {
        self.head.bytes.starts_with(head)
    }

    fn is_at(&self, position: &FilePosition) -> bool {
        position.checksum.is_some()
            && (position.offset, position.checksum) == (self.next, self.checksum)
    }

    pub fn modified(&self) -> io::Result<SystemTime> {
        self.content.file.metadata()?.modified()
    }

    fn idle(&self) -> Option<Idle> {
        self.idle
            .filter(|idle| Some(idle.length) == self.content.length().ok())
    }

    pub fn is_read_to_end(&self) -> bool {
        self.is_left_alone || self.idle().is_some_and(|idle| !idle.has_rest)
    }

    /// Whether all that is left of it lacks a line break.
    pub fn awaits_line_break(&self) -> bool {
        self.idle().is_some_and(|idle| idle.has_rest)
    }

    /// Whether a run that is to end has nothing to read past `offset`.
    pub fn ends_at(&self, offset: u64) -> bool {
        match self.content.packing {
            Some(_) => self.is_read_to_end() && offset >= self.next,
            None => self.content.length().is_ok_and(|length| offset >= length),
        }
    }

    /// In bytes. All of a compressed file counts until it is read.
    pub fn unread(&self) -> u64 {
        let length = self
            .content
            .file
            .metadata()
            .map_or(0, |metadata| metadata.len());
        match self.content.packing {
            Some(_) if self.is_read_to_end() => 0,
            Some(_) => length,
            None => length.saturating_sub(self.next),
        }
    }

    /// For the status page.
    pub fn as_seen(&self) -> Option<SourceFile> {
        let metadata = self.content.file.metadata().ok()?;
        Some(SourceFile {
            path: self.path.clone(),
            inode: metadata.ino(),
            length: metadata.len(),
            packed_bytes_left: self.content.packing.map(|_| self.unread()),
        })
    }

    /// Whether the bytes before `position` are still those that were read.
    pub fn still_holds(&self, position: &FilePosition) -> bool {
        // Looking would unpack all of it again.
        let is_unchanged =
            self.content.packing.is_some() && self.is_at(position) && self.idle().is_some();
        is_unchanged
            || self
                .content
                .another()
                .is_ok_and(|mut content| position.is_held_by(&mut content))
    }

    /// Where its last whole record ends.
    pub fn last_record_end(&mut self, syntax: &Syntax) -> io::Result<FilePosition> {
        let rules = Rules {
            syntax,
            last_line: if self.content.packing.is_some() {
                LastLine::Read
            } else {
                LastLine::Wait
            },
            until_end: false,
            skips_growth: false,
        };
        (self.next, self.checksum, self.idle) = (0, None, None);
        // Only in CSV does a line break not show by itself that a record ends.
        if syntax.csv.is_none() && self.content.packing.is_none() {
            self.next = self
                .content
                .length()?
                .saturating_sub(MAX_RECORD_BYTES as u64)
                & !1;
        }
        let limit = PollLimit {
            records: usize::MAX,
            bytes: usize::MAX,
        };
        while self.read(&mut Batch::default(), limit, rules)? == FileRead::Records {}
        self.idle = None;
        Ok(FilePosition {
            inode: self.inode.clone(),
            offset: self.next,
            checksum: self.checksum,
        })
    }

    pub fn read(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        rules: Rules<'_>,
    ) -> io::Result<FileRead> {
        if self
            .idle()
            .is_some_and(|idle| !idle.has_rest || idle.last_line == rules.last_line)
            || self.is_left_alone
        {
            return Ok(FileRead::Nothing);
        }
        let mut idle = Idle {
            length: self.content.length()?,
            last_line: rules.last_line,
            has_rest: false,
        };
        let layout = match self.layout.take() {
            // Without a checksum, nothing shows that the header has been written anew.
            Some(layout) if self.checksum.is_some() => Some(layout),
            _ => self.read_layout(rules, &mut idle)?,
        };
        let read = match &layout {
            Some(layout) => self.read_records(layout, batch, limit, rules, &mut idle),
            None if self.next > idle.length && self.content.packing.is_none() => {
                Ok(FileRead::Rewritten)
            }
            None => Ok(FileRead::Nothing),
        };
        self.layout = layout;
        self.idle = matches!(read, Ok(FileRead::Nothing)).then_some(idle);
        if self.idle.is_some() {
            self.content.rest();
        }
        read
    }

    fn read_layout(&mut self, rules: Rules<'_>, idle: &mut Idle) -> io::Result<Option<Layout>> {
        for size in BLOCK_SIZES {
            let head = self.content.read(0, size)?;
            let is_whole = head.is_last && !head.is_cut_short && rules.last_line != LastLine::Wait;
            let layout =
                Layout::of(&head.bytes, is_whole, rules.syntax).map_err(io::Error::other)?;
            if layout.is_none() {
                check_complete(&head, rules)?;
            }
            if layout.is_some() || head.is_last {
                self.head = Head::before(self.next, &head.bytes);
                idle.has_rest =
                    layout.is_none() && !is_whole && !head.bytes.is_empty() && !head.is_cut_short;
                return Ok(layout.filter(|_| !head.bytes.is_empty()));
            }
        }
        Err(too_long(0, rules.syntax))
    }

    fn read_records(
        &mut self,
        layout: &Layout,
        batch: &mut Batch,
        limit: PollLimit,
        rules: Rules<'_>,
        idle: &mut Idle,
    ) -> io::Result<FileRead> {
        // Only a position from before UTF-16 was understood lies within a code unit.
        let first = self
            .next
            .max(layout.body_start)
            .next_multiple_of(layout.unit() as u64);
        let (csv, was_at) = (rules.syntax.csv.as_ref(), self.next);
        // The bytes that the checksum covers are read again, in the same call as the new ones.
        let start = was_at.saturating_sub(CHECKSUM_BYTES as u64);
        let lead = (first - start) as usize;
        for size in BLOCK_SIZES {
            let block = self.content.read(start, lead + size)?;
            let Some(before) = block.bytes.get(..(was_at - start) as usize) else {
                return Ok(FileRead::Rewritten);
            };
            let is_right = |checksum: Checksum| checksum.is_of(&self.head, before);
            let is_open = self
                .checksum
                .map(Checksum::of_open_line)
                .is_some_and(is_right);
            if !is_open && !self.checksum.is_none_or(is_right) {
                return Ok(FileRead::Rewritten);
            }
            let text = layout.text(block.bytes.get(lead..).unwrap_or_default());
            let length = block.bytes.len().saturating_sub(lead);
            if is_open && !rules.skips_growth && has_grown(&text, length, csv.is_some()) {
                return Ok(FileRead::LineGrew);
            }
            let mut from = 0;
            let mut push = |file: &mut Self, record: &[u8], end: usize, is_open: bool| {
                let end = lead + end;
                file.head.extend(start, &block.bytes[..end]);
                let before = &block.bytes[end.saturating_sub(CHECKSUM_BYTES)..end];
                let checksum = Checksum::of(&file.head, before);
                let checksum = if is_open {
                    checksum.of_open_line()
                } else {
                    checksum
                };
                (file.next, file.checksum) = (start + end as u64, Some(checksum));
                push_record(
                    batch,
                    file.slot,
                    record,
                    layout.header_for_rows(),
                    file.next,
                    checksum,
                );
                limit.is_filled_by(batch)
            };
            if is_open && let Some(end) = text.record_end(0, None) {
                if has_grown(&text, length, csv.is_some()) {
                    tracing::warn!(
                        "passing over the rest of a line of {} that has grown since it was read",
                        self.shown()
                    );
                }
                push(self, &[], end, false);
                from = end;
            }
            while let Some(end) = text.record_end(from, csv) {
                let record = text.record(from, end, csv.is_some());
                let record = match layout.unless_header(&record, csv) {
                    Ok(record) => record,
                    // The records before it go first.
                    Err(_) if from > 0 => break,
                    Err(why) => return Err(io::Error::other(format!("at byte {first}, {why}"))),
                };
                let is_full = push(self, record, end, false);
                from = end;
                if is_full {
                    break;
                }
            }
            if from > 0 {
                self.stall = None;
                return Ok(FileRead::Records);
            } else if !block.is_last {
                continue;
            }
            check_complete(&block, rules)?;
            let rest = text.record(0, length, csv.is_some());
            let has_rest = !rest.trim_ascii().is_empty() && !is_open && !block.is_cut_short;
            let cause = match csv {
                Some(_) => text.has_inner_break().then_some(OPEN_QUOTE),
                None => (first == layout.body_start && text.has_inner_break())
                    .then_some(CARRIAGE_RETURNS),
            };
            if has_rest && reads_last_line(&rest, rules, cause)? {
                push(
                    self,
                    layout.unless_header(&rest, csv).unwrap_or_default(),
                    length,
                    true,
                );
                self.stall = None;
                return Ok(FileRead::Records);
            }
            let since = self.stall.map_or_else(Instant::now, |(since, _)| since);
            self.stall = cause.filter(|_| has_rest).map(|cause| (since, cause));
            idle.has_rest = has_rest;
            return Ok(FileRead::Nothing);
        }
        Err(too_long(first, rules.syntax))
    }
}

/// Whether more than a line break follows a line that was read without one.
fn has_grown(text: &Text<'_>, length: usize, is_csv: bool) -> bool {
    let end = text.record_end(0, None).unwrap_or(length);
    !text.record(0, end, is_csv).is_empty()
}

/// `block` has no further record.
fn check_complete(block: &Block, rules: Rules<'_>) -> io::Result<()> {
    if block.is_cut_short && rules.until_end {
        return Err(io::Error::other(
            "its compressed data ends early. Run again when it is complete, or replace it",
        ));
    }
    Ok(())
}

/// `line` has no line break at its end. `cause` says why, if that seems to be a mistake.
fn reads_last_line(line: &[u8], rules: Rules<'_>, cause: Option<&str>) -> io::Result<bool> {
    match rules.last_line {
        LastLine::Read => Ok(true),
        LastLine::Wait => Ok(false),
        LastLine::Auto if rules.syntax.is_row(line) => Ok(true),
        LastLine::Auto => cause.map_or(Ok(false), |cause| Err(io::Error::other(cause))),
    }
}
