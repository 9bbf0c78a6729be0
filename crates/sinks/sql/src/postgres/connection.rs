//! The connection and its transaction. It is made or borrowed on first use, and dropped after any
//! error that is not about rows.

use std::sync::Arc;

use offtake_core::FatalError;
use offtake_engine::{ConnectorError, Outcome};

use super::conninfo::ConnectionInfo;
use super::errors::{self, ErrorClass};
use super::pool::{Loan, MAX_CONNECTIONS, Pool, Pools};
use super::session::{Failed, Server, Session};
use crate::database::{WriteError, user_sql_error};
use crate::table::Answer;

static POOLS: Pools<Session> = Pools::new();

pub struct Postgres {
    pub(super) info: ConnectionInfo,
    /// What this pipeline's transactions are called in `pg_stat_activity`.
    pub(super) application: String,
    pub(super) session: Option<Session>,
    /// Where connections are borrowed for one transaction each. `None` keeps one of its own.
    pool: Option<Arc<Pool<Session>>>,
    loan: Option<Loan<Session>>,
    /// As of the latest connection.
    pub(super) server: Server,
    /// What `dialect` says. `None` leaves it to the server.
    forces_greenplum: Option<bool>,
    pub(super) has_replica_role: bool,
    has_connected: bool,
    pub(super) in_transaction: bool,
    /// The statements that begin the transaction, until they are sent with its first query.
    pub(super) opening: Option<String>,
    /// Whether `opening` goes with each query, and a COMMIT too.
    pub(super) commits_each_query: bool,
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
        Ok(Self::unconnected(info, application))
    }

    fn unconnected(info: ConnectionInfo, application: String) -> Self {
        Self {
            info,
            application,
            session: None,
            pool: None,
            loan: None,
            server: Server::default(),
            forces_greenplum: None,
            has_replica_role: false,
            has_connected: false,
            in_transaction: false,
            opening: None,
            commits_each_query: false,
            was_blocked: false,
            deferred: String::new(),
        }
    }

    /// Shares its connections with all others in the process that have the same `url`.
    pub fn pooled(self, url: &str) -> Self {
        Self {
            pool: Some(POOLS.of(url)),
            ..self
        }
    }

    /// Another like this one, if the pool has a connection to spare.
    pub(super) fn spare(&self) -> Option<Self> {
        let (loan, session) = self.pool.as_ref()?.borrow_spare()?;
        Some(Self {
            session,
            pool: self.pool.clone(),
            loan: Some(loan),
            forces_greenplum: self.forces_greenplum,
            has_replica_role: self.has_replica_role,
            has_connected: true,
            ..Self::unconnected(self.info.clone(), self.application.clone())
        })
    }

    pub(super) fn keeps_others_waiting(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.is_busy())
    }

    /// `None` asks the server.
    pub fn speaking_greenplum(self, forces_greenplum: Option<bool>) -> Self {
        Self {
            forces_greenplum,
            ..self
        }
    }

    pub fn with_replica_role(self, has_replica_role: bool) -> Self {
        Self {
            has_replica_role,
            ..self
        }
    }

    pub(super) fn is_greenplum(&self) -> bool {
        self.forces_greenplum.unwrap_or(self.server.is_greenplum)
    }

    pub(super) fn is_distributed(&self) -> bool {
        self.server.is_distributed
    }

    pub fn database_name(&self) -> &str {
        &self.info.database
    }

    /// The server and database, without any secret.
    pub fn address(&self) -> String {
        self.info.to_string()
    }

    pub(super) fn session(&mut self) -> Outcome<&mut Session> {
        if let Some(pool) = self.pool.as_ref().filter(|_| self.loan.is_none()) {
            let (loan, session) = pool.borrow().ok_or_else(|| {
                ConnectorError::Retry(format!(
                    "all {MAX_CONNECTIONS} connections to PostgreSQL at {} are held up",
                    self.info
                ))
            })?;
            (self.loan, self.session) = (Some(loan), session);
        }
        let session = match self.session.take() {
            Some(session) => session,
            None => self.connect().inspect_err(|_| self.loan = None)?,
        };
        self.has_connected = true;
        self.server = session.server;
        Ok(self.session.insert(session))
    }

    fn connect(&self) -> Outcome<Session> {
        // Each transaction names its pipeline.
        let is_shared = self.pool.is_some();
        let application = if is_shared {
            "offtake"
        } else {
            &self.application
        };
        Session::connect(&self.info, application)
            .map_err(|error| error.into_connector_error(&self.info, self.has_connected))
    }

    /// For what cannot be sent together with the transaction's beginning.
    pub(super) fn begun_session(&mut self) -> Outcome<&mut Session> {
        if self.opening.is_some() {
            self.query("")?;
        }
        self.session()
    }

    pub(super) fn version(&self) -> u32 {
        self.server.version
    }

    pub(super) fn query(&mut self, sql: &str) -> Outcome<Answer> {
        let (opening, closing) = if self.commits_each_query {
            (self.opening.clone(), "; COMMIT")
        } else {
            (self.opening.take(), "")
        };
        let session = self.session()?;
        let answer = match opening {
            None => session.query(sql),
            Some(opening) => {
                let answer = session.query(&format!(
                    "{opening} SELECT pg_backend_pid(); {sql}{closing}"
                ));
                answer.map(|mut backend| {
                    let rest = backend.split_off(backend.len().min(1));
                    session.note_backend(&backend.concat().concat());
                    rest
                })
            }
        };
        let answer = answer.map_err(|error| self.connector_error(&error, ConnectorError::Retry))?;
        if !self.in_transaction {
            self.note_transaction_ended();
        }
        Ok(answer)
    }

    /// `opening` gives no rows. Without `sql`, it waits for the first query, which saves a round
    /// trip.
    pub(super) fn open_transaction(&mut self, opening: &str, sql: &str) -> Outcome<Answer> {
        self.in_transaction = true;
        self.deferred.clear();
        self.opening = Some(opening.to_owned());
        if sql.is_empty() {
            Ok(Answer::new())
        } else {
            self.query(sql)
        }
    }

    /// A borrowed connection goes back.
    pub(super) fn note_transaction_ended(&mut self) {
        self.in_transaction = false;
        self.opening = None;
        self.commits_each_query = false;
        if let Some(loan) = self.loan.take()
            && let Some(session) = self.session.take()
        {
            loan.give_back(session);
        }
    }

    /// Drops the connection, which rolls back, and leaves no doubt about the state of the protocol.
    fn give_up(&mut self, failed: &Failed) -> String {
        // Greenplum keeps the temporary schema of a session that ends inside a transaction.
        let has_answered = matches!(failed, Failed::Error(error) if error.as_db_error().is_some());
        if let Some(session) = self
            .session
            .as_mut()
            .filter(|session| session.server.is_distributed && has_answered)
        {
            let _ = session.query("ROLLBACK");
        }
        self.session = None;
        self.note_transaction_ended();
        if let Some(pool) = self
            .pool
            .as_ref()
            .filter(|_| failed.has_broken_connection())
        {
            pool.close_unused();
        }
        let why = match failed {
            Failed::Error(error) => {
                self.was_blocked |= errors::is_lock_timeout(error);
                errors::describe(error)
            }
            Failed::Silent => {
                "the connection does not answer, though a new one does; it is replaced".to_owned()
            }
        };
        let remedy = errors::grant_for(&why).map_or(String::new(), |grant| format!(". {grant}"));
        format!("PostgreSQL at {}: {why}{remedy}", self.info)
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
        self.begun_session()?.query(sql).map_err(|failed| {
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
