//! What a secured cluster needs beyond librdkafka: tokens, tickets, the system's authorities, and
//! Java's properties and stores.

mod client_config;
mod client_file;
mod jaas;
mod java;
mod jks;
mod kerberos;
mod msk;
mod oauth;
mod stores;

pub(crate) use client_config::{Secured, is_own_property, secure};
pub use client_file::read_client_properties;
pub use java::{translate_properties, translate_property};
pub use jks::read_jks;
pub(crate) use oauth::{AccessToken, NO_ANSWER, TokenSource, remedy_for_oauth_property};
use rdkafka::ClientConfig;

const MECHANISM: [&str; 2] = ["sasl.mechanisms", "sasl.mechanism"];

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
