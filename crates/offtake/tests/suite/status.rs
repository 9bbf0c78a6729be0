//! `run --listen`: metrics judged by promtool, the health check, and the page in Chromium.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use offtake_testkit::{Process, free_port, wait_until};

use crate::scene::{NUMBERED, Scene, json, repository};

pub fn listening(scene: &Scene<'_>) -> (Process, String) {
    let port = free_port();
    let running =
        Process::start(&mut scene.command(&format!("run --stuck-after 2s --listen {port}")));
    running.await_log(&format!("status page is at http://127.0.0.1:{port}/"));
    (running, format!("http://127.0.0.1:{port}"))
}

/// The body, and then the status code.
pub fn get(url: &str, options: &[&str]) -> String {
    Process::start(
        Command::new("curl")
            .args(["-s", "--noproxy", "*", "-w", "%{http_code}", url])
            .args(options),
    )
    .wait()
    .expect(0)
    .stdout
}

pub fn metric(address: &str, name: &str) -> Option<f64> {
    get(&format!("{address}/metrics"), &[])
        .lines()
        .find_map(|line| {
            line.strip_prefix(&format!("offtake_{name}{{"))?
                .rsplit(' ')
                .next()?
                .parse()
                .ok()
        })
}

#[test]
fn metrics_and_health_follow_a_pipeline_into_a_lock_and_out() {
    let scene = Scene::with_table(2, NUMBERED);
    let (running, address) = listening(&scene);
    scene.feed(5);
    scene.send(["{"]);
    wait_until("all is counted", || {
        metric(&address, "records_total") == Some(11.0)
            && metric(&address, "lag_seconds") == Some(0.0)
    });
    assert_eq!(
        ["rows_total", "dead_letters_total", "lag_records"].map(|name| metric(&address, name)),
        [10.0, 1.0, 0.0].map(Some)
    );
    assert!(metric(&address, "retention_left_seconds") > Some(600_000.0));
    assert_eq!(get(&format!("{address}/healthz"), &[]), "ok\n200");

    let exposition = get(&format!("{address}/metrics"), &[]);
    fs::write(
        scene.path("metrics"),
        exposition.strip_suffix("200").unwrap(),
    )
    .unwrap();
    Process::start_with_input(
        Command::new("promtool").args(["check", "metrics"]),
        File::open(scene.path("metrics")).unwrap(),
    )
    .wait()
    .expect(0);
    let rules = repository("examples/alerts.yaml");
    Process::start(
        Command::new("promtool")
            .args(["check", "rules"])
            .arg(&rules),
    )
    .wait()
    .expect(0);
    let (rules, manual) = (
        fs::read_to_string(rules).unwrap(),
        fs::read_to_string(repository("docs/operating.md")).unwrap(),
    );
    for name in rules
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("offtake_"))
    {
        assert!(
            exposition.contains(&format!("\n{name}{{")),
            "an alert uses {name}"
        );
    }
    for name in exposition
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(
            manual.contains(&format!("`{}`", name.trim_start_matches("offtake_"))),
            "the manual lacks {name}"
        );
    }

    let locker = scene.db().other_session();
    locker.run("BEGIN; LOCK t");
    scene.feed(50);
    wait_until("it is called stuck", || {
        get(&format!("{address}/healthz"), &[]).ends_with("503")
            && metric(&address, "retries_total") > Some(0.0)
    });
    wait_until("the lag shows", || {
        metric(&address, "lag_records") == Some(100.0)
            && metric(&address, "lag_seconds") > Some(1.0)
    });
    locker.run("COMMIT");
    wait_until("it is well again", || {
        get(&format!("{address}/healthz"), &[]) == "ok\n200"
    });

    assert!(get(&address, &["-X", "POST"]).ends_with("405"));
    assert!(
        get(
            &format!("{address}/status.json"),
            &["-H", "Host: rebound.example"]
        )
        .ends_with("403")
    );
    running.terminate();
}

#[test]
fn the_page_shows_a_failed_pipeline_and_keeps_record_text_as_text() {
    let scene = Scene::new(1);
    scene.sql(NUMBERED);
    let url = scene.db().url().replace("postgres@", "postgres:s3cret@");
    scene.file(&format!(
        "x-source: &source {{kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC]}}\npipelines:
- {{name: '<i>well', source: *source, sink: {{kind: postgres, url: '{url}', table: t}}}}
- {{name: strict, source: *source, sink: {{kind: stdout}}, format: json}}"
    ));
    scene.feed(3);
    scene.send(["<img src=x onerror=document.body.remove()>"]);
    let (_running, address) = listening(&scene);
    wait_until("one has failed", || {
        get(&format!("{address}/healthz"), &[]).contains("strict: stopped")
    });
    wait_until("the other has a letter", || {
        metric(&address, "dead_letters_total") == Some(1.0)
    });
    let mut chromium = Command::new("chromium");
    // Nothing but the page's own address resolves.
    chromium.args([
        "--headless",
        "--no-sandbox",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--virtual-time-budget=3000",
        "--dump-dom",
    ]);
    let page = Process::start(
        chromium
            .arg(format!(
                "--user-data-dir={}",
                scene.path("profile").display()
            ))
            .arg(&address),
    )
    .wait()
    .expect(0)
    .stdout;
    for shown in [
        "<h2>&lt;i&gt;well</h2>",
        "<code>&lt;img src=x",
        "data-state=\"failed\"",
        "exactly-once, positions: sink",
        "aria-label=\"Records a second",
    ] {
        assert!(page.contains(shown), "{shown} is not in {page}");
    }
    assert!(
        !page.contains("<img")
            && !page.contains("s3cret")
            && !get(&format!("{address}/status.json"), &[]).contains("s3cret")
    );
}

#[test]
fn a_file_source_shows_its_files_and_the_bytes_left_even_while_the_sink_is_blocked() {
    let scene = Scene::new(1);
    scene.sql(NUMBERED);
    let (log, line) = (scene.path("app.log"), "{\"n\": 1}\n");
    fs::write(&log, format!("{line}bad\n")).unwrap();
    scene.file(
        "name: applog\nsource: {kind: file, path: app.log}\nbatch: {records: 1}\nsink: {kind: postgres, url: '$URL', table: t}",
    );
    let (_running, address) = listening(&scene);
    let status = || {
        let answer = get(&format!("{address}/status.json"), &[]);
        json(answer.strip_suffix("200").unwrap())["pipelines"][0].take()
    };
    wait_until("all is read", || status()["records"] == 2);
    let (name, shown) = (log.to_str().unwrap(), status());
    assert_eq!(shown["partitions"][0]["file"], name);
    assert_eq!(shown["partitions"][0]["lag"], 0);
    assert_eq!(shown["bad_records"][0]["file"], name);

    let locker = scene.db().other_session();
    locker.run("BEGIN; LOCK t");
    let mut file = File::options().append(true).open(&log).unwrap();
    for round in 1..=2 {
        file.write_all(line.repeat(1000).as_bytes()).unwrap();
        wait_until("the bytes left have grown", || {
            status()["partitions"][0]["lag"] == round * 1000 * line.len()
        });
    }
}
