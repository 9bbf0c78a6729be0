//! Real input: the flights that left New York in 2013, from the nycflights13 data (CC0).

use std::fs;

use offtake_testkit::{Process, tool};

use crate::scene::Scene;

pub fn scene() -> Scene<'static> {
    Scene::with_table(
        3,
        "CREATE TABLE t (year smallint, month smallint, day smallint, dep_time int, sched_dep_time int, dep_delay numeric, arr_time int,
           sched_arr_time int, arr_delay real, carrier char(2), flight int, tailnum text, origin varchar(3), dest text,
           air_time double precision, distance bigint, hour smallint, minute smallint, time_hour timestamptz);
         CREATE TABLE expected (LIKE t)",
    )
}

#[test]
fn the_flights_sent_as_json_equal_what_psql_loads_from_the_csv() {
    let scene = scene();
    scene.send_flights();
    expect_what_psql_loads(&scene, "336,776 rows from 336,776 records");
}

pub fn expect_what_psql_loads(scene: &Scene<'_>, summary: &str) {
    let path = tool("flights.csv");
    let copy = "COPY expected FROM STDIN WITH (FORMAT csv, HEADER, NULL 'NA')";
    Process::start_with_input(
        scene.db().psql().args(["-c", copy]),
        fs::File::open(path).unwrap(),
    )
    .wait()
    .expect(0);

    Process::start(&mut scene.command("run --until-end"))
        .wait_long()
        .expect(0)
        .says(summary);
    let differences = "SELECT count(*) FROM (SELECT t::text FROM t EXCEPT ALL SELECT expected::text FROM expected) d";
    assert_eq!(
        scene.sql(&format!(
            "SELECT count(*) FROM t; SELECT count(*) FROM expected; {differences}"
        )),
        ["336776", "336776", "0"]
    );
}
