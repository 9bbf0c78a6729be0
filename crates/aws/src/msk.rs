//! The token of Amazon MSK's IAM login: a request to connect, signed ahead with SigV4.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use offtake_core::Secret;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::temporary::{Renewing, Source};
use crate::{Identity, RUNTIME, Role, Signer, block_on, explain};

const SERVICE: &str = "kafka-cluster";
const USER_AGENT: &str = concat!("offtake/", env!("CARGO_PKG_VERSION"));
/// Shorter than the wait for Kafka, so that the error names the right one of the two.
const WAIT_FOR_CREDENTIALS: Duration = Duration::from_secs(3);

pub struct MskSigner {
    credentials: AwsCredentialProvider,
    region: String,
}

/// Neither text holds a secret.
pub enum TokenError {
    /// The settings are at fault.
    Refused(String),
    /// Whoever issues the credentials may answer later.
    Unavailable(String),
}

impl MskSigner {
    /// `identity` has the cluster's region. With a `role`, it only serves to assume that.
    pub fn new(identity: &Identity, role: Option<&Role>) -> Result<Self, String> {
        let mut own = Signer::new(identity, "sts")?;
        let region = own.region.clone();
        let credentials = match role {
            Some(role) => {
                own.region.clone_from(&role.region);
                Arc::new(Renewing::new(Source::Role(role.clone(), own)))
            }
            None => own.credentials,
        };
        Ok(Self {
            credentials,
            region,
        })
    }

    /// It is valid for 15 minutes, or until its credentials expire.
    pub fn token(&self) -> Result<Secret, TokenError> {
        let credentials = self.credentials.clone();
        // As a task it goes on after the wait, and the next call finds its result.
        let task = RUNTIME.spawn(async move { credentials.get_credential().await });
        let waited = block_on(async { tokio::time::timeout(WAIT_FOR_CREDENTIALS, task).await });
        let Ok(Ok(answer)) = waited else {
            return Err(TokenError::Unavailable("it takes too long".into()));
        };
        match answer.map_err(|error| explain(&error)) {
            Ok(keys) => Ok(token(&keys, &self.region, Timestamp::now(), USER_AGENT)),
            Err(error) if error.is_refusal => Err(TokenError::Refused(error.cause)),
            Err(error) => Err(TokenError::Unavailable(error.cause)),
        }
    }
}

