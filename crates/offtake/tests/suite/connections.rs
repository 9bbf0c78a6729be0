//! Logging in to PostgreSQL, directly and through PgBouncer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use offtake_testkit::{Postgres, Process, Server, free_port, wait_until};

use crate::scene::{NUMBERED, Scene};

const PASSWORD: &str = "s3cret:p@ss";

/// Makes `NAME.crt` and `NAME.key` in the server's folder, self-signed as PostgreSQL's manual does
/// it.
pub fn certify(server: &Postgres, name: &str, common_name: &str) -> String {
    let path = server.data().join(name).display().to_string();
    let mut openssl = Postgres::unprivileged("openssl");
    openssl.args([
        "req",
        "-new",
        "-x509",
        "-nodes",
        "-days",
        "2",
        "-subj",
        &format!("/CN={common_name}"),
    ]);
    Process::start(openssl.args([
        "-out",
        &format!("{path}.crt"),
        "-keyout",
        &format!("{path}.key"),
    ]))
    .wait()
    .expect(0);
    path
}

#[test]
fn passwords_and_each_sslmode_work_as_in_libpq_and_no_secret_is_shown() {
    let server = Postgres::start("");
    let (own, stranger, client) = (
        certify(&server, "server", "localhost"),
        certify(&server, "stranger", "localhost"),
        certify(&server, "client", "certified"),
    );
    // As PostgreSQL's JDBC driver wants it.
    let mut openssl = Postgres::unprivileged("openssl");
    openssl.args("pkcs8 -topk8 -nocrypt -outform DER".split(' '));
    openssl.args([
        "-in",
        &format!("{client}.key"),
        "-out",
        &format!("{client}.pk8"),
    ]);
    Process::start(&mut openssl).wait().expect(0);
    let scene = Scene::new(1);
    scene.database.get_or_init(|| server.new_database(""));
    scene.sql(&format!("{NUMBERED}; CREATE USER secure SUPERUSER PASSWORD '{PASSWORD}'; CREATE USER plain SUPERUSER; CREATE USER certified SUPERUSER"));
    let rules = [
        "host all postgres 127.0.0.1/32 trust",
        "hostssl all secure 127.0.0.1/32 scram-sha-256",
        "hostnossl all plain 127.0.0.1/32 trust",
        "hostssl all certified 127.0.0.1/32 cert",
        "local all plain trust\n",
    ];
    fs::write(server.data().join("pg_hba.conf"), rules.join("\n")).unwrap();
    server.configure("ssl = on\nssl_ca_file = 'client.crt'");
    server.kill();
    server.revive();
    fs::write(
        scene.path(".pgpass"),
        format!(
            "127.0.0.1:{}:*:secure:{}\n",
            server.port,
            PASSWORD.replace(':', "\\:")
        ),
    )
    .unwrap();
    fs::set_permissions(scene.path(".pgpass"), fs::Permissions::from_mode(0o600)).unwrap();

    let (secure, home) = (
        "secure:s3cret%3Ap%40ss@127.0.0.1",
        scene.path("").display().to_string(),
    );
    let socket = server.data().parent().unwrap().display().to_string();
    let cases = [
        (secure, String::new(), None, None),
        (secure, "sslmode=allow".into(), None, None),
        (
            secure,
            "sslmode=require&channel_binding=require".into(),
            None,
            None,
        ),
        (
            secure,
            format!("sslmode=verify-ca&sslrootcert={own}.crt"),
            None,
            None,
        ),
        (
            secure,
            format!("sslmode=verify-full&sslrootcert={own}.crt&host=localhost"),
            None,
            None,
        ),
        (
            secure,
            "sslmode=verify-full&host=localhost".into(),
            Some(("SSL_CERT_FILE", format!("{own}.crt"))),
            None,
        ),
        (
            secure,
            format!("sslmode=verify-full&sslrootcert={own}.crt"),
            None,
            Some("certificate"),
        ),
        (
            secure,
            format!("sslmode=verify-ca&sslrootcert={stranger}.crt"),
            None,
            Some("certificate"),
        ),
        (
            secure,
            format!("sslmode=require&sslrootcert={stranger}.crt"),
            None,
            Some("certificate"),
        ),
        (secure, "sslmode=verify-ca".into(), None, Some("root.crt")),
        (
            secure,
            String::new(),
            Some(("PGSSLMODE", "disable".into())),
            Some("pg_hba.conf"),
        ),
        (
            "secure:s3cret-but-wrong@127.0.0.1",
            String::new(),
            None,
            Some("password authentication failed"),
        ),
        ("secure@127.0.0.1", String::new(), None, Some("PGPASSWORD")),
        (
            "secure@127.0.0.1",
            String::new(),
            Some(("PGPASSWORD", PASSWORD.into())),
            None,
        ),
        (
            "secure@127.0.0.1",
            String::new(),
            Some(("HOME", home)),
            None,
        ),
        ("plain@127.0.0.1", "sslmode=disable".into(), None, None),
        ("plain@127.0.0.1", "sslmode=prefer".into(), None, None),
        (
            "plain@127.0.0.1",
            "sslmode=require".into(),
            None,
            Some("pg_hba.conf"),
        ),
        (
            "plain@127.0.0.1",
            "dbname=nowhere".into(),
            None,
            Some("does not exist"),
        ),
        ("plain@", String::new(), Some(("PGHOST", socket)), None),
        (
            "certified@127.0.0.1",
            format!("sslcert={client}.crt&sslkey={client}.key"),
            None,
            None,
        ),
        (
            "certified@127.0.0.1",
            format!("sslcert={client}.crt&sslkey={client}.pk8"),
            None,
            None,
        ),
    ];
    for (login, parameters, variable, refusal) in cases {
        scene.feed(1);
        scene.pipeline(
            "",
            &format!(
                "kind: postgres, url: 'postgres://{login}:{}/{}?{parameters}', table: t",
                server.port,
                scene.db().name
            ),
            "",
        );
        let exit = Process::start(scene.command("run --until-end --verbose").envs(variable)).wait();
        assert!(!exit.stderr.contains("s3cret"), "{}", exit.stderr);
        assert_eq!(
            exit.code,
            Some(refusal.is_some().into()),
            "{login} {parameters}: {}",
            exit.stderr
        );
        exit.says(refusal.unwrap_or("row"));
    }
    scene.expect_exactly_once();
}

