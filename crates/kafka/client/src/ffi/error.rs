//! librdkafka's errors, and which of them say that a TLS or SASL handshake has failed.

use offtake_core::text::printable;
use offtake_fetch::LoginError;

use super::{Code, string, sys};

/// An issuer of tokens or tickets that is down is an outage like any other, and no failed handshake.
/// librdkafka has no code of its own for that.
pub const LOGIN_UNAVAILABLE: Code = Code::RD_KAFKA_RESP_ERR__RETRY;
/// Carries that class through librdkafka, which takes only text from its token callback.
const UNAVAILABLE_MARK: &str = "[offtake: issuer unavailable] ";

/// For librdkafka, which hands it back to [`Error::reported`].
pub(super) fn token_failure_text(error: &LoginError) -> String {
    match error {
        LoginError::Refused(why) => why.clone(),
        LoginError::Unavailable { .. } => format!("{UNAVAILABLE_MARK}{error}"),
    }
}

/// A connection error that waiting is unlikely to mend.
#[derive(Clone, Copy, Debug)]
pub enum HandshakeFailure {
    Authentication,
    BrokerCertificate,
    ClientCertificate,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub text: String,
}

impl Error {
    pub fn of(code: Code) -> Self {
        // SAFETY: returns a static or thread-local C string.
        Self {
            code,
            text: unsafe { string(sys::rd_kafka_err2str(code)) },
        }
    }

    /// With librdkafka's own text for it.
    pub(super) fn reported(code: Code, text: &str) -> Self {
        match text.split_once(UNAVAILABLE_MARK) {
            Some((before, after)) if code == Code::RD_KAFKA_RESP_ERR__AUTHENTICATION => Self {
                code: LOGIN_UNAVAILABLE,
                text: printable(&format!("{before}{after}")),
            },
            _ => Self {
                code,
                text: printable(text),
            },
        }
    }

    pub fn check(code: Code) -> Result<(), Self> {
        if code == Code::RD_KAFKA_RESP_ERR_NO_ERROR {
            Ok(())
        } else {
            Err(Self::of(code))
        }
    }

    /// For TLS, librdkafka passes on OpenSSL's text and no code that tells these apart.
    pub fn handshake_failure(&self) -> Option<HandshakeFailure> {
        let says = |words: &[&str]| words.iter().any(|word| self.text.contains(word));
        if self.code == Code::RD_KAFKA_RESP_ERR__AUTHENTICATION {
            Some(HandshakeFailure::Authentication)
        } else if says(&["certificate verify failed"]) {
            Some(HandshakeFailure::BrokerCertificate)
        } else if says(&[
            "certificate required",
            "bad certificate",
            "certificate unknown",
            "unknown ca",
        ]) {
            Some(HandshakeFailure::ClientCertificate)
        } else {
            None
        }
    }

    pub fn is_handshake_failure(&self) -> bool {
        self.handshake_failure().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_waited_for_by_its_class_and_not_by_its_words() {
        let errors = || {
            let unavailable = LoginError::Unavailable {
                issuer: "it".into(),
                why: "HTTP 503".into(),
            };
            [
                LoginError::Refused("it does not answer".into()),
                unavailable,
            ]
        };
        let by_own_client = errors().map(|error| Error::from(offtake_fetch::Error::from(error)));
        let by_librdkafka = errors().map(|error| {
            let code = Code::RD_KAFKA_RESP_ERR__AUTHENTICATION;
            Error::reported(code, &token_failure_text(&error))
        });
        for [refused, unavailable] in [by_own_client, by_librdkafka] {
            assert!(refused.is_handshake_failure() && !unavailable.is_handshake_failure());
            assert_eq!(unavailable.text, "it does not answer (HTTP 503)");
        }
    }
}
