//! A table sink's dead letters: listing them, and landing them after all.

use offtake_core::{FatalError, Partition, Position, Positions};
use offtake_engine::{ConnectorError, DryRun, Encoder, Outcome, PositionStore, WriteRequest};
use offtake_sink::{
    Committed, DeadLetterTable, LetterPage, RowChange, SettledLetters, StoredDeadLetter,
};

use crate::database::Database;
use crate::dead_letters::{self, LetterRange};
use crate::settings::Mode;
use crate::settled_letters::SettledTable;
use crate::sink::TableSink;
use crate::writing::Replayed;

/// More lines than a pipeline's history keeps.
const WHOLE_HISTORY: usize = 1_000_000;

pub struct Replay<D> {
    sink: TableSink<D>,
    /// The one that was read last.
    page: Option<LetterRange>,
    /// As the pipeline file has it.
    rejects_lines: bool,
}

impl<D> Replay<D> {
    pub fn new(mut sink: TableSink<D>) -> Self {
        sink.is_replaying = true;
        let rejects_lines = sink.settings.rejects_lines;
        // Only a letter in the table can be cut down to its bad lines, so any other lands whole.
        sink.settings.rejects_lines &= sink.dead_letters.is_some();
        Self {
            sink,
            page: None,
            rejects_lines,
        }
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

    fn read_page(&mut self, page: &[StoredDeadLetter]) -> Outcome<LetterPage> {
        let (range, found) = self.sink.with_letters(|database, name, pipeline| {
            LetterRange::read(database, name, pipeline, page)
        })?;
        self.page = Some(range);
        Ok(found)
    }

    fn discard_page(&mut self) -> Outcome {
        let page = self.page.take().ok_or(ConnectorError::Fenced)?;
        self.sink
            .with_letters(|database, _, _| page.remove(database))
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
        self.sink.land(request, Replayed::FromTable(page))
    }

    fn settled(&mut self, names: &[String]) -> Outcome<SettledLetters> {
        self.sink
            .look(|positions, database| SettledTable::beside::<D>(positions, names).read(database))
    }

    fn settle(
        &mut self,
        names: &[String],
        page: &[StoredDeadLetter],
        rows: Option<&WriteRequest<'_>>,
    ) -> Outcome {
        let table = self.sink.with_positions(|positions, database| {
            let table = SettledTable::beside::<D>(positions, names);
            table.create(database).map(|()| table)
        })?;
        match rows {
            Some(rows) => self.sink.land(rows, Replayed::FromOutside(&table, page)),
            None => self.sink.with_positions(|_, database| {
                database.transact(|database| table.add(database, page, "discarded"))
            }),
        }
    }

    fn committed(&mut self) -> Outcome<Committed> {
        Ok(Committed {
            positions: self.sink.read(&[])?.positions,
            history: self.sink.history(WHOLE_HISTORY)?.unwrap_or_default(),
            has_partial_records: self.rejects_lines,
        })
    }
}
