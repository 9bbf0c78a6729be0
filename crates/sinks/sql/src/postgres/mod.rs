//! PostgreSQL. Nothing outlives its transaction, not even a setting or a statement, so PgBouncer
//! can sit in between.

mod blockers;
mod catalog;
mod changes;
mod connection;
pub(crate) mod conninfo;
mod constraints;
mod copy;
mod defaults;
mod deferred;
mod details;
mod errors;
mod greenplum;
mod jdbc_url;
mod load;
mod parameters;
mod partitions;
mod pool;
mod positions;
mod safety;
mod session;
mod silence;
mod sql;
mod streaming;
mod tls;
mod tls_cache;
mod tls_on_demand;
mod types;
pub(crate) mod views;

use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::{Kind, Naming};

pub use self::connection::Postgres;
pub use self::conninfo::{check_postgres_url, with_login};
use self::deferred::CREATION_LOCK;
use self::session::{Failed, Session};
use self::sql::{awaiting, literal};
use crate::database::{
    ApplyChanges, Constraint, Database, Describe, Dialect, Durability, SingleNodeDdl, SqlFunction,
    TableDdl, WriteError, create_if_missing, creating, run_guarded,
};
use crate::name::{Name, quoted};
use crate::table::{Answer, RowEncoding, Table, TableDetails, UniqueKey};

impl Postgres {
    fn create_in_steps(&mut self, name: &Name, definition: &str) -> Outcome<bool> {
        let lock = awaiting(&CREATION_LOCK.to_string());
        let schema = literal(name.schema.as_deref().unwrap_or_default());
        let found = self.run(&format!(
            "{lock}; SELECT 'found' FROM pg_namespace WHERE nspname = {schema}"
        ))?;
        if let Some(schema) = &name.schema
            && found.last().is_none_or(|row| row != &["found"])
        {
            self.run(&format!("CREATE SCHEMA {}", quoted(schema)))?;
        }
        create_if_missing(self, name, definition)
    }
}

impl Database for Postgres {
    const DIALECT: Dialect = Dialect {
        naming: Naming {
            longest: 63,
            ignores_case: false,
            reserved: &[
                ("tableoid", "tableoid_"),
                ("xmin", "xmin_"),
                ("cmin", "cmin_"),
                ("xmax", "xmax_"),
                ("cmax", "cmax_"),
                ("ctid", "ctid_"),
                ("gp_segment_id", "gp_segment_id_"),
            ],
        },
        bulk_load: "COPY",
        time_type: "timestamptz",
        now: "statement_timestamp()",
        end_of_lease: "statement_timestamp() + interval '15 seconds'",
        time_as_text: "to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.MS\"Z\"')",
        literal,
        column_type: types::column_type,
        temporary_schema: "pg_temp",
        emptied_on_commit: "ON COMMIT DELETE ROWS",
        as_text: |value| format!("CAST({value} AS text)"),
        row_as_text: |columns| format!("CAST(ROW({}) AS text)", columns.join(", ")),
        row_digest: |columns| format!("md5(CAST(ROW({}) AS text))", columns.join(", ")),
        as_hex: |bytes| format!("'x' || encode({bytes}, 'hex')"),
        as_millis: |time| format!("CAST(extract(epoch FROM {time}) * 1000 AS bigint)"),
    };