#[test]
fn pgbouncer_in_transaction_mode_works() {
    let scene = Scene::with_table(
        2,
        &format!("{NUMBERED}; ALTER TABLE t ADD CHECK (p < 9), ADD unused int4range"),
    );
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    // DISCARD ALL after each transaction takes away whatever a session might count on.
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = transaction\nserver_reset_query = DISCARD ALL\nserver_reset_query_always = 1\nmin_pool_size = 3\nserver_round_robin = 1\n",
        scene.db().port
    );
    fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
    let found = Process::start(
        Command::new("sh").args(["-c", "PATH=$PATH:/usr/sbin command -v pgbouncer"]),
    )
    .wait()
    .expect(0)
    .stdout;
    let _pooler = Server::start(
        Postgres::unprivileged(found.trim()).arg(folder.path().join("pgbouncer.ini")),
        "KILL",
        &folder.path().join("log"),
    );
    wait_until("PgBouncer listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });

    scene.pipeline(
        "",
        &format!(
            "kind: postgres, url: 'postgres://postgres@127.0.0.1:{port}/{}', table: t",
            scene.db().name
        ),
        "batch: {records: 50}",
    );
    scene.feed(500);
    scene.load();
    scene.expect_exactly_once();
    scene.feed(10);
    scene.send([r#"{"p": 9}"#]);
    assert!(
        !scene
            .load()
            .says("20 rows from 21 records")
            .stderr
            .contains("waiting")
    );
}

const REVOCATION_LISTS: &str = r#"set -e
openssl req -x509 -nodes -days 2 -subj /CN=ca -keyout ca.key -out ca.crt
openssl req -x509 -nodes -days 2 -subj /CN=localhost -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt
printf '[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256\ndefault_crl_days = 2' > ca.conf
touch index
ca="openssl ca -config ca.conf -cert ca.crt -keyfile ca.key"
$ca -gencrl -out none.crl
$ca -revoke server.crt
$ca -gencrl -out server.crl"#;

#[test]
fn each_parameter_of_libpq_is_honoured_or_refused_by_name() {
    let (scene, server) = (Scene::new(1), Postgres::start(""));
    Process::start(
        Postgres::unprivileged("sh")
            .args(["-c", REVOCATION_LISTS])
            .current_dir(server.data()),
    )
    .wait()
    .expect(0);
    server.configure("ssl = on\nssl_max_protocol_version = 'TLSv1.2'");
    server.kill();
    server.revive();
    scene.database.get_or_init(|| server.new_database(""));
    let home = server.data().display().to_string();
    for (parameters, variable, code, says) in [
        (
            "keepalives=1&keepalives_idle=30&gssencmode=disable",
            None,
            0,
            "row",
        ),
        (
            "hostaddr=127.0.0.1&host=localhost&sslmode=verify-full",
            None,
            0,
            "row",
        ),
        ("", Some(("PGSSLCRL", format!("{home}/none.crl"))), 0, "row"),
        (
            "",
            Some(("PGSSLCRL", format!("{home}/server.crl"))),
            1,
            "revoked",
        ),
        (
            "ssl_min_protocol_version=TLSv1.3",
            None,
            1,
            "protocol version",
        ),
        ("gssencmode=require", None, 2, "`gssencmode`"),
        (
            "",
            Some(("PGREQUIREAUTH", "gss".into())),
            2,
            "PGREQUIREAUTH",
        ),
    ] {
        let url = format!("$URL?sslmode=verify-ca&sslrootcert={home}/ca.crt&{parameters}");
        scene.pipeline("", &format!("kind: postgres, url: '{url}', table: t"), "");
        Process::start(scene.command("run --until-end").envs(variable))
            .wait()
            .expect(code)
            .says(says);
    }
}
