//! Real Apache Kafka, PostgreSQL, MinIO and an Iceberg catalog on free loopback ports, proxies that cut connections, a
//! checker, and a description of each sink.
//!
//! This crate is internal, and depends on none of the product's.

pub mod checker;
mod cluster;
mod http_proxy;
mod kafka;
mod kafka_proxy;
pub mod lake;
mod lossy;
mod postgres;
mod process;
mod proxy;
mod server;
mod silence;
pub mod sinks;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use http_proxy::{HttpProxy, Message, Upstream};
pub use kafka::{Held, Kafka, Loader, Producer, client_config};
pub use kafka_proxy::{KafkaProxy, Loss};
pub use lake::Lake;
pub use lossy::LossyKafka;
pub use postgres::{Database, Login, Postgres};
pub use process::{Exit, Process};
pub use proxy::{Cut, Proxy};
pub use server::{Server, free_port, signal};

/// Generous, since it is only ever reached by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A download of `scripts/setup`.
pub fn tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../target/tools")
        .join(name);
    path.canonicalize()
        .unwrap_or_else(|_| panic!("{} is missing; run scripts/setup", path.display()))
}

/// A name that no other test of this process has.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}
