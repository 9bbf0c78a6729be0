//! `format` and `key_format`: a word, or a `kind` with its options.

use std::path::PathBuf;

use offtake_core::{
    CsvOptions, Decoding, Format, FormatOptions, Keyword, RegistryLogin, RegistrySettings,
    SchemaFile, Secret,
};

use crate::definition::KeySet;
use crate::definition::Syntax::{ByKind, Either, Keys};
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::section::{KIND, Section};
use crate::value_type::{ANY_TEXT, Custom, FLAG, NAMES, PATH, TEXT, Words};

pub(crate) const FORMAT: Key<(Format, FormatOptions)> = Key::optional(
    "format",
    &FORMAT_TYPE,
    "`json`, or `raw` where nothing needs fields",
    "How values are read. See [Formats](formats.md). `jsonl` is several values in a record, which \
     land together or not at all.",
);
pub(crate) const KEY_FORMAT: Key<(Format, FormatOptions)> = Key::optional(
    "key_format",
    &FORMAT_TYPE,
    "a JSON object, what the registry of `format` has a schema for, or else text",
    "How [records' keys](formats.md#keys) are read.",
);

const FORMAT_TYPE: Custom<(Format, FormatOptions)> = Custom {
    syntax: Either(&[&Words(Format::KEYWORDS), &ByKind(keys_by_kind)]),
    read: format,
};
const FORMAT_KIND: Required<Format> = Key::required(
    KIND,
    &Words(Format::KEYWORDS),
    "json",
    "The [format](formats.md).",
);

const PLAIN_KEYS: KeySet = KeySet {
    id: "plain_format",
    title: "Plain format",
    keys: &[&[&FORMAT_KIND]],
};
const JSON_KEYS: KeySet = KeySet {
    id: "json",
    title: "JSON format",
    keys: &[&[&FORMAT_KIND, &REGISTRY]],
};

const CSV_KEYS: KeySet = KeySet {
    id: "csv",
    title: "CSV format",
    keys: &[&[
        &FORMAT_KIND,
        &DELIMITER,
        &QUOTE,
        &ESCAPE,
        &NULL,
        &HEADER,
        &FIELDS,
        &FILL_MISSING,
        &NOT_NULL,
        &LINE_PREFIX,
        &ENCODING,
    ]],
};
const CHARACTER: Custom<CsvCharacter> = Custom::text("ASCII character or `none`", character);
const DELIMITER: Defaulted<String> = Key::defaulted(
    "delimiter",
    &ANY_TEXT,
    ",",
    "Stands between fields. It may have several bytes.",
);
const QUOTE: Defaulted<CsvCharacter> = Key::defaulted(
    "quote",
    &CHARACTER,
    "\"",
    "Encloses a field. It counts only at the start of one.",
);
const ESCAPE: Key<CsvCharacter> = Key::optional(
    "escape",
    &CHARACTER,
    "the quote",
    "What comes before a quote inside quotes.",
);
const NULL: Defaulted<String> = Key::defaulted(
    "null",
    &ANY_TEXT,
    "",
    "Text that is NULL, unless it is quoted.",
);
const HEADER: Defaulted<bool> = Key::defaulted(
    "header",
    &FLAG,
    "false",
    "Whether the first line of a file, or of a record of several lines, [names its \
     fields](formats.md#csv).",
);
const FIELDS: Key<Vec<String>> = Key::optional(
    "fields",
    &NAMES,
    "the table's columns in order, then `inputs`",
    "The fields' names. The default leaves out columns that `columns` fills from elsewhere.",
);
const FILL_MISSING: Defaulted<bool> = Key::defaulted(
    "fill_missing",
    &FLAG,
    "false",
    "Whether a short row leaves its last fields absent, rather than being bad.",
);
const NOT_NULL: Key<Vec<String>> = Key::optional(
    "not_null",
    &NAMES,
    "none",
    "Fields in which the `null` text is only text.",
);
const LINE_PREFIX: Defaulted<String> = Key::defaulted(
    "line_prefix",
    &ANY_TEXT,
    "",
    "Text that must come before a line break for it to end a row.",
);
const ENCODING: Key<String> = Key::optional(
    "encoding",
    &Custom::text("WHATWG label", encoding),
    "`utf-8`",
    "The character encoding, such as `latin1` or `shift_jis`.",
);

