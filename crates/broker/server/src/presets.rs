//! The topics that the configuration asks for.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use offtake_log::{Log, ValidatedBatch};
use offtake_wire::batch::{self, BatchHeader, BatchRecord};

use crate::TopicSpec;
use crate::api_error::{ApiError, ErrorCode};
use crate::broker::BrokerState;
use crate::topics::TopicDefinition;

impl BrokerState {
    pub fn set_up(&self, spec: &TopicSpec) -> Result<(), ApiError> {
        if self.topics.get(&spec.name).is_ok() {
            self.topics.alter(&spec.name, false, |definition| {
                definition.partitions = definition.partitions.max(spec.partitions.unwrap_or(0));
                definition.overrides.extend(spec.settings.clone());
                Ok(())
            })?;
        } else {
            let partitions = spec
                .partitions
                .unwrap_or_else(|| self.settings.get("num.partitions"));
            self.topics.create(
                &spec.name,
                TopicDefinition {
                    partitions,
                    overrides: spec.settings.clone(),
                },
                false,
            )?;
        }
        self.topics
            .partition(&spec.name, 0)?
            .with(|log| match &spec.sample {
                Some(path) if log.end_offset() == 0 => {
                    load_sample(log, path, self.storage.now_ms())
                }
                _ => Ok(()),
            })
    }
}

/// As one batch, so that a crash leaves all of it or none.
fn load_sample(log: &mut Log, path: &Path, now_ms: i64) -> Result<(), ApiError> {
    let invalid = |problem| ApiError::new(ErrorCode::InvalidRecord, problem);
    let limit = log.config().max_message_bytes;
    let mut text = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut text));
    let size = read.map_err(|error| {
        invalid(format!(
            "cannot read {}: {error}; correct `sample`",
            path.display()
        ))
    })?;
    if size as u64 > limit {
        return Err(invalid(format!(
            "{} is over the topic's max.message.bytes, {limit}; raise that or shorten it",
            path.display()
        )));
    }
    let lines = text
        .split(|byte| *byte == b'\n')
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let mut records = (0..).zip(lines.filter(|line| !line.is_empty())).peekable();
    if records.peek().is_some() {
        let bytes = batch::build(
            BatchHeader::PLAIN,
            records.map(|(n, line)| BatchRecord::new(n, now_ms, None, Some(line))),
        )?;
        log.append(ValidatedBatch::new(&bytes, log.config(), now_ms)?)?;
    }
    Ok(log.sync()?)
}
