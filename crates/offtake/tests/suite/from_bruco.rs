//! Bruco's configurations and handlers.

use std::fs;

use offtake_testkit::{Process, wait_until};

use crate::producing::output;
use crate::scene::{Scene, json, offtake};

const SOURCE: &str = "kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC], consumerGroup: $TOPIC";
const SINK: &str = "kind: kafka, brokers: ['$BROKERS'], topic: $TOPIC-out";
const HANDLER: &str = r#"
import os

def init_context(context):
    context.greeting = os.environ["GREETING"]

def handle_event(context, data):
    context.logger.info(context.worker_name)
    if data == b"raise":
        raise ValueError("no good")
    return {
        b"text": context.greeting, b"dict": {"a": [1]}, b"number": 5, b"none": None, b"bytes": b"x",
        b"keyed": context.response(7, "with a key"),
    }[bytes(data)]
"#;

#[test]
fn each_kind_of_return_value_is_sent_as_bruco_would_and_the_imported_file_goes_on() {
    for fire_and_forget in [false, true] {
        let scene = Scene::new(1);
        fs::create_dir(scene.path("code")).unwrap();
        fs::write(scene.path("code/work.py"), HANDLER).unwrap();
        scene.file(&format!(
            "source: {{{SOURCE}, offset: Earliest, balanceStrategy: sticky, fireAndForget: {fire_and_forget}, rebalanceTimeout: 120, channelBufferSize: 0, fetchDefaultBytes: 8}}
processor: {{handlerPath: ./code, moduleName: work, workers: 3, env: [{{name: GREETING, value: hello}}]}}\nsink: {{{SINK}}}"
        ));
        scene.send(["text", "dict", "raise", "number", "none", "bytes", "keyed"]);
        scene.load().says("2 dead letters");
        let sent = [
            "NULL 5 hello",
            "NULL 10 {\"a\": [1]}",
            "NULL 1 5",
            "NULL 0 NULL",
            "7 10 with a key",
        ];
        assert_eq!(output(&scene, "%k %S %s"), sent);
        assert_eq!(
            scene.kafka.committed_offsets(&scene.topic, &scene.topic, 1),
            [7]
        );

        scene.adopt_import("");
        scene.send(["number"]);
        scene.load();
        assert_eq!(
            output(&scene, "%k %S %s"),
            [&sent[..], &["NULL 1 5"]].concat()
        );
    }
}

#[test]
fn a_folder_starts_at_the_end_and_without_a_processor_drops_the_key() {
    let scene = Scene::new(1);
    scene
        .kafka
        .create_topic(&format!("{}-out", scene.topic), 3, &[]);
    scene.send(["old"]);
    scene.file(&format!(
        "source: {{{SOURCE}}}\nsink: {{{SINK}, partition: 2}}"
    ));
    fs::rename(scene.path("p.yaml"), scene.path("config.yaml")).unwrap();
    let running = Process::start(offtake().arg("run").arg(scene.path("")));
    running.await_log(": reading ");
    scene
        .producer
        .send_whole(&scene.topic, 0, Some(b"key"), Some(b"new"), None);
    scene.producer.flush();
    wait_until("the record is copied", || {
        output(&scene, "%p %K %s") == ["2 -1 new"]
    });
    running.terminate();
}

