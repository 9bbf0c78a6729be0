//! The forms that a connector's settings come in: properties, the JSON of the REST API, and
//! Strimzi's resources.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use offtake_config::reading::{Entry, Node, Value, parse_documents};
use offtake_core::java_properties;
use regex::Regex;

use super::settings::{Setting, Settings, shown};
use crate::context::ImportContext;
use crate::reporter::Reporter;
use crate::span::{Span, Spanned};

/// Set for a Strimzi worker whose login lies in Kubernetes' secrets.
pub const HAS_HIDDEN_LOGIN: &str = "spec.authentication";
const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";

#[derive(Default)]
pub struct Configuration {
    /// There is at least one.
    pub connectors: Vec<Spanned<Settings>>,
    pub worker: Settings,
}

/// Reads one file into a [`Configuration`].
struct FileReader<'a> {
    file: usize,
    reporter: &'a Reporter,
    found: &'a mut Configuration,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

/// What a comment of properties or of YAML says does not tell the form of its file.
fn without_comments(text: &str) -> String {
    let lines = text.split_inclusive(['\n', '\r']);
    lines
        .filter(|line| !line.trim_start().starts_with(['#', '!']))
        .collect()
}

pub fn has_connector(text: &str) -> bool {
    static CONNECTOR: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(?m)(?:^\s*|")connector\.class["=:\s]|(?:^[\s-]*|")kind"?\s*:\s*["']?(?i:KafkaConnector)\b"#,
        )
    });
    CONNECTOR.is_match(&without_comments(text))
}

/// `-p` outranks `--worker`, and that a worker in the connector's own file.
pub fn read(text: &str, context: &ImportContext<'_>, reporter: &Reporter) -> Option<Configuration> {
    let mut found = Configuration::default();
    read_file(context.path, text, reporter, &mut found)?;
    if found.connectors.is_empty() && reporter.has_errors() {
        return None;
    }
    if found.connectors.is_empty() {
        let remedy = "name the connector's file, and give the worker's as `--worker FILE`";
        return reporter.fail(Span::default(), "the file has no `connector.class`", remedy);
    }
    if let Some(path) = context.worker_file {
        let text = offtake_config::read_text(path).map_err(|(why, remedy)| {
            let message = format!("the worker's file {} {why}", path.display());
            reporter.error(Span::default(), message, remedy);
        });
        let mut in_file = Configuration::default();
        read_file(path, &text.ok()?, reporter, &mut in_file)?;
        if in_file.worker.is_empty() {
            let message = format!("{} holds no worker's properties", path.display());
            return reporter.fail(Span::default(), message, "check `--worker`");
        }
        found.worker.extend(in_file.worker);
    }
    for (key, value) in context.parameters {
        let setting = Setting::new(value, Span::default(), Span::default());
        found.worker.insert(key.clone(), setting);
    }
    Some(found)
}

