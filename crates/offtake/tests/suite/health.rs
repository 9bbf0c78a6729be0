//! A pipeline that is unwell does not look well.

use std::fs;
use std::process::Command;

use offtake_testkit::{Kafka, Process, wait_until};
use serde_json::json;

use crate::scene::{NUMBERED, POSTGRES, Scene, json, repository};
use crate::status::{get, listening, metric};

fn await_states(address: &str, source: &str, sink: &str) {
    wait_until(
        &format!("the source is {source} and the sink {sink}"),
        || {
            let metrics = get(&format!("{address}/metrics"), &[]);
            let is_in = |(side, state): (&str, &str)| {
                let (name, end) = (
                    format!("offtake_{side}_state{{"),
                    format!("state=\"{state}\"}} 1"),
                );
                metrics
                    .lines()
                    .any(|line| line.starts_with(&name) && line.ends_with(&end))
            };
            [("source", source), ("sink", sink)].into_iter().all(is_in)
        },
    );
}

fn await_health(address: &str, says: &str, code: &str) {
    wait_until(&format!("the health check says `{says}`"), || {
        let answer = get(&format!("{address}/healthz"), &[]);
        answer.contains(says) && answer.ends_with(code)
    });
}

/// Whether the example alert fires once the present metrics have stood for an hour.
fn fires(scene: &Scene<'_>, address: &str, alert: &str) -> bool {
    let metrics = get(&format!("{address}/metrics"), &[]);
    let samples = metrics
        .lines()
        .filter(|line| line.starts_with("offtake_"))
        .filter_map(|line| line.rsplit_once(' '));
    let series: Vec<_> = samples
        .map(|(series, value)| json!({"series": series, "values": format!("{value}x60")}))
        .collect();
    let check = json!({
        "expr": format!("count(ALERTS{{alertname=\"{alert}\", alertstate=\"firing\"}}) > bool 0"),
        "eval_time": "1h",
        "exp_samples": [{"labels": "{}", "value": 1}],
    });
    let test = json!({
        "rule_files": [repository("examples/alerts.yaml")],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}],
    });
    fs::write(scene.path("alerts.json"), test.to_string()).unwrap();
    Process::start(
        Command::new("promtool")
            .args(["test", "rules"])
            .arg(scene.path("alerts.json")),
    )
    .wait()
    .code
        == Some(0)
}

#[test]
fn the_source_and_the_sink_each_have_a_state_and_lag_is_unknown_in_an_outage() {
    let kafka = Kafka::for_tests();
    let scene = Scene::on(&kafka, 1, &[]);
    scene.sql(NUMBERED);
    scene.pipeline("", POSTGRES, "");
    let (_running, address) = listening(&scene);
    await_states(&address, "running", "running");
    wait_until("the lag is known", || {
        metric(&address, "lag_records") == Some(0.0)
    });
    assert!(!fires(&scene, &address, "OfftakeLagUnknown"));

    let locker = scene.db().other_session();
    locker.run("BEGIN; LOCK t");
    scene.feed(10);
    await_states(&address, "running", "waiting");
    kafka.kill();
    await_states(&address, "waiting", "waiting");
    locker.run("COMMIT");
    await_states(&address, "waiting", "running");
    await_health(&address, "does not answer", "503");
    wait_until("the lag is unknown", || {
        metric(&address, "lag_records")
            .or(metric(&address, "lag_seconds"))
            .is_none()
    });
    assert!(
        fires(&scene, &address, "OfftakeLagUnknown")
            && fires(&scene, &address, "OfftakePipelineUnhealthy")
    );
    kafka.revive();
    await_health(&address, "ok", "200");
    scene.expect_exactly_once();
}

