//! Logging in with PLAIN, SCRAM, OAUTHBEARER or GSSAPI.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use offtake_core::Secret;
use openssl::hash::MessageDigest;

use super::scram::{Scram, random_nonce};
use crate::connection::Connection;
use crate::error::code;
use crate::protocol::{SaslAuthenticate, SaslHandshake};
use crate::settings::MECHANISM;
use crate::{Error, ErrorKind, Settings};

pub struct Token {
    pub value: Secret,
    pub extensions: Vec<(String, String)>,
}

/// Why a [`LoginProvider`] has nothing to log in with. Neither text holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// The settings are at fault.
    #[error("{0}")]
    Refused(String),
    /// Whoever issues the tokens or the tickets may answer later.
    #[error("{issuer} does not answer ({why})")]
    Unavailable { issuer: String, why: String },
}

impl From<LoginError> for Error {
    fn from(error: LoginError) -> Self {
        let kind = match error {
            LoginError::Refused(_) => ErrorKind::Authentication,
            LoginError::Unavailable { .. } => ErrorKind::LoginUnavailable,
        };
        Self::new(kind, error.to_string())
    }
}

/// Gives a token that is valid now, or says why there is none. It may block.
pub type Tokens = Arc<dyn Fn() -> Result<Token, LoginError> + Send + Sync>;

/// The client's side of one GSSAPI login.
pub trait GssapiExchange: Send {
    /// The answer to the broker's message, which is empty at first. It may block.
    fn answer(&mut self, challenge: &[u8]) -> Result<Vec<u8>, LoginError>;

    /// Whether the latest answer is the last.
    fn is_complete(&self) -> bool;
}

/// Begins a login at the host that it is given. It may block.
pub type Tickets = Arc<dyn Fn(&str) -> Result<Box<dyn GssapiExchange>, LoginError> + Send + Sync>;

/// For the logins that take more than the properties. It decides the mechanism.
pub enum LoginProvider {
    OauthBearer(Tokens),
    Gssapi(Tickets),
}

pub(crate) enum Login {
    Plain(Credentials),
    Scram(&'static str, MessageDigest, Credentials),
    Provided(LoginProvider),
}

pub(crate) struct Credentials {
    user: String,
    password: Secret,
}

#[derive(Debug, thiserror::Error)]
#[error("SASL needs `{0}`")]
pub(crate) struct MissingProperty(&'static str);

fn refused(why: impl ToString) -> Error {
    Error::new(ErrorKind::Authentication, why.to_string())
}

/// Keeps slow work off the thread that drives the sockets.
async fn on_helper_thread<T: Send + 'static, E: Into<Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await.map_err(refused)?;
    done.map_err(Into::into)
}

impl Login {
    /// `None` unless `security.protocol` asks for SASL.
    pub fn new(
        settings: &Settings,
        provider: Option<LoginProvider>,
    ) -> Result<Option<Self>, MissingProperty> {
        if !settings.protocol().starts_with("sasl") {
            return Ok(None);
        }
        let required = |name| settings.text(name).ok_or(MissingProperty(name));
        let credentials = || {
            Ok(Credentials {
                user: required("sasl.username")?.to_owned(),
                password: Secret(required("sasl.password")?.to_owned()),
            })
        };
        let mechanism = MECHANISM.iter().find_map(|name| settings.text(name));
        Ok(Some(match (mechanism, provider) {
            (_, Some(provider)) => Self::Provided(provider),
            (Some("PLAIN"), _) => Self::Plain(credentials()?),
            (Some("SCRAM-SHA-256"), _) => {
                Self::Scram("SCRAM-SHA-256", MessageDigest::sha256(), credentials()?)
            }
            (Some("SCRAM-SHA-512"), _) => {
                Self::Scram("SCRAM-SHA-512", MessageDigest::sha512(), credentials()?)
            }
            _ => return Err(MissingProperty("sasl.mechanism")),
        }))
    }

    /// Also on a connection that has logged in before. Returns for how long the login lasts, if the
    /// broker sets a limit.
    pub async fn authenticate(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<Duration>, Error> {
        match self {
            Self::Plain(Credentials { user, password }) => {
                choose(connection, "PLAIN").await?;
                let message = format!("\0{user}\0{}", password.0);
                Ok(exchange(connection, message).await?.1)
            }
            Self::Scram(name, digest, Credentials { user, password }) => {
                let nonce = random_nonce().map_err(refused)?;
                let scram = Scram::new(*digest, user, &password.0, nonce);
                choose(connection, name).await?;
                let (challenge, _) = exchange(connection, scram.first_message()).await?;
                let (answer, signature) =
                    on_helper_thread(move || scram.answer(&challenge).map_err(refused)).await?;
                let (last, lifetime) = exchange(connection, answer).await?;
                signature.verify(&last).map_err(refused)?;
                Ok(lifetime)
            }
            Self::Provided(LoginProvider::Gssapi(tickets)) => gssapi(connection, tickets).await,
            Self::Provided(LoginProvider::OauthBearer(tokens)) => {
                let tokens = tokens.clone();
                let Token { value, extensions } = on_helper_thread(move || tokens()).await?;
                let pair = |(name, value): &(String, String)| format!("{name}={value}\x01");
                let extensions: String = extensions.iter().map(pair).collect();
                choose(connection, "OAUTHBEARER").await?;
                let message = format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", value.0);
                // A broker that does not take the token says why in a challenge.
                match exchange(connection, message).await? {
                    (why, lifetime) if why.is_empty() => Ok(lifetime),
                    (why, _) => Err(refused(format!("it does not take the token: {why}"))),
                }
            }
        }
    }
}

async fn gssapi(connection: &mut Connection, tickets: &Tickets) -> Result<Option<Duration>, Error> {
    let (tickets, host) = (tickets.clone(), connection.host.clone());
    let mut login = on_helper_thread(move || tickets(&host)).await?;
    choose(connection, "GSSAPI").await?;
    let mut challenge = Bytes::new();
    loop {
        let step = move || login.answer(&challenge).map(|answer| (login, answer));
        let (answer, lifetime);
        (login, answer) = on_helper_thread(step).await?;
        (challenge, lifetime) = exchange_bytes(connection, answer).await?;
        if login.is_complete() {
            return Ok(lifetime);
        }
    }
}

async fn choose(connection: &mut Connection, mechanism: &'static str) -> Result<(), Error> {
    let answer = connection.handshake(&SaslHandshake { mechanism }).await?;
    match (answer.error_code, answer.enabled.join(", ")) {
        (code::NONE, _) => Ok(()),
        (_, enabled) if enabled.is_empty() => Err(refused("this listener has no SASL")),
        (_, enabled) => Err(refused(format!("it has {enabled}, but not {mechanism}"))),
    }
}

/// Returns the broker's message, and the lifetime of the login.
async fn exchange(
    connection: &mut Connection,
    message: String,
) -> Result<(String, Option<Duration>), Error> {
    let (answer, lifetime) = exchange_bytes(connection, message.into()).await?;
    Ok((String::from_utf8_lossy(&answer).into_owned(), lifetime))
}

async fn exchange_bytes(
    connection: &mut Connection,
    message: Vec<u8>,
) -> Result<(Bytes, Option<Duration>), Error> {
    let answer = connection.handshake(&SaslAuthenticate(message)).await?;
    if answer.error_code != code::NONE {
        return Err(refused(answer.error_message));
    }
    Ok((answer.bytes, answer.session_lifetime))
}
