//! Notes in `data_dir` which letters of a file or a topic are discarded, for a sink that is no
//! database and so cannot note it itself.

use std::path::PathBuf;

use offtake_config::Plan;
use offtake_core::{FatalError, Partition};
use offtake_engine::Outcome;
use offtake_local::{Instance, disk};
use offtake_sink::{SettledLetters, StoredDeadLetter};
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "discarded-letters.json";

#[derive(Default, Serialize, Deserialize)]
struct Discarded {
    letters: Vec<DiscardedLetter>,
}

#[derive(Serialize, Deserialize)]
struct DiscardedLetter {
    #[serde(flatten)]
    partition: Partition,
    offset: i64,
    checksum: u32,
    failed_at_ms: i64,
}

fn path(plan: &Plan, pipeline: &str) -> PathBuf {
    Instance::new(&plan.data_dir, pipeline).path(FILE_NAME)
}

/// Adds those that are noted in `data_dir`, under any of the pipeline's `names`.
pub(super) fn add_discarded(
    plan: &Plan,
    names: &[String],
    settled: &mut SettledLetters,
) -> Result<(), FatalError> {
    for name in names {
        let discarded: Discarded = disk::load(&path(plan, name))?.unwrap_or_default();
        for letter in discarded.letters {
            let key = (letter.partition, letter.offset, letter.checksum);
            settled.insert(key, letter.failed_at_ms);
        }
    }
    Ok(())
}

pub(super) fn note_discarded(plan: &Plan, letters: &[StoredDeadLetter]) -> Outcome {
    let path = path(plan, &plan.name);
    let mut discarded: Discarded = disk::load(&path)?.unwrap_or_default();
    discarded
        .letters
        .extend(letters.iter().map(|letter| DiscardedLetter {
            partition: letter.partition.clone(),
            offset: letter.offset,
            checksum: letter.checksum,
            failed_at_ms: letter.failed_at_ms.unwrap_or(0),
        }));
    disk::save(&path, &discarded)
}
