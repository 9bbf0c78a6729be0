//! TLS, from librdkafka's `ssl.*` properties.

use std::net::IpAddr;
use std::path::Path;
use std::pin::Pin;
use std::time::{Duration, Instant};

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{
    self, Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslVerifyMode,
    SslVersion,
};
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::{Error, ErrorKind, Settings};

/// So that renewed certificates are used without a restart.
const READ_FILES_EVERY: Duration = Duration::from_secs(30);
const READ_FILES_AFTER_FAILURE: Duration = Duration::from_secs(1);
const MAX_KEY_FILE_BYTES: u64 = 4 << 20;

pub(crate) struct Tls {
    /// With the time at which its files are to be read again.
    context: Mutex<(SslContext, Instant)>,
}

impl Tls {
    /// `None` unless `security.protocol` asks for TLS.
    pub fn new(settings: &Settings) -> Result<Option<Self>, UnusableProperty> {
        if !settings.protocol().ends_with("ssl") {
            return Ok(None);
        }
        let context = Mutex::new((context(settings)?, Instant::now() + READ_FILES_EVERY));
        Ok(Some(Self { context }))
    }

    /// A certificate may have been replaced.
    pub fn note_failure(&self) {
        let (_, due) = &mut *self.context.lock();
        *due = (Instant::now() + READ_FILES_AFTER_FAILURE).min(*due);
    }

    fn current_context(&self, settings: &Settings) -> SslContext {
        let (known, due) = &mut *self.context.lock();
        if Instant::now() >= *due {
            *due = Instant::now() + READ_FILES_EVERY;
            match context(settings) {
                Ok(renewed) => *known = renewed,
                Err(error) => {
                    tracing::warn!("going on with the certificates as they were: {error}")
                }
            }
        }
        known.clone()
    }

    pub async fn connect(
        &self,
        settings: &Settings,
        host: &str,
        socket: TcpStream,
    ) -> Result<SslStream<TcpStream>, Error> {
        let checks_name = settings
            .text("ssl.endpoint.identification.algorithm")
            .is_none_or(|algorithm| !algorithm.eq_ignore_ascii_case("none"));
        let mut stream = session(&self.current_context(settings), host, checks_name)
            .and_then(|session| SslStream::new(session, socket))
            .map_err(|error| Error::new(ErrorKind::HangUp, reasons(&error)))?;
        let Err(error) = Pin::new(&mut stream).connect().await else {
            return Ok(stream);
        };
        let verdict = stream.ssl().verify_result();
        let is_verified = stream.ssl().verify_mode() != SslVerifyMode::NONE;
        Err(if is_verified && verdict != X509VerifyResult::OK {
            let why = format!("certificate verify failed: {}", verdict.error_string());
            Error::new(ErrorKind::Certificate, why)
        } else {
            tls_error(&error)
        })
    }
}

fn session(context: &SslContext, host: &str, checks_name: bool) -> Result<Ssl, ErrorStack> {
    let mut session = Ssl::new(context)?;
    let address = host.parse::<IpAddr>().ok();
    if address.is_none() {
        session.set_hostname(host)?;
    }
    match address {
        _ if !checks_name => {}
        Some(address) => session.param_mut().set_ip(address)?,
        None => session.param_mut().set_host(host)?,
    }
    Ok(session)
}

fn reasons(stack: &ErrorStack) -> String {
    let reasons: Vec<_> = stack.errors().iter().filter_map(|it| it.reason()).collect();
    reasons.join(": ")
}

fn tls_error(error: &ssl::Error) -> Error {
    let why = error.ssl_error().map_or(error.to_string(), reasons);
    let is_refusal = why.contains("alert") && (why.contains("certificate") || why.contains(" ca"));
    let kind = if is_refusal {
        ErrorKind::Certificate
    } else {
        ErrorKind::HangUp
    };
    Error::new(kind, format!("TLS fails: {why}"))
}

/// Of a read or a write. Under TLS 1.3, that is where a refused client certificate shows.
pub(crate) fn io_error(error: &std::io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(tls) => tls_error(tls),
        None if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            Error::new(ErrorKind::HangUp, "it closes the connection")
        }
        None => Error::new(ErrorKind::HangUp, error.to_string()),
    }
}

/// It never holds the property's value, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("cannot use `{name}`: {why}")]
pub(crate) struct UnusableProperty {
    name: &'static str,
    why: String,
}

/// Why one property's file or text cannot be used.
#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error("{}", reasons(.0))]
    OpenSsl(#[from] ErrorStack),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it holds no key")]
    NoKey,
    #[error("it is larger than 4 MiB")]
    TooLarge,
}

type Load = fn(&mut SslContextBuilder, &str, &Settings) -> Result<(), LoadError>;

