//! What this crate asks of a schema registry, so that it needs no network I/O of its own.

use offtake_core::{Format, RegistrySettings};

use crate::SchemaName;

/// Gets schemas from one registry.
///
/// - A name always stands for the same schema, so a schema is cached and never fetched again.
/// - `Ok(None)` means that the registry itself says that it has no such id. That makes a bad
///   record, so every doubt must be an error, which is retried and blames no record.
/// - A call may block, for a bounded time. Decoding never makes one.
/// - An error's text is printable and holds no secret.
pub trait SchemaFetcher {
    type Error: std::error::Error;

    fn fetch(&self, name: &SchemaName) -> Result<Option<RegisteredSchema>, Self::Error>;
}

/// A schema as a registry holds it. `references` has all that it needs, each after those that it
/// refers to in turn.
pub struct RegisteredSchema {
    pub format: Format,
    pub text: String,
    pub references: Vec<SchemaReference>,
}

pub struct SchemaReference {
    pub name: String,
    pub text: String,
}

/// A registry's URL, split into what a message may show and what is secret.
pub struct RegistryUrl<'a> {
    pub address: String,
    /// `user:password`, percent-encoded.
    pub user_info: Option<&'a str>,
}

impl<'a> RegistryUrl<'a> {
    pub fn of(settings: &'a RegistrySettings) -> Self {
        let (scheme, rest) = settings
            .url
            .0
            .split_once("://")
            .unwrap_or(("http", &settings.url.0));
        let (user_info, host) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(user_info, host)| (Some(user_info), host));
        Self {
            address: format!("{scheme}://{}", host.trim_end_matches('/')),
            user_info,
        }
    }
}
