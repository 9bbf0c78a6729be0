//! Makes a librdkafka client from the user's properties, with the login that they ask for.

use offtake_core::FatalError;
use rdkafka::ClientConfig;
use rdkafka::types::RDKafkaType;

use crate::ffi::{Client, LoginContext};
use crate::native::relay;
use crate::security::{Login, Secured, secure};

impl Client {
    pub fn new(config: &ClientConfig) -> Result<Self, FatalError> {
        secured(config, RDKafkaType::RD_KAFKA_CONSUMER)
    }

    pub fn producer(config: &ClientConfig) -> Result<Self, FatalError> {
        secured(config, RDKafkaType::RD_KAFKA_PRODUCER)
    }
}

fn secured(config: &ClientConfig, kind: RDKafkaType) -> Result<Client, FatalError> {
    let Secured {
        mut config,
        login,
        trusted,
    } = secure(config)?;
    let context = match login {
        None => LoginContext::Own,
        Some(Login::Tokens(source)) => LoginContext::Tokens(source),
        Some(login @ Login::Kerberos(_)) => LoginContext::Relay(relay(&mut config, login)?),
    };
    Client::create(&config, kind, context, trusted)
}
