//! One fetch for each broker waits on behalf of all fetchers that have nothing to read there. It
//! takes no records for them, and only wakes those that have some again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Broker;
use crate::ErrorKind;
use crate::error::code;
use crate::protocol::{FetchOptions, PartitionKey, Wanted};
use crate::session::{FetchSession, warn_of_silence};

/// Also the longest that a newcomer goes unwatched.
const MAX_WAIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct IdleWatch(Mutex<WatchState>);

#[derive(Default)]
struct WatchState {
    newcomers: Vec<Sleeper>,
    is_running: bool,
}

/// Dropping it wakes its fetcher.
struct Sleeper {
    wanted: Vec<Wanted>,
    alarm: oneshot::Sender<()>,
}

/// Returns once any of `wanted` has a record or an error, or the broker cannot be asked.
pub(crate) async fn until_news(broker: Arc<Broker>, committed_only: bool, wanted: Vec<Wanted>) {
    let (alarm, woken) = oneshot::channel();
    {
        let state = &mut *broker.idle_watches[usize::from(committed_only)].0.lock();
        state.newcomers.push(Sleeper { wanted, alarm });
        if !state.is_running {
            state.is_running = true;
            tokio::spawn(watch(broker.clone(), committed_only));
        }
    }
    let _ = woken.await;
}

/// Runs for as long as anyone sleeps.
async fn watch(broker: Arc<Broker>, committed_only: bool) {
    let options = FetchOptions {
        max_wait: MAX_WAIT,
        min_bytes: 1,
        max_bytes: 1,
        max_partition_bytes: 1,
        committed_only,
        rack: String::new(),
    };
    let (mut sleepers, mut session) = (Vec::<Sleeper>::new(), FetchSession::default());
    loop {
        {
            let state = &mut *broker.idle_watches[usize::from(committed_only)].0.lock();
            sleepers.append(&mut state.newcomers);
            sleepers.retain(|sleeper| !sleeper.alarm.is_closed());
            if sleepers.is_empty() {
                state.is_running = false;
                return;
            }
        }
        let (wanted, client_id) = (lowest(&sleepers), broker.connector.client_id());
        let fetched = session.fetch(&broker, client_id, &options, &wanted, Duration::ZERO);
        let fetched = match fetched.await {
            Ok(fetched) => fetched,
            Err(error) => {
                if error.kind == ErrorKind::TimedOut {
                    warn_of_silence(&error);
                }
                sleepers.clear();
                continue;
            }
        };
        let ends: BTreeMap<&PartitionKey, i64> = fetched
            .partitions
            .iter()
            .map(|(index, partition)| match partition.error_code {
                code::NONE => (&wanted[*index].key, partition.readable_end(committed_only)),
                _ => (&wanted[*index].key, i64::MAX),
            })
            .collect();
        let has_news = |each: &Wanted| ends.get(&each.key).is_some_and(|&end| end > each.offset);
        // A throttled response tells nothing, so each has to look for itself.
        sleepers
            .retain(|sleeper| fetched.throttle.is_zero() && !sleeper.wanted.iter().any(has_news));
        tokio::time::sleep(fetched.throttle).await;
    }
}

/// Each partition once, at the lowest offset and leader epoch that anyone has.
fn lowest(sleepers: &[Sleeper]) -> Vec<Wanted> {
    let mut by_key = BTreeMap::<&PartitionKey, Wanted>::new();
    for each in sleepers.iter().flat_map(|sleeper| &sleeper.wanted) {
        let lowest = by_key.entry(&each.key).or_insert_with(|| each.clone());
        lowest.offset = lowest.offset.min(each.offset);
        lowest.leader_epoch = lowest.leader_epoch.min(each.leader_epoch);
    }
    by_key.into_values().collect()
}
