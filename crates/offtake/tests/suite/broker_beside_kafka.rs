//! The same retention and compaction scenarios on Apache Kafka and on the built-in broker.
//! The submodules compare their answers to single requests.

mod answers;
mod client;
mod session;
mod settings;
mod transactions;

use std::time::Duration;

use offtake_testkit::{Held, Kafka, unique, wait_until};

use self::Step::{Holds, Pause, Put, Tombstone};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
/// Two of these fit a segment of the smallest size.
const LARGE: usize = 400_000;

type Settings = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy)]
enum Step {
    /// A batch for each partition: its key, its value's size, and how long ago it is dated.
    Put(&'static str, usize, i64),
    Tombstone(&'static str, i64),
    Pause(u64),
    /// Waits until each partition holds these offsets.
    Holds(&'static [i64]),
}

struct Scenario {
    name: &'static str,
    partitions: i32,
    settings: Settings,
    steps: &'static [Step],
}

const BY_SIZE: Settings = &[("segment.bytes", "1048576"), ("retention.bytes", "1500000")];
const BY_TIME: Settings = &[("segment.ms", "1000"), ("retention.ms", "3600000")];
const COMPACT: Settings = &[
    ("cleanup.policy", "compact"),
    ("segment.ms", "1000"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "1000"),
    ("retention.ms", "1"),
];
const BOTH: Settings = &[
    ("cleanup.policy", "compact,delete"),
    ("segment.ms", "1000"),
    ("min.cleanable.dirty.ratio", "0"),
    ("retention.ms", "3600000"),
];
const BIG: Step = Put("k", LARGE, 0);

const fn scenario(name: &'static str, settings: Settings, steps: &'static [Step]) -> Scenario {
    Scenario {
        name,
        partitions: 1,
        settings,
        steps,
    }
}

#[rustfmt::skip]
const SCENARIOS: &[Scenario] = &[
    scenario("by size", BY_SIZE, &[BIG, BIG, BIG, BIG, BIG, BIG, BIG, BIG, BIG, Holds(&[4, 5, 6, 7, 8])]),
    scenario("by time", BY_TIME, &[Put("a", 1, 3 * HOUR), Put("b", 1, 2 * HOUR), Put("c", 1, MINUTE), Put("d", 1, 0), Holds(&[2, 3])]),
    scenario("an idle active segment", &[("retention.ms", "3600000")], &[
        Put("a", 1, 2 * HOUR), Put("b", 1, 2 * HOUR), Holds(&[]), Put("c", 1, 0), Holds(&[2]),
    ]),
    scenario("compact", COMPACT, &[
        Put("a", 1, 5 * MINUTE), Put("b", 2, 4 * MINUTE), Put("a", 3, 3 * MINUTE), Put("c", 0, 2 * MINUTE), Put("b", 5, MINUTE), Put("a", 6, 0),
        Holds(&[2, 3, 4, 5]),
    ]),
    scenario("compact with delete", BOTH, &[
        Put("old", 1, 2 * HOUR), Holds(&[]), Put("a", 1, 2 * MINUTE), Put("a", 2, MINUTE), Put("b", 3, 0), Holds(&[2, 3]),
    ]),
    scenario("tombstone expiry", COMPACT, &[
        Put("a", 1, 3 * MINUTE), Tombstone("a", 2 * MINUTE), Put("b", 1, MINUTE), Holds(&[1, 2]),
        Pause(2000), Holds(&[1, 2]), Put("c", 1, 0), Holds(&[2, 3]),
    ]),
    Scenario { partitions: 3, ..scenario("retention.bytes is for each partition", BY_SIZE, &[BIG, BIG, BIG, Holds(&[0, 1, 2])]) },
    scenario("segment.bytes above retention.bytes", &[("retention.bytes", "1000")], &[BIG, BIG, BIG, Holds(&[0, 1, 2])]),
    scenario("segment.ms far above retention.ms", &[("retention.ms", "3600000")], &[Put("new", 1, 0), Put("expired", 1, 2 * HOUR), Holds(&[0, 1])]),
    scenario("a record dated 2099", BY_TIME, &[Put("2099", 1, -73 * 365 * 24 * HOUR), Put("old", 1, 2 * HOUR), Holds(&[]), Put("new", 1, 0), Holds(&[1])]),
];

/// Returns the topic.
fn play(kafka: &Kafka, scenario: &Scenario, now_ms: i64) -> String {
    let topic = unique("scenario");
    kafka.create_topic(&topic, scenario.partitions, scenario.settings);
    let producer = kafka.producer(&[("enable.idempotence", "false")]);
    for (step, partition) in scenario
        .steps
        .iter()
        .flat_map(|step| (0..scenario.partitions).map(move |p| (*step, p)))
    {
        let send = |key: &str, value: Option<&[u8]>, age_ms: i64| {
            producer.send_whole(
                &topic,
                partition,
                Some(key.as_bytes()),
                value,
                Some(now_ms - age_ms),
            );
            producer.flush();
        };
        match step {
            Put(key, size, age_ms) => send(key, Some(&vec![b'v'; size]), age_ms),
            Tombstone(key, age_ms) => send(key, None, age_ms),
            Pause(ms) => std::thread::sleep(Duration::from_millis(ms)),
            Holds(offsets) => wait_until(
                &format!("`{}` holds {offsets:?} at {}", scenario.name, kafka.brokers),
                || kafka.offsets_held(&topic, partition) == offsets,
            ),
        }
    }
    topic
}

fn outcomes(kafka: &Kafka, now_ms: i64) -> Vec<Vec<Vec<Held>>> {
    let topics = std::thread::scope(|scope| {
        let playing: Vec<_> = SCENARIOS
            .iter()
            .map(|scenario| scope.spawn(move || play(kafka, scenario, now_ms)))
            .collect();
        playing
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect::<Vec<_>>()
    });
    // This one ends only after further passes of retention and compaction, which what is kept must
    // have survived.
    play(kafka, &SCENARIOS[4], now_ms);
    let held = |(scenario, topic): (&Scenario, String)| {
        (0..scenario.partitions)
            .map(|partition| kafka.records_held(&topic, partition))
            .collect()
    };
    SCENARIOS.iter().zip(topics).map(held).collect()
}

#[test]
fn retention_and_compaction_leave_the_same_records_as_on_kafka() {
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let often = "log.retention.check.interval.ms=200\nlog.cleaner.backoff.ms=200\nlog.cleaner.dedupe.buffer.size=4000000";
    let ours = outcomes(
        &Kafka::built_in(env!("CARGO_BIN_EXE_offtake"), often),
        now_ms,
    );
    let real = Kafka::start(
        &format!("{often}\nlog.initial.task.delay.ms=0"),
        &["-Xmx512m", "-XX:TieredStopAtLevel=1"],
    );
    for ((scenario, ours), theirs) in SCENARIOS.iter().zip(ours).zip(outcomes(&real, now_ms)) {
        let Some(Holds(expected)) = scenario.steps.last() else {
            panic!("`{}` expects nothing", scenario.name)
        };
        assert!(ours == theirs, "`{}` ends differently", scenario.name);
        assert!(
            ours.iter().all(|held| held
                .iter()
                .map(|record| record.offset)
                .eq(expected.iter().copied())),
            "`{}` changed later",
            scenario.name
        );
    }
}
