//! Kills, against every sink that can be read back. The sinks are those of
//! `offtake_testkit::sinks`.
//!
//! What needs no process, such as fencing and unknown outcomes, is in the conformance tests of
//! `offtake-runtime`.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use offtake_testkit::checker::{EXACTLY_ONCE, Verdict};
use offtake_testkit::sinks::{self, Describe, Description, Network, STDOUT_FILE, Site};
use offtake_testkit::{Exit, for_each_sink};

use crate::scene::{Scene, json};

/// Before the write and after the commit, whatever the sink.
const ENGINE_FAIL_POINTS: [&str; 2] = ["before-commit", "between-steps"];

/// A pipeline into one of the described sinks.
struct Subject {
    scene: Scene<'static>,
    sink: Description,
}

impl Subject {
    /// `batch` is the value of that key.
    fn new(describe: Describe, partitions: i32, batch: &str) -> Self {
        let scene = Scene::new(partitions);
        let sink = describe(&Site {
            folder: &scene.path(""),
            database: &scene.database,
            network: Network::Direct,
        });
        let source = "{kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC]}";
        scene.file(&format!(
            "name: $TOPIC\nsource: {source}\n{}\nbatch: {batch}\n",
            sink.yaml()
        ));
        Self { scene, sink }
    }

    /// Without a last line that a kill has torn, which a reader of a pipe would drop too.
    fn keep_stdout(&self, exit: &Exit) {
        let whole_lines = &exit.stdout[..exit.stdout.rfind('\n').map_or(0, |last| last + 1)];
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(self.scene.path(STDOUT_FILE))
            .unwrap();
        file.write_all(whole_lines.as_bytes()).unwrap();
    }

    /// Runs to the end. Nothing may be lost, and only a sink that keeps no positions may repeat up
    /// to `max_repeats`.
    #[track_caller]
    fn finish_and_judge(&self, max_repeats: usize, after: &str) {
        self.keep_stdout(&self.scene.load());
        // The default delivery follows from the sink's capabilities.
        let plan = json(&self.scene.run("check --json").expect(0).stdout);
        let max_repeats = if plan["pipelines"][0]["delivery"] == "at-least-once" {
            max_repeats
        } else {
            0
        };
        assert!(
            !self.sink.outputs.is_empty(),
            "the sink's description has no way to read it back"
        );
        for read_back in &self.sink.outputs {
            let verdict = self.scene.judge(&read_back());
            assert!(
                verdict.repeated <= max_repeats,
                "after {after}: {verdict:?}"
            );
            assert_eq!(
                Verdict {
                    repeated: 0,
                    ..verdict
                },
                EXACTLY_ONCE,
                "after {after}"
            );
        }
    }
}

/// Kills a pipeline again and again at random moments of a backlog, and then lets it finish.
fn repeated_kills(describe: Describe) {
    const KILLS: usize = 12;
    let subject = Subject::new(describe, 4, "{records: 200}");
    let scene = &subject.scene;
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..KILLS {
        scene.feed(1500);
        let running = scene.start_reading();
        std::thread::sleep(Duration::from_millis(random.u64(..300)));
        running.signal("KILL");
        let exit = running.wait();
        // A dead predecessor's lease is taken over at once.
        assert!(!exit.stderr.contains("standing by"));
        subject.keep_stdout(&exit);
    }
    subject.finish_and_judge(KILLS * 200, "the kills");
    // A sink in PostgreSQL also lists each batch once.
    if let Some(database) = scene.database.get() {
        let history = "SELECT sum(records), count(DISTINCT (\"partition\", from_offset)) = count(*) FROM offtake_history";
        assert_eq!(database.run(history), ["72000|t"]);
    }
}

fn a_crash_at_each_fail_point(describe: Describe) {
    let new_subject = || Subject::new(describe, 1, "{records: 100, wait: 1h}");
    let own_points = new_subject().sink.fail_points;
    for point in ENGINE_FAIL_POINTS.into_iter().chain(own_points) {
        let subject = new_subject();
        subject.scene.feed(500);
        subject.keep_stdout(&subject.scene.crash_at(&format!("{point}:2")));
        subject.finish_and_judge(100, point);
    }
}

macro_rules! tests_of_sink {
    // It has no output that a kill could harm.
    (discard) => {};
    ($sink:ident) => {
        mod $sink {
            #[test]
            fn repeated_kills() {
                super::repeated_kills(super::sinks::$sink);
            }

            #[test]
            fn a_crash_at_each_fail_point() {
                super::a_crash_at_each_fail_point(super::sinks::$sink);
            }
        }
    };
}

macro_rules! tests {
    ($($sink:ident)*) => { $(tests_of_sink!($sink);)* };
}

for_each_sink!(tests);
tests_of_sink!(table_and_bucket);
