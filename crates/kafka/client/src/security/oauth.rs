//! OAuth's client-credentials grant, under the properties that librdkafka has for it when it is
//! built with curl.

use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use offtake_core::text::{excerpt, printable};
use offtake_core::{Secret, now_ms};
use offtake_fetch::LoginError;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use serde_json::Value as Json;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsProvider};

use crate::tokens::{AccessToken, TokenSource};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: [&str; 2] = [
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.id",
];
const SECRET: [&str; 2] = [
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.client.credentials.client.secret",
];
const METHOD: &str = "sasl.oauthbearer.method";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const AUTHORITIES: &str = "https.ca.location";
pub(super) const PROPERTIES: [&str; 9] = [
    URL,
    CLIENT_ID[0],
    CLIENT_ID[1],
    SECRET[0],
    SECRET[1],
    METHOD,
    SCOPE,
    EXTENSIONS,
    AUTHORITIES,
];

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 1 << 20;
/// For a token that does not say how long it lasts.
const ASSUMED_LIFE_MS: i64 = 300_000;

#[derive(Clone, PartialEq)]
struct OauthClient {
    url: String,
    client_id: String,
    secret: Secret,
    scope: Option<String>,
    authorities: Option<String>,
}

/// `None` if the value is valid.
pub(super) fn remedy_for(name: &str, value: &str) -> Option<&'static str> {
    match name {
        URL if !value.starts_with("https://") && !value.starts_with("http://") => {
            Some("start it with `https://`")
        }
        METHOD if !["oidc", "default"].contains(&value.to_lowercase().as_str()) => {
            Some("write `oidc`")
        }
        EXTENSIONS if extensions(value).is_none() => Some("write it like `name=value,other=value`"),
        _ => None,
    }
}

fn extensions(list: &str) -> Option<Vec<(String, String)>> {
    let pair = |pair: &str| {
        pair.split_once('=')
            .map(|(name, value)| (name.trim().into(), value.trim().into()))
    };
    list.split(',')
        .filter(|pair| !pair.trim().is_empty())
        .map(pair)
        .collect()
}

/// `None` if librdkafka is to make unsigned tokens of its own.
pub(super) fn tokens(config: &ClientConfig) -> Result<Option<TokenSource>, String> {
    let get = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| config.get(name))
            .map(str::to_owned)
    };
    if config.get("enable.sasl.oauthbearer.unsecure.jwt") == Some("true") {
        return Ok(None);
    }
    let require = |names: &[&str]| {
        get(names)
            .ok_or_else(|| format!("OAUTHBEARER needs `{}`. Add it to the properties", names[0]))
    };
    let client = OauthClient {
        url: require(&[URL])?,
        client_id: require(&CLIENT_ID)?,
        secret: Secret(require(&SECRET)?),
        scope: get(&[SCOPE]),
        authorities: get(&[AUTHORITIES]).filter(|path| path != "probe"),
    };
    let extensions = config
        .get(EXTENSIONS)
        .and_then(extensions)
        .unwrap_or_default();
    Ok(Some(TokenSource::new(extensions, move || client.token())))
}

impl OauthClient {
    /// A pipeline has several clients, which share a token for the first half of its life.
    fn token(&self) -> Result<AccessToken, LoginError> {
        /// With the end of that half.
        static FRESH: Mutex<Vec<(OauthClient, AccessToken, i64)>> = Mutex::new(Vec::new());
        let fresh = || FRESH.lock();
        fresh().retain(|(.., until_ms)| now_ms() < *until_ms);
        if let Some((_, token, _)) = fresh().iter().find(|(client, ..)| client == self) {
            return Ok(token.clone());
        }
        let token = self.fetch()?;
        fresh().push((
            self.clone(),
            token.clone(),
            now_ms().midpoint(token.expires_ms),
        ));
        Ok(token)
    }

    /// For messages.
    fn issuer(&self) -> String {
        // Credentials may sit before the host, and after the path.
        let place = self.url.split(['?', '#']).next().unwrap_or_default();
        let place = place.rsplit('@').next().unwrap_or_default();
        format!("the token endpoint {}", printable(place))
    }

    fn refused(&self, problem: &str) -> LoginError {
        LoginError::Refused(format!("{} {}", self.issuer(), printable(problem)))
    }

    fn unavailable(&self, why: &str) -> LoginError {
        LoginError::Unavailable {
            issuer: self.issuer(),
            why: printable(why),
        }
    }

