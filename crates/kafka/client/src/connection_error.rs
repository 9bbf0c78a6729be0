//! Puts connection errors into words that say what to change.

use offtake_core::FatalError;
use offtake_engine::ConnectorError;

use crate::ffi::{Code, Error, HandshakeFailure};
use crate::native::HANGS_UP;

/// What the clients of a cluster have met with.
#[derive(Default)]
pub(crate) struct Connections {
    /// Since the last request that worked.
    pub last_error: Option<Error>,
    /// The advertised addresses that were tried, and never with success.
    pub unreached: Vec<String>,
    /// Under TLS, where the trusted authorities came from.
    pub trusted: Option<String>,
}

fn handshake_message(
    trusted: Option<&str>,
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
    match trusted {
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
    connections: Connections,
    brokers: &str,
    has_answered: bool,
    error: Error,
) -> ConnectorError {
    let is_silence = matches!(
        error.code,
        Code::RD_KAFKA_RESP_ERR__TIMED_OUT | Code::RD_KAFKA_RESP_ERR__TRANSPORT
    );
    let error = match connections.last_error {
        Some(cause) if is_silence => cause,
        _ => error,
    };
    // What follows is a timing, which would make each try's reason look new.
    let why = error.text.split(" (after ").next().unwrap_or_default();
    if let Some(failure) = error.handshake_failure() {
        let message = handshake_message(connections.trusted.as_deref(), brokers, failure, why);
        return if has_answered {
            ConnectorError::Retry(message)
        } else {
            FatalError::failed(message).of_login().into()
        };
    }
    let is_given = |address: &String| {
        brokers
            .split(',')
            .any(|given| given.ends_with(address.as_str()))
    };
    ConnectorError::Retry(
        match connections
            .unreached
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
                    && [
                        "Disconnected",
                        "SSL handshake",
                        "Invalid response size",
                        HANGS_UP,
                    ]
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
