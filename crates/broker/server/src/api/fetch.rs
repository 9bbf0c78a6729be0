//! Fetch: synced records only, waiting until there are enough. Sessions are always declined.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use offtake_log::{Isolation, LogSlice};

use super::context::{check_leader_epoch, isolation};
use super::fetch_response::{FetchedPartition, FetchedRecords, Reservation, StreamedFetchResponse};
use super::prelude::*;
use super::route::{Reply, decode};
use crate::broker::BrokerState;
use crate::partition::HostedPartition;
use crate::wire::ServeError;

pub(super) const ROUTE: ApiRoute = ApiRoute::custom::<FetchRequest>(
    4..=18,
    &[
        Until(14, &Fixed(4)),
        Fixed(13),
        Since(7, &Fixed(8)),
        Structs(&[
            Until(12, &Text),
            Since(13, &Fixed(16)),
            Structs(&[
                Fixed(16),
                Since(5, &Fixed(8)),
                Since(9, &Fixed(4)),
                Since(12, &Fixed(4)),
                Tagged { tag: 0, size: 16 },
                Tagged { tag: 1, size: 8 },
            ]),
        ]),
        Since(
            7,
            &Structs(&[Until(12, &Text), Since(13, &Fixed(16)), Int32s]),
        ),
        Since(11, &Text),
    ],
    serve,
);

/// A client that has gone is noticed only when its answer is written.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// A larger slice is read as it is sent. A smaller one is read at once while there is room, so that
/// a fetch of many partitions does not hold a file open for each.
const STREAM_ABOVE_BYTES: usize = 256 << 10;

fn serve(body: Bytes, context: &RequestContext) -> Result<Reply, ServeError> {
    let mut request: FetchRequest = decode(body, context.version)?;
    let error = if request.session_epoch > 0 {
        request.topics.clear();
        Some(ErrorCode::FetchSessionIdNotFound)
    } else {
        wait(&request, context.broker);
        None
    };
    let mut reader = FetchReader::new(&request, context.broker);
    let mut response = StreamedFetchResponse::new(
        context.correlation_id,
        context.version,
        error,
        request.topics.len(),
    );
    for topic in &request.topics {
        let partitions = topic
            .partitions
            .iter()
            .map(|wanted| (wanted.partition, reader.read(topic, wanted)));
        response.put_topic(topic, partitions);
    }
    response.reservation = reader.reservation;
    Ok(Reply::Fetched(response))
}

fn wait(request: &FetchRequest, broker: &BrokerState) {
    let deadline =
        Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(MAX_WAIT);
    let mut watcher = None;
    while !is_ready(request, broker) && Instant::now() < deadline && !broker.is_stopping() {
        match watcher {
            // Looks once more after this, or it could sleep through records that just came.
            None => watcher = Some(watch(request, broker)),
            Some(_) => thread::park_timeout(deadline.saturating_duration_since(Instant::now())),
        }
    }
}

fn wanted(request: &FetchRequest) -> impl Iterator<Item = (&FetchTopic, &FetchPartition)> {
    request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(move |wanted| (topic, wanted)))
}

/// From version 13 a topic goes by its id, so a consumer never reads on into another of the same
/// name.
fn find(
    broker: &BrokerState,
    topic: &FetchTopic,
    wanted: &FetchPartition,
) -> Result<Arc<HostedPartition>, ErrorCode> {
    let found = if topic.topic.is_empty() {
        broker.topics.get_by_id(topic.topic_id)
    } else {
        broker.topics.get(&topic.topic)
    };
    found?.partition(wanted.partition).cloned()
}

fn watch(request: &FetchRequest, broker: &BrokerState) -> Arc<thread::Thread> {
    let watcher = Arc::new(thread::current());
    let partitions = wanted(request).flat_map(|(topic, wanted)| find(broker, topic, wanted));
    for partition in partitions {
        partition.watch(&watcher);
    }
    watcher
}

/// Whether there is an error to report, or waiting can add nothing that the client asked for.
fn is_ready(request: &FetchRequest, broker: &BrokerState) -> bool {
    let reader = FetchReader::new(request, broker);
    let mut missing = (request.min_bytes.max(0) as usize).min(reader.bytes_left);
    if missing == 0 {
        return true;
    }
    for (topic, wanted) in wanted(request) {
        let Ok((_, slice)) = reader.locate(topic, wanted) else {
            return true;
        };
        let Some(slice) = slice else { continue };
        missing = missing.saturating_sub(slice.size());
        if missing == 0 || slice.is_followed {
            return true;
        }
    }
    false
}

/// Reads one partition after another, within the response's size limit.
struct FetchReader<'a> {
    broker: &'a BrokerState,
    isolation: Isolation,
    bytes_left: usize,
    /// A response's first batch is sent whatever its size, so that no consumer gets stuck.
    is_empty: bool,
    reservation: Reservation,
}

impl<'a> FetchReader<'a> {
    fn new(request: &FetchRequest, broker: &'a BrokerState) -> Self {
        let bytes_left = (request.max_bytes.max(1) as usize).min(broker.fetch_max_bytes);
        Self {
            broker,
            isolation: isolation(request.isolation_level),
            bytes_left,
            is_empty: true,
            reservation: Reservation::default(),
        }
    }

    fn locate(
        &self,
        topic: &FetchTopic,
        wanted: &FetchPartition,
    ) -> Result<(FetchedPartition, Option<LogSlice>), ApiError> {
        let limit = (wanted.partition_max_bytes.max(0) as usize).min(self.bytes_left);
        find(self.broker, topic, wanted)?.with(|log| {
            check_leader_epoch(log, wanted.current_leader_epoch)?;
            let slice = log.slice(wanted.fetch_offset, limit, self.isolation)?;
            let fetched = FetchedPartition {
                high_watermark: log.high_watermark(),
                last_stable_offset: log.last_stable_offset(),
                start_offset: log.start_offset(),
                ..FetchedPartition::NOTHING
            };
            Ok((
                fetched,
                slice.filter(|slice| self.is_empty || slice.size() <= limit),
            ))
        })
    }

    fn read(
        &mut self,
        topic: &FetchTopic,
        wanted: &FetchPartition,
    ) -> Result<FetchedPartition, ApiError> {
        let (fetched, slice) = self.locate(topic, wanted)?;
        let Some(mut slice) = slice else {
            return Ok(fetched);
        };
        let size = slice.size();
        let aborted = std::mem::take(&mut slice.aborted);
        let partition = find(self.broker, topic, wanted)?;
        let is_read_at_once = size <= STREAM_ABOVE_BYTES && self.reservation.try_add(size);
        let records = if !is_read_at_once && !partition.has_failed_read() {
            FetchedRecords::Streamed { slice, partition }
        } else {
            FetchedRecords::Read(slice.read()?)
        };
        self.bytes_left = self.bytes_left.saturating_sub(size);
        self.is_empty = false;
        Ok(FetchedPartition {
            aborted,
            records,
            ..fetched
        })
    }
}