#[test]
fn a_kubernetes_resource_is_read_and_other_kinds_are_refused_by_name() {
    let scene = Scene::new(1);
    scene.file(&format!("apiVersion: bruco.ferama.github.io/v1alpha1\nkind: Bruco\nmetadata: {{name: f}}\nspec:\n  replicas: 2\n  stream:\n    source: {{{SOURCE}, offset: earliest}}"));
    scene.send(["a", "b"]);
    scene.load().says("`replicas` has no effect");
    assert_eq!(
        json(&scene.run("offsets show --json").expect(0).stdout)["pipelines"][0]["partitions"][0]["position"],
        2
    );
    for (text, refusal) in [
        (
            "source: {kind: nats, serverUrl: x}",
            "kind `nats` is not supported",
        ),
        (
            "source: {kind: http, port: 8080}",
            "kind `http` is not supported",
        ),
        (
            &format!("source: {{{SOURCE}}}\nsink: {{kind: nats, subject: s}}"),
            "sink kind `nats`",
        ),
        (
            &format!("source: {{{SOURCE}}}\nsink: {{{SINK}, partitioner: manual}}"),
            "needs a `partition`",
        ),
    ] {
        scene.file(text);
        scene.run("check").expect(2).says(refusal);
    }
    scene.file("source: {kind: kafka, brokers: [k], topics: [t]}");
    scene
        .run("check --from bruco")
        .expect(2)
        .says("has no `consumerGroup`");
}

#[test]
fn responses_surrogates_and_subclasses_of_str_are_sent_as_bruco_would() {
    let handler = r#"
class Name(str):
    pass

def handle_event(context, data):
    response = context.response("k", "first", content_type="text/plain")
    response.data = f"{response.content_type} {context.response(1, 2).content_type} {isinstance(response, context.response)}"
    return {
        b"response": response, b"lone": "a\ud800b\udcff", b"pair": "\ud83d\ude00", b"key": context.response("\udc80", Name("x")),
        b"subclass": Name('é"'), b"empty": Name(""),
    }[bytes(data)]
"#;
    let scene = Scene::new(1);
    fs::write(scene.path("handler.py"), handler).unwrap();
    scene.file(&format!(
        "source: {{{SOURCE}, offset: earliest}}\nprocessor: {{workers: 1}}\nsink: {{{SINK}}}"
    ));
    scene.send(["response", "lone", "pair", "key", "subclass", "empty"]);
    let exit = scene.load().says("a subclass of str");
    assert_eq!(exit.stderr.matches("returned a surrogate").count(), 1);
    let sent = [
        "k text/plain application/json True",
        "NULL a\u{fffd}b\u{fffd}",
        "NULL \u{1f600}",
        "\u{fffd} x",
        r#"NULL "\u00e9\"""#,
        "NULL NULL",
    ];
    assert_eq!(output(&scene, "%k %s"), sent);
}

#[test]
fn a_variable_stays_as_written_with_a_warning_where_bruco_respells_it() {
    let scene = Scene::new(1);
    let handler = "import os\ndef handle_event(context, data):\n    return ' '.join(os.environ[name] for name in 'ABCDE')";
    fs::write(scene.path("handler.py"), handler).unwrap();
    let values = [
        ("A", "010"),
        ("B", "yes"),
        ("C", "1.50"),
        ("D", "'010'"),
        ("E", "8"),
        ("PASSWORD", "0755123"),
    ];
    let env = values
        .map(|(name, value)| format!("\n  - name: {name}\n    value: {value}"))
        .concat();
    scene.file(&format!(
        "source: {{{SOURCE}, offset: earliest}}\nsink: {{{SINK}}}\nprocessor:\n  env:{env}"
    ));
    scene.send(["m"]);
    let exit = scene
        .load()
        .says("`A` as it is written, where Bruco passes it as `8`")
        .says("as `true`")
        .says("as `1.5`");
    assert_eq!(
        (
            exit.stderr.matches("as it is written").count(),
            exit.stderr.contains("755123")
        ),
        (4, false)
    );
    assert_eq!(output(&scene, "%s"), ["010 yes 1.50 010 8"]);
}

#[test]
fn without_a_processor_a_tombstone_stays_one() {
    let scene = Scene::new(1);
    scene.file(&format!(
        "source: {{{SOURCE}, offset: earliest}}\nsink: {{{SINK}}}"
    ));
    scene
        .producer
        .send_whole(&scene.topic, 0, Some(b"key"), None, None);
    scene.send([""]);
    scene.load();
    assert_eq!(output(&scene, "%S"), ["-1", "0"]);
}
