//! Tells a connection that has gone silent from a statement that is only slow, by asking on a new
//! connection.
//!
//! TCP's keepalives are not enough: a proxy or a frozen backend answers them.

use std::cell::Cell;
use std::time::Duration;

use tokio_postgres::{Config, SimpleQueryMessage};

use super::tls_on_demand::Tls;

/// Two looks in a row must find nothing going on, so a connection is given up after twice this
/// long.
const LOOK_EVERY: Duration = Duration::from_secs(8);
const LOOK_TIMEOUT: Duration = Duration::from_secs(4);

/// Watches one connection.
pub struct Watchdog {
    pub config: Config,
    pub tls: Tls,
    /// The server and database, for the log.
    pub address: String,
    /// That of the latest transaction, since a pooler may change it.
    pub backend: Cell<i32>,
    /// Counts what COPY hands to the connection.
    pub sent: Cell<u64>,
}

#[derive(PartialEq)]
enum Backend {
    Working,
    /// It waits for us, or is gone.
    Idle,
    Unknown,
}

impl Watchdog {
    /// Returns once the statement under way is known to get no answer.
    pub async fn until_silent(&self) {
        let (mut sent, mut idle_looks, mut has_warned) = (self.sent.get(), 0, false);
        while idle_looks < 2 {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.sent.get() != sent {
                sent = self.sent.get();
                idle_looks = 0;
                continue;
            }
            let backend = tokio::time::timeout(LOOK_TIMEOUT, self.look())
                .await
                .ok()
                .flatten()
                .unwrap_or(Backend::Unknown);
            idle_looks = if backend == Backend::Idle {
                idle_looks + 1
            } else {
                0
            };
            if backend == Backend::Unknown && !has_warned {
                has_warned = true;
                tracing::warn!(
                    "waiting: PostgreSQL at {} does not answer, nor on a new connection",
                    self.address
                );
            }
        }
    }

    async fn look(&self) -> Option<Backend> {
        let (client, connection) = self.config.connect(self.tls.clone()).await.ok()?;
        tokio::spawn(connection);
        // All columns, since old servers have no `wait_event`.
        let query = format!(
            "SELECT * FROM pg_stat_activity WHERE pid = {}",
            self.backend.get()
        );
        let is_working = |message: &SimpleQueryMessage| {
            let SimpleQueryMessage::Row(row) = message else {
                return false;
            };
            let column = |name: &str| row.try_get(name).ok().flatten().unwrap_or_default();
            !column("state").starts_with("idle") && column("wait_event") != "ClientRead"
        };
        let messages = client.simple_query(&query).await.ok()?;
        Some(if messages.iter().any(is_working) {
            Backend::Working
        } else {
            Backend::Idle
        })
    }
}
