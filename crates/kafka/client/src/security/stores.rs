//! Java's trust stores and key stores.

use std::io::Read;

use offtake_core::text::printable;
use openssl::pkcs12::Pkcs12;
use openssl::x509::X509;

const MAX_STORE_BYTES: u64 = 4 << 20;
const JKS_MAGIC: &[u8] = b"\xfe\xed\xfe\xed";
const TRUSTED_CERTIFICATE: usize = 2;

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

/// The certificates of a JKS file, from after its magic number. They are in the clear, each after
/// its alias and date.
pub fn read_jks(mut rest: &[u8]) -> Option<Vec<X509>> {
    fn number(rest: &mut &[u8], width: usize) -> Option<usize> {
        Some(
            rest.split_off(..width)?
                .iter()
                .fold(0, |number, &byte| number << 8 | usize::from(byte)),
        )
    }
    fn sized<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
        number(rest, width).and_then(|length| rest.split_off(..length))
    }
    let (_version, entries) = (number(&mut rest, 4)?, number(&mut rest, 4)?);
    let mut certificates = Vec::new();
    for _ in 0..entries {
        let (kind, _alias, _date) = (
            number(&mut rest, 4)?,
            sized(&mut rest, 2)?,
            rest.split_off(..8)?,
        );
        let count = if kind == TRUSTED_CERTIFICATE {
            1
        } else {
            sized(&mut rest, 4).and_then(|_key| number(&mut rest, 4))?
        };
        for place in 0..count {
            let (_type, der) = (sized(&mut rest, 2)?, sized(&mut rest, 4)?);
            // As in Java, a key's own certificate is trusted and the rest of its chain is not.
            if place == 0 {
                certificates.push(X509::from_der(der).ok()?);
            }
        }
    }
    Some(certificates)
}

/// The certificates of a store in PEM, JKS or PKCS #12, as PEM.
pub(super) fn trusted(path: &str, password: &str) -> Result<String, String> {
    let bytes = read(path)?;
    let certificates = match bytes.strip_prefix(JKS_MAGIC) {
        Some(rest) => read_jks(rest),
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
    let pem: Vec<u8> = certificates
        .iter()
        .flatten()
        .flat_map(|each| each.to_pem().unwrap_or_default())
        .collect();
    String::from_utf8(pem)
        .ok()
        .filter(|pem| !pem.is_empty())
        .ok_or_else(|| {
            printable(&format!(
                "no certificate can be read from the trust store {path}. Check \
                 `ssl.truststore.password`, or export them with `keytool -list -rfc -keystore \
                 {path} > ca.pem` and name that file"
            ))
        })
}

/// The properties that must name a key store for librdkafka to use it.
pub(super) fn key_store_properties(path: &str) -> Result<&'static [&'static str], String> {
    match read(path)? {
        bytes if bytes.starts_with(JKS_MAGIC) => Err(printable(&format!(
            "the key store {path} is JKS, whose keys only Java reads. Convert it with `keytool \
             -importkeystore -srckeystore {path} -destkeystore client.p12 -deststoretype PKCS12`"
        ))),
        bytes if is_pem(&bytes) => Ok(&["ssl.key.location", "ssl.certificate.location"]),
        _ => Ok(&["ssl.keystore.location"]),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_jks_file_panics_or_allocates_what_it_claims() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..random.usize(12..60))
                .map(|_| [0, 0, 0, 1, 2, 255][random.usize(..6)])
                .collect();
            assert!(read_jks(&bytes).is_none_or(|found| found.is_empty()));
        }
    }
}
