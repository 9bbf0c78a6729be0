//! Reading with Offtake's own fetcher.

use std::time::Duration;

use offtake_core::{Batch, FatalError, Isolation, Partition, Positions};
use offtake_engine::{PollLimit, PollStatus};
use offtake_fetch::{Client, ErrorKind, Fetcher, PartitionStart, ReadCause, ReadError};

use super::KafkaSource;
use crate::acl::missing_acl;
use crate::ffi::{Code, Error};
use crate::read_error;

impl KafkaSource {
    pub(super) fn native_fetcher(&self, client: &Client, positions: &Positions) -> Fetcher {
        let starts: Vec<_> = positions
            .iter()
            .map(|(partition, position)| PartitionStart {
                partition: partition.clone(),
                topic_id: self.metadata.position(partition, 0).topic_id,
                offset: position.offset,
                leader_epoch: position.leader_epoch,
                end: self.end_of(partition),
            })
            .collect();
        Fetcher::new(
            client,
            &starts,
            self.settings.isolation == Isolation::ReadCommitted,
            // It holds them packed, so half of the source's share goes a long way.
            self.limits.source_bytes() / 2,
            self.settings.fetch_bytes,
        )
    }

    pub(super) fn read_natively(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        let is_finished = |fetcher: &Fetcher| self.until_end && fetcher.is_finished();
        let Some(fetcher) = &mut self.fetcher else {
            return Ok(PollStatus::Changed);
        };
        if !is_finished(fetcher)
            && let Err(error) = fetcher.read(batch, |batch| limit.is_filled_by(batch), wait)
        {
            return self.after_read_error(error);
        }
        let poll_status = if is_finished(fetcher) {
            PollStatus::Finished
        } else {
            PollStatus::Flowing
        };
        if !self.is_report_due(poll_status) {
            return Ok(poll_status);
        }
        self.report_native_progress()?;
        Ok(match self.cluster.lookup.native() {
            Some(_) => poll_status,
            None => PollStatus::Changed,
        })
    }

    fn report_native_progress(&mut self) -> Result<(), FatalError> {
        let Some(fetcher) = &self.fetcher else {
            return Ok(());
        };
        if fetcher.has_crashed() {
            return Err(FatalError::failed(
                "the fetcher crashed, which is a fault in Offtake. What was committed is safe",
            ));
        }
        let why = match fetcher.lasting_error() {
            Some((_, error)) if error.kind == ErrorKind::Unsupported => {
                let why = format!("the broker at {error}");
                return self.cluster.lookup.fall_back(&why);
            }
            lasting => lasting.map(|(partition, error)| describe(&partition, error.into())),
        };
        let unread = fetcher.unread();
        if why != self.fetch_error {
            match &why {
                Some(why) if self.outage.is_none() => tracing::warn!("waiting: {why}"),
                None if self.outage.is_none() => tracing::info!("every partition is read again"),
                _ => {}
            }
            self.fetch_error = why;
            self.report_error();
        }
        self.report_unread(unread);
        Ok(())
    }

    fn after_read_error(&mut self, error: ReadError) -> Result<PollStatus, FatalError> {
        let place = format!("{} at offset {}", error.partition, error.offset);
        let why = error.cause.to_string();
        match error.cause {
            ReadCause::Truncated { .. } | ReadCause::UnknownEpoch { .. } => {
                return Err(read_error::truncated(&place, &why));
            }
            ReadCause::Damaged(_) => return Err(read_error::damaged(&place, &why)),
            ReadCause::TooLarge { .. } => return Err(read_error::too_large(&place, &why)),
            ReadCause::OldFormat => self
                .cluster
                .lookup
                .fall_back(&format!("in {place}, {why}"))?,
            // The next session finds out whether this is a gap or another topic.
            ReadCause::OutOfRange | ReadCause::OtherTopic => {
                tracing::warn!("cannot read {place}: {why}");
                self.had_fetch_error = true;
            }
        }
        Ok(PollStatus::Changed)
    }
}

fn describe(partition: &Partition, error: Error) -> String {
    let why = match error.code {
        Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED => {
            missing_acl("Read", "topic", &partition.topic)
        }
        _ => error.text,
    };
    format!("cannot read {partition}: {why}")
}
