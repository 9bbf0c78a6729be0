//! The commands and the status page, for the sinks of a lake.

use std::io::{Read, Write};

use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY};
use offtake_testkit::{Process, free_port, wait_until};

use super::{Kind, Site};
use crate::scene::{json, offtake};

const ALL: [Kind; 3] = [Kind::Folder, Kind::Bucket, Kind::Iceberg];

#[test]
fn what_cannot_work_is_refused_with_its_reason() {
    let site = Site::new(Kind::Folder, 1, "");
    let iceberg = "kind: iceberg, catalog: {url: 'http://127.0.0.1:1'}, table: a.b";
    for (sink, reason) in [
        (&*format!("{iceberg}, mode: upsert"), "equality deletes"),
        (
            &format!("{iceberg}, cdc: debezium"),
            "would tell a delete from an insert",
        ),
        (
            &format!("{iceberg}, partition_by: ['week(ts)']"),
            "a column, or a transform of one",
        ),
        (&iceberg.replace("a.b", "b"), "`NAMESPACE.NAME`"),
        (
            &iceberg.replace("a.b", "'a.{topic}'"),
            "without placeholders",
        ),
        (
            &iceberg.replace(":1'", ":1', token: a, sigv4: true"),
            "more than one login",
        ),
        (
            &iceberg.replace("//", "//me:secret@"),
            "cannot hold a login",
        ),
        (
            "kind: file, path: 'gs://lake/a'",
            "cannot be a `gs://` address",
        ),
        ("kind: file, path: 's3://{topic}/a'", "names no bucket"),
        ("kind: file, path: 's3://lake/../a'", "without `.`, `..`"),
        (
            "kind: file, path: 's3://lake/a', roll: false",
            "can be appended to",
        ),
        (
            "kind: file, path: 's3://lake/a', s3: {access_key: a}",
            "go together",
        ),
        ("kind: file, path: a, s3: {}", "is for a path in a bucket"),
        (
            "kind: file, path: a, encoding: parquet, roll: false",
            "can be appended to",
        ),
        (
            "kind: file, path: a, compression: snappy",
            "only Parquet has `snappy`",
        ),
        (
            "kind: file, path: a, time_field: .ts",
            "for a path with `{date}`",
        ),
        (
            "kind: file, path: a, encoding: parquet, columns: {a: {type: 'decimal(39,0)'}}",
            "up to 38",
        ),
        (
            "kind: file, path: a, encoding: csv, columns: {a: {type: int}}",
            "unknown key `sink.columns.a.type`",
        ),
        ("kind: stdout, encoding: parquet", "`parquet`"),
    ] {
        site.pipeline("", sink, "");
        site.run("check").expect(2).says(reason);
    }
}

