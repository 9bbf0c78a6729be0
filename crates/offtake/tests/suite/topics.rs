//! Which partitions are read. In `strategy.tsv`, `a=1,2` lists partitions of topic `a`, and -1 is
//! all of them.

use std::collections::BTreeSet;

use offtake_testkit::{unique, wait_until};

use crate::scene::{Scene, json, lines};

#[test]
fn each_combination_reads_exactly_its_partitions_or_says_why_not() {
    let scene = Scene::new(1);
    let all = |topic: &str| {
        (0..3)
            .map(|partition| format!("{topic}:{partition}"))
            .collect::<Vec<_>>()
    };
    for topic in ["a", "b", "c"] {
        scene
            .kafka
            .create_topic(&format!("{}-{topic}", scene.topic), 3, &[]);
        (0..).zip(all(topic)).for_each(|(partition, value)| {
            scene
                .producer
                .send(&format!("{}-{topic}", scene.topic), partition, value)
        });
    }
    scene.producer.flush();

    let rows: Vec<Vec<_>> = include_str!("strategy.tsv")
        .lines()
        .skip(1)
        .map(|line| line.split('\t').collect())
        .collect();
    assert_eq!(rows.len(), 18);
    for (row, in_group) in rows.iter().flat_map(|row| [(row, false), (row, true)]) {
        let entry = |entry: &str| {
            let (name, partitions) = entry.split_once('=').unwrap();
            format!(
                "{{name: '{}', partitions: [{partitions}]}}",
                name.strip_prefix('^')
                    .map_or(format!("$TOPIC-{name}"), |rest| format!("^$TOPIC-{rest}"))
            )
        };
        let (entries, group) = (
            row[0].split(' ').map(entry).collect::<Vec<_>>().join(", "),
            unique("group"),
        );
        let (sharing, store) = if in_group {
            (format!("group: {group}"), "")
        } else {
            (String::new(), "delivery: none\npositions: none")
        };
        scene.pipeline(
            &format!("topics: [{entries}], strategy: {}, {sharing}", row[1]),
            "kind: stdout",
            store,
        );
        let checked = scene.run("check --json");
        if row[2] == "error" {
            let fault = &json(&checked.expect(2).stdout)["faults"][0];
            assert!(
                fault["message"].as_str().unwrap().contains("partition") && fault["line"] == 2,
                "{row:?}: {fault}"
            );
            continue;
        }
        assert_eq!(
            json(&checked.stdout)["pipelines"][0]["strategy"],
            row[2],
            "{row:?}"
        );
        assert_eq!(
            checked.stderr.contains("not only those listed"),
            row[0] == "a=1 c=-1",
            "{row:?}"
        );

        let expand = |read: &str| match read.split_once(':').unwrap() {
            (topic, "all") => all(topic),
            (topic, listed) => listed
                .split(',')
                .map(|partition| format!("{topic}:{partition}"))
                .collect(),
        };
        let expected: Vec<_> = row[3].split(' ').flat_map(expand).collect();
        let mut read = lines(&scene.load().stdout);
        read.sort();
        assert_eq!(read, expected, "{row:?}");
        if in_group {
            let committed = scene
                .kafka
                .committed_offsets(&group, &format!("{}-a", scene.topic), 3);
            assert_eq!(
                committed,
                all("a")
                    .iter()
                    .map(|partition| if expected.contains(partition) { 1 } else { -1 })
                    .collect::<Vec<_>>(),
                "{row:?}"
            );
        }
    }
}

#[test]
fn a_topic_that_appears_later_is_read_from_its_first_record() {
    for group in [String::new(), format!("group: {}", unique("group"))] {
        let scene = Scene::new(1);
        scene.pipeline(
            &format!("topics: ['$TOPIC-.*'], start: latest, {group}"),
            "kind: stdout",
            "",
        );
        let running = scene.start_reading();
        for (done, name) in ["one", "two"].into_iter().enumerate() {
            let topic = format!("{}-{name}", scene.topic);
            scene.kafka.create_topic(&topic, 1, &[]);
            scene.producer.send(&topic, 0, name);
            scene.producer.flush();
            wait_until("the new topic is read", || {
                running.output().lines().count() > done
            });
        }
        assert_eq!(running.terminate().stdout, "one\ntwo\n");
    }
}

#[test]
fn internal_topics_never_match_by_accident() {
    let scene = Scene::new(1);
    scene
        .kafka
        .commit_offsets(&unique("group"), &scene.topic, &[0]);
    scene.pipeline(
        "topics: ['.*($TOPIC|consumer_offsets)']",
        "kind: stdout",
        "",
    );
    let shown = json(&scene.run("offsets show --json").expect(0).stdout);
    let topics: BTreeSet<_> = shown["pipelines"][0]["partitions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|line| line["topic"].as_str().unwrap())
        .collect();
    assert_eq!(topics, [scene.topic.as_str()].into());
}
