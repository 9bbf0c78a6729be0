//! The first release's example of `offtake-runtime`, built with this build's.

use std::process::Command;

use offtake_testkit::Process;

use crate::scene::{POSTGRES, Scene};

#[test]
fn the_released_example_adds_its_field_to_each_record_once() {
    let example = std::env::var_os("OFFTAKE_RELEASED_EXAMPLE");
    let example = example.expect("OFFTAKE_RELEASED_EXAMPLE names the built example");
    let scene = Scene::new(1);
    scene.sql("CREATE TABLE t (n int, origin jsonb)");
    scene.pipeline("", POSTGRES, "");
    let run = || Process::start(Command::new(&example).arg(scene.path("p.yaml"))).wait();

    scene.send([r#"{"n": 7}"#, "no JSON", r#"{"n": 8}"#]);
    run().expect(0).says("2 rows, 1 dead letters");
    run().expect(0).says("0 rows, 0 dead letters");
    let rows = scene.sql("SELECT n, origin->>'offset' FROM t ORDER BY n");
    assert_eq!(rows, ["7|0", "8|2"]);
}
