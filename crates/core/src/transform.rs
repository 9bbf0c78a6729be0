//! What chooses and rewrites a sink's records: filters and templates.

use crate::{Keyword, OnBadCast};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TransformSettings {
    pub message: MessageSettings,
    /// A record is written once for each that it passes. Without any, it is written once.
    pub filters: Vec<Filter>,
    pub template: Option<String>,
    pub key_template: Option<String>,
    /// The part of a file's path that is below its root.
    pub path_template: Option<String>,
    pub time: TimeStyle,
    /// `None` rejects.
    pub on_bad_cast: Option<OnBadCast>,
}

impl TransformSettings {
    /// Whether records pass as they are.
    pub fn is_plain(&self) -> bool {
        self.filters.is_empty()
            && self.template.is_none()
            && self.key_template.is_none()
            && self.path_template.is_none()
    }
}

/// How filters and templates see a record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MessageSettings {
    pub flags: Vec<MessageFlag>,
    /// Of a message that names none. `None` is `user.notice`.
    pub facility: Option<u8>,
    pub level: Option<u8>,
    /// Each replaces what the message says. The priority is eight times the facility, plus the
    /// level.
    pub priority: Option<u16>,
    pub host: Option<String>,
    pub program: Option<String>,
    /// The zone of times that name none. `None` is the system's.
    pub timezone: Option<String>,
    /// A regular expression for words that are never a host.
    pub bad_host: Option<String>,
    /// Replaces the domain of this machine's name.
    pub domain: Option<String>,
    pub source: String,
    pub tags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageFlag {
    Syslog,
    LocalHost,
    LocalTime,
    NoHostname,
    NoLegacyHeader,
    NoMetadata,
    OneLine,
    KeepRaw,
    Untyped,
    ExactTypes,
    ParserTags,
    NoHeader,
    CheckHost,
    FullHost,
    LowerHost,
    ChainHosts,
}

impl Keyword for MessageFlag {
    const KEYWORDS: &[(&str, Self)] = &[
        ("syslog", Self::Syslog),
        ("local-host", Self::LocalHost),
        ("local-time", Self::LocalTime),
        ("no-hostname", Self::NoHostname),
        ("no-legacy-header", Self::NoLegacyHeader),
        ("no-metadata", Self::NoMetadata),
        ("one-line", Self::OneLine),
        ("keep-raw", Self::KeepRaw),
        ("untyped", Self::Untyped),
        ("exact-types", Self::ExactTypes),
        ("parser-tags", Self::ParserTags),
        ("no-header", Self::NoHeader),
        ("check-host", Self::CheckHost),
        ("full-host", Self::FullHost),
        ("lower-host", Self::LowerHost),
        ("chain-hosts", Self::ChainHosts),
    ];
}

/// How templates write times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimeStyle {
    /// `None` is the zone that each time came with.
    pub zone: Option<String>,
    pub path_zone: Option<String>,
    pub fraction_digits: usize,
    pub stamp: StampFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StampFormat {
    #[default]
    Bsd,
    Iso,
    Full,
    Unix,
}

impl Keyword for StampFormat {
    const KEYWORDS: &[(&str, Self)] = &[
        ("bsd", Self::Bsd),
        ("iso", Self::Iso),
        ("full", Self::Full),
        ("unix", Self::Unix),
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Levels(Vec<u8>),
    Facilities(Vec<u8>),
    /// A template, and a regular expression that is searched for in what it gives.
    Matches {
        subject: String,
        pattern: String,
    },
    InList {
        subject: String,
        values: Vec<String>,
    },
    Compare(Operand, Operator, Operand),
    Tags(Vec<String>),
    Edit(Edit),
}

/// A test that changes the message, for the tests after it and for the templates. A filter that
/// fails takes its changes back.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Set {
        name: String,
        value: Operand,
    },
    Unset {
        name: String,
    },
    Replace {
        name: String,
        pattern: String,
        template: String,
        is_global: bool,
        stores_groups: bool,
    },
    /// As [`Filter::Matches`], and stores the groups of the match.
    Capture {
        subject: String,
        pattern: String,
    },
    ParseJson {
        subject: String,
        prefix: String,
        marker: String,
    },
    ParsePairs {
        subject: String,
        prefix: String,
        value_separator: u8,
        pair_separator: String,
    },
}

/// A template, and the type that its text is taken for in place of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub template: String,
    pub cast: Option<ValueType>,
}

/// What the text of a message's value stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Text,
    Integer,
    Float,
    Bool,
    Json,
    List,
    Time,
    Null,
}

impl Keyword for ValueType {
    const KEYWORDS: &[(&str, Self)] = &[
        ("string", Self::Text),
        ("int", Self::Integer),
        ("int32", Self::Integer),
        ("int64", Self::Integer),
        ("integer", Self::Integer),
        ("double", Self::Float),
        ("float", Self::Float),
        ("boolean", Self::Bool),
        ("json", Self::Json),
        ("literal", Self::Json),
        ("list", Self::List),
        ("datetime", Self::Time),
        ("null", Self::Null),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    AsText(Relation),
    ByType(Relation),
    /// Values of different types are unequal.
    Strictly(Relation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Keyword for Operator {
    const KEYWORDS: &[(&str, Self)] = &[
        ("eq", Self::AsText(Relation::Equal)),
        ("ne", Self::AsText(Relation::Unequal)),
        ("lt", Self::AsText(Relation::Less)),
        ("le", Self::AsText(Relation::AtMost)),
        ("gt", Self::AsText(Relation::Greater)),
        ("ge", Self::AsText(Relation::AtLeast)),
        ("==", Self::ByType(Relation::Equal)),
        ("!=", Self::ByType(Relation::Unequal)),
        ("<", Self::ByType(Relation::Less)),
        ("<=", Self::ByType(Relation::AtMost)),
        (">", Self::ByType(Relation::Greater)),
        (">=", Self::ByType(Relation::AtLeast)),
        ("===", Self::Strictly(Relation::Equal)),
        ("!==", Self::Strictly(Relation::Unequal)),
    ];
}
