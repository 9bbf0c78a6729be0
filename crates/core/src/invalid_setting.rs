//! How the crate that will use a setting tells the pipeline file's reader that it cannot.

use std::fmt;

/// What is wrong with a value, apart from what to do about it, since a diagnostic shows the two in
/// different places.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidSetting {
    pub problem: String,
    pub remedy: Option<String>,
}

impl InvalidSetting {
    pub fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            remedy: Some(remedy.into()),
        }
    }

    pub fn without_remedy(problem: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            remedy: None,
        }
    }
}

impl fmt::Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(f, "{}; {remedy}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl std::error::Error for InvalidSetting {}
