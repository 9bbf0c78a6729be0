//! Sets TLS up only once a server agrees to it. OpenSSL reads all of the system's certificates for
//! each connector, even one that verifies nothing, and that takes longer than connecting does.

use std::convert::Infallible;
use std::sync::LazyLock;

use openssl::error::ErrorStack;
use postgres_openssl::{MakeTlsConnector, TlsConnector, TlsStream};
use tokio_postgres::Socket;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};

use super::conninfo::ConnectionInfo;
use super::{tls, tls_cache};

static UNVERIFIED: LazyLock<Result<MakeTlsConnector, ErrorStack>> =
    LazyLock::new(tls::unverified_connector);

#[derive(Clone)]
pub enum Tls {
    /// Made before connecting, so that a fault in its files shows whatever the server answers.
    Configured(MakeTlsConnector),
    Unverified,
}

impl Tls {
    pub fn of(info: &ConnectionInfo) -> Result<Self, String> {
        if tls::is_configured(info) {
            tls_cache::connector(info).map(Self::Configured)
        } else {
            Ok(Self::Unverified)
        }
    }
}

pub struct Handshake {
    tls: Tls,
    host: String,
}

impl MakeTlsConnect<Socket> for Tls {
    type Stream = TlsStream<Socket>;
    type TlsConnect = Handshake;
    type Error = Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Handshake, Infallible> {
        Ok(Handshake {
            tls: self.clone(),
            host: host.to_owned(),
        })
    }
}

impl TlsConnect<Socket> for Handshake {
    type Stream = TlsStream<Socket>;
    type Error = <TlsConnector as TlsConnect<Socket>>::Error;
    type Future = <TlsConnector as TlsConnect<Socket>>::Future;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(async move {
            let mut connector = match self.tls {
                Tls::Configured(connector) => connector,
                Tls::Unverified => UNVERIFIED.clone()?,
            };
            MakeTlsConnect::<Socket>::make_tls_connect(&mut connector, &self.host)?
                .connect(socket)
                .await
        })
    }
}
