//! One session's reading: from fetched messages to batches, and how far each partition has come.

use std::time::Duration;

use offtake_core::{Batch, FatalError, NO_EPOCH, Partition, Position};
use offtake_engine::{PollLimit, PollStatus};
use rdkafka::ClientConfig;

use crate::fetch_size::{MESSAGE_OVERHEAD, Totals};
use crate::ffi::{Code, Error, Fetched, Fetcher, Listed};
use crate::watchdog::Watchdog;

/// After how many calls of [`Reading::has_fallen_silent`] a fetcher that hears nothing is first given up.
const SILENT_CHECKS: u32 = 6;

struct Cursor {
    partition: Partition,
    next: i64,
    /// Lets a new connection find out that the log was truncated below `next`.
    leader_epoch: i32,
    /// Where `--until-end` stops.
    end: i64,
    /// Where the partition last ran dry. An open transaction keeps this below the high watermark.
    dry_at: i64,
}

pub(crate) enum Progress {
    Read(PollStatus),
    /// What was fetched may come from a re-created topic. The count is for [`Reading::trust`].
    Doubt(u64),
}

pub(crate) struct Reading {
    cursors: Vec<Cursor>,
    unfinished: usize,
    fetcher: Option<Fetcher>,
    /// How many of the fetcher's metadata answers are known to have changed no topic's id.
    checked_answers: u64,
    taken: (u64, u64),
    /// The bytes fetched and records taken at the last check, and for how many checks they have stood still.
    silence: ((u64, u64), u32),
    longest_silence: u32,
}

