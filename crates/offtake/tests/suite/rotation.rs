//! Passwords and certificates that are replaced under a running pipeline. Those of buckets and
//! catalogs are in `lake/rotation.rs`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use offtake_testkit::checker::EXACTLY_ONCE;
use offtake_testkit::{Kafka, Postgres, Process, free_port, wait_until};
use serde_json::json;

use crate::connections::certify;
use crate::formats::{framed, registry};
use crate::producing::output;
use crate::scene::{NUMBERED, POSTGRES, Scene};
use crate::secured::{administer, make_certificates};

/// As a secret store's agent does it.
pub fn replace(scene: &Scene<'_>, name: &str, content: impl AsRef<[u8]>) {
    let new = scene.path("new");
    fs::write(&new, content).unwrap();
    fs::set_permissions(&new, fs::Permissions::from_mode(0o600)).unwrap();
    fs::rename(new, scene.path(name)).unwrap();
}

/// Replaces a file with a secret that is refused, and expects the run to say so and to wait.
#[track_caller]
pub fn rotate_badly(scene: &Scene<'_>, running: &Process, name: &str, secret: &str, refusal: &str) {
    replace(scene, name, secret);
    wait_until(&format!("{name} is read, and gets `{refusal}`"), || {
        let log = running.log();
        let since = log.split_once(&format!("/{name} has changed"));
        since.is_some_and(|(_, since)| {
            (since.lines()).any(|line| line.contains("waiting: ") && line.contains(refusal))
        })
    });
}

#[track_caller]
pub fn expect_discreet_end(running: Process) {
    let log = running.terminate().stderr;
    assert!(!log.contains("s3cret"), "{log}");
}

/// Its user `loader` needs a password, and `certified` a certificate.
fn strict_postgres() -> (Postgres, String) {
    let server = Postgres::start("");
    certify(&server, "server", "localhost");
    let client = certify(&server, "client", "certified");
    let rules = "host all postgres 127.0.0.1/32 trust\nhost all loader 127.0.0.1/32 scram-sha-256\nhostssl all certified 127.0.0.1/32 cert\n";
    fs::write(server.data().join("pg_hba.conf"), rules).unwrap();
    server.configure("ssl = on\nssl_ca_file = 'client.crt'");
    server.kill();
    server.revive();
    (server, client)
}

#[test]
fn postgresql_takes_a_rotated_password_or_certificate_and_nothing_else_changes() {
    let (server, client) = strict_postgres();
    let users = "CREATE USER loader SUPERUSER PASSWORD 's3cret-1'; CREATE USER certified SUPERUSER";
    server.new_database("").run(users);
    let password_file = "loader:${file:password}";
    let logins = [
        (password_file, "", "", ", connections: 2", ""),
        // Only this process knows how far it has come.
        (
            password_file,
            "",
            "start: latest",
            "",
            "delivery: none\npositions: none",
        ),
        ("loader", "passfile=$HOME/passfile", "", "", ""),
        // As an imported connector has it.
        (
            "loader",
            "",
            "",
            ", password: '${properties:secrets:db}'",
            "",
        ),
        (
            "certified",
            "sslcert=$HOME/client.crt&sslkey=$HOME/client.key",
            "",
            "",
            "",
        ),
    ];
    let hand_out = |scene: &Scene<'_>, password: &str| {
        replace(scene, "password", format!("{password}\n"));
        replace(scene, "secrets", format!("db={password}\n"));
        replace(scene, "passfile", format!("*:*:*:loader:{password}\n"));
        for ending in ["crt", "key"] {
            let content = fs::read(format!("{client}.{ending}")).unwrap();
            replace(scene, &format!("client.{ending}"), content);
        }
    };
    let runs = logins.map(|(user, query, source, sink, rest)| {
        let scene = Scene::new(2);
        let database = scene.database.get_or_init(|| server.new_database(""));
        scene.sql(NUMBERED);
        let query = query.replace("$HOME", scene.path("").to_str().unwrap());
        let url = format!(
            "postgres://{user}@127.0.0.1:{}/{}?{query}",
            server.port, database.name
        );
        let sink = format!("kind: postgres, url: '{url}', table: '${{file:table}}'{sink}");
        scene.pipeline(source, &sink, rest);
        replace(&scene, "table", "t");
        hand_out(&scene, "s3cret-1");
        let running = scene.start_reading();
        scene.feed(5);
        scene.expect_exactly_once();
        // Only a reload may take these.
        scene.edit("${file:table}", "edited");
        replace(&scene, "table", "edited");
        (scene, running)
    });

    let (first, first_run) = &runs[0];
    first.sql("ALTER USER loader PASSWORD 's3cret-2'");
    certify(&server, "client", "certified");
    first.sql("SELECT pg_reload_conf()");
    first.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename IN ('loader', 'certified')");
    for (scene, running) in &runs {
        scene.feed(5);
        running.await_log("cannot connect to PostgreSQL");
    }
    rotate_badly(
        first,
        first_run,
        "password",
        "s3cret-wrong",
        "Check the user and the password",
    );
    for (scene, _) in &runs {
        hand_out(scene, "s3cret-2");
        scene.feed(5);
    }
    for (scene, running) in runs {
        scene.expect_exactly_once();
        expect_discreet_end(running);
    }
}

