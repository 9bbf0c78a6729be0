//! Loads the certificates and the key that a registry's settings name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use offtake_core::RegistrySettings;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use crate::error::RegistryError;

const MAX_PEM_BYTES: u64 = 8 << 20;

pub fn config(settings: &RegistrySettings) -> Result<TlsConfig, RegistryError> {
    let roots = match &settings.ca_file {
        Some(path) => RootCerts::new_with_certs(&certificates(path)?),
        None => RootCerts::PlatformVerifier,
    };
    let identity = match &settings.identity {
        Some((certificate, key)) => Some(identity(certificate, key)?),
        None => None,
    };
    Ok(TlsConfig::builder()
        .provider(TlsProvider::NativeTls)
        .root_certs(roots)
        .client_cert(identity)
        .build())
}

fn identity(certificate: &Path, key: &Path) -> Result<ClientCert, RegistryError> {
    let private =
        PrivateKey::from_pem(&read_pem(key)?).map_err(|_| RegistryError::NoPrivateKey {
            path: key.to_owned(),
        })?;
    Ok(ClientCert::new_with_certs(
        &certificates(certificate)?,
        private,
    ))
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>, RegistryError> {
    let pem = read_pem(path)?;
    let certificate = |item| {
        if let Ok(PemItem::Certificate(found)) = item {
            Some(found)
        } else {
            None
        }
    };
    let found: Vec<_> = ureq::tls::parse_pem(&pem).filter_map(certificate).collect();
    if found.is_empty() {
        Err(RegistryError::NoCertificate {
            path: path.to_owned(),
        })
    } else {
        Ok(found)
    }
}

fn read_pem(path: &Path) -> Result<Vec<u8>, RegistryError> {
    let mut pem = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES + 1).read_to_end(&mut pem))
        .map_err(|error| RegistryError::UnreadableFile {
            path: path.to_owned(),
            error,
        })?;
    if pem.len() as u64 > MAX_PEM_BYTES {
        return Err(RegistryError::FileTooLarge {
            path: path.to_owned(),
        });
    }
    Ok(pem)
}
