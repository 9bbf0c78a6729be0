//! The connection and its transaction: made on first use, and dropped after any error that is not
//! about rows.

use offtake_core::FatalError;
use offtake_engine::{ConnectorError, Outcome};

use super::conninfo::ConnectionInfo;
use super::errors::{self, ErrorClass};
use super::session::{Failed, Session};
use crate::database::{WriteError, user_sql_error};
use crate::table::Answer;

pub struct Postgres {
    pub(super) info: ConnectionInfo,
    /// What this pipeline's transactions are called in `pg_stat_activity`.
    pub(super) application: String,
    pub(super) session: Option<Session>,
    /// What `dialect` says. `None` leaves it to the server.
    forces_greenplum: Option<bool>,
    has_connected: bool,
    pub(super) in_transaction: bool,
    /// Whether a lock has timed out since a wait was last explained.
    pub(super) was_blocked: bool,
    /// The statements that go with the COMMIT.
    pub(super) deferred: String,
}

impl Postgres {
    /// Connects on first use. What `url` leaves out comes from the `PG*` variables and the password
    /// file.
    pub fn new(url: &str, pipeline: &str) -> Result<Self, FatalError> {
        let info = ConnectionInfo::new(url, &|name| std::env::var(name).ok()).map_err(|why| {
            FatalError::usage(format!("`sink.url`, with the PG* variables, {why}"))
        })?;
        let application = format!("offtake {}", offtake_core::text::file_name(pipeline));
        Ok(Self {
            info,
            application,
            session: None,
            forces_greenplum: None,
            has_connected: false,
            in_transaction: false,
            was_blocked: false,
            deferred: String::new(),
        })
    }

    /// `None` asks the server.
    pub fn speaking_greenplum(self, forces_greenplum: Option<bool>) -> Self {
        Self {
            forces_greenplum,
            ..self
        }
    }

    pub(super) fn is_greenplum(&self) -> bool {
        self.forces_greenplum.unwrap_or_else(|| {
            self.session
                .as_ref()
                .is_some_and(|session| session.is_greenplum)
        })
    }

    pub(super) fn is_distributed(&self) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| session.is_distributed)
    }

    pub fn database_name(&self) -> &str {
        &self.info.database
    }

    /// The server and database, without any secret.
    pub fn address(&self) -> String {
        self.info.to_string()
    }

    pub(super) fn session(&mut self) -> Outcome<&mut Session> {
        match &mut self.session {
            Some(session) => Ok(session),
            empty => {
                let session = Session::connect(&self.info, &self.application)
                    .map_err(|error| error.into_connector_error(&self.info, self.has_connected))?;
                self.has_connected = true;
                Ok(empty.insert(session))
            }
        }
    }

    pub(super) fn version(&self) -> u32 {
        self.session.as_ref().map_or(0, |session| session.version)
    }

    pub(super) fn query(&mut self, sql: &str) -> Outcome<Answer> {
        self.session()?
            .query(sql)
            .map_err(|error| self.connector_error(&error, ConnectorError::Retry))
    }

    /// Runs `opening`, which gives no rows, and then `sql`. It notes on the way which backend has
    /// the transaction.
    pub(super) fn open_transaction(&mut self, opening: &str, sql: &str) -> Outcome<Answer> {
        self.in_transaction = true;
        self.deferred.clear();
        let mut answer = self.query(&format!("{opening} SELECT pg_backend_pid(); {sql}"))?;
        let rest = answer.split_off(answer.len().min(1));
        self.session()?.note_backend(&answer.concat().concat());
        Ok(rest)
    }

    /// Drops the connection, which rolls back, and leaves no doubt about the state of the protocol.
    fn give_up(&mut self, failed: &Failed) -> String {
        // Greenplum keeps the temporary schema of a session that ends inside a transaction.
        let has_answered = matches!(failed, Failed::Error(error) if error.as_db_error().is_some());
        if let Some(session) = self
            .session
            .as_ref()
            .filter(|session| session.is_distributed && has_answered)
        {
            let _ = session.query("ROLLBACK");
        }
        self.session = None;
        self.in_transaction = false;
        let why = match failed {
            Failed::Error(error) => {
                self.was_blocked |= errors::is_lock_timeout(error);
                errors::describe(error)
            }
            Failed::Silent => {
                "the connection does not answer, though a new one does; it is replaced".to_owned()
            }
        };
        format!("PostgreSQL at {}: {why}", self.info)
    }

    /// Gives up, with `otherwise` for an error that may pass.
    pub(super) fn connector_error(
        &mut self,
        failed: &Failed,
        otherwise: fn(String) -> ConnectorError,
    ) -> ConnectorError {
        let why = self.give_up(failed);
        if failed.class() != ErrorClass::Lacking {
            return otherwise(why);
        }
        FatalError::usage(format!(
            "{why}. The server lacks this feature, so waiting would not help. Change the SQL or \
             the table that needs it, or a `dialect` that does not suit the server"
        ))
        .into()
    }

    /// For a statement that writes rows.
    pub(super) fn write_error(
        &mut self,
        failed: &Failed,
        otherwise: fn(String) -> ConnectorError,
    ) -> WriteError {
        if let Failed::Error(error) = failed
            && let Some(refused) = errors::as_data_error(error)
        {
            return WriteError::Data(refused);
        }
        self.connector_error(
            failed,
            if failed.class() == ErrorClass::TimedOut {
                ConnectorError::TimedOut
            } else {
                otherwise
            },
        )
        .into()
    }

    pub(super) fn query_users_sql(&mut self, what: &str, sql: &str) -> Outcome<Answer> {
        self.session()?.query(sql).map_err(|failed| {
            let why = self.give_up(&failed);
            match (failed.class(), &failed) {
                (
                    ErrorClass::WrongStatement | ErrorClass::Lacking | ErrorClass::BadRecord,
                    Failed::Error(error),
                ) => user_sql_error(what, &errors::describe(error)),
                (ErrorClass::TimedOut, _) => ConnectorError::TimedOut(why),
                _ => ConnectorError::Retry(why),
            }
        })
    }
}