#[test]
fn hooks_run_once_however_often_a_login_is_rotated() {
    let (server, _) = strict_postgres();
    (server.new_database("")).run("CREATE USER loader SUPERUSER PASSWORD 's3cret-1'");
    let scene = Scene::new(2);
    let database = scene.database.get_or_init(|| server.new_database(""));
    scene.sql(NUMBERED);
    scene.sql("CREATE TABLE hooks (n serial, name text)");
    let [before, after] =
        ["before", "after"].map(|name| format!("INSERT INTO hooks (name) VALUES ('{name}')"));
    let sink = format!(
        "kind: postgres, url: 'postgres://loader:${{file:password}}@127.0.0.1:{}/{}', table: t, before: [TRUNCATE t, \"{before}\"], after: \"{after}\"",
        server.port, database.name
    );
    scene.pipeline("", &sink, "");
    replace(&scene, "password", "s3cret-1");
    let running = scene.start_reading();
    scene.feed(5);
    scene.expect_exactly_once();

    scene.sql("ALTER USER loader PASSWORD 's3cret-2'");
    scene.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'loader'");
    scene.feed(5);
    running.await_log("cannot connect to PostgreSQL");
    rotate_badly(
        &scene,
        &running,
        "password",
        "s3cret-wrong",
        "Check the user",
    );
    replace(&scene, "password", "s3cret-2");
    scene.expect_exactly_once();
    let hooks = "SELECT name FROM hooks ORDER BY n";
    assert_eq!(scene.sql(hooks), ["before"]);
    expect_discreet_end(running);
    assert_eq!(scene.sql(hooks), ["before", "after"]);
}

