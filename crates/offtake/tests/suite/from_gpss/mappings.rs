//! What a mapping's expressions come to.

use super::{JSON, job, load, scene, variables};

#[test]
fn an_expression_may_end_with_an_alias() {
    let scene = scene(
        1,
        "CREATE TABLE t (a int, b text, c text, d int, e text, f int)",
    );
    let input = "VALUE: {FORMAT: csv, COLUMNS: [{NAME: a, TYPE: int}]}";
    job(
        &scene,
        "",
        input,
        r#"TABLE: t, MAPPING: {a: a + 1 as a, b: 'CAST(a AS text) AS "B b";', c: "'as c -- as d'",
           d: (a + 2) d, e: "E'it\\'s' as e -- it's", f: CASE WHEN a = 1 THEN abs(-4) END}"#,
        "",
    );
    scene.send(["1"]);
    load(&scene, "").expect(0);
    assert_eq!(scene.sql("TABLE t"), ["2|1|as c -- as d|3|it's|4"]);
}

#[test]
fn of_the_rows_that_a_mapping_expands_the_last_wins() {
    let mapping = "MAPPING: {a: \"(jsonb_array_elements(j)->>'a')::int\", b: \"jsonb_array_elements(j)->>'b'\", d: \"'2024-01-05'\"}";
    for clauses in ["", ", ORDER_COLUMNS: [d]", ", UPDATE_CONDITION: b <> ext.b"] {
        let scene = scene(1, "CREATE TABLE t (a int, b text, d date)");
        job(
            &scene,
            "",
            JSON,
            &format!("TABLE: t, MODE: merge, MATCH_COLUMNS: [a], {mapping}{clauses}"),
            "",
        );
        scene.send([
            r#"[{"a":1,"b":"first"},{"a":2,"b":"first"},{"a":2,"b":"second"},{"a":1,"b":"last"}]"#,
            r#"[{"a":2,"b":"last"}]"#,
        ]);
        scene
            .run(&format!("preview{}", variables(&scene)))
            .expect(0);
        load(&scene, "").expect(0);
        assert_eq!(
            scene.sql("SELECT a, b FROM t ORDER BY 1"),
            ["1|last", "2|last"],
            "{clauses}"
        );
    }
}

#[test]
fn picks_and_casts_are_copied_and_a_doubtful_value_gets_the_answer_of_the_sql() {
    let scene = scene(
        1,
        "CREATE TABLE t (id int, n int, at timestamp, place bigint, today date DEFAULT current_date)",
    );
    let note = "CREATE TABLE ways (way text); CREATE FUNCTION note() RETURNS void LANGUAGE plpgsql AS $$DECLARE raw regclass; BEGIN
        SELECT oid INTO raw FROM pg_class WHERE relname LIKE 'offtake_raw%' AND relnamespace = pg_my_temp_schema();
        EXECUTE 'INSERT INTO ways SELECT ''staged '' || (j->>''id'') FROM ' || raw; END$$";
    scene.sql(note);
    let input = format!(
        "{JSON}, META: {{COLUMNS: [{{NAME: m, TYPE: json}}], FORMAT: json}}, ERROR_LIMIT: 9"
    );
    let mapping = "id: (j->>'id')::int, n: CAST(j->'in'->>'n' AS int), at: (j->>'at')::timestamp, place: (m->>'offset')::bigint";
    let rest = "COMMIT: {MAX_ROW: 1, SAVE_FAILING_BATCH: true}\n  TASK: {POST_BATCH_SQL: SELECT note(), BATCH_INTERVAL: 1}";
    job(
        &scene,
        "",
        &input,
        &format!("TABLE: t, MAPPING: {{{mapping}}}"),
        rest,
    );
    scene.send([
        r#"{"id":1,"in":{"n":"7"},"at":"2024-01-05T10:00:00+02:00"}"#,
        r#"{"id":2,"in":{"n":" 8 "},"at":"Jan 5 2024"}"#,
        r#"{"id":3,"in":{"n":1.0}}"#,
        "{",
        r#"{"id":5}"#,
    ]);
    load(&scene, "").expect(0);
    let rows = [
        "1|7|2024-01-05 10:00:00|0|t",
        "2|8|2024-01-05 00:00:00|1|t",
        "5|NULL|NULL|4|t",
    ];
    assert_eq!(
        scene.sql("SELECT id, n, at, place, today IS NOT NULL FROM t ORDER BY 1"),
        rows
    );
    assert_eq!(scene.sql("TABLE ways"), ["staged 2"]);
    assert_eq!(
        scene.sql("SELECT \"offset\" FROM offtake_dead_letters ORDER BY 1"),
        ["2", "3"]
    );
    scene.run(&format!("audit{}", variables(&scene))).expect(0);
}

#[test]
fn an_audit_accepts_what_order_columns_leave_under_any_batching_and_nothing_else() {
    let scene = scene(1, "CREATE TABLE t (id int, v text, d int)");
    let input = "VALUE: {FORMAT: csv, COLUMNS: [{NAME: id, TYPE: int}, {NAME: v, TYPE: text}, {NAME: d, TYPE: int}]}";
    let clauses = "MATCH_COLUMNS: [id], UPDATE_COLUMNS: [v], ORDER_COLUMNS: [d], DELETE_CONDITION: v = 'gone'";
    job(
        &scene,
        "",
        input,
        &format!("TABLE: t, MODE: merge, {clauses}"),
        "",
    );
    for run in [
        ["1,old,1", "2,old,5", "3,old,5", "4,gone,5"],
        ["1,new,2", "2,new,4", "3,gone,4", "4,new,4"],
    ] {
        scene.send(run);
        load(&scene, "").expect(0);
    }
    assert_eq!(
        scene.sql("TABLE t ORDER BY 1"),
        ["1|new|1", "2|new|5", "4|new|4"]
    );
    let audit = || scene.run(&format!("audit --json{}", variables(&scene)));
    let report = &crate::scene::json(&audit().expect(0).stdout)["pipelines"][0];
    assert_eq!(
        [
            &report["expected"],
            &report["found"],
            &report["unexplained"]
        ],
        [3, 3, 0]
    );
    for tampering in [
        "(1, 'old', 1)",
        "(1, 'new', 3)",
        "(1, 'new', 1), (1, 'new', 1)",
        "(9, 'new', 1)",
    ] {
        scene.sql(&format!(
            "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES {tampering}"
        ));
        audit().expect(3);
    }
}
