//! `format` and `key_format`: a word, or a `kind` with its options.

use offtake_core::{CsvOptions, Decoding, Format, FormatOptions, RegistryLogin, RegistrySettings, SchemaFile, Secret};

use crate::reader::{Item, Section};

/// How a pipeline reads its records.
#[derive(Clone, Default)]
pub struct Formats {
    pub value: Option<Format>,
    pub decoding: Decoding,
}

impl Formats {
    /// The steps read the value's format, and the sink what they make of it.
    pub fn after_steps(&self) -> Self {
        Self { value: None, decoding: Decoding { value: FormatOptions::default(), ..self.decoding.clone() } }
    }
}

pub(crate) fn read(pipeline: &Section<'_>) -> Formats {
    let (value, options) = pipeline.read("format", format).unzip();
    let key = pipeline.read("key_format", |item| match format(item)? {
        (Format::Csv, options) if options.csv.fields.is_empty() => {
            item.fault("a key in CSV needs names for its fields", "list them, as in `{kind: csv, fields: [id]}`")
        }
        key => Some(key),
    });
    Formats { value, decoding: Decoding { value: options.unwrap_or_default(), key, debezium: None } }
}

fn keys(kind: Format) -> &'static [&'static str] {
    match kind {
        Format::Csv => &[
            "kind",
            "delimiter",
            "quote",
            "escape",
            "null",
            "header",
            "fields",
            "fill_missing",
            "not_null",
            "line_prefix",
            "encoding",
        ],
        Format::Syslog => &["kind", "timezone", "encoding"],
        Format::Avro => &["kind", "registry", "schema", "framed", "bytes"],
        Format::Protobuf => &["kind", "registry", "schema", "framed", "message"],
        Format::Json | Format::FramedJson => &["kind", "registry"],
        Format::JsonLines | Format::Raw | Format::Text => &["kind"],
    }
}

fn format(item: &Item<'_>) -> Option<(Format, FormatOptions)> {
    let (kind, options) = if item.is_map() {
        let Some((_, kind)) = item.entries()?.into_iter().find(|(key, _)| *key == "kind") else {
            return item.fault(format!("`{}` has no `kind`", item.name), "add it, as in `kind: json`");
        };
        let kind = kind.word()?;
        (kind, options(&item.section(keys(kind))?, kind)?)
    } else {
        (item.word()?, FormatOptions::default())
    };
    match kind {
        Format::Avro | Format::Protobuf if options.schema.is_some() == options.registry.is_some() => item.fault(
            format!("{kind} needs either a `registry` or a `schema` file"),
            format!("write it like `{{kind: {kind}, registry: \"http://localhost:8081\"}}`"),
        ),
        Format::Json if options.registry.is_some() => Some((Format::FramedJson, options)),
        _ => Some((kind, options)),
    }
}

fn options(section: &Section<'_>, kind: Format) -> Option<FormatOptions> {
    if section.get("schema").is_none() {
        for item in ["framed", "message"].iter().filter_map(|key| section.get(key)) {
            item.error(
                format!("`{}` goes with a `schema` file", item.name),
                "remove it, since each record names its own",
            );
        }
    }
    let encoding = |item: &Item<'_>| {
        item.parsed("the name of an encoding", "`latin1`, `windows-1251` or `shift_jis`", |label| {
            encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(|_| label.to_owned())
        })
    };
    let timezone = |item: &Item<'_>| {
        item.parsed("a time zone", "`Europe/Berlin`", |name| {
            jiff::tz::TimeZone::get(name).ok().map(|_| name.to_owned())
        })
    };
    let schema = section.get("schema").map_or(Some(None), |file| schema(section, file, kind).map(Some));
    let registry = section.get("registry").map_or(Some(None), |item| registry(item).map(Some));
    Some(FormatOptions {
        csv: csv(section),
        encoding: section.read("encoding", encoding),
        timezone: section.read("timezone", timezone),
        schema: schema?,
        registry: registry?,
        has_base64_bytes: section
            .read("bytes", |item| item.one_of(&[("hex", false), ("base64", true)]))
            .unwrap_or(false),
    })
}

