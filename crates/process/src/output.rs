//! What every step does with a record's outputs, so that each can be traced to its record.

use offtake_core::{Processed, Record};

use crate::error::StepError;

/// Takes back the outputs of `record`, and makes it a bad record.
pub fn reject(out: &mut Processed, record: &Record<'_>, error: StepError) {
    while out.origins.last() == Some(&record.index) {
        out.origins.pop();
    }
    out.batch.truncate(out.origins.len());
    out.rejects.push((record.index, error.into()));
}
