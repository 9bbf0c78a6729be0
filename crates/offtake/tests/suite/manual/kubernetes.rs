//! Does what a kubelet would do with the manifest. No cluster and no image is involved.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Instant;

use offtake_testkit::{Process, free_port, wait_until};

use super::pages::{offtake_commands, page};
use crate::scene::{Scene, offtake, repository};

const MOUNTS: [&str; 3] = ["pipelines", "secrets", "state"];

/// The HTTP status of a route on loopback, or `000` without an answer.
pub fn status_of(port: u16, route: &str) -> String {
    let mut curl = Command::new("curl");
    curl.args([
        "-s",
        "--noproxy",
        "*",
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
    ])
    .arg(format!("http://127.0.0.1:{port}{route}"));
    Process::start(&mut curl).wait().stdout
}

/// The manifest's pod, with its mounts and servers moved into a scene.
struct Pod {
    scene: Scene<'static>,
    manifest: String,
    port: u16,
}

impl Pod {
    /// The text that follows the first `key`, up to `end`.
    fn value(&self, key: &str, end: &str) -> &str {
        let (_, rest) = self.manifest.split_once(key).unwrap();
        rest.split_once(end).unwrap().0
    }

    fn placed(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for mount in MOUNTS {
            let folder = self.scene.path(mount).display().to_string();
            text = text.replace(&format!("/{mount}"), &folder);
        }
        let listen = format!("0.0.0.0:{}", self.value("containerPort: ", "}"));
        text.replace(&listen, &format!("127.0.0.1:{}", self.port))
            .replace("kafka:9092", &self.scene.kafka.brokers)
            .replace("[orders]", &format!("[{}]", self.scene.topic))
    }

    /// As the kubelet does: the file is a link into a hidden folder.
    fn project(&self, mount: &str, name: &str, text: &str) {
        let folder = self.scene.path(mount);
        fs::create_dir(folder.join("..version")).unwrap();
        fs::write(folder.join("..version").join(name), text).unwrap();
        symlink("..version", folder.join("..data")).unwrap();
        symlink(format!("..data/{name}"), folder.join(name)).unwrap();
    }

    /// Each time with an empty `data_dir`, as in a new pod.
    fn run<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Process {
        fs::remove_dir_all(self.scene.path("state")).unwrap();
        fs::create_dir(self.scene.path("state")).unwrap();
        let arguments = arguments.into_iter().map(|word| self.placed(word));
        Process::start(offtake().args(arguments).current_dir("/"))
    }

    fn start(&self) -> Process {
        let arguments: Vec<&str> = serde_json::from_str(self.value("args: ", "\n")).unwrap();
        let address = arguments.iter().find(|word| word.contains(':')).unwrap();
        assert!(self.placed(address).starts_with("127.0.0.1:"));
        self.run(arguments)
    }

    fn probe(&self, name: &str) -> String {
        let request = self.value(&format!("{name}:"), "}");
        let (_, rest) = request.split_once("path: ").unwrap();
        status_of(self.port, rest.strip_suffix(", port: status").unwrap())
    }
}

#[test]
fn the_manifest_loads_answers_its_probes_stops_in_time_and_is_repaired_as_the_page_says() {
    let pod = Pod {
        scene: Scene::new(1),
        manifest: fs::read_to_string(repository("packaging/kubernetes.yaml")).unwrap(),
        port: free_port(),
    };
    let scene = &pod.scene;
    for mount in MOUNTS {
        let entry = format!("{{name: {mount}, mountPath: /{mount}");
        assert!(pod.manifest.contains(&entry), "{mount}");
        fs::create_dir(scene.path(mount)).unwrap();
    }
    let pipeline = pod.placed(pod.value("  orders.yaml: |", "---"));
    assert!(pipeline.contains(&scene.kafka.brokers));
    pod.project(
        "pipelines",
        "orders.yaml",
        &pipeline.replace("\n    ", "\n"),
    );
    let secret = pod.value("stringData:\n  ", ":");
    pod.project("secrets", secret, &scene.db().url());

    scene.sql("CREATE TABLE orders (id int)");
    scene.send([r#"{"id": 1}"#]);
    let container = pod.start();
    scene.await_rows("orders", 1);
    assert_eq!(pod.probe("livenessProbe"), "200");
    assert_eq!(pod.probe("readinessProbe"), "200");

    let locker = scene.db().other_session();
    locker.run("BEGIN; LOCK orders");
    scene.send([r#"{"id": 2}"#]);
    wait_until("the pod is unready", || {
        pod.probe("readinessProbe") == "503"
    });
    assert_eq!(pod.probe("livenessProbe"), "200");
    let grace = pod.value("terminationGracePeriodSeconds: ", "\n");
    let began = Instant::now();
    container.terminate();
    assert!(began.elapsed().as_secs() < grace.parse().unwrap());
    locker.run("ROLLBACK");

    let container = pod.start();
    scene.await_rows("orders", 2);
    container.terminate();
    assert_eq!(scene.sql("SELECT id FROM orders ORDER BY id"), ["1", "2"]);

    scene.sql("DROP TABLE orders");
    scene.send([r#"{"id": 3}"#]);
    for _restart in 0..2 {
        pod.start().wait().expect(3).says("table orders is gone");
    }
    for command in offtake_commands(&page("recipes/kubernetes")) {
        pod.run(command.split(' ')).wait().expect(0);
    }
    let container = pod.start();
    wait_until("the table is loaded again", || {
        let rows = scene.db().try_run("SELECT id FROM orders ORDER BY id");
        rows.is_ok_and(|rows| rows == ["1", "2", "3"])
    });
    container.terminate();
}
