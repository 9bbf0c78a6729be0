//! Batches in which the table refuses many rows, and `on_duplicate`.

use offtake_testkit::wait_until;
use serde_json::json;

use crate::mirror::{DIALECTS, Dialect, Mirror};

const RECORDS: usize = 2000;

/// Every second record has a negative `n`.
fn half_bad() -> impl Iterator<Item = String> {
    (0..RECORDS as i64)
        .map(|id| json!({"id": id, "n": if id % 2 == 0 { id } else { -id }}).to_string())
}

/// The tuples that were written to `t` and its partitions, also by transactions that failed.
fn tuples_written(mirror: &Mirror, at_least: usize) -> usize {
    let written = || {
        let query = "SELECT sum(n_tup_ins) FROM pg_stat_user_tables WHERE relname IN ('t', 'part')";
        mirror.sql(query)[0].parse().unwrap()
    };
    wait_until("the run's statistics are in", || {
        let others = "pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'offtake%'";
        mirror.scene.db().count(others) == 0 && written() >= at_least
    });
    written()
}

#[test]
fn many_refused_rows_cost_at_most_three_tuples_each_whatever_refuses_them() {
    let stored = format!("INSERT INTO t SELECT -n, -n FROM generate_series(1, {RECORDS}, 2) n");
    let parents = format!(
        "CREATE TABLE p (n int PRIMARY KEY); INSERT INTO p SELECT generate_series(0, {RECORDS})"
    );
    let raises = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN IF NEW.n < 0 THEN RAISE 'negative'; END IF; RETURN NEW; END$$";
    let both: &[&str] = &["", "mode: upsert, key: id"];
    let cases = [
        (format!("CREATE TABLE t (id int, n int UNIQUE); {stored}"), "unique", &["", "where: id >= 0"][..], true),
        (format!("CREATE TABLE t (id int, n int); CREATE UNIQUE INDEX ON t (abs(n)) WHERE n < 0; {stored}"), "unique", &[""], true),
        (format!("{parents}; CREATE TABLE t (id int, n int REFERENCES p)"), "foreign key", both, true),
        ("CREATE TABLE t (id int, n int CHECK (n >= 0), at timestamptz DEFAULT now())".into(), "check", both, true),
        (
            "CREATE TABLE t (id int, n int) PARTITION BY RANGE (n); CREATE TABLE part PARTITION OF t FOR VALUES FROM (0) TO (MAXVALUE)".into(),
            "no partition",
            both,
            true,
        ),
        (format!("CREATE TABLE t (id int, n int, EXCLUDE (n WITH =)); {stored}"), "exclusion", &[""], false),
        (
            format!("CREATE TABLE t (id int, n int); {raises}; CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW EXECUTE PROCEDURE f()"),
            "negative",
            &[""],
            false,
        ),
    ];
    for (table, cause, all_keys, is_found_in_sets) in cases {
        for keys in all_keys {
            let mirror = Mirror::new(Dialect::Postgres, &table, keys);
            let before = mirror.scene.db().count("t");
            mirror.load(half_bad());
            let half = (RECORDS / 2).to_string();
            mirror.expect(
                "SELECT count(*) FROM t WHERE id >= 0 AND id % 2 = 0",
                &[&half],
            );
            mirror.expect(
                &format!("SELECT count(*), count(DISTINCT summary) FROM offtake_dead_letters WHERE \"offset\" % 2 = 1 AND error LIKE '%{cause}%'"),
                &[&format!("{half}|1")],
            );
            let written = tuples_written(&mirror, before + RECORDS / 2) - before;
            let most = if is_found_in_sets {
                2 * RECORDS
            } else {
                3 * RECORDS
            };
            assert!(written <= most, "{table}, {keys}: {written}");
        }
    }
}

