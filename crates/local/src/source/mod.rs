//! Reads lines from the files that match a glob, following growth and rotation by rename.
//!
//! A file is a partition, numbered by its inode and birth time, so a rename does not change it.

mod file;
mod position;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use file::{FileRead, TailedFile};
use offtake_core::text::printable;
use offtake_core::{Batch, FatalError, Partition, Position, Positions, SourcePlan, Start};
use offtake_engine::start::PartitionLog;
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source, Status};
use position::{FilePosition, Inode};

const SCAN_EVERY: Duration = Duration::from_millis(500);
const IDLE_PAUSE: Duration = Duration::from_millis(50);

pub struct FileSource {
    pattern: String,
    topic: String,
    until_end: bool,
    /// The files that have positions, wherever they have been renamed to.
    known: BTreeSet<Inode>,
    files: BTreeMap<Partition, TailedFile>,
    /// Oldest first, so that a rotated file is finished before its successor.
    order: Vec<Partition>,
    has_scanned: bool,
    /// Set while a file that is named has never been there.
    missing: Option<String>,
    scanned_at: Instant,
    status: Status,
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    printable(&format!("cannot read {}: {error}", path.display()))
}

impl FileSource {
    pub fn new(plan: &SourcePlan, pattern: &str, until_end: bool, status: &Status) -> Self {
        Self {
            pattern: pattern.to_owned(),
            topic: plan.settings.topics.exact_names().collect(),
            until_end,
            known: BTreeSet::new(),
            files: BTreeMap::new(),
            order: Vec::new(),
            has_scanned: false,
            missing: None,
            scanned_at: Instant::now(),
            status: status.clone(),
        }
    }

    /// The files that match, and those beside them that are known under an earlier name.
    fn scan(&self) -> BTreeMap<Inode, PathBuf> {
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
        find(&beside.to_string_lossy())
            .filter(|(inode, _)| self.known.contains(inode))
            .chain(find(&self.pattern))
            .collect()
    }

    /// Opens a file that is new, and notes the path of one that was renamed.
    fn follow(&mut self, inode: Inode, path: PathBuf) -> Outcome {
        let partition = Partition::new(&self.topic, inode.partition_number());
        if let Some(file) = self.files.get_mut(&partition) {
            if file.inode != inode {
                return Err(FatalError::failed(printable(&format!(
                    "{} and {} have the same number by chance. Replace one by a copy of itself",
                    path.display(),
                    file.path.display()
                )))
                .into());
            }
            file.path = path;
            return Ok(());
        }
        let opened = File::open(&path).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) =
            opened.map_err(|error| ConnectorError::Retry(unreadable(&path, &error)))?;
        let end = if self.until_end {
            metadata.len()
        } else {
            u64::MAX
        };
        // It may have been rotated since it was seen.
        if Inode::of(&metadata) == inode {
            self.known.insert(inode.clone());
            self.files
                .insert(partition, TailedFile::new(path, inode, file, end));
        }
        Ok(())
    }

    /// Whether a file has come, or one that is read to its end has gone.
    fn has_changed(&self) -> bool {
        let found = self.scan();
        let is_gone = |file: &TailedFile| !found.contains_key(&file.inode) && file.is_read_to_end();
        found
            .keys()
            .any(|inode| self.files.values().all(|file| file.inode != *inode))
            || self.files.values().any(is_gone)
    }
}

impl Source for FileSource {
    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        let found = self.scan();
        if !self.has_scanned && found.is_empty() {
            tracing::warn!("no file matches {}", printable(&self.pattern));
        }
        self.has_scanned = true;
        // A pattern may match nothing yet, and a file that was read may be between two rotations.
        let is_misspelt =
            found.is_empty() && self.known.is_empty() && !self.pattern.contains(['*', '?', '[']);
        self.missing =
            is_misspelt.then(|| printable(&format!("there is no file {}", self.pattern)));
        // A file that was deleted or moved away is still read to its end.
        self.files
            .retain(|_, file| found.contains_key(&file.inode) || !file.is_read_to_end());
        for (inode, path) in found {
            self.follow(inode, path)?;
        }
        Ok(self.files.keys().cloned().collect())
    }

    fn recall(&mut self, saved: &Positions) -> bool {
        let known_before = self.known.len();
        self.known.extend(
            saved
                .values()
                .map(|position| FilePosition::from(position).inode),
        );
        self.known.len() > known_before
    }

    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        let locate = |partition: &Partition| {
            let file = &self.files[partition];
            let offset = match start {
                Start::Earliest => 0,
                Start::Latest => file
                    .last_line_end()
                    .map_err(|error| ConnectorError::Retry(unreadable(&file.path, &error)))?,
                _ => {
                    return Err(FatalError::usage(
                        "a file can be read from `earliest` or `latest` only",
                    )
                    .into());
                }
            };
            let position = FilePosition {
                inode: file.inode.clone(),
                offset,
                checksum: None,
            };
            Ok((partition.clone(), position.into()))
        };
        partitions.iter().map(locate).collect()
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, PartitionLog>> {
        let log = |partition: &Partition| {
            let file = &self.files[partition];
            let length = file
                .length()
                .map_err(|error| ConnectorError::Retry(unreadable(&file.path, &error)))?;
            Ok((partition.clone(), file.inode.log(&file.path, length)))
        };
        partitions.iter().map(log).collect()
    }

    fn is_rewritten(&self, partition: &Partition, position: &Position) -> bool {
        !self.files[partition].still_holds(&FilePosition::from(position))
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        self.status.set_source_error(self.missing.clone());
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
            let unread = self
                .files
                .values()
                .map(|file| file.length().unwrap_or(0).saturating_sub(file.next))
                .sum();
            self.status
                .update(|snapshot| snapshot.unread = Some(unread));
            if !self.until_end && self.has_changed() {
                return Ok(PollStatus::Changed);
            }
        }
        for partition in &self.order {
            let Some(file) = self.files.get_mut(partition) else {
                continue;
            };
            match file
                .read(batch, limit)
                .map_err(|error| FatalError::failed(unreadable(&file.path, &error)))?
            {
                FileRead::Rewritten => return Ok(PollStatus::Changed),
                FileRead::Lines => return Ok(PollStatus::Flowing),
                FileRead::Nothing => {}
            }
        }
        if !self.until_end {
            std::thread::sleep(wait.min(IDLE_PAUSE));
            return Ok(PollStatus::Flowing);
        }
        for file in self.files.values().filter(|file| file.next < file.end) {
            tracing::warn!(
                "the last line of {} has no line break yet, so it is left for a later run",
                printable(&file.path.display().to_string())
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
                    .is_some_and(|at| at.offset as u64 >= file.end)
            })
    }
}
