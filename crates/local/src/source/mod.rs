//! Reads lines from the files that match a glob, following growth and rotation by rename.
//!
//! A file is a partition, numbered by its inode and birth time, so a rename does not change it. A line's offset is that
//! of its last byte. Its epoch is a checksum of the bytes up to there, by which a file that was rewritten is told.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use offtake_core::text::printable;
use offtake_core::{Batch, FatalError, NO_EPOCH, Partition, Position, Positions, RecordMetadata, SourcePlan, Start};
use offtake_engine::start::Log;
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source, Status};

const MAX_LINE_BYTES: usize = 16 << 20;
const BLOCK: usize = 128 << 10;
/// How many bytes before a position its checksum covers.
const CHECKED: usize = 64;
const LOOK_EVERY: Duration = Duration::from_millis(500);
const IDLE_PAUSE: Duration = Duration::from_millis(50);

/// 31 bits of FNV-1a. Both uses are stored, so this must never change.
fn checksum(bytes: &[u8]) -> i32 {
    (bytes.iter().fold(0x811c_9dc5_u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)) >> 1) as i32
}

fn identity(metadata: &Metadata) -> String {
    let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    format!("{}-{}", metadata.ino(), born.as_nanos())
}

struct Followed {
    path: PathBuf,
    identity: String,
    file: File,
    /// Where `--until-end` stops.
    end: u64,
    slot: u32,
    next: u64,
    checksum: i32,
    /// How long the file was when it last had no whole line to give.
    dry_at: Option<u64>,
}

impl Followed {
    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Whether the bytes before `offset` are still those that were read.
    fn still_holds(&self, offset: u64, expected: i32) -> bool {
        let mut before = vec![0; CHECKED.min(offset as usize)];
        let start = offset - before.len() as u64;
        self.file.read_exact_at(&mut before, start).is_ok() && (expected == NO_EPOCH || checksum(&before) == expected)
    }

    /// The offset after the last whole line.
    fn last_line_end(&self) -> io::Result<u64> {
        let length = self.length()?;
        let mut tail = vec![0; MAX_LINE_BYTES.min(length as usize)];
        let start = length - tail.len() as u64;
        self.file.read_exact_at(&mut tail, start)?;
        Ok(start + memchr::memrchr(b'\n', &tail).map_or(0, |at| at as u64 + 1))
    }

    /// `None` if the file is no longer what was read, and otherwise whether it gave a line.
    fn read(&mut self, batch: &mut Batch, room: PollLimit) -> io::Result<Option<bool>> {
        let length = self.length()?.min(self.end);
        if self.dry_at == Some(length) {
            return Ok(Some(false));
        }
        let lead = CHECKED.min(self.next as usize);
        let (start, available) = (self.next - lead as u64, length.saturating_sub(self.next) as usize);
        let mut bytes = Vec::new();
        for size in [BLOCK, MAX_LINE_BYTES + 1] {
            bytes.resize(lead + available.min(size), 0);
            match self.file.read_exact_at(&mut bytes, start) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                result => result?,
            }
            if bytes[lead..].contains(&b'\n') || available <= size {
                break;
            } else if size > MAX_LINE_BYTES {
                return Err(io::Error::other(format!(
                    "the line at byte {} is longer than the limit of 16 MiB",
                    self.next
                )));
            }
        }
        if self.checksum != NO_EPOCH && checksum(&bytes[..lead]) != self.checksum {
            return Ok(None);
        }
        let mut from = lead;
        for end in memchr::memchr_iter(b'\n', &bytes[lead..]).map(|at| lead + at + 1) {
            let line = &bytes[from..end - 1];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let line = line.strip_prefix(b"\xef\xbb\xbf").filter(|_| self.next == 0).unwrap_or(line);
            (from, self.next, self.checksum) =
                (end, start + end as u64, checksum(&bytes[end.saturating_sub(CHECKED)..end]));
            if line.is_empty() {
                batch.mark(self.slot, self.next as i64, NO_EPOCH);
            } else {
                batch.push(
                    RecordMetadata {
                        slot: self.slot,
                        leader_epoch: self.checksum,
                        offset: self.next as i64 - 1,
                        timestamp_ms: -1,
                    },
                    None,
                    Some(line),
                );
            }
            if room.is_filled_by(batch) {
                break;
            }
        }
        self.dry_at = (from == lead).then_some(length);
        Ok(Some(from > lead))
    }
}

pub struct FileSource {
    pattern: String,
    topic: String,
    until_end: bool,
    /// The identities of the files that have positions, wherever they have been renamed to.
    known: BTreeSet<String>,
    files: BTreeMap<Partition, Followed>,
    /// Oldest first, so that a rotated file is finished before its successor.
    order: Vec<Partition>,
    has_looked: bool,
    /// Set while a file that is named has never been there.
    missing: Option<String>,
    looked_at: Instant,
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
            has_looked: false,
            missing: None,
            looked_at: Instant::now(),
            status: status.clone(),
        }
    }

    /// The files that match, and those beside them that are known under an earlier name.
    fn look(&self) -> BTreeMap<String, PathBuf> {
        let find = |pattern: &str| {
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let paths = glob::glob_with(pattern, options).into_iter().flatten().flatten();
            paths.filter_map(|path| Some((identity(&fs::metadata(&path).ok().filter(Metadata::is_file)?), path)))
        };
        let beside = Path::new(&self.pattern).with_file_name("*");
        find(&beside.to_string_lossy())
            .filter(|(identity, _)| self.known.contains(identity))
            .chain(find(&self.pattern))
            .collect()
    }

    fn position(&self, partition: &Partition, offset: u64) -> Position {
        Position { topic_id: self.files[partition].identity.clone(), ..Position::at(offset as i64) }
    }

    /// Whether a file has come, or one that is read to its end has gone.
    fn has_changed(&self) -> bool {
        let found = self.look();
        let is_spent =
            |followed: &Followed| !found.contains_key(&followed.identity) && followed.dry_at == followed.length().ok();
        found.keys().any(|identity| self.files.values().all(|followed| followed.identity != *identity))
            || self.files.values().any(is_spent)
    }
}

