use std::collections::BTreeSet;

use crate::Positions;

/// Why a run or a command ended badly. The message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// Ordered by how urgently a person must hear of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    Failed,
    Usage,
    DataMissing,
}

impl Failure {
    pub fn failed(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Failed, message: message.into() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Usage, message: message.into() }
    }

    pub fn data_missing(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::DataMissing, message: message.into() }
    }

    /// The saved positions of `pipeline` describe what was written somewhere else.
    pub fn other_target(pipeline: &str, saved: &str, configured: &str) -> Self {
        let [saved, configured] = [saved, configured].map(|targets| targets.replace('\n', " and "));
        Self::usage(crate::text::printable(&format!(
            "the saved positions of `{pipeline}` belong to {saved}, but the pipeline now writes to {configured}. \
             If this is another pipeline, give it a `name` and a `group` of its own. Otherwise go on from the same offsets with \
             `offtake offsets reset FILE --to saved`, or load the new target whole after `offtake offsets reset FILE --to earliest`"
        )))
    }

    /// Adds a flag, such as `--sink`, to each command that the message tells the user to run.
    pub fn narrowed(self, flag: &str, value: &str) -> Self {
        let added = crate::text::printable(&format!(" FILE {flag} {}", crate::text::shell_word(value)));
        let narrow = |part: &str| match part.starts_with("offtake offsets ") {
            true => part.replacen(" FILE", &added, 1),
            false => part.to_owned(),
        };
        Self { message: self.message.split('`').map(narrow).collect::<Vec<_>>().join("`"), ..self }
    }

    /// The same with `--topic` for each of `some`, unless that is all the topics that the pipeline reads.
    pub fn for_topics(self, some: &BTreeSet<&str>, positions: &Positions) -> Self {
        if positions.keys().all(|partition| some.contains(partition.topic.as_str())) {
            return self;
        }
        some.iter().fold(self, |failure, topic| failure.narrowed("--topic", topic))
    }

    /// `what` was stored by a later release.
    pub fn newer_format(what: &str, found: i64, known: i64) -> Self {
        Self::failed(format!(
            "{what} has format version {found}, and this Offtake knows versions up to {known}. Upgrade Offtake"
        ))
    }
}

impl FailureKind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Usage => 2,
            Self::DataMissing => 3,
        }
    }
}
