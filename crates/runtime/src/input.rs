//! A plan's source, whose kind is matched here.

use offtake_config::Plan;
use offtake_core::FatalError;
use offtake_engine::{Source, Status, Stop};
use offtake_kafka::{GroupOffsets, KafkaSource};
use offtake_local::{FileSource, FileSourcePlan};

/// A plan's source, before the engine takes it.
pub(crate) enum Input {
    Kafka(Box<KafkaSource>),
    Files(Box<FileSource>),
}

impl Input {
    pub fn new(
        plan: &Plan,
        until_end: bool,
        status: &Status,
        stop: &Stop,
    ) -> Result<Self, FatalError> {
        Ok(match &plan.source.files {
            Some(files) => {
                let plan = FileSourcePlan {
                    files,
                    topic: plan.source.topics.exact_names().collect(),
                    format: (plan.format, &plan.decoding.value),
                    on_gap: plan.source.on_gap,
                    until_end,
                    continues_in_copies: plan.resume && !plan.source.is_read_only,
                };
                Self::Files(Box::new(FileSource::new(plan, status)))
            }
            None => Self::Kafka(Box::new(KafkaSource::new(
                &plan.source_plan(),
                until_end,
                status,
                stop,
            )?)),
        })
    }

    /// For a source that was made with `until_end`.
    pub fn end_before_time(&mut self, millis: i64) -> Result<(), FatalError> {
        let Self::Kafka(source) = self else {
            return Err(FatalError::usage(
                "`--until` goes by the timestamps of Kafka's records, and the lines of a file have \
                 none. Use `--until-end`",
            ));
        };
        source.end_before_time(millis);
        Ok(())
    }

    pub fn group_offsets(&self) -> Option<GroupOffsets> {
        if let Self::Kafka(source) = self {
            source.group_offsets()
        } else {
            None
        }
    }

    pub fn into_source(self) -> Box<dyn Source> {
        match self {
            Self::Kafka(source) => source,
            Self::Files(source) => source,
        }
    }
}
