//! The settings of the file and stdout sinks.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use offtake_core::{Keyword, RowSettings, Template};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Lines,
    JsonLines,
    Csv,
    Verbatim,
}

impl Keyword for Encoding {
    const KEYWORDS: &[(&str, Self)] = &[
        ("lines", Self::Lines),
        ("jsonl", Self::JsonLines),
        ("csv", Self::Csv),
        ("verbatim", Self::Verbatim),
    ];
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSettings {
    /// The leading part of the path, which holds no placeholder.
    pub root: PathBuf,
    /// The rest, which may be empty.
    pub below_root: Template,
    pub roll: Option<Roll>,
    /// Of an appended file that is created. `None` leaves them to the umask.
    pub permissions: Option<u32>,
    pub text: TextSettings,
}

impl FileSettings {
    /// With its placeholders.
    pub fn path(&self) -> PathBuf {
        self.root
            .join(self.below_root.to_string())
            .components()
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roll {
    pub bytes: u64,
    pub every: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TextSettings {
    pub encoding: Encoding,
    pub escape_formulas: bool,
    pub rows: RowSettings,
}
