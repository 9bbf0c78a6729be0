//! Exactly once in PostgreSQL, through freezes, takeovers and lost answers. Kills of every sink are
//! in `conformance`.

use offtake_testkit::{Cut, Process, Proxy, wait_until};

use crate::scene::{NUMBERED, POSTGRES, Scene};

fn through_proxy(scene: &Scene<'_>) -> Proxy {
    let proxy = Proxy::to(scene.db().port);
    scene.pipeline(
        "",
        &format!(
            "kind: postgres, url: 'postgres://postgres@127.0.0.1:{}/{}', table: t",
            proxy.port,
            scene.db().name
        ),
        "",
    );
    proxy
}

#[test]
fn a_connection_that_dies_during_commit_leaves_each_row_once() {
    // With a key, rows sent twice would pass for bad records.
    let scene = Scene::with_table(2, &format!("{NUMBERED}; CREATE UNIQUE INDEX ON t (p, n)"));
    let proxy = through_proxy(&scene);
    let running = scene.start_reading();
    for cut in [Cut::AfterCommit, Cut::BeforeCommit, Cut::LateCommit] {
        proxy.arm(cut);
        scene.feed(20);
        wait_until("the connection is cut", || proxy.has_fired());
        scene.feed(20);
        scene.expect_exactly_once();
    }
    running
        .terminate()
        .says("the outcome of a commit is unknown")
        .says("240 rows from 240 records");
}

#[test]
fn a_writer_that_froze_in_its_transaction_is_replaced_and_then_refused() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.feed(100);
    let frozen = Process::start(
        scene
            .command("run")
            .env("OFFTAKE_FAIL_POINT", "in-transaction:1:freeze"),
    );
    wait_until("the first writer freezes", || frozen.is_frozen());
    assert_eq!(
        scene.db().count("t"),
        0,
        "it has run on past the fail point"
    );
    let successor = scene.start();
    successor.await_log("standing by");
    scene.expect_exactly_once();

    frozen.signal("CONT");
    frozen.await_log("fenced");
    frozen.await_log("standing by");
    scene.feed(100);
    scene.expect_exactly_once();

    successor.terminate();
    scene.feed(100);
    scene.expect_exactly_once();
    frozen.terminate().says("200 rows");
}

#[test]
fn a_writer_that_froze_in_the_middle_of_copy_holds_its_successor_up_for_a_bounded_time() {
    let scene = Scene::with_table(1, NUMBERED);
    let proxy = through_proxy(&scene);
    proxy.arm(Cut::StallInCopy);
    scene.feed(100);
    let stalled = scene.start();
    wait_until("the first writer stalls", || proxy.has_fired());
    stalled.signal("STOP");
    let successor = scene.start();
    scene.expect_exactly_once();
    successor.terminate().says("froze inside a transaction");
}

#[test]
fn an_idle_owner_keeps_its_lease_until_it_dies() {
    let scene = Scene::with_table(1, NUMBERED);
    let owner = scene.start_reading();
    let standby = Process::start(
        scene
            .command("run")
            .arg("--data-dir")
            .arg(scene.path("elsewhere")),
    );
    standby.await_log("standing by");
    let first_lease = scene
        .sql("SELECT lease_until FROM offtake_positions")
        .remove(0);
    scene.await_rows(
        &format!(
            "offtake_positions WHERE now() > timestamptz '{first_lease}' + interval '3 seconds'"
        ),
        1,
    );
    assert!(!standby.log().contains(": reading "));
    owner.signal("KILL");
    scene.feed(10);
    scene.expect_exactly_once();
    standby.terminate().says("taking over");
}

#[test]
fn a_signal_commits_what_is_in_flight() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.pipeline("", POSTGRES, "batch: {records: 8, wait: 1h}");
    scene.feed(10);
    let running = scene.start();
    scene.await_rows("t", 8);
    running.signal("INT");
    running.wait().expect(0).says("10 rows from 10 records");
    scene.expect_exactly_once();
}
