//! Reads records from the files that match a glob, following growth and rotation.
//!
//! A file is a partition, numbered by its inode and birth time, so a rename does not change it.

mod content;
mod file;
mod header;
mod layout;
mod position;
mod rotation;
#[cfg(test)]
mod tests;
mod whole;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use file::{FileRead, Rules, TailedFile};
use layout::Syntax;
use offtake_core::text::printable;
use offtake_core::{
    Batch, FatalError, FileSourceSettings, Format, FormatOptions, LastLine, OnGap, Partition,
    Position, Positions, Start,
};
use offtake_engine::start::PartitionLog;
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source, Status};
use position::{FilePosition, Inode};
pub use whole::{SplitFile, split_file};

const SCAN_EVERY: Duration = Duration::from_millis(500);
const IDLE_PAUSE: Duration = Duration::from_millis(50);
/// A program goes on writing to its log until it hears of the rotation.
const QUIET_AFTER_ROTATION: Duration = Duration::from_secs(2);
/// How long a record may lack its end before that is reported.
const STALLED_AFTER: Duration = Duration::from_secs(5);

type OpenFiles = BTreeMap<Partition, TailedFile>;

/// One look at the folder.
struct Scan {
    matching: BTreeMap<Inode, PathBuf>,
    /// Those, and the files beside them that are known under an earlier name.
    found: BTreeMap<Inode, PathBuf>,
}

/// What the file source is told of its pipeline.
pub struct FileSourcePlan<'a> {
    pub files: &'a FileSourceSettings,
    pub topic: String,
    pub format: (Option<Format>, &'a FormatOptions),
    pub on_gap: OnGap,
    pub until_end: bool,
    /// Whether a copy of a file starts where that was read to. A reset has it start anew.
    pub continues_in_copies: bool,
}

pub struct FileSource {
    pattern: String,
    topic: String,
    syntax: Syntax,
    last_line: LastLine,
    skips_gaps: bool,
    until_end: bool,
    continues_in_copies: bool,
    /// Of all files that have ever been read, sorted by their offsets.
    saved: Vec<FilePosition>,
    /// The files that have positions, wherever they have been renamed to.
    known: BTreeSet<Inode>,
    files: OpenFiles,
    /// Oldest first, so that a rotated file is finished before its successor.
    order: Vec<Partition>,
    has_scanned: bool,
    /// Set while a file that is named has never been there, or a record's end does not come.
    trouble: Option<String>,
    scanned_at: Instant,
    status: Status,
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    printable(&format!("cannot read {}: {error}", path.display()))
}

impl FileSource {
    pub fn new(plan: FileSourcePlan<'_>, status: &Status) -> Self {
        let (format, options) = plan.format;
        Self {
            pattern: plan.files.pattern.clone(),
            topic: plan.topic,
            syntax: Syntax::new(format, options, plan.files.skip_lines),
            last_line: plan.files.last_line,
            skips_gaps: plan.on_gap != OnGap::Stop,
            until_end: plan.until_end,
            continues_in_copies: plan.continues_in_copies,
            saved: Vec::new(),
            known: BTreeSet::new(),
            files: BTreeMap::new(),
            order: Vec::new(),
            has_scanned: false,
            trouble: None,
            scanned_at: Instant::now(),
            status: status.clone(),
        }
    }

    fn scan(&self) -> Scan {
        let find = |pattern: &str| {
            let options = glob::MatchOptions {
                require_literal_leading_dot: true,
                ..glob::MatchOptions::new()
            };
            let paths = glob::glob_with(pattern, options)
                .into_iter()
                .flatten()
                .flatten();
            paths.filter_map(|path| {
                Some((
                    Inode::of(&fs::metadata(&path).ok().filter(Metadata::is_file)?),
                    path,
                ))
            })
        };
        let beside = Path::new(&self.pattern).with_file_name("*");
        let matching: BTreeMap<_, _> = find(&self.pattern).collect();
        let known = find(&beside.to_string_lossy()).filter(|(inode, _)| self.known.contains(inode));
        let found = known.chain(matching.clone()).collect();
        Scan { matching, found }
    }

    /// Notes where the open files are now, and which of them have been rotated.
    fn note_rotation(&mut self, Scan { matching, found }: &Scan) {
        for file in self.files.values_mut() {
            let path = matching.get(&file.inode);
            file.is_rotated |=
                path.is_none_or(|path| *path != file.path || rotation::has_rotated_name(path));
            if let Some(path) = found.get(&file.inode) {
                file.path.clone_from(path);
            }
        }
    }

