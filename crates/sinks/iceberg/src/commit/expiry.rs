//! Expires Offtake's own snapshots, by the table's policy. It never deletes a data file.
//!
//! Other writers keep their progress in their snapshots, so those are left to their owners.

use std::collections::HashSet;

use iceberg::spec::{MAIN_BRANCH, Operation, Snapshot, SnapshotRetention};
use offtake_engine::Outcome;

use super::{OWN_KEYS, is_own, manifests, order};
use crate::catalog::Catalog;
use crate::storage::Storage;
use crate::table::Table;

/// Iceberg's own.
const DEFAULT_MAX_AGE_MS: i64 = 5 * 86_400_000;
/// Of a table that sets no age. Each commit rewrites and loads them all.
const MAX_SNAPSHOTS: usize = 2000;
const MAX_SUMMARY_BYTES: usize = 4 << 20;
const MAX_EXPIRED_AT_ONCE: usize = 100;
/// With more snapshots outside `main`'s ancestry, finding unused manifests takes too many requests.
const MAX_LISTS_READ: usize = 50;

/// What Offtake has put into the snapshot's summary.
fn own_bytes(snapshot: &Snapshot) -> usize {
    let entries = snapshot.summary().additional_properties.iter();
    let own = entries.filter(|(key, _)| key.starts_with(OWN_KEYS));
    own.map(|(key, value)| key.len() + value.len()).sum()
}

/// How many of `main`'s snapshots stay, in a table that sets no age.
fn max_count(table: &Table, oldest_kept: i64) -> usize {
    let (mut count, mut bytes) = (0, 0);
    let young = table
        .ancestry()
        .take_while(|it| it.timestamp_ms() >= oldest_kept);
    for (index, snapshot) in young.enumerate() {
        bytes += own_bytes(snapshot);
        // Another streaming writer finds its last commit by walking back from `main`.
        let may_hold_progress = own_bytes(snapshot) == 0
            && matches!(
                snapshot.summary().operation,
                Operation::Append | Operation::Overwrite
            );
        if may_hold_progress || (index < MAX_SNAPSHOTS && bytes <= MAX_SUMMARY_BYTES) {
            count = index + 1;
        }
    }
    count
}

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

    let max_count = max_age.map_or_else(|| max_count(table, oldest_kept), |_| usize::MAX);

    let mut kept = HashSet::new();
    let is_wanted = |(index, snapshot): &(usize, &Snapshot)| {
        let is_young = snapshot.timestamp_ms() >= oldest_kept && *index < max_count;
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
        own_bytes(snapshot) > 0
            && !kept.contains(&id)
            && (on_main.contains(&id) || snapshot.timestamp_ms() < oldest_kept)
    });
    expired.sort_by_key(|snapshot| order(snapshot));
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
    let newest_gone = gone.iter().map(|it| order(it)).max();
    let is_telling = |it: &&Snapshot| !has_parent(it) || Some(order(it)) <= newest_gone;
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
