//! Expires Offtake's own snapshots, by the table's policy. It never deletes a data file.
//!
//! Other writers keep their progress in their snapshots, so those are left to their owners.

use std::collections::HashSet;

use iceberg::spec::{MAIN_BRANCH, Snapshot, SnapshotRetention};
use offtake_engine::Outcome;

use super::{OWN_KEYS, is_own, manifests};
use crate::catalog::Catalog;
use crate::storage::Storage;
use crate::table::Table;

/// Iceberg's own.
const DEFAULT_MAX_AGE_MS: i64 = 5 * 86_400_000;
/// Of a table that sets no age. Each commit rewrites and loads them all.
const MAX_SNAPSHOTS: usize = 2000;
const MAX_EXPIRED_AT_ONCE: usize = 100;
/// With more snapshots outside `main`'s ancestry, finding unused manifests takes too many requests.
const MAX_LISTS_READ: usize = 50;

/// Those that the next commit removes. The present snapshot is never one of them.
pub fn expired(table: &Table, unix_ms: i64) -> Vec<&Snapshot> {
    if table.property("gc.enabled") == Some(false) {
        return Vec::new();
    }
    let (min_count, max_age) = match table.refs.get(MAIN_BRANCH).map(|main| &main.retention) {
        Some(&SnapshotRetention::Branch {
            min_snapshots_to_keep,
            max_snapshot_age_ms,
            ..
        }) => (min_snapshots_to_keep, max_snapshot_age_ms),
        _ => (None, None),
    };
    let min_count = min_count.or_else(|| table.property("history.expire.min-snapshots-to-keep"));
    let max_age = max_age.or_else(|| table.property("history.expire.max-snapshot-age-ms"));
    let oldest_kept = unix_ms.saturating_sub(max_age.unwrap_or(DEFAULT_MAX_AGE_MS));

    let mut kept = HashSet::new();
    let is_wanted = |(index, snapshot): &(usize, &Snapshot)| {
        let is_young =
            snapshot.timestamp_ms() >= oldest_kept && (max_age.is_some() || *index < MAX_SNAPSHOTS);
        is_young || *index < min_count.unwrap_or(1).max(1) as usize
    };
    kept.extend(
        table
            .ancestry()
            .enumerate()
            .take_while(is_wanted)
            .map(|(_, it)| it.snapshot_id()),
    );
    for (_, reference) in table.refs.iter().filter(|(name, _)| *name != MAIN_BRANCH) {
        // Another branch has a policy of its own for its history, which stays whole here.
        let depth = if reference.is_branch() { usize::MAX } else { 1 };
        kept.extend(
            table
                .history_of(reference.snapshot_id)
                .take(depth)
                .map(Snapshot::snapshot_id),
        );
    }
    let on_main: HashSet<_> = table.ancestry().map(Snapshot::snapshot_id).collect();
    let mut expired: Vec<_> = table.metadata.snapshots().map(|it| &**it).collect();
    expired.retain(|snapshot| {
        let id = snapshot.snapshot_id();
        let is_own = snapshot
            .summary()
            .additional_properties
            .keys()
            .any(|key| key.starts_with(OWN_KEYS));
        is_own
            && !kept.contains(&id)
            && (on_main.contains(&id) || snapshot.timestamp_ms() < oldest_kept)
    });
    expired.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
    expired.truncate(MAX_EXPIRED_AT_ONCE);
    expired
}

/// Deletes the lists of snapshots that the catalog has removed, and Offtake's manifests that only
/// they had.
pub fn delete_metadata(
    (catalog, storage): (&mut Catalog, &mut Storage),
    expired: &[&Snapshot],
) -> Outcome {
    // What counts is the table as it is now, and not what was asked of the catalog.
    let Some(table) = catalog.load()? else {
        return Ok(());
    };
    let is_gone = |it: &&&Snapshot| {
        table.metadata.snapshot_by_id(it.snapshot_id()).is_none() && is_own(it.manifest_list())
    };
    let gone: Vec<_> = expired.iter().filter(is_gone).collect();
    // A manifest that a snapshot has dropped never comes back in its descendants. So of each line of
    // snapshots, the oldest tells.
    let has_parent = |it: &Snapshot| {
        it.parent_snapshot_id()
            .and_then(|id| table.metadata.snapshot_by_id(id))
            .is_some()
    };
    let newest_gone = gone
        .iter()
        .map(|it| it.sequence_number())
        .max()
        .unwrap_or(0);
    let is_telling = |it: &&Snapshot| !has_parent(it) || it.sequence_number() <= newest_gone;
    let mut unused = HashSet::new();
    for snapshot in &gone {
        unused.extend(
            manifests::read_list(storage, &table, snapshot)?
                .into_iter()
                .map(|it| it.manifest_path),
        );
    }
    let telling: Vec<_> = table
        .metadata
        .snapshots()
        .map(|it| &**it)
        .filter(is_telling)
        .collect();
    if telling.len() > MAX_LISTS_READ {
        unused.clear();
    } else {
        for snapshot in telling {
            for manifest in manifests::read_list(storage, &table, snapshot)? {
                unused.remove(&manifest.manifest_path);
            }
        }
    }
    let lists = gone.iter().map(|snapshot| snapshot.manifest_list());
    let manifests = unused.iter().map(String::as_str).filter(|it| is_own(it));
    manifests
        .chain(lists)
        .try_for_each(|address| storage.delete(address))
}
