//! Adds one snapshot to `main`, on the condition that it has not moved.

mod expiry;
pub mod manifests;
mod merging;

use std::collections::HashMap;

use iceberg::spec::{
    MAIN_BRANCH, ManifestFile, Operation, Snapshot, SnapshotReference, SnapshotRetention, Summary,
};
use iceberg::{TableRequirement, TableUpdate};
use offtake_engine::{Outcome, fail_point};
use offtake_lake::SwapOutcome;

use crate::catalog::Catalog;
use crate::storage::Storage;
use crate::table::Table;

/// In the name of each file that Offtake writes, so that it merges and deletes no others.
pub const OWN_MARK: &str = "offtake-";
/// Starts the keys that Offtake adds to a snapshot's summary and to a table's properties.
pub const OWN_KEYS: &str = "offtake.";

fn is_own(address: &str) -> bool {
    address
        .rsplit('/')
        .next()
        .is_some_and(|name| name.contains(OWN_MARK))
}

/// Sorts older snapshots first. Version 1 has no sequence numbers.
pub fn order(snapshot: &Snapshot) -> (i64, i64) {
    (snapshot.sequence_number(), snapshot.timestamp_ms())
}

pub fn new_snapshot_id() -> i64 {
    (uuid::Uuid::new_v4().as_u64_pair().1 >> 1) as i64
}

/// What a snapshot brings.
pub struct Added {
    pub snapshot_id: i64,
    pub manifests: Vec<ManifestFile>,
    /// Of their data files.
    pub bytes: u64,
}

impl Added {
    /// A commit cannot depend on a property, so one that only changes positions needs a snapshot too.
    pub fn nothing() -> Self {
        Self {
            snapshot_id: new_snapshot_id(),
            manifests: Vec::new(),
            bytes: 0,
        }
    }
}

/// The positions, under one key.
pub struct Stamp {
    pub key: String,
    pub in_summary: String,
    pub in_properties: String,
    pub unix_ms: i64,
}

pub fn append(
    (catalog, storage): (&mut Catalog, &mut Storage),
    table: &Table,
    added: &Added,
    stamp: Stamp,
) -> Outcome<SwapOutcome> {
    let metadata = &table.metadata;
    let parent = metadata.current_snapshot();
    let mut earlier = match parent {
        Some(parent) => manifests::read_list(storage, table, parent)?,
        None => Vec::new(),
    };
    // One without a live file only told its own snapshot what that had deleted.
    earlier.retain(|manifest| manifest.has_added_files() || manifest.has_existing_files());
    merging::merge(storage, table, added.snapshot_id, &mut earlier)?;
    let all = added.manifests.iter().cloned().chain(earlier).collect();
    let (list, row_ids) = manifests::write_list(storage, table, added.snapshot_id, all)?;

    let mut summary = summary(
        added,
        parent.map(|parent| &parent.summary().additional_properties),
    );
    summary.insert(stamp.key.clone(), stamp.in_summary);
    let snapshot = Snapshot::builder()
        .with_snapshot_id(added.snapshot_id)
        .with_parent_snapshot_id(metadata.current_snapshot_id())
        .with_sequence_number(metadata.next_sequence_number())
        // A catalog refuses a snapshot that is much older than its table's last change.
        .with_timestamp_ms(stamp.unix_ms.max(metadata.last_updated_ms()))
        .with_manifest_list(list)
        .with_schema_id(metadata.current_schema_id())
        .with_summary(Summary {
            operation: Operation::Append,
            additional_properties: summary,
        });
    let snapshot = match row_ids {
        Some(count) => snapshot
            .with_row_range(metadata.next_row_id(), count)
            .build(),
        None => snapshot.build(),
    };
    let retention = table
        .refs
        .get(MAIN_BRANCH)
        .map(|main| main.retention.clone());
    let mut updates = vec![
        TableUpdate::AddSnapshot { snapshot },
        TableUpdate::SetSnapshotRef {
            ref_name: MAIN_BRANCH.into(),
            reference: SnapshotReference::new(
                added.snapshot_id,
                retention.unwrap_or(SnapshotRetention::branch(None, None, None)),
            ),
        },
        TableUpdate::SetProperties {
            updates: HashMap::from([(stamp.key, stamp.in_properties)]),
        },
    ];
    let expired = expiry::expired(table, stamp.unix_ms);
    // Older catalogs take only one in each update.
    updates.extend(expired.iter().map(|it| TableUpdate::RemoveSnapshots {
        snapshot_ids: vec![it.snapshot_id()],
    }));
    let mut requirements = unchanged_schema(table);
    requirements.push(TableRequirement::RefSnapshotIdMatch {
        r#ref: MAIN_BRANCH.into(),
        snapshot_id: metadata.current_snapshot_id(),
    });
    fail_point::reach("before-snapshot");
    let attempt = catalog.commit(&requirements, &updates)?;
    fail_point::reach("after-snapshot");
    if attempt == SwapOutcome::Done && !expired.is_empty() {
        // What is left behind does no harm, and the commit has been made.
        let _ = expiry::delete_metadata((catalog, storage), &expired);
    }
    Ok(attempt)
}

/// That it is the same table, with the same columns.
pub fn unchanged_schema(table: &Table) -> Vec<TableRequirement> {
    vec![
        TableRequirement::UuidMatch {
            uuid: table.metadata.uuid(),
        },
        TableRequirement::CurrentSchemaIdMatch {
            current_schema_id: table.metadata.current_schema_id(),
        },
    ]
}

/// The counts that engines plan by. A total that the parent lacks stays unknown.
fn summary(added: &Added, parent: Option<&HashMap<String, String>>) -> HashMap<String, String> {
    let manifests = || added.manifests.iter();
    let files = manifests()
        .filter_map(|it| it.added_files_count)
        .map(u64::from)
        .sum();
    let rows = manifests().filter_map(|it| it.added_rows_count).sum();
    let mut summary = HashMap::from([("engine-name".to_owned(), "offtake".to_owned())]);
    for (what, count) in [
        ("data-files", files),
        ("records", rows),
        ("files-size", added.bytes),
        ("delete-files", 0),
        ("position-deletes", 0),
        ("equality-deletes", 0),
    ] {
        let total = format!("total-{what}");
        let before = parent.map_or(Some(0_u64), |parent| parent.get(&total)?.parse().ok());
        summary.extend(before.map(|before| (total, before.saturating_add(count).to_string())));
        if count > 0 {
            summary.insert(format!("added-{what}"), count.to_string());
        }
    }
    summary
}
