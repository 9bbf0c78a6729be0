//! PostgreSQL. Nothing outlives its transaction, not even a setting or a statement, so PgBouncer can sit in between.

pub(crate) mod binary;
mod blockers;
mod catalog;
mod closing;
mod conninfo;
mod copy;
mod details;
mod errors;
mod greenplum;
mod parameters;
mod safety;
mod session;
mod silence;
pub(crate) mod text;
mod tls;

pub use conninfo::check_postgres_url;
use offtake_core::FatalError;
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::{InferredType, Kind, Naming};

use self::closing::CREATION_LOCK;
use self::conninfo::ConnectionInfo;
use self::errors::Class;
use self::session::{Failed, Session};
use crate::database::{
    Answer, Database, Details, Dialect, Durability, Features, Function, Name, WriteError, create_if_missing, creating,
    quoted, run_guarded, users_fault,
};
use crate::table::{RowRef, Table, Wire};

pub struct Postgres {
    info: ConnectionInfo,
    /// What this pipeline's transactions are called in `pg_stat_activity`.
    application: String,
    session: Option<Session>,
    /// What `dialect` says. `None` leaves it to the server.
    forces_greenplum: Option<bool>,
    has_connected: bool,
    in_transaction: bool,
    /// Whether a lock has timed out since a wait was last explained.
    was_blocked: bool,
    /// The statements that go with the COMMIT.
    held_back: String,
}

fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Takes an advisory lock until the transaction ends.
fn awaiting(key: &str) -> String {
    // Taking a lock on a table is what makes a session notice tables that others have changed meanwhile.
    format!("SELECT pg_advisory_xact_lock({key}); SELECT 1 FROM pg_catalog.pg_tablespace WHERE false;")
}

impl Postgres {
    /// Connects on first use. What `url` leaves out comes from the `PG*` variables and the password file.
    pub fn new(url: &str, pipeline: &str) -> Result<Self, FatalError> {
        let info = ConnectionInfo::new(url, &|name| std::env::var(name).ok())
            .map_err(|why| FatalError::usage(format!("`sink.url`, with the PG* variables, {why}")))?;
        let application = format!("offtake {}", offtake_core::text::file_name(pipeline));
        Ok(Self {
            info,
            application,
            session: None,
            forces_greenplum: None,
            has_connected: false,
            in_transaction: false,
            was_blocked: false,
            held_back: String::new(),
        })
    }

    /// `None` asks the server.
    pub fn speaking_greenplum(self, forces_greenplum: Option<bool>) -> Self {
        Self { forces_greenplum, ..self }
    }

    fn is_greenplum(&self) -> bool {
        self.forces_greenplum.unwrap_or_else(|| self.session.as_ref().is_some_and(|session| session.is_greenplum))
    }

