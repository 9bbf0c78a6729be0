//! A bucket's commit protocol, under each thing that can go wrong.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use offtake_testkit::lake::s3_keys;
use offtake_testkit::{Lake, Loss, Message, Process, Upstream, wait_until};

use super::{GROUP, Kind, Site, quick_keys};
use crate::scene::Scene;

fn is_completion(request: &Message) -> bool {
    request.line.starts_with("POST") && request.line.contains("uploadId=")
}

impl Site {
    fn checkpoint_key(&self) -> String {
        format!("{0}/.offtake-{0}~checkpoint.json", self.topic)
    }

    /// From now on, keeps the keys of the uploads that have begun and not ended.
    fn watch_uploads(&self) -> Arc<Mutex<BTreeSet<String>>> {
        let open = Arc::<Mutex<BTreeSet<_>>>::default();
        let shared = open.clone();
        self.store.handle(move |request, server| {
            let response = server.send(&request)?;
            let key = request.line.split([' ', '?']).nth(1)?.to_owned();
            if request.line.contains("?uploads") {
                shared.lock().unwrap().insert(key);
            } else if request.line.contains("uploadId=") && !request.line.starts_with("PUT") {
                shared.lock().unwrap().remove(&key);
            }
            Some(response)
        });
        open
    }

    /// Has `harm` answer the first `count` requests that `is_meant` chooses. Returns how many are left.
    fn harm(
        &self,
        count: u32,
        is_meant: fn(&Message) -> bool,
        harm: impl Fn(&Message, Upstream) -> Option<Message> + Send + Sync + 'static,
    ) -> Arc<AtomicU32> {
        let left = Arc::new(AtomicU32::new(count));
        let shared = left.clone();
        self.store.handle(move |request, server| {
            if is_meant(&request)
                && shared
                    .fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1))
                    .is_ok()
            {
                return harm(&request, server);
            }
            server.send(&request)
        });
        left
    }
}

#[test]
fn after_a_kill_before_the_checkpoint_nothing_shows_and_the_uploads_are_aborted() {
    let site = Site::new(Kind::Bucket, 3, "path: '$PLACE/{partition}'");
    let open = site.watch_uploads();
    site.feed(100);
    site.crash_at("before-checkpoint:1");
    assert_eq!((site.files().len(), open.lock().unwrap().len()), (0, 3));
    Process::start(&mut site.other_machine("other", "run --until-end"))
        .wait()
        .expect(0);
    site.expect_each_once();
    assert_eq!((site.files().len(), open.lock().unwrap().len()), (3, 0));
}

#[test]
fn after_a_kill_after_the_checkpoint_the_successor_completes_the_uploads() {
    for point in ["before-rename:1", "after-rename:1"] {
        let site = Site::new(Kind::Bucket, 3, "path: '$PLACE/{partition}'");
        site.feed(100);
        site.crash_at(point);
        assert_eq!(
            site.files().len(),
            if point.starts_with("before") { 0 } else { 3 }
        );
        // After the second, completing them again gets a 404.
        Process::start(&mut site.other_machine("other", "run --until-end"))
            .wait()
            .expect(0)
            .says(" 0 rows");
        site.expect_each_once();
    }
}

