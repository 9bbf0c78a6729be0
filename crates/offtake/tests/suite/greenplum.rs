//! The Greenplum dialect. PostgreSQL can run most of it, and its log shows what was sent.

mod cluster;
mod locks;

use offtake_testkit::Postgres;

use crate::mirror::{Dialect, Mirror};
use crate::scene::Scene;

/// What came after PostgreSQL 9.4, on which Greenplum 6 is built, or what Greenplum restricts.
const LACKING: [&str; 15] = [
    "on conflict",
    "merge ",
    "with ",
    "array_position",
    "skip locked",
    "to_jsonb",
    "jsonb_set",
    "column if not exists",
    "index if not exists",
    "generated ",
    "lateral",
    "jit",
    "materialized",
    "overriding",
    "serializable",
];

/// Runs every kind of statement, and returns those of [`LACKING`] that the server was sent.
fn lacking_in_a_run(server: &Postgres, setup: &str, dialect: &str) -> Vec<&'static str> {
    let scene = Scene::new(1);
    scene.database.get_or_init(|| server.new_database(""));
    let mirror = Mirror {
        scene,
        dialect: Dialect::Postgres,
    };
    mirror.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n < 9)); CREATE TABLE v (id int, n int, twice int); {setup}"
    ));
    let log = || {
        std::fs::read_to_string(server.data().with_file_name("log"))
            .unwrap()
            .to_lowercase()
    };
    let logged_before = log().len();
    let tables = "tables: [{table: t, mode: upsert}, {table: new, evolve: true},
                           {table: v, mode: upsert, key: id, version: n, columns: {twice: {sql: n * 2}}, where: id > 0}]";
    mirror.pipeline(&format!("{tables}, dialect: {dialect}"), "");
    mirror.load([
        r#"{"id":1,"n":1}"#,
        r#"{"id":2,"n":9}"#,
        r#"{"id":3,"n":1}"#,
        "3 =>",
    ]);
    mirror.load([r#"{"id":1,"n":2,"more":true}"#]);
    for command in [
        "check --connect",
        "offsets history",
        "offsets reset --to latest",
    ] {
        mirror.scene.run(command).expect(0);
    }
    let log = log();
    mirror.expect(
        "SELECT * FROM t; SELECT * FROM v; SELECT count(more) FROM new",
        &["1|2", "1|2|4", "1"],
    );
    let sent = log[logged_before..].replace("with time zone", "");
    assert!(sent.contains("with (format binary)"));
    let sent = sent.replace("with (format binary)", "");
    LACKING
        .into_iter()
        .filter(|word| sent.contains(word))
        .collect()
}

#[test]
fn nothing_is_sent_that_greenplum_6_lacks_whether_it_is_named_or_detected() {
    let server =
        Postgres::start("log_statement = all\nfsync = off\nsearch_path = 'public, pg_catalog'");
    let banner = "CREATE FUNCTION version() RETURNS text LANGUAGE sql AS $$SELECT 'PostgreSQL 9.4.26 (Greenplum Database 6.27.1)'::text$$";
    assert_eq!(lacking_in_a_run(&server, "", "greenplum"), [""; 0]);
    assert_eq!(lacking_in_a_run(&server, banner, "auto"), [""; 0]);
    assert!(lacking_in_a_run(&server, "", "auto").contains(&"on conflict"));
}

#[test]
fn a_feature_that_the_server_lacks_is_not_waited_for() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (id int);
         CREATE FUNCTION odd() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM date_trunc('timezone', now()); RETURN NEW; END$$;
         CREATE TRIGGER odd BEFORE INSERT ON t FOR EACH ROW EXECUTE PROCEDURE odd()",
        "mode: insert",
    );
    mirror.send([r#"{"id":1}"#]);
    mirror
        .scene
        .run("run --until-end")
        .expect(2)
        .says("not supported")
        .says("lacks this feature");
    mirror.expect_letters(&[]);
}
