//! A disk and a clock that tests control: power cuts, a full disk, failed and slow syncs.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use crate::{DiskFile, DiskSpace, FileSystem, WallClock};

/// The unit that a power cut keeps or loses. Far smaller than a real one, to tear more.
const SECTOR_BYTES: usize = 64;

#[derive(Debug)]
pub struct ManualClock(AtomicI64);

impl ManualClock {
    pub fn at(now_ms: i64) -> Arc<Self> {
        Arc::new(Self(AtomicI64::new(now_ms)))
    }

    pub fn advance(&self, ms: i64) {
        self.0.fetch_add(ms, Ordering::SeqCst);
    }
}

impl WallClock for ManualClock {
    fn now_ms(&self) -> i64 {
        self.0.load(Ordering::SeqCst)
    }
}

/// What is to go wrong. Change it at any time through [`SimulatedDisk::set_faults`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DiskFaults {
    /// After this many more changes the power is off, and every further change fails.
    pub changes_until_power_cut: Option<u64>,
    /// After this many more changes one fails, and the rest succeed. A failed sync loses the
    /// file's unsynced bytes, as it can on Linux.
    pub changes_until_error: Option<u64>,
    pub capacity_bytes: Option<u64>,
    pub sync_delay: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Inode {
    Folder,
    File(usize),
}

#[derive(Default, Clone)]
struct FileContent {
    live: Vec<u8>,
    synced: Vec<u8>,
    /// The two agree before this position.
    dirty_from: usize,
}

/// A change to one folder's entries that a power cut keeps or loses as a whole.
type EntryChange = Vec<(PathBuf, Option<Inode>)>;

#[derive(Default)]
struct DiskState {
    contents: Vec<FileContent>,
    live: BTreeMap<PathBuf, Inode>,
    synced: BTreeMap<PathBuf, Inode>,
    unsynced: Vec<EntryChange>,
    faults: DiskFaults,
    file_syncs: u64,
}

fn apply_entry_change(entries: &mut BTreeMap<PathBuf, Inode>, change: &EntryChange) {
    for (path, node) in change {
        match node {
            Some(node) => drop(entries.insert(path.clone(), *node)),
            None => entries.retain(|entry, _| !entry.starts_with(path)),
        }
    }
}

impl DiskState {
    fn admit_change(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.faults.changes_until_power_cut {
            *left = left
                .checked_sub(1)
                .ok_or_else(|| io::Error::other("the power is off"))?;
        }
        let due = self.faults.changes_until_error;
        self.faults.changes_until_error = due.and_then(|left| left.checked_sub(1));
        if due == Some(0) {
            Err(io::Error::other("simulated I/O error"))
        } else {
            Ok(())
        }
    }

    fn change_entries(&mut self, change: EntryChange) -> io::Result<()> {
        self.admit_change()?;
        apply_entry_change(&mut self.live, &change);
        self.unsynced.push(change);
        Ok(())
    }

    fn require(&self, path: &Path) -> io::Result<Inode> {
        let root = path.parent().is_none().then_some(Inode::Folder);
        root.or(self.live.get(path).copied())
            .ok_or(ErrorKind::NotFound.into())
    }

    fn add(&mut self, path: &Path, node: Inode) -> io::Result<()> {
        if self.require(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.require(path.parent().unwrap_or(path))?;
        self.change_entries(vec![(path.to_owned(), Some(node))])
    }

    fn used_bytes(&self) -> u64 {
        let size = |node: &Inode| match node {
            Inode::File(id) => self.contents[*id].live.len() as u64,
            Inode::Folder => 0,
        };
        self.live.values().map(size).sum()
    }
}

/// A file system in memory, whose paths start at `/`. Clones share it.
#[derive(Default, Clone)]
pub struct SimulatedDisk(Arc<Mutex<DiskState>>);

impl SimulatedDisk {
    pub fn set_faults(&self, faults: DiskFaults) {
        self.0.lock().faults = faults;
    }

