//! One pipeline into either database, for tests that expect the same of both.

use offtake_testkit::Exit;

use crate::scene::{POSTGRES, SQLITE, Scene};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Postgres,
    Greenplum,
    Sqlite,
}

pub const DIALECTS: [Dialect; 3] = [Dialect::Postgres, Dialect::Greenplum, Dialect::Sqlite];

pub struct Mirror {
    pub scene: Scene<'static>,
    pub dialect: Dialect,
}

impl Mirror {
    /// `keys` are added to the sink's.
    pub fn new(dialect: Dialect, definition: &str, keys: &str) -> Self {
        let mirror = Self {
            scene: Scene::new(1),
            dialect,
        };
        mirror.sql(definition);
        mirror.pipeline(keys, "");
        mirror
    }

    pub fn pipeline(&self, keys: &str, rest: &str) {
        let sink = match self.dialect {
            Dialect::Postgres => POSTGRES.to_owned(),
            Dialect::Greenplum => format!("{POSTGRES}, dialect: greenplum"),
            Dialect::Sqlite => SQLITE.to_owned(),
        };
        let sink = if keys.contains("tables:") {
            sink.replace(", table: t", "")
        } else {
            sink
        };
        self.scene.pipeline("", &format!("{sink}, {keys}"), rest);
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        if self.dialect == Dialect::Sqlite {
            self.scene.sqlite(sql)
        } else {
            self.scene.sql(sql)
        }
    }

    /// Each record is its value, `KEY => VALUE`, or `KEY =>` for a tombstone.
    pub fn send<R: AsRef<str>>(&self, records: impl IntoIterator<Item = R>) {
        for record in records {
            let record = record.as_ref();
            let (key, value) = record
                .split_once(" =>")
                .map_or((None, record), |(key, value)| (Some(key), value.trim()));
            let value = Some(value.as_bytes()).filter(|value| !value.is_empty());
            self.scene.producer.send_whole(
                &self.scene.topic,
                0,
                key.map(str::as_bytes),
                value,
                None,
            );
        }
        self.scene.producer.flush();
    }

    #[track_caller]
    pub fn load<R: AsRef<str>>(&self, records: impl IntoIterator<Item = R>) -> Exit {
        self.send(records);
        self.scene.load()
    }

    #[track_caller]
    pub fn expect(&self, query: &str, rows: &[&str]) {
        assert_eq!(self.sql(query), rows, "{:?}: {query}", self.dialect);
    }

    /// Each column of PostgreSQL's table `t` with its type, and then its primary key.
    pub fn definition(&self) -> String {
        let columns = "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
                       WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum";
        let key = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'";
        self.sql(&format!("{columns}; {key}")).join(", ")
    }

    /// Each letter's offset, with some of its error.
    #[track_caller]
    pub fn expect_letters(&self, expected: &[(u32, &str)]) {
        let letters = self.sql("SELECT \"offset\", error FROM offtake_dead_letters ORDER BY 1");
        let agrees = |(letter, (offset, error)): (&String, &(u32, &str))| {
            letter.starts_with(&format!("{offset}|")) && letter.contains(error)
        };
        assert!(
            letters.len() == expected.len() && letters.iter().zip(expected).all(agrees),
            "{:?}: {letters:#?}",
            self.dialect
        );
    }
}
