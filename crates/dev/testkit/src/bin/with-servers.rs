//! Runs a command beside a fresh Apache Kafka and PostgreSQL, which end with it.
//!
//! The command gets `KAFKA_BROKERS`, `KAFKA_CLASS_PATH`, `KAFKA_DATA` and the `PG*` variables.
//! `KAFKA_SECURED` is a listener with TLS, under `KAFKA_CERTIFICATE`, and with SCRAM-SHA-512 for the
//! user and password `bench`. `SOURCE_PGPORT` is a second PostgreSQL, whose changes can be captured.
//!
//! With `WITH_LAKE` set, there are also MinIO and an Iceberg catalog: `S3_URL`, `S3_KEY`, `S3_SECRET` and
//! `CATALOG_URL`.

use std::path::Path;
use std::process::{Command, ExitCode};

use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY};
use offtake_testkit::{Kafka, Lake, Postgres, Process, free_port};

const CERTIFICATE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=broker \
                           -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate && cat key certificate > both";

fn start_kafka(secured: &str, folder: &Path) -> Kafka {
    Process::start(
        Command::new("sh")
            .args(["-c", CERTIFICATE])
            .current_dir(folder),
    )
    .wait()
    .expect(0);
    let settings = format!(
        "auto.create.topics.enable=true\nlisteners=PLAINTEXT://$BROKERS,CONTROLLER://$CONTROLLER,SASL_SSL://{secured}
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
         ssl.keystore.type=PEM\nssl.keystore.location={}/both\nsasl.enabled.mechanisms=SCRAM-SHA-512
         listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
        folder.display()
    );
    let kafka = Kafka::start(&settings, &["-Xmx1g"]);
    let user = "--alter --entity-type users --entity-name bench --add-config SCRAM-SHA-512=[password=bench]";
    let mut tool = Kafka::tool("org.apache.kafka.tools.ConfigCommand");
    Process::start(
        tool.args(["--bootstrap-server", &kafka.brokers])
            .args(user.split(' ')),
    )
    .wait()
    .expect(0);
    kafka
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let Some((program, arguments)) = arguments.split_first() else {
        eprintln!("usage: with-servers COMMAND [ARGUMENT...]");
        return ExitCode::from(2);
    };
    let postgres = Postgres::start(
        "shared_buffers = 1GB\nmax_wal_size = 8GB\ncheckpoint_timeout = 1h\ntimezone = 'UTC'",
    );
    let source = Postgres::start("wal_level = logical\nsynchronous_commit = off");
    let folder = tempfile::tempdir().expect("there is room for a certificate");
    let secured = format!("127.0.0.1:{}", free_port());
    let kafka = start_kafka(&secured, folder.path());
    let lake = std::env::var_os("WITH_LAKE").map(|_| Lake::start());
    let of_lake = lake.iter().flat_map(|lake| {
        [
            ("S3_URL", lake.store.url()),
            ("S3_KEY", ACCESS_KEY.into()),
            ("S3_SECRET", SECRET_KEY.into()),
            ("CATALOG_URL", lake.catalog().url()),
        ]
    });
    let status = Command::new(program)
        .args(arguments)
        .envs(of_lake)
        .envs([
            ("KAFKA_BROKERS", kafka.brokers.as_str()),
            ("KAFKA_CLASS_PATH", &Kafka::class_path()),
        ])
        .envs([
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &postgres.port.to_string()),
            ("PGUSER", "postgres"),
            ("PGDATABASE", "postgres"),
        ])
        .env("SOURCE_PGPORT", source.port.to_string())
        .env("KAFKA_DATA", kafka.data())
        .env("KAFKA_SECURED", secured)
        .env("KAFKA_CERTIFICATE", folder.path().join("certificate"))
        .status()
        .expect("the command can be run");
    if status.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