/// A record is refused only for what the table holds when its turn comes.
#[test]
fn the_refused_records_are_those_that_inserting_one_at_a_time_would_refuse() {
    let table = "(id int, a int UNIQUE, b int UNIQUE DEFAULT -1, c int CHECK (c <> 0), d int REFERENCES p, e int";
    for (seed, rest) in [(1, ")"), (2, ")"), (3, ", EXCLUDE (e WITH =))")] {
        let mirror = Mirror::new(
            Dialect::Postgres,
            &format!(
                "CREATE TABLE p (d int PRIMARY KEY); INSERT INTO p SELECT generate_series(1, 9);
                 CREATE TABLE t {table}{rest}; CREATE TABLE model {table}{rest}"
            ),
            "",
        );
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..2 {
            let (mut records, mut inserts) = (Vec::new(), String::new());
            for id in round * 300..(round + 1) * 300 {
                let [a, b, e] = [(); 3].map(|()| random.u16(..400));
                let (c, d) = (random.u8(..10), random.u8(..10));
                let mut record = json!({"id": id, "a": a, "b": b, "c": c, "d": d, "e": e});
                let mut b = b.to_string();
                if seed == 2 && random.u8(..20) == 0 {
                    record.as_object_mut().unwrap().remove("b");
                    b = "DEFAULT".into();
                }
                records.push(record.to_string());
                inserts += &format!(
                    "BEGIN INSERT INTO model VALUES ({id}, {a}, {b}, {c}, {d}, {e}); EXCEPTION WHEN integrity_constraint_violation THEN END;"
                );
            }
            mirror.sql(&format!("DO $$BEGIN {inserts} END$$"));
            mirror.load(records);
            assert_eq!(
                mirror.sql("TABLE t ORDER BY 1"),
                mirror.sql("TABLE model ORDER BY 1"),
                "seed {seed}"
            );
        }
        mirror.expect(
            "SELECT count(*) + (SELECT count(*) FROM t) FROM offtake_dead_letters",
            &["600"],
        );
    }
}

#[test]
fn a_constraint_that_is_not_enforced_refuses_nothing() {
    let table = "CREATE TABLE p (n int PRIMARY KEY); CREATE TABLE t (id int CHECK (id <> 7), n int REFERENCES p);
                 ALTER TABLE t DISABLE TRIGGER ALL";
    let mirror = Mirror::new(Dialect::Postgres, table, "");
    mirror.load(half_bad());
    mirror.expect_letters(&[(7, "check")]);
}

#[test]
fn a_duplicate_is_skipped_counted_and_no_difference_in_an_audit() {
    let keyed = "CREATE TABLE t (id int PRIMARY KEY, a text CHECK (a <> 'bad'))";
    let unkeyed = "CREATE TABLE t (id int, a text CHECK (a <> 'bad'))";
    for dialect in DIALECTS {
        for (table, key) in [(keyed, ""), (unkeyed, ", key: id")] {
            let table = format!("{table}; INSERT INTO t VALUES (1, 'stored')");
            let mirror = Mirror::new(dialect, &table, &format!("on_duplicate: skip{key}"));
            let record = |(id, a)| json!({"id": id, "a": a}).to_string();
            let records = [
                (1, "late"),
                (2, "first"),
                (2, "second"),
                (3, "bad"),
                (3, "good"),
            ];
            mirror
                .load(records.map(record))
                .says("2 rows from 5 records")
                .says("2 inserted, 2 skipped, 1 dead letter");
            mirror.expect(
                "SELECT * FROM t ORDER BY 1",
                &["1|stored", "2|first", "3|good"],
            );
            let report = mirror.scene.run("audit").expect(0).stdout;
            assert!(report.contains("may have been there before"), "{report}");
            mirror.sql("DELETE FROM t WHERE id = 2");
            mirror.scene.run("audit").expect(3);
        }
    }
}

