//! MinIO and Iceberg's own REST catalog on loopback, and readers that share no code with the product.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use crate::server::Scratch;
use crate::{Server, free_port, tool, wait_until};

pub const ACCESS_KEY: &str = "testkey";
pub const SECRET_KEY: &str = "testsecret123";

/// It has one bucket, `lake`, which also holds the catalog's warehouse.
pub struct Lake {
    pub store: LakeServer,
    catalog: LakeServer,
    reader: Mutex<Child>,
    folder: Scratch,
}

pub struct LakeServer {
    pub port: u16,
    command: Command,
    log: PathBuf,
    server: Mutex<Option<Server>>,
}

impl LakeServer {
    fn new(port: u16, command: Command, log: PathBuf) -> Self {
        Self {
            port,
            command,
            log,
            server: Mutex::default(),
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn processes(&self) -> Vec<u32> {
        self.server
            .lock()
            .unwrap()
            .iter()
            .flat_map(Server::processes)
            .collect()
    }

    pub fn kill(&self) {
        self.server.lock().unwrap().take();
    }

    /// Does nothing if it runs.
    pub fn revive(&self) {
        let mut server = self.server.lock().unwrap();
        if server.is_none() {
            *server = Some(Server::start(&self.command, "KILL", &self.log));
            wait_until(
                &format!("the server of {} listens", self.log.display()),
                || TcpStream::connect(("127.0.0.1", self.port)).is_ok(),
            );
        }
    }
}

/// The keys of a sink for the store at `url`.
pub fn s3_keys(url: &str) -> String {
    format!(
        "s3: {{endpoint: '{url}', region: us-east-1, access_key: {ACCESS_KEY}, secret_key: {SECRET_KEY}}}"
    )
}

impl Lake {
    /// The one that the tests of this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Lake> = LazyLock::new(Lake::start);
        &SHARED
    }

    pub fn start() -> Self {
        let (folder, sources) = (Scratch::new("lake"), Path::new(env!("CARGO_MANIFEST_DIR")));
        let (store_port, catalog_port) = (free_port(), free_port());
        let mut minio = Command::new("env");
        minio
            .args(["MINIO_UPDATE=off", "MINIO_BROWSER=off"])
            .arg(format!("MINIO_ROOT_USER={ACCESS_KEY}"))
            .arg(format!("MINIO_ROOT_PASSWORD={SECRET_KEY}"))
            .arg(tool("minio"))
            .args([
                "server",
                "--address",
                &format!("127.0.0.1:{store_port}"),
                "--certs-dir",
            ])
            .args([
                folder.path.join("certificates"),
                folder.path.join("objects"),
            ]);
        let store = LakeServer::new(store_port, minio, folder.path.join("store.log"));

        let mut java = Command::new("env");
        java.args([
            "AWS_EC2_METADATA_DISABLED=true",
            "java",
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-cp",
        ])
        .arg(tool("iceberg").join("*"))
        .arg(sources.join("iceberg/Catalog.java"))
        .arg(catalog_port.to_string())
        .arg(format!(
            "uri=jdbc:sqlite:{}/catalog.db",
            folder.path.display()
        ))
        .args([
            "clients=1",
            "jdbc.schema-version=V1",
            "warehouse=s3://lake/warehouse",
        ])
        .args([
            "io-impl=org.apache.iceberg.aws.s3.S3FileIO",
            "s3.path-style-access=true",
            "client.region=us-east-1",
        ])
        .arg(format!("s3.endpoint={}", store.url()))
        .arg(format!("s3.access-key-id={ACCESS_KEY}"))
        .arg(format!("s3.secret-access-key={SECRET_KEY}"));
        let catalog = LakeServer::new(catalog_port, java, folder.path.join("catalog.log"));

        let reader = Command::new(tool("python").join("bin/python"))
            .arg(sources.join("lake_reader.py"))
            .args([&store.url(), &catalog.url(), ACCESS_KEY, SECRET_KEY])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        store.revive();
        let lake = Self {
            store,
            catalog,
            reader: Mutex::new(reader.unwrap()),
            folder,
        };
        // It listens a moment before it serves.
        wait_until("MinIO has the bucket", || {
            lake.try_python("s3.create_bucket(Bucket=BUCKET)").is_ok()
        });
        lake
    }

    /// It starts when it is first asked for.
    pub fn catalog(&self) -> &LakeServer {
        self.catalog.revive();
        &self.catalog
    }

    /// Where MinIO keeps the bucket, with a folder for each object. Looking there costs far less
    /// than a listing.
    pub fn bucket_folder(&self) -> PathBuf {
        self.folder.path.join("objects/lake")
    }

    /// The lines that a snippet prints. It has all that `lake_reader.py` defines.
    #[track_caller]
    pub fn python(&self, code: &str) -> Vec<String> {
        self.try_python(code)
            .unwrap_or_else(|error| panic!("{code}\n{error}"))
    }

    pub fn try_python(&self, code: &str) -> Result<Vec<String>, String> {
        // So that it can be indented with the Rust around it.
        let code = format!(
            "if True:\n{}",
            code.lines()
                .map(|line| format!(" {line}\n"))
                .collect::<String>()
        );
        let mut reader = self.reader.lock().unwrap();
        write!(reader.stdin.as_mut().unwrap(), "{}\n{code}", code.len()).unwrap();
        let (mut replies, mut head) = (
            BufReader::new(reader.stdout.as_mut().unwrap()),
            String::new(),
        );
        replies.read_line(&mut head).unwrap();
        let (status, length) = head
            .trim()
            .split_once(' ')
            .expect("the reader runs; see scripts/setup");
        let mut printed = String::new();
        replies
            .take(length.parse().unwrap())
            .read_to_string(&mut printed)
            .unwrap();
        match status {
            "ok" => Ok(printed.lines().map(str::to_owned).collect()),
            _ => Err(printed),
        }
    }

    /// The rows or lines of the files below a folder or an `s3://` prefix, in the order of their names.
    #[track_caller]
    pub fn lines(&self, place: &str) -> Vec<String> {
        self.python(&format!(
            "for path in files('{place}'): print(*lines_of(path), sep='\\n')"
        ))
    }

    /// The rows of a table's files, in the order of their commits.
    #[track_caller]
    pub fn rows(&self, table: &str) -> Vec<String> {
        self.python(&format!(
            "for path in table_files('{table}'): print(*first_lines_of(path), sep='\\n')"
        ))
    }
}