    fn begin(&mut self, sql: &str) -> Outcome<Answer> {
        let idle_limit = if self.session()?.server.version >= 906 {
            "SET LOCAL idle_in_transaction_session_timeout = '15s';"
        } else {
            ""
        };
        let role = if self.has_replica_role {
            "SET LOCAL session_replication_role = replica;"
        } else {
            ""
        };
        let application = literal(&self.application);
        self.open_transaction(
            &format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '2s'; SET LOCAL \
                 application_name = {application}; {idle_limit}{role}"
            ),
            sql,
        )
    }

    fn begin_snapshot(&mut self) -> Outcome {
        let no_limit = if self.session()?.server.version >= 906 {
            "SET LOCAL idle_in_transaction_session_timeout = 0;"
        } else {
            ""
        };
        let settings = self.staging_settings();
        self.open_transaction(
            &format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {no_limit} {settings}"),
            "",
        )?;
        self.begun_session().map(drop)
    }

    fn checksum(&self, table: &Table, columns: &[usize]) -> Option<String> {
        // Some types have no hash, and that of a number ignores its scale.
        let hashable = |&index: &usize| match &table.columns[index] {
            column
                if table.encoding == RowEncoding::TextCopy
                    || matches!(column.kind, Kind::Json | Kind::Decimal(None)) =>
            {
                format!("CAST({} AS text)", quoted(&column.name))
            }
            column => quoted(&column.name),
        };
        let row = columns.iter().map(hashable).collect::<Vec<_>>().join(", ");
        (self.version() >= 1400).then(|| format!("sum(hash_record_extended(ROW({row}), 0))"))
    }

    fn run(&mut self, sql: &str) -> Outcome<Answer> {
        self.query(sql)
    }

    fn execute(&mut self, sql: &str) -> Result<Answer, WriteError> {
        self.begun_session()?
            .query(sql)
            .map_err(|error| self.write_error(&error, ConnectorError::Retry))
    }

    fn count(&mut self, statements: &[String]) -> Result<Vec<u64>, WriteError> {
        self.begun_session()?
            .count(&statements.join(";"))
            .map_err(|error| self.write_error(&error, ConnectorError::Retry))
    }

    fn run_users_sql(&mut self, what: &str, sql: &str) -> Outcome {
        self.query_users_sql(what, sql).map(drop)
    }

    fn run_after_batch(&mut self, what: &str, sql: &str) -> Outcome {
        if self.is_greenplum() {
            self.run_users_sql(what, &deferred::confined(sql))
        } else {
            run_guarded(self, what, sql)
        }
    }

    fn change_shared(&mut self, sql: &str) -> Outcome {
        if !self.is_greenplum() {
            return self.run(sql).map(drop);
        }
        self.deferred.extend([sql, ";"]);
        Ok(())
    }

    fn turn(&self, subject: &str) -> String {
        awaiting(&format!(
            "{}, {}",
            CREATION_LOCK as i32,
            crc32c::crc32c(subject.as_bytes()) >> 1
        ))
    }

    fn ddl(&self) -> &'static dyn TableDdl {
        if self.is_distributed() {
            &greenplum::DistributedDdl
        } else {
            &SingleNodeDdl
        }
    }

    fn commit(&mut self) -> Result<(), WriteError> {
        let mut statements = std::mem::take(&mut self.deferred);
        if !statements.is_empty() {
            // Deferred triggers run before any lock is taken. ORCA would take longer to plan these
            // than they take to run.
            let planner = if self.is_distributed() {
                "SET LOCAL optimizer = off;"
            } else {
                ""
            };
            statements.insert_str(0, &format!("SET CONSTRAINTS ALL IMMEDIATE; {planner}"));
        }
        if statements.is_empty() && self.opening.is_some() {
            self.note_transaction_ended();
            return Ok(());
        }
        let Err(failed) = self.begun_session()?.query(&(statements + "COMMIT")) else {
            self.note_transaction_ended();
            return Ok(());
        };
        let error = match &failed {
            Failed::Error(error)
                if error
                    .code()
                    .is_some_and(|code| code.code() == deferred::UNEXPECTED) =>
            {
                ConnectorError::Fenced.into()
            }
            Failed::Error(error) if errors::is_lock_timeout(error) => {
                self.write_error(&failed, ConnectorError::Retry)
            }
            _ => self.write_error(&failed, ConnectorError::OutcomeUnknown),
        };
        self.rollback();
        Err(error)
    }

    fn rollback(&mut self) {
        if self.in_transaction && self.opening.is_none() {
            self.session.iter_mut().for_each(Session::abandon_copy);
            let _ = self.run("ROLLBACK");
        }
        self.note_transaction_ended();
    }

    fn read<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.begin("")?;
        self.commits_each_query = true;
        let result = work(self);
        self.rollback();
        result
    }

    fn create(&mut self, name: &Name, definition: &str) -> Outcome<bool> {
        if !self.read(|database| database.signature(name))?.is_empty() {
            return Ok(false);
        }
        self.transact(|database| {
            if database.is_greenplum() {
                let statements = deferred::creation(name, definition) + "COMMIT; BEGIN";
                let answer = database.query_users_sql(&creating(name), &statements)?;
                Ok(answer.last().is_some_and(|row| row == &["t"]))
            } else {
                database.create_in_steps(name, definition)
            }
        })
    }

    fn explain(&mut self, why: String, tables: &[Name]) -> String {
        if !self.was_blocked {
            return why;
        }
        self.was_blocked = false;
        match blockers::clear_or_name(self, tables) {
            Ok(Some(blocker)) => format!("PostgreSQL at {}: {blocker}", self.info),
            Ok(None) | Err(_) => why,
        }
    }

    fn instance_name(&mut self) -> Outcome<String> {
        let query = "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database()";
        self.read(|database| Ok(database.run(query)?.concat().join(" ")))
    }

    fn is_known_to_be_empty(&mut self, name: &Name) -> Outcome<bool> {
        safety::is_known_to_be_empty(self, name)
    }

    fn is_blank(&mut self, name: &Name) -> Outcome<bool> {
        safety::is_blank(self, name)
    }

    fn allow_deletes_when_published(&mut self, name: &Name) -> Outcome {
        safety::allow_deletes_when_published(self, name)
    }

    fn drop_leftovers(&mut self) {
        // What fails here is tried at the next start.
        let _ = greenplum::drop_orphaned_schemas(self);
    }

    fn holds_all_of_unicode(&self) -> bool {
        self.server.is_utf8
    }
}

