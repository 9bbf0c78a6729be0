//! The client's side of SCRAM (RFC 5802), as Kafka has it: without channel binding, and with the
//! password taken as it is.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::error::ErrorStack;
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::PKey;
use openssl::sign::Signer;

/// Fewer would make the password easy to guess from the proof, and more take seconds.
const ITERATIONS: std::ops::RangeInclusive<usize> = 4096..=1_000_000;
const HEADER: &str = "n,,";

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScramError {
    #[error("its SCRAM challenge is malformed")]
    Malformed,
    #[error("its SCRAM challenge asks for {0} iterations, and not 4,096 to 1,000,000")]
    Iterations(usize),
    #[error("it does not prove that it knows the password")]
    Impostor,
    #[error(transparent)]
    OpenSsl(#[from] ErrorStack),
}

pub(crate) struct Scram {
    digest: MessageDigest,
    password: String,
    nonce: String,
    /// The first message, without its header.
    greeting: String,
}

/// What the server's last message must be.
pub(crate) struct ServerSignature(Vec<u8>);

fn attribute<'a>(message: &'a str, prefix: &str) -> Option<&'a str> {
    message
        .split(',')
        .find_map(|part| part.strip_prefix(prefix))
}

pub(crate) fn random_nonce() -> Result<String, ScramError> {
    let mut bytes = [0; 24];
    openssl::rand::rand_bytes(&mut bytes)?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

impl Scram {
    pub fn new(digest: MessageDigest, user: &str, password: &str, nonce: String) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        Self {
            digest,
            password: password.to_owned(),
            greeting: format!("n={user},r={nonce}"),
            nonce,
        }
    }

    pub fn first_message(&self) -> String {
        format!("{HEADER}{}", self.greeting)
    }

    fn hmac(&self, key: &[u8], message: &str) -> Result<Vec<u8>, ErrorStack> {
        let key = PKey::hmac(key)?;
        Signer::new(self.digest, &key)?.sign_oneshot_to_vec(message.as_bytes())
    }

    /// The final message. It takes milliseconds.
    pub fn answer(&self, challenge: &str) -> Result<(String, ServerSignature), ScramError> {
        let nonce = attribute(challenge, "r=").filter(|nonce| nonce.starts_with(&self.nonce));
        let salt = attribute(challenge, "s=").and_then(|salt| BASE64_STANDARD.decode(salt).ok());
        let iterations = attribute(challenge, "i=").and_then(|count| count.parse().ok());
        let (Some(nonce), Some(salt), Some(iterations)) = (nonce, salt, iterations) else {
            return Err(ScramError::Malformed);
        };
        if !ITERATIONS.contains(&iterations) {
            return Err(ScramError::Iterations(iterations));
        }
        let mut salted = vec![0; self.digest.size()];
        let password = self.password.as_bytes();
        openssl::pkcs5::pbkdf2_hmac(password, &salt, iterations, self.digest, &mut salted)?;

        let unproved = format!("c={},r={nonce}", BASE64_STANDARD.encode(HEADER));
        let exchange = format!("{},{challenge},{unproved}", self.greeting);
        let client_key = self.hmac(&salted, "Client Key")?;
        let signature = self.hmac(&hash(self.digest, &client_key)?, &exchange)?;
        let proof = client_key.iter().zip(signature).map(|(key, it)| key ^ it);
        let proof = BASE64_STANDARD.encode(proof.collect::<Vec<_>>());
        let expected = self.hmac(&self.hmac(&salted, "Server Key")?, &exchange)?;
        Ok((format!("{unproved},p={proof}"), ServerSignature(expected)))
    }
}

impl ServerSignature {
    pub fn verify(&self, message: &str) -> Result<(), ScramError> {
        let given = attribute(message, "v=").and_then(|text| BASE64_STANDARD.decode(text).ok());
        match given {
            Some(given) if given.len() == self.0.len() && openssl::memcmp::eq(&given, &self.0) => {
                Ok(())
            }
            _ => Err(ScramError::Impostor),
        }
    }
}

/// For fuzzing: a server's two messages, on a line each. The client's nonce is `abc`.
pub fn is_valid_scram_challenge(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (challenge, last) = text.split_once('\n').unwrap_or((&text, ""));
    let scram = Scram::new(MessageDigest::sha256(), "user", "pencil", "abc".into());
    let Ok((_, signature)) = scram.answer(challenge) else {
        return false;
    };
    assert!(signature.verify(last).is_err(), "a signature was guessed");
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example of RFC 7677.
    #[test]
    fn the_exchange_is_the_standards_and_a_false_server_is_found_out() {
        let nonce = "rOprNGfwEbeRWgbNEkqO";
        let scram = Scram::new(MessageDigest::sha256(), "user", "pencil", nonce.into());
        assert_eq!(scram.first_message(), format!("n,,n=user,r={nonce}"));
        let both = format!("{nonce}%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let challenge = format!("r={both},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let (answer, signature) = scram.answer(&challenge).unwrap();
        let proof = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
        assert_eq!(answer, format!("c=biws,r={both},p={proof}"));
        let genuine = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        assert!(signature.verify(genuine).is_ok());
        for forged in [&genuine.replace("6r", "7r"), "v=", ""] {
            assert!(signature.verify(forged).is_err(), "{forged}");
        }
        for (true_part, false_part) in [("4096", "1"), ("4096", "99999999"), (nonce, "other")] {
            let altered = challenge.replace(true_part, false_part);
            assert!(scram.answer(&altered).is_err(), "{altered}");
        }
    }
}
