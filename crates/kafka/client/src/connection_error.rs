//! Puts librdkafka's connection errors into words that say what to change.

use offtake_core::FatalError;
use offtake_engine::ConnectorError;

use crate::ffi::{Client, Code, Error, HandshakeFailure};

fn handshake_message(
    client: &Client,
    brokers: &str,
    failure: HandshakeFailure,
    why: &str,
) -> String {
    let (problem, remedy) = match failure {
        HandshakeFailure::Authentication => ("refuses the login", "Check the `sasl.*` properties"),
        HandshakeFailure::BrokerCertificate => (
            "is not trusted",
            "Name its authority as `ssl.ca.location`, and use a host name that its certificate has",
        ),
        HandshakeFailure::ClientCertificate => (
            "refuses this client's certificate",
            "Check `ssl.certificate.location` and `ssl.key.location`",
        ),
    };
    match &client.trusted {
        Some(trusted) if why.contains("verify failed") => {
            // librdkafka's own advice follows, and is about other builds.
            let why = why.split(": broker certificate").next().unwrap_or(why);
            format!("Kafka at {brokers} {problem}: {why}. Tried {trusted}. {remedy}")
        }
        _ => format!("Kafka at {brokers} {problem}: {why}. {remedy}"),
    }
}

/// A failed handshake is fatal if Kafka has never answered. Later on it is waited out like any
/// outage.
pub(crate) fn explain(
    client: &Client,
    brokers: &str,
    has_answered: bool,
    error: Error,
) -> ConnectorError {
    let is_silence = matches!(
        error.code,
        Code::RD_KAFKA_RESP_ERR__TIMED_OUT | Code::RD_KAFKA_RESP_ERR__TRANSPORT
    );
    let error = match client.last_connection_error() {
        Some(cause) if is_silence => cause,
        _ => error,
    };
    // What follows is a timing, which would make each try's reason look new.
    let why = error.text.split(" (after ").next().unwrap_or_default();
    if let Some(failure) = error.handshake_failure() {
        let message = handshake_message(client, brokers, failure, why);
        return if has_answered {
            ConnectorError::Retry(message)
        } else {
            FatalError::failed(message).into()
        };
    }
    let is_given = |address: &String| {
        brokers
            .split(',')
            .any(|given| given.ends_with(address.as_str()))
    };
    ConnectorError::Retry(
        match client
            .unreached_brokers()
            .into_iter()
            .find(|address| !is_given(address))
        {
            Some(advertised) if is_silence => format!(
                "Kafka at {brokers} answers, but sends its clients on to {advertised}, which \
                 cannot be reached from here. If that broker is up, set its \
                 `advertised.listeners` (for `offtake broker`, `--advertise`) to an address that \
                 can"
            ),
            _ if is_silence => {
                let hangs_up = !has_answered
                    && ["Disconnected", "SSL handshake", "Invalid response size"]
                        .iter()
                        .any(|word| why.contains(word));
                let hint = if hangs_up {
                    ". If it is up, check that `security.protocol` is its listener's"
                } else {
                    ""
                };
                format!("Kafka at {brokers} does not answer: {why}{hint}")
            }
            _ => format!("Kafka at {brokers} reports: {why}"),
        },
    )
}