const SYSLOG_KEYS: KeySet = KeySet {
    id: "syslog",
    title: "Syslog format",
    keys: &[&[&FORMAT_KIND, &TIMEZONE, &ENCODING]],
};
const TIMEZONE: Key<String> = Key::optional(
    "timezone",
    &Custom::text("time zone", timezone),
    "UTC",
    "The zone of times that name none.",
);

const AVRO_KEYS: KeySet = KeySet {
    id: "avro",
    title: "Avro format",
    keys: &[&[&FORMAT_KIND, &REGISTRY, &SCHEMA, &FRAMED, &BYTES]],
};
const PROTOBUF_KEYS: KeySet = KeySet {
    id: "protobuf",
    title: "Protobuf format",
    keys: &[&[&FORMAT_KIND, &REGISTRY, &SCHEMA, &FRAMED, &MESSAGE]],
};
const REGISTRY: Key<RegistrySettings> = Key::optional(
    "registry",
    &Custom {
        syntax: Either(&[&HTTP_URL, &Keys(&REGISTRY_KEYS)]),
        read: registry,
    },
    "none",
    "A Confluent-compatible schema registry. References are followed.",
);
const SCHEMA: Key<PathBuf> = Key::optional(
    "schema",
    &PATH,
    "none",
    "In place of `registry`, a file: `.avsc`, `.proto` with its imports beside it, or a \
     descriptor set. Each record is one bare value.",
);
const FRAMED: Defaulted<bool> = Key::defaulted(
    "framed",
    &FLAG,
    "false",
    "With a `schema` file, whether to pass over a registry's framing.",
);
const BYTES: Defaulted<bool> = Key::defaulted(
    "bytes",
    &Words(&[("hex", false), ("base64", true)]),
    "hex",
    "How Avro's bytes are written inside JSON.",
);
const MESSAGE: Key<String> = Key::optional(
    "message",
    &TEXT,
    "the file's only one",
    "With a `schema` file of several messages, the one to read.",
);

const HTTP_URL: Custom<Secret> = Custom::text("URL", http_url);
const REGISTRY_KEYS: KeySet = KeySet {
    id: "registry",
    title: "Schema registry",
    keys: &[&[
        &URL, &USERNAME, &PASSWORD, &TOKEN, &CA_FILE, &CERT_FILE, &KEY_FILE,
    ]],
};
const URL: Required<Secret> = Key::required(
    "url",
    &HTTP_URL,
    "https://registry:8081",
    "The registry's HTTP or HTTPS address.",
);
const USERNAME: Key<String> = Key::optional(
    "username",
    &TEXT,
    "none",
    "The user for basic authentication. It goes with `password`.",
);
const PASSWORD: Key<String> =
    Key::optional("password", &TEXT, "none", "The password of `username`.");
const TOKEN: Key<String> = Key::optional(
    "token",
    &TEXT,
    "none",
    "A bearer token, in place of `username` and `password`.",
);
const CA_FILE: Key<PathBuf> = Key::optional(
    "ca_file",
    &PATH,
    "the system's",
    "The certificates that the registry's own is checked against.",
);
const CERT_FILE: Key<PathBuf> = Key::optional(
    "cert_file",
    &PATH,
    "none",
    "A client certificate. It goes with `key_file`.",
);
const KEY_FILE: Key<PathBuf> =
    Key::optional("key_file", &PATH, "none", "The private key of `cert_file`.");

/// A quote or an escape, either of which can be turned off.
#[derive(Clone, Copy)]
enum CsvCharacter {
    Off,
    Byte(u8),
}

impl CsvCharacter {
    fn byte(self) -> Option<u8> {
        match self {
            Self::Off => None,
            Self::Byte(byte) => Some(byte),
        }
    }
}

