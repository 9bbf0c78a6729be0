//! Fetches one fetcher's partitions from one broker, a request at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::Partition;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Shared;
use super::cursors::Applied;
use crate::broker::{Broker, idle};
use crate::protocol::{FetchOptions, OffsetForLeaderEpoch, Wanted};
use crate::session::{FetchSession, Fetched, warn_of_silence};
use crate::{Error, ErrorKind};

/// One response is being read, one waits and one is under way.
const RESPONSES_IN_MEMORY: usize = 3;
const MAX_FETCH_BYTES: usize = 4 << 20;
/// The size of the largest batches that producers make by default.
const MAX_PARTITION_BYTES: usize = 1 << 20;
const MAX_WAIT: Duration = Duration::from_millis(250);
/// After this long without a record, the waiting is left to the broker's idle fetch.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// After a response that came at once and brought nothing.
const PAUSE: Duration = Duration::from_millis(50);
const MAX_EXTRA_WAIT: Duration = Duration::from_secs(120);

pub(super) struct Poller {
    shared: Arc<Shared>,
    broker_id: i32,
    routes: watch::Receiver<()>,
    session: FetchSession,
    had_records_at: Instant,
    /// It grows while fetches time out, in case they are only slow.
    extra_wait: Duration,
    was_throttled: bool,
}

impl Poller {
    pub fn new(shared: Arc<Shared>, broker_id: i32) -> Self {
        Self {
            routes: shared.routes.subscribe(),
            shared,
            broker_id,
            session: FetchSession::default(),
            had_records_at: Instant::now(),
            extra_wait: Duration::ZERO,
            was_throttled: false,
        }
    }

    pub async fn run(mut self) {
        loop {
            if let Err(error) = self.step().await {
                let mut cursors = self.shared.cursors.lock();
                cursors.fail_all_at(Some(self.broker_id), &error);
                self.shared.reroute.notify_one();
            }
        }
    }

    fn broker(&self) -> Result<Arc<Broker>, Error> {
        self.shared.client.cluster.broker(self.broker_id)
    }

    async fn step(&mut self) -> Result<(), Error> {
        let (fetch_bytes, pollers) = self.fetch_bytes();
        // Each poller may have a response under way.
        self.shared.inbox.room_for(fetch_bytes * pollers).await;
        self.routes.mark_unchanged();
        let doubtful = self.shared.cursors.lock().to_validate(self.broker_id);
        if !doubtful.is_empty() {
            return self.validate(doubtful).await;
        }
        let (slots, wanted) = self.shared.cursors.lock().wanted_from(self.broker_id);
        if wanted.is_empty() {
            let _ = self.routes.changed().await;
            return Ok(());
        }

        let (broker, asked_at) = (self.broker()?, Instant::now());
        let (fetched, could_wait) = self.fetch(&broker, fetch_bytes, &wanted).await?;
        let each = fetched.partitions.iter();
        let bytes = each.map(|(_, partition)| partition.batches.len()).sum();
        if bytes > 0 && !fetched.is_by_id {
            self.check_topic_ids(&wanted).await?;
        }
        {
            let mut cursors = self.shared.cursors.lock();
            let applied = cursors.apply(self.broker_id, (&slots, &wanted), fetched.partitions);
            // Under the lock, so that a partition's next broker cannot get ahead of this one.
            self.hand_over(applied, bytes);
        }
        if !fetched.throttle.is_zero() {
            if !std::mem::replace(&mut self.was_throttled, true) {
                tracing::info!(
                    "the broker at {} throttles the fetches, by a quota",
                    broker.address
                );
            }
            sleep(fetched.throttle).await;
        } else if bytes > 0 {
            self.had_records_at = Instant::now();
        } else if self.is_idle(could_wait) {
            self.sleep_until_news(broker).await;
        } else {
            sleep(PAUSE.saturating_sub(asked_at.elapsed())).await;
        }
        Ok(())
    }

    /// What to ask for, and how many pollers do so.
    fn fetch_bytes(&self) -> (usize, usize) {
        let pollers = self.shared.cursors.lock().brokers().len().max(1);
        let share = self.shared.inbox.max_bytes / RESPONSES_IN_MEMORY / pollers;
        let bytes = self.shared.fetch_bytes;
        (bytes.unwrap_or(share.min(MAX_FETCH_BYTES)).max(1), pollers)
    }

