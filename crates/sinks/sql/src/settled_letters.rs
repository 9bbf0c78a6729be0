//! `offtake_settled_letters`: a row for each dead letter in a file or a topic that has been replayed
//! or discarded. Neither of those can lose a letter in the transaction that lands it.

use offtake_core::{FatalError, Partition};
use offtake_engine::{ConnectorError, Outcome};
use offtake_sink::{SettledLetters, StoredDeadLetter};

use crate::database::{Database, number};
use crate::name::Name;
use crate::positions::PositionTable;

pub const TABLE: &str = "offtake_settled_letters";
const FORMAT_VERSION: i64 = 1;
const KEY: &str = "pipeline, topic, \"partition\", \"offset\", checksum, failed_at_ms";

/// One pipeline's rows.
pub struct SettledTable {
    name: Name,
    pipeline: String,
    /// Chooses the rows of its present and former names.
    condition: String,
}

impl SettledTable {
    pub fn beside<D: Database>(positions: &PositionTable, names: &[String]) -> Self {
        let names: Vec<_> = names.iter().map(|it| (D::DIALECT.literal)(it)).collect();
        Self {
            name: Name {
                schema: positions.positions.schema.clone(),
                table: TABLE.into(),
            },
            pipeline: positions.pipeline().to_owned(),
            condition: format!("pipeline IN ({})", names.join(", ")),
        }
    }

    pub fn create<D: Database>(&self, database: &mut D) -> Outcome {
        let definition = format!(
            "CREATE TABLE {} (
               pipeline text NOT NULL, topic text NOT NULL, \"partition\" integer NOT NULL,
               \"offset\" bigint NOT NULL, checksum bigint NOT NULL, failed_at_ms bigint NOT NULL,
               outcome text NOT NULL, at {} NOT NULL, format_version integer NOT NULL,
               PRIMARY KEY ({KEY})) {}",
            self.name.sql(),
            D::DIALECT.time_type,
            database.ddl().placement("", KEY)
        );
        database.create(&self.name, &definition).map(drop)
    }

    /// Within the caller's transaction.
    pub fn read(&self, database: &mut impl Database) -> Outcome<SettledLetters> {
        if database.signature(&self.name)?.is_empty() {
            return Ok(SettledLetters::default());
        }
        self.select(database, "")
    }

    /// `narrowing` follows the query's condition.
    fn select(&self, database: &mut impl Database, narrowing: &str) -> Outcome<SettledLetters> {
        let Self {
            name, condition, ..
        } = self;
        let answer = database.run(&format!(
            "SELECT {KEY}, format_version FROM {} WHERE {condition}{narrowing}",
            name.sql()
        ))?;
        let mut settled = SettledLetters::default();
        for row in answer {
            let [_, topic, partition, offset, checksum, failed_at, version] = &row[..] else {
                return Err(crate::dead_letters::damaged(name));
            };
            if number::<i64>(version)? > FORMAT_VERSION {
                return Err(FatalError::failed(format!(
                    "table {name} has format version {version}, from a later release of Offtake. \
                     Use that release"
                ))
                .into());
            }
            let partition = Partition::new(topic, number(partition)?);
            let letter = (partition, number(offset)?, number(checksum)?);
            settled.insert(letter, number(failed_at)?);
        }
        Ok(settled)
    }

    /// Within the transaction that lands the letters. Whoever adds one is the only one to land it.
    pub fn add<D: Database>(
        &self,
        database: &mut D,
        page: &[StoredDeadLetter],
        outcome: &str,
    ) -> Outcome {
        let (Some(first), Some(last)) = (page.first(), page.last()) else {
            return Ok(());
        };
        // The key alone would do, but with an error in place of an answer.
        let turn = database.turn(&format!("{} {}", self.name.sql(), self.pipeline));
        if !turn.is_empty() {
            database.run(&turn)?;
        }
        let [pipeline, topic, outcome] =
            [&self.pipeline, &first.partition.topic, outcome].map(D::DIALECT.literal);
        let (partition, now) = (first.partition.number, D::DIALECT.now);
        let settled = self.select(
            database,
            &format!(
                " AND topic = {topic} AND \"partition\" = {partition} AND \"offset\" BETWEEN {} \
                 AND {}",
                first.offset, last.offset
            ),
        )?;
        if page.iter().any(|letter| settled.has(letter)) {
            return Err(ConnectorError::Fenced);
        }
        let row = |letter: &StoredDeadLetter| {
            format!(
                "({pipeline}, {topic}, {partition}, {}, {}, {}, {outcome}, {now}, {FORMAT_VERSION})",
                letter.offset,
                letter.checksum,
                letter.failed_at_ms.unwrap_or(0)
            )
        };
        database.change_shared(&format!(
            "INSERT INTO {} ({KEY}, outcome, at, format_version) VALUES {}",
            self.name.sql(),
            page.iter().map(row).collect::<Vec<_>>().join(", ")
        ))
    }
}
