//! Tells whose configuration a text is, so that a command needs no `--from`.

use std::str::FromStr;
use std::sync::LazyLock;

use offtake_config::Diagnostic;
use offtake_config::reading::{DiagnosticList, Entry, Node, Value, parse_yaml};
use offtake_core::FatalError;
use regex::Regex;

use crate::context::ImportContext;
use crate::imported::Imported;

/// Whose configuration a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigFormat {
    Offtake,
    SyslogNg,
    Bruco,
    Gpss,
    /// A sink connector of Kafka Connect.
    Connect,
}

const TOP_KEYS: [(ConfigFormat, &[&str]); 3] = [
    (ConfigFormat::Offtake, &["name", "pipelines"]),
    (
        ConfigFormat::Gpss,
        &[
            "KAFKA", "DATABASE", "VERSION", "HOST", "USER", "targets", "sources", "version",
        ],
    ),
    (ConfigFormat::Bruco, &["processor", "apiVersion", "spec"]),
];
/// Below `source` or `sink`, only Bruco has these.
const BRUCO_KEYS: [&str; 13] = [
    "consumerGroup",
    "offset",
    "balanceStrategy",
    "fireAndForget",
    "rebalanceTimeout",
    "channelBufferSize",
    "fetchDefaultBytes",
    "partition",
    "serverUrl",
    "subject",
    "queueGroup",
    "ignoreProcessorResponse",
    "port",
];

impl FromStr for ConfigFormat {
    type Err = FatalError;

    fn from_str(word: &str) -> Result<Self, FatalError> {
        match word.to_lowercase().replace(['-', '_'], "").as_str() {
            "offtake" => Ok(Self::Offtake),
            "syslogng" => Ok(Self::SyslogNg),
            "bruco" => Ok(Self::Bruco),
            "gpss" | "gpkafka" => Ok(Self::Gpss),
            "connect" | "kafkaconnect" => Ok(Self::Connect),
            _ => Err(FatalError::usage(
                "give offtake, connect, syslog-ng, bruco or gpss",
            )),
        }
    }
}

impl ConfigFormat {
    /// `None` for Offtake's own format, which needs no importer.
    #[doc(hidden)]
    pub fn import(
        self,
        text: &str,
        context: &ImportContext<'_>,
    ) -> Option<Result<Imported, Vec<Diagnostic>>> {
        match self {
            Self::Offtake => None,
            Self::SyslogNg => Some(crate::syslog_ng::import(text, context)),
            Self::Bruco => Some(crate::bruco::import(text, context)),
            Self::Connect => Some(crate::connect::import(text, context)),
            Self::Gpss => Some(crate::gpss::import(text, context)),
        }
    }

    /// Also of a text that is cut short or garbled, so that its errors are reported in its own
    /// terms.
    pub fn of(text: &str) -> Self {
        static SYSLOG_NG: LazyLock<Regex> = LazyLock::new(|| {
            let object = r#"(?:source|destination|filter|template|parser|rewrite|block\s+\w+)\s+["'`\w][^\s:{]*\s*[{(]"#;
            Regex::new(&format!(r"(?m)^\s*(?:@\s*(?:version|include|define|module)\b|{object}|(?:log|options)\s*\{{)"))
                .expect("the pattern is fixed")
        });
        let text = offtake_config::with_plain_line_ends(text);
        let YamlKeys { top, nested } = match parse_yaml(
            &crate::gpss::hide_variables(&text),
            &DiagnosticList::default(),
        ) {
            Some(
                root @ Node {
                    value: Value::Map(_),
                    ..
                },
            ) => keys_of_tree(&root),
            _ => keys_of_lines(&text),
        };
        let has = |keys: &[String], wanted: &[&str]| {
            keys.iter().any(|key| wanted.contains(&key.as_str()))
        };
        if !has(&top, &["source", "pipelines"]) && crate::connect::has_connector(&text) {
            return Self::Connect;
        }
        match TOP_KEYS.iter().find(|(_, keys)| has(&top, keys)) {
            Some((tool, _)) => *tool,
            None if SYSLOG_NG.is_match(&text) => Self::SyslogNg,
            None if has(&nested, &BRUCO_KEYS) => Self::Bruco,
            None => Self::Offtake,
        }
    }
}

struct YamlKeys {
    top: Vec<String>,
    /// Below one at the top.
    nested: Vec<String>,
}

fn keys_of_tree(root: &Node) -> YamlKeys {
    fn entries(node: &Node) -> &[Entry] {
        if let Value::Map(entries) = &node.value {
            entries
        } else {
            &[]
        }
    }
    let nested = entries(root).iter().flat_map(|entry| entries(&entry.node));
    YamlKeys {
        top: entries(root)
            .iter()
            .map(|entry| entry.key.clone())
            .collect(),
        nested: nested.map(|entry| entry.key.clone()).collect(),
    }
}

/// For a text that does not parse.
fn keys_of_lines(text: &str) -> YamlKeys {
    let keys = text
        .lines()
        .filter_map(|line| Some(line.split_once(':')?.0));
    let (nested, top): (Vec<_>, Vec<_>) = keys.partition(|key| key.starts_with([' ', '\t']));
    let trimmed = |keys: Vec<&str>| keys.into_iter().map(|key| key.trim().to_owned()).collect();
    YamlKeys {
        top: trimmed(top),
        nested: trimmed(nested),
    }
}