fn csv(section: &Section<'_>) -> CsvOptions {
    let character = |item: &Item<'_>| match item.any_text()?.as_bytes() {
        [] | b"none" => Some(None),
        [byte] if !b" \r\n".contains(byte) => Some(Some(*byte)),
        _ => item.invalid("one ASCII character, or `none`", "write it like `\"'\"`"),
    };
    let default = CsvOptions::default();
    let quote = section.read("quote", character).unwrap_or(default.quote);
    let delimiter = section.read("delimiter", |item| match item.any_text()? {
        text if text.is_empty() || text.bytes().any(|byte| b"\r\n".contains(&byte) || Some(byte) == quote) => {
            item.invalid("text without a line break or the quote", "write it like `\";\"`, `\"\\t\"` or `\"||\"`")
        }
        text => Some(text),
    });
    CsvOptions {
        delimiter: delimiter.unwrap_or(default.delimiter),
        quote,
        escape: section.read("escape", character).flatten(),
        null: section.read("null", Item::any_text).unwrap_or_default(),
        header: section.read("header", Item::flag).unwrap_or(false),
        fields: section.read("fields", names).unwrap_or_default(),
        fill_missing: section.read("fill_missing", Item::flag).unwrap_or(false),
        not_null: section.read("not_null", names).unwrap_or_default(),
        line_prefix: section.read("line_prefix", Item::any_text).unwrap_or_default(),
    }
}

/// A list in which no name comes twice.
pub fn names(list: &Item<'_>) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for item in list.list() {
        match item.text()? {
            name if names.contains(&name) => {
                return item.fault(format!("`{}` has {} twice", list.name, item.written()), "remove one");
            }
            name => names.push(name),
        }
    }
    Some(names)
}

fn schema(section: &Section<'_>, file: &Item<'_>, kind: Format) -> Option<SchemaFile> {
    let message = section.read("message", Item::text);
    let is_framed = section.read("framed", Item::flag).unwrap_or(false);
    match (file.reader.environment.load_schema)(kind, &file.path()?, message.as_deref()) {
        Ok(schema) => Some(SchemaFile { is_framed, ..schema }),
        Err(why) => file.fault(format!("`{}`: {why}", file.name), "mend the schema's file, or its path"),
    }
}

/// A URL, or a map with one.
fn registry(item: &Item<'_>) -> Option<RegistrySettings> {
    let url = |item: &Item<'_>| {
        let url = item.text()?;
        let place = ["http://", "https://"].iter().find_map(|scheme| url.strip_prefix(scheme));
        if place.is_some_and(|place| !place.is_empty() && !place.contains([' ', '?'])) {
            Some(Secret(url))
        } else {
            item.fault(format!("`{}` is no HTTP address", item.name), "write it like `https://registry:8081`")
        }
    };
    if !item.is_map() {
        return Some(RegistrySettings { url: url(item)?, login: None, ca_file: None, identity: None });
    }
    let section = item.section(&["url", "username", "password", "token", "ca_file", "cert_file", "key_file"])?;
    let login = match ["username", "password", "token"].map(|key| section.read(key, Item::text)) {
        [None, None, token] => token.map(Secret).map(RegistryLogin::Bearer),
        [Some(username), Some(password), None] => Some(RegistryLogin::Basic { username, password: Secret(password) }),
        _ => {
            item.fault("a registry's login is a `username` with a `password`, or else a `token`", "give one of the two")
        }
    };
    let identity = match ["cert_file", "key_file"].map(|key| section.read(key, Item::path)) {
        [None, None] => None,
        [Some(certificate), Some(key)] => Some((certificate, key)),
        _ => item.fault("`cert_file` and `key_file` go together", "give both"),
    };
    let ca_file = section.read("ca_file", Item::path);
    Some(RegistrySettings { url: url(section.require("url", "https://registry:8081")?)?, login, ca_file, identity })
}
