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
    pub events: ChangeEvents,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProcessStep {
    Jq(String),
    Python(PythonSettings),
    Edit(crate::EditStep),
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

/// What some records are to the sinks that follow the steps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ChangeEvents {
    pub are_whole: bool,
    pub are_flattened: bool,
}
