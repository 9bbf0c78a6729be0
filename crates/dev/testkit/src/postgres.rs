//! A real PostgreSQL server on loopback, with a database for each test.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use postgres::config::Host;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::server::{Scratch, output_of};
use crate::{Server, free_port, unique, wait_until};

/// A PostgreSQL server that trusts loopback. `PG_BIN` chooses the programs; the default is the
/// newest installed.
pub struct Postgres {
    pub port: u16,
    server: Mutex<Option<Server>>,
    folder: Scratch,
    /// The URL of a database on a server that is not the tests' own.
    outside: Option<String>,
}

#[derive(Clone)]
pub struct Login {
    pub host: String,
    pub user: String,
    pub password: String,
}

/// Not UTC, so that a test notices where that matters.
const TIME_ZONE: &str = "timezone = 'Asia/Kolkata'";

fn program(name: &str) -> PathBuf {
    let version = |folder: &PathBuf| folder.file_name()?.to_str()?.parse::<u32>().ok();
    let debians = || {
        Some(
            fs::read_dir("/usr/lib/postgresql")
                .ok()?
                .flatten()
                .map(|entry| entry.path())
                .filter(|folder| folder.join("bin/initdb").exists())
                .max_by_key(version)?
                .join("bin"),
        )
    };
    std::env::var_os("PG_BIN")
        .map(PathBuf::from)
        .or_else(debians)
        .unwrap_or_default()
        .join(name)
}

impl Postgres {
    /// The server that the tests of this process share. `OFFTAKE_TEST_SERVER` may give the URL of
    /// one that is running, and `OFFTAKE_TEST_SETTING` a setting for each database that is
    /// created there.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> =
            LazyLock::new(|| match std::env::var("OFFTAKE_TEST_SERVER") {
                Ok(url) => Postgres::outside(url),
                Err(_) => Postgres::start(&format!("max_connections = 200\n{TIME_ZONE}")),
            });
        &SHARED
    }

    fn outside(url: String) -> Self {
        let port = Database::at(url.clone()).port;
        Self {
            port,
            server: Mutex::default(),
            folder: Scratch::new("offtake-postgres-"),
            outside: Some(url),
        }
    }

    /// A file that comes with the programs, such as `errcodes.txt`.
    pub fn shared_file(name: &str) -> String {
        let folder = output_of(Command::new(program("pg_config")).arg("--sharedir"));
        fs::read_to_string(Path::new(folder.trim()).join(name)).unwrap()
    }

    /// PostgreSQL and PgBouncer refuse to run as root.
    pub fn unprivileged(program: impl AsRef<Path>) -> Command {
        let is_root = output_of(Command::new("id").arg("-u")).trim() == "0";
        let mut command = Command::new(if is_root { "setpriv" } else { "env" });
        command
            .args(
                is_root
                    .then_some(["--reuid=postgres", "--regid=postgres", "--clear-groups"])
                    .into_iter()
                    .flatten(),
            )
            .arg(program.as_ref())
            .current_dir("/");
        command
    }

    /// `settings` are lines for `postgresql.conf`.
    pub fn start(settings: &str) -> Self {
        let folder = Scratch::new("offtake-postgres-");
        fs::set_permissions(&folder.path, fs::Permissions::from_mode(0o777)).unwrap();
        let server = Self {
            port: free_port(),
            server: Mutex::default(),
            folder,
            outside: None,
        };
        output_of(
            Self::unprivileged(program("initdb"))
                .args([
                    "--nosync",
                    "-U",
                    "postgres",
                    "-A",
                    "trust",
                    "-E",
                    "UTF8",
                    "--locale=C",
                    "-D",
                ])
                .arg(server.data()),
        );
        server.configure(&format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = '{}'\n{settings}",
            server.port,
            server.folder.path.display()
        ));
        server.revive();
        server
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path.join("data")
    }

    /// Takes effect at the next start.
    pub fn configure(&self, settings: &str) {
        let path = self.data().join("postgresql.conf");
        fs::write(
            &path,
            fs::read_to_string(&path).unwrap() + "\n" + settings + "\n",
        )
        .unwrap();
    }

    /// As a crash would: the next start has to recover.
    pub fn kill(&self) {
        *self.server.lock().unwrap() = None;
    }

    /// The ids of its processes, if it is running.
    pub fn processes(&self) -> Vec<u32> {
        self.server
            .lock()
            .unwrap()
            .as_ref()
            .map_or_else(Vec::new, Server::processes)
    }

    pub fn revive(&self) {
        *self.server.lock().unwrap() = Some(Server::start(
            Self::unprivileged(program("postgres"))
                .arg("-D")
                .arg(self.data()),
            "QUIT",
            &self.folder.path.join("log"),
        ));
        wait_until("PostgreSQL answers", || {
            Client::connect(&self.database("postgres").url(), NoTls).is_ok()
        });
    }

    pub fn database(&self, name: &str) -> Database {
        let Some(url) = &self.outside else {
            return Database::at(format!(
                "postgres://postgres@127.0.0.1:{}/{name}",
                self.port
            ));
        };
        let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        Database::at(format!(
            "{}/{name}{query}",
            &path[..path.rfind('/').unwrap()]
        ))
    }

    /// `options` follow CREATE DATABASE.
    pub fn new_database(&self, options: &str) -> Database {
        let Some(url) = &self.outside else {
            let name = unique("db");
            self.database("postgres").run(&format!(
                "CREATE DATABASE {name} TEMPLATE template0 {options}"
            ));
            return self.database(&name);
        };
        let (name, server) = (
            unique(&format!("offtake_test_{}_", std::process::id())),
            Database::at(url.clone()),
        );
        server.run(&format!(
            "CREATE DATABASE {name} TEMPLATE template0 {options}"
        ));
        for setting in std::env::var("OFFTAKE_TEST_SETTING")
            .iter()
            .map(String::as_str)
            .chain([TIME_ZONE])
        {
            server.run(&format!("ALTER DATABASE {name} SET {setting}"));
        }
        let mut database = self.database(&name);
        database.dropped_through = Some(url.clone());
        database
    }
}

