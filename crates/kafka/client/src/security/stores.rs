//! Java's trust stores and key stores.

use std::io::Read;

use offtake_core::text::printable;
use openssl::pkcs12::Pkcs12;
use openssl::x509::X509;
use rdkafka::ClientConfig;

use super::jks;

const MAX_STORE_BYTES: u64 = 4 << 20;
const TRUST_STORE: &str = "ssl.truststore.location";
const TRUST_STORE_PASSWORD: &str = "ssl.truststore.password";
pub(super) const PROPERTIES: [&str; 2] = [TRUST_STORE, TRUST_STORE_PASSWORD];
const KEY_STORE: &str = "ssl.keystore.location";

/// Puts the stores into the forms that OpenSSL takes.
pub(super) fn open(config: &mut ClientConfig) -> Result<(), String> {
    let given = config.clone();
    let get = |name| super::setting(&given, name);
    if let Some(path) = get(TRUST_STORE) {
        let password = get(TRUST_STORE_PASSWORD).unwrap_or_default();
        config.set("ssl.ca.pem", trusted(path, password)?);
    }
    let Some(path) = get(KEY_STORE) else {
        return Ok(());
    };
    let bytes = read(path)?;
    if let Some(rest) = bytes.strip_prefix(jks::MAGIC) {
        let password = get("ssl.key.password").or(get("ssl.keystore.password"));
        let (key, chain) = identity(rest, password.unwrap_or_default()).ok_or_else(|| {
            printable(&format!(
                "no key can be read from the key store {path}. Check `ssl.key.password` and \
                 `ssl.keystore.password`"
            ))
        })?;
        config.remove(KEY_STORE);
        config
            .set("ssl.key.pem", key)
            .set("ssl.certificate.pem", chain);
    } else if is_pem(&bytes) {
        config.remove(KEY_STORE);
        config
            .set("ssl.key.location", path)
            .set("ssl.certificate.location", path);
    }
    Ok(())
}

pub(super) fn read(path: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let why = match std::fs::File::open(path)
        .and_then(|file| file.take(MAX_STORE_BYTES + 1).read_to_end(&mut bytes))
    {
        Ok(length) if length as u64 <= MAX_STORE_BYTES => return Ok(bytes),
        Ok(_) => "it is larger than 4 MiB".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(printable(&format!("cannot read {path}: {why}")))
}

fn is_pem(bytes: &[u8]) -> bool {
    bytes.windows(11).any(|window| window == b"-----BEGIN ")
}

fn as_pem(certificates: &[X509]) -> Option<String> {
    let pem = certificates
        .iter()
        .flat_map(|each| each.to_pem().unwrap_or_default());
    String::from_utf8(pem.collect())
        .ok()
        .filter(|pem| !pem.is_empty())
}

/// The first key of a JKS store and its certificates, as PEM.
fn identity(store: &[u8], password: &str) -> Option<(String, String)> {
    let entry = jks::entries(store)?
        .into_iter()
        .find(|entry| entry.key.is_some())?;
    let key = jks::decrypt_key(entry.key?, password)?;
    let key = String::from_utf8(key.private_key_to_pem_pkcs8().ok()?).ok()?;
    Some((key, as_pem(&entry.chain)?))
}

/// The certificates of a store in PEM, JKS or PKCS #12, as PEM.
fn trusted(path: &str, password: &str) -> Result<String, String> {
    let bytes = read(path)?;
    let certificates = match bytes.strip_prefix(jks::MAGIC) {
        Some(rest) => jks::read_jks(rest),
        None if is_pem(&bytes) => X509::stack_from_pem(&bytes).ok(),
        None => Pkcs12::from_der(&bytes)
            .and_then(|store| store.parse2(password))
            .map(|store| {
                store
                    .cert
                    .into_iter()
                    .chain(store.ca.into_iter().flatten())
                    .collect()
            })
            .ok(),
    };
    as_pem(&certificates.unwrap_or_default()).ok_or_else(|| {
        printable(&format!(
            "no certificate can be read from the trust store {path}. Check \
                 `ssl.truststore.password`, or export them with `keytool -list -rfc -keystore \
                 {path} > ca.pem` and name that file"
        ))
    })
}

/// Java takes PEM on one line, and OpenSSL does not.
pub(super) fn with_line_breaks(pem: &str) -> String {
    let piece = |(index, piece): (usize, &str)| match index % 2 {
        1 => format!("-----{piece}-----\n"),
        _ => piece
            .split_whitespace()
            .flat_map(|line| [line, "\n"])
            .collect(),
    };
    pem.split("-----").enumerate().map(piece).collect()
}
