//! One Kafka Connect worker with Debezium's JDBC sink and the file sink, driven through its REST API.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use offtake_testkit::{Kafka, Process, Server, free_port, tool, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::scene::{json, offtake};

pub struct Worker {
    port: u16,
    folder: TempDir,
    _server: Server,
}

impl Worker {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Worker> = LazyLock::new(Worker::start);
        &SHARED
    }

    fn start() -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let properties = format!(
            "bootstrap.servers={}\nlisteners=http://127.0.0.1:{port}\nplugin.path={}\nplugin.discovery=service_load\n\
             offset.storage.file.filename={}/offsets\noffset.flush.interval.ms=500\n\
             key.converter=org.apache.kafka.connect.json.JsonConverter\n\
             value.converter=org.apache.kafka.connect.json.JsonConverter\n",
            Kafka::shared().brokers,
            tool("debezium-jdbc").display(),
            folder.path().display()
        );
        let file = folder.path().join("worker.properties");
        fs::write(&file, properties).unwrap();
        let jars = ["connect", "connect-file"].map(|name| format!("{}/*", tool(name).display()));
        let mut java = Command::new("java");
        java.args(["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
            .args(["-Duser.timezone=UTC", "-cp", &jars.join(":")])
            .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
            .arg("org.apache.kafka.connect.cli.ConnectStandalone")
            .arg(file);
        let worker = Self {
            port,
            _server: Server::start(&java, "KILL", &folder.path().join("log")),
            folder,
        };
        wait_until("Kafka Connect answers", || {
            std::thread::sleep(Duration::from_millis(500));
            worker.request("GET", "", None).is_ok()
        });
        worker
    }

    fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<String, String> {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--fail-with-body", "-X", method])
            .args(["-H", "Content-Type: application/json"])
            .arg(format!("http://127.0.0.1:{}/connectors{path}", self.port));
        if let Some(body) = body {
            curl.args(["--data-raw", &body.to_string()]);
        }
        let exit = Process::start(&mut curl).wait();
        match exit.code {
            Some(0) => Ok(exit.stdout),
            _ => Err(exit.stdout + &exit.stderr),
        }
    }

    /// Returns the connector as the REST API gives it, or why Connect does not take it.
    pub fn create(&self, name: &str, config: &Value) -> Result<String, String> {
        self.request("POST", "", Some(&json!({"name": name, "config": config})))
    }

    /// The innermost cause, if the connector's task has failed.
    pub fn failure(&self, name: &str) -> Option<String> {
        let status = json(&self.request("GET", &format!("/{name}/status"), None).ok()?);
        let trace = status["tasks"][0]["trace"].as_str()?;
        let cause = trace.rsplit("Caused by: ").next()?;
        cause.lines().next().map(str::to_owned)
    }

    pub fn begin_to_stop(&self, name: &str) {
        self.request("PUT", &format!("/{name}/stop"), None).unwrap();
    }

    /// Returns once its group is empty.
    pub fn stop(&self, name: &str) {
        self.begin_to_stop(name);
        wait_until("the connector has left its group", || {
            Kafka::shared().members(&group_of(name)).is_empty()
        });
    }

    pub fn resume(&self, name: &str) {
        self.request("PUT", &format!("/{name}/resume"), None)
            .unwrap();
    }

    pub fn delete(&self, name: &str) {
        self.request("DELETE", &format!("/{name}"), None).unwrap();
    }

    /// `offtake WORDS CONNECTOR`, with this worker's own properties.
    pub fn offtake(&self, words: &str, connector: PathBuf) -> Command {
        let mut command = offtake();
        command.args(words.split(' ')).arg(connector);
        command
            .arg("--worker")
            .arg(self.folder.path().join("worker.properties"));
        command
    }
}

pub fn group_of(connector: &str) -> String {
    format!("connect-{connector}")
}
