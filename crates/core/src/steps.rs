//! The settings of `process`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Format, FormatOptions, Keyword, Secret};

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    /// What the first step reads.
    pub format: Option<Format>,
    pub options: FormatOptions,
    pub steps: Vec<ProcessStep>,
    pub order: Order,
    /// Whether the sink reads the outputs as whole change events.
    pub has_change_events: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProcessStep {
    Jq(String),
    Python(PythonSettings),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PythonSettings {
    pub path: PathBuf,
    pub interpreter: PathBuf,
    pub environment: BTreeMap<String, Secret>,
    /// For one call.
    pub timeout: Duration,
    pub follows_bruco: bool,
}

/// Which calls of a handler keep their order. All others may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Partition,
    Key,
    None,
}

impl Keyword for Order {
    const KEYWORDS: &[(&str, Self)] = &[
        ("partition", Self::Partition),
        ("key", Self::Key),
        ("none", Self::None),
    ];
}
