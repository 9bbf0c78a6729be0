//! One broker's pool of connections. Each is lent for one request.

pub(crate) mod idle;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::idle::IdleWatch;
use crate::connection::{Allowance, Connection, Connector};
use crate::protocol::Request;
use crate::settings::Address;
use crate::{Error, ErrorKind};

/// How many requests that are answered at once may be under way. The others take turns.
const MAX_QUICK_REQUESTS: usize = 8;
const KEEP_SPARE: Duration = Duration::from_secs(10);
/// Brokers close a connection after ten idle minutes, and some load balancers after four.
const KEEP_LAST: Duration = Duration::from_secs(180);

pub(crate) struct Broker {
    pub address: Address,
    pub connector: Arc<Connector>,
    /// The one that was used last is at the end.
    unused: Mutex<Vec<Connection>>,
    quick_requests: Arc<Semaphore>,
    was_tried: AtomicBool,
    was_reached: AtomicBool,
    /// For readers of all records, and of committed ones.
    pub idle_watches: [IdleWatch; 2],
}

impl Broker {
    pub fn new(address: Address, connector: Arc<Connector>) -> Self {
        Self {
            address,
            connector,
            unused: Mutex::default(),
            quick_requests: Arc::new(Semaphore::new(MAX_QUICK_REQUESTS)),
            was_tried: false.into(),
            was_reached: false.into(),
            idle_watches: Default::default(),
        }
    }

    /// Whether it was tried, and never with success.
    pub fn is_unreached(&self) -> bool {
        self.was_tried.load(Ordering::Relaxed) && !self.was_reached.load(Ordering::Relaxed)
    }

    /// To be held while a request that the broker answers at once is under way. They are given out
    /// in the order of asking.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        self.quick_requests.clone().acquire_owned().await.ok()
    }

    /// For a request that the broker answers at once.
    pub async fn ask_in_turn<R: Request>(
        &self,
        request: &R,
        client_id: &str,
    ) -> Result<R::Response, Error> {
        let _turn = self.turn().await;
        self.ask(request, client_id, Allowance::default()).await
    }

    pub async fn ask<R: Request>(
        &self,
        request: &R,
        client_id: &str,
        allowance: Allowance,
    ) -> Result<R::Response, Error> {
        let answer = self.ask_on_any(request, client_id, allowance).await;
        answer.map_err(|Error { kind, text }| Error::new(kind, format!("{}: {text}", self.address)))
    }

    async fn ask_on_any<R: Request>(
        &self,
        request: &R,
        client_id: &str,
        allowance: Allowance,
    ) -> Result<R::Response, Error> {
        if let Some(connection) = self.take_unused() {
            match self.ask_on(connection, request, client_id, allowance).await {
                // The broker may have closed it long ago. No request here changes anything.
                Err(error) if error.kind == ErrorKind::HangUp => {}
                answer => return answer,
            }
        }
        self.ask_on(self.connect().await?, request, client_id, allowance)
            .await
    }

    async fn connect(&self) -> Result<Connection, Error> {
        self.was_tried.store(true, Ordering::Relaxed);
        let connected = self.connector.connect(&self.address).await;
        if !connected.as_ref().is_err_and(Error::is_outage) {
            self.was_reached.store(true, Ordering::Relaxed);
        }
        connected
    }

    /// Connects, if nothing has tried to yet.
    pub async fn probe(self: Arc<Self>) {
        if !self.was_tried.load(Ordering::Relaxed) {
            let _ = self.connect().await;
        }
    }

    async fn ask_on<R: Request>(
        &self,
        mut connection: Connection,
        request: &R,
        client_id: &str,
        allowance: Allowance,
    ) -> Result<R::Response, Error> {
        let answer = match self.connector.renew_login(&mut connection).await {
            Ok(()) => connection.ask(request, client_id, allowance).await,
            Err(error) => Err(error),
        };
        match &answer {
            Ok(_) => self.unused.lock().push(connection),
            // What has ended this one has most likely ended the others too.
            Err(error) if error.is_outage() => self.unused.lock().clear(),
            Err(_) => {}
        }
        answer
    }

    /// Never one that the broker is throttling.
    fn take_unused(&self) -> Option<Connection> {
        self.close_unused();
        let (mut unused, now) = (self.unused.lock(), Instant::now());
        let index = unused.iter().rposition(|each| each.idle_from <= now)?;
        Some(unused.remove(index))
    }

    /// Closes those that have not been needed for a while.
    pub fn close_unused(&self) {
        let limit = self.connector.settings.millis("connections.max.idle.ms");
        let limit = limit.filter(|limit| !limit.is_zero()).unwrap_or(KEEP_LAST);
        let mut unused = self.unused.lock();
        let mut spares = unused.len().saturating_sub(1);
        unused.retain(|connection| {
            let keep = if spares > 0 { KEEP_SPARE } else { limit };
            spares = spares.saturating_sub(1);
            connection.idle_from.elapsed() < keep.min(limit)
        });
    }
}
