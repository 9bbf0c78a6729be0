//! What a secured cluster needs beyond librdkafka: tokens, the system's authorities, and other
//! tools' property files.

mod client_config;
mod client_file;
mod jaas;
mod oauth;
mod stores;

pub(crate) use client_config::{Secured, secure};
pub use client_file::read_client_properties;
pub(crate) use oauth::{
    AccessToken, NO_ANSWER, TokenSource, is_oauth_property, remedy_for_oauth_property,
};
use rdkafka::ClientConfig;
pub use stores::read_jks;

/// `plaintext`, `ssl`, `sasl_plaintext` or `sasl_ssl`.
pub(crate) fn protocol(config: &ClientConfig) -> String {
    config
        .get("security.protocol")
        .unwrap_or("plaintext")
        .to_lowercase()
}
