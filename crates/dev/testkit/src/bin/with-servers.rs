//! Runs a command beside a fresh Apache Kafka and PostgreSQL, which end with it.
//!
//! The command gets `KAFKA_BROKERS`, `KAFKA_CLASS_PATH`, `KAFKA_DATA` and the `PG*` variables.

use std::process::{Command, ExitCode};

use offtake_testkit::{Kafka, Postgres};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let Some((program, arguments)) = arguments.split_first() else {
        eprintln!("usage: with-servers COMMAND [ARGUMENT...]");
        return ExitCode::from(2);
    };
    let postgres = Postgres::start(
        "shared_buffers = 1GB\nmax_wal_size = 8GB\ncheckpoint_timeout = 1h\ntimezone = 'UTC'",
    );
    let kafka = Kafka::start("auto.create.topics.enable=true", &["-Xmx1g"]);
    let status = Command::new(program)
        .args(arguments)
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
        .env("KAFKA_DATA", kafka.data())
        .status()
        .expect("the command can be run");
    if status.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
