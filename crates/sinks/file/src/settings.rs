//! The settings of the file and stdout sinks.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use offtake_core::{ColumnRule, Keyword, OnRounding, RowSettings, Template, TopicSelection};
use offtake_lake::Compression;
use offtake_lake::s3::{Location, S3Settings};

use crate::compression;
use crate::placement::Placement;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Lines,
    JsonLines,
    Csv,
    Verbatim,
    Parquet,
}

impl Keyword for Encoding {
    const KEYWORDS: &[(&str, Self)] = &[
        ("lines", Self::Lines),
        ("jsonl", Self::JsonLines),
        ("csv", Self::Csv),
        ("verbatim", Self::Verbatim),
        ("parquet", Self::Parquet),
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
    pub root: Root,
    /// The rest, which may be empty.
    pub below_root: Template,
    pub roll: Option<Roll>,
    /// Of an appended file that is created. `None` leaves them to the umask.
    pub permissions: Option<u32>,
    /// `None` leaves it to the encoding, or to an appended file's name.
    pub compression: Option<Compression>,
    pub time_field: Option<ColumnRule>,
    /// That of the times in paths. `None` is UTC.
    pub timezone: Option<String>,
    pub text: TextSettings,
    pub parquet: ParquetSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Root {
    Folder(PathBuf),
    Bucket(BucketSettings),
}

#[derive(Clone, Debug, PartialEq)]
pub struct BucketSettings {
    /// Its key is empty, or ends in a slash.
    pub root: Location,
    pub s3: S3Settings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParquetSettings {
    #[cfg(feature = "parquet")]
    pub types: Vec<(String, offtake_columnar::ColumnType)>,
    pub on_rounding: OnRounding,
    pub lists_all_columns: bool,
}

impl FileSettings {
    /// The root, with this below it.
    pub fn shown(&self, below_root: &str) -> String {
        match &self.root {
            Root::Folder(root) => root
                .join(below_root)
                .components()
                .collect::<PathBuf>()
                .display()
                .to_string(),
            Root::Bucket(bucket) => format!("{}{below_root}", bucket.root)
                .trim_end_matches('/')
                .to_owned(),
        }
    }

    /// What a checkpoint calls its files. Not the root, since the checkpoint moves with that.
    pub fn target(&self) -> String {
        format!("files in ./{}", self.below_root)
    }

    pub fn placement(&self, topics: &TopicSelection) -> Placement {
        Placement::new(
            &self.below_root,
            topics,
            &self.text.rows,
            self.time_field.as_ref(),
            self.timezone.as_deref(),
        )
    }

    /// Of a rolled file.
    pub fn extension(&self) -> String {
        let plain = match self.text.encoding {
            Encoding::Parquet => return "parquet".into(),
            Encoding::Lines | Encoding::Verbatim => "txt",
            Encoding::JsonLines => "jsonl",
            Encoding::Csv => "csv",
        };
        match self.compression.and_then(compression::marks) {
            Some((ending, _)) => format!("{plain}.{ending}"),
            None => plain.into(),
        }
    }

    /// Whether a rolled file can only be committed whole.
    pub fn has_whole_files(&self) -> bool {
        matches!(self.root, Root::Bucket(_))
            || self.text.encoding == Encoding::Parquet
            || self.compression.is_some_and(|it| it != Compression::None)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
