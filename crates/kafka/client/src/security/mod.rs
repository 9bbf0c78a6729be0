//! What a secured cluster needs beyond librdkafka: tokens, tickets, the system's authorities, and
//! Java's properties and stores.

mod client_config;
mod jaas;
mod java;
mod jks;
mod kerberos;
mod msk;
mod oauth;
mod stores;

pub(crate) use client_config::{Login, Secured, check_own_property, is_own_property, secure};
pub(crate) use java::{Properties, TLS_VERSIONS};
pub use java::{translate_properties, translate_property};
pub use jks::read_jks;
use rdkafka::ClientConfig;

const MECHANISM: [&str; 2] = ["sasl.mechanisms", "sasl.mechanism"];

/// An empty value counts as none.
fn setting<'a>(config: &'a ClientConfig, name: &str) -> Option<&'a str> {
    config.get(name).filter(|value| !value.is_empty())
}

/// `plaintext`, `ssl`, `sasl_plaintext` or `sasl_ssl`.
pub(crate) fn protocol(config: &ClientConfig) -> String {
    config
        .get("security.protocol")
        .unwrap_or("plaintext")
        .to_lowercase()
}

/// Whether the value of this property is the path of a certificate, a key or a store.
pub fn names_a_file(name: &str, value: &str) -> bool {
    (name.ends_with(".location") || name == kerberos::KEYTAB) && !["", "probe"].contains(&value)
}

/// Whether the value of this property is or may hold a secret, under librdkafka's name or Java's.
pub fn is_secret_property(name: &str) -> bool {
    // A `config` is a whole login, as in `sasl.jaas.config`.
    const WORDS: [&str; 5] = ["password", "passphrase", "secret", "key.pem", "config"];
    name == java::PRIVATE_KEY || WORDS.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_passwords_are_secrets_under_each_of_their_names() {
        for name in [
            "ssl.key.pem",
            "ssl.keystore.key",
            "ssl.key.password",
            "ssl.truststore.password",
            "sasl.jaas.config",
            "sasl.oauthbearer.client.credentials.client.secret",
            "sasl.oauthbearer.assertion.private.key.passphrase",
        ] {
            assert!(is_secret_property(name), "{name}");
        }
        for name in ["ssl.key.location", "ssl.keystore.type", "sasl.username"] {
            assert!(!is_secret_property(name), "{name}");
        }
    }
}
