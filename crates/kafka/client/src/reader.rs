//! Turns librdkafka's messages into batches, and keeps each partition's position so that a new fetcher
//! can go on from there.

use std::time::Duration;

use offtake_core::{Batch, FatalError, NO_EPOCH, Partition, Position};
use offtake_engine::{PollLimit, PollStatus};
use rdkafka::ClientConfig;

use crate::acl::missing_acl;
use crate::fetch_size::{FetchTotals, MESSAGE_OVERHEAD};
use crate::ffi::{Client, Code, Error, Fetched, Fetcher, PartitionEntry};
use crate::read_error;
use crate::watchdog::Watchdog;

/// After how many calls of [`PartitionReader::check_for_stall`] a fetcher that receives nothing is
/// first replaced.
const MAX_IDLE_CHECKS: u32 = 6;

struct Cursor {
    partition: Partition,
    next: i64,
    /// Lets a new connection find out that the log was truncated below `next`.
    leader_epoch: i32,
    /// Where `--until-end` stops.
    end: i64,
    /// Where the partition's last end-of-file event was. An open transaction keeps this below the
    /// high watermark.
    eof_at: i64,
}

pub(crate) enum FillResult {
    Read(PollStatus),
    /// What was fetched may come from a re-created topic. Once that is ruled out,
    /// [`PartitionReader::confirm_metadata`] takes the count.
    MetadataRefreshed {
        responses: u64,
    },
}

/// What [`PartitionReader::poll`] has read, with the reader that it was lent.
pub(crate) struct Polled {
    pub reader: PartitionReader,
    pub batch: Batch,
    pub status: Result<PollStatus, FatalError>,
}

/// Counters that stand still while a fetcher is stalled.
#[derive(Clone, Copy, Default, PartialEq)]
struct FetchActivity {
    fetched_bytes: u64,
    taken_records: u64,
}

pub(crate) struct PartitionReader {
    cursors: Vec<Cursor>,
    unfinished: usize,
    fetcher: Option<Fetcher>,
    /// How many of the fetcher's metadata responses are known to have changed no topic's id.
    checked_responses: u64,
    taken_records: u64,
    taken_bytes: u64,
    /// As of the last check for a stall.
    activity: FetchActivity,
    /// For how many checks in a row `activity` has stood still.
    idle_checks: u32,
    max_idle_checks: u32,
}

