//! Puts librdkafka's connection errors into words that say what to change.

use offtake_core::FatalError;
use offtake_engine::ConnectorError;

use crate::ffi::{Client, Code, Error};
use crate::security::NO_ANSWER;

/// What to change, for an error that waiting is unlikely to mend.
pub(crate) fn refusal(error: &Error) -> Option<(&'static str, &'static str)> {
    let says = |words: &[&str]| words.iter().any(|word| error.text.contains(word));
    if error.code == Code::RD_KAFKA_RESP_ERR__AUTHENTICATION {
        (!says(&[NO_ANSWER])).then_some(("refuses the login", "Check the `sasl.*` properties"))
    } else if says(&["certificate verify failed"]) {
        Some((
            "is not trusted",
            "Name its authority as `ssl.ca.location`, and use a host name that its certificate has",
        ))
    } else if says(&["certificate required", "bad certificate", "certificate unknown", "unknown ca"]) {
        Some(("refuses this client's certificate", "Check `ssl.certificate.location` and `ssl.key.location`"))
    } else {
        None
    }
}

/// A refusal ends a run that has not begun. Later on it is waited out like any outage.
pub(crate) fn explain(client: &Client, brokers: &str, has_answered: bool, error: Error) -> ConnectorError {
    let is_silence = matches!(error.code, Code::RD_KAFKA_RESP_ERR__TIMED_OUT | Code::RD_KAFKA_RESP_ERR__TRANSPORT);
    let error = client.complaint().filter(|_| is_silence).unwrap_or(error);
    // What follows is a timing, which would make each try's reason look new.
    let why = error.text.split(" (after ").next().unwrap_or_default();
    if let Some((verdict, remedy)) = refusal(&error) {
        let trusted = client.trusted.as_ref().filter(|_| why.contains("verify failed"));
        let (why, tried) = match trusted {
            // librdkafka's own advice follows, and is about other builds.
            Some(trusted) => (why.split(": broker certificate").next().unwrap_or(why), format!(". Tried {trusted}")),
            None => (why, String::new()),
        };
        let message = format!("Kafka at {brokers} {verdict}: {why}{tried}. {remedy}");
        return if has_answered { ConnectorError::Retry(message) } else { FatalError::failed(message).into() };
    }
    let is_given = |address: &String| brokers.split(',').any(|given| given.ends_with(address.as_str()));
    ConnectorError::Retry(match client.unreached_brokers().into_iter().find(|address| !is_given(address)) {
        Some(advertised) if is_silence => format!(
            "Kafka at {brokers} answers, but sends its clients on to {advertised}, which cannot be reached from here. \
             If that broker is up, set its `advertised.listeners` (for `offtake broker`, `--advertise`) to an address that can"
        ),
        _ if is_silence => {
            let hangs_up = !has_answered
                && ["Disconnected", "SSL handshake", "Invalid response size"].iter().any(|word| why.contains(word));
            let hint = if hangs_up { ". If it is up, check that `security.protocol` is its listener's" } else { "" };
            format!("Kafka at {brokers} does not answer: {why}{hint}")
        }
        _ => format!("Kafka at {brokers} reports: {why}"),
    })
}
