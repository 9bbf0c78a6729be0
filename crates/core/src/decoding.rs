//! What a format needs besides its name.

use std::path::PathBuf;

use crate::{BinaryMode, Format, Secret, TimeMode};

/// How a record's value and key are read, beyond the value's [`Format`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decoding {
    pub value: FormatOptions,
    /// `None` takes a JSON object by its fields, and anything else as text.
    pub key: Option<(Format, FormatOptions)>,
    /// Without `key`, the value's format and registry, for the keys that name a schema there.
    pub framed_key: Option<(Format, FormatOptions)>,
    pub debezium: Option<Debezium>,
}

/// Each format looks only at its own options.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FormatOptions {
    pub csv: CsvOptions,
    /// An encoding's label, for CSV and syslog. `None` is UTF-8.
    pub encoding: Option<String>,
    /// The zone of syslog times that name none. `None` is UTC.
    pub timezone: Option<String>,
    pub schema: Option<SchemaFile>,
    pub registry: Option<RegistrySettings>,
    /// Whether Avro's bytes become base64 rather than hex.
    pub has_base64_bytes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CsvOptions {
    pub delimiter: String,
    pub quote: Option<u8>,
    /// What comes before a quote inside quotes. `None` is the quote itself.
    pub escape: Option<u8>,
    pub null: String,
    pub header: bool,
    /// Empty is the target's columns, in order.
    pub fields: Vec<String>,
    /// Whether a short row leaves its last fields absent, rather than being bad.
    pub fill_missing: bool,
    /// Fields in which `null` is only text.
    pub not_null: Vec<String>,
    /// What must come before a line break for it to end a row.
    pub line_prefix: String,
    /// Whether the rows are those of the file source, which people and spreadsheets write.
    pub is_from_file: bool,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: ",".into(),
            quote: Some(b'"'),
            escape: None,
            null: String::new(),
            header: false,
            fields: Vec::new(),
            fill_missing: false,
            not_null: Vec::new(),
            line_prefix: String::new(),
            is_from_file: false,
        }
    }
}

/// A schema as it was when the pipeline file was read.
#[derive(Clone, Debug, PartialEq)]
pub struct SchemaFile {
    /// Avro's JSON, or a Protobuf descriptor set.
    pub content: Vec<u8>,
    /// The full name of the Protobuf message.
    pub message: String,
    /// Whether records start with a registry's framing, whose id is then passed over.
    pub is_framed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RegistrySettings {
    /// May hold a user and a password.
    pub url: Secret,
    pub login: Option<RegistryLogin>,
    pub ca_file: Option<PathBuf>,
    /// A client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RegistryLogin {
    Basic { username: String, password: Secret },
    Bearer(Secret),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Debezium {
    /// What stands for a large value that did not change.
    pub placeholder: String,
    /// Whether decimals without a schema are base64 or digits. `None` refuses a value that could
    /// be either.
    pub has_base64_decimals: Option<bool>,
    /// `None` is base64 without a schema. With one, it refuses text that could be either.
    pub binary: Option<BinaryMode>,
    /// `None` is the connector's default, and refuses a count that looks like another unit's.
    pub times: Option<TimeMode>,
    /// Whether events have been through Debezium's unwrap transform.
    pub is_flattened: bool,
    /// Whether a record that is no event is a row as it stands.
    pub takes_plain_records: bool,
    pub applies_truncates: bool,
    pub skips_truncates: bool,
    pub skips_deletes: bool,
    /// Whether each event is a row of its own.
    pub keeps_history: bool,
}

impl Debezium {
    /// Debezium's default.
    pub const PLACEHOLDER: &str = "__debezium_unavailable_value";

    /// Whether rows are only ever added, each as its schema has it, so that none needs staging.
    pub fn only_appends(&self) -> bool {
        self.keeps_history && self.takes_plain_records && self.skips_deletes && self.skips_truncates
    }
}

impl Default for Debezium {
    fn default() -> Self {
        Self {
            placeholder: Self::PLACEHOLDER.into(),
            has_base64_decimals: None,
            binary: None,
            times: None,
            is_flattened: false,
            takes_plain_records: false,
            applies_truncates: false,
            skips_truncates: false,
            skips_deletes: false,
            keeps_history: false,
        }
    }
}

impl Format {
    pub fn has_fields(self) -> bool {
        !matches!(self, Self::Raw | Self::Text)
    }

    /// Whether values have fields, and are not plain JSON.
    pub fn is_decoded(self) -> bool {
        self.has_fields() && !matches!(self, Self::Json | Self::JsonLines)
    }
}
