//! Completes a client's configuration with what librdkafka cannot find by itself: OAuth tokens and
//! trusted authorities.

use std::path::PathBuf;

use offtake_core::FatalError;
use rdkafka::ClientConfig;

use super::{TokenSource, kerberos, msk, oauth, protocol, stores};

/// A client's configuration, as librdkafka can take it.
pub(crate) struct Secured {
    pub config: ClientConfig,
    pub tokens: Option<TokenSource>,
    /// Where the trusted authorities came from. `None` without TLS.
    pub trusted: Option<String>,
}

/// The OpenSSL that is built in would look for them where no system keeps them.
fn system_authorities() -> Option<PathBuf> {
    let named = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let probed = openssl_probe::probe();
    named
        .chain(probed.cert_file)
        .chain(probed.cert_dir)
        .find(|path| path.exists())
}

fn own_properties() -> impl Iterator<Item = &'static str> {
    (oauth::PROPERTIES.into_iter())
        .chain(msk::PROPERTIES)
        .chain(kerberos::PROPERTIES)
        .chain(stores::PROPERTIES)
}

/// Whether Offtake takes the property, and librdkafka never sees it.
pub(crate) fn is_own_property(name: &str) -> bool {
    own_properties().any(|own| own == name)
}

pub(crate) fn secure(config: &ClientConfig) -> Result<Secured, FatalError> {
    let mut config = config.clone();
    let tokens = TokenSource::of(&config).map_err(FatalError::usage)?;
    if protocol(&config).ends_with("ssl") {
        stores::open(&mut config).map_err(FatalError::usage)?;
    }
    for name in own_properties() {
        config.remove(name);
    }
    let trusted = match (config.get("ssl.ca.location"), config.get("ssl.ca.pem")) {
        _ if !protocol(&config).ends_with("ssl") => None,
        (Some(path), _) if path != "probe" => Some(path.to_owned()),
        (_, Some(_)) => Some("`ssl.ca.pem` or the trust store".to_owned()),
        _ => Some(
            match system_authorities().map(|path| path.display().to_string()) {
                Some(path) => {
                    config.set("ssl.ca.location", &path);
                    format!("the system's store, {path}")
                }
                None => {
                    let tried: Vec<_> = openssl_probe::candidate_cert_dirs()
                        .map(|path| path.to_string_lossy())
                        .collect();
                    format!(
                        "no store, since none is at SSL_CERT_FILE, SSL_CERT_DIR or in [{}]",
                        tried.join(", ")
                    )
                }
            },
        ),
    };
    Ok(Secured {
        config,
        tokens,
        trusted,
    })
}
