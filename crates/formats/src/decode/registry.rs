//! A Confluent-compatible schema registry, and the schemas that have come from it.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashMap;
use offtake_core::text::{excerpt, printable};
use offtake_core::{Format, RegistryLogin, RegistrySettings};
use parking_lot::{Mutex, RwLock};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value as Json;
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use super::{MAX_SCHEMA_BYTES, avro_schema, protobuf_schema, read_limited, unframe};
use crate::error::FormatError;

const TIMEOUT: Duration = Duration::from_secs(5);
/// How many schemas one may refer to, directly or not.
const MAX_REFERENCES: usize = 200;

pub(super) enum Schema {
    Avro(avro_schema::Schema),
    Protobuf(prost_reflect::FileDescriptor),
    Json,
}

impl Schema {
    pub fn format(&self) -> Format {
        match self {
            Self::Avro(_) => Format::Avro,
            Self::Protobuf(_) => Format::Protobuf,
            Self::Json => Format::FramedJson,
        }
    }
}

pub struct Registry {
    settings: RegistrySettings,
    /// Without the user and the password.
    address: String,
    authorization: Option<String>,
    agent: Mutex<Option<Agent>>,
    schemas: RwLock<HashMap<u32, Arc<Schema>>>,
}

impl Registry {
    /// Whoever fetches schemas and whoever decodes with them meet here, by having equal settings.
    pub fn shared(settings: &RegistrySettings) -> Arc<Self> {
        static IN_USE: Mutex<Vec<Weak<Registry>>> = Mutex::new(Vec::new());
        let mut in_use = IN_USE.lock();
        in_use.retain(|registry| registry.strong_count() > 0);
        let known = in_use.iter().filter_map(Weak::upgrade).find(|registry| registry.settings == *settings);
        known.unwrap_or_else(|| {
            let registry = Arc::new(Self::new(settings));
            in_use.push(Arc::downgrade(&registry));
            registry
        })
    }

    fn new(settings: &RegistrySettings) -> Self {
        let (scheme, rest) = settings.url.0.split_once("://").unwrap_or(("http", &settings.url.0));
        let (user, place) = rest.rsplit_once('@').map_or((None, rest), |(user, place)| (Some(user), place));
        let basic = |pair: &[u8]| format!("Basic {}", BASE64_STANDARD.encode(pair));
        let authorization = match &settings.login {
            Some(RegistryLogin::Basic { username, password }) => {
                Some(basic(format!("{username}:{}", password.0).as_bytes()))
            }
            Some(RegistryLogin::Bearer(token)) => Some(format!("Bearer {}", token.0.trim())),
            None => user.map(|user| basic(&percent_decode_str(user).collect::<Vec<_>>())),
        };
        Self {
            settings: settings.clone(),
            address: format!("{scheme}://{}", place.trim_end_matches('/')),
            authorization,
            agent: Mutex::default(),
            schemas: RwLock::default(),
        }
    }

    pub(super) fn schema(&self, id: u32) -> Result<Arc<Schema>, Box<FormatError>> {
        let known = self.schemas.read().get(&id).cloned();
        known.ok_or_else(|| FormatError::UnknownSchema { registry: self.address.to_string(), id }.into())
    }

    /// Gets the schema that `bytes` name, and returns its format. `None` means that they name none that it knows.
    ///
    /// The error is no fault of the record, and is to be waited out.
    pub fn fetch_for(&self, bytes: &[u8]) -> Result<Option<Format>, String> {
        let Some((id, _)) = unframe(bytes).ok().filter(|(id, _)| i32::try_from(*id).is_ok()) else { return Ok(None) };
        if let Ok(known) = self.schema(id) {
            return Ok(Some(known.format()));
        }
        let fetched = self.fetch(id);
        let fetched = fetched.map_err(|why| format!("schema {id} of the registry at {}: {why}", self.address))?;
        Ok(fetched.map(|schema| {
            let format = schema.format();
            self.schemas.write().insert(id, Arc::new(schema));
            format
        }))
    }

    /// Says whether the registry answers and lets this client in.
    pub fn check(&self) -> Result<String, String> {
        match self.get("/schemas/types") {
            Ok(_) => Ok(format!("the schema registry at {} answers", self.address)),
            Err(why) => Err(format!("the schema registry at {}: {why}", self.address)),
        }
    }

