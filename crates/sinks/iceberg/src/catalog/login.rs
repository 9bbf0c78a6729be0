//! How a request to the catalog says who it is from.

use std::time::{Duration, Instant};

use http::Request;
use offtake_core::{FatalError, Secret};
use offtake_s3::{Http, Signer};
use serde_json::Value as Json;

use super::{Failure, encoded};
use crate::config::{CatalogLogin, OAuthClient};

/// For a token that does not say when it expires. A refusal renews it too.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);

pub(super) enum Credentials {
    None,
    Token(Secret),
    /// With its token, and when to get the next.
    OAuth(OAuthClient, Option<(Secret, Instant)>),
    SigV4(Signer),
}

impl Credentials {
    pub fn new(login: &CatalogLogin) -> Result<Self, FatalError> {
        Ok(match login {
            CatalogLogin::None => Self::None,
            CatalogLogin::Token(token) => Self::Token(token.clone()),
            CatalogLogin::OAuth(client) => Self::OAuth(client.clone(), None),
            CatalogLogin::SigV4 { service, identity } => {
                let signer = Signer::new(&offtake_s3::identity(identity), service);
                Self::SigV4(signer.map_err(|why| {
                    FatalError::usage(format!("cannot sign for the catalog: {why}"))
                })?)
            }
        })
    }

    pub fn signer(&self) -> Option<&Signer> {
        match self {
            Self::SigV4(signer) => Some(signer),
            _ => None,
        }
    }

    pub fn bearer(&mut self, http: &Http) -> Result<Option<Secret>, Failure> {
        match self {
            Self::None | Self::SigV4(_) => Ok(None),
            Self::Token(token) => Ok(Some(token.clone())),
            Self::OAuth(client, token) => {
                if token
                    .as_ref()
                    .is_none_or(|(_, until)| Instant::now() >= *until)
                {
                    *token = Some(fetch_token(client, http)?);
                }
                Ok(token.as_ref().map(|(token, _)| token.clone()))
            }
        }
    }

    /// After a refusal. Returns whether the next request will have another token.
    pub fn forget_token(&mut self) -> bool {
        match self {
            Self::OAuth(_, token) => token.take().is_some(),
            _ => false,
        }
    }
}

fn fetch_token(client: &OAuthClient, http: &Http) -> Result<(Secret, Instant), Failure> {
    let [id, secret, scope] = [&client.id, &client.secret.0, &client.scope].map(|it| encoded(it));
    let form = format!(
        "grant_type=client_credentials&client_id={id}&client_secret={secret}&scope={scope}"
    );
    let request = Request::post(&client.token_url)
        .header("content-type", "application/x-www-form-urlencoded");
    let problem = format!("cannot get a token from {}", client.token_url);
    let failure = |why: String, is_refusal| Failure {
        why: format!("{problem}: {why}"),
        is_refusal,
    };
    // The answer is never shown, since it may repeat the request.
    match http
        .send(request, form.into(), None)
        .map_err(|error| Failure::of_request(&problem, &error))?
    {
        (200, body) => {
            let (token, lifetime) =
                read_token(&body).ok_or_else(|| failure("its answer has none".into(), true))?;
            Ok((token, Instant::now() + lifetime / 2))
        }
        (status @ (400..=404), _) => Err(failure(
            format!(
                "it answers {status}. Check `client_id`, `client_secret`, `scope` and `token_url`"
            ),
            true,
        )),
        (status, _) => Err(failure(format!("it answers {status}"), false)),
    }
}

/// With its lifetime, which some issuers give as text or as a fraction.
fn read_token(answer: &[u8]) -> Option<(Secret, Duration)> {
    let answer: Json = serde_json::from_slice(answer).ok()?;
    let stated = &answer["expires_in"];
    let lifetime = (stated.as_f64())
        .or_else(|| stated.as_str()?.parse().ok())
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .map_or(DEFAULT_LIFETIME, |stated| stated.min(DEFAULT_LIFETIME));
    Some((Secret(answer["access_token"].as_str()?.into()), lifetime))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_taken_however_its_lifetime_is_written() {
        for (stated, millis) in [
            ("30", 30_000),
            ("\"30\"", 30_000),
            ("1.5", 1500),
            ("86400", 3_600_000),
            ("-1", 3_600_000),
            ("null", 3_600_000),
        ] {
            let answer = format!(r#"{{"access_token": "t", "expires_in": {stated}}}"#);
            let (_, lifetime) = read_token(answer.as_bytes()).unwrap();
            assert_eq!(lifetime.as_millis(), millis, "{stated}");
        }
        assert!(read_token(br#"{"token": "t"}"#).is_none());
    }
}
