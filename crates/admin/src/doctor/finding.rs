//! One thing that the doctor has to say. Scripts rely on the codes.
//!
//! A remedy is a command that clears its finding. So a note, which needs no fix, has none, and
//! neither has a warning of something that no setting can undo.

use serde::Serialize;
use serde_json::Value as Json;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingSeverity {
    Warning,
    Note,
}

#[derive(Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub topic: String,
    pub severity: FindingSeverity,
    pub message: String,
    /// Empty if there is none.
    pub remedy: String,
    /// The figures of the message, for scripts.
    #[serde(flatten)]
    numbers: Json,
}

/// Where a remedy's settings are to be applied.
#[derive(Clone, Copy)]
pub(super) enum RemedyTarget<'a> {
    /// `flags` make a command reach the cluster. Each has a space before it.
    Cluster { flags: &'a str },
    /// A topic that exists only in `doctor --plan`.
    Plan,
}

impl Finding {
    pub(super) fn note(code: &'static str, topic: &str, message: String, numbers: Json) -> Self {
        Self {
            code,
            topic: topic.to_owned(),
            severity: FindingSeverity::Note,
            message,
            remedy: String::new(),
            numbers,
        }
    }

    pub(super) fn warning(code: &'static str, topic: &str, message: String, numbers: Json) -> Self {
        Self {
            severity: FindingSeverity::Warning,
            ..Self::note(code, topic, message, numbers)
        }
    }

    /// Without `settings` it stays without a remedy.
    pub(super) fn with_remedy(mut self, target: RemedyTarget<'_>, settings: &[String]) -> Self {
        if settings.is_empty() {
            return self;
        }
        let settings: String = settings
            .iter()
            .map(|setting| format!(" --set {setting}"))
            .collect();
        self.remedy = match target {
            RemedyTarget::Cluster { flags } => {
                format!("offtake topic alter {}{settings}{flags}", self.topic)
            }
            RemedyTarget::Plan => format!("plan with{settings}"),
        };
        self
    }
}
