//! `run FOLDER`, `run --pipeline`, and the health of one pipeline among several.

use std::fs;

use offtake_testkit::{Exit, Process, free_port, wait_until};

use crate::scene::{NUMBERED, POSTGRES, Scene, json, offtake};
use crate::status::get;

/// Writes `NAME.yaml` into the scene's folder, for a pipeline into the file `NAME.out`.
fn add(scene: &Scene<'_>, name: &str, rest: &str) {
    let (brokers, topic) = (&scene.kafka.brokers, &scene.topic);
    let text = format!(
        "name: {name}\nsource: {{brokers: '{brokers}', topics: {topic}}}\nsink: {{kind: file, path: {name}.out}}\n{rest}"
    );
    fs::write(scene.path(&format!("{name}.yaml")), text).unwrap();
}

fn start(scene: &Scene<'_>, words: &str) -> Process {
    Process::start(offtake().args(words.split(' ')).arg(scene.path("")))
}

fn run(scene: &Scene<'_>, words: &str) -> Exit {
    start(scene, words).wait()
}

#[track_caller]
fn await_output(scene: &Scene<'_>, name: &str, text: &str) {
    wait_until(&format!("{name} has {text:?}"), || {
        scene.read(&format!("{name}.out")) == text
    });
}

#[test]
fn a_folder_runs_whole_or_one_pipeline_of_it_and_not_at_all_with_a_faulty_file() {
    let scene = Scene::new(1);
    let outputs = || ["a.out", "b.out"].map(|file| scene.read(file));
    scene.send(["1"]);
    run(&scene, "run").expect(2).says("holds no pipeline file");
    add(&scene, "a", "");
    add(&scene, "b", "nmae: x");
    run(&scene, "run --until-end").expect(2).says("b.yaml:4");
    assert_eq!(outputs(), ["", ""]);

    add(&scene, "b", "");
    let plans = json(&run(&scene, "check --json").expect(0).stdout);
    assert_eq!(plans["pipelines"][1]["name"], "b");
    run(&scene, "run --pipeline c").expect(2).says(
        "there is no pipeline `c`; choose one of the folder's pipelines with `--pipeline`: a, b",
    );
    run(&scene, "run --until-end --pipeline b").expect(0);
    assert_eq!(outputs(), ["", "1\n"]);

    // A file has the same positions alone as in its folder.
    scene.send(["2"]);
    Process::start(
        offtake()
            .args(["run", "--until-end"])
            .arg(scene.path("b.yaml")),
    )
    .wait()
    .expect(0);
    run(&scene, "run --until-end").expect(0);
    assert_eq!(outputs(), ["1\n2\n", "1\n2\n"]);
}

#[test]
fn sighup_picks_up_added_and_removed_files_and_health_follows_each_pipeline() {
    let (scene, port) = (Scene::new(1), free_port());
    let ask = |route: &str| get(&format!("http://127.0.0.1:{port}/{route}"), &[]);
    add(&scene, "same", "");
    add(&scene, "removed", "");
    add(&scene, "strict é", "format: json");
    scene.send(["one"]);
    let running = start(&scene, &format!("run --stuck-after 10m --listen {port}"));
    await_output(&scene, "removed", "one\n");
    wait_until("one has failed", || ask("healthz").ends_with("503"));
    let failed = ask("healthz?pipeline=strict+%C3%A9");
    assert!(
        failed.starts_with("strict é: stopped at the bad record") && failed.ends_with("503"),
        "{failed}"
    );
    assert_eq!(["healthz?pipeline=same", "livez"].map(ask), ["ok\n200"; 2]);
    assert!(ask("healthz?pipeline=added").ends_with("404"));

    // As while it is being written.
    fs::write(scene.path("same.yaml"), "").unwrap();
    running.signal("HUP");
    wait_until("the page knows of the refusal", || {
        ask("status.json").contains("same.yaml has faults")
    });
    scene.send(["two"]);
    await_output(&scene, "same", "one\ntwo\n");
    await_output(&scene, "removed", "one\ntwo\n");

    add(&scene, "same", "");
    add(&scene, "added", "");
    fs::remove_file(scene.path("removed.yaml")).unwrap();
    fs::rename(scene.path("strict é.yaml"), scene.path("strict.yaml.off")).unwrap();
    running.signal("HUP");
    running.await_log("reloaded the folder: 1 to stop, 1 to start");
    running.await_log("removed: 2 rows");
    scene.send(["three"]);
    await_output(&scene, "added", "one\ntwo\nthree\n");
    await_output(&scene, "same", "one\ntwo\nthree\n");
    assert_eq!(
        ["healthz", "healthz?pipeline=added"].map(ask),
        ["ok\n200"; 2]
    );
    assert!(ask("healthz?pipeline=removed").ends_with("404"));
    assert!(ask("status.json").contains("\"refused_reload\":null"));
    let log = running.terminate().stderr;
    assert_eq!(log.matches("same: reading").count(), 1);
    assert_eq!(scene.read("removed.out"), "one\ntwo\n");
}

