//! A MariaDB database, mirrored into PostgreSQL from real Debezium in each of its encodings.

use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use offtake_testkit::{Database, Postgres, Process, Server, free_port, wait_until};

use crate::connect::*;
use crate::registry::start_registry;
use crate::scene::Scene;

/// A type and a value of it, then the type that PostgreSQL gets and the value's text there.
const TYPES: [[&str; 4]; 30] = [
    ["tinyint", "-128", "smallint", "-128"],
    ["smallint unsigned", "65535", "integer", "65535"],
    ["mediumint", "-8388608", "integer", "-8388608"],
    ["int unsigned", "4294967295", "bigint", "4294967295"],
    [
        "bigint",
        "-9223372036854775808",
        "bigint",
        "-9223372036854775808",
    ],
    [
        "bigint unsigned",
        "18446744073709551615",
        "numeric(20,0)",
        "18446744073709551615",
    ],
    [
        "decimal(20,4)",
        "-1234567890123456.7891",
        "numeric(20,4)",
        "-1234567890123456.7891",
    ],
    ["float", "0.5", "real", "0.5"],
    ["double", "0.1", "double precision", "0.1"],
    ["bit(1)", "1", "boolean", "true"],
    ["bit(10)", "b'0100000101'", "bit(10)", "0100000101"],
    ["char(4)", "'ab'", "text", "ab"],
    ["varchar(9)", "'é😀'", "character varying(9)", "é😀"],
    ["text", "'a\\\\b'", "text", "a\\b"],
    ["binary(2)", "x'00ff'", "bytea", "\\x00ff"],
    ["blob", "x'001234'", "bytea", "\\x001234"],
    ["enum('a','b')", "'b'", "text", "b"],
    ["set('a','b')", "'a,b'", "text", "a,b"],
    ["json", "'{\"a\": 1}'", "text", "{\"a\": 1}"],
    ["year", "2024", "integer", "2024"],
    ["date", "'1000-01-01'", "date", "1000-01-01"],
    ["date", "'9999-12-31'", "date", "9999-12-31"],
    ["time", "'00:01:00'", "time without time zone", "00:01:00"],
    [
        "time(6)",
        "'23:59:59.999999'",
        "time without time zone",
        "23:59:59.999999",
    ],
    [
        "datetime",
        "'2024-02-29 03:04:05'",
        "timestamp without time zone",
        "2024-02-29 03:04:05",
    ],
    [
        "datetime(3)",
        "'1950-01-01 00:00:00.001'",
        "timestamp without time zone",
        "1950-01-01 00:00:00.001",
    ],
    [
        "datetime(6)",
        "'9999-12-31 23:59:59.999999'",
        "timestamp without time zone",
        "9999-12-31 23:59:59.999999",
    ],
    [
        "timestamp null",
        "'2024-02-29 03:04:05'",
        "timestamp with time zone",
        "2024-02-29 03:04:05+00",
    ],
    [
        "timestamp(6) null",
        "'2024-02-29 03:04:05.678901'",
        "timestamp with time zone",
        "2024-02-29 03:04:05.678901+00",
    ],
    ["longtext", "''", "text", ""],
];
const OTHER_TABLES: &str =
    "CREATE TABLE composite (day date, id int, price decimal(8,2), PRIMARY KEY (day, id));
    CREATE TABLE truncated (id int PRIMARY KEY);";

struct MariaDb {
    port: u16,
    _server: Server,
}

