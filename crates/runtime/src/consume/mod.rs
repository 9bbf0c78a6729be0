//! What `offtake consume` adds to its pipeline from a topic to stdout: decoding, and an end after
//! some records.

mod decoding;
mod limit;

use std::path::Path;
use std::sync::Arc;

use offtake_core::{FatalError, Format};

use self::decoding::Decode;
pub(crate) use self::limit::limited;
use crate::own_step::OwnStep;
use crate::{Pipeline, RunOptions, Running};

pub struct ConsumeOptions<'a> {
    pub until_end: bool,
    pub count: Option<u64>,
    /// The values' format. Without it, each schema in the registry or the file's name says.
    pub format: Option<Format>,
    /// A registry's URL.
    pub registry: Option<&'a str>,
    pub schema: Option<&'a Path>,
    /// Which of a Protobuf file's messages the values are.
    pub message: Option<&'a str>,
    /// Whether to pass over a registry's framing, with a schema from a file.
    pub is_framed: bool,
    pub shows_keys: bool,
}

impl Pipeline {
    /// For a pipeline with `format: raw`.
    #[doc(hidden)]
    pub fn consume(&self, options: &ConsumeOptions<'_>) -> Result<Running, FatalError> {
        let mut run = RunOptions::default().until_end(options.until_end);
        run.max_records = options.count;
        let step = Decode::new(options)?.map(|decode| OwnStep(Arc::new(decode)));
        Ok(self.spawn(run, step))
    }
}
