//! `sslmode`, with libpq's meanings. OpenSSL accepts the certificates that libpq does, self-signed ones included.

use openssl::nid::Nid;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509StoreContextRef;
use openssl::x509::store::X509StoreBuilder;
use postgres_openssl::MakeTlsConnector;

use super::conninfo::{ConnectionInfo, TlsMode};

pub fn connector(info: &ConnectionInfo) -> Result<MakeTlsConnector, String> {
    let unusable = |what: &str, path: &str, error: openssl::error::ErrorStack| {
        let why = std::fs::File::open(path).err().map(|error| error.to_string());
        format!(
            "cannot use {path} as `{what}`: {}",
            why.as_deref().or(error.errors().first().and_then(|error| error.reason())).unwrap_or("it is no PEM file")
        )
    };
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(|error| error.to_string())?;
    builder.set_cert_store(X509StoreBuilder::new().map_err(|error| error.to_string())?.build());
    let roots = info.file("sslrootcert", "root.crt");
    let verifies = matches!(info.tls_mode, TlsMode::VerifyCa | TlsMode::VerifyFull);
    match roots.as_deref() {
        _ if info.tls_mode == TlsMode::Disable => {}
        // Any public authority would vouch for an impostor whose name is not checked.
        None if info.tls_mode == TlsMode::VerifyCa => {
            return Err(
                "`sslmode=verify-ca` needs the authority's certificate, in `sslrootcert` or ~/.postgresql/root.crt"
                    .into(),
            );
        }
        None if !verifies => builder.set_verify(SslVerifyMode::NONE),
        None | Some("system") => {
            let path = openssl_probe::probe()
                .cert_file
                .ok_or("the system has no store of certificates; name one with `sslrootcert`")?;
            builder.set_ca_file(&path).map_err(|error| unusable("sslrootcert", &path.display().to_string(), error))?;
        }
        Some(path) => builder.set_ca_file(path).map_err(|error| unusable("sslrootcert", path, error))?,
    }
    if let Some(certificate) = info.file("sslcert", "postgresql.crt") {
        let key = info.file("sslkey", "postgresql.key").unwrap_or_else(|| certificate.clone());
        builder.set_certificate_chain_file(&certificate).map_err(|error| unusable("sslcert", &certificate, error))?;
        match info.setting("sslpassword") {
            None => builder.set_private_key_file(&key, SslFiletype::PEM),
            Some(password) => openssl::pkey::PKey::private_key_from_pem_passphrase(
                &std::fs::read(&key).unwrap_or_default(),
                password.as_bytes(),
            )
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

/// Whether the fault is only that the host is named in the subject. libpq looks there if there are no alternative names.
fn has_common_name(check: &X509StoreContextRef, host: &str) -> bool {
    const HOSTNAME_MISMATCH: i32 = 62;
    const IP_ADDRESS_MISMATCH: i32 = 64;
    let is_about_the_name = [HOSTNAME_MISMATCH, IP_ADDRESS_MISMATCH].contains(&check.error().as_raw());
    let certificate =
        check.current_cert().filter(|certificate| is_about_the_name && certificate.subject_alt_names().is_none());
    let name = certificate.and_then(|certificate| certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next());
    name.is_some_and(|name| name.data().as_slice().eq_ignore_ascii_case(host.as_bytes()))
}
