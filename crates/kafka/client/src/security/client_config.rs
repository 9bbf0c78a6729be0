//! Completes a client's configuration with what librdkafka cannot find by itself: tokens, tickets,
//! Java's stores and trusted authorities.

use std::path::PathBuf;

use offtake_core::{FatalError, InvalidSetting};
use rdkafka::ClientConfig;

use super::kerberos::{self, Kerberos};
use super::{MECHANISM, msk, oauth, protocol, setting, stores};
use crate::tokens::TokenSource;

/// A login that takes more than a password.
pub(crate) enum Login {
    Tokens(TokenSource),
    Kerberos(Kerberos),
}

/// A client's configuration, as librdkafka can take it.
pub(crate) struct Secured {
    pub config: ClientConfig,
    pub login: Option<Login>,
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

/// For any property. The error never holds the value.
pub(crate) fn check_own_property(name: &str, value: &str) -> Result<(), InvalidSetting> {
    let remedy = match name {
        #[cfg(not(feature = "msk-iam"))]
        _ if MECHANISM.contains(&name) && value == msk::MECHANISM => Some(msk::NOT_BUILT_IN),
        msk::REGION | msk::STS_REGION if !msk::is_region(value) => {
            Some("write it like `eu-central-1`")
        }
        _ => oauth::remedy_for(name, value),
    };
    remedy.map_or(Ok(()), |remedy| {
        Err(InvalidSetting::new(
            format!("`{name}` is not valid"),
            remedy,
        ))
    })
}

fn login(config: &mut ClientConfig) -> Result<Option<Login>, String> {
    if !protocol(config).starts_with("sasl") {
        return Ok(None);
    }
    let mechanism = MECHANISM.iter().find_map(|name| setting(config, name));
    // It is the default of Java and of librdkafka, but more often the mechanism was forgotten.
    let implies_kerberos = kerberos::PROPERTIES
        .iter()
        .any(|name| config.get(name).is_some());
    let mechanism = mechanism.or(implies_kerberos.then_some(kerberos::MECHANISM));
    Ok(match mechanism.map(str::to_uppercase).as_deref() {
        Some("OAUTHBEARER") => oauth::tokens(config)?.map(Login::Tokens),
        Some(kerberos::MECHANISM) => Some(Login::Kerberos(Kerberos::new(config)?)),
        Some(msk::MECHANISM) => {
            config.remove(MECHANISM[0]).set(MECHANISM[1], "OAUTHBEARER");
            Some(Login::Tokens(msk::tokens(config)?))
        }
        None => return Err("SASL needs `sasl.mechanism`. Add it to the properties".into()),
        Some(_) => None,
    })
}

pub(crate) fn secure(config: &ClientConfig) -> Result<Secured, FatalError> {
    let mut config = config.clone();
    let unusable = |why| FatalError::usage(why).of_login();
    let login = login(&mut config).map_err(unusable)?;
    if protocol(&config).ends_with("ssl") {
        stores::open(&mut config).map_err(unusable)?;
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
        login,
        trusted,
    })
}
