//! A pipeline's dead letters, wherever they are: in the sink's table, or in a file or a topic, with
//! notes of which are settled.

use offtake_config::Plan;
use offtake_core::{DeadLetters, FatalError, Limits};
use offtake_engine::{ConnectorError, NoteStore, Outcome, WriteRequest};
use offtake_local::{Instance, NoteFile};
use offtake_sink::{DeadLetterTable, LetterPage, SettledLetters, StoredDeadLetter};

use super::discarded::{add_discarded, note_discarded};
use super::outside::OutsideLetters;
use crate::sinks;
use crate::stores::retry_briefly;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Count,
    Show,
    Discard,
    Replay,
}

pub(super) struct LetterStore<'a> {
    pub plan: &'a Plan,
    purpose: Purpose,
    /// The pipeline's name and its former ones, since letters in a file or a topic keep the name
    /// that they were written with.
    names: Vec<String>,
    /// Set if the pipeline's one sink is a database.
    table: Option<Box<dyn DeadLetterTable>>,
    /// Set once the letters of a file or a topic have been read.
    pub outside: Option<OutsideLetters>,
    pub settled: SettledLetters,
}

impl<'a> LetterStore<'a> {
    /// Reads no letter yet.
    pub fn open(plan: &'a Plan, purpose: Purpose) -> Result<Self, FatalError> {
        if plan.dead_letters.is_none() {
            return Err(FatalError::usage(
                "this pipeline keeps no dead letters. Give them a place as `dead_letters`",
            ));
        }
        let notes = NoteFile::new(&Instance::new(&plan.data_dir, &plan.name), false);
        let mut names = notes.read().former_names;
        names.push(plan.name.clone());
        Ok(Self {
            plan,
            purpose,
            names,
            table: sinks::dead_letter_table(plan)?,
            outside: None,
            settled: SettledLetters::default(),
        })
    }

    /// The error says why there can be no replay.
    pub fn table(&mut self) -> Result<&mut dyn DeadLetterTable, FatalError> {
        if let Some(table) = &mut self.table {
            return Ok(table.as_mut());
        }
        let why = match self.plan.sinks.all() {
            [sink] => format!(
                "the commit of this sink ({}) does not record which letters it holds",
                sink.factory.describe(&self.plan.name)
            ),
            _ => "several sinks have no one commit that could record the letters".to_owned(),
        };
        Err(FatalError::usage(format!(
            "letters can be replayed exactly once only into one PostgreSQL or SQLite sink: {why}, \
             so a kill could double them. Take their records from `offtake dead-letters show \
             --json`, send them to the source again with `offtake produce --json`, and `discard` them"
        )))
    }

    /// Those that have been neither replayed nor discarded, in the order of their records.
    pub fn waiting(&mut self) -> Result<Vec<StoredDeadLetter>, FatalError> {
        let (plan, names) = (self.plan, &self.names);
        let outside = match &plan.dead_letters {
            Some(DeadLetters::File(path)) => OutsideLetters::in_file(plan, names, path)?,
            Some(DeadLetters::Topic(topic)) => {
                let needs_records = matches!(self.purpose, Purpose::Show | Purpose::Replay);
                OutsideLetters::in_topic(plan, names, topic, needs_records)?
            }
            _ => return retry_briefly(|| self.table()?.list()),
        };
        if outside.entries().next().is_some() {
            self.read_settled()?;
        }
        let letters = self.outside.insert(outside).entries();
        let waiting = letters.filter(|entry| !self.settled.has(&entry.letter));
        Ok(waiting.map(|entry| entry.letter.clone()).collect())
    }

    fn read_settled(&mut self) -> Result<(), FatalError> {
        if let Some(table) = &mut self.table {
            match retry_briefly(|| table.settled(&self.names)) {
                Ok(settled) => self.settled = settled,
                // The letters are worth a look most when the database is in trouble.
                Err(error) if matches!(self.purpose, Purpose::Count | Purpose::Show) => {
                    tracing::warn!("letters that were replayed or discarded count too: {error}")
                }
                Err(error) => return Err(error),
            }
        }
        add_discarded(self.plan, &self.names, &mut self.settled)
    }

    fn unsettled(&self, letters: &[StoredDeadLetter]) -> Vec<StoredDeadLetter> {
        let letters = letters.iter().filter(|letter| !self.settled.has(letter));
        letters.cloned().collect()
    }

    /// Those of a page's letters that still wait, with their records.
    pub fn read_page(&mut self, page: &[StoredDeadLetter]) -> Outcome<LetterPage> {
        match &self.outside {
            Some(outside) => Ok(outside.read_page(self.unsettled(page))?),
            None => self.table()?.read_page(page),
        }
    }

    /// Returns those of `letters` that no other command has settled first.
    pub fn discard(
        &mut self,
        letters: Vec<StoredDeadLetter>,
    ) -> Result<Vec<StoredDeadLetter>, FatalError> {
        if self.table.is_none() && !letters.is_empty() {
            note_discarded(self.plan, &letters)?;
            return Ok(letters);
        }
        let mut discarded = Vec::new();
        for page in pages(&letters, &self.plan.limits) {
            discarded.extend(self.until_unfenced(|store| store.discard_page(page))?);
        }
        Ok(discarded)
    }

    fn discard_page(&mut self, page: &[StoredDeadLetter]) -> Outcome<Vec<StoredDeadLetter>> {
        if self.outside.is_some() {
            let letters = self.unsettled(page);
            self.settle(&letters, None)?;
            return Ok(letters);
        }
        let letters = self.read_page(page)?.letters;
        self.table()?.discard_page()?;
        Ok(letters)
    }

    /// As [`DeadLetterTable::settle`].
    pub fn settle(
        &mut self,
        page: &[StoredDeadLetter],
        rows: Option<&WriteRequest<'_>>,
    ) -> Outcome {
        let names = self.names.clone();
        self.table()?.settle(&names, page, rows)
    }

    /// Tries again if the table has changed, or another command has been at the same letters.
    pub fn until_unfenced<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Outcome<T>,
    ) -> Result<T, FatalError> {
        loop {
            match work(self) {
                Err(ConnectorError::Fenced) if self.outside.is_some() => self.read_settled()?,
                Err(ConnectorError::Fenced | ConnectorError::SchemaChanged) => {}
                done => return Ok(done?),
            }
        }
    }
}

/// Each is a batch of one partition, and none is empty.
pub(super) fn pages<'l>(
    letters: &'l [StoredDeadLetter],
    limits: &Limits,
) -> Vec<&'l [StoredDeadLetter]> {
    let (mut records, mut bytes) = (1, 0);
    let is_same_page = |one: &StoredDeadLetter, next: &StoredDeadLetter| {
        (records, bytes) = (records + 1, bytes + one.bytes);
        let has_room = records <= limits.batch_records && bytes < limits.batch_bytes;
        let is_same = one.partition == next.partition && (has_room || one.offset == next.offset);
        if !is_same {
            (records, bytes) = (1, 0);
        }
        is_same
    };
    letters.chunk_by(is_same_page).collect()
}
