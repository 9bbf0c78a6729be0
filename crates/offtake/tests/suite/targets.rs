//! Targets that are no plain, narrow table: views, rules, policies, partitions, defaults and many
//! columns.

use serde_json::{Map, json};

use crate::mirror::{DIALECTS, Dialect, Mirror};
use crate::scene::Scene;

const RECORDS: [&str; 3] = [r#"{"id":1,"a":"x"}"#, r#"{"id":2}"#, r#"{"id":3,"a":"z"}"#];

#[track_caller]
fn expect_way(scene: &Scene<'_>, way: &str) {
    let report = scene.run("check --connect").expect(0).stdout;
    assert!(report.contains(&format!("written by {way}")), "{report}");
}

#[test]
fn a_view_takes_inserts_and_upserts_with_the_defaults_of_its_table() {
    let views = "CREATE TABLE base (own int GENERATED ALWAYS AS IDENTITY, k int PRIMARY KEY, text text DEFAULT 'default', s serial);
                 CREATE VIEW inner_view AS SELECT s, text, k, own FROM base WHERE k IN (SELECT generate_series(1, 9));
                 CREATE VIEW t AS SELECT k AS id, text AS a, upper(text) AS \"{loud}\", own, s FROM inner_view";
    for (keys, way) in [
        ("", "INSERT from a temporary table, since it is a view"),
        ("mode: upsert, key: id", "UPDATE and INSERT"),
    ] {
        let mirror = Mirror::new(Dialect::Postgres, views, keys);
        expect_way(&mirror.scene, way);
        mirror.load([RECORDS[0], RECORDS[1], r#"{"id":3,"a":null,"s":70}"#]);
        mirror.expect(
            "SELECT * FROM base ORDER BY 2",
            &["1|1|x|1", "2|2|default|2", "3|3|NULL|70"],
        );
        mirror.scene.run("audit").expect(0);
    }
}

#[test]
fn a_view_that_takes_no_insert_is_refused_until_it_has_a_trigger() {
    let view = "CREATE TABLE base (id int, a text); CREATE VIEW t AS SELECT DISTINCT * FROM base";
    let in_postgres = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN INSERT INTO base VALUES (NEW.*); RETURN NEW; END$$;
                       CREATE TRIGGER f INSTEAD OF INSERT ON t FOR EACH ROW EXECUTE PROCEDURE f()";
    let in_sqlite = "CREATE TRIGGER f INSTEAD OF INSERT ON t BEGIN INSERT INTO base VALUES (NEW.id, NEW.a); END";
    for (dialect, trigger) in [
        (Dialect::Postgres, in_postgres),
        (Dialect::Sqlite, in_sqlite),
    ] {
        let mirror = Mirror::new(dialect, view, "");
        mirror
            .scene
            .run("check --connect")
            .expect(2)
            .says("is a view");
        mirror.sql(trigger);
        mirror.load(RECORDS).says("3 rows");
        mirror.expect("SELECT * FROM base", &["1|x", "2|NULL", "3|z"]);
    }
}

#[test]
fn a_rule_is_obeyed_also_when_it_comes_under_a_run() {
    let tables = "CREATE TABLE t (id int PRIMARY KEY, a text); CREATE TABLE other (id int)";
    let mirror = Mirror::new(Dialect::Postgres, tables, "");
    let running = mirror.scene.start();
    mirror.send([r#"{"id":0}"#]);
    mirror.scene.await_rows("t", 1);
    mirror.sql("CREATE RULE r AS ON INSERT TO t DO INSTEAD INSERT INTO other VALUES (NEW.id)");
    mirror.send(RECORDS);
    mirror.scene.await_rows("other", 3);
    running.terminate().says("4 rows");
    mirror.expect("SELECT id FROM t", &["0"]);
    expect_way(
        &mirror.scene,
        "INSERT from a temporary table, since it has a rule",
    );

    let also = format!(
        "{tables}; CREATE RULE r AS ON INSERT TO t DO ALSO INSERT INTO other VALUES (NEW.id)"
    );
    for keys in ["mode: upsert", "on_duplicate: skip"] {
        let mirror = Mirror::new(Dialect::Postgres, &also, keys);
        mirror.load(RECORDS);
        mirror.load(RECORDS);
        mirror.expect(
            "SELECT id FROM other JOIN t USING (id) ORDER BY 1",
            &["1", "2", "3"],
        );
    }
}

#[test]
fn a_check_names_each_missing_privilege_and_the_load_then_passes_row_level_security() {
    let (scene, user) = (Scene::new(1), offtake_testkit::unique("tenant"));
    scene.sql(&format!(
        "CREATE TABLE t (id int, a text, s serial); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE USER {user}; GRANT CREATE ON SCHEMA public TO {user}"
    ));
    scene.pipeline(
        "",
        &format!("kind: postgres, url: '$URL?user={user}', table: t"),
        "",
    );
    for (cause, remedy) in [
        ("permission denied", format!("GRANT INSERT ON t TO {user}")),
        (
            "GRANT USAGE ON SEQUENCE",
            format!("GRANT USAGE ON t_s_seq TO {user}"),
        ),
        (
            "CREATE POLICY",
            "CREATE POLICY own ON t FOR INSERT WITH CHECK (id <> 3)".into(),
        ),
    ] {
        scene.run("check --connect").expect(1).says(cause);
        scene.sql(&remedy);
    }
    expect_way(
        &scene,
        "INSERT from a temporary table, since it has row-level security",
    );
    scene.send(RECORDS);
    scene.load().says("1 dead letter");
    assert_eq!(scene.sql("SELECT id FROM t"), ["1", "2"]);
}

#[test]
fn a_foreign_table_takes_rows_if_its_wrapper_does() {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE EXTENSION postgres_fdw; CREATE EXTENSION file_fdw",
        "",
    );
    let (port, name) = (mirror.scene.db().port, &mirror.scene.db().name);
    mirror.sql(&format!(
        "CREATE TABLE base (id int, a text); CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE SERVER own FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{port}', dbname '{name}');
         CREATE FOREIGN TABLE t (id int, a text) SERVER files OPTIONS (filename '/dev/null')"
    ));
    mirror
        .scene
        .run("check --connect")
        .expect(2)
        .says("a foreign table that takes no INSERT");
    mirror.sql("DROP FOREIGN TABLE t; CREATE FOREIGN TABLE t (id int, a text) SERVER own OPTIONS (table_name 'base')");
    mirror
        .scene
        .run("check --connect")
        .expect(1)
        .says("user mapping");
    mirror.sql("CREATE USER MAPPING FOR CURRENT_USER SERVER own OPTIONS (user 'postgres')");
    mirror.load(RECORDS);
    mirror.pipeline("mode: upsert, key: id", "");
    mirror
        .load([r#"{"id":2,"a":"y"}"#, r#"{"id":4}"#])
        .says("1 inserted, 1 updated");
    mirror.expect(
        "SELECT * FROM base ORDER BY 1",
        &["1|x", "2|y", "3|z", "4|NULL"],
    );
}

#[test]
fn a_default_that_comes_and_goes_takes_no_statement_for_each_row() {
    // The array makes it text COPY.
    for more in ["", ", tags int[] DEFAULT ARRAY[1, 2]"] {
        let table = format!(
            "CREATE TABLE t (id int, at timestamptz DEFAULT now(), day date DEFAULT '2020-02-03', s serial,
                             note text DEFAULT lower('A\tB'), nothing text DEFAULT nullif('a', lower('A')){more})"
        );
        let mirror = Mirror::new(Dialect::Postgres, &table, "");
        let given = |id| json!({"id": id, "at": "2001-01-01T00:00:00Z", "day": "2002-01-01", "s": 0, "note": "own", "nothing": "own", "tags": [3]});
        mirror.load((0..200).map(|id| {
            if id % 2 == 0 {
                given(id)
            } else {
                json!({"id": id})
            }
            .to_string()
        }));
        mirror.expect(
            "SELECT at > now() - interval '1 hour', day::text, note, nothing, bool_and(s = (id + 1) / 2), count(*) FROM t GROUP BY 1, 2, 3, 4 ORDER BY 1",
            &["f|2002-01-01|own|own|f|100", "t|2020-02-03|a\tb|NULL|t|100"],
        );
        mirror.expect(
            "SELECT count(DISTINCT xmin::text || ' ' || cmin::text) < 20 FROM t",
            &["t"],
        );
    }
}

#[test]
fn partial_upserts_work_up_to_the_limit_of_columns() {
    let cases = [
        (Dialect::Postgres, 1600, ""),
        (
            Dialect::Postgres,
            1600,
            ", version: c1, update_when: new.c1 >= old.c1, where: id >= 0, columns: {c2: {sql: id}}",
        ),
        (Dialect::Greenplum, 450, ""),
        (Dialect::Sqlite, 1600, ", where: id >= 0"),
    ];
    for (dialect, width, keys) in cases {
        let columns: String = (1..width)
            .map(|column| format!(", c{column} int"))
            .collect();
        let table = format!("CREATE TABLE t (id int PRIMARY KEY{columns} DEFAULT 7)");
        let mirror = Mirror::new(dialect, &table, &format!("mode: upsert{keys}"));
        let (mut random, mut rows) = (fastrand::Rng::with_seed(5), vec![vec![None; width]; 10]);
        for round in 0..2 {
            let mut record = |number: usize| {
                let id = number % rows.len();
                let mut fields = vec![
                    (0, Some(id)),
                    (1, Some(round * 100 + number)),
                    (2, Some(id)),
                ];
                let count = if number == 50 { width } else { 3 };
                fields.extend((0..count).map(|_| {
                    (
                        random.usize(3..width),
                        Some(random.usize(..9)).filter(|&value| value > 0),
                    )
                }));
                let mut record = Map::new();
                for (column, value) in fields {
                    rows[id][column] = Some(value);
                    record.insert(
                        if column == 0 {
                            "id".into()
                        } else {
                            format!("c{column}")
                        },
                        json!(value),
                    );
                }
                json!(record).to_string()
            };
            mirror.load((0..100).map(&mut record).collect::<Vec<_>>());
        }
        let line = |row: &Vec<Option<Option<usize>>>| {
            let cell = |column: usize| row[column].unwrap_or((column == width - 1).then_some(7));
            let cells = (0..width)
                .map(|column| cell(column).map_or("NULL".into(), |value| value.to_string()));
            cells.collect::<Vec<_>>().join("|")
        };
        assert!(
            mirror.sql("SELECT * FROM t ORDER BY id") == Vec::from_iter(rows.iter().map(line)),
            "{dialect:?}{keys}"
        );
    }
}

#[test]
fn a_hot_key_under_update_when_is_written_only_a_few_times() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, best varchar(9) COLLATE \"C\", n int); CREATE TABLE written (n bigint)";
    let note = "INSERT INTO written SELECT n_tup_upd FROM pg_stat_xact_user_tables WHERE relid = 't'::regclass";
    let keys = format!("mode: upsert, update_when: new.best > old.best, after_batch: \"{note}\"");
    let mirror = Mirror::new(Dialect::Postgres, table, &keys);
    let record = |n: usize| {
        json!({"id": 1, "best": format!("{:04}", if n.is_multiple_of(2) { n } else { 0 }), "n": n})
            .to_string()
    };
    mirror
        .load((0..1000).map(record))
        .says("1 inserted, 499 updated, 500 skipped");
    mirror.expect("SELECT * FROM t", &["1|0998|998"]);
    mirror.expect("SELECT max(n) < 20 FROM written", &["t"]);
}

const PARTITIONS: &str =
    "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 't'::regclass ORDER BY 1";

#[test]
fn partitions_are_created_for_the_times_that_come_but_not_for_wild_ones() {
    let times = [
        "2026-01-31T23:30:00-01:00",
        "2026-01-31T10:00:00Z",
        "9999-01-01T00:00:00Z",
        "1970-01-01T00:00:05Z",
    ];
    let records = || {
        (0..)
            .zip(times)
            .map(|(id, at)| json!({"id": id, "at": at, "text": at}).to_string())
    };
    let computed = "columns: {at: {sql: 'text::timestamptz'}}, inputs: {text: text}";
    for (kind, keys, names) in [
        ("timestamptz", "day", ["t_p20260131", "t_p20260201"]),
        (
            "timestamp",
            "month, mode: upsert",
            ["t_p202601", "t_p202602"],
        ),
        (
            "date",
            &format!("day, {computed}"),
            ["t_p20260131", "t_p20260201"],
        ),
    ] {
        let table = format!(
            "CREATE TABLE t (id int, at {kind}, PRIMARY KEY (id, at)) PARTITION BY RANGE (at)"
        );
        let mirror = Mirror::new(
            Dialect::Postgres,
            &table,
            &format!("create_partitions: {keys}"),
        );
        mirror.send(records());
        mirror.scene.run("preview").expect(0);
        mirror.expect(PARTITIONS, &[]);
        mirror.scene.load();
        mirror.expect(PARTITIONS, &names);
        mirror.expect_letters(&[
            (2, "`create_partitions` adds none"),
            (3, "`create_partitions` adds none"),
        ]);
        mirror.scene.run("audit").expect(0);
    }
}

#[test]
fn new_partitions_fit_between_those_that_are_there_and_stop_at_the_limit() {
    let table = "CREATE TABLE t (at timestamptz DEFAULT now(), n int) PARTITION BY RANGE (at);
                 CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2020-01-01 23:00Z'); CREATE TABLE t_p20200102 ()";
    let mirror = Mirror::new(
        Dialect::Postgres,
        table,
        "create_partitions: day, max_partitions: 3",
    );
    let at = |time: &str| json!({"at": format!("2020-01-{time}Z")}).to_string();
    mirror.load([at("01T23:30:00"), at("02T00:00:00")]);
    mirror.load([at("03T00:00:00"), r#"{"n":1}"#.into()]);
    assert_eq!(
        mirror.sql(PARTITIONS)[..3],
        ["old", "t_p20200101", "t_p20200102_2"]
    );
    mirror.expect_letters(&[(2, "`max_partitions`")]);
    mirror.pipeline("create_partitions: day", "");
    mirror
        .scene
        .run("dead-letters replay --dry-run")
        .expect(0)
        .says("1 letter would land");
    mirror.scene.run("dead-letters replay").expect(0);

    mirror.sql(
        "CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES ('2020-01-09 12:00Z')",
    );
    mirror
        .load([at("09T00:00:00"), at("10T00:00:00")])
        .says("gets no partition p20200109");
    mirror.expect(
        "SELECT count(*) FROM rest UNION ALL SELECT count(*) FROM t",
        &["2", "7"],
    );
}

#[test]
fn create_partitions_needs_a_table_that_is_partitioned_by_time() {
    for (dialect, cause) in DIALECTS.into_iter().zip([
        "PARTITION BY RANGE",
        "PARTITION BY RANGE",
        "SQLite has no partitions",
    ]) {
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE t (at date)",
            "create_partitions: day",
        );
        mirror.scene.run("check --connect").expect(2).says(cause);
    }
}

#[test]
fn a_second_user_is_told_what_to_be_granted_and_that_is_enough() {
    let (scene, user) = (Scene::new(1), offtake_testkit::unique("service"));
    scene.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, a text); CREATE USER {user}"
    ));
    scene.pipeline("", "kind: postgres, url: '$URL', table: t", "");
    scene.load();
    let sink = format!("kind: postgres, url: '$URL?user={user}', table: t, mode: upsert");
    scene.pipeline("", &sink, "");
    for (privileges, tables) in [
        (
            "GRANT SELECT, INSERT, UPDATE, DELETE",
            "offtake_positions, offtake_history, offtake_dead_letters",
        ),
        ("GRANT INSERT", "t"),
        ("GRANT SELECT, UPDATE, DELETE", "t"),
    ] {
        scene.run("check --connect").expect(1).says(privileges);
        scene.sql(&format!("{privileges} ON {tables} TO {user}"));
    }
    scene.run("check --connect").expect(0);
    scene.send(RECORDS);
    scene.load();
    assert_eq!(scene.sql("SELECT count(*) FROM t"), ["3"]);
}