#[test]
fn a_commit_whose_answer_is_lost_or_wrong_lands_once_without_reading_again() {
    const ERROR: &str = "<Error><Code>InternalError</Code></Error>";
    type Harm = fn(&Message, Upstream) -> Option<Message>;
    type Choice = fn(&Message) -> bool;
    let cases: [(Choice, Harm); 8] = [
        // The client's own retry then gets a 412.
        (Message::is_commit, |request, server| {
            server.send(request).and(Message::answer(500, ERROR))
        }),
        (Message::is_commit, |request, server| {
            server.lose(request, Loss::Answer)
        }),
        (Message::is_commit, |request, server| {
            server.lose(request, Loss::Request)
        }),
        (Message::is_commit, |_, _| {
            Message::answer(
                409,
                "<Error><Code>ConditionalRequestConflict</Code></Error>",
            )
        }),
        (Message::is_commit, |request, server| {
            server.send(request).and(Message::answer(409, ""))
        }),
        (is_completion, |_, _| Message::answer(200, ERROR)),
        (is_completion, |request, server| {
            server.send(request).and(Message::answer(200, ERROR))
        }),
        (is_completion, |request, server| {
            server.lose(request, Loss::Answer)
        }),
    ];
    let site = Site::new(Kind::Bucket, 1, "encoding: jsonl");
    for (index, (is_meant, harm)) in cases.into_iter().enumerate() {
        let left = site.harm(1, is_meant, harm);
        site.feed(10);
        assert!(!site.load().stderr.contains("waiting"), "case {index}");
        assert_eq!(
            (left.load(SeqCst), site.files().len()),
            (0, index + 1),
            "case {index}"
        );
        site.expect_each_once();
    }
}

#[test]
fn a_connection_that_closes_during_a_completion_costs_no_file() {
    let site = Site::new(Kind::Bucket, 1, "encoding: jsonl, roll: {bytes: 100}");
    let seen = Mutex::new(BTreeSet::new());
    site.store.handle(move |request, server| {
        let mut seen = seen.lock().unwrap();
        match is_completion(&request) && seen.insert(request.line.clone()) {
            true => server.hang_up(
                &request,
                std::time::Duration::from_micros(seen.len() as u64 * 30),
            ),
            false => server.send(&request),
        }
    });
    site.feed(300);
    site.load();
    site.expect_each_once();
}

#[test]
fn a_frozen_twin_wakes_and_publishes_nothing() {
    for kind in [Kind::Bucket, Kind::Iceberg] {
        let site = Site::quick(kind, 2);
        site.feed(100);
        // A table's first snapshot is the claim.
        let twin = site.frozen_at(if kind == Kind::Bucket {
            "before-checkpoint:1"
        } else {
            "before-snapshot:2"
        });
        site.feed(100);
        Process::start(&mut site.other_machine("other", "run --until-end"))
            .wait()
            .expect(0);
        let files = site.files();
        twin.signal("CONT");
        twin.wait().expect(1).says("fenced: another instance");
        assert_eq!(site.files(), files);
        site.expect_each_once();
    }
}

#[test]
fn a_twin_that_was_cut_off_ends_and_leaves_its_successor_alone() {
    let site = Site::quick(Kind::Iceberg, 1);
    site.feed(10);
    let twin = site.start_reading();
    site.await_landed();
    site.store.handle(|_, _| None);
    site.feed(10);
    twin.await_log("waiting: ");
    twin.signal("STOP");
    site.store.mend();
    Process::start(&mut site.other_machine("other", "run --until-end"))
        .wait()
        .expect(0);
    twin.signal("CONT");
    twin.wait().expect(1).says("fenced: another instance");
    site.expect_each_once();
}

#[test]
fn a_sink_that_catches_up_beside_another_still_gets_large_files() {
    let site = Site::new(Kind::Bucket, 1, "");
    let s3 = offtake_testkit::lake::s3_keys(&site.store.url);
    let sink = |name: &str| {
        format!(
            "{{id: {name}, kind: file, path: '{}/{name}', encoding: jsonl, {s3}}}",
            site.place()
        )
    };
    let run = |sinks: &str| {
        site.file(&format!("name: $TOPIC\nsource: {{kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC]}}\nbatch: {{records: 10}}\nsinks: [{sinks}]"));
        site.load();
    };
    site.feed(100);
    run(&sink("old"));
    run(&format!("{}, {}", sink("old"), sink("new")));
    site.run("offsets reset --sink new --to earliest").expect(0);
    site.load();
    assert_eq!((site.files().len(), site.landed().len()), (2, 200));
}

#[test]
fn no_two_checkpoints_have_the_same_bytes() {
    let site = Site::quick(Kind::Bucket, 1);
    let read = format!(
        "print(s3.head_object(Bucket=BUCKET, Key='{}')['ETag'])",
        site.checkpoint_key()
    );
    let tags: BTreeSet<_> = (0..3)
        .map(|_| (site.load(), site.python(&read)).1)
        .collect();
    assert_eq!(tags.len(), 3);
}