impl Describe for Postgres {
    fn functions(&mut self, names: &[String]) -> Outcome<Vec<SqlFunction>> {
        details::functions(self, names)
    }

    fn details(&mut self, table: &Table) -> Outcome<TableDetails> {
        details::read(self, table)
    }

    fn own_schema(
        &mut self,
        pipeline: &str,
        target_schema: Option<&str>,
    ) -> Outcome<Option<String>> {
        catalog::own_schema(self, pipeline, target_schema)
    }

    fn signature_query(&self, name: &Name) -> String {
        catalog::signature_query(name, self.version())
    }

    fn table(&mut self, name: &Name, signature: Answer) -> Outcome<Table> {
        catalog::table(self, name, signature)
    }

    fn check_sequences(&mut self, name: &Name) -> Outcome {
        safety::check_sequences(self, name)
    }

    fn gpss_history_tables(&mut self) -> Outcome<Vec<Name>> {
        let answer = self.run(
            "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relname ~ '^gpkafka_' AND relkind IN ('r', 'p') ORDER BY 1, 2",
        )?;
        Ok(answer
            .iter()
            .map(|row| Name {
                schema: Some(row[0].clone()),
                table: row[1].clone(),
            })
            .collect())
    }

    fn unique_keys(&mut self, name: &Name) -> Outcome<Vec<UniqueKey>> {
        constraints::unique_keys(self, name)
    }

    fn constraints(&mut self, table: &Table, updates: bool) -> Outcome<Vec<Constraint>> {
        constraints::read(self, table, updates)
    }

    fn tables_like(&mut self, schema: Option<&str>, table: &str) -> Outcome<Vec<Name>> {
        let is_in_schema = schema.map_or("pg_table_is_visible(c.oid)".into(), |schema| {
            format!(
                "(nspname LIKE {0} OR nspname = lower({0}))",
                literal(schema)
            )
        });
        let answer = self.run(&format!(
            "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p', 'v', 'f') AND {is_in_schema} AND relname LIKE {}
               AND nspname !~ '^pg_' AND NOT EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = c.oid)",
            literal(table)
        ))?;
        let name = |row: &Vec<String>| Name {
            schema: schema.map(|_| row[0].clone()),
            table: row[1].clone(),
        };
        Ok(answer.iter().map(name).collect())
    }

    fn is_name_taken(&mut self, name: &Name) -> Outcome<bool> {
        let schema = name.schema.as_deref();
        let types = self.run(&format!(
            "SELECT 1 FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
             WHERE nspname = {} AND typname = {} AND typcategory <> 'A'",
            schema.map_or("current_schema()".into(), literal),
            literal(&name.table)
        ))?;
        Ok(!types.is_empty())
    }

    fn obstacle(&mut self, name: &Name) -> Outcome<Option<String>> {
        safety::obstacle(self, name)
    }

    fn may_create(&mut self, name: &Name) -> Outcome<bool> {
        let schema = literal(name.schema.as_deref().unwrap_or("public"));
        let denied = format!(
            "SELECT 1 FROM pg_namespace WHERE nspname = {schema} AND NOT \
             has_schema_privilege(oid, 'CREATE')"
        );
        Ok(self.run(&denied)?.is_empty())
    }

    fn durability(&mut self, name: &Name) -> Outcome<Durability> {
        safety::durability(self, name)
    }
}
