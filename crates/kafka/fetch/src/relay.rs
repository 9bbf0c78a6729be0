//! Connections on behalf of a client that cannot log in by itself. That client speaks plain Kafka
//! into one end of a pair of sockets, and the other end leads to the broker, past TLS and the login.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use offtake_core::FatalError;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::connection::Connector;
use crate::settings::Address;
use crate::{Error, LoginProvider, Settings, io};

const BUFFER_BYTES: usize = 64 << 10;

pub struct Relay {
    connector: Arc<Connector>,
    runtime: &'static Handle,
    last_error: Arc<Mutex<Option<Error>>>,
}

impl Relay {
    pub fn new(settings: Settings, provider: LoginProvider) -> Result<Self, FatalError> {
        Ok(Self {
            connector: Arc::new(Connector::new(settings, Some(provider))?),
            runtime: io::runtime()?,
            last_error: Arc::default(),
        })
    }

    /// Returns at once, with a socket that does not block. It is closed if the broker at `address`
    /// cannot be reached or refuses the login.
    pub fn connect(&self, address: &str) -> std::io::Result<UnixStream> {
        let (clients, ours) = UnixStream::pair()?;
        clients.set_nonblocking(true)?;
        ours.set_nonblocking(true)?;
        let _inside = self.runtime.enter();
        let mut ours = tokio::net::UnixStream::from_std(ours)?;
        let address = Address::parse(address);
        let (connector, last_error) = (self.connector.clone(), self.last_error.clone());
        self.runtime.spawn(async move {
            let connection = match connector.connect(&address).await {
                Ok(connection) => connection,
                Err(error) => {
                    *last_error.lock() = Some(error);
                    return;
                }
            };
            let (mut from_broker, mut to_broker) = tokio::io::split(connection.stream);
            let (from_client, mut to_client) = ours.split();
            let mut from_client = tokio::io::BufReader::with_capacity(BUFFER_BYTES, from_client);
            // Either side's end is the end of both, even if the other one hangs.
            tokio::select! {
                _ = tokio::io::copy_buf(&mut from_client, &mut to_broker) => {}
                _ = tokio::io::copy(&mut from_broker, &mut to_client) => {}
            }
        });
        Ok(clients)
    }

    /// Why the latest connection could not be made, once. Its client has only seen a socket close.
    pub fn take_error(&self) -> Option<Error> {
        self.last_error.lock().take()
    }
}
