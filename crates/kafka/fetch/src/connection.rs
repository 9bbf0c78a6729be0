//! One connection to a broker, with one request under way at a time.

use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use offtake_core::FatalError;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::protocol::{self, ApiVersions, Request, Versions};
use crate::security::{Login, Tls, io_error};
use crate::settings::Address;
use crate::{Error, ErrorKind, LoginProvider, Settings};

/// librdkafka's default for `receive.message.max.bytes`.
const MAX_RESPONSE_BYTES: usize = 100_000_000;
/// Before a broker has shown that it speaks the protocol.
const MAX_HANDSHAKE_BYTES: usize = 1 << 20;
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker's own limit may be 2^63 ms, which no clock can hold.
const MAX_LOGIN_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

/// Makes the connections of one cluster.
pub(crate) struct Connector {
    pub settings: Settings,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

/// What one request is allowed beyond the settings.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowance {
    /// Before its response begins.
    pub wait: Duration,
    pub bytes: usize,
}

pub(crate) struct Connection {
    pub stream: Box<dyn Stream>,
    pub host: String,
    versions: Versions,
    correlation_id: i32,
    /// For the requests that belong to no pipeline.
    own_client_id: String,
    socket_timeout: Duration,
    max_response_bytes: usize,
    log_in_again_at: Option<Instant>,
    /// When its last response came or, if that was throttled, when it may be used again.
    pub idle_from: Instant,
}

fn timed_out(what: &str, after: Duration) -> Error {
    let seconds = after.as_secs_f64();
    Error::new(ErrorKind::TimedOut, format!("no {what} in {seconds:.0} s"))
}

impl Connector {
    pub fn new(settings: Settings, provider: Option<LoginProvider>) -> Result<Self, FatalError> {
        let unusable =
            |why: String| FatalError::usage(format!("{why}. Correct the `properties`")).of_login();
        Ok(Self {
            tls: Tls::new(&settings).map_err(|error| unusable(error.to_string()))?,
            login: Login::new(&settings, provider).map_err(|error| unusable(error.to_string()))?,
            settings,
        })
    }

    /// For the requests that belong to no pipeline.
    pub fn client_id(&self) -> &str {
        self.settings.text("client.id").unwrap_or("offtake")
    }

    pub async fn connect(&self, address: &Address) -> Result<Connection, Error> {
        let limit = self.settings.millis("socket.connection.setup.timeout.ms");
        let limit = limit.unwrap_or(SETUP_TIMEOUT);
        let set_up = timeout(limit, Box::pin(self.set_up(address))).await;
        let connection = set_up.map_err(|_| timed_out("connection", limit))?;
        if let Some(tls) = self.tls.as_ref().filter(|_| connection.is_err()) {
            tls.note_failure();
        }
        connection
    }

    async fn open_socket(&self, address: &Address) -> std::io::Result<TcpStream> {
        let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
        socket.set_nodelay(self.settings.flag("socket.nagle.disable"))?;
        let keeps_alive = self.settings.flag("socket.keepalive.enable");
        socket2::SockRef::from(&socket).set_keepalive(keeps_alive)?;
        Ok(socket)
    }

    async fn set_up(&self, address: &Address) -> Result<Connection, Error> {
        let socket = self.open_socket(address).await;
        let socket =
            socket.map_err(|error| Error::new(ErrorKind::Unreachable, error.to_string()))?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => Box::new(tls.connect(&self.settings, &address.host, socket).await?),
            None => Box::new(socket),
        };
        let max_response_bytes = self.settings.number("receive.message.max.bytes");
        let mut connection = Connection {
            stream,
            host: address.host.clone(),
            versions: Versions::from([(ApiVersions::API.key, (0, 0))]),
            correlation_id: 0,
            own_client_id: self.client_id().to_owned(),
            socket_timeout: self.settings.socket_timeout(),
            max_response_bytes: max_response_bytes.unwrap_or(MAX_RESPONSE_BYTES),
            log_in_again_at: None,
            idle_from: Instant::now(),
        };
        connection.versions = connection.handshake(&ApiVersions).await?;
        self.log_in(&mut connection).await?;
        Ok(connection)
    }

    async fn log_in(&self, connection: &mut Connection) -> Result<(), Error> {
        let Some(login) = &self.login else {
            return Ok(());
        };
        let began = Instant::now();
        let lifetime = Box::pin(login.authenticate(connection)).await?;
        connection.log_in_again_at =
            lifetime.map(|lifetime| began + lifetime.min(MAX_LOGIN_LIFETIME).mul_f64(0.8));
        Ok(())
    }

    /// A broker closes the connection at any other request once the login has run out.
    pub async fn renew_login(&self, connection: &mut Connection) -> Result<(), Error> {
        if connection
            .log_in_again_at
            .is_some_and(|due| Instant::now() >= due)
        {
            self.log_in(connection).await?;
            tracing::debug!("logged in again, as the broker asks");
        }
        Ok(())
    }
}