impl Source for FileSource {
    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        let found = self.look();
        if !std::mem::replace(&mut self.has_looked, true) && found.is_empty() {
            tracing::warn!("no file matches {}", printable(&self.pattern));
        }
        // A pattern may match nothing yet, and a file that was read may be between two rotations.
        let is_misspelt = found.is_empty() && self.known.is_empty() && !self.pattern.contains(['*', '?', '[']);
        self.missing = is_misspelt.then(|| printable(&format!("there is no file {}", self.pattern)));
        // A file that was deleted or moved away is still read to its end.
        self.files
            .retain(|_, followed| found.contains_key(&followed.identity) || followed.dry_at != followed.length().ok());
        for (name, path) in found {
            let partition = Partition::new(&self.topic, checksum(name.as_bytes()));
            match self.files.get_mut(&partition) {
                Some(followed) if followed.identity == name => followed.path = path,
                Some(followed) => {
                    return Err(FatalError::failed(printable(&format!(
                        "{} and {} have the same number by chance. Replace one by a copy of itself",
                        path.display(),
                        followed.path.display()
                    )))
                    .into());
                }
                None => {
                    let opened = File::open(&path).and_then(|file| Ok((file.metadata()?, file)));
                    let (metadata, file) = opened.map_err(|error| ConnectorError::Retry(unreadable(&path, &error)))?;
                    let end = if self.until_end { metadata.len() } else { u64::MAX };
                    // It may have been rotated since it was seen.
                    if identity(&metadata) == name {
                        self.known.insert(name.clone());
                        self.files.insert(
                            partition,
                            Followed {
                                path,
                                identity: name,
                                file,
                                end,
                                slot: 0,
                                next: 0,
                                checksum: NO_EPOCH,
                                dry_at: None,
                            },
                        );
                    }
                }
            }
        }
        Ok(self.files.keys().cloned().collect())
    }

    fn recall(&mut self, saved: &Positions) -> bool {
        saved.values().filter(|position| self.known.insert(position.topic_id.clone())).count() > 0
    }

    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        let locate = |partition: &Partition| {
            let followed = &self.files[partition];
            let offset = match start {
                Start::Earliest => 0,
                Start::Latest => followed
                    .last_line_end()
                    .map_err(|error| ConnectorError::Retry(unreadable(&followed.path, &error)))?,
                _ => return Err(FatalError::usage("a file can be read from `earliest` or `latest` only").into()),
            };
            Ok((partition.clone(), self.position(partition, offset)))
        };
        partitions.iter().map(locate).collect()
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, Log>> {
        let log = |partition: &Partition| {
            let followed = &self.files[partition];
            let length =
                followed.length().map_err(|error| ConnectorError::Retry(unreadable(&followed.path, &error)))?;
            let file = Some(followed.path.display().to_string());
            Ok((
                partition.clone(),
                Log { topic_id: followed.identity.clone(), end: length as i64, file, ..Log::default() },
            ))
        };
        partitions.iter().map(log).collect()
    }

    fn is_rewritten(&self, partition: &Partition, position: &Position) -> bool {
        !self.files[partition].still_holds(position.offset as u64, position.leader_epoch)
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        self.status.set_source_error(self.missing.clone());
        for (slot, (followed, position)) in self.files.values_mut().zip(positions.values()).enumerate() {
            (followed.slot, followed.next, followed.checksum, followed.dry_at) =
                (slot as u32, position.offset as u64, position.leader_epoch, None);
        }
        self.order = self.files.keys().cloned().collect();
        self.order.sort_by_cached_key(|partition| {
            (
                self.files[partition].file.metadata().and_then(|metadata| metadata.modified()).ok(),
                self.files[partition].path.clone(),
            )
        });
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch, room: PollLimit, wait: Duration) -> Result<PollStatus, FatalError> {
        if self.looked_at.elapsed() >= LOOK_EVERY {
            self.looked_at = Instant::now();
            let unread =
                self.files.values().map(|followed| followed.length().unwrap_or(0).saturating_sub(followed.next)).sum();
            self.status.update(|snapshot| snapshot.unread = Some(unread));
            if !self.until_end && self.has_changed() {
                return Ok(PollStatus::Changed);
            }
        }
        for partition in &self.order {
            let Some(followed) = self.files.get_mut(partition) else { continue };
            match followed.read(batch, room).map_err(|error| FatalError::failed(unreadable(&followed.path, &error)))? {
                None => return Ok(PollStatus::Changed),
                Some(true) => return Ok(PollStatus::Flowing),
                Some(false) => {}
            }
        }
        if !self.until_end {
            std::thread::sleep(wait.min(IDLE_PAUSE));
            return Ok(PollStatus::Flowing);
        }
        for followed in self.files.values().filter(|followed| followed.next < followed.end) {
            tracing::warn!(
                "the last line of {} has no line break yet, so it is left for a later run",
                printable(&followed.path.display().to_string())
            );
        }
        Ok(PollStatus::Finished)
    }

    fn stop(&mut self) {}

    fn is_finished_at(&self, positions: &Positions) -> bool {
        self.until_end
            && self.files.iter().all(|(partition, followed)| {
                positions.get(partition).is_some_and(|at| at.offset as u64 >= followed.end)
            })
    }
}
