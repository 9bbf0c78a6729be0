//! What only a real Greenplum 6 can show. `scripts/test-greenplum` runs these.

use offtake_testkit::{Process, wait_until};

use crate::mirror::{Dialect, Mirror};

const MONTHS: &str =
    "PARTITION BY RANGE (d) (START ('2024-01-01') END ('2024-04-01') EVERY (interval '1 month'))";

/// The dialect is left to the server, which must be Greenplum.
fn cluster(definition: &str, keys: &str) -> Mirror {
    let mirror = Mirror::new(
        Dialect::Postgres,
        "SELECT 1 FROM gp_segment_configuration",
        keys,
    );
    mirror.sql(definition);
    mirror
}

#[test]
#[ignore = "needs Greenplum"]
fn an_upsert_moves_a_row_to_its_new_partition() {
    for (storage, keys) in [
        ("", ""),
        (
            "WITH (appendonly = true, orientation = column)",
            ", update_when: new.n > old.n",
        ),
    ] {
        let table = format!(
            "CREATE TABLE t (id int, d date, n int, note text DEFAULT 'new') {storage} DISTRIBUTED BY (id) {MONTHS}"
        );
        let mirror = cluster(&table, &format!("mode: upsert, key: id{keys}"));
        mirror.load(
            (1..4).map(|id| format!(r#"{{"id":{id},"d":"2024-01-05","n":1,"note":"kept"}}"#)),
        );
        mirror.load([
            r#"{"id":1,"d":"2024-02-05","n":2}"#,
            r#"{"id":2,"n":2}"#,
            r#"{"id":3,"d":"2030-01-01","n":2}"#,
            r#"{"id":4,"d":"2024-01-05","n":1}"#,
            r#"{"id":4,"d":"2024-03-05","n":2}"#,
        ]);
        mirror.expect(
            "SELECT *, right(tableoid::regclass::text, 1) FROM t ORDER BY 1",
            &[
                "1|2024-02-05|2|kept|2",
                "2|2024-01-05|2|kept|1",
                "3|2024-01-05|1|kept|1",
                "4|2024-03-05|2|new|3",
            ],
        );
        mirror.expect_letters(&[(5, "no partition")]);
    }
}

#[test]
#[ignore = "needs Greenplum"]
fn an_upsert_moves_a_row_to_its_new_segment_with_the_columns_that_nothing_maps() {
    let mirror = cluster(
        "CREATE TABLE t (place numeric, id int, unmapped text) DISTRIBUTED BY (place);
         INSERT INTO t SELECT 0, generate_series(0, 19), 'kept';
         CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RETURN NEW; END$$;
         CREATE TRIGGER pass BEFORE UPDATE ON t FOR EACH ROW EXECUTE PROCEDURE pass()",
        "mode: update, key: id, fill: inputs, inputs: {id: int, place: numeric}",
    );
    mirror.load((0..20).map(|id| format!(r#"{{"id":{id},"place":{id}.0}}"#)));
    mirror.expect(
        "SELECT count(*), count(DISTINCT gp_segment_id) > 1 FROM t",
        &["20|t"],
    );
    mirror.expect(
        "SELECT * FROM t WHERE place::text <> (id || '.0') OR unmapped IS NULL",
        &[],
    );
}

#[test]
#[ignore = "needs Greenplum"]
fn a_function_that_a_segment_may_not_run_is_found_by_check_and_stops_the_run() {
    let mirror = cluster(
        "CREATE TABLE t (name text); CREATE TABLE names (id int, name text) DISTRIBUTED BY (id); INSERT INTO names VALUES (1, 'a');
         CREATE FUNCTION name_of(int) RETURNS text STRICT LANGUAGE sql AS 'SELECT name FROM names WHERE id = $1'",
        "inputs: {j: {from: ., type: json}}, columns: {name: {sql: \"name_of((j->>'id')::int)\"}}",
    );
    mirror
        .scene
        .run("check --connect")
        .expect(2)
        .says("accesses relation")
        .says("names");
    mirror.send([r#"{"id":1}"#]);
    mirror
        .scene
        .run("run --until-end")
        .expect(2)
        .says("accesses relation");
    mirror.sql("ALTER TABLE names SET DISTRIBUTED REPLICATED");
    mirror.scene.run("check --connect").expect(0);
    mirror.scene.load();
    mirror.expect("SELECT * FROM t", &["a"]);
    mirror.expect_letters(&[]);
}

#[test]
#[ignore = "needs Greenplum"]
fn other_features_that_the_server_lacks_stop_the_run_too() {
    let reading = "CREATE TABLE t (id int); CREATE TABLE seen (id int);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN INSERT INTO seen VALUES (1); RETURN NEW; END$$;
        CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW EXECUTE PROCEDURE note()";
    for (definition, keys) in [
        (reading, "mode: insert"),
        ("CREATE TABLE t (id int)", "dialect: postgres"),
    ] {
        let mirror = cluster(definition, keys);
        mirror.send([r#"{"id":1}"#]);
        mirror
            .scene
            .run("run --until-end")
            .expect(2)
            .says("lacks this feature");
    }
}

#[test]
#[ignore = "needs Greenplum"]
fn a_readable_external_table_is_refused_though_copy_would_report_success() {
    let mirror = cluster(
        "CREATE EXTERNAL WEB TABLE t (id int) EXECUTE 'true' FORMAT 'text'",
        "mode: insert",
    );
    mirror.send([r#"{"id":1}"#]);
    for command in ["check --connect", "run --until-end"] {
        mirror
            .scene
            .run(command)
            .expect(2)
            .says("readable external table");
    }
}

#[test]
#[ignore = "needs Greenplum"]
fn every_table_is_a_heap_and_spread_whatever_the_default_storage() {
    let tables = "tables: [{table: clicks}, {table: keyed, mode: upsert, key: id, version: id, pick_by: [id]}, {table: fleeting}]";
    let mirror = cluster(
        "CREATE UNLOGGED TABLE fleeting (id int) DISTRIBUTED RANDOMLY; CREATE TABLE seen (name text, storage text, key text)",
        "",
    );
    let options = "appendonly=true, orientation=column, compresstype=zlib";
    mirror.sql(&format!(
        "ALTER DATABASE {} SET gp_default_storage_options = '{options}'",
        mirror.scene.db().name
    ));
    let listing = "SELECT regexp_replace(relname, '_[0-9a-f]+$', ''), relstorage, distkey::text
        FROM pg_class JOIN gp_distribution_policy ON localoid = oid WHERE relname ~ '^(offtake|clicks|keyed)'";
    mirror.pipeline(
        &format!("{tables}, after_batch: \"INSERT INTO seen {listing}\""),
        "",
    );
    mirror.send(
        (0..40)
            .map(|id| format!(r#"{{"kind":"click","id":{id}}}"#))
            .chain(["7 =>".into(), "{".into()]),
    );
    for command in ["check --connect", "preview", "run --until-end", "audit"] {
        mirror.scene.run(command).expect(0);
    }
    mirror.expect(
        "SELECT count(*), count(DISTINCT gp_segment_id) > 1 FROM clicks; SELECT count(*) FROM keyed",
        &["40|t", "39"],
    );
    mirror.expect(
        "SELECT DISTINCT storage FROM seen; SELECT count(DISTINCT name) FROM seen",
        &["h", "10"],
    );
    let by_key = ["keyed|2", "offtake_positions|1 2 3", "offtake_rounds|4"];
    mirror.expect(
        "SELECT DISTINCT name, key FROM seen WHERE key <> '' ORDER BY 1",
        &by_key,
    );
    mirror.sql("DELETE FROM keyed WHERE id = 3");
    mirror.scene.run("audit").expect(3);
}

#[test]
#[ignore = "needs Greenplum"]
fn the_next_start_drops_the_temporary_schema_of_a_run_that_was_killed() {
    let mirror = cluster("CREATE TABLE t (id int)", "mode: upsert, key: id");
    let orphans = "pg_namespace WHERE nspname ~ '^pg_(toast_)?temp_' AND substring(nspname, '[0-9]+')::int NOT IN (SELECT sess_id FROM pg_stat_activity)";
    let mut anothers = mirror.scene.db().psql();
    let killed = "BEGIN; SELECT pg_terminate_backend(pg_backend_pid())";
    Process::start(anothers.args(["-c", "CREATE TEMP TABLE anothers (id int)", "-c", killed]))
        .wait();
    mirror.scene.await_rows(orphans, 2);
    mirror.send([r#"{"id":1}"#]);
    mirror.scene.crash_at("in-transaction:1");
    mirror.scene.await_rows(orphans, 4);
    mirror.scene.load();
    wait_until("only the other program's are left", || {
        mirror.scene.db().count(orphans) == 2
    });
    mirror.expect(
        "SELECT relname FROM pg_class WHERE relpersistence = 't'",
        &["anothers"],
    );
}