    fn fetch(&self, id: u32) -> Result<Option<Schema>, String> {
        let Some(answer) = self.get(&format!("/schemas/ids/{id}"))? else { return Ok(None) };
        let kind = answer["schemaType"].as_str().unwrap_or("AVRO");
        if kind == "JSON" {
            return Ok(Some(Schema::Json));
        }
        let mut references = Vec::new();
        self.gather(&answer, &mut Vec::new(), &mut references)?;
        let text = schema_text(&answer)?;
        Ok(Some(if kind == "PROTOBUF" {
            Schema::Protobuf(protobuf_schema::compile_registered(text, references)?)
        } else {
            let texts: Vec<_> = references.iter().map(|(_, text)| text.as_str()).chain([text.as_str()]).collect();
            Schema::Avro(avro_schema::Schema::compile(&texts)?)
        }))
    }

    /// Adds the name and text of each schema that `answer` refers to, after those that it refers to in turn.
    fn gather(&self, answer: &Json, seen: &mut Vec<String>, found: &mut Vec<(String, String)>) -> Result<(), String> {
        for reference in answer["references"].as_array().into_iter().flatten() {
            let [name, subject] = ["name", "subject"].map(|key| reference[key].as_str().unwrap_or_default());
            if seen.iter().any(|earlier| earlier == name) {
                continue;
            }
            if seen.len() == MAX_REFERENCES {
                return Err(format!("it has more references than the limit of {MAX_REFERENCES}"));
            }
            seen.push(name.to_owned());
            let version = reference["version"].as_i64().unwrap_or(-1);
            let path = format!("/subjects/{}/versions/{version}", utf8_percent_encode(subject, NON_ALPHANUMERIC));
            // Old records may need a version that has been retired since.
            let referred = self.get(&format!("{path}?deleted=true"))?;
            let referred =
                referred.ok_or_else(|| format!("its reference `{}` is gone", excerpt(subject.as_bytes())))?;
            self.gather(&referred, seen, found)?;
            found.push((name.to_owned(), schema_text(&referred)?));
        }
        Ok(())
    }

    /// `None` only if the registry itself says that there is no such thing. A proxy's 404 does not count.
    fn get(&self, path: &str) -> Result<Option<Json>, String> {
        let mut request = self.agent()?.get(format!("{}{path}", self.address));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let unreachable = |error: ureq::Error| printable(&format!("it does not answer ({error})"));
        let mut response = request.call().map_err(unreachable)?;
        let body = response.body_mut().with_config().limit(MAX_SCHEMA_BYTES).read_to_vec().map_err(unreachable)?;
        let json = serde_json::from_slice::<Json>(&body).ok();
        let code = json.as_ref().and_then(|json| json["error_code"].as_u64());
        match (response.status().as_u16(), json) {
            (200, Some(json)) => Ok(Some(json)),
            (404, _) if code.is_some_and(|code| code / 100 == 404) => Ok(None),
            (status @ (401 | 403), _) => {
                Err(format!("it refuses the login (HTTP {status}). Check `username` and `password`, or `token`"))
            }
            (status @ 500.., _) => Err(format!("it answers HTTP {status}")),
            (status, _) => Err(format!("it answers HTTP {status}, and not as a registry. Check the path of its `url`")),
        }
    }

    fn agent(&self) -> Result<Agent, String> {
        let mut agent = self.agent.lock();
        if let Some(agent) = &*agent {
            return Ok(agent.clone());
        }
        let roots = match &self.settings.ca_file {
            Some(path) => RootCerts::new_with_certs(&certificates(path)?),
            None => RootCerts::PlatformVerifier,
        };
        let identity = self.settings.identity.as_ref().map(|(certificate, key)| {
            let private = PrivateKey::from_pem(&read_limited(key)?);
            let private = private.map_err(|_| format!("{} holds no private key in PEM", key.display()))?;
            Ok::<_, String>(ClientCert::new_with_certs(&certificates(certificate)?, private))
        });
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots);
        let config = Agent::config_builder()
            .tls_config(tls.client_cert(identity.transpose()?).build())
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        Ok(agent.insert(config.build().into()).clone())
    }
}

fn schema_text(answer: &Json) -> Result<String, String> {
    answer["schema"].as_str().map(str::to_owned).ok_or_else(|| "its answer holds no schema".into())
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>, String> {
    let pem = read_limited(path)?;
    let certificate = |item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None };
    let found: Vec<_> = ureq::tls::parse_pem(&pem).filter_map(certificate).collect();
    if found.is_empty() { Err(format!("{} holds no certificate in PEM", path.display())) } else { Ok(found) }
}
