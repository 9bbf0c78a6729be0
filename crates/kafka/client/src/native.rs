//! Whether Offtake's own client reads for a pipeline, and how that client is set up. Everywhere
//! else, it and librdkafka differ only in where their answers come from.

use std::collections::BTreeMap;
use std::sync::Arc;

use offtake_core::{FatalError, KafkaClient, Secret, SourceSettings};
use offtake_fetch::{ErrorKind, LoginProvider, Relay, Token};
use rdkafka::ClientConfig;

use crate::ffi::{Code, Error, LOGIN_UNAVAILABLE};
use crate::properties;
use crate::security::{Login, Secured, is_own_property, secure};

/// Marks the errors of a peer that may expect another `security.protocol`.
pub(crate) const HANGS_UP: &str = "the connection ends";

/// The properties that `secure` may set or remove, and that both clients read.
const SETTLED: [&str; 7] = [
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
    "ssl.keystore.location",
];

/// Whether Offtake's own client does what a property asks for, or has no part in it.
pub fn is_served_natively(name: &str, value: &str) -> bool {
    offtake_fetch::is_served(name, value)
        || is_own_property(name)
        || properties::is_fixed(name)
        || properties::is_for_group(name)
}

/// Why librdkafka fetches for these settings. `None` if Offtake's own client does.
pub fn reason_for_librdkafka(settings: &SourceSettings) -> Option<String> {
    match settings.client {
        KafkaClient::Native => None,
        KafkaClient::Librdkafka => Some("`source.client` says so".to_owned()),
        KafkaClient::Auto if offtake_engine::fail_point::prefers_librdkafka() => {
            Some("a test says so".to_owned())
        }
        KafkaClient::Auto => {
            let mut properties = settings.properties.iter();
            let (name, _) = properties.find(|(name, value)| !is_served_natively(name, &value.0))?;
            Some(format!("Offtake's own client does not serve `{name}`"))
        }
    }
}

/// Offtake's own client, for one pipeline.
pub(crate) struct NativeClient {
    pub client: offtake_fetch::Client,
    /// Under TLS, where the trusted authorities came from.
    pub trusted: Option<String>,
}

impl NativeClient {
    pub fn new(settings: &SourceSettings, pipeline: &str) -> Result<Self, FatalError> {
        let Secured {
            config,
            login,
            trusted,
        } = secure(&properties::for_admin(settings, pipeline))?;
        let mut properties = settings.properties.clone();
        // They differ between pipelines that could share their connections.
        properties.retain(|name, _| !properties::is_for_group(name));
        for name in SETTLED {
            properties.remove(name);
            if let Some(value) = config.get(name).filter(|value| *value != "probe") {
                properties.insert(name.to_owned(), Secret(value.to_owned()));
            }
        }
        let settings = offtake_fetch::Settings {
            brokers: settings.brokers.clone(),
            properties,
        };
        let own_name = properties::own_name(pipeline);
        let client = offtake_fetch::Client::new(settings, login.map(provider_of), &own_name)?;
        Ok(Self { client, trusted })
    }
}

fn provider_of(login: Login) -> LoginProvider {
    match login {
        Login::Tokens(source) => LoginProvider::OauthBearer(Arc::new(move || {
            Ok(Token {
                value: source.token()?.value,
                extensions: source.extensions.clone(),
            })
        })),
        Login::Kerberos(login) => LoginProvider::Gssapi(Arc::new(move |host| login.begin(host))),
    }
}

/// Has Offtake's own client connect and log in for librdkafka, whose `config` becomes that of a
/// cluster without security.
pub(crate) fn relay(config: &mut ClientConfig, login: Login) -> Result<Relay, FatalError> {
    let mut properties = BTreeMap::new();
    // The map hides the values of secrets.
    for name in config.config_map().into_keys() {
        let value = config.get(name).unwrap_or_default();
        if offtake_fetch::is_served(name, value) {
            properties.insert(name.to_owned(), Secret(value.to_owned()));
        } else if name.starts_with("ssl.") {
            return Err(FatalError::usage(format!(
                "`{name}` cannot go with Kerberos. Remove it from the properties"
            )));
        }
    }
    // librdkafka refuses an address whose scheme is not its protocol.
    let brokers = config
        .get("bootstrap.servers")
        .unwrap_or_default()
        .split(',');
    let brokers: Vec<_> = brokers
        .filter_map(|it| it.rsplit("://").next())
        .map(str::to_owned)
        .collect();
    config.set("bootstrap.servers", brokers.join(","));
    config.set("security.protocol", "plaintext");
    Relay::new(
        offtake_fetch::Settings {
            brokers,
            properties,
        },
        provider_of(login),
    )
}

/// librdkafka has Kafka's error codes under their own numbers.
pub(crate) fn code_of(kafka_code: i16) -> Code {
    Code::try_from(i32::from(kafka_code)).unwrap_or(Code::RD_KAFKA_RESP_ERR_UNKNOWN)
}

/// As librdkafka would report it, so that one place puts errors into words.
impl From<offtake_fetch::Error> for Error {
    fn from(offtake_fetch::Error { kind, mut text }: offtake_fetch::Error) -> Self {
        let code = match kind {
            ErrorKind::Kafka(code) => return Self::of(code_of(code)),
            ErrorKind::Unreachable => Code::RD_KAFKA_RESP_ERR__TRANSPORT,
            ErrorKind::HangUp => {
                text = format!("{HANGS_UP} at {text}");
                Code::RD_KAFKA_RESP_ERR__TRANSPORT
            }
            ErrorKind::TimedOut => Code::RD_KAFKA_RESP_ERR__TIMED_OUT,
            ErrorKind::Certificate => Code::RD_KAFKA_RESP_ERR__SSL,
            ErrorKind::Authentication => Code::RD_KAFKA_RESP_ERR__AUTHENTICATION,
            ErrorKind::LoginUnavailable => LOGIN_UNAVAILABLE,
            ErrorKind::Unsupported => Code::RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE,
        };
        Self { code, text }
    }
}