    /// Also returns whether the broker was allowed to wait for records.
    async fn fetch(
        &mut self,
        broker: &Broker,
        max_bytes: usize,
        wanted: &[Wanted],
    ) -> Result<(Fetched, bool), Error> {
        let Shared { client, .. } = &*self.shared;
        let settings = &client.cluster.connector.settings;
        let long_poll = client.cluster.long_polls.try_acquire().ok();
        let _turn = match long_poll {
            Some(_) => None,
            None => broker.turn().await,
        };
        let partition_bytes = ["max.partition.fetch.bytes", "fetch.message.max.bytes"]
            .iter()
            .find_map(|name| settings.number(name));
        let options = FetchOptions {
            max_wait: match long_poll {
                Some(_) => settings.millis("fetch.wait.max.ms").unwrap_or(MAX_WAIT),
                None => Duration::ZERO,
            },
            min_bytes: settings.number("fetch.min.bytes").unwrap_or(1),
            max_bytes,
            max_partition_bytes: partition_bytes
                .unwrap_or((max_bytes / wanted.len()).max(MAX_PARTITION_BYTES)),
            committed_only: self.shared.committed_only,
            rack: settings.text("client.rack").unwrap_or_default().to_owned(),
        };
        let fetched = self
            .session
            .fetch(broker, &client.client_id, &options, wanted, self.extra_wait)
            .await;
        match &fetched {
            Ok(_) => self.extra_wait = Duration::ZERO,
            Err(error) if error.kind == ErrorKind::TimedOut => {
                warn_of_silence(error);
                self.extra_wait =
                    (self.extra_wait * 2 + settings.socket_timeout()).min(MAX_EXTRA_WAIT);
            }
            Err(_) => {}
        }
        Ok((fetched?, long_poll.is_some()))
    }

    /// Kafka 2.8 and 3.0 have topic ids, and fetch by name all the same.
    async fn check_topic_ids(&self, wanted: &[Wanted]) -> Result<(), Error> {
        if !wanted.iter().any(|each| each.key.topic.has_id()) {
            return Ok(());
        }
        let Shared { client, .. } = &*self.shared;
        let names = self.shared.cursors.lock().topics();
        client.cluster.forget(&names);
        let topics = client.cluster.topics(&names, &client.client_id).await?;
        let (has_moved, errors) = self.shared.cursors.lock().route(&topics);
        let applied = Applied {
            parts: Vec::new(),
            errors,
            needs_routing: has_moved,
        };
        self.hand_over(applied, 0);
        Ok(())
    }

    async fn validate(&self, doubtful: Vec<(Partition, i32, i32)>) -> Result<(), Error> {
        let (broker, request) = (self.broker()?, OffsetForLeaderEpoch(doubtful));
        let client_id = &self.shared.client.client_id;
        let answers = match broker.ask_in_turn(&request, client_id).await {
            Ok(answers) => Some(answers),
            Err(error) if error.kind == ErrorKind::Unsupported => None,
            Err(error) => return Err(error),
        };
        let mut cursors = self.shared.cursors.lock();
        self.hand_over(cursors.validate(&request.0, answers.as_deref()), 0);
        Ok(())
    }

    /// `bytes` is the memory that the parts keep in use.
    fn hand_over(&self, applied: Applied, bytes: usize) {
        if !applied.parts.is_empty() {
            self.shared.inbox.put(Ok(applied.parts), bytes);
        }
        for error in applied.errors {
            self.shared.inbox.put(Err(error), 0);
        }
        if applied.needs_routing {
            self.shared.routes.send_replace(());
            self.shared.reroute.notify_one();
        }
    }

    fn is_idle(&self, could_wait: bool) -> bool {
        (!could_wait || self.had_records_at.elapsed() >= IDLE_AFTER)
            && self.shared.cursors.lock().is_caught_up_at(self.broker_id)
    }

    async fn sleep_until_news(&mut self, broker: Arc<Broker>) {
        let (_, wanted) = self.shared.cursors.lock().wanted_from(self.broker_id);
        if wanted.is_empty() {
            return;
        }
        tokio::select! {
            () = idle::until_news(broker, self.shared.committed_only, wanted) => {}
            _ = self.routes.changed() => {}
        }
    }
}