fn read_file(
    path: &Path,
    text: &str,
    reporter: &Reporter,
    found: &mut Configuration,
) -> Option<()> {
    static NESTED: LazyLock<Regex> = LazyLock::new(|| {
        regex(r#"\A\s*[\[{]|"connector\.class"\s*:|(?m)^(?:apiVersion|kind|spec|config):"#)
    });
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)^[ \t]*/[/*]"));
    let text = offtake_config::with_plain_line_ends(text);
    let mut reader = FileReader {
        file: reporter.add_file(path, &text),
        reporter,
        found,
    };
    let is_yaml = path
        .extension()
        .is_some_and(|it| it == "yaml" || it == "yml");
    if !is_yaml && !NESTED.is_match(&without_comments(&text)) {
        reader.properties(&text);
        return Some(());
    }
    if let Some(comment) = COMMENT.find(&text).filter(|_| !is_yaml) {
        let span = reader.span(&comment.range());
        return reporter.fail(span, "JSON has no comments", "remove this one");
    }
    let documents = reporter.with_notes(reader.file, |notes| parse_documents(&text, notes))?;
    documents.iter().for_each(|node| reader.document(node));
    Some(())
}

fn entries(node: &Node) -> &[Entry] {
    match &node.value {
        Value::Map(entries) => entries,
        _ => &[],
    }
}

fn entry<'n>(node: &'n Node, key: &str) -> Option<&'n Entry> {
    entries(node).iter().find(|entry| entry.key == key)
}

fn text_of(node: &Node) -> Option<&str> {
    match &node.value {
        Value::Text(text) => Some(text),
        _ => None,
    }
}

impl FileReader<'_> {
    fn span(&self, bytes: &Range<usize>) -> Span {
        Span {
            file: self.file,
            ..Span::in_main_file(bytes)
        }
    }

    fn add(&mut self, settings: Settings) {
        match settings.get("connector.class").map(|class| class.key_span) {
            Some(span) => self.found.connectors.push(Spanned::new(settings, span)),
            None => self.found.worker.extend(settings),
        }
    }

    fn properties(&mut self, text: &str) {
        let mut settings = Settings::new();
        for property in java_properties::parse(text) {
            let span = self.span(&property.span);
            match property.value {
                Some(value) => {
                    drop(settings.insert(property.key, Setting::new(&value, span, span)))
                }
                None => self.reporter.error(
                    span,
                    "a `\\u` needs four hexadecimal digits after it",
                    "write a backslash as `\\\\`",
                ),
            }
        }
        self.add(settings);
    }

    /// The tree's depth is limited, and so this recursion's.
    fn document(&mut self, node: &Node) {
        if let Value::List(elements) = &node.value {
            return elements.iter().for_each(|element| self.document(element));
        }
        if let Some(kind) = entry(node, "kind").and_then(|kind| text_of(&kind.node)) {
            return self.resource(kind, node);
        }
        if let Some(config) = entry(node, "config") {
            let mut settings = self.settings(&config.node);
            self.copy(entry(node, "name"), "name", &mut settings);
            return self.add(settings);
        }
        // `GET /connectors?expand=info` has each connector below its name.
        let mut expanded = entries(node)
            .iter()
            .filter_map(|it| entry(&it.node, "info"))
            .peekable();
        match expanded.peek() {
            Some(_) => expanded.for_each(|info| self.document(&info.node)),
            None => self.add(self.settings(node)),
        }
    }

    /// Kubernetes' other resources are passed over.
    fn resource(&mut self, kind: &str, node: &Node) {
        let in_part = |part: &str, key: &str| entry(&entry(node, part)?.node, key);
        let config = || in_part("spec", "config").map(|config| self.settings(&config.node));
        match kind.to_ascii_lowercase().as_str() {
            "kafkaconnector" => {
                let mut settings = config().unwrap_or_default();
                self.copy(in_part("metadata", "name"), "name", &mut settings);
                self.copy(in_part("spec", "class"), "connector.class", &mut settings);
                if !settings.contains_key("connector.class") {
                    let message = "the `KafkaConnector` has no `spec.class`, which Strimzi's has";
                    let remedy = "add it. If this is another operator's resource, use the JSON \
                                  of Connect's `GET /connectors/NAME` in its place";
                    return self.reporter.error(self.span(&node.span), message, remedy);
                }
                self.add(settings);
            }
            "kafkaconnect" => {
                let mut settings = config().unwrap_or_default();
                self.copy(
                    in_part("spec", "bootstrapServers"),
                    "bootstrap.servers",
                    &mut settings,
                );
                let span = self.span(&node.span);
                // Strimzi's own defaults.
                for key in ["key.converter", "value.converter"] {
                    let default = Setting::new(JSON_CONVERTER, span, span);
                    settings.entry(key.to_owned()).or_insert(default);
                }
                if let Some(login) = in_part("spec", "authentication").or(in_part("spec", "tls")) {
                    let span = self.span(&login.key_span);
                    settings.insert(HAS_HIDDEN_LOGIN.into(), Setting::new("true", span, span));
                }
                self.found.worker.extend(settings);
            }
            _ => entry(node, "items")
                .into_iter()
                .for_each(|items| self.document(&items.node)),
        }
    }

    fn copy(&self, entry: Option<&Entry>, key: &str, settings: &mut Settings) {
        if let Some(setting) = entry.and_then(|entry| self.setting(entry)) {
            settings.insert(key.to_owned(), setting);
        }
    }

    fn settings(&self, map: &Node) -> Settings {
        let setting = |entry: &Entry| Some((entry.key.clone(), self.setting(entry)?));
        entries(map).iter().filter_map(setting).collect()
    }

    /// `None` for null, which leaves the default.
    fn setting(&self, entry: &Entry) -> Option<Setting> {
        let key_span = self.span(&entry.key_span);
        let value = match &entry.node.value {
            Value::Null => return None,
            Value::Text(text) => Some(text.clone()),
            Value::List(elements) => {
                let texts: Option<Vec<_>> = elements.iter().map(text_of).collect();
                texts.map(|texts| texts.join(","))
            }
            Value::Map(_) => None,
        };
        match value {
            Some(value) => Some(Setting::new(&value, key_span, self.span(&entry.node.span))),
            None => self.reporter.fail(
                key_span,
                format!("{} is no text", shown(&entry.key)),
                "write each setting as Connect takes it, with its whole key and one value",
            ),
        }
    }
}
