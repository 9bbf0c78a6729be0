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
