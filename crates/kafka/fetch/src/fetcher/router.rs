//! Keeps a fetcher's partitions with their leaders, and a poller at each broker that has any.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use super::Shared;
use super::poller::Poller;

/// A leader that hangs or is cut off raises no error. Its successor shows in the metadata that the
/// fetcher's owner asks for.
const LOOK_EVERY: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Returns only if a poller has crashed.
pub(super) async fn route(shared: Arc<Shared>) {
    let settings = &shared.client.cluster.connector.settings;
    let fixed_pause = settings.millis("fetch.error.backoff.ms");
    let (mut pollers, mut polled) = (JoinSet::new(), BTreeSet::new());
    let mut pause = FIRST_PAUSE;
    loop {
        find_leaders(&shared).await;
        let brokers = shared.cursors.lock().brokers();
        for broker in brokers.into_iter().filter(|&broker| polled.insert(broker)) {
            pollers.spawn(Poller::new(shared.clone(), broker).run().in_current_span());
        }
        let has_failed = || !shared.cursors.lock().failed_topics().is_empty();
        if !has_failed() {
            tokio::select! {
                () = shared.reroute.notified() => shared.routes.send_replace(()),
                () = sleep(LOOK_EVERY) => pause = FIRST_PAUSE,
                Some(_) = pollers.join_next() => return,
            }
        } else if pollers.try_join_next().is_some() {
            return;
        }
        if has_failed() {
            sleep(fixed_pause.unwrap_or(pause)).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }
}

/// Asks the cluster only about what has failed or is unknown.
async fn find_leaders(shared: &Shared) {
    let (cluster, client_id) = (&shared.client.cluster, &shared.client.client_id);
    let names = {
        let cursors = shared.cursors.lock();
        cluster.forget(&cursors.failed_topics());
        cursors.topics()
    };
    match cluster.topics(&names, client_id).await {
        Ok(topics) => {
            let (has_moved, errors) = shared.cursors.lock().route(&topics);
            for error in errors {
                shared.inbox.put(Err(error), 0);
            }
            if has_moved {
                shared.routes.send_replace(());
            }
        }
        Err(error) => shared.cursors.lock().fail_all_at(None, &error),
    }
}