impl Reading {
    /// Takes each partition with its position and its end.
    pub fn new<'a>(partitions: impl Iterator<Item = (&'a Partition, &'a Position, i64)>) -> Self {
        let cursor = |(partition, position, end): (&Partition, &Position, i64)| Cursor {
            partition: partition.clone(),
            next: position.offset,
            leader_epoch: position.leader_epoch,
            end,
            dry_at: -1,
        };
        let cursors: Vec<_> = partitions.map(cursor).collect();
        let unfinished = cursors.iter().filter(|cursor| cursor.next < cursor.end).count();
        Self {
            cursors,
            unfinished,
            fetcher: None,
            checked_answers: 0,
            taken: (0, 0),
            silence: Default::default(),
            longest_silence: SILENT_CHECKS,
        }
    }

    /// Fetches from where the last record was taken, dropping whatever an earlier fetcher holds.
    pub fn connect(&mut self, config: &ClientConfig) -> Result<(), FatalError> {
        (self.fetcher, self.checked_answers, self.taken, self.silence) = (None, 0, (0, 0), Default::default());
        if self.unfinished > 0 {
            let start = |cursor: &Cursor| Listed {
                leader_epoch: cursor.leader_epoch,
                ..Listed::at(&cursor.partition, cursor.next)
            };
            self.fetcher = Some(Fetcher::new(config, &self.cursors.iter().map(start).collect::<Vec<_>>())?);
        }
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// For a short read outside a pipeline: what arrives next, if anything. `None` if the client hangs.
    pub fn step(mut self, watchdog: &Watchdog) -> Option<(Self, Batch, Result<PollStatus, FatalError>)> {
        watchdog.run(move || {
            let (mut batch, room) = (Batch::default(), PollLimit { records: usize::MAX, bytes: 1 << 20 });
            self.wait(Duration::from_millis(100));
            let poll_status = self.take(&mut batch, room);
            (self, batch, poll_status)
        })
    }

    /// To be called now and then while Kafka is known to answer.
    pub fn has_fallen_silent(&mut self) -> bool {
        let Some(fetcher) = &self.fetcher else { return false };
        let heard = (fetcher.fetched_bytes(), self.taken.0);
        let is_silent = heard == self.silence.0 && fetcher.queued_messages() == 0;
        if !is_silent && self.silence.1 == 0 && self.silence.0 != (0, 0) {
            self.longest_silence = SILENT_CHECKS;
        }
        self.silence = (heard, if is_silent { self.silence.1 + 1 } else { 0 });
        let gives_up = self.silence.1 >= self.longest_silence;
        if gives_up {
            // In case a fetch is only slow.
            self.longest_silence = self.longest_silence.saturating_mul(2);
        }
        gives_up
    }

    /// Reads into `batch` until it is full or nothing more has arrived. Only the first record is waited for.
    pub fn fill(
        &mut self,
        batch: &mut Batch,
        room: PollLimit,
        mut wait: Duration,
        until_end: bool,
    ) -> Result<Progress, FatalError> {
        offtake_engine::fail_point::reach("fetching");
        let mut poll_status = PollStatus::Flowing;
        while poll_status == PollStatus::Flowing {
            if until_end && self.is_finished() {
                poll_status = PollStatus::Finished;
            } else if room.is_filled_by(batch) || !self.wait(std::mem::take(&mut wait)) {
                break;
            } else if let Some(answers) = self.doubt() {
                return Ok(Progress::Doubt(answers));
            } else {
                poll_status = self.take(batch, room)?;
            }
        }
        Ok(Progress::Read(poll_status))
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

    fn doubt(&self) -> Option<u64> {
        self.fetcher.as_ref().map(Fetcher::metadata_answers).filter(|&answers| answers != self.checked_answers)
    }

    pub fn trust(&mut self, answers: u64) {
        self.checked_answers = answers;
    }

    /// Moves what [`Self::wait`] found into `batch`, as far as there is room.
    fn take(&mut self, batch: &mut Batch, room: PollLimit) -> Result<PollStatus, FatalError> {
        let Self { cursors, unfinished, fetcher: Some(fetcher), taken, .. } = self else {
            return Ok(PollStatus::Flowing);
        };
        let before = (batch.len(), batch.bytes());
        let mut poll_status = Ok(PollStatus::Flowing);
        while matches!(poll_status, Ok(PollStatus::Flowing)) && !room.is_filled_by(batch) {
            let mut passed = None;
            let step = fetcher.with_next(|fetched| {
                let (slot, reached, record) = match &fetched {
                    Fetched::Record(message) => (message.slot, message.offset(), Some(message)),
                    Fetched::End(slot, offset) => (*slot, *offset, None),
                    Fetched::ConnectorError(slot, error) => {
                        return judge(slot.map(|slot| &cursors[slot as usize]), error);
                    }
                };
                let cursor = &mut cursors[slot as usize];
                let was = cursor.next;
                match record {
                    Some(message) if (cursor.next..cursor.end).contains(&reached) => {
                        cursor.leader_epoch =
                            message.append_to(batch).or_else(|error| judge(Some(cursor), &error).map(|_| NO_EPOCH))?;
                        cursor.next = reached + 1;
                    }
                    _ if reached.min(cursor.end) > cursor.next => {
                        cursor.next = reached.min(cursor.end);
                        passed = Some(slot);
                    }
                    _ => {}
                }
                if record.is_none() {
                    cursor.dry_at = reached;
                }
                if cursor.next > was {
                    *unfinished -= usize::from(cursor.next >= cursor.end);
                }
                Ok(PollStatus::Flowing)
            });
            if let Some(slot) = passed {
                let cursor = &mut cursors[slot as usize];
                cursor.leader_epoch = fetcher.epoch_reaching(slot, cursor.next);
                batch.mark(slot, cursor.next, cursor.leader_epoch);
            }
            let Some(step) = step else { break };
            poll_status = step;
        }
        *taken = (taken.0 + (batch.len() - before.0) as u64, taken.1 + (batch.bytes() - before.1) as u64);
        poll_status
    }

    /// Those that were taken, and those that wait to be.
    pub fn fetched_records(&self) -> u64 {
        self.taken.0 + self.fetcher.as_ref().map_or(0, |fetcher| fetcher.queued_messages() as u64)
    }

    pub fn totals(&self) -> Totals {
        let Some(fetcher) = &self.fetcher else { return Totals::default() };
        let (records, bytes) = self.taken;
        let record_bytes = bytes.checked_div(records).map_or(0, |mean| mean + MESSAGE_OVERHEAD as u64);
        Totals { memory_bytes: self.fetched_records() * record_bytes, wire_bytes: fetcher.fetched_bytes() }
    }

    /// The offsets that are left to read, as far as they are known.
    pub fn unread(&self) -> u64 {
        let Some(fetcher) = &self.fetcher else { return 0 };
        fetcher.serve_events();
        // Asking for every watermark also runs into a deadlock that stops one partition alone, and so uncovers it.
        let left = |(slot, cursor): (usize, &Cursor)| match (cursor.end, fetcher.high_watermark(slot)) {
            (i64::MAX, _) if cursor.dry_at == cursor.next => 0,
            (i64::MAX, high) => high.map_or(0, |high| high - cursor.next),
            (end, _) => end - cursor.next,
        };
        self.cursors.iter().enumerate().map(|cursor| left(cursor).max(0) as u64).sum()
    }
}

/// Hardly ever lets reading go on: after some errors librdkafka would pass over the records concerned.
#[cold]
fn judge(cursor: Option<&Cursor>, error: &Error) -> Result<PollStatus, FatalError> {
    let place = cursor.map_or("Kafka".to_owned(), |cursor| format!("{} at offset {}", cursor.partition, cursor.next));
    // librdkafka reports a truncation as a refused reset, and only the text tells the two apart.
    let truncation = Error::of(Code::RD_KAFKA_RESP_ERR__LOG_TRUNCATION);
    match if error.text.contains(&truncation.text) { truncation.code } else { error.code } {
        Code::RD_KAFKA_RESP_ERR__LOG_TRUNCATION => Err(FatalError::data_missing(format!(
            "the log of {place} was truncated, as an unclean leader election does, so records that were read are gone: {}. \
             Choose where to go on with `offtake offsets reset`",
            error.text
        ))),
        Code::RD_KAFKA_RESP_ERR__BAD_MSG
        | Code::RD_KAFKA_RESP_ERR__BAD_COMPRESSION
        | Code::RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED
        | Code::RD_KAFKA_RESP_ERR__UNDERFLOW => Err(FatalError::failed(format!(
            "the records of {place} are damaged: {}. Run again; if they still are, pass over them with `offtake offsets reset`",
            error.text
        ))),
        // librdkafka looks for its group's coordinator even in a client that only fetches.
        Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED => Ok(PollStatus::Flowing),
        Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED => {
            let topic = cursor.map_or("NAME", |cursor| &cursor.partition.topic);
            tracing::warn!("cannot read {place}: {}", crate::admin::denial("Read", "topic", topic));
            Ok(PollStatus::Changed)
        }
        // If the offset is out of range, the next session finds out whether this is a gap or another topic.
        _ => {
            tracing::warn!("cannot read {place}: {}", error.text);
            Ok(PollStatus::Changed)
        }
    }
}
