//! Keeps a TLS connector for as long as its settings and files stay the same. Making one takes
//! tens of milliseconds, which every pipeline would spend on each try while the database is down.

use std::collections::VecDeque;

use openssl::sha::Sha256;
use parking_lot::Mutex;
use postgres_openssl::MakeTlsConnector;

use super::conninfo::ConnectionInfo;
use super::tls;

const MAX_KEPT: usize = 16;
/// Each with its default in `~/.postgresql`.
const FILES: [(&str, &str); 4] = [
    ("sslrootcert", "root.crt"),
    ("sslcrl", "root.crl"),
    ("sslcert", "postgresql.crt"),
    ("sslkey", "postgresql.key"),
];
const SETTINGS: [&str; 3] = [
    "sslpassword",
    "ssl_min_protocol_version",
    "ssl_max_protocol_version",
];

type Digest = [u8; 32];

static KEPT: Mutex<VecDeque<(Digest, MakeTlsConnector)>> = Mutex::new(VecDeque::new());

pub fn connector(info: &ConnectionInfo) -> Result<MakeTlsConnector, String> {
    // OpenSSL remembers the lists that it has found in the folder, and would miss a new one.
    if info.setting("sslcrldir").is_some() {
        return tls::connector(info);
    }
    let inputs = digest_of_inputs(info);
    let mut kept = KEPT.lock();
    if let Some((_, connector)) = kept.iter().find(|(digest, _)| *digest == inputs) {
        return Ok(connector.clone());
    }
    let connector = tls::connector(info)?;
    // A file may have been replaced meanwhile.
    if digest_of_inputs(info) == inputs {
        kept.truncate(MAX_KEPT - 1);
        kept.push_front((inputs, connector.clone()));
    }
    Ok(connector)
}

fn digest_of_inputs(info: &ConnectionInfo) -> Digest {
    let paths = FILES.map(|(name, default)| info.file(name, default));
    let settings = (
        info.tls_mode,
        &paths,
        SETTINGS.map(|name| info.setting(name)),
    );
    let mut digest = Sha256::new();
    digest.update(format!("{settings:?}").as_bytes());
    let named = paths.iter().flatten().map(Into::into);
    for path in named.chain(openssl_probe::probe().cert_file) {
        let content = std::fs::read::<std::path::PathBuf>(path).unwrap_or_default();
        digest.update(&content.len().to_be_bytes());
        digest.update(&content);
    }
    digest.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_of_a_file_or_a_setting_makes_a_new_connector() {
        let root = std::env::temp_dir().join(format!("offtake-root-{}.crt", std::process::id()));
        let digest = |host: &str, options: &str| {
            let url = format!(
                "postgres://{host}/db?sslrootcert={}&{options}",
                root.display()
            );
            digest_of_inputs(&ConnectionInfo::new(&url, &|_| None).unwrap())
        };
        std::fs::write(&root, "old").unwrap();
        let first = digest("a", "sslmode=verify-ca");
        assert_eq!(digest("b", "sslmode=verify-ca"), first);
        assert_ne!(digest("a", "sslmode=verify-full"), first);
        assert_ne!(digest("a", "sslmode=verify-ca&sslpassword=x"), first);
        std::fs::write(&root, "new").unwrap();
        assert_ne!(digest("a", "sslmode=verify-ca"), first);
        std::fs::remove_file(root).unwrap();
    }
}