    fn is_distributed(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.is_distributed)
    }

    pub fn database_name(&self) -> &str {
        &self.info.database
    }

    /// The server and database, without any secret.
    pub fn address(&self) -> String {
        self.info.to_string()
    }

    fn session(&mut self) -> Outcome<&mut Session> {
        match &mut self.session {
            Some(session) => Ok(session),
            empty => {
                let session = Session::connect(&self.info, &self.application)
                    .map_err(|error| error.into_trouble(&self.info, self.has_connected))?;
                self.has_connected = true;
                Ok(empty.insert(session))
            }
        }
    }

    fn version(&self) -> u32 {
        self.session.as_ref().map_or(0, |session| session.version)
    }

    /// Runs `opening`, which gives no rows, and then `sql`. It notes on the way which backend has the transaction.
    fn open_transaction(&mut self, opening: &str, sql: &str) -> Outcome<Answer> {
        self.in_transaction = true;
        self.held_back.clear();
        let mut answer = self.run(&format!("{opening} SELECT pg_backend_pid(); {sql}"))?;
        let rest = answer.split_off(answer.len().min(1));
        self.session()?.note_backend(&answer.concat().concat());
        Ok(rest)
    }

    /// Drops the connection, which rolls back, and leaves no doubt about the state of the protocol.
    fn give_up(&mut self, failed: &Failed) -> String {
        // Greenplum keeps the temporary schema of a session that ends inside a transaction.
        let has_answered = matches!(failed, Failed::Error(error) if error.as_db_error().is_some());
        if let Some(session) = self.session.as_ref().filter(|session| session.is_distributed && has_answered) {
            let _ = session.query("ROLLBACK");
        }
        (self.session, self.in_transaction) = (None, false);
        let why = match failed {
            Failed::Error(error) => {
                self.was_blocked |= errors::is_lock_timeout(error);
                errors::describe(error)
            }
            Failed::Silent => "the connection does not answer, though a new one does; it is replaced".to_owned(),
        };
        format!("PostgreSQL at {}: {why}", self.info)
    }

    /// Gives up, with `otherwise` for an error that may pass.
    fn connector_error(&mut self, failed: &Failed, otherwise: fn(String) -> ConnectorError) -> ConnectorError {
        let why = self.give_up(failed);
        if failed.class() != Class::Lacking {
            return otherwise(why);
        }
        FatalError::usage(format!(
            "{why}. The server lacks this feature, so waiting would not help. Change the SQL or the table that needs it, \
             or a `dialect` that does not suit the server"
        ))
        .into()
    }

    /// For a statement that writes rows.
    fn refusal(&mut self, failed: &Failed, otherwise: fn(String) -> ConnectorError) -> WriteError {
        if let Failed::Error(error) = failed
            && let Some(refused) = errors::as_data_error(error)
        {
            return WriteError::Data(refused);
        }
        self.connector_error(
            failed,
            if failed.class() == Class::TimedOut { ConnectorError::TimedOut } else { otherwise },
        )
        .into()
    }

    fn create_in_steps(&mut self, name: &Name, definition: &str) -> Outcome<bool> {
        self.run(&awaiting(&CREATION_LOCK.to_string()))?;
        if let Some(schema) = &name.schema
            && self.run(&format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", literal(schema)))?.is_empty()
        {
            self.run(&format!("CREATE SCHEMA {}", quoted(schema)))?;
        }
        create_if_missing(self, name, definition)
    }

    fn query_users_sql(&mut self, what: &str, sql: &str) -> Outcome<Answer> {
        self.session()?.query(sql).map_err(|failed| {
            let why = self.give_up(&failed);
            match (failed.class(), &failed) {
                (Class::WrongStatement | Class::Lacking | Class::BadRecord, Failed::Error(error)) => {
                    users_fault(what, &errors::describe(error))
                }
                (Class::TimedOut, _) => ConnectorError::TimedOut(why),
                _ => ConnectorError::Retry(why),
            }
        })
    }
}

impl Database for Postgres {
    const DIALECT: Dialect = Dialect {
        naming: Naming { longest: 63, ignores_case: false },
        for_update: "FOR UPDATE",
        time_type: "timestamptz",
        now: "statement_timestamp()",
        end_of_lease: "statement_timestamp() + interval '15 seconds'",
        time_as_text: "to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.MS\"Z\"')",
        literal,
        column_type: |guess| match guess {
            InferredType::Unknown | InferredType::Text => "text",
            InferredType::Bool => "boolean",
            InferredType::Integer => "bigint",
            InferredType::Number => "numeric",
            InferredType::Date => "date",
            InferredType::Timestamp => "timestamptz",
            InferredType::Json => "jsonb",
            InferredType::Bytes => "bytea",
        },
        temporary_schema: "pg_temp",
        emptied_on_commit: "ON COMMIT DELETE ROWS",
        as_text: |value| format!("CAST({value} AS text)"),
        row_as_text: |columns| format!("CAST(ROW({}) AS text)", columns.join(", ")),
        row_digest: |columns| format!("md5(CAST(ROW({}) AS text))", columns.join(", ")),
        as_hex: |bytes| format!("'x' || encode({bytes}, 'hex')"),
        letter_millis: "CAST(extract(epoch FROM \"timestamp\") * 1000 AS bigint)",
    };

