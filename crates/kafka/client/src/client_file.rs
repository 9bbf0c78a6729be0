//! The property files of kcat and of Java's clients.

use offtake_core::java_properties::{self, Property};
use offtake_core::text::excerpt;

use crate::producer_properties;
use crate::properties::{self, check_known};
use crate::security::{Properties, TLS_VERSIONS, translate_properties};

/// A file with such a property is Java's, in which a backslash is an escape.
const JAVA_PREFIXES: [&str; 9] = [
    "sasl.jaas.config",
    "sasl.login.",
    "ssl.truststore.",
    "ssl.keystore.type",
    "ssl.keystore.key",
    "key.serializer",
    "key.deserializer",
    "value.serializer",
    "value.deserializer",
];
const SECURITY_PREFIXES: [&str; 5] = ["security.", "sasl.", "ssl.", "enable.sasl.", "enable.ssl."];
/// Files that Kafka services hand out carry these for other libraries.
const FOREIGN: [&str; 3] = ["schema.registry.", "basic.auth.", "bearer.auth."];

/// Turns a file of either kind into librdkafka's properties. No error repeats a value.
pub fn read_client_properties(text: &str) -> Result<Properties, String> {
    let text = text.trim_start_matches('\u{feff}');
    let text = &text.replace("\r\n", "\n").replace('\r', "\n");
    let is_javas = |line: &str| JAVA_PREFIXES.iter().any(|prefix| line.starts_with(prefix));
    let is_java = text.lines().map(str::trim_start).any(is_javas);
    let mut properties = if is_java {
        read_java(text)?
    } else {
        read_kcat(text)?
    };
    // Such a file is shared with other programs, so their wishes for TLS versions are no fault.
    properties.retain(|name, _| name != TLS_VERSIONS && name != "ssl.protocol");
    let mut properties = translate_properties(&properties).map_err(|why| why.to_string())?;
    let is_of_no_use = |name: &str, value: &str| {
        is_fixed(name)
            || FOREIGN.iter().any(|prefix| name.starts_with(prefix))
            || (is_java && is_unknown(name, value))
    };
    let unused = properties.extract_if(.., |name, value| is_of_no_use(name, value));
    let unused: Vec<_> = unused.map(|(name, _)| excerpt(name.as_bytes())).collect();
    if !unused.is_empty() {
        tracing::info!(
            "passing over properties that do not apply: {}",
            unused.join(", ")
        );
    }
    Ok(properties)
}

fn read_kcat(text: &str) -> Result<Properties, String> {
    let lines = (1..).zip(text.lines().map(str::trim_start));
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!']))
        .map(|(number, line)| match split(line) {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => Err(format!("line {number} is no KEY=VALUE")),
        })
        .collect()
}

fn read_java(text: &str) -> Result<Properties, String> {
    let mut properties = Properties::new();
    for Property { key, value, span } in java_properties::parse(text) {
        let number = || text[..span.start].lines().count() + 1;
        // Java takes any line for a key. This one may be the rest of a secret, and keys are logged.
        if split(text[span.clone()].trim_start()).is_none() {
            return Err(format!("line {} is no KEY=VALUE", number()));
        }
        let value = value.ok_or_else(|| format!("line {} has a faulty `\\u` escape", number()))?;
        // Java's clients trim each value, also a password.
        properties.insert(key, value.trim().to_owned());
    }
    Ok(properties)
}

fn is_unknown(name: &str, value: &str) -> bool {
    match check_known(name, value) {
        Ok(()) => false,
        Err(_) if properties::is_unknown_name(name, value) => true,
        // A faulty value must not quietly turn security off.
        Err(_) => !SECURITY_PREFIXES.iter().any(|it| name.starts_with(it)),
    }
}

/// Whether Offtake decides this property itself, in a consumer or in a producer.
fn is_fixed(name: &str) -> bool {
    let is_broker_list = ["bootstrap.servers", "metadata.broker.list"].contains(&name);
    let name = name.trim_start_matches("topic.");
    !is_broker_list && (properties::is_fixed(name) || producer_properties::is_fixed(name))
}

/// At `=`, `:` or a space, as Java does.
fn split(line: &str) -> Option<(&str, &str)> {
    let (name, rest) =
        line.split_at(line.find(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c))?);
    let value = rest
        .trim_start()
        .strip_prefix(['=', ':'])
        .or_else(|| rest.strip_prefix([' ', '\t']))?;
    name.starts_with(|c: char| c.is_ascii_lowercase())
        .then_some((name, value.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<String> {
        read_client_properties(text)
            .unwrap()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    }

    #[test]
    fn a_backslash_is_an_escape_only_in_a_java_file() {
        assert_eq!(
            read("\u{feff}# kcat\r\n sasl.password = a\\b=c\\\r\nauto.offset.reset=end"),
            ["sasl.password=a\\b=c\\"]
        );
        let java = "security.protocol : SASL_SSL\nmax.block.ms \
                    5\nssl.endpoint.identification.algorithm=\nsasl.jaas.config=org.apache.kafka.\
                    common.security.scram.ScramLoginModule required \\\n\x20   username='\\u00e9' \
                    \\\n  password = \"a\\\\\"; b\";";
        let expected = [
            "sasl.password=a\"; b",
            "sasl.username=é",
            "security.protocol=SASL_SSL",
            "ssl.endpoint.identification.algorithm=none",
        ];
        assert_eq!(read(java), expected);
    }

    #[test]
    fn a_stray_line_is_refused_by_its_number() {
        for first in ["key.serializer=x", "client.id=x"] {
            let why = read_client_properties(&format!("{first}\r\n\n  hunter2\n")).unwrap_err();
            assert_eq!(why, "line 3 is no KEY=VALUE");
        }
    }

    #[test]
    fn a_faulty_protocol_is_kept_to_be_refused() {
        assert_eq!(
            read("key.serializer=x\nsecurity.protocol=TLS"),
            ["security.protocol=TLS"]
        );
    }

    #[test]
    fn no_file_panics_and_no_error_shows_a_value() {
        let pieces = [
            "sasl.jaas.config=",
            "x.PlainLoginModule required ",
            "password=",
            "\"",
            "'",
            "hunter2",
            "\\",
            "\\u00",
            "\n",
            "\r",
            ";",
            " ",
            "=",
            ":",
            "é",
            "#",
            "ssl.keystore.key=",
            "-----",
        ];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let text: String = (0..random.usize(..12))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            assert!(
                !read_client_properties(&text).is_err_and(|why| why.contains("hunter2")),
                "{text}"
            );
        }
    }
}
