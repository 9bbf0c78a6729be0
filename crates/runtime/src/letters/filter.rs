//! Which dead letters a command is about.

use offtake_core::CauseCode;
use offtake_core::text::{counted, printable};
use offtake_sink::StoredDeadLetter;

use super::grouping::summary_of;

/// A letter must meet each part that is given, and any one entry of a list. The default takes all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LetterFilter {
    /// Each is a cause code, or else a part of a [`Cause::cause`](crate::Cause::cause).
    pub causes: Vec<String>,
    pub topics: Vec<String>,
    pub partitions: Vec<i32>,
    pub offsets: Vec<i64>,
    /// Letters that failed at this time or later, in milliseconds since 1970.
    pub since_ms: Option<i64>,
}

fn is_code(cause: &str) -> bool {
    CauseCode::ALL.iter().any(|code| code.as_str() == cause)
}

fn has_cause(letter: &StoredDeadLetter, cause: &str) -> bool {
    letter.code.as_deref() == Some(cause) || (!is_code(cause) && summary_of(letter).contains(cause))
}

fn allows<T: PartialEq>(wanted: &[T], found: &T) -> bool {
    wanted.is_empty() || wanted.contains(found)
}

impl LetterFilter {
    /// It warns where the result may not be what was meant.
    pub(super) fn choose(&self, mut letters: Vec<StoredDeadLetter>) -> Vec<StoredDeadLetter> {
        for cause in self.causes.iter().filter(|cause| !is_code(cause)) {
            if !letters.iter().any(|letter| has_cause(letter, cause)) {
                tracing::warn!(
                    "`{}` is part of no letter's cause, nor one of the codes {}",
                    printable(cause),
                    CauseCode::ALL.map(CauseCode::as_str).join(", ")
                );
            }
        }
        letters.retain(|letter| {
            let mut causes = self.causes.iter();
            (self.causes.is_empty() || causes.any(|cause| has_cause(letter, cause)))
                && allows(&self.topics, &letter.partition.topic)
                && allows(&self.partitions, &letter.partition.number)
                && allows(&self.offsets, &letter.offset)
        });
        let Some(since) = self.since_ms else {
            return letters;
        };
        let undated = letters.iter().filter(|it| it.failed_at_ms.is_none());
        if let undated @ 1.. = undated.count() {
            tracing::warn!(
                "`--since` leaves out {} stored without the time of failure",
                counted(undated as u64, "letter")
            );
        }
        letters.retain(|letter| letter.failed_at_ms.is_some_and(|at| at >= since));
        letters
    }
}
