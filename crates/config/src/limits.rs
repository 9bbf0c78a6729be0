//! The keys that bound a pipeline's batches, memory and threads.

use std::time::Duration;

use offtake_core::{Keyword, Limits, WorkerQueues};

use crate::definition::KeySet;
use crate::definition::Syntax::Keys;
use crate::key::{Defaulted, Key};
use crate::plan::Sinks;
use crate::process::PROCESS;
use crate::section::Section;
use crate::value_type::{ByteSize, Count, DURATION, Words};

pub(crate) const BATCH: Key = Key::optional(
    "batch",
    &Keys(&BATCH_KEYS),
    "the default of each key",
    "What closes a batch: whichever of its limits comes first. With `records` or `bytes`, each \
     batch is a transaction even in a [backlog](tables.md#a-backlog).",
);
pub(crate) const MEMORY: Defaulted<usize> = Key::defaulted(
    "memory",
    &ByteSize {
        min: "1MB",
        max: "64GiB",
    },
    "64MiB",
    "[Bounds](delivery.md#memory) the records in flight: as fetched, as steps leave them, and \
     encoded. One oversized record is always let through.",
);
pub(crate) const PROCESS_MEMORY: Key<usize> = Key::optional(
    "memory",
    &ByteSize {
        min: "1MB",
        max: "64GiB",
    },
    "each pipeline has its own",
    "[Bounds](delivery.md#memory) the records in flight of all these pipelines together.",
);
pub(crate) const WORKERS: Key<usize> = Key::optional(
    "workers",
    &Count { min: 1, max: 1024 },
    "one less than the cores; with `process`, all of them",
    "How many threads may process and encode for it at once. Output is always in offset order.",
);
pub(crate) const WORKER_QUEUES: Defaulted<WorkerQueues> = Key::defaulted(
    "worker_queues",
    &Words(WorkerQueues::KEYWORDS),
    "shared",
    "Whether workers take work from one queue, or are dealt it in turn.",
);

const BATCH_KEYS: KeySet = KeySet {
    id: "batch",
    title: "Batch",
    keys: &[&[&RECORDS, &BYTES, &WAIT]],
};
const RECORDS: Defaulted<usize> = Key::defaulted(
    "records",
    &Count {
        min: 1,
        max: 100_000_000,
    },
    "50000",
    "A batch closes at this many records.",
);
const BYTES: Defaulted<usize> = Key::defaulted(
    "bytes",
    &ByteSize {
        min: "1",
        max: "1GiB",
    },
    "16MiB",
    "A batch closes at this size, or when it takes a fifth of `memory` in all its forms.",
);
const WAIT: Defaulted<Duration> = Key::defaulted(
    "wait",
    &DURATION,
    "25ms",
    "A batch closes after this time. For rolled files the default is 250 ms.",
);

pub(crate) fn read(
    pipeline: &Section<'_>,
    buffer_records: Option<usize>,
    sinks: Option<&Sinks>,
) -> Limits {
    let batch = pipeline.subsection(&BATCH, &BATCH_KEYS);
    let batch_wait = match sinks.and_then(|sinks| sinks.capabilities().batch_wait) {
        Some(preferred) => batch.read(&WAIT).unwrap_or(preferred),
        None => batch.value(&WAIT),
    };
    Limits {
        batch_records: batch.value(&RECORDS),
        batch_bytes: batch.value(&BYTES),
        batch_wait,
        batches_may_join: !batch.has(&RECORDS) && !batch.has(&BYTES),
        memory_bytes: pipeline.value(&MEMORY),
        process_memory_bytes: None,
        buffer_records,
        worker_queues: pipeline.value(&WORKER_QUEUES),
        workers: pipeline
            .read(&WORKERS)
            .unwrap_or_else(|| default_workers(pipeline)),
    }
}

/// Without steps, one core is left for reading and committing, which a burst of encoding would
/// otherwise hold up.
fn default_workers(pipeline: &Section<'_>) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if pipeline.has(&PROCESS) {
        cores
    } else {
        cores.max(2) - 1
    }
}