#[test]
fn a_store_that_ignores_a_condition_is_refused() {
    for ignored in ["if-match", "if-none-match"] {
        let site = Site::quick(Kind::Bucket, 1);
        site.store
            .handle(move |request, server| match request.header(ignored) {
                Some(_) => Some(Message {
                    headers: vec![("etag".into(), "\"1\"".into())],
                    ..Message::answer(200, "")?
                }),
                None => server.send(&request),
            });
        site.feed(1);
        site.run("run --until-end")
            .expect(2)
            .says("ignores `If-Match` or `If-None-Match`");
        let check = site.run("check --connect");
        assert!(
            check.code != Some(0) && (check.stdout + &check.stderr).contains("ignores `If-Match`")
        );
        assert_eq!(
            site.python(&format!("print(objects('{}/'))", site.topic)),
            ["[]"]
        );
    }
}

#[test]
fn a_committed_upload_that_was_aborted_stops_the_run_until_an_operator_chooses() {
    let site = Site::new(Kind::Bucket, 1, "encoding: jsonl");
    site.feed(10);
    site.crash_at("before-rename:1");
    site.python(&format!(
        "
        for it in json.loads(content('s3://lake/{}'))['files']['uploads']:
            s3.abort_multipart_upload(Bucket=BUCKET, Key=it['key'], UploadId=it['id'])",
        site.checkpoint_key()
    ));
    for _ in 0..2 {
        site.run("run --until-end")
            .expect(3)
            .says("was committed, but its upload is gone");
    }
    site.run("offsets reset --to earliest").expect(0);
    site.load();
    site.expect_each_once();
}

#[test]
fn files_may_be_moved_away_but_a_deleted_checkpoint_stops_every_run() {
    let site = Site::quick(Kind::Bucket, 1);
    let delete = |key: &str| site.python(&format!("s3.delete_object(Bucket=BUCKET, Key='{key}')"));
    site.feed(10);
    site.load();
    delete(site.files()[0].strip_prefix("s3://lake/").unwrap());
    site.feed(10);
    let running = site.start_reading();
    wait_until("the next file shows", || site.files().len() == 1);
    wait_until("it is struck off", || {
        !site.python(&format!(
            "print(content('s3://lake/{}'))",
            site.checkpoint_key()
        ))[0]
            .contains("parts")
    });
    delete(&site.checkpoint_key());
    site.feed(10);
    running
        .wait()
        .expect(3)
        .says("were deleted under the running pipeline");
    Process::start(&mut site.other_machine("other", "run --until-end"))
        .wait()
        .expect(3)
        .says("it has written s3://lake/");

    site.run("offsets reset --to 20").expect(0);
    site.load();
    assert_eq!(
        site.judge(&site.landed()),
        offtake_testkit::checker::Verdict {
            lost: 10,
            ..Default::default()
        }
    );
}

