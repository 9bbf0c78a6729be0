use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::server::{Scratch, output_of};
use crate::{Server, free_port, unique, wait_until};

/// A PostgreSQL server that trusts loopback. `PG_BIN` chooses the programs; the default is the newest installed.
pub struct Postgres {
    pub port: u16,
    server: Mutex<Option<Server>>,
    folder: Scratch,
}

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
    std::env::var_os("PG_BIN").map(PathBuf::from).or_else(debians).unwrap_or_default().join(name)
}

impl Postgres {
    /// The server that the tests of this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> =
            LazyLock::new(|| Postgres::start("max_connections = 200\ntimezone = 'Asia/Kolkata'"));
        &SHARED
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
            .args(is_root.then_some(["--reuid=postgres", "--regid=postgres", "--clear-groups"]).into_iter().flatten())
            .arg(program.as_ref())
            .current_dir("/");
        command
    }

    /// `settings` are lines for `postgresql.conf`.
    pub fn start(settings: &str) -> Self {
        let folder = Scratch::new("offtake-postgres-");
        fs::set_permissions(&folder.path, fs::Permissions::from_mode(0o777)).unwrap();
        let server = Self { port: free_port(), server: Mutex::default(), folder };
        output_of(
            Self::unprivileged(program("initdb"))
                .args(["--nosync", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "-D"])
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
        fs::write(&path, fs::read_to_string(&path).unwrap() + "\n" + settings + "\n").unwrap();
    }

    /// As a crash would: the next start has to recover.
    pub fn kill(&self) {
        *self.server.lock().unwrap() = None;
    }

    /// The ids of its processes, if it is running.
    pub fn processes(&self) -> Vec<u32> {
        self.server.lock().unwrap().as_ref().map_or_else(Vec::new, Server::processes)
    }

    pub fn revive(&self) {
        *self.server.lock().unwrap() = Some(Server::start(
            Self::unprivileged(program("postgres")).arg("-D").arg(self.data()),
            "QUIT",
            &self.folder.path.join("log"),
        ));
        wait_until("PostgreSQL answers", || Client::connect(&self.database("postgres").url(), NoTls).is_ok());
    }

    pub fn database(&self, name: &str) -> Database {
        Database { name: name.to_owned(), port: self.port, client: Mutex::default() }
    }

    /// `options` follow CREATE DATABASE.
    pub fn new_database(&self, options: &str) -> Database {
        let name = unique("db");
        self.database("postgres").run(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
        self.database(&name)
    }
}

/// One session of the superuser's, in UTC.
pub struct Database {
    pub name: String,
    pub port: u16,
    client: Mutex<Option<Client>>,
}

impl Database {
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{}", self.port, self.name)
    }

    pub fn other_session(&self) -> Self {
        Self { name: self.name.clone(), port: self.port, client: Mutex::default() }
    }

    pub fn psql(&self) -> Command {
        let mut command = Command::new(program("psql"));
        command.args(["-X", "-v", "ON_ERROR_STOP=1", &self.url()]);
        command
    }

    /// With `pg_dump`.
    pub fn back_up(&self) -> String {
        let dump = output_of(Command::new(program("pg_dump")).args(["--inserts", &self.url()]));
        dump.lines().filter(|line| !line.starts_with('\\')).map(|line| format!("{line}\n")).collect()
    }

    pub fn restore(&self, backup: &str) {
        let others = "pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'offtake%'";
        self.run(&format!("SELECT pg_terminate_backend(pid) FROM {others}"));
        self.other_session().run(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {backup}"));
    }

    /// Each row as its values with `|` between them, and `NULL` for NULL.
    pub fn try_run(&self, sql: &str) -> Result<Vec<String>, postgres::Error> {
        let mut kept = self.client.lock().unwrap();
        let mut client = kept
            .take()
            .map_or_else(|| Client::connect(&format!("{}?options=-c%20timezone%3DUTC", self.url()), NoTls), Ok)?;
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        let rows = client.simple_query(sql)?.into_iter().filter_map(row).collect();
        *kept = Some(client);
        Ok(rows)
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<String> {
        self.try_run(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"))
    }

    /// The rows of a table or any other FROM clause. What cannot be read yet has none.
    pub fn count(&self, from: &str) -> usize {
        self.try_run(&format!("SELECT count(*) FROM {from}")).map_or(0, |rows| rows[0].parse().unwrap())
    }
}
