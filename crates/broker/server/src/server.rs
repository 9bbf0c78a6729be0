//! Starting, accepting connections, and stopping.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use offtake_log::{MAX_OPEN_FILES, Storage};
use rustix::process::{Resource, getrlimit};

use crate::broker::BrokerState;
use crate::settings::BrokerSettings;
use crate::{Config, Error, background, check_address, connection};

/// Descriptors kept free for manifests, files being read and the rest of the process.
const SPARE_FILES: usize = 128;
const LISTEN_BACKLOG: i32 = 1024;

/// Recovers the data folder, and serves it until the result is stopped or dropped.
pub fn start(config: Config) -> Result<RunningBroker, Error> {
    start_on(config, Storage::local())
}

/// [`start`], on a disk and a clock of the caller's choosing.
pub fn start_on(config: Config, storage: Arc<Storage>) -> Result<RunningBroker, Error> {
    let settings = BrokerSettings::new(config.settings.clone())?;
    let listen = check_address(&config.listen)?;

    let cannot_listen = |cause| Error::Listen {
        address: config.listen.clone(),
        cause,
    };
    let broker = Arc::new(BrokerState::open(&config, settings, storage)?);
    let listener = TcpListener::bind(listen).map_err(cannot_listen)?;
    // The standard backlog of 128 makes a burst of clients wait a second for a retransmission.
    rustix::net::listen(&listener, LISTEN_BACKLOG).map_err(|errno| cannot_listen(errno.into()))?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    tracing::info!(
        "the broker is listening on {address}, with its data in {}",
        config.data_dir.display()
    );
    if let Some(warning) = exposure_warning(address) {
        tracing::warn!("{warning}");
    }
    let mut running = RunningBroker {
        address,
        broker,
        threads: Vec::new(),
    };
    running.broker.lock.announce(running.local_address());
    running.spawn("broker-timers", background::run_timers)?;
    running.spawn("broker-cleaner", background::run_cleaner)?;
    running.spawn("broker-accept", move |broker| accept(broker, &listener))?;
    Ok(running)
}

fn exposure_warning(address: SocketAddr) -> Option<String> {
    (!address.ip().to_canonical().is_loopback()).then(|| {
        format!(
            "the broker has no authentication or encryption, and anyone who can reach {address} \
             can read, write and delete its data; listen on 127.0.0.1 unless the network is \
             trusted"
        )
    })
}

/// A broker that is serving. Dropping it stops it.
pub struct RunningBroker {
    address: SocketAddr,
    broker: Arc<BrokerState>,
    threads: Vec<JoinHandle<()>>,
}

impl RunningBroker {
    /// The address that it is bound to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address by which this machine reaches it.
    pub fn local_address(&self) -> SocketAddr {
        match self.address {
            SocketAddr::V4(any) if any.ip().is_unspecified() => {
                (Ipv4Addr::LOCALHOST, any.port()).into()
            }
            SocketAddr::V6(any) if any.ip().is_unspecified() => {
                (Ipv6Addr::LOCALHOST, any.port()).into()
            }
            specific => specific,
        }
    }

    /// Closes every connection and checkpoints every log, so that the next start replays nothing.
    /// An error means only that it will have to: all that was acknowledged is already durable.
    pub fn stop(mut self) -> Result<(), Error> {
        self.shut_down()
    }

    fn spawn(
        &mut self,
        name: &str,
        job: impl FnOnce(&Arc<BrokerState>) + Send + 'static,
    ) -> Result<(), Error> {
        let broker = self.broker.clone();
        let thread = thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || job(&broker));
        self.threads.push(thread.map_err(Error::Thread)?);
        Ok(())
    }

    fn shut_down(&mut self) -> Result<(), Error> {
        if self.broker.is_stopping() {
            return Ok(());
        }
        self.broker.begin_stopping();
        // Connections end first, so that no client mistakes a closed partition for a deleted one.
        if let Some(acceptor) = self.threads.pop() {
            acceptor.thread().unpark();
            // Only a connection wakes a thread that is waiting to accept one.
            while !acceptor.is_finished() {
                let connected = TcpStream::connect(self.local_address());
                if connected.is_ok() {
                    break;
                }
                thread::sleep(Duration::from_millis(10));
            }
            acceptor.join().ok();
        }
        let mut result = Ok(());
        for partition in self.broker.partitions() {
            result = result.and(partition.close().checkpoint());
        }
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            thread.join().ok();
        }
        Ok(result?)
    }
}

impl Drop for RunningBroker {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!("{error}");
        }
    }
}

/// Connections may not take the descriptors that the logs need.
fn connection_limit(settings: &BrokerSettings) -> usize {
    let files = getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize);
    files
        .saturating_sub(MAX_OPEN_FILES + SPARE_FILES)
        .max(16)
        .min(settings.get("max.connections"))
}

/// The thread owns the stream, so that the socket closes as soon as the thread ends.
struct ClientThread {
    stream: Weak<TcpStream>,
    thread: JoinHandle<()>,
}

impl ClientThread {
    fn spawn(broker: Arc<BrokerState>, stream: TcpStream) -> io::Result<Self> {
        let stream = Arc::new(stream);
        let weak_stream = Arc::downgrade(&stream);
        let thread = thread::Builder::new().name("broker-client".to_owned());
        Ok(Self {
            stream: weak_stream,
            thread: thread.spawn(move || connection::serve(&broker, &stream))?,
        })
    }
}

fn accept(broker: &Arc<BrokerState>, listener: &TcpListener) {
    let limit = connection_limit(&broker.settings);
    let mut connections: Vec<ClientThread> = Vec::new();
    let mut is_full = false;
    for accepted in listener.incoming() {
        if broker.is_stopping() {
            break;
        }
        connections.retain(|connection| !connection.thread.is_finished());
        let was_full = is_full;
        is_full = connections.len() >= limit;
        if is_full {
            if !was_full {
                tracing::warn!(
                    "refusing connections beyond {limit}; raise max.connections and the open-file \
                     limit"
                );
            }
            continue;
        }
        match accepted.and_then(|stream| ClientThread::spawn(broker.clone(), stream)) {
            Ok(connection) => connections.push(connection),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                thread::sleep(Duration::from_millis(100));
            }
        }
    }
    for ClientThread { stream, thread } in &connections {
        if let Some(stream) = stream.upgrade() {
            stream.shutdown(Shutdown::Both).ok();
        }
        thread.thread().unpark();
    }
    for connection in connections {
        connection.thread.join().ok();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_goes_without_a_warning() {
        let warns = |address: &str| super::exposure_warning(address.parse().unwrap()).is_some();
        assert_eq!(
            [
                "127.0.0.1:1",
                "[::1]:1",
                "0.0.0.0:1",
                "[::]:1",
                "192.0.2.1:1"
            ]
            .map(warns),
            [false, false, true, true, true]
        );
    }
}