#[test]
fn the_lag_of_a_failed_pipeline_stays_true() {
    let scene = Scene::new(1);
    scene.file(
        "x-source: &source {kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC]}\npipelines:
- {name: failing, source: *source, sink: {kind: file, path: json.txt}, format: json}
- {name: well, source: *source, sink: {kind: file, path: raw.txt}}",
    );
    let (_running, address) = listening(&scene);
    let an_hour_ago = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 3_600_000;
    scene
        .producer
        .send_whole(&scene.topic, 0, None, Some(b"{"), Some(an_hour_ago));
    scene.producer.flush();
    await_health(&address, "failing: stopped", "503");
    scene.feed(499);
    wait_until("the lag shows", || {
        metric(&address, "lag_records") == Some(500.0)
    });
    assert!(fires(&scene, &address, "OfftakeBehind"));
}

#[test]
fn a_topic_that_is_misspelt_or_deleted_is_waited_for_in_the_open() {
    let scene = Scene::with_table(1, NUMBERED);
    scene.pipeline("topics: [$TOPIC, $TOPIC-2]", POSTGRES, "");
    let ((_running, address), second) = (listening(&scene), format!("{}-2", scene.topic));
    await_health(&address, &format!("has no topic {second}"), "503");
    await_states(&address, "waiting", "running");
    scene.feed(5);
    scene.expect_exactly_once();
    scene.kafka.create_topic(&second, 1, &[]);
    await_health(&address, "ok", "200");
    scene.kafka.delete_topic(&scene.topic);
    await_health(&address, &format!("has no topic {}", scene.topic), "503");
}

#[test]
fn an_audits_verdict_says_what_is_not_in_the_table_and_what_was_not_checked() {
    let scene = Scene::with_table(
        1,
        &format!("{NUMBERED}; ALTER TABLE t ADD CHECK (n >= 600)"),
    );
    let verdict = || {
        scene
            .run("audit")
            .expect(0)
            .stdout
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    scene.feed(600);
    scene.load();
    assert!(
        verdict().contains("not in the output: 600 dead letters"),
        "{}",
        verdict()
    );
    let backup = scene.db().back_up();
    scene.feed(40);
    scene.load();
    scene.db().restore(&backup);
    assert!(
        verdict().contains("not checked: 40 offsets not loaded yet"),
        "{}",
        verdict()
    );
}

#[test]
fn a_load_that_a_signal_cuts_short_says_that_it_is_incomplete() {
    let scene = Scene::with_table(1, NUMBERED);
    let locker = scene.db().other_session();
    locker.run("BEGIN; LOCK t IN SHARE MODE");
    scene.feed(10);
    let running = Process::start(&mut scene.command("run --until-end --json"));
    running.await_log("waiting");
    let cut_short = running.terminate().says("incomplete");
    assert_eq!(json(&cut_short.stdout)["pipelines"][0]["complete"], false);
    locker.run("COMMIT");
    let whole = scene.run("run --until-end --json").expect(0);
    assert!(
        json(&whole.stdout)["pipelines"][0]["complete"] == true
            && !whole.stderr.contains("incomplete")
    );
}

#[test]
fn one_connection_that_is_stuck_makes_the_pipeline_unhealthy() {
    let scene = Scene::with_table(2, NUMBERED);
    scene.sql(&crate::error_classes::trigger(
        "IF NEW.p = 0 THEN RAISE disk_full USING MESSAGE = 'no room'; END IF",
    ));
    scene.edit("table: t", "table: t, connections: 2");
    let (_running, address) = listening(&scene);
    scene.under_load(|| {
        scene.await_rows("t", 10);
        await_health(&address, "no room", "503");
    });
}

#[test]
fn a_file_that_is_misspelt_is_waited_for_in_the_open() {
    let scene = Scene::new(1);
    scene.file("name: lines\nsource: {kind: file, path: app.log}\nsink: {kind: stdout}");
    let (_running, address) = listening(&scene);
    await_health(&address, "there is no file", "503");
    fs::write(scene.path("app.log"), "").unwrap();
    await_health(&address, "ok", "200");
}
