//! The requests that fetch a schema and those that it refers to.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::text::{excerpt, printable};
use offtake_core::{Format, RegistryLogin, RegistrySettings};
use offtake_formats::{
    MAX_SCHEMA_BYTES, RegisteredSchema, RegistryUrl, SchemaFetcher, SchemaId, SchemaName,
    SchemaReference,
};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value as Json;
use ureq::Agent;

use crate::error::{CheckError, RegistryError};
use crate::tls;

const TIMEOUT: Duration = Duration::from_secs(5);
/// How many schemas one may refer to, directly or not.
const MAX_REFERENCES: usize = 200;

pub struct RegistryClient {
    settings: RegistrySettings,
    address: String,
    authorization: Option<String>,
    /// Built by the first request that can read the TLS files.
    agent: Mutex<Option<Agent>>,
}

impl RegistryClient {
    pub fn new(settings: &RegistrySettings) -> Self {
        let RegistryUrl { address, user_info } = RegistryUrl::of(settings);
        let basic = |pair: &[u8]| format!("Basic {}", BASE64_STANDARD.encode(pair));
        let authorization = match &settings.login {
            Some(RegistryLogin::Basic { username, password }) => {
                Some(basic(format!("{username}:{}", password.0).as_bytes()))
            }
            Some(RegistryLogin::Bearer(token)) => Some(format!("Bearer {}", token.0.trim())),
            None => {
                user_info.map(|user_info| basic(&percent_decode_str(user_info).collect::<Vec<_>>()))
            }
        };
        Self {
            settings: settings.clone(),
            address,
            authorization,
            agent: Mutex::default(),
        }
    }

    /// Without the user and the password.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Succeeds if the registry answers and lets this client in.
    pub fn check(&self) -> Result<(), CheckError> {
        self.get("/schemas/types")
            .map(drop)
            .map_err(|reason| CheckError {
                address: self.address.clone(),
                reason,
            })
    }

    /// Adds each schema that `response` refers to, after those that it refers to in turn.
    fn fetch_references(
        &self,
        response: &Json,
        visited: &mut Vec<String>,
        found: &mut Vec<SchemaReference>,
    ) -> Result<(), RegistryError> {
        for reference in response["references"].as_array().into_iter().flatten() {
            let [name, subject] =
                ["name", "subject"].map(|key| reference[key].as_str().unwrap_or_default());
            if visited.iter().any(|earlier| earlier == name) {
                continue;
            }
            if visited.len() == MAX_REFERENCES {
                return Err(RegistryError::TooManyReferences {
                    limit: MAX_REFERENCES,
                });
            }
            visited.push(name.to_owned());
            let version = reference["version"].as_i64().unwrap_or(-1);
            // A subject that names no context is in that of the schema which refers to it.
            let context = context_of(response).filter(|_| !subject.starts_with(":."));
            let qualified = format!("{}{subject}", context.unwrap_or_default());
            let path = format!("/subjects/{}/versions/{version}", encoded(&qualified));
            // Old records may need a version that has been deleted since.
            let Some(referred) = self.get(&format!("{path}?deleted=true"))? else {
                return Err(RegistryError::MissingReference {
                    subject: excerpt(subject.as_bytes()),
                });
            };
            self.fetch_references(&referred, visited, found)?;
            found.push(SchemaReference {
                name: name.to_owned(),
                text: schema_text(&referred)?,
            });
        }
        Ok(())
    }

    /// `None` only if the registry itself says that there is no such thing. A proxy's 404 does not
    /// count.
    fn get(&self, path: &str) -> Result<Option<Json>, RegistryError> {
        let mut request = self.agent()?.get(format!("{}{path}", self.address));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let no_answer = |error| match error {
            ureq::Error::BodyExceedsLimit(bytes) => RegistryError::TooLarge { bytes },
            other => RegistryError::Unreachable {
                reason: printable(&other.to_string()),
            },
        };
        let mut response = request.call().map_err(no_answer)?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_SCHEMA_BYTES)
            .read_to_vec()
            .map_err(no_answer)?;
        let json = serde_json::from_slice::<Json>(&body).ok();
        let code = json.as_ref().and_then(|json| json["error_code"].as_u64());
        match (response.status().as_u16(), json) {
            (200, Some(json)) => Ok(Some(json)),
            (404, _) if code.is_some_and(|code| code / 100 == 404) => Ok(None),
            (status @ (401 | 403), _) => Err(RegistryError::Unauthorized { status }),
            (429, _) => Err(RegistryError::TooManyRequests),
            (status @ 300..=399, _) => Err(RegistryError::Redirect { status }),
            (407, _) => Err(RegistryError::ProxyLogin),
            (status @ (408 | 500..), _) => Err(RegistryError::ServerError { status }),
            (status, _) => Err(RegistryError::UnexpectedResponse { status }),
        }
    }

    fn agent(&self) -> Result<Agent, RegistryError> {
        let mut agent = self.agent.lock();
        if let Some(agent) = &*agent {
            return Ok(agent.clone());
        }
        let config = Agent::config_builder()
            .tls_config(tls::config(&self.settings)?)
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        Ok(agent.insert(config.build().into()).clone())
    }
}

impl SchemaFetcher for RegistryClient {
    type Error = RegistryError;

    fn fetch(&self, name: &SchemaName) -> Result<Option<RegisteredSchema>, RegistryError> {
        let response = match name.id {
            SchemaId::Guid(_) => self.get(&format!("/schemas/guids/{}", name.id))?,
            SchemaId::Number(id) => {
                let path = format!("/schemas/ids/{id}");
                // Producers may name their subjects in another way than by the topic.
                match self.get(&format!("{path}?subject={}", encoded(&name.subject)))? {
                    None => self.get(&path)?,
                    found => found,
                }
            }
        };
        let Some(response) = response else {
            return Ok(None);
        };
        let format = match response["schemaType"].as_str() {
            Some("JSON") => Format::FramedJson,
            Some("PROTOBUF") => Format::Protobuf,
            _ => Format::Avro,
        };
        let mut references = Vec::new();
        match self.fetch_references(&response, &mut Vec::new(), &mut references) {
            // JSON can be read without them.
            Err(
                RegistryError::MissingReference { .. } | RegistryError::TooManyReferences { .. },
            ) if format == Format::FramedJson => {}
            fetched => fetched?,
        }
        Ok(Some(RegisteredSchema {
            format,
            text: schema_text(&response)?,
            references,
        }))
    }
}

fn encoded(subject: &str) -> impl std::fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(subject, ESCAPED)
}

/// Such as `:.staging:`.
fn context_of(response: &Json) -> Option<&str> {
    let subject = response["subject"].as_str()?;
    let length = subject.strip_prefix(":.")?.find(':')?;
    subject.get(..length + 3)
}

fn schema_text(response: &Json) -> Result<String, RegistryError> {
    response["schema"]
        .as_str()
        .map(str::to_owned)
        .ok_or(RegistryError::NoSchema)
}