#[test]
fn check_and_preview_show_what_a_run_would_do_and_change_nothing() {
    for kind in ALL {
        let site = Site::new(kind, 1, "");
        site.send([r#"{"id":1.50,"user":{"tags":["a"]}}"#, "not JSON"]);
        site.run("check --connect").expect(0);
        let preview = json(&site.run("preview --json").expect(0).stdout);
        let text = preview.to_string();
        assert!(
            text.contains(r#""values":{"id":"1.5","user":"{\"tags\":[\"a\"]}"}"#)
                && text.contains("not valid JSON"),
            "{text}"
        );
        let input = site.path("input");
        std::fs::write(&input, "{\"id\":7}\nnot JSON").unwrap();
        let words = format!("preview --strict --json --input {}", input.display());
        let preview = json(&site.run(&words).expect(1).stdout);
        assert_eq!(preview["tables"][0]["rows"][0]["values"]["id"], "7");
        assert_eq!(preview["rejects"][0]["line"], 2);
        let left = format!(
            "print(objects('{0}/') + objects('warehouse/{0}/'))",
            site.topic
        );
        assert!(site.python(&left) == ["[]"] && !site.path("out").exists());
        site.load();
        site.run("check --connect").expect(0);
    }
}

#[test]
fn offsets_are_shown_reset_under_a_running_pipeline_and_renamed() {
    for kind in [Kind::Bucket, Kind::Iceberg] {
        let site = Site::quick(kind, 2);
        site.feed(10);
        site.load();
        assert_eq!(site.column("show", "partitions", "position"), "10 10");
        assert_eq!(site.column("history", "history", "to_offset"), "10 10");

        site.edit(&format!("name: {}", site.topic), "name: renamed");
        site.run(&format!("offsets rename --was {}", site.topic))
            .expect(0);
        site.feed(10);
        site.load().says(" 20 rows");
        site.expect_each_once_in_any_order();
        site.run("audit").expect(0);

        let running = site.start_reading();
        site.run("offsets reset --to 15").expect(0);
        wait_until("they come again", || site.landed().len() == 50);
        running.terminate().says("fenced");
    }
}

#[test]
fn an_audit_finds_rows_that_are_missing_and_rows_that_are_doubled() {
    for kind in ALL {
        let site = Site::new(kind, 1, "");
        for _ in 0..2 {
            site.feed(10);
            site.load();
        }
        site.run("audit").expect(0);
        site.python(match kind {
            Kind::Iceberg => "table().delete('n >= 10')\ntable().append(table().scan().to_arrow())",
            Kind::Bucket => "s3.put_object(Bucket=BUCKET, Key=files(place)[1].split('/', 3)[3], Body=content(files(place)[0]))",
            Kind::Folder => "Path(files(place)[1]).write_bytes(content(files(place)[0]))",
        });
        let audit = site.run("audit --json");
        assert_ne!(audit.code, Some(0), "{kind:?}: {}", audit.stdout);
    }
}

#[test]
fn init_writes_a_pipeline_that_runs_with_the_types_of_the_sample() {
    for kind in [Kind::Bucket, Kind::Iceberg] {
        let site = Site::new(kind, 1, "");
        site.send([r#"{"id":1,"price":2.5,"at":"2026-01-01T00:00:00Z","created_at":1767225600000,"name":"a"}"#]);
        let mut init = offtake();
        init.args([
            "init",
            &site.topic,
            "--brokers",
            &site.kafka.brokers,
            "--endpoint",
            &site.store.url,
        ]);
        match kind {
            Kind::Iceberg => init.args(["--iceberg", &site.catalog.url, "--table", &site.place()]),
            _ => init.args(["--parquet", &site.place()]),
        };
        site.file(&Process::start(&mut init).wait().expect(0).stdout);
        let keys = [
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ];
        Process::start(site.command("run --until-end").envs(keys))
            .wait()
            .expect(0);
        let types = site.python(&format!(
            "print(*sorted(f'{{it.name}} {{it.type}}' for it in {}.schema), sep='; ')",
            site.as_arrow()
        ));
        let expected = "at timestamp[us, tz=UTC]; created_at timestamp[us, tz=UTC]; id int64; name string; price decimal128(38, 18)";
        assert_eq!(types[0].replace("large_", ""), expected);
    }
}

#[test]
fn records_that_wait_for_their_commit_are_no_stall_and_a_store_that_is_down_shows() {
    let site = Site::new(Kind::Iceberg, 1, "commit_every: 1h");
    site.feed(10);
    let port = free_port();
    let running = Process::start(&mut site.command(&format!("run --listen {port}")));
    running.await_log(": reading ");
    let metric = |name: &str| -> f64 {
        let mut server = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
        server
            .write_all(b"GET /metrics HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
            .unwrap();
        let mut page = String::new();
        server.read_to_string(&mut page).unwrap();
        let line = page
            .lines()
            .find(|line| line.starts_with(&format!("offtake_{name}{{")));
        line.unwrap_or_else(|| panic!("{page}"))
            .rsplit(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    wait_until("the records wait", || metric("in_flight_records") == 10.0);
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!((metric("stalled_seconds"), site.landed().len()), (0.0, 0));
    site.catalog.handle(|_, _| None);
    running.await_log("waiting: cannot reach the catalog");
    assert!(metric("stalled_seconds") > 0.0);
    site.catalog.mend();
    running.await_log("going on");
    assert_eq!(
        (metric("in_flight_records"), metric("stalled_seconds")),
        (10.0, 0.0)
    );
    running.terminate();
    site.expect_each_once();
}