impl PartitionReader {
    /// Takes each partition with its position and its end.
    pub fn new<'a>(partitions: impl Iterator<Item = (&'a Partition, &'a Position, i64)>) -> Self {
        let cursor = |(partition, position, end): (&Partition, &Position, i64)| Cursor {
            partition: partition.clone(),
            next: position.offset,
            leader_epoch: position.leader_epoch,
            end,
            eof_at: -1,
        };
        let cursors: Vec<_> = partitions.map(cursor).collect();
        let unfinished = cursors
            .iter()
            .filter(|cursor| cursor.next < cursor.end)
            .count();
        Self {
            cursors,
            unfinished,
            fetcher: None,
            checked_responses: 0,
            taken_records: 0,
            taken_bytes: 0,
            activity: FetchActivity::default(),
            idle_checks: 0,
            max_idle_checks: MAX_IDLE_CHECKS,
        }
    }

    /// Fetches from where the last record was taken, dropping whatever an earlier fetcher holds.
    pub fn connect(&mut self, config: &ClientConfig) -> Result<(), FatalError> {
        self.fetcher = None;
        self.checked_responses = 0;
        self.taken_records = 0;
        self.taken_bytes = 0;
        self.activity = FetchActivity::default();
        self.idle_checks = 0;
        if self.unfinished > 0 {
            let start = |cursor: &Cursor| PartitionEntry {
                leader_epoch: cursor.leader_epoch,
                ..PartitionEntry::at(&cursor.partition, cursor.next)
            };
            self.fetcher = Some(Fetcher::new(
                Client::new(config)?,
                &self.cursors.iter().map(start).collect::<Vec<_>>(),
            )?);
        }
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// For a short read outside a pipeline: what arrives next, if anything. `None` if the client
    /// hangs.
    pub fn poll(mut self, watchdog: &Watchdog) -> Option<Polled> {
        watchdog.run(move || {
            let mut batch = Batch::default();
            self.wait(Duration::from_millis(100));
            let status = self.take(
                &mut batch,
                PollLimit {
                    records: usize::MAX,
                    bytes: 1 << 20,
                },
            );
            Polled {
                reader: self,
                batch,
                status,
            }
        })
    }

    /// Returns whether the fetcher should be replaced. To be called now and then while Kafka is
    /// known to answer.
    pub fn check_for_stall(&mut self) -> bool {
        let Some(fetcher) = &self.fetcher else {
            return false;
        };
        let activity = FetchActivity {
            fetched_bytes: fetcher.fetched_bytes(),
            taken_records: self.taken_records,
        };
        let is_idle = activity == self.activity && fetcher.queued_messages() == 0;
        if !is_idle && self.idle_checks == 0 && self.activity != FetchActivity::default() {
            self.max_idle_checks = MAX_IDLE_CHECKS;
        }
        self.activity = activity;
        self.idle_checks = if is_idle { self.idle_checks + 1 } else { 0 };
        let is_stalled = self.idle_checks >= self.max_idle_checks;
        if is_stalled {
            // In case a fetch is only slow.
            self.max_idle_checks = self.max_idle_checks.saturating_mul(2);
        }
        is_stalled
    }

    /// Reads into `batch` until it is full or nothing more has arrived. Only the first record is
    /// waited for.
    pub fn fill(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        mut wait: Duration,
        until_end: bool,
    ) -> Result<FillResult, FatalError> {
        offtake_engine::fail_point::reach("fetching");
        let mut poll_status = PollStatus::Flowing;
        while poll_status == PollStatus::Flowing {
            if until_end && self.is_finished() {
                poll_status = PollStatus::Finished;
                break;
            }
            if limit.is_filled_by(batch) {
                break;
            }
            let has_messages = self.wait(wait);
            if !has_messages {
                break;
            }
            wait = Duration::ZERO;
            if let Some(responses) = self.unchecked_metadata() {
                return Ok(FillResult::MetadataRefreshed { responses });
            }
            poll_status = self.take(batch, limit)?;
        }
        Ok(FillResult::Read(poll_status))
    }

    /// Returns whether there is something to take.
    fn wait(&mut self, wait: Duration) -> bool {
        match &mut self.fetcher {
            Some(fetcher) => fetcher.refill(wait),
            None => {
                std::thread::sleep(wait);
                false
            }
        }
    }

    fn unchecked_metadata(&self) -> Option<u64> {
        self.fetcher
            .as_ref()
            .map(Fetcher::metadata_responses)
            .filter(|&responses| responses != self.checked_responses)
    }

    pub fn confirm_metadata(&mut self, responses: u64) {
        self.checked_responses = responses;
    }

    /// Moves what [`Self::wait`] found into `batch`, as far as there is room.
    fn take(&mut self, batch: &mut Batch, limit: PollLimit) -> Result<PollStatus, FatalError> {
        let Self {
            cursors,
            unfinished,
            fetcher: Some(fetcher),
            ..
        } = self
        else {
            return Ok(PollStatus::Flowing);
        };
        let records_before = batch.len();
        let bytes_before = batch.bytes();
        let mut poll_status = Ok(PollStatus::Flowing);
        while matches!(poll_status, Ok(PollStatus::Flowing)) && !limit.is_filled_by(batch) {
            let Some(applied) =
                fetcher.with_next(|fetched| apply(&fetched, cursors, unfinished, batch))
            else {
                break;
            };
            match applied {
                Ok(Applied::Done) => {}
                Ok(Applied::Skipped { slot }) => {
                    let cursor = &mut cursors[slot as usize];
                    cursor.leader_epoch = fetcher.epoch_reaching(slot, cursor.next);
                    batch.mark(slot, cursor.next, cursor.leader_epoch);
                }
                Ok(Applied::FetchError(status)) => poll_status = Ok(status),
                Err(error) => poll_status = Err(error),
            }
        }
        self.taken_records += (batch.len() - records_before) as u64;
        self.taken_bytes += (batch.bytes() - bytes_before) as u64;
        poll_status
    }

    /// Those that were taken, and those that wait to be.
    pub fn fetched_records(&self) -> u64 {
        self.taken_records
            + self
                .fetcher
                .as_ref()
                .map_or(0, |fetcher| fetcher.queued_messages() as u64)
    }

    pub fn totals(&self) -> FetchTotals {
        let Some(fetcher) = &self.fetcher else {
            return FetchTotals::default();
        };
        let record_bytes = self
            .taken_bytes
            .checked_div(self.taken_records)
            .map_or(0, |mean| mean + MESSAGE_OVERHEAD as u64);
        FetchTotals {
            memory_bytes: self.fetched_records() * record_bytes,
            wire_bytes: fetcher.fetched_bytes(),
        }
    }

    /// The offsets that are left to read, as far as they are known.
    pub fn unread(&self) -> u64 {
        let Some(fetcher) = &self.fetcher else {
            return 0;
        };
        fetcher.serve_events();
        // Asking for every watermark also runs into a deadlock that stops one partition alone, and
        // so uncovers it.
        let left =
            |(slot, cursor): (usize, &Cursor)| match (cursor.end, fetcher.high_watermark(slot)) {
                (i64::MAX, _) if cursor.eof_at == cursor.next => 0,
                (i64::MAX, high) => high.map_or(0, |high| high - cursor.next),
                (end, _) => end - cursor.next,
            };
        self.cursors
            .iter()
            .enumerate()
            .map(|cursor| left(cursor).max(0) as u64)
            .sum()
    }
}