/// Escaped as SigV4 has it.
pub(crate) fn query(pairs: &[(&str, &str)]) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~');
    let pair =
        |(name, value): &(&str, &str)| format!("{name}={}", utf8_percent_encode(value, ESCAPED));
    pairs.iter().map(pair).collect::<Vec<_>>().join("&")
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hmac(key: Vec<u8>, text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

/// `object_store` signs ahead only for S3.
fn token(keys: &AwsCredential, region: &str, now: Timestamp, user_agent: &str) -> Secret {
    const ALGORITHM: &str = "AWS4-HMAC-SHA256";
    let host = format!("kafka.{region}.amazonaws.com");
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let day = now.strftime("%Y%m%d").to_string();
    let scope_parts = [&day, region, SERVICE, "aws4_request"];
    let scope = scope_parts.join("/");
    let credential = format!("{}/{scope}", keys.key_id);
    let mut pairs = vec![
        ("Action", "kafka-cluster:Connect"),
        ("X-Amz-Algorithm", ALGORITHM),
        ("X-Amz-Credential", &credential),
        ("X-Amz-Date", &time),
        ("X-Amz-Expires", "900"),
        ("X-Amz-SignedHeaders", "host"),
    ];
    pairs.extend(keys.token.as_deref().map(|it| ("X-Amz-Security-Token", it)));

    let mut sorted = pairs.clone();
    sorted.sort();
    let no_body = hex(&Sha256::digest(""));
    let request = format!("GET\n/\n{}\nhost:{host}\n\nhost\n{no_body}", query(&sorted));
    let signed = format!(
        "{ALGORITHM}\n{time}\n{scope}\n{}",
        hex(&Sha256::digest(request))
    );
    let secret = format!("AWS4{}", keys.secret_key).into_bytes();
    let signature = hex(&hmac(scope_parts.into_iter().fold(secret, hmac), &signed));

    pairs.extend([("X-Amz-Signature", &*signature), ("User-Agent", user_agent)]);
    Secret(BASE64_URL_SAFE_NO_PAD.encode(format!("https://{host}/?{}", query(&pairs))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tokens are the output of `aws-msk-iam-sasl-signer-python` 1.0.2, with its clock fixed.
    /// The interop suite runs that signer beside the binary.
    #[test]
    fn the_token_is_that_of_awss_signer() {
        for (session, theirs) in [
            (
                None,
                "aHR0cHM6Ly9rYWZrYS5ldS1jZW50cmFsLTEuYW1hem9uYXdzLmNvbS8_QWN0aW9uPWthZmthLWNsdXN0\
                 ZXIlM0FDb25uZWN0JlgtQW16LUFsZ29yaXRobT1BV1M0LUhNQUMtU0hBMjU2JlgtQW16LUNyZWRlbnRp\
                 YWw9QUtJREVYQU1QTEUlMkYyMDI2MDEwMiUyRmV1LWNlbnRyYWwtMSUyRmthZmthLWNsdXN0ZXIlMkZh\
                 d3M0X3JlcXVlc3QmWC1BbXotRGF0ZT0yMDI2MDEwMlQwMzA0MDVaJlgtQW16LUV4cGlyZXM9OTAwJlgt\
                 QW16LVNpZ25lZEhlYWRlcnM9aG9zdCZYLUFtei1TaWduYXR1cmU9OWIyZWQxNDljZWUwNjAyYTRiNmUz\
                 ZmFiZTI3NzhhNmMzNjQxY2U2MWQ1MzJmOWIxODc4Y2M5OWE3MTg3Njc2NSZVc2VyLUFnZW50PWF3cy1t\
                 c2staWFtLXNhc2wtc2lnbmVyLXB5dGhvbiUyRjEuMC4y",
            ),
            (
                Some("se/ss+ion= é~"),
                "aHR0cHM6Ly9rYWZrYS5ldS1jZW50cmFsLTEuYW1hem9uYXdzLmNvbS8_QWN0aW9uPWthZmthLWNsdXN0\
                 ZXIlM0FDb25uZWN0JlgtQW16LUFsZ29yaXRobT1BV1M0LUhNQUMtU0hBMjU2JlgtQW16LUNyZWRlbnRp\
                 YWw9QUtJREVYQU1QTEUlMkYyMDI2MDEwMiUyRmV1LWNlbnRyYWwtMSUyRmthZmthLWNsdXN0ZXIlMkZh\
                 d3M0X3JlcXVlc3QmWC1BbXotRGF0ZT0yMDI2MDEwMlQwMzA0MDVaJlgtQW16LUV4cGlyZXM9OTAwJlgt\
                 QW16LVNpZ25lZEhlYWRlcnM9aG9zdCZYLUFtei1TZWN1cml0eS1Ub2tlbj1zZSUyRnNzJTJCaW9uJTNE\
                 JTIwJUMzJUE5fiZYLUFtei1TaWduYXR1cmU9ZDdiYTFkYWRiNzE2ZDM2NWMxZThlYjRhOGM4NzNiMzVm\
                 YjlhYjI0MjQxNjY4Y2JjNGEwMDI5OTAxM2UxZDQ0MiZVc2VyLUFnZW50PWF3cy1tc2staWFtLXNhc2wt\
                 c2lnbmVyLXB5dGhvbiUyRjEuMC4y",
            ),
        ] {
            let keys = AwsCredential {
                key_id: "AKIDEXAMPLE".into(),
                secret_key: "dummy/secret+key".into(),
                token: session.map(str::to_owned),
            };
            let now = "2026-01-02T03:04:05Z".parse().unwrap();
            let signer = "aws-msk-iam-sasl-signer-python/1.0.2";
            assert_eq!(token(&keys, "eu-central-1", now, signer).0, theirs);
        }
    }
}