/// How a pipeline reads its records.
#[derive(Clone, Default)]
pub struct Formats {
    pub value: Option<Format>,
    pub decoding: Decoding,
}

impl Formats {
    /// The steps read the value's format, and the sink what they make of it.
    pub fn after_steps(&self) -> Self {
        Self {
            value: None,
            decoding: Decoding {
                value: FormatOptions::default(),
                ..self.decoding.clone()
            },
        }
    }
}

pub(crate) fn read(pipeline: &Section<'_>) -> Formats {
    let (value, options) = pipeline.read(&FORMAT).unzip();
    let key = pipeline.read_with(&KEY_FORMAT, |item| match KEY_FORMAT.read(item)? {
        (Format::Csv, options) if options.csv.fields.is_empty() => item.fail(
            "a key in CSV needs names for its fields",
            "list them, as in `{kind: csv, fields: [id]}`",
        ),
        key => Some(key),
    });
    let registered = options.clone().filter(|options| options.registry.is_some());
    Formats {
        value,
        decoding: Decoding {
            value: options.unwrap_or_default(),
            framed_key: value.zip(registered).filter(|_| key.is_none()),
            key,
            debezium: None,
        },
    }
}

fn keys(kind: Format) -> &'static KeySet {
    match kind {
        Format::Csv => &CSV_KEYS,
        Format::Syslog => &SYSLOG_KEYS,
        Format::Avro => &AVRO_KEYS,
        Format::Protobuf => &PROTOBUF_KEYS,
        Format::Json | Format::FramedJson => &JSON_KEYS,
        Format::JsonLines | Format::Raw | Format::Text => &PLAIN_KEYS,
    }
}

fn keys_by_kind() -> Vec<(&'static str, &'static KeySet)> {
    Format::KEYWORDS
        .iter()
        .map(|&(word, kind)| (word, keys(kind)))
        .collect()
}

fn format(item: &Item<'_>) -> Option<(Format, FormatOptions)> {
    let (kind, section) = if item.is_map() {
        let kind = FORMAT_KIND.read(&item.peek_required(&FORMAT_KIND)?)?;
        (kind, item.section(keys(kind))?)
    } else {
        (FORMAT_KIND.read(item)?, item.empty_section())
    };
    let options = options(&section, kind)?;
    match kind {
        Format::Avro | Format::Protobuf
            if options.schema.is_some() == options.registry.is_some() =>
        {
            item.fail(
                format!("{kind} needs either a `registry` or a `schema` file"),
                format!("write it like `{{kind: {kind}, registry: \"http://localhost:8081\"}}`"),
            )
        }
        Format::Json if options.registry.is_some() => Some((Format::FramedJson, options)),
        _ => Some((kind, options)),
    }
}

fn options(section: &Section<'_>, kind: Format) -> Option<FormatOptions> {
    if !section.has(&SCHEMA) {
        for item in [section.get(&FRAMED), section.get(&MESSAGE)]
            .into_iter()
            .flatten()
        {
            item.error(
                format!("`{}` goes with a `schema` file", item.name),
                "remove it, since each record names its own",
            );
        }
    }
    let options = FormatOptions {
        schema: section.read_with(&SCHEMA, |file| schema(section, file, kind)),
        registry: section.read(&REGISTRY),
        csv: csv(section),
        encoding: section.read(&ENCODING),
        timezone: section.read(&TIMEZONE),
        has_base64_bytes: section.value(&BYTES),
    };
    // One that has an error is not also reported as missing.
    let has_error = (section.has(&SCHEMA) && options.schema.is_none())
        || (section.has(&REGISTRY) && options.registry.is_none());
    if has_error { None } else { Some(options) }
}

fn encoding(item: &Item<'_>) -> Option<String> {
    item.parsed(
        "the name of an encoding",
        "`latin1`, `windows-1251` or `shift_jis`",
        |label| {
            encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
                .map(|_| label.to_owned())
        },
    )
}