/// What a message has done to its partition's cursor.
enum Applied {
    /// It has added a record to the batch, or nothing.
    Done,
    /// It has moved the cursor without a record, as past transaction markers. The batch has yet to
    /// note that.
    Skipped { slot: u32 },
    /// It is a fetch error, which leaves the source in this state.
    FetchError(PollStatus),
}

#[inline]
fn apply(
    fetched: &Fetched<'_>,
    cursors: &mut [Cursor],
    unfinished: &mut usize,
    batch: &mut Batch,
) -> Result<Applied, FatalError> {
    let (slot, reached, record) = match fetched {
        Fetched::Record(message) => (message.slot, message.offset(), Some(message)),
        Fetched::End { slot, offset } => (*slot, *offset, None),
        Fetched::Error { slot, error } => {
            return on_fetch_error(slot.map(|slot| &cursors[slot as usize]), error)
                .map(Applied::FetchError);
        }
    };
    let cursor = &mut cursors[slot as usize];
    let before = cursor.next;
    let mut applied = Applied::Done;
    match record {
        Some(message) if (cursor.next..cursor.end).contains(&reached) => {
            cursor.leader_epoch = message
                .append_to(batch)
                .or_else(|error| on_fetch_error(Some(cursor), &error).map(|_| NO_EPOCH))?;
            cursor.next = reached + 1;
        }
        _ if reached.min(cursor.end) > cursor.next => {
            cursor.next = reached.min(cursor.end);
            applied = Applied::Skipped { slot };
        }
        _ => {}
    }
    if record.is_none() {
        cursor.eof_at = reached;
    }
    if cursor.next > before && cursor.next >= cursor.end {
        *unfinished -= 1;
    }
    Ok(applied)
}

/// Hardly ever lets reading go on: after some errors librdkafka would pass over the records
/// concerned.
#[cold]
fn on_fetch_error(cursor: Option<&Cursor>, error: &Error) -> Result<PollStatus, FatalError> {
    let place = cursor.map_or("Kafka".to_owned(), |cursor| {
        format!("{} at offset {}", cursor.partition, cursor.next)
    });
    // librdkafka reports a truncation as a refused reset, and only the text tells the two apart.
    let truncation = Error::of(Code::RD_KAFKA_RESP_ERR__LOG_TRUNCATION);
    let code = if error.text.contains(&truncation.text) {
        truncation.code
    } else {
        error.code
    };
    match code {
        Code::RD_KAFKA_RESP_ERR__LOG_TRUNCATION => Err(read_error::truncated(&place, &error.text)),
        Code::RD_KAFKA_RESP_ERR__BAD_MSG
        | Code::RD_KAFKA_RESP_ERR__BAD_COMPRESSION
        | Code::RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED
        | Code::RD_KAFKA_RESP_ERR__UNDERFLOW => Err(read_error::damaged(&place, &error.text)),
        // librdkafka looks for its group's coordinator even in a client that only fetches.
        Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED => Ok(PollStatus::Flowing),
        Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED => {
            let topic = cursor.map_or("NAME", |cursor| &cursor.partition.topic);
            tracing::warn!(
                "cannot read {place}: {}",
                missing_acl("Read", "topic", topic)
            );
            Ok(PollStatus::Changed)
        }
        // If the offset is out of range, the next session finds out whether this is a gap or
        // another topic.
        _ => {
            tracing::warn!("cannot read {place}: {}", error.text);
            Ok(PollStatus::Changed)
        }
    }
}