/// In this order, since a key is checked against the certificate that is there.
const LOADERS: [(&str, Load); 10] = [
    ("ssl.cipher.suites", |builder, list, _| {
        Ok(builder.set_cipher_list(list)?)
    }),
    ("ssl.curves.list", |builder, list, _| {
        Ok(builder.set_groups_list(list)?)
    }),
    ("ssl.ca.location", trust_path),
    ("ssl.ca.pem", trust_pem),
    ("ssl.crl.location", check_revocations),
    ("ssl.certificate.location", |builder, path, settings| {
        present_pem(builder, &String::from_utf8_lossy(&read(path)?), settings)
    }),
    ("ssl.certificate.pem", present_pem),
    ("ssl.key.location", |builder, path, settings| {
        use_key(builder, &String::from_utf8_lossy(&read(path)?), settings)
    }),
    ("ssl.key.pem", use_key),
    ("ssl.keystore.location", use_key_store),
];

fn context(settings: &Settings) -> Result<SslContext, UnusableProperty> {
    let unusable = |name, error: LoadError| UnusableProperty {
        name,
        why: error.to_string(),
    };
    let mut builder = builder().map_err(|error| unusable("security.protocol", error.into()))?;
    if settings.flag("enable.ssl.certificate.verification") {
        builder.set_verify(SslVerifyMode::PEER);
    }
    for (name, load) in LOADERS {
        if let Some(value) = settings.text(name) {
            load(&mut builder, value, settings).map_err(|error| unusable(name, error))?;
        }
    }
    Ok(builder.build())
}

/// It trusts nobody yet.
fn builder() -> Result<SslContextBuilder, ErrorStack> {
    let mut builder = SslContextBuilder::new(SslMethod::tls_client())?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    builder.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    builder.set_read_ahead(true);
    Ok(builder)
}

fn read(path: &str) -> Result<Vec<u8>, LoadError> {
    if std::fs::metadata(path)?.len() > MAX_KEY_FILE_BYTES {
        return Err(LoadError::TooLarge);
    }
    Ok(std::fs::read(path)?)
}

fn trust_path(builder: &mut SslContextBuilder, path: &str, _: &Settings) -> Result<(), LoadError> {
    if std::fs::metadata(path)?.is_dir() {
        let lookup = builder
            .cert_store_mut()
            .add_lookup(X509Lookup::hash_dir())?;
        Ok(lookup.add_dir(path, SslFiletype::PEM)?)
    } else {
        Ok(builder.set_ca_file(Path::new(path))?)
    }
}

fn certificates(pem: &str) -> Result<Vec<X509>, LoadError> {
    let certificates = X509::stack_from_pem(pem.as_bytes())?;
    if certificates.is_empty() {
        return Err(LoadError::NoCertificate);
    }
    Ok(certificates)
}

fn trust_pem(builder: &mut SslContextBuilder, pem: &str, _: &Settings) -> Result<(), LoadError> {
    for certificate in certificates(pem)? {
        builder.cert_store_mut().add_cert(certificate)?;
    }
    Ok(())
}

fn check_revocations(
    builder: &mut SslContextBuilder,
    path: &str,
    settings: &Settings,
) -> Result<(), LoadError> {
    trust_path(builder, path, settings)?;
    Ok(builder
        .cert_store_mut()
        .set_flags(X509VerifyFlags::CRL_CHECK)?)
}

/// The client's own certificate comes first.
fn present(
    builder: &mut SslContextBuilder,
    chain: impl IntoIterator<Item = X509>,
) -> Result<(), LoadError> {
    let mut chain = chain.into_iter();
    let own = chain.next().ok_or(LoadError::NoCertificate)?;
    builder.set_certificate(&own)?;
    Ok(chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?)
}

fn present_pem(builder: &mut SslContextBuilder, pem: &str, _: &Settings) -> Result<(), LoadError> {
    present(builder, certificates(pem)?)
}

fn use_key(
    builder: &mut SslContextBuilder,
    pem: &str,
    settings: &Settings,
) -> Result<(), LoadError> {
    // Without a callback, OpenSSL would ask at the terminal.
    let password = settings.text("ssl.key.password").unwrap_or_default();
    let key = PKey::private_key_from_pem_callback(pem.as_bytes(), |buffer| {
        let length = password.len().min(buffer.len());
        buffer[..length].copy_from_slice(&password.as_bytes()[..length]);
        Ok(length)
    })?;
    builder.set_private_key(&key)?;
    Ok(builder.check_private_key()?)
}

fn use_key_store(
    builder: &mut SslContextBuilder,
    path: &str,
    settings: &Settings,
) -> Result<(), LoadError> {
    let password = settings.text("ssl.keystore.password").unwrap_or_default();
    let store = Pkcs12::from_der(&read(path)?)?.parse2(password)?;
    let own = store.cert.ok_or(LoadError::NoCertificate)?;
    let issuers = store.ca.into_iter().flatten();
    present(builder, [own].into_iter().chain(issuers))?;
    let key = store.pkey.ok_or(LoadError::NoKey)?;
    Ok(builder.set_private_key(&key)?)
}