pub fn timezone(item: &Item<'_>) -> Option<String> {
    item.parsed("a time zone", "`Europe/Berlin`", |name| {
        jiff::tz::TimeZone::get(name).ok().map(|_| name.to_owned())
    })
}

fn character(item: &Item<'_>) -> Option<CsvCharacter> {
    match item.any_text()?.as_bytes() {
        [] | b"none" => Some(CsvCharacter::Off),
        [byte] if !b" \r\n".contains(byte) => Some(CsvCharacter::Byte(*byte)),
        _ => item.invalid("one ASCII character, or `none`", "write it like `\"'\"`"),
    }
}

fn delimiter(item: &Item<'_>, quote: Option<u8>) -> Option<String> {
    let text = DELIMITER.read(item)?;
    if text.is_empty()
        || text
            .bytes()
            .any(|byte| b"\r\n".contains(&byte) || Some(byte) == quote)
    {
        return item.invalid(
            "text without a line break or the quote",
            "write it like `\";\"`, `\"\\t\"` or `\"||\"`",
        );
    }
    Some(text)
}

fn csv(section: &Section<'_>) -> CsvOptions {
    let quote = section.value(&QUOTE).byte();
    CsvOptions {
        delimiter: section.value_with(&DELIMITER, |item| delimiter(item, quote)),
        quote,
        escape: section.read(&ESCAPE).and_then(CsvCharacter::byte),
        null: section.value(&NULL),
        header: section.value(&HEADER),
        fields: section.read(&FIELDS).unwrap_or_default(),
        fill_missing: section.value(&FILL_MISSING),
        not_null: section.read(&NOT_NULL).unwrap_or_default(),
        line_prefix: section.value(&LINE_PREFIX),
        is_from_file: false,
    }
}

fn schema(section: &Section<'_>, file: &Item<'_>, kind: Format) -> Option<SchemaFile> {
    let message = section.read(&MESSAGE);
    let is_framed = section.value(&FRAMED);
    match (file.context.load_schema)(kind, &SCHEMA.read(file)?, message.as_deref()) {
        Ok(schema) => Some(SchemaFile {
            is_framed,
            ..schema
        }),
        Err(why) => file.fail(
            format!("`{}`: {why}", file.name),
            "mend the schema's file, or its path",
        ),
    }
}

fn http_url(item: &Item<'_>) -> Option<Secret> {
    let url = item.text()?;
    let place = ["http://", "https://"]
        .iter()
        .find_map(|scheme| url.strip_prefix(scheme));
    if place.is_some_and(|place| !place.is_empty() && !place.contains([' ', '?'])) {
        Some(Secret(url))
    } else {
        item.fail(
            format!("`{}` is no HTTP address", item.name),
            "write it like `https://registry:8081`",
        )
    }
}

fn registry(item: &Item<'_>) -> Option<RegistrySettings> {
    if !item.is_map() {
        return Some(RegistrySettings {
            url: URL.read(item)?,
            login: None,
            ca_file: None,
            identity: None,
        });
    }
    let section = item.section(&REGISTRY_KEYS)?;
    let login = match (
        section.read(&USERNAME),
        section.read(&PASSWORD),
        section.read(&TOKEN),
    ) {
        (None, None, token) => token.map(Secret).map(RegistryLogin::Bearer),
        (Some(username), Some(password), None) => Some(RegistryLogin::Basic {
            username,
            password: Secret(password),
        }),
        _ => item.fail(
            "a registry's login is a `username` with a `password`, or else a `token`",
            "give one of the two",
        ),
    };
    let identity = match (section.read(&CERT_FILE), section.read(&KEY_FILE)) {
        (None, None) => None,
        (Some(certificate), Some(key)) => Some((certificate, key)),
        _ => item.fail("`cert_file` and `key_file` go together", "give both"),
    };
    let ca_file = section.read(&CA_FILE);
    Some(RegistrySettings {
        url: section.read_required(&URL)?,
        login,
        ca_file,
        identity,
    })
}
