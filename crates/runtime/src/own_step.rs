//! A step that is a function of the embedding program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use offtake_core::text::printable;
use offtake_core::{Batch, CauseCode, FatalError, Headers, Partition, Processed, RecordError};
use offtake_engine::{Pending, Processor};
use offtake_formats::TypeCarrier;

/// A record, as a step of the program's own sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    headers: Headers<'a>,
}

impl<'a> Record<'a> {
    /// Names and values, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        self.headers
    }
}

type Function = dyn Fn(Record<'_>) -> Result<Vec<Vec<u8>>, String> + Send + Sync;

/// A step that no pipeline file names. The shards share it.
#[derive(Clone)]
pub(crate) struct OwnStep(pub Arc<dyn Processor>);

impl Processor for OwnStep {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        self.0.begin(batch, partitions)
    }
}

pub(crate) struct FunctionStep(pub Box<Function>);

/// By Rust's custom, the details of the program's message follow a colon or are in brackets.
fn step_error(message: &str) -> RecordError {
    let message = printable(message);
    let summary = RecordError::summarize_foreign(&message, &[" (", ": "]);
    RecordError::with_summary(CauseCode::StepFailed, message, summary)
}

impl Processor for FunctionStep {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        let run = move || {
            let (mut done, mut carrier) = (Processed::default(), TypeCarrier::default());
            for record in batch.good_records() {
                let Some(value) = record.value else {
                    done.push(&record, None);
                    continue;
                };
                let (meta, partition) = (record.meta, &partitions[record.meta.slot as usize]);
                let seen = Record {
                    topic: &partition.topic,
                    partition: partition.number,
                    offset: meta.offset,
                    timestamp_ms: Some(meta.timestamp_ms).filter(|&millis| millis >= 0),
                    key: record.key,
                    value,
                    headers: record.headers,
                };
                match (self.0)(seen) {
                    Ok(values) => values.iter().for_each(|value| {
                        done.push_typed(&record, Some(value), carrier.of_output(&record, value))
                    }),
                    Err(message) => done.rejects.push((record.index, step_error(&message))),
                }
            }
            done
        };
        Box::new(move || {
            catch_unwind(AssertUnwindSafe(run)).map_err(|_| {
                FatalError::failed("the program's own step panicked. What was committed is safe")
            })
        })
    }
}
