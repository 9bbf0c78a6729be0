//! Under ERROR_LIMIT, a bad line is set aside without its record's other lines.

use super::{job, load, scene, variables};

const CSV: &str =
    "VALUE: {FORMAT: csv, COLUMNS: [{NAME: a, TYPE: int}, {NAME: b, TYPE: text}]}, ERROR_LIMIT: 10";
const LETTERS: &str =
    "SELECT \"offset\", convert_from(value, 'UTF8') FROM offtake_dead_letters ORDER BY 1";

#[test]
fn the_good_lines_land_once_and_a_replay_lands_only_the_bad_ones() {
    let scene = scene(1, "CREATE TABLE t (a int, b text)");
    job(&scene, "", CSV, "TABLE: t", "");
    scene.send(["1,x\n2\n3,\"y\nz\"\n", "4,x", "no,x\n5,x\n6,x,x", "7"]);
    load(&scene, "")
        .expect(0)
        .says("some lines are bad (1 of 3)");
    assert_eq!(
        scene.sql("TABLE t ORDER BY 1"),
        ["1|x", "3|y\nz", "4|x", "5|x"]
    );
    assert_eq!(scene.sql(LETTERS), ["0|2\n", "2|no,x\n6,x,x", "3|7"]);
    let audit = scene
        .run(&format!("audit --json{}", variables(&scene)))
        .expect(0);
    let report = &crate::scene::json(&audit.stdout)["pipelines"][0];
    assert_eq!(
        [
            &report["expected"],
            &report["unexplained"],
            &report["dead_letters"]
        ],
        [4, 0, 3]
    );

    scene.edit(
        "FORMAT: csv",
        "FORMAT: csv, CSV_OPTION: {FILL_MISSING_FIELDS: true}",
    );
    scene.run(&format!("dead-letters replay{}", variables(&scene)));
    assert_eq!(
        scene.sql("SELECT a FROM t ORDER BY 1"),
        ["1", "2", "3", "4", "5", "7"]
    );
    assert_eq!(scene.sql(LETTERS), ["2|no,x\n6,x,x"]);
}

#[test]
fn a_row_that_the_table_refuses_still_takes_its_whole_record() {
    let scene = scene(1, "CREATE TABLE t (a int CHECK (a < 9), b text)");
    job(&scene, "", CSV, "TABLE: t", "");
    scene.send(["1,x\n2\n3,x", "4,x\n5\n9,x"]);
    load(&scene, "")
        .expect(1)
        .says("offset 1: table public.t refuses the row");
    job(
        &scene,
        "",
        CSV,
        "TABLE: t",
        "COMMIT: {SAVE_FAILING_BATCH: true}",
    );
    load(&scene, "").expect(0);
    scene.run(&format!("dead-letters replay{}", variables(&scene)));
    assert_eq!(scene.sql("SELECT a FROM t ORDER BY 1"), ["1", "3"]);
    assert_eq!(scene.sql(LETTERS), ["0|2\n", "1|4,x\n5\n9,x"]);
}

#[test]
fn lines_of_json_are_set_aside_alike_and_other_sinks_rule_it_out() {
    let scene = scene(1, "CREATE TABLE t (j json)");
    job(
        &scene,
        "",
        "VALUE: {FORMAT: jsonl, COLUMNS: [{NAME: j, TYPE: json}]}, ERROR_LIMIT: 10",
        "TABLE: t",
        "",
    );
    scene.send(["[1]\n[2\n\n[3]"]);
    load(&scene, "").expect(0);
    assert_eq!(
        scene.sql("SELECT j::text FROM t ORDER BY 1"),
        ["[1]", "[3]"]
    );
    assert_eq!(scene.sql(LETTERS), ["0|[2\n"]);
    let sink = "kind: sqlite, path: a.db, table: t, on_bad_line: reject-line";
    scene.pipeline("", sink, "format: jsonl");
    scene.run("check").expect(0);
    scene.edit(
        &format!("sink: {{{sink}}}"),
        &format!("sinks: [{{{sink}}}, {{kind: stdout}}]"),
    );
    scene.run("check").expect(2).says("`reject-line` needs");
}