    pub fn faults(&self) -> DiskFaults {
        self.0.lock().faults
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    pub fn file_syncs(&self) -> u64 {
        self.0.lock().file_syncs
    }

    /// Turns this disk off, and returns what a restart might find: all that was synced, and any
    /// part of the rest, with holes.
    pub fn cut_power(&self, rng: &mut Rng) -> Self {
        let mut state = self.0.lock();
        state.faults.changes_until_power_cut = Some(0);
        let survival = [0.0, 0.5, 0.95, 1.0][rng.usize(..4)];
        let mut entries = state.synced.clone();
        for change in state.unsynced.iter().filter(|_| rng.bool()) {
            apply_entry_change(&mut entries, change);
        }
        let linked = entries.clone();
        entries.retain(|path, _| {
            path.ancestors()
                .all(|up| up.parent().is_none() || linked.contains_key(up))
        });
        let contents = state
            .contents
            .iter()
            .map(|content| torn(content, survival, rng))
            .collect();
        Self(Arc::new(Mutex::new(DiskState {
            contents,
            live: entries.clone(),
            synced: entries,
            ..DiskState::default()
        })))
    }
}

fn torn(
    FileContent {
        live,
        synced,
        dirty_from,
    }: &FileContent,
    survival: f64,
    rng: &mut Rng,
) -> FileContent {
    let mut bytes = synced.clone();
    let shorter = live.len().min(synced.len());
    let longer = live.len().max(synced.len());
    bytes.resize(
        [synced.len(), live.len(), rng.usize(shorter..=longer)][rng.usize(..3)],
        0,
    );
    let sectors = bytes
        .chunks_mut(SECTOR_BYTES)
        .zip(live.chunks(SECTOR_BYTES));
    for (old, new) in sectors
        .skip(dirty_from / SECTOR_BYTES)
        .filter(|_| rng.f64() < survival)
    {
        for (old, new) in old.iter_mut().zip(new) {
            *old = *new;
        }
    }
    FileContent {
        dirty_from: bytes.len(),
        synced: bytes.clone(),
        live: bytes,
    }
}

impl FileSystem for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        match self.0.lock().require(path)? {
            Inode::File(id) => Ok(Arc::new(SimulatedFile {
                disk: self.clone(),
                id,
            })),
            Inode::Folder => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.0.lock();
        if state.require(path).is_err() {
            let id = state.contents.len();
            state.contents.push(FileContent::default());
            state.add(path, Inode::File(id))?;
        }
        drop(state);
        self.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        let node = state.require(from)?;
        state.change_entries(vec![(from.to_owned(), None), (to.to_owned(), Some(node))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        state.require(path)?;
        state.change_entries(vec![(path.to_owned(), None)])
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.lock().add(path, Inode::Folder)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let state = &mut *self.0.lock();
        state.admit_change()?;
        for change in std::mem::take(&mut state.unsynced) {
            if change.iter().any(|(entry, _)| entry.parent() == Some(path)) {
                apply_entry_change(&mut state.synced, &change);
                // Changes within a folder that is now gone cannot reach another of the same name.
                let is_removed = |inner: &Path| {
                    change
                        .iter()
                        .any(|(entry, node)| node.is_none() && inner.starts_with(entry))
                };
                state
                    .unsynced
                    .retain(|earlier| !earlier.iter().any(|(inner, _)| is_removed(inner)));
            } else {
                state.unsynced.push(change);
            }
        }
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        state.require(path)?;
        let inside = state
            .live
            .keys()
            .filter(|entry| entry.parent() == Some(path));
        Ok(inside
            .filter_map(|entry| Some(entry.file_name()?.to_str()?.to_owned()))
            .collect())
    }

    fn space(&self, _: &Path) -> io::Result<DiskSpace> {
        let total_bytes = self.faults().capacity_bytes.unwrap_or(1 << 40);
        Ok(DiskSpace {
            total_bytes,
            usable_bytes: total_bytes.saturating_sub(self.used_bytes()),
        })
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    id: usize,
}

impl SimulatedFile {
    fn state(&self) -> MutexGuard<'_, DiskState> {
        self.disk.0.lock()
    }
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.state().contents[self.id].live.len() as u64)
    }

    fn read_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        let state = self.state();
        let range = position as usize..position as usize + into.len();
        into.copy_from_slice(
            state.contents[self.id]
                .live
                .get(range)
                .ok_or(ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let mut state = self.state();
        state.admit_change()?;
        let free = state
            .faults
            .capacity_bytes
            .map(|all| all.saturating_sub(state.used_bytes()));
        let content = &mut state.contents[self.id];
        let start = position as usize;
        let wanted_end = position as usize + bytes.len();
        let end = free
            .map_or(wanted_end, |free| {
                wanted_end.min(content.live.len() + free as usize)
            })
            .max(start);
        content.dirty_from = content.dirty_from.min(start);
        let grown = vec![0; end.saturating_sub(content.live.len())];
        content.live.extend_from_slice(&grown);
        content.live[start..end].copy_from_slice(&bytes[..end - start]);
        if end < wanted_end {
            Err(ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = self.state();
        state.admit_change()?;
        let content = &mut state.contents[self.id];
        content.dirty_from = content.dirty_from.min(size as usize);
        content.live.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        // Only what was written before the call is promised, however long it takes.
        let covered = self.size()? as usize;
        std::thread::sleep(self.disk.faults().sync_delay);
        let mut state = self.state();
        let result = state.admit_change();
        let has_power = state.faults.changes_until_power_cut != Some(0);
        state.file_syncs += 1;
        let FileContent {
            live,
            synced,
            dirty_from,
        } = &mut state.contents[self.id];
        let end = covered.min(live.len());
        if result.is_ok() && *dirty_from <= end {
            synced.truncate(*dirty_from);
            synced.extend_from_slice(&live[*dirty_from..end]);
            *dirty_from = end;
        } else if result.is_err() && has_power && *dirty_from >= synced.len() {
            live[*dirty_from..].fill(0);
        }
        result
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(true)
    }
}