impl MariaDb {
    fn start(scene: &Scene<'_>) -> Self {
        let (port, data) = (free_port(), scene.path("mariadb").display().to_string());
        let user = Process::start(Command::new("id").arg("-un")).wait().stdout;
        let common = [
            "--no-defaults".into(),
            format!("--datadir={data}"),
            format!("--user={}", user.trim()),
        ];
        let mut install = Command::new("mariadb-install-db");
        Process::start(
            install
                .args(&common)
                .arg("--auth-root-authentication-method=normal"),
        )
        .wait()
        .expect(0);
        let mut command = Command::new("mariadbd");
        command
            .args(&common)
            .args([format!("--port={port}"), format!("--socket={data}/socket")]);
        let options = "--bind-address=127.0.0.1 --log-bin=log --binlog-format=ROW --server-id=1 \
                       --character-set-server=utf8mb4 --default-time-zone=+00:00";
        let server = Server::start(
            command.args(options.split(' ')),
            "KILL",
            &scene.path("mariadb.log"),
        );
        wait_until("MariaDB listens", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self {
            port,
            _server: server,
        }
    }

    /// Rows as `Database::run` gives them.
    fn run(&self, sql: &str) -> Vec<String> {
        let mut client = Command::new("mariadb");
        client.args(
            "--no-defaults --default-character-set=utf8mb4 -h127.0.0.1 -uroot -NB test".split(' '),
        );
        let exit = Process::start(client.arg(format!("-P{}", self.port)).args(["-e", sql])).wait();
        exit.expect(0)
            .stdout
            .lines()
            .map(|line| line.replace('\t', "|"))
            .collect()
    }

    fn connector(&self, name: &str, server_id: usize) -> String {
        format!(
            "connector.class=io.debezium.connector.mariadb.MariaDbConnector\ndatabase.hostname=127.0.0.1\n\
             database.port={}\ndatabase.user=root\ndatabase.password=\ndatabase.ssl.mode=disable\ndatabase.server.id={server_id}\n\
             database.include.list=test\nskipped.operations=none\nbigint.unsigned.handling.mode=precise\n\
             column.propagate.source.type=.*\nschema.history.internal.store.only.captured.tables.ddl=true\n\
             schema.history.internal.kafka.topic=history-of-{name}\n",
            self.port
        )
    }
}

/// Each of `TYPES` as `part` writes it, given its number.
fn listed(part: impl Fn(usize, [&str; 4]) -> String) -> String {
    let parts: Vec<_> = TYPES
        .into_iter()
        .enumerate()
        .map(|(index, kind)| part(index, kind))
        .collect();
    parts.join(", ")
}

fn changes(round: u32) -> String {
    let alteration = match round {
        3 => "ALTER TABLE growing ADD note text, MODIFY n bigint, MODIFY price decimal(12,4);",
        4 => "TRUNCATE truncated;",
        _ => "",
    };
    let grown = if round < 3 {
        "1, 1.25"
    } else {
        "1e12, 12345678.1234, 'added'"
    };
    format!(
        "{alteration} INSERT INTO growing VALUES ({round}, {grown}); INSERT INTO truncated VALUES ({round});
         INSERT INTO typed VALUES ({round}1, 0, {0}), ({round}2, 0, {0}), ({round}3, 0, {0}); UPDATE typed SET n = {round};
         UPDATE typed SET id = -id WHERE id = {round}1; DELETE FROM typed WHERE id = {round}2 - 10;
         INSERT INTO composite SELECT '2024-01-01', {round}0 + seq, seq * 0.33 FROM seq_1_to_9;
         UPDATE composite SET day = day + INTERVAL 1 DAY WHERE id % 4 = 0; DELETE FROM composite WHERE id % 7 = {round}",
        listed(|_, [_, value, ..]| value.into())
    )
}

fn differences(name: &str, source: &MariaDb, mirror: &Database) -> Vec<String> {
    let mut found = Vec::new();
    let mut expect = |query: &str, wanted: Vec<String>| {
        let rows = mirror.try_run(query).unwrap_or_default();
        if rows != wanted {
            found.push(format!("{name}: {query} gives {rows:?}, not {wanted:?}"));
        }
    };
    expect(
        "SELECT DISTINCT error FROM offtake_dead_letters",
        Vec::new(),
    );
    for (index, [_, _, kind, text]) in TYPES.into_iter().enumerate() {
        expect(
            &format!("SELECT DISTINCT c{index}::text FROM typed"),
            vec![text.into()],
        );
        let declared = format!(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'typed'::regclass AND attname = 'c{index}'"
        );
        if name != "mbare" {
            expect(&declared, vec![kind.into()]);
        }
    }
    let key = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'composite'::regclass AND contype = 'p'";
    expect(key, vec!["PRIMARY KEY (day, id)".into()]);
    for (columns, table) in [
        ("id, n", "typed"),
        ("*", "composite"),
        ("*", "truncated"),
        ("*", "growing"),
    ] {
        // The unwrap transform drops truncates, and without a schema nothing says that a scale has grown.
        if ![("mflat", "truncated"), ("mbare", "growing")].contains(&(name, table)) {
            let query = format!("SELECT {columns} FROM {table} ORDER BY id");
            expect(&query, source.run(&query));
        }
    }
    found
}

#[test]
fn one_pipeline_that_is_killed_again_and_again_mirrors_mariadb() {
    let (scene, port) = (Scene::new(1), free_port());
    let source = MariaDb::start(&scene);
    source.run("ALTER DATABASE test CHARACTER SET utf8mb4");
    let typed = |columns: String| {
        format!("CREATE TABLE typed (id int PRIMARY KEY, n int, {columns}); {OTHER_TABLES}")
    };
    source.run(&typed(listed(|index, [kind, ..]| {
        format!("c{index} {kind}")
    })));
    source.run("CREATE TABLE growing (id int PRIMARY KEY, n smallint, price decimal(8,2))");
    source.run(&changes(1));
    let [json, avro, flat, bare] = [""; 4].map(|options| Postgres::shared().new_database(options));
    // Without a schema, a column's digits say what unit its numbers have.
    bare.run(&typed(listed(|index, [own, _, kind, _]| {
        let kind = match own {
            "datetime" => "timestamp(0)",
            "datetime(3)" => "timestamp(3)",
            "time" => "time(0)",
            _ => kind,
        };
        format!("c{index} {kind}")
    })));

    let _registry = start_registry(&scene, port);
    let encodings = [
        ("mjson", as_json(true)),
        ("mavro", as_avro(port)),
        ("mflat", flattened()),
        ("mbare", as_json(false)),
    ];
    let history = format!(
        "schema.history.internal.kafka.bootstrap.servers={}\n",
        scene.kafka.brokers
    );
    let connector = |(index, (name, encoding)): (usize, (&'static str, String))| {
        (
            name,
            source.connector(name, index + 2) + &history + &encoding,
        )
    };
    let _connect = start_connect(
        &scene,
        &encodings
            .into_iter()
            .enumerate()
            .map(connector)
            .collect::<Vec<_>>(),
    );
    let streams =
        "SELECT count(*) FROM information_schema.processlist WHERE command = 'Binlog Dump'";
    await_no_difference(
        || scene.read("connect.log"),
        || {
            source
                .run(streams)
                .into_iter()
                .filter(|count| count != "4")
                .collect()
        },
    );

    // The pattern takes in the topic of schema changes, which is named as the prefix.
    let pipeline = |name: &str, mirror: &Database, keys: &str, rest: &str| {
        let excluded = if name == "mbare" {
            ", exclude: [mbare.test.growing]"
        } else {
            ""
        };
        format!(
            "- name: {name}\n  source: {{kind: kafka, brokers: '$BROKERS', topics: ['{name}(?:\\.test\\.(.*))?']{excluded}}}\n  \
             sink: {{kind: postgres, url: '{}', table: '{{1}}', cdc: {{kind: debezium, {keys}}}, evolve: {{widen: true}}}}\n  {rest}\n",
            mirror.url()
        )
    };
    let in_avro =
        format!("format: {{kind: avro, registry: 'http://127.0.0.1:{port}/apis/ccompat/v7'}}");
    let pipelines = [
        pipeline("mjson", &json, "truncate: apply", ""),
        pipeline("mavro", &avro, "truncate: apply", &in_avro),
        pipeline("mflat", &flat, "flattened: true", ""),
        pipeline("mbare", &bare, "truncate: apply, decimals: precise", ""),
    ];
    scene.file(&format!("pipelines:\n{}", pipelines.concat()));
    let mut random = fastrand::Rng::with_seed(3);
    for round in 2..=6 {
        let _killed_when_dropped = scene.start_reading();
        source.run(&changes(round));
        std::thread::sleep(Duration::from_millis(random.u64(200..2000)));
    }
    let running = scene.start();
    let mirrors = [
        ("mjson", &json),
        ("mavro", &avro),
        ("mflat", &flat),
        ("mbare", &bare),
    ];
    await_no_difference(
        || scene.read("connect.log") + &running.log(),
        || {
            mirrors
                .iter()
                .flat_map(|(name, mirror)| differences(name, &source, mirror))
                .collect()
        },
    );
    running.terminate();
}