#[test]
fn a_removed_pipeline_that_does_not_end_is_unwell_until_it_does() {
    let (scene, port) = (Scene::with_table(1, NUMBERED), free_port());
    let health = || get(&format!("http://127.0.0.1:{port}/healthz"), &[]);
    scene.sql("CREATE TABLE released ()");
    let hook = "DO 'BEGIN WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.05); END LOOP; END'";
    scene.pipeline("", &format!("{POSTGRES}, after: \"{hook}\""), "");
    add(&scene, "other", "");
    let running = start(&scene, &format!("run --stuck-after 2s --listen {port}"));
    scene.feed(5);
    scene.expect_exactly_once();
    fs::remove_file(scene.path("p.yaml")).unwrap();
    running.signal("HUP");
    wait_until("it is unwell", || {
        health().contains("a reload has removed it, and it has not ended")
    });
    scene.sql("INSERT INTO released DEFAULT VALUES");
    wait_until("it is gone", || health() == "ok\n200");
    running.terminate();
}

#[test]
fn a_reload_keeps_to_the_chosen_pipeline() {
    let scene = Scene::new(1);
    add(&scene, "a", "");
    let running = start(&scene, "run --pipeline a");
    running.await_log("a: reading");
    add(&scene, "b", "");
    running.signal("HUP");
    running.await_log("0 to stop, 0 to start");
    fs::remove_file(scene.path("a.yaml")).unwrap();
    running.signal("HUP");
    running.await_log("the reload changes nothing: there is no pipeline `a`");
    running.terminate();
}

#[test]
fn a_folder_of_connectors_runs_with_its_workers_file_among_them() {
    let scene = Scene::new(1);
    let (brokers, topic) = (&scene.kafka.brokers, &scene.topic);
    let worker = format!(
        "apiVersion: kafka.strimzi.io/v1beta2\nkind: KafkaConnect\nspec:\n  bootstrapServers: '{brokers}'\n  \
         config: {{value.converter: org.apache.kafka.connect.storage.StringConverter}}"
    );
    let a = format!("name=a-{topic}\nconnector.class=FileStreamSink\ntopics={topic}\nfile=a.out");
    let b = format!(
        "apiVersion: kafka.strimzi.io/v1beta2\nkind: KafkaConnector\nmetadata: {{name: b-{topic}}}\n\
         spec: {{class: FileStreamSink, config: {{topics: {topic}, file: b.out}}}}"
    );
    for (name, text) in [("worker.yaml", worker), ("a.properties", a), ("b.yaml", b)] {
        fs::write(scene.path(name), text).unwrap();
    }
    scene.send(["one"]);
    let worker = scene.path("worker.yaml");
    let words = format!("run --until-end --worker {}", worker.display());
    run(&scene, &words).expect(0);
    assert_eq!(["a.out", "b.out"].map(|it| scene.read(it)), ["one\n"; 2]);
}