#[test]
fn skipping_goes_by_every_unique_key_and_by_nothing_else() {
    let records = [
        r#"{"a":"x","n":1}"#,
        r#"{"a":"X","n":2}"#,
        r#"{"a":"y","n":1}"#,
        r#"{"n":null}"#,
        r#"{"n":null}"#,
    ];
    let table = "CREATE TABLE t (id serial PRIMARY KEY, a text, n int UNIQUE); CREATE UNIQUE INDEX ON t (lower(a))";
    let mirror = Mirror::new(Dialect::Postgres, table, "on_duplicate: skip");
    mirror.load(records);
    mirror.expect(
        "SELECT a, n FROM t ORDER BY id",
        &["x|1", "NULL|NULL", "NULL|NULL"],
    );
    mirror.scene.run("audit").expect(0);

    let table = "CREATE TABLE t (a text UNIQUE, n int, EXCLUDE (n WITH =))";
    let mirror = Mirror::new(Dialect::Postgres, table, "on_duplicate: skip");
    mirror.load([records[0], records[0]]);
    mirror.load([records[2]]);
    mirror.expect_letters(&[(2, "exclusion")]);

    let mirror = Mirror::new(
        Dialect::Postgres,
        "CREATE TABLE t (a text)",
        "on_duplicate: skip",
    );
    mirror
        .scene
        .run("check --connect")
        .expect(2)
        .says("Name the columns as `sink.key`");
    mirror.pipeline("on_duplicate: skip, mode: upsert", "");
    mirror
        .scene
        .run("check")
        .expect(2)
        .says("goes only with `mode: insert`");
}

#[test]
fn letters_of_duplicates_are_replayed_by_skipping_them() {
    for dialect in DIALECTS {
        let table = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)";
        let mirror = Mirror::new(dialect, table, "");
        mirror.load([r#"{"id":1}"#, r#"{"id":2}"#]);
        mirror.sql("DELETE FROM t WHERE id = 2");
        mirror.pipeline("on_duplicate: skip", "");
        mirror
            .scene
            .run("dead-letters replay --dry-run")
            .expect(0)
            .says("2 letters would land and change 1 row,");
        mirror.scene.run("dead-letters replay").expect(0);
        mirror.expect("SELECT id FROM t ORDER BY 1", &["1", "2"]);
        mirror.expect_letters(&[]);
    }
}

#[test]
fn one_bad_record_takes_no_good_one_with_it() {
    let zone = "DO $$BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = %L', current_database(), 'Asia/Tokyo'); END$$";
    let known = "CREATE TABLE known (id int PRIMARY KEY); CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS
                 $$BEGIN INSERT INTO known VALUES (NEW.id); RETURN NEW; END$$";
    let columns = "id int CHECK (id <> 50), at timestamptz, parent int";
    for table in [
        format!("{zone}; CREATE TABLE t ({columns}, CHECK (at::date = '2026-01-02'))"),
        format!(
            "{known}; CREATE TABLE t ({columns} REFERENCES known);
             CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW EXECUTE PROCEDURE f()"
        ),
        format!(
            "CREATE TABLE t ({columns}); CREATE FUNCTION has(int) RETURNS bool LANGUAGE sql AS
             'SELECT $1 IS NULL OR EXISTS (SELECT 1 FROM t WHERE id = $1)'; ALTER TABLE t ADD CHECK (has(parent))"
        ),
    ] {
        // A COPY would hide the earlier rows from the function.
        let keys = if table.contains("has(") { "where: id >= 0" } else { "" };
        let mirror = Mirror::new(Dialect::Postgres, &table, keys);
        let record = |id: usize| json!({"id": id, "at": "2026-01-01T20:00:00Z", "parent": (id > 0).then_some(0)});
        mirror.load((0..200).map(|id| record(id).to_string()));
        mirror.expect_letters(&[(50, "check")]);
    }
}

#[test]
fn a_key_column_that_takes_its_default_still_tells_a_duplicate() {
    for dialect in DIALECTS {
        let table = "CREATE TABLE t (tenant text DEFAULT 'x', id int)";
        let mirror = Mirror::new(dialect, table, "on_duplicate: skip, key: [tenant, id]");
        mirror.load([r#"{"id":1}"#, r#"{"id":1}"#]);
        mirror.load([r#"{"tenant":"x","id":2}"#, r#"{"id":2}"#, r#"{"id":1}"#]);
        mirror.expect("SELECT * FROM t ORDER BY id", &["x|1", "x|2"]);
        mirror.scene.run("audit").expect(0);
    }
    let table = "CREATE TABLE t (id int PRIMARY KEY, a text, low text AS (lower(a)) UNIQUE)";
    let mirror = Mirror::new(Dialect::Sqlite, table, "on_duplicate: skip");
    mirror.load([r#"{"id":1,"a":"x"}"#, r#"{"id":2,"a":"X"}"#]);
    let report = mirror.scene.run("audit").stdout;
    assert!(report.contains("are not known"), "{report}");
}
