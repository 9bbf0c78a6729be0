use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;

fn pipeline(name: &str) -> String {
    format!(
        "{{name: {name}, source: {{brokers: 'localhost:9092', topics: t}}, sink: {{kind: stdout}}}}"
    )
}

fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn loaded(folder: &TempDir) -> PipelineFile {
    PipelineFile::load(folder, None).unwrap()
}

fn names(file: &PipelineFile) -> Vec<&str> {
    file.pipelines().iter().map(Pipeline::name).collect()
}

fn faults(files: &[(&str, &str)]) -> String {
    let faults = PipelineFile::load(folder_of(files), None).unwrap_err();
    faults.to_string()
}

#[test]
fn what_lies_beside_pipeline_files_is_left_out() {
    let a = pipeline("a");
    let folder = folder_of(&[
        ("config.yaml", &a),
        ("b.YML", &pipeline("b")),
        (
            "c.json",
            r#"{"name": "c", "source": {"brokers": "k:1", "topics": "t"}, "sink": {"kind": "stdout"}}"#,
        ),
        (".a.yaml", &a),
        ("a.yaml~", &a),
        ("#a.yaml#", &a),
        ("a.yaml.dpkg-old", &a),
        ("old.yaml/a.yaml", &a),
        ("handler.py", "pass"),
        (
            "avro.json",
            r#"{"name": "order", "type": "record", "version": 1}"#,
        ),
        ("events.json", "{\"source\": 1}\n{\"source\": 2}\n"),
        ("kcat.conf", "security.protocol=SSL"),
        ("out.json", ""),
        ("export.json", &format!("[{}1]", "1,".repeat(1 << 20))),
    ]);
    let worker = b"# caf\xe9: each connector.class\nbootstrap.servers=k:1\n";
    fs::write(folder.path().join("worker.properties"), worker).unwrap();
    let file = loaded(&folder);
    assert_eq!(names(&file), ["b", "c", "a"]);
    let passed_over = file
        .warnings()
        .iter()
        .filter(|it| it.message.contains("is passed over"));
    let passed_over: Vec<_> = passed_over
        .map(|it| it.file.rsplit('/').next().unwrap())
        .collect();
    assert_eq!(
        passed_over,
        [
            "avro.json",
            "events.json",
            "export.json",
            "kcat.conf",
            "out.json"
        ]
    );
}

#[test]
fn an_update_of_a_config_map_changes_only_what_it_changes() {
    let text = pipeline("a").replace("stdout", "file, path: out");
    let folder = folder_of(&[("..1/a.yaml", &text), ("..2/a.yaml", &text)]);
    let path = |name| folder.path().join(name);
    symlink("..1", path("..data")).unwrap();
    symlink("..data/a.yaml", path("a.yaml")).unwrap();
    let before = loaded(&folder);
    fs::remove_file(path("..data")).unwrap();
    let broken = PipelineFile::load(&folder, None).unwrap_err();
    assert!(broken.to_string().contains("a.yaml cannot be read"));
    symlink("..2", path("..data")).unwrap();
    assert_eq!(loaded(&folder).pipelines(), before.pipelines());
    assert_eq!(names(&before), ["a"]);
}

#[test]
fn a_file_that_is_being_written_is_a_fault_and_no_removal() {
    let config = r#"@version: 4.0
source s { kafka(bootstrap-servers("k:1") topic("t" => "-1")); };
destination d { file("/out"); };
log { source(s); destination(d); };"#;
    let folder = folder_of(&[("a.yaml", &pipeline("a")), ("b.conf", config)]);
    let (before, options) = (loaded(&folder), LoadOptions::default());
    assert_eq!(before.pipelines().len(), 2);
    fs::write(folder.path().join("b.conf"), "").unwrap();
    assert!(before.load_again(&folder, &options).is_err());
    fs::remove_file(folder.path().join("b.conf")).unwrap();
    assert_eq!(names(&before.load_again(&folder, &options).unwrap()), ["a"]);
}

#[test]
fn the_faults_of_all_files_and_between_them_come_at_once() {
    let grouped = |name| pipeline(name).replace("topics: t", "topics: t, group: g");
    let memory = |size, name| format!("memory: {size}\npipelines: [{}]", pipeline(name));
    let broker = |name| {
        format!(
            "name: {name}\nsource: {{brokers: embedded, topics: t}}\nsink: {{kind: stdout}}\nbroker: {{topics: [{name}]}}"
        )
    };
    let faults = faults(&[
        ("a.yaml", &pipeline("a")),
        ("a copy.yaml", &pipeline("a")),
        ("cut.json", r#"{"name": "cut", "sou"#),
        ("g1.yaml", &grouped("g1")),
        ("g2.yaml", &grouped("g2")),
        ("m1.yaml", &memory("1GB", "m1")),
        ("m2.yaml", &memory("2GB", "m2")),
        ("b1.yaml", &broker("b1")),
        ("b2.yaml", &broker("b2")),
    ]);
    for fault in [
        "a.yaml has a pipeline named `a`, and so has",
        "cut.json",
        "g2.yaml has pipeline `g2` read the same topic in the same group as `g1`",
        "m2.yaml gives the process another `memory`",
        "b2.yaml has another `broker`",
    ] {
        assert!(faults.contains(fault), "{fault} is not in {faults}");
    }
}

#[test]
fn a_folder_without_pipelines_is_a_fault() {
    assert!(faults(&[]).contains("holds no pipeline file"));
    assert!(faults(&[("worker.properties", "a=b")]).contains("holds no pipeline file"));
}

#[test]
fn one_files_memory_and_broker_hold_for_all() {
    let embedded = |name| pipeline(name).replace("'localhost:9092'", "embedded");
    let main = format!(
        "memory: 1GB\nbroker: {{topics: [t]}}\npipelines: [{}]",
        embedded("b")
    );
    let file = loaded(&folder_of(&[("a.yaml", &embedded("a")), ("b.yaml", &main)]));
    let plan = &file.pipelines()[0].plan;
    assert_eq!(plan.limits.process_memory_bytes, Some(1_000_000_000));
    assert_eq!(plan.broker.as_ref().unwrap().topics[0].name, "t");
}
