//! Credentials that are replaced while a pipeline runs, where `object_store` has no provider.

use std::fmt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http::Request;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use offtake_core::Secret;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::error::NoCredentials;
use crate::profile::{Profile, variable};
use crate::{Http, Role, Signer};

/// For keys that do not say when they expire, as those in a file.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    pub id: Secret,
    pub secret: Secret,
    pub token: Option<Secret>,
}

impl Keys {
    pub(crate) fn credential(&self) -> Arc<AwsCredential> {
        Arc::new(AwsCredential {
            key_id: self.id.0.clone(),
            secret_key: self.secret.0.clone(),
            token: self.token.as_ref().map(|token| token.0.clone()),
        })
    }
}

/// Keys that their owner replaces, as a catalog's are. Clones share them.
#[derive(Clone, Debug)]
pub struct LentKeys(Arc<Mutex<Keys>>);

impl LentKeys {
    pub fn new(keys: Keys) -> Self {
        Self(Arc::new(Mutex::new(keys)))
    }

    pub fn replace(&self, keys: Keys) {
        *self.0.lock() = keys;
    }
}

#[async_trait]
impl CredentialProvider for LentKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        Ok(self.0.lock().credential())
    }
}

pub(crate) enum Source {
    /// Its keys, or its `credential_process`.
    Profile(Option<String>),
    /// `AWS_CONTAINER_CREDENTIALS_FULL_URI`.
    Container(String),
    /// STS, asked with other credentials.
    Role(Role, Signer),
}

/// Asks its source again when half of the keys' time has passed.
pub(crate) struct Renewing {
    source: Source,
    /// With when to ask again.
    keys: tokio::sync::Mutex<Option<(Keys, Instant)>>,
}

/// As a container's endpoint and a `credential_process` give it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Issued {
    pub access_key_id: String,
    pub secret_access_key: String,
    #[serde(alias = "SessionToken")]
    pub token: Option<String>,
    pub expiration: Option<String>,
}

impl Issued {
    pub fn parse(json: &[u8], issuer: &str) -> Result<(Keys, Duration), NoCredentials> {
        let issued: Self = serde_json::from_slice(json).map_err(|_| {
            NoCredentials(format!("{issuer} gives no credentials in AWS's JSON form"))
        })?;
        Ok(issued.into_keys())
    }

    /// With how long to use them for.
    pub fn into_keys(self) -> (Keys, Duration) {
        let expiry = self
            .expiration
            .and_then(|text| text.parse::<jiff::Timestamp>().ok());
        let left = expiry.map(|at| {
            at.duration_since(jiff::Timestamp::now())
                .try_into()
                .unwrap_or_default()
        });
        let keys = Keys {
            id: Secret(self.access_key_id),
            secret: Secret(self.secret_access_key),
            token: self.token.map(Secret),
        };
        (keys, left.unwrap_or(Duration::from_secs(600)) / 2)
    }
}

impl Renewing {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            keys: Default::default(),
        }
    }
}

fn of_profile(name: Option<&str>) -> Result<(Keys, Duration), NoCredentials> {
    let profile = Profile::read(name)?;
    let value = |key| profile.get(key).map(Secret);
    if let Some((id, secret)) = value("aws_access_key_id").zip(value("aws_secret_access_key")) {
        let token = value("aws_session_token");
        return Ok((Keys { id, secret, token }, READ_AGAIN_AFTER));
    }
    let issuer = format!("the `credential_process` of AWS profile `{}`", profile.name);
    let Some(process) = profile.get("credential_process") else {
        return Err(NoCredentials(format!(
            "AWS profile `{}` has no keys",
            profile.name
        )));
    };
    // AWS defines it as a command line. What it prints may be secret, so none of that is shown.
    let output = Command::new("sh")
        .args(["-c", &process])
        .stdin(Stdio::null())
        .output();
    match output {
        Ok(output) if output.status.success() => Issued::parse(&output.stdout, &issuer),
        Ok(output) => Err(NoCredentials(format!(
            "{issuer} has failed, with {}",
            output.status
        ))),
        Err(error) => Err(NoCredentials(format!("{issuer} cannot be run: {error}"))),
    }
}

async fn of_container(url: &str) -> Result<(Keys, Duration), NoCredentials> {
    const ISSUER: &str = "the endpoint of AWS_CONTAINER_CREDENTIALS_FULL_URI";
    let failed =
        |why: String| NoCredentials(format!("cannot get credentials from {ISSUER}: {why}"));
    let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        Some(path) => Some(
            std::fs::read_to_string(path)
                .map_err(|error| failed(format!("its token's file: {error}")))?,
        ),
        None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
    };
    let mut request = Request::get(url);
    if let Some(token) = token {
        request = request.header("authorization", token.trim());
    }
    let response = Http::new()
        .map_err(failed)?
        .exchange(request, Vec::new(), None)
        .await;
    match response.map_err(|error| failed(error.to_string()))? {
        (200, body) => Issued::parse(&body, ISSUER),
        (status, _) => Err(failed(format!("it answers {status}"))),
    }
}

#[async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut known = self.keys.lock().await;
        if let Some((keys, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(keys.credential());
        }
        let issued = match &self.source {
            Source::Profile(name) => {
                let name = name.clone();
                tokio::task::spawn_blocking(move || of_profile(name.as_deref())).await?
            }
            Source::Role(role, signer) => Ok(role.assume(signer).await?),
            Source::Container(url) => of_container(url).await,
        };
        let (keys, lifetime) = issued?;
        Ok(known
            .insert((keys, Instant::now() + lifetime))
            .0
            .credential())
    }
}

impl fmt::Debug for Renewing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Renewing")
    }
}
