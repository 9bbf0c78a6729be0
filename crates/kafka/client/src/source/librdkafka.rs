//! Reading with librdkafka, whose fetcher is replaced whenever it hangs, stalls or needs another
//! size.

use std::time::Duration;

use offtake_core::text::counted;
use offtake_core::{Batch, FatalError, Positions};
use offtake_engine::{PollLimit, PollStatus};

use super::{KafkaSource, MetadataCheck};
use crate::fetch_size::MESSAGE_OVERHEAD;
use crate::properties::{self, FetchLimits};
use crate::reader::{FillResult, PartitionReader};

/// While Kafka does not say whether what was fetched is of the same topic.
const PAUSE_IN_OUTAGE: Duration = Duration::from_millis(250);

impl KafkaSource {
    pub(super) fn start_librdkafka(&mut self, positions: &Positions) -> Result<(), FatalError> {
        let starts = positions
            .iter()
            .map(|(partition, position)| (partition, position, self.end_of(partition)));
        self.reader = Some(PartitionReader::new(starts));
        self.needs_new_fetcher = false;
        self.connect()
    }

    pub(super) fn read_with_librdkafka(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        if self.needs_new_fetcher {
            self.needs_new_fetcher = false;
            self.connect()?;
        }
        let poll_status = self.fill(batch, limit, wait)?;
        if self.is_report_due(poll_status)
            && let Some(unread) = self.with_reader(|reader| reader.unread())
        {
            self.report_unread(unread);
        }
        let Some(reader) = &self.reader else {
            return Ok(PollStatus::Changed);
        };
        if poll_status == PollStatus::Flowing && self.settings.fetch_bytes.is_none() {
            let has_new_size = self.fetch_size.adapt(reader.totals());
            if has_new_size {
                self.connect()?;
            }
        }
        Ok(poll_status)
    }

    fn connect(&mut self) -> Result<(), FatalError> {
        let queue_bytes = self.limits.source_bytes() / 2;
        let limits = FetchLimits {
            queue_bytes,
            queue_records: (queue_bytes / MESSAGE_OVERHEAD)
                .min(self.limits.buffer_records.unwrap_or(usize::MAX)),
            fetch_bytes: self.settings.fetch_bytes.unwrap_or(self.fetch_size.bytes),
        };
        tracing::debug!(
            "fetching up to {} at a time",
            counted(limits.fetch_bytes as u64, "byte")
        );
        self.fetch_size.restart();
        let config = properties::for_fetching(&self.settings, &self.pipeline, &limits);
        match &mut self.reader {
            Some(reader) => reader.connect(&config),
            None => Ok(()),
        }
    }

    /// A broker that goes away while librdkafka checks a log for truncation can deadlock it. The
    /// reader is then lost with all that `work` holds, and the next session reads that again.
    fn with_reader<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut PartitionReader) -> T + Send + 'static,
    ) -> Option<T> {
        let mut reader = self.reader.take()?;
        let done = self.watchdog.run(move || (work(&mut reader), reader));
        if done.is_none() {
            tracing::warn!("the Kafka client hangs; going on with a new one");
        }
        let (result, reader) = done?;
        self.reader = Some(reader);
        Some(result)
    }

    fn fill(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        mut wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        loop {
            let mut lent = std::mem::take(batch);
            let until_end = self.until_end;
            let filled = self
                .with_reader(move |reader| (reader.fill(&mut lent, limit, wait, until_end), lent));
            let Some((progress, lent)) = filled else {
                return Ok(PollStatus::Changed);
            };
            *batch = lent;
            wait = Duration::ZERO;
            match progress? {
                FillResult::Read(poll_status) => {
                    self.had_fetch_error = poll_status == PollStatus::Changed;
                    return Ok(poll_status);
                }
                FillResult::MetadataRefreshed { responses } => match self.refresh_metadata()? {
                    MetadataCheck::Unchanged => {
                        if let Some(reader) = &mut self.reader {
                            reader.confirm_metadata(responses);
                        }
                    }
                    MetadataCheck::Changed => return Ok(PollStatus::Changed),
                    MetadataCheck::Unavailable => {
                        self.stop.sleep(PAUSE_IN_OUTAGE);
                        return Ok(PollStatus::Flowing);
                    }
                },
            }
        }
    }

    pub(super) fn replace_stalled_fetcher(&mut self) -> Result<(), FatalError> {
        let Some(reader) = &mut self.reader else {
            return Ok(());
        };
        let is_stalled = reader.check_for_stall();
        if is_stalled {
            tracing::warn!("Kafka answers, but not this client's fetches; going on with a new one");
            self.connect()?;
        }
        Ok(())
    }
}