/// One session of the superuser's, in UTC.
pub struct Database {
    pub name: String,
    pub port: u16,
    pub login: Login,
    url: String,
    client: Mutex<Option<Client>>,
    /// On an outside server, the URL of the database that this one was created from.
    dropped_through: Option<String>,
}

impl Drop for Database {
    fn drop(&mut self) {
        let Some(server) = self.dropped_through.take().map(Self::at) else {
            return;
        };
        let name = &self.name;
        let _ = server.try_run(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        ));
        if let Err(error) = server.try_run(&format!("DROP DATABASE {name}")) {
            eprintln!("database {name} stays behind: {error:?}");
        }
    }
}

impl Database {
    fn at(url: String) -> Self {
        let config: Config = url
            .parse()
            .expect("the URL is like postgres://USER@HOST:PORT/DATABASE");
        let ([Host::Tcp(host)], Some(user), Some(name)) =
            (config.get_hosts(), config.get_user(), config.get_dbname())
        else {
            panic!("the URL needs a user, one host and a database");
        };
        let password =
            String::from_utf8_lossy(config.get_password().unwrap_or_default()).into_owned();
        Self {
            name: name.to_owned(),
            port: config.get_ports().first().copied().unwrap_or(5432),
            login: Login {
                host: host.clone(),
                user: user.to_owned(),
                password,
            },
            url,
            client: Mutex::default(),
            dropped_through: None,
        }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn other_session(&self) -> Self {
        Self::at(self.url())
    }

    pub fn psql(&self) -> Command {
        let mut command = Command::new(program("psql"));
        command.args(["-X", "-v", "ON_ERROR_STOP=1", &self.url()]);
        command
    }

    /// With `pg_dump`.
    pub fn back_up(&self) -> String {
        let dump = output_of(Command::new(program("pg_dump")).args(["--inserts", &self.url()]));
        dump.lines()
            .filter(|line| !line.starts_with('\\'))
            .map(|line| format!("{line}\n"))
            .collect()
    }

    pub fn restore(&self, backup: &str) {
        let others = "pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'offtake%'";
        self.run(&format!("SELECT pg_terminate_backend(pid) FROM {others}"));
        self.other_session().run(&format!(
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public; {backup}"
        ));
    }

    /// Each row as its values with `|` between them, and `NULL` for NULL.
    pub fn try_run(&self, sql: &str) -> Result<Vec<String>, postgres::Error> {
        let mut kept = self.client.lock().unwrap();
        let connect = || {
            self.url
                .parse::<Config>()?
                .options("-c timezone=UTC")
                .connect(NoTls)
        };
        let mut client = kept.take().map_or_else(connect, Ok)?;
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|index| row.get(index).unwrap_or("NULL"))
                    .collect::<Vec<_>>()
                    .join("|"),
            ),
            _ => None,
        };
        let rows = client
            .simple_query(sql)?
            .into_iter()
            .filter_map(row)
            .collect();
        *kept = Some(client);
        Ok(rows)
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<String> {
        self.try_run(sql)
            .unwrap_or_else(|error| panic!("{sql}: {error:?}"))
    }

    /// The rows of a table or any other FROM clause. What cannot be read yet has none.
    pub fn count(&self, from: &str) -> usize {
        self.try_run(&format!("SELECT count(*) FROM {from}"))
            .map_or(0, |rows| rows[0].parse().unwrap())
    }
}
