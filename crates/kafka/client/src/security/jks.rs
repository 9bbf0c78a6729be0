//! Java's own format of stores, JKS.

use openssl::pkey::{PKey, Private};
use openssl::sha::sha1;
use openssl::x509::X509;

pub(super) const MAGIC: &[u8] = b"\xfe\xed\xfe\xed";
const TRUSTED_CERTIFICATE: usize = 2;
const SHA1_BYTES: usize = 20;

pub(super) struct Entry<'a> {
    /// Under a password. A trusted certificate has none.
    pub key: Option<&'a [u8]>,
    pub chain: Vec<X509>,
}

fn number(rest: &mut &[u8], width: usize) -> Option<usize> {
    let bytes = rest.split_off(..width)?.iter();
    Some(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

fn sized<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    number(rest, width).and_then(|length| rest.split_off(..length))
}

/// From after the magic number. Certificates are in the clear.
pub(super) fn entries(mut rest: &[u8]) -> Option<Vec<Entry<'_>>> {
    let (_version, count) = (number(&mut rest, 4)?, number(&mut rest, 4)?);
    let mut entries = Vec::new();
    for _ in 0..count {
        let kind = number(&mut rest, 4)?;
        let (_alias, _date) = (sized(&mut rest, 2)?, rest.split_off(..8)?);
        let (key, length) = match kind {
            TRUSTED_CERTIFICATE => (None, 1),
            _ => (Some(sized(&mut rest, 4)?), number(&mut rest, 4)?),
        };
        let mut chain = Vec::new();
        for _ in 0..length {
            let (_type, der) = (sized(&mut rest, 2)?, sized(&mut rest, 4)?);
            chain.push(X509::from_der(der).ok()?);
        }
        entries.push(Entry { key, chain });
    }
    Some(entries)
}

/// What a store trusts, from after its magic number. As in Java, that is a key's own certificate
/// too, and not the rest of its chain.
pub fn read_jks(rest: &[u8]) -> Option<Vec<X509>> {
    let first = |entry: Entry<'_>| entry.chain.into_iter().next();
    Some(entries(rest)?.into_iter().filter_map(first).collect())
}

/// The content of the next value in DER.
fn der_value<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let _tag = number(rest, 1)?;
    match number(rest, 1)? {
        length @ ..0x80 => rest.split_off(..length),
        width @ ..=0x84 => sized(rest, width - 0x80),
        _ => None,
    }
}

/// Sun's scheme: a salt, the key under a chain of SHA-1 hashes of the password, and a checksum.
pub(super) fn decrypt_key(mut protected: &[u8], password: &str) -> Option<PKey<Private>> {
    let mut fields = der_value(&mut protected)?;
    let (_algorithm, sealed) = (der_value(&mut fields)?, der_value(&mut fields)?);
    let (salt, rest) = sealed.split_first_chunk::<SHA1_BYTES>()?;
    let (encrypted, checksum) = rest.split_last_chunk::<SHA1_BYTES>()?;
    let password: Vec<_> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let hash = |bytes: &[u8]| sha1(&[&password, bytes].concat());
    let pads = std::iter::successors(Some(hash(salt)), |pad| Some(hash(pad))).flatten();
    let key: Vec<_> = encrypted
        .iter()
        .zip(pads)
        .map(|(byte, pad)| byte ^ pad)
        .collect();
    if hash(&key) != *checksum {
        return None;
    }
    PKey::private_key_from_pkcs8(&key).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_jks_file_panics_or_allocates_what_it_claims() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..random.usize(12..60))
                .map(|_| [0, 0, 0, 1, 2, 50, 0x81, 255][random.usize(..8)])
                .collect();
            assert!(read_jks(&bytes).is_none_or(|found| found.is_empty()));
            assert!(decrypt_key(&bytes, "password").is_none());
        }
    }
}