#[test]
fn a_registry_takes_a_rotated_password() {
    let (address, _) = registry(
        json!({"/schemas/ids/1": {"schema": r#"{"type": "record", "name": "r", "fields": [{"name": "id", "type": "int"}]}"#}}),
    );
    let scene = Scene::with_table(1, "CREATE TABLE t (id int)");
    let login = format!("url: 'http://{address}', username: ada, password: '${{file:password}}'");
    scene.pipeline(
        "",
        POSTGRES,
        &format!("format: {{kind: avro, registry: {{{login}}}}}"),
    );
    replace(&scene, "password", "s3cret-of-old");
    scene.send([framed(1, b"\x04")]);
    let running = scene.start();
    running.await_log("refuses the login");
    replace(&scene, "password", "s3cret");
    scene.await_rows("t", 1);
    expect_discreet_end(running);
    assert_eq!(scene.sql("SELECT id FROM t"), ["2"]);
}

/// Each pipeline is a member of a group, and copies its topic in transactions.
#[test]
fn each_kafka_client_takes_rotated_passwords_certificates_and_stores() {
    let folder = tempfile::tempdir().unwrap();
    let current = folder.path().join("current");
    let new_authority = || {
        let _ = fs::remove_dir_all(&current);
        fs::create_dir(&current).unwrap();
        make_certificates(&current);
    };
    new_authority();
    let [mutual, sasl] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let (home, scram) = (
        current.display(),
        "org.apache.kafka.common.security.scram.ScramLoginModule required",
    );
    let listeners = format!("PLAINTEXT://$BROKERS,SSL://{mutual},SASL_PLAINTEXT://{sasl}");
    let settings = format!(
        "listeners={listeners},CONTROLLER://$CONTROLLER\nadvertised.listeners={listeners}
         ssl.keystore.type=PEM\nssl.keystore.location={home}/broker.pem\nssl.truststore.type=PEM\nssl.truststore.location={home}/ca.crt
         ssl.client.auth=required\nsasl.enabled.mechanisms=SCRAM-SHA-256
         listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config={scram};"
    );
    let kafka = Kafka::start(&settings, &["-Xmx384m", "-XX:TieredStopAtLevel=1"]);
    let set_password = |password: &str| {
        let words = format!(
            "--alter --entity-type users --entity-name ada --add-config SCRAM-SHA-256=[password={password}]"
        );
        administer(&kafka, "org.apache.kafka.tools.ConfigCommand", &words);
    };
    set_password("s3cret-1");

    let password = format!(
        "security.protocol: SASL_PLAINTEXT, sasl.mechanism: SCRAM-SHA-256, sasl.jaas.config: '{scram} username=\"ada\" password=\"${{file:password}}\";'"
    );
    let pem = "security.protocol: SSL, ssl.ca.location: ca.crt, ssl.certificate.location: client.crt, ssl.key.location: client.key";
    let stores = "security.protocol: SSL, ssl.truststore.location: trust.jks, ssl.keystore.location: client.jks, ssl.key.password: s3cret-of-key";
    let hand_out = |scene: &Scene<'_>, password: &str| {
        replace(scene, "password", password);
        for name in [
            "ca.crt",
            "client.crt",
            "client.key",
            "trust.jks",
            "client.jks",
        ] {
            replace(scene, name, fs::read(current.join(name)).unwrap());
        }
    };
    let expect_copied = |scene: &Scene<'_>| {
        wait_until("all is copied", || {
            output(scene, "%s").len() >= scene.total_sent()
        });
        assert_eq!(scene.judge(&output(scene, "%s")), EXACTLY_ONCE);
    };
    let runs = [
        ("native", &sasl, password.as_str(), "refuses the login"),
        ("librdkafka", &sasl, &password, "refuses the login"),
        ("native", &mutual, pem, "is not trusted"),
        ("librdkafka", &mutual, stores, "is not trusted"),
    ]
    .map(|(client, brokers, properties, refusal)| {
        let scene = Scene::on(&kafka, 1, &[]);
        kafka.create_topic(&format!("{}-out", scene.topic), 1, &[]);
        scene.file(&format!("name: $TOPIC\nsource: {{brokers: '{brokers}', topics: [$TOPIC], group: $TOPIC, client: {client}, properties: {{session.timeout.ms: 6000, heartbeat.interval.ms: 1000, {properties}}}}}\nsink: {{kind: kafka, topic: $TOPIC-out}}"));
        hand_out(&scene, "s3cret-1");
        scene.feed(5);
        let running = scene.start();
        (scene, running, refusal)
    });
    runs.iter().for_each(|(scene, ..)| expect_copied(scene));

    set_password("s3cret-2");
    new_authority();
    kafka.kill();
    kafka.revive();
    for (scene, running, refusal) in &runs {
        scene.feed(5);
        running.await_log(refusal);
    }
    rotate_badly(
        &runs[0].0,
        &runs[0].1,
        "password",
        "s3cret-wrong",
        "refuses the login",
    );
    rotate_badly(
        &runs[3].0,
        &runs[3].1,
        "client.jks",
        "half written",
        "librdkafka refuses",
    );
    for (scene, ..) in &runs {
        hand_out(scene, "s3cret-2");
        scene.feed(5);
    }
    for (scene, running, _) in runs {
        expect_copied(&scene);
        expect_discreet_end(running);
    }
}