    fn begin(&mut self, sql: &str) -> Outcome<Answer> {
        let idle_limit =
            if self.session()?.version >= 906 { "SET LOCAL idle_in_transaction_session_timeout = '15s';" } else { "" };
        let application = literal(&self.application);
        self.open_transaction(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '2s'; SET LOCAL application_name = {application}; {idle_limit}"), sql)
    }

    fn begin_snapshot(&mut self) -> Outcome {
        let no_limit =
            if self.session()?.version >= 906 { "SET LOCAL idle_in_transaction_session_timeout = 0;" } else { "" };
        let settings = self.staging_settings();
        self.open_transaction(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {no_limit} {settings}"), "").map(drop)
    }

    fn checksum(&self, table: &Table, columns: &[usize]) -> Option<String> {
        // Some types have no hash, and that of a number ignores its scale.
        let hashable = |&index: &usize| match &table.columns[index] {
            column if table.wire == Wire::TextCopy || matches!(column.kind, Kind::Json | Kind::Decimal(None)) => {
                format!("CAST({} AS text)", quoted(&column.name))
            }
            column => quoted(&column.name),
        };
        let row = columns.iter().map(hashable).collect::<Vec<_>>().join(", ");
        (self.version() >= 1400).then(|| format!("sum(hash_record_extended(ROW({row}), 0))"))
    }

    fn run(&mut self, sql: &str) -> Outcome<Answer> {
        self.session()?.query(sql).map_err(|error| self.connector_error(&error, ConnectorError::Retry))
    }

    fn execute(&mut self, sql: &str) -> Result<Answer, WriteError> {
        self.session()?.query(sql).map_err(|error| self.refusal(&error, ConnectorError::Retry))
    }

    fn run_users_sql(&mut self, what: &str, sql: &str) -> Outcome {
        self.query_users_sql(what, sql).map(drop)
    }

    fn run_after_batch(&mut self, what: &str, sql: &str) -> Outcome {
        if self.is_greenplum() {
            self.run_users_sql(what, &closing::confined(sql))
        } else {
            run_guarded(self, what, sql)
        }
    }

    fn change_shared(&mut self, sql: &str) -> Outcome {
        if !self.is_greenplum() {
            return self.run(sql).map(drop);
        }
        self.held_back.extend([sql, ";"]);
        Ok(())
    }

    fn expect_at_commit(&mut self, table: &Name, rows: &str, count: usize) {
        self.held_back += &closing::expectation(table, rows, count);
    }

    fn turn(&self, subject: &str) -> String {
        awaiting(&format!("{}, {}", CREATION_LOCK as i32, crc32c::crc32c(subject.as_bytes()) >> 1))
    }

    fn functions(&mut self, names: &[String]) -> Outcome<Vec<Function>> {
        details::functions(self, names)
    }

    fn features(&self) -> Features {
        Features {
            has_on_conflict: !self.is_greenplum(),
            has_distinct_on: true,
            locks_whole_tables: self.is_greenplum(),
            is_distributed: self.is_distributed(),
            overrates_small_tables: !self.is_greenplum(),
            fence: "OFFSET 0",
            truncate: "TRUNCATE",
        }
    }

    fn staging_settings(&self) -> String {
        // A batch is sorted in memory, and is too small to repay compiling its statements.
        let memory = if self.is_greenplum() { "" } else { "SET LOCAL work_mem = '64MB';" };
        let compiling = if self.version() >= 1100 && !self.is_greenplum() { "SET LOCAL jit = off;" } else { "" };
        format!("SET LOCAL timezone = 'UTC'; SET LOCAL client_min_messages = warning; {memory}{compiling}")
    }

    fn details(&mut self, table: &Table) -> Outcome<Details> {
        details::read(self, table)
    }

    fn commit(&mut self) -> Result<(), WriteError> {
        let mut statements = std::mem::take(&mut self.held_back);
        if !statements.is_empty() {
            // Deferred triggers run before any lock is taken. ORCA would take longer to plan these than they take to run.
            let planner = if self.is_distributed() { "SET LOCAL optimizer = off;" } else { "" };
            statements.insert_str(0, &format!("SET CONSTRAINTS ALL IMMEDIATE; {planner}"));
        }
        let Err(failed) = self.session()?.query(&(statements + "COMMIT")) else {
            self.in_transaction = false;
            return Ok(());
        };
        let error = match &failed {
            Failed::Error(error) if error.code().is_some_and(|code| code.code() == closing::UNEXPECTED) => {
                ConnectorError::Fenced.into()
            }
            Failed::Error(error) if errors::is_lock_timeout(error) => self.refusal(&failed, ConnectorError::Retry),
            _ => self.refusal(&failed, ConnectorError::OutcomeUnknown),
        };
        self.rollback();
        Err(error)
    }

    fn rollback(&mut self) {
        if std::mem::take(&mut self.in_transaction) {
            let _ = self.run("ROLLBACK");
        }
    }

    fn create(&mut self, name: &Name, definition: &str) -> Outcome<bool> {
        self.transact(|database| {
            if !database.shape(name)?.is_empty() {
                Ok(false)
            } else if database.is_greenplum() {
                let statements = closing::creation(name, definition) + "COMMIT; BEGIN";
                let answer = database.query_users_sql(&creating(name), &statements)?;
                Ok(answer.last().is_some_and(|row| row == &["t"]))
            } else {
                database.create_in_steps(name, definition)
            }
        })
    }

    fn own_schema(&mut self, pipeline: &str, target_schema: Option<&str>) -> Outcome<Option<String>> {
        catalog::own_schema(self, pipeline, target_schema)
    }

    fn shape_query(&self, name: &Name) -> String {
        catalog::shape_query(name, self.version())
    }

    fn table(&mut self, name: &Name, shape: Answer) -> Outcome<Table> {
        catalog::table(self, name, shape)
    }

    fn insert(&mut self, table: &Table, rows: &[RowRef<'_>]) -> Result<(), WriteError> {
        if table.wire == Wire::TextCopy && !rows.is_empty() {
            // For the times that PostgreSQL reads itself, as in a range.
            self.run("SET LOCAL timezone = 'UTC'")?;
        }
        self.session()?.copy(table, rows).map_err(|error| self.refusal(&error, ConnectorError::Retry))
    }

    fn check_sequences(&mut self, name: &Name) -> Outcome {
        safety::check_sequences(self, name)
    }

    fn gpss_history_tables(&mut self) -> Outcome<Vec<Name>> {
        let answer = self.run(
            "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relname ~ '^gpkafka_' AND relkind IN ('r', 'p') ORDER BY 1, 2",
        )?;
        Ok(answer.iter().map(|row| Name { schema: Some(row[0].clone()), table: row[1].clone() }).collect())
    }

    fn begin_trials(&mut self, table: &Table, is_staged: bool) -> Outcome {
        self.run("SET CONSTRAINTS ALL IMMEDIATE")?;
        // Staged rows reach tables that COPY does not, as under row-level security.
        if is_staged {
            return Ok(());
        }
        self.session()?.copy_nothing(table).map_err(|error| self.connector_error(&error, ConnectorError::Retry))
    }

    fn trial(
        &mut self,
        _table: &Table,
        work: impl FnOnce(&mut Self) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        self.run("SAVEPOINT trial")?;
        let done = work(self);
        match &done {
            Ok(()) => drop(self.run("RELEASE trial")?),
            Err(WriteError::Data(_)) => drop(self.run("ROLLBACK TO trial; RELEASE trial")?),
            Err(WriteError::Other(_)) => {}
        }
        done
    }

    fn explain(&mut self, why: String, tables: &[Name]) -> String {
        let blocker =
            std::mem::take(&mut self.was_blocked).then(|| blockers::clear_or_name(self, tables).ok().flatten());
        blocker.flatten().map_or(why, |blocker| format!("PostgreSQL at {}: {blocker}", self.info))
    }

    fn may_insert(&mut self, name: &Name) -> Outcome<bool> {
        Ok(self.run(&format!("SELECT has_any_column_privilege({}, 'INSERT')", literal(&name.sql())))? == [["t"]])
    }

    fn instance_name(&mut self) -> Outcome<String> {
        let query = "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database()";
        self.transact(|database| Ok(database.run(query)?.concat().join(" ")))
    }

    fn may_create(&mut self, name: &Name) -> Outcome<bool> {
        let schema = literal(name.schema.as_deref().unwrap_or("public"));
        let denied =
            format!("SELECT 1 FROM pg_namespace WHERE nspname = {schema} AND NOT has_schema_privilege(oid, 'CREATE')");
        Ok(self.run(&denied)?.is_empty())
    }

    fn is_known_to_be_empty(&mut self, name: &Name) -> Outcome<bool> {
        safety::is_known_to_be_empty(self, name)
    }

    fn durability(&mut self, name: &Name) -> Outcome<Durability> {
        safety::durability(self, name)
    }

    fn allow_deletes_when_published(&mut self, name: &Name) -> Outcome {
        safety::allow_deletes_when_published(self, name)
    }

    fn drop_leftovers(&mut self) {
        // What fails here is tried at the next start.
        let _ = greenplum::drop_orphaned_schemas(self);
    }

    fn holds_all_of_unicode(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.is_utf8)
    }
}
