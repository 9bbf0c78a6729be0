//! A table sink's dead letters: listing them, and landing them after all.

use std::ops::RangeInclusive;

use offtake_core::{Batch, FatalError, Partition, Position, Positions};
use offtake_engine::{ConnectorError, DryRun, Encoder, Outcome, WriteRequest};
use offtake_sink::{DeadLetterTable, RowChange, StoredDeadLetter};

use crate::database::Database;
use crate::dead_letters::{self, LetterRange};
use crate::settings::Mode;
use crate::sink::TableSink;

pub struct Replay<D> {
    sink: TableSink<D>,
    /// The one that was read last.
    page: Option<LetterRange>,
}

impl<D> Replay<D> {
    pub fn new(mut sink: TableSink<D>) -> Self {
        sink.is_replaying = true;
        Self { sink, page: None }
    }
}

impl<D: Database> DeadLetterTable for Replay<D> {
    fn list(&mut self) -> Outcome<Vec<StoredDeadLetter>> {
        if self.sink.database.exists() {
            self.sink.with_letters(dead_letters::list)
        } else {
            Ok(Vec::new())
        }
    }

    fn adopt(&mut self, former: &str) -> Outcome {
        self.sink.adopt_letters(former)
    }

    fn check_replay_is_safe(&self) -> Result<(), FatalError> {
        let mut targets = self.sink.settings.targets.iter();
        match targets
            .find(|target| target.changes.mode != Mode::Insert && target.changes.version.is_none())
        {
            Some(target) => Err(FatalError::usage(format!(
                "a letter may be older than its row in table {}, and without `version` nothing \
                 tells. Set `version`, or pass `--overwrite`, after `--dry-run` has shown what that \
                 would change",
                target.name
            ))),
            None => Ok(()),
        }
    }

    fn encoder(
        &mut self,
        partition: &Partition,
        needs_versions: bool,
    ) -> Outcome<Box<dyn Encoder>> {
        let positions = Positions::from([(partition.clone(), Position::at(0))]);
        Ok(Box::new(
            self.sink.make_encoder(&positions, needs_versions)?,
        ))
    }

    fn read_page(&mut self, partition: &Partition, offsets: RangeInclusive<i64>) -> Outcome<Batch> {
        let range = offsets.into_inner();
        let (page, batch) = self.sink.with_letters(|database, name, pipeline| {
            LetterRange::read(database, name, pipeline, partition, range)
        })?;
        self.page = Some(page);
        Ok(batch)
    }

    fn try_page(
        &mut self,
        partition: &Partition,
        records: &mut DryRun,
        needs_versions: bool,
    ) -> Outcome<Vec<RowChange>> {
        self.sink.try_records(partition, records, needs_versions)
    }

    fn commit_page(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let page = self.page.as_ref().ok_or(ConnectorError::Fenced)?;
        let request = request.downcast()?;
        self.sink.write_rows(&request, Some(page))?;
        self.sink.commit_rows(&request, Some(page))
    }
}
