//! `sslmode`, with libpq's meanings. OpenSSL accepts the certificates that libpq does, self-signed
//! ones included.

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion,
};
use openssl::x509::X509StoreContextRef;
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::MakeTlsConnector;

use super::conninfo::{ConnectionInfo, TlsMode};

const TLS_VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

/// Whether the server is to be verified, or any file or setting bears on TLS.
pub fn is_configured(info: &ConnectionInfo) -> bool {
    let files = [
        ("sslrootcert", "root.crt"),
        ("sslcrl", "root.crl"),
        ("sslcert", "postgresql.crt"),
    ];
    let settings = [
        "sslcrldir",
        "ssl_min_protocol_version",
        "ssl_max_protocol_version",
    ];
    matches!(info.tls_mode, TlsMode::VerifyCa | TlsMode::VerifyFull)
        || files
            .iter()
            .any(|(name, default)| info.file(name, default).is_some())
        || settings.iter().any(|name| info.setting(name).is_some())
}

/// For when nothing [is configured](is_configured).
pub fn unverified_connector() -> Result<MakeTlsConnector, ErrorStack> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    builder.set_cert_store(X509StoreBuilder::new()?.build());
    builder.set_verify(SslVerifyMode::NONE);
    let mut connector = MakeTlsConnector::new(builder.build());
    connector.set_callback(|connection, _host| {
        connection.set_verify_hostname(false);
        Ok(())
    });
    Ok(connector)
}

pub fn connector(info: &ConnectionInfo) -> Result<MakeTlsConnector, String> {
    let unusable = |what: &str, path: &str, error: ErrorStack| {
        let why = std::fs::File::open(path)
            .err()
            .map(|error| error.to_string());
        format!(
            "cannot use {path} as `{what}`: {}",
            why.as_deref()
                .or(error.errors().first().and_then(|error| error.reason()))
                .unwrap_or("it is no PEM file")
        )
    };
    let mut builder =
        SslConnector::builder(SslMethod::tls_client()).map_err(|error| error.to_string())?;
    builder.set_cert_store(
        X509StoreBuilder::new()
            .map_err(|error| error.to_string())?
            .build(),
    );
    let roots = info.file("sslrootcert", "root.crt");
    let verifies = matches!(info.tls_mode, TlsMode::VerifyCa | TlsMode::VerifyFull);
    match roots.as_deref() {
        _ if info.tls_mode == TlsMode::Disable => {}
        // Any public authority would vouch for an impostor whose name is not checked.
        None if info.tls_mode == TlsMode::VerifyCa => {
            return Err(
                "`sslmode=verify-ca` needs the authority's certificate, in `sslrootcert` or \
                 ~/.postgresql/root.crt"
                    .into(),
            );
        }
        None if !verifies => builder.set_verify(SslVerifyMode::NONE),
        None | Some("system") => {
            let path = openssl_probe::probe()
                .cert_file
                .ok_or("the system has no store of certificates; name one with `sslrootcert`")?;
            builder
                .set_ca_file(&path)
                .map_err(|error| unusable("sslrootcert", &path.display().to_string(), error))?;
        }
        Some(path) => builder
            .set_ca_file(path)
            .map_err(|error| unusable("sslrootcert", path, error))?,
    }
    check_revocations(info, &mut builder)
        .map_err(|(what, path, error)| unusable(what, &path, error))?;
    let version = |name: &str| {
        let word = info.setting(name)?;
        let known = TLS_VERSIONS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(word));
        Some(known.map(|(_, version)| *version).ok_or(format!(
            "`{name}` is none of TLSv1, TLSv1.1, TLSv1.2 and TLSv1.3"
        )))
    };
    let oldest = version("ssl_min_protocol_version").transpose()?;
    let newest = version("ssl_max_protocol_version").transpose()?;
    if oldest.is_some() {
        builder
            .set_min_proto_version(oldest)
            .map_err(|error| error.to_string())?;
    }
    builder
        .set_max_proto_version(newest)
        .map_err(|error| error.to_string())?;
    if let Some(certificate) = info.file("sslcert", "postgresql.crt") {
        let key = info
            .file("sslkey", "postgresql.key")
            .unwrap_or_else(|| certificate.clone());
        builder
            .set_certificate_chain_file(&certificate)
            .map_err(|error| unusable("sslcert", &certificate, error))?;
        let bytes = std::fs::read(&key).unwrap_or_default();
        match info.setting("sslpassword") {
            None if is_der(&bytes) => builder.set_private_key_file(&key, SslFiletype::ASN1),
            None => builder.set_private_key_file(&key, SslFiletype::PEM),
            Some(password) => match is_der(&bytes) {
                true => PKey::private_key_from_pkcs8_passphrase(&bytes, password.as_bytes()),
                false => PKey::private_key_from_pem_passphrase(&bytes, password.as_bytes()),
            }
            .and_then(|key| builder.set_private_key(&key)),
        }
        .map_err(|error| unusable("sslkey", &key, error))?;
    }
    let mut connector = MakeTlsConnector::new(builder.build());
    let checks_name = info.tls_mode == TlsMode::VerifyFull;
    connector.set_callback(move |connection, host| {
        connection.set_verify_hostname(checks_name);
        if checks_name {
            let host = host.to_owned();
            connection.set_verify_callback(SslVerifyMode::PEER, move |is_valid, check| {
                is_valid || has_common_name(check, &host)
            });
        }
        Ok(())
    });
    Ok(connector)
}

/// Where a list is given, every certificate of the chain is checked against it. The error names the
/// setting and its path.
fn check_revocations(
    info: &ConnectionInfo,
    builder: &mut SslConnectorBuilder,
) -> Result<(), (&'static str, String, ErrorStack)> {
    let store = builder.cert_store_mut();
    let every_certificate = X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL;
    if let Some(path) = info.file("sslcrl", "root.crl")
        && info.tls_mode != TlsMode::Disable
    {
        let loaded = store
            .add_lookup(X509Lookup::file())
            .and_then(|lookup| lookup.load_crl_file(&path, SslFiletype::PEM));
        loaded
            .and_then(|_| store.set_flags(every_certificate))
            .map_err(|error| ("sslcrl", path, error))?;
    }
    if let Some(path) = info.setting("sslcrldir") {
        let added = store
            .add_lookup(X509Lookup::hash_dir())
            .and_then(|lookup| lookup.add_dir(path, SslFiletype::PEM));
        added
            .and_then(|()| store.set_flags(every_certificate))
            .map_err(|error| ("sslcrldir", path.to_owned(), error))?;
    }
    Ok(())
}

/// PostgreSQL's JDBC driver takes a key only in this form, so a connector's is.
fn is_der(key: &[u8]) -> bool {
    !key.is_empty() && !key.windows(5).any(|text| text == b"-----")
}

/// Whether the fault is only that the host is named in the subject. libpq looks there if there are
/// no alternative names.
fn has_common_name(check: &X509StoreContextRef, host: &str) -> bool {
    const HOSTNAME_MISMATCH: i32 = 62;
    const IP_ADDRESS_MISMATCH: i32 = 64;
    let is_about_the_name =
        [HOSTNAME_MISMATCH, IP_ADDRESS_MISMATCH].contains(&check.error().as_raw());
    let certificate = check
        .current_cert()
        .filter(|certificate| is_about_the_name && certificate.subject_alt_names().is_none());
    let name = certificate.and_then(|certificate| {
        certificate
            .subject_name()
            .entries_by_nid(Nid::COMMONNAME)
            .next()
    });
    name.is_some_and(|name| name.data().as_slice().eq_ignore_ascii_case(host.as_bytes()))
}
