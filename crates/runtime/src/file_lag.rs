//! Keeps the lengths of a file source's files up to date while the source itself cannot: when its
//! sink is blocked, and after the pipeline has failed.

use std::os::unix::fs::MetadataExt;

use offtake_engine::Status;

/// It may wait for a disk.
pub(crate) fn sample_lengths(status: &Status) {
    for (partition, seen) in status.activity(|activity| activity.files.clone()) {
        // After a rotation, the path is that of another file.
        let metadata = std::fs::metadata(&seen.path).ok();
        let Some(metadata) = metadata.filter(|it| it.ino() == seen.inode) else {
            continue;
        };
        status.activity(|activity| {
            if let Some(file) = activity.files.get_mut(&partition) {
                file.length = metadata.len();
            }
        });
    }
}