    /// `None` if it is open already, or is to be left alone for now.
    fn open(&self, inode: &Inode, path: &Path) -> Outcome<Option<(Partition, TailedFile)>> {
        let partition = Partition::new(&self.topic, inode.partition_number());
        match self.files.get(&partition) {
            Some(file) if file.inode == *inode => return Ok(None),
            Some(file) => {
                return Err(FatalError::failed(printable(&format!(
                    "{} and {} have the same number by chance. Replace one by a copy of itself",
                    path.display(),
                    file.path.display()
                )))
                .into());
            }
            None => {}
        }
        if content::cannot_be_unpacked(path) {
            // The first release has read it as lines.
            if self.known.contains(inode) {
                return Ok(None);
            }
            let why = "only gzip and zstd can be unpacked. Unpack it, or keep `source.path` from matching it";
            return Err(failed(path, &io::Error::other(why)).into());
        }
        let retry = |error| ConnectorError::Retry(unreadable(path, &error));
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = opened.map_err(retry)?;
        // It may have been rotated since it was seen.
        if Inode::of(&metadata) != *inode {
            return Ok(None);
        }
        let limit = if self.until_end {
            metadata.len()
        } else {
            u64::MAX
        };
        let file = TailedFile::new(path.to_owned(), inode.clone(), file, limit);
        let is_left_alone = !self.known.contains(inode)
            && rotation::may_be_copy(path, &self.pattern)
            && rotation::is_copy_of_open(&file, &self.files)
                .map_err(|error| failed(path, &error))?;
        Ok((!is_left_alone).then_some((partition, file)))
    }

    /// Whether a file has come, or one that is read to its end has gone.
    fn has_changed(&mut self) -> bool {
        let scan = self.scan();
        self.note_rotation(&scan);
        let found = &scan.found;
        let is_gone = |file: &TailedFile| !found.contains_key(&file.inode) && file.is_read_to_end();
        let mut opened = found.iter().map(|(inode, path)| self.open(inode, path));
        opened.any(|file| !matches!(file, Ok(None))) || self.files.values().any(is_gone)
    }

    fn report_files(&self) {
        let files = self.files.iter();
        let seen = files
            .filter_map(|(partition, file)| Some((partition.clone(), file.as_seen()?)))
            .collect();
        self.status.activity(|activity| activity.files = seen);
    }

    fn report_stall(&mut self) {
        let stall = self.files.values().find_map(|file| {
            let (since, cause) = file.stall?;
            (since.elapsed() >= STALLED_AFTER).then(|| {
                format!(
                    "cannot read {} past byte {}: {cause}",
                    file.shown(),
                    file.next
                )
            })
        });
        if !self.files.is_empty() && stall != self.trouble {
            if let Some(stall) = &stall {
                tracing::warn!("{stall}");
            }
            self.status.set_source_error(stall.clone());
            self.trouble = stall;
        }
    }

    /// Where a file that has no position starts.
    fn first_position(&self, file: &TailedFile) -> io::Result<FilePosition> {
        if self.continues_in_copies
            && rotation::may_be_copy(&file.path, &self.pattern)
            && let Some(position) = rotation::read_so_far(file, &self.files, &self.saved)?
        {
            tracing::info!(
                "{} is a copy of a file that has been read, so it is read from byte {}",
                file.shown(),
                position.offset
            );
            return Ok(position);
        }
        Ok(FilePosition {
            inode: file.inode.clone(),
            offset: 0,
            checksum: None,
        })
    }

    /// Reads from the oldest file that has a record. `None` if none has, and none is about to.
    fn read_oldest(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
    ) -> Result<Option<PollStatus>, FatalError> {
        for partition in &self.order {
            let Some(file) = self.files.get_mut(partition) else {
                continue;
            };
            let is_quiet = || {
                let since = file.modified().map(|at| at.elapsed());
                !matches!(since, Ok(Ok(since)) if since < QUIET_AFTER_ROTATION)
            };
            let last_line = match (self.until_end, file.is_rotated) {
                _ if file.content.packing.is_some() => LastLine::Read,
                (true, true) => LastLine::Read,
                (true, false) => self.last_line,
                (false, true) if file.awaits_line_break() && is_quiet() => LastLine::Read,
                (false, _) => LastLine::Wait,
            };
            let rules = Rules {
                syntax: &self.syntax,
                last_line,
                until_end: self.until_end,
                skips_growth: self.skips_gaps,
            };
            match file
                .read(batch, limit, rules)
                .map_err(|error| failed(&file.path, &error))?
            {
                FileRead::Rewritten => return Ok(Some(PollStatus::Changed)),
                FileRead::LineGrew => return Err(line_grew(file)),
                FileRead::Records => return Ok(Some(PollStatus::Flowing)),
                // Its last line comes before the first of its successor.
                FileRead::Nothing
                    if file.is_rotated && file.awaits_line_break() && !self.until_end =>
                {
                    break;
                }
                FileRead::Nothing => {}
            }
        }
        Ok(None)
    }
}

fn failed(path: &Path, error: &io::Error) -> FatalError {
    FatalError::failed(unreadable(path, error))
}

