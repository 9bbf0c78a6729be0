//! Merges the small manifests of earlier commits, since each reader opens every manifest.

use iceberg::spec::{ManifestContentType, ManifestFile};
use offtake_engine::Outcome;

use super::is_own;
use super::manifests::{self, Entry, FILES_PER_MANIFEST, ManifestTarget};
use crate::storage::Storage;
use crate::table::Table;

/// Iceberg's own default is 100, of which a reader would open half on average.
const DEFAULT_MIN_COUNT: usize = 20;

fn file_count(manifest: &ManifestFile) -> usize {
    [manifest.added_files_count, manifest.existing_files_count]
        .iter()
        .flatten()
        .sum::<u32>() as usize
}

/// Replaces some of `all` by one, once there are enough. Only Offtake's own are rewritten, which
/// hold nothing that the library might not know.
pub fn merge(
    storage: &mut Storage,
    table: &Table,
    snapshot_id: i64,
    all: &mut Vec<ManifestFile>,
) -> Outcome {
    let min_count = table
        .property("commit.manifest.min-count-to-merge")
        .unwrap_or(DEFAULT_MIN_COUNT)
        .max(2);
    if table.property("commit.manifest-merge.enabled") == Some(false) {
        return Ok(());
    }
    let spec = table.metadata.default_partition_spec();
    let is_small = |manifest: &&ManifestFile| {
        is_own(&manifest.manifest_path)
            && manifest.content == ManifestContentType::Data
            && manifest.partition_spec_id == spec.spec_id()
            && file_count(manifest) < FILES_PER_MANIFEST
    };
    if all.iter().filter(is_small).count() < min_count {
        return Ok(());
    }
    let schema = table.metadata.current_schema();
    let (mut files, mut merged) = (Vec::new(), Vec::new());
    for manifest in all.iter().filter(is_small) {
        let (own, own_schema) = manifests::read(storage, manifest)?;
        // A column that has been widened gives partitions of another type.
        if spec.partition_type(&own_schema).ok() == spec.partition_type(schema).ok() {
            files.extend(own);
            merged.push(manifest.manifest_path.clone());
        }
        if files.len() >= FILES_PER_MANIFEST && merged.len() > 1 {
            break;
        }
    }
    if merged.len() > 1 {
        let target = ManifestTarget::new(table, snapshot_id, schema, spec);
        let manifest = manifests::write(storage, &target, files.into_iter().map(Entry::Existing))?;
        all.retain(|it| !merged.contains(&it.manifest_path));
        all.insert(0, manifest);
    }
    Ok(())
}
