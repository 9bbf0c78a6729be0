//! The properties that this client serves. They have librdkafka's names and meanings.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use offtake_core::Secret;

const DEFAULT_PORT: u16 = 9092;

const TEXTS: [&str; 18] = [
    "client.id",
    "client.rack",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "ssl.keystore.location",
    "ssl.keystore.password",
];
const NUMBERS: [&str; 11] = [
    "connections.max.idle.ms",
    "fetch.error.backoff.ms",
    "fetch.max.bytes",
    "fetch.message.max.bytes",
    "fetch.min.bytes",
    "fetch.wait.max.ms",
    "max.partition.fetch.bytes",
    "queued.max.messages.kbytes",
    "receive.message.max.bytes",
    "socket.connection.setup.timeout.ms",
    "socket.timeout.ms",
];
const FLAGS: [&str; 3] = [
    "enable.ssl.certificate.verification",
    "socket.keepalive.enable",
    "socket.nagle.disable",
];
/// Served only with the value that says what this client always does.
const FIXED: [(&str, bool); 4] = [
    ("allow.auto.create.topics", false),
    ("api.version.request", true),
    ("check.crcs", true),
    ("enable.metrics.push", false),
];
pub(crate) const MECHANISM: [&str; 2] = ["sasl.mechanisms", "sasl.mechanism"];
const MECHANISMS: [&str; 6] = [
    "PLAIN",
    "SCRAM-SHA-256",
    "SCRAM-SHA-512",
    "OAUTHBEARER",
    "GSSAPI",
    "AWS_MSK_IAM",
];

/// Whether this client does what the property asks for.
pub fn is_served(name: &str, value: &str) -> bool {
    TEXTS.contains(&name)
        || (NUMBERS.contains(&name) && value.parse::<u32>().is_ok())
        || (FLAGS.contains(&name) && parse_flag(value).is_some())
        || (MECHANISM.contains(&name) && MECHANISMS.contains(&value))
        || parse_flag(value).is_some_and(|flag| FIXED.contains(&(name, flag)))
}

fn parse_flag(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// How to reach a cluster. Clients whose settings are equal share their connections.
#[derive(Clone, PartialEq)]
pub struct Settings {
    pub brokers: Vec<String>,
    pub properties: BTreeMap<String, Secret>,
}

impl Settings {
    /// An empty value counts as none.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        let value = self.properties.get(name)?.0.as_str();
        (!value.is_empty()).then_some(value)
    }

    pub(crate) fn number(&self, name: &str) -> Option<usize> {
        self.text(name)?.parse().ok()
    }

    pub(crate) fn millis(&self, name: &str) -> Option<Duration> {
        self.number(name)
            .map(|millis| Duration::from_millis(millis as u64))
    }

    /// Each of the flags is on unless it is switched off.
    pub(crate) fn flag(&self, name: &str) -> bool {
        self.text(name).and_then(parse_flag).unwrap_or(true)
    }

    /// `plaintext`, `ssl`, `sasl_plaintext` or `sasl_ssl`.
    pub(crate) fn protocol(&self) -> String {
        self.text("security.protocol")
            .unwrap_or("plaintext")
            .to_ascii_lowercase()
    }

    /// How long a broker may be silent while it owes an answer.
    pub(crate) fn socket_timeout(&self) -> Duration {
        self.millis("socket.timeout.ms")
            .unwrap_or(Duration::from_secs(10))
    }

    pub(crate) fn bootstrap(&self) -> Vec<Address> {
        self.brokers
            .iter()
            .map(|text| Address::parse(text))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str) -> Self {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest);
        let with_port = text
            .rsplit_once(':')
            .filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
            .and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = with_port.unwrap_or((text, DEFAULT_PORT));
        Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_librdkafka_reads_them() {
        for (text, address) in [
            ("kafka", "kafka:9092"),
            ("SSL://kafka:9093", "kafka:9093"),
            ("[::1]:1", "[::1]:1"),
            ("[::1]", "[::1]:9092"),
            ("::1", "[::1]:9092"),
        ] {
            assert_eq!(Address::parse(text).to_string(), address);
        }
    }

    #[test]
    fn a_property_is_served_only_with_a_value_that_is_obeyed() {
        assert!(is_served("check.crcs", "True") && !is_served("check.crcs", "false"));
        assert!(is_served("fetch.min.bytes", "16") && !is_served("fetch.min.bytes", "0x10"));
        assert!(is_served("sasl.mechanism", "PLAIN") && !is_served("sasl.mechanism", "NTLM"));
        assert!(!is_served("debug", "all"));
    }
}