fn line_grew(file: &TailedFile) -> FatalError {
    FatalError::data_missing(format!(
        "the line of {} that ended at byte {} without a line break has grown since it was read, so \
         only a part of it has landed. Mend that, and set `source.on_gap: skip` to go on after the \
         line. `source.last_line: wait` keeps this from recurring",
        file.shown(),
        file.next
    ))
}

impl Source for FileSource {
    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        let scan = self.scan();
        self.note_rotation(&scan);
        let found = &scan.found;
        if !self.has_scanned && found.is_empty() {
            tracing::warn!("no file matches {}", printable(&self.pattern));
        }
        self.has_scanned = true;
        // A pattern may match nothing yet, and a file that was read may be between two rotations.
        let is_misspelt =
            found.is_empty() && self.known.is_empty() && !self.pattern.contains(['*', '?', '[']);
        self.trouble =
            is_misspelt.then(|| printable(&format!("there is no file {}", self.pattern)));
        // A file that was deleted or moved away is still read to its end.
        self.files
            .retain(|_, file| found.contains_key(&file.inode) || !file.is_read_to_end());
        // Originals come first, and a copy has a longer name than a copy that it was made of.
        let (mut new, known): (Vec<_>, Vec<_>) = found
            .iter()
            .partition(|(inode, _)| !self.known.contains(inode));
        new.sort_by_key(|(_, path)| path.as_os_str().len());
        for files in [known, new] {
            for (inode, path) in files {
                if let Some((partition, file)) = self.open(inode, path)? {
                    self.known.insert(inode.clone());
                    self.files.insert(partition, file);
                }
            }
            self.note_rotation(&scan);
        }
        self.report_files();
        Ok(self.files.keys().cloned().collect())
    }

    fn recall(&mut self, saved: &Positions) -> bool {
        let known_before = self.known.len();
        self.saved = saved.values().map(FilePosition::from).collect();
        self.saved.sort_by_key(|position| position.offset);
        self.known
            .extend(self.saved.iter().map(|position| position.inode.clone()));
        self.known.len() > known_before
    }

    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        let mut positions = Positions::new();
        for partition in partitions {
            let position = match (start, self.files.get_mut(partition)) {
                (Start::Latest, Some(file)) => file.last_record_end(&self.syntax),
                (Start::Earliest, _) => self.first_position(&self.files[partition]),
                _ => {
                    let why = "a file can be read from `earliest` or `latest` only";
                    return Err(FatalError::usage(why).into());
                }
            };
            let position = position.map_err(|error| failed(&self.files[partition].path, &error))?;
            positions.insert(partition.clone(), position.into());
        }
        Ok(positions)
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, PartitionLog>> {
        let log = |partition: &Partition| {
            let file = &self.files[partition];
            let length = file
                .content
                .length()
                .map_err(|error| ConnectorError::Retry(unreadable(&file.path, &error)))?;
            Ok((partition.clone(), file.inode.log(&file.path, length)))
        };
        partitions.iter().map(log).collect()
    }

    fn is_rewritten(&self, partition: &Partition, position: &Position) -> bool {
        let (file, position) = (&self.files[partition], FilePosition::from(position));
        !file.was_read_packed(&position) && !file.still_holds(&position)
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        self.status.set_source_error(self.trouble.clone());
        for (slot, (file, position)) in self.files.values_mut().zip(positions.values()).enumerate()
        {
            file.start(slot as u32, &FilePosition::from(position));
        }
        self.order = self.files.keys().cloned().collect();
        self.order.sort_by_cached_key(|partition| {
            let file = &self.files[partition];
            (file.modified().ok(), file.path.clone())
        });
        Ok(())
    }

    fn read(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        if self.scanned_at.elapsed() >= SCAN_EVERY {
            self.scanned_at = Instant::now();
            let unread = self.files.values().map(TailedFile::unread).sum();
            self.status
                .update(|snapshot| snapshot.unread = Some(unread));
            self.report_files();
            self.report_stall();
            if !self.until_end && self.has_changed() {
                return Ok(PollStatus::Changed);
            }
        }
        if let Some(status) = self.read_oldest(batch, limit)? {
            return Ok(status);
        }
        if !self.until_end {
            std::thread::sleep(wait.min(IDLE_PAUSE));
            return Ok(PollStatus::Flowing);
        }
        self.report_files();
        for file in self.files.values().filter(|file| file.awaits_line_break()) {
            tracing::warn!(
                "the last line of {} has no line break yet, so it is left for a later run. \
                 `source.last_line: read` would read it",
                file.shown()
            );
        }
        Ok(PollStatus::Finished)
    }

    fn stop(&mut self) {}

    fn is_finished_at(&self, positions: &Positions) -> bool {
        self.until_end
            && self.files.iter().all(|(partition, file)| {
                positions
                    .get(partition)
                    .is_some_and(|at| file.ends_at(at.offset as u64))
            })
    }
}
