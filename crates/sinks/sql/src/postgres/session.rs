//! One connection, driven from the calling thread.

use std::time::Duration;

use offtake_core::FatalError;
use offtake_engine::ConnectorError;
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, Severity};
use tokio_postgres::{Client, Config, Error, SimpleQueryMessage};

use super::conninfo::{ConnectionInfo, TlsMode};
use super::copy::Copier;
use super::errors;
use super::errors::ErrorClass;
use super::silence::Watchdog;
use super::tls_on_demand::Tls;
use crate::table::{Answer, RowRef, Table};

pub struct Session {
    copier: Copier,
    client: Client,
    runtime: Runtime,
    watchdog: Watchdog,
    pub server: Server,
}

/// What a server says of itself.
#[derive(Clone, Copy, Default)]
pub struct Server {
    /// 1500 for 15, and 906 for 9.6.
    pub version: u32,
    pub is_utf8: bool,
    /// Also true of Cloudberry.
    pub is_greenplum: bool,
    /// Whether it has segments, whatever it calls itself.
    pub is_distributed: bool,
}

/// Why a statement has no result.
pub enum Failed {
    Error(Error),
    /// The server is not working on it, and no answer has come.
    Silent,
}

impl Failed {
    /// Or else only the statement has failed.
    pub fn has_broken_connection(&self) -> bool {
        let Self::Error(error) = self else {
            return true;
        };
        let severity = error.as_db_error().and_then(DbError::parsed_severity);
        severity != Some(Severity::Error)
    }

    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Error(error) => errors::class_of(error),
            Self::Silent => ErrorClass::Wait,
        }
    }
}

pub struct ConnectError {
    why: String,
    /// What to do about an error that waiting is unlikely to mend.
    remedy: Option<&'static str>,
}

impl ConnectError {
    fn of(error: &Error) -> Self {
        let why = errors::describe(error);
        let remedy = match error.code().map(|code| code.code()) {
            Some("28000" | "28P01") => Some(LOGIN_REMEDY),
            Some("3D000") => Some("Create it, or correct `sink.url`"),
            None if why.contains("password missing") => Some(LOGIN_REMEDY),
            None if ["certificate", "does not support TLS", "protocol version"]
                .iter()
                .any(|it| why.contains(it)) =>
            {
                Some(TLS_REMEDY)
            }
            _ => None,
        };
        Self { why, remedy }
    }

    /// What has worked before is waited for, whatever is wrong with it now.
    pub fn into_connector_error(
        self,
        info: &ConnectionInfo,
        has_connected: bool,
    ) -> ConnectorError {
        let why = format!("cannot connect to PostgreSQL at {info}: {}", self.why);
        match self.remedy {
            Some(remedy) if !has_connected => FatalError::failed(format!("{why}. {remedy}"))
                .of_login()
                .into(),
            _ => ConnectorError::Retry(why),
        }
    }
}

const LOGIN_REMEDY: &str = "Check the user and the password, which come from `sink.url`, PGUSER \
                            and PGPASSWORD, or ~/.pgpass, and the server's pg_hba.conf";
const TLS_REMEDY: &str = "Check `sslmode`, `sslrootcert` and the host's name";

impl Session {
    /// Tries each host in turn, as libpq does.
    pub fn connect(info: &ConnectionInfo, application: &str) -> Result<Self, ConnectError> {
        let mut failure: Option<ConnectError> = None;
        for (index, (host, _)) in info.hosts.iter().enumerate() {
            let mut config = info.config(index, application);
            let modes: &[SslMode] = match info.tls_mode {
                _ if host.starts_with('/') => &[SslMode::Disable],
                TlsMode::Disable => &[SslMode::Disable],
                TlsMode::Allow => &[SslMode::Disable, SslMode::Require],
                TlsMode::Prefer => &[SslMode::Prefer, SslMode::Disable],
                TlsMode::Require | TlsMode::VerifyCa | TlsMode::VerifyFull => &[SslMode::Require],
            };
            let mut telling = None;
            for mode in modes {
                match Self::connect_once(info, config.ssl_mode(*mode)) {
                    Ok(session) => return Ok(session),
                    Err(error) if error.why.contains("pg_hba") || error.why.contains("TLS") => {
                        telling = telling.or(Some(error))
                    }
                    // This way was not turned away, so the other would do no better.
                    Err(error) => {
                        telling = Some(error);
                        break;
                    }
                }
            }
            // One host that may come back is reason enough to wait.
            failure = failure
                .filter(|earlier| earlier.remedy.is_none())
                .or(telling);
        }
        Err(failure.unwrap_or(ConnectError {
            why: "no host is named".into(),
            remedy: Some("Name one in `sink.url`"),
        }))
    }

