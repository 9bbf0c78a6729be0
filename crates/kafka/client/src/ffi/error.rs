//! librdkafka's errors, and which of them say that a TLS or SASL handshake has failed.

use super::{Code, string, sys};
use crate::security::NO_ANSWER;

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
            // A token endpoint that is down is an outage like any other.
            if says(&[NO_ANSWER]) {
                None
            } else {
                Some(HandshakeFailure::Authentication)
            }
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
