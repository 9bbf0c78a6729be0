//! The property files of kcat and of Java's clients.

use offtake_core::text::excerpt;

use super::java::{self, Properties, translate_properties};
use crate::producer_properties;
use crate::properties::{self, check_known};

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
/// Files that Kafka services hand out carry these for other libraries.
const FOREIGN: [&str; 3] = ["schema.registry.", "basic.auth.", "bearer.auth."];

/// Turns a file of either kind into librdkafka's properties. No error repeats a value.
pub fn read_client_properties(text: &str) -> Result<Properties, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = || (1..).zip(text.split(['\n', '\r']).map(str::trim_start));
    let is_java =
        lines().any(|(_, line)| JAVA_PREFIXES.iter().any(|prefix| line.starts_with(prefix)));
    let mut lines = lines();
    let mut properties = Properties::new();
    while let Some((number, line)) =
        lines.find(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!']))
    {
        let mut line = line.to_owned();
        while is_java && line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            line.pop();
            line += lines.next().map_or("", |(_, next)| next);
        }
        let (name, value) = split(&line).ok_or_else(|| format!("line {number} is no KEY=VALUE"))?;
        let value = if is_java {
            offtake_core::text::unescape_java(value)
        } else {
            Some(value.to_owned())
        };
        properties.insert(
            name.to_owned(),
            value.ok_or_else(|| format!("line {number} has a faulty `\\u` escape"))?,
        );
    }
    // Such a file is shared with other programs, so their wishes for TLS versions are no fault.
    properties.retain(|name, _| name != java::PROTOCOLS && name != "ssl.protocol");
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

fn is_unknown(name: &str, value: &str) -> bool {
    match check_known(name, value) {
        Ok(()) => false,
        Err(_) if properties::is_unknown_name(name, value) => true,
        // A faulty value must not quietly turn security off.
        Err(_) => !name.starts_with(['s', 'e']),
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
