use std::fs;
use std::process::Command;

use offtake_testkit::{Process, tool};

use crate::scene::{Scene, lines};

#[test]
fn brucos_hash_puts_each_key_where_sarama_does() {
    let (scene, keys) = (
        Scene::new(1),
        (0..2000)
            .map(|number| format!("clé-{}", number * 7919))
            .collect::<Vec<_>>(),
    );
    let out = format!("{}-out", scene.topic);
    scene.kafka.create_topic(&out, 7, &[]);
    fs::write(
        scene.path("handler.py"),
        "def handle_event(context, data): return context.response(data.decode(), 'x')",
    )
    .unwrap();
    scene.file(
        "source: {kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC], consumerGroup: $TOPIC, offset: earliest}
processor: {workers: 1}\nsink: {kind: kafka, brokers: ['$BROKERS'], topic: $TOPIC-out, partitioner: hash}",
    );
    scene.send(&keys);
    scene.load();
    let placed = |partition| {
        let held = scene.kafka.records_held(&out, partition).into_iter();
        held.map(move |record| {
            format!(
                "{partition} {}",
                String::from_utf8(record.key.unwrap()).unwrap()
            )
        })
    };
    let mut ours: Vec<_> = (0..7).flat_map(placed).collect();
    let mut saramas = lines(
        &Process::start(Command::new(tool("sarama/partitions")).arg("7").args(&keys))
            .wait()
            .expect(0)
            .stdout,
    );
    ours.sort();
    saramas.sort();
    assert_eq!((ours.len(), ours), (keys.len(), saramas));
}