impl Connection {
    fn version_for<R: Request>(&self, request: &R) -> Result<i16, Error> {
        let theirs = self.versions.get(&R::API.key);
        let common = theirs.and_then(|&(oldest, newest)| {
            let version = newest.min(request.max_version());
            (version >= oldest.max(R::API.min_version)).then_some(version)
        });
        common.ok_or_else(|| {
            let why = format!(
                "it has no version of {} from {} to {}",
                R::API.name,
                R::API.min_version,
                R::API.max_version
            );
            Error::new(ErrorKind::Unsupported, why)
        })
    }

    /// For the requests that set a connection up.
    pub async fn handshake<R: Request>(&mut self, request: &R) -> Result<R::Response, Error> {
        let client_id = self.own_client_id.clone();
        self.round_trip(request, &client_id, Duration::ZERO, MAX_HANDSHAKE_BYTES)
            .await
    }

    /// After an error, the connection is of no more use.
    pub async fn ask<R: Request>(
        &mut self,
        request: &R,
        client_id: &str,
        allowance: Allowance,
    ) -> Result<R::Response, Error> {
        let max_bytes = self.max_response_bytes.max(allowance.bytes);
        self.round_trip(request, client_id, allowance.wait, max_bytes)
            .await
    }

    async fn round_trip<R: Request>(
        &mut self,
        request: &R,
        client_id: &str,
        wait: Duration,
        max_bytes: usize,
    ) -> Result<R::Response, Error> {
        let version = self.version_for(request)?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame = protocol::encode(request, version, self.correlation_id, client_id);
        let limit = self.socket_timeout + wait;
        let size = timeout(limit, self.send(&frame, max_bytes)).await;
        let size = size.map_err(|_| timed_out("answer", limit))??;
        let body = self.receive(size).await?;
        let response = protocol::decode::<R>(&body, version).map_err(|error| {
            let why = format!("its answer to {} is malformed: {error}", R::API.name);
            Error::new(ErrorKind::HangUp, why)
        })?;
        self.idle_from = Instant::now() + R::throttle(&response);
        Ok(response)
    }

    /// Waits for the response to begin, and returns the size of its body.
    async fn send(&mut self, frame: &[u8], max_bytes: usize) -> Result<usize, Error> {
        let failed = |error| io_error(&error);
        self.stream.write_all(frame).await.map_err(failed)?;
        let mut start = [[0; 4]; 2];
        let read = self.stream.read_exact(start.as_flattened_mut()).await;
        read.map_err(failed)?;
        let [size, correlation_id] = start.map(i32::from_be_bytes);
        if size < 4 || correlation_id != self.correlation_id {
            let why = "its answer is not in Kafka's protocol";
            return Err(Error::new(ErrorKind::HangUp, why));
        }
        if size as usize > max_bytes {
            let why = format!(
                "its answer has {size} bytes, past the limit of {max_bytes}; raise \
                 `receive.message.max.bytes`"
            );
            return Err(Error::new(ErrorKind::HangUp, why));
        }
        Ok(size as usize - 4)
    }

    /// A large response may take any time, as long as it keeps coming.
    async fn receive(&mut self, size: usize) -> Result<Bytes, Error> {
        let mut body = Vec::with_capacity(size);
        while body.len() < size {
            let missing = size - body.len();
            let mut rest = (&mut body).limit(missing);
            match timeout(self.socket_timeout, self.stream.read_buf(&mut rest)).await {
                Err(_) => return Err(timed_out("more of an answer", self.socket_timeout)),
                Ok(Err(error)) => return Err(io_error(&error)),
                Ok(Ok(0)) => return Err(io_error(&std::io::ErrorKind::UnexpectedEof.into())),
                Ok(Ok(_)) => {}
            }
        }
        Ok(body.into())
    }
}
