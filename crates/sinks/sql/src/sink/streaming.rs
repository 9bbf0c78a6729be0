//! When the table sink begins a [`Stream`], and what it does when one fails.

use offtake_engine::{ConnectorError, Outcome, WriteRequest};

use super::TableSink;
use crate::database::{Database, WriteError};
use crate::encoder::{TablePlan, TableRows};
use crate::positions::PositionTable;
use crate::stream::{Stream, is_plain};

impl<D: Database> TableSink<D> {
    pub(super) fn may_stream(
        &self,
        plan: &TablePlan,
        request: &WriteRequest<'_, TableRows>,
    ) -> bool {
        request.more_follows
            && !request.ranges.is_empty()
            && self.stream_policy.allows_stream()
            && self.database.takes_streams()
            && self.settings.hooks.after_batch.is_empty()
            && self.stale_letters.is_empty()
            && request.parts.iter().all(|part| is_plain(plan, part.output))
    }

    pub(super) fn begin_stream(
        &mut self,
        plan: &TablePlan,
        request: &WriteRequest<'_, TableRows>,
    ) -> Outcome {
        // One stream may follow another for hours.
        self.with_positions(PositionTable::renew)?;
        let (policy, now) = (&self.stream_policy, self.clock.now());
        let begun = Stream::begin(&mut self.database, plan, self.adds_connections, policy, now);
        self.stream = Some(self.with_positions(|_, _| begun)?);
        match self.with_stream(|stream, _, database| stream.write(database, plan, request)) {
            // The engine still holds these records, so the bad ones can be found at once.
            Err(ConnectorError::Refused(_)) => self.write_rows(request, None),
            written => written,
        }
    }

    /// The stream is gone after an error. Which record was refused is not known.
    pub(super) fn with_stream(
        &mut self,
        work: impl FnOnce(&mut Stream<D>, &PositionTable, &mut D) -> Result<(), WriteError>,
    ) -> Outcome {
        let Some(mut stream) = self.stream.take() else {
            return Ok(());
        };
        let worked = self.with_positions(|position_table, database| {
            match work(&mut stream, position_table, database) {
                Ok(()) => Ok(stream),
                Err(WriteError::Data(error)) => Err(ConnectorError::Refused(error.message)),
                Err(WriteError::Other(error)) => Err(error),
            }
        });
        let stream = worked.inspect_err(|_| self.stream_policy.note_failure())?;
        self.stream.insert(stream).note_write(self.clock.now());
        Ok(())
    }
}