#[test]
fn thousands_of_interleaved_paths_get_one_file_each() {
    for (kind, keys) in [
        (
            Kind::Bucket,
            "path: '$PLACE/{date}/{hour}', time_field: {from: .s, epoch: s}, encoding: jsonl",
        ),
        (
            Kind::Iceberg,
            "partition_by: [s], columns: {s: {type: long}}",
        ),
    ] {
        let site = Site::new(kind, 1, "");
        site.configure("", keys, "memory: 8MB");
        site.send((0..20_000).map(|id| format!(r#"{{"id":{id},"s":{}}}"#, id % 2000 * 3600)));
        Process::start(&mut site.command("run --until-end"))
            .wait_long()
            .expect(0);
        assert_eq!(site.files().len(), 2000);
        Process::start(&mut site.command("audit"))
            .wait_long()
            .expect(0);
    }
}

#[test]
fn a_file_far_larger_than_memory_streams_out_and_is_read_again_after_a_crash() {
    for (kind, keys) in [
        (Kind::Bucket, "encoding: jsonl"),
        (Kind::Iceberg, "compression: none"),
    ] {
        let site = Site::new(kind, 1, "");
        site.configure("", keys, "memory: 2MB");
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = || (0..2000).map(|_| random.alphanumeric()).collect::<String>();
        site.send((0..12_000).map(|id| format!(r#"{{"id":"{id}","noise":"{}"}}"#, noise())));
        let parts = site.harm(
            u32::MAX,
            |it| it.line.contains("partNumber="),
            |request, server| server.send(request),
        );
        site.crash_at("before-commit:90");
        assert!(parts.load(SeqCst) < u32::MAX && site.files().is_empty());
        site.load();
        assert_eq!(site.files().len(), 1);
        site.run("audit").expect(0);
    }
}

#[test]
fn a_store_that_throttles_or_is_down_is_waited_out_and_files_stay_large() {
    for kind in [Kind::Bucket, Kind::Iceberg] {
        let site = Site::new(kind, 2, "");
        let keys = if kind == Kind::Bucket {
            "roll: {every: 3s}"
        } else {
            "commit_every: 3s"
        };
        site.configure("", keys, "batch: {records: 50}");
        let (is_down, requests) = (Arc::new(AtomicBool::new(false)), AtomicU32::new(0));
        let shared = is_down.clone();
        site.store.handle(
            move |request, server| match requests.fetch_add(1, SeqCst) % 3 {
                _ if shared.load(SeqCst) => None,
                0 => Message::answer(503, "<Error><Code>SlowDown</Code></Error>"),
                _ => server.send(&request),
            },
        );
        site.feed(10);
        let running = site.start_reading();
        site.await_landed();
        let before = site.files().len();
        is_down.store(true, SeqCst);
        site.feed(1000);
        running.await_log("s3://lake: ");
        is_down.store(false, SeqCst);
        site.await_landed();
        running.terminate().says("going on");
        site.expect_each_once();
        assert!(site.files().len() < before + 10 && site.dead_letters().is_empty());
    }
}

#[test]
fn a_group_shares_one_prefix_or_table_through_a_kill_and_a_freeze() {
    for kind in [Kind::Bucket, Kind::Iceberg] {
        let site = Site::new(kind, 4, "");
        site.configure(GROUP, quick_keys(kind), "");
        let start = |name| Process::start(&mut site.other_machine(name, "run"));
        let first = start("first");
        let mut others = Vec::new();
        site.under_load(|| {
            let second = start("second");
            second.await_log("reading 2 partitions");
            first.signal("STOP");
            let takes_all = |count| {
                wait_until("one has all", || {
                    second.log().matches("reading 4 partitions").count() >= count
                })
            };
            takes_all(second.log().matches("reading 4 partitions").count() + 1);
            let shares = second.log().matches("reading 2 partitions").count();
            first.signal("CONT");
            wait_until("both share again", || {
                second.log().matches("reading 2 partitions").count() > shares
            });
            second.signal("KILL");
            others.push(start("third"));
        });
        site.await_landed();
        first.terminate();
        site.expect_each_once();
    }
}

#[test]
fn a_first_start_meets_no_outage_and_leaves_no_probe() {
    let (scene, lake) = (Scene::new(1), Lake::shared());
    scene.feed(1);
    // Without a proxy, which would hide that MinIO closes connections. That is a race, so it is run often.
    let keys = s3_keys(&lake.store.url());
    for start in 0..20 {
        let sink = format!("kind: file, path: 's3://lake/$TOPIC/{start}', roll: true, {keys}");
        scene.pipeline("", &sink, &format!("data_dir: state-{start}"));
        let log = scene.load().stderr;
        assert!(!log.contains("waiting"), "{log}");
        let folder = lake
            .bucket_folder()
            .join(format!("{}/{start}", scene.topic));
        for entry in std::fs::read_dir(folder).unwrap() {
            let name = entry.unwrap().file_name();
            assert!(!name.to_string_lossy().contains("probe"), "{name:?}");
        }
    }
}