    fn agent(&self) -> Result<Agent, LoginError> {
        let roots = match &self.authorities {
            None => RootCerts::PlatformVerifier,
            Some(path) => {
                let pem = super::stores::read(path)
                    .map_err(|why| self.refused(&format!("cannot be checked: {why}")))?;
                let certificate = |item| {
                    if let Ok(PemItem::Certificate(found)) = item {
                        Some(found)
                    } else {
                        None
                    }
                };
                RootCerts::new_with_certs(
                    &ureq::tls::parse_pem(&pem)
                        .filter_map(certificate)
                        .collect::<Vec<_>>(),
                )
            }
        };
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(roots)
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .timeout_global(Some(TIMEOUT));
        Ok(config
            .http_status_as_error(false)
            .max_redirects(0)
            .build()
            .into())
    }

    fn fetch(&self) -> Result<AccessToken, LoginError> {
        let login = BASE64_STANDARD.encode(format!("{}:{}", self.client_id, self.secret.0));
        let scope = self.scope.iter().map(|scope| ("scope", scope.as_str()));
        let unreachable = |error: ureq::Error| match error.to_string() {
            why if why.contains("certificate") => self.refused(&format!(
                "is not trusted ({why}). Name its authority as `{AUTHORITIES}`"
            )),
            _ if matches!(error, ureq::Error::BadUri(_) | ureq::Error::Http(_)) => {
                self.refused("is no URL")
            }
            why => self.unavailable(&why),
        };
        let request = self
            .agent()?
            .post(&self.url)
            .header("Authorization", format!("Basic {login}"));
        let request = request.header("Accept", "application/json");
        let mut response = request
            .send_form(
                [("grant_type", "client_credentials")]
                    .into_iter()
                    .chain(scope),
            )
            .map_err(unreachable)?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_ANSWER_BYTES)
            .read_to_vec()
            .map_err(unreachable)?;
        let answer = serde_json::from_slice(&body).unwrap_or(Json::Null);
        match response.status().as_u16() {
            200 => read_token(&answer, now_ms())
                .ok_or_else(|| self.refused(&format!("gives no `access_token`. Check `{URL}`"))),
            status @ (429 | 500..) => Err(self.unavailable(&format!("HTTP {status}"))),
            // Only the error's code, since its description may quote the request.
            status => Err(self.refused(&format!(
                "refuses the client (HTTP {status} {}). Check `{}`, `{}` and `{SCOPE}`",
                excerpt(
                    answer["error"]
                        .as_str()
                        .unwrap_or("without a reason")
                        .as_bytes()
                ),
                CLIENT_ID[0],
                SECRET[0]
            ))),
        }
    }
}

fn read_token(answer: &Json, now_ms: i64) -> Option<AccessToken> {
    let value = answer["access_token"].as_str()?;
    let millis = |seconds: &Json| {
        seconds
            .as_f64()
            .or_else(|| seconds.as_str()?.parse().ok())
            .map(|seconds| (seconds * 1000.0) as i64)
    };
    let claimed = || {
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(value.split('.').nth(1)?.trim_end_matches('='))
            .ok()?;
        millis(&serde_json::from_slice::<Json>(&claims).ok()?["exp"])
            .map(|end| end.saturating_sub(now_ms))
    };
    // The stated life comes first, since it does not depend on two clocks agreeing.
    let life_ms = millis(&answer["expires_in"])
        .or_else(claimed)
        .unwrap_or(ASSUMED_LIFE_MS);
    let expires_ms = now_ms + life_ms.clamp(1000, 365 * 86_400_000);
    Some(AccessToken {
        value: Secret(value.to_owned()),
        expires_ms,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_lasts_as_its_answer_or_its_claims_say() {
        let life =
            |answer: Json| read_token(&answer, 1_000_000).map(|token| token.expires_ms - 1_000_000);
        let jwt = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1060}"#));
        assert_eq!(life(json!({"access_token": jwt})), Some(60_000));
        assert_eq!(
            life(json!({"access_token": jwt, "expires_in": "30"})),
            Some(30_000)
        );
        assert_eq!(
            life(json!({"access_token": "opaque"})),
            Some(ASSUMED_LIFE_MS)
        );
        assert_eq!(
            life(json!({"access_token": "opaque", "expires_in": -1e300})),
            Some(1000)
        );
        assert_eq!(life(json!({"token": "opaque"})), None);
    }
}