    fn connect_once(info: &ConnectionInfo, config: &Config) -> Result<Self, ConnectError> {
        let passing = |why: String| ConnectError { why, remedy: None };
        let tls = Tls::of(info).map_err(|why| ConnectError {
            why,
            remedy: Some(TLS_REMEDY),
        })?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| passing(error.to_string()))?;
        let timeout = config
            .get_connect_timeout()
            .copied()
            .unwrap_or(Duration::MAX);
        let connected = runtime
            .block_on(async { tokio::time::timeout(timeout, config.connect(tls.clone())).await });
        let (client, connection) = connected
            .map_err(|_| passing("it does not answer".into()))?
            .map_err(|error| ConnectError::of(&error))?;

        let mut numbers = connection
            .parameter("server_version")
            .unwrap_or_default()
            .split(|c: char| !c.is_ascii_digit())
            .map(|number| number.parse::<u16>().map_or(0, u32::from));
        let version = numbers.next().unwrap_or(0) * 100 + numbers.next().unwrap_or(0);
        let is_utf8 = connection.parameter("server_encoding") == Some("UTF8");
        runtime.spawn(connection);
        let watchdog = Watchdog {
            config: config.clone(),
            tls,
            address: info.to_string(),
            backend: 0.into(),
            sent: 0.into(),
        };
        let mut session = Self {
            client,
            runtime,
            watchdog,
            copier: Copier::default(),
            server: Server {
                version,
                is_utf8,
                ..Server::default()
            },
        };
        let query = "SELECT pg_backend_pid(), version(),
                       EXISTS (SELECT 1 FROM pg_class WHERE relname = 'gp_distribution_policy' AND \
                     relnamespace = 11)";
        let facts = session.query(query).map_err(|failed| match failed {
            Failed::Error(error) => ConnectError::of(&error),
            Failed::Silent => passing("it does not answer".into()),
        })?;
        if let [backend, banner, has_policies] = facts.concat().as_slice() {
            session.note_backend(backend);
            session.server.is_distributed = has_policies == "t";
            session.server.is_greenplum = session.server.is_distributed
                || ["Greenplum", "Cloudberry", "Greengage", "WarehousePG"]
                    .iter()
                    .any(|name| banner.contains(name));
        }
        Ok(session)
    }

    pub fn note_backend(&self, id: &str) {
        self.watchdog.backend.set(id.parse().unwrap_or(0));
    }

    /// Waits for as long as the server works on the statement.
    fn await_answer<T>(
        &self,
        statement: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Failed> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                answer = statement => answer.map_err(Failed::Error),
                () = self.watchdog.until_silent() => Err(Failed::Silent),
            }
        })
    }

    pub fn query(&mut self, sql: &str) -> Result<Answer, Failed> {
        self.finish_copy()?;
        let messages = self.await_answer(self.client.simple_query(sql))?;
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|index| Ok(row.try_get(index)?.unwrap_or_default().to_owned()))
                    .collect(),
            ),
            _ => None,
        };
        messages
            .into_iter()
            .filter_map(row)
            .collect::<Result<_, _>>()
            .map_err(Failed::Error)
    }

    /// For each statement, the value that it selects or else the rows that it has changed.
    pub fn count(&mut self, sql: &str) -> Result<Vec<u64>, Failed> {
        self.finish_copy()?;
        let (mut counts, mut selected) = (Vec::new(), None);
        for message in self.await_answer(self.client.simple_query(sql))? {
            match message {
                SimpleQueryMessage::Row(row) => {
                    selected = row
                        .try_get(0)
                        .ok()
                        .flatten()
                        .and_then(|text| text.parse().ok());
                }
                SimpleQueryMessage::CommandComplete(rows) => {
                    counts.push(selected.take().unwrap_or(rows))
                }
                _ => {}
            }
        }
        Ok(counts)
    }

    /// The COPY stays open for further rows.
    pub fn copy(&mut self, table: &Table, rows: &[RowRef<'_>]) -> Result<(), Failed> {
        let mut copier = std::mem::take(&mut self.copier);
        self.await_answer(copier.add(&self.client, table, rows, &self.watchdog.sent))?;
        self.copier = copier;
        Ok(())
    }

    pub fn finish_copy(&mut self) -> Result<(), Failed> {
        let copier = std::mem::take(&mut self.copier);
        if copier.is_idle() {
            return Ok(());
        }
        self.await_answer(copier.finish())
    }

    /// Fails the COPY that is open, and with it the transaction.
    pub fn abandon_copy(&mut self) {
        self.copier = Copier::default();
    }

    pub fn copy_nothing(&mut self, table: &Table) -> Result<(), Failed> {
        let mut copier = std::mem::take(&mut self.copier);
        self.await_answer(copier.add_nothing(&self.client, table))?;
        self.await_answer(copier.finish())
    }
}
