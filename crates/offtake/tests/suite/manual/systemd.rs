//! Does what systemd would do with the unit and the recipe's files. systemd itself is not run.

use std::fs;
use std::process::Command;

use offtake_testkit::{Process, free_port, wait_until};

use super::kubernetes::status_of;
use super::pages::{all_blocks, offtake_commands, page};
use crate::scene::{Scene, offtake, repository};

/// `offtake@orders`, with its folders and servers moved into a scene.
struct Service {
    scene: Scene<'static>,
    port: u16,
}

impl Service {
    fn placed(&self, text: &str) -> String {
        let folder = |name| self.scene.path(name).display().to_string();
        text.replace("%i", "orders")
            .replace("/etc/offtake", &folder("etc"))
            .replace("${STATE_DIRECTORY}", &folder("state"))
            .replace("/var/lib/offtake-orders", &folder("state"))
            .replace("--listen 9464", &format!("--listen {}", self.port))
            .replace("localhost:9092", &self.scene.kafka.brokers)
            .replace("postgres://localhost/shop", &self.scene.db().url())
            .replace("[orders]", &format!("[{}]", self.scene.topic))
    }

    fn setting(&self, name: &str) -> String {
        let unit = fs::read_to_string(repository("packaging/offtake@.service")).unwrap();
        let value = unit
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        self.placed(value.unwrap())
    }

    /// With the variables of the unit's `EnvironmentFile`, also in place of `$NAME`.
    fn run(&self, arguments: &str) -> Process {
        let file = self.setting("EnvironmentFile");
        let variables = fs::read_to_string(file.trim_start_matches('-')).unwrap();
        let (mut command, mut arguments) = (offtake(), arguments.to_owned());
        for line in variables.lines() {
            let (name, value) = line.split_once('=').unwrap();
            command.env(name, value);
            arguments = arguments.replace(&format!("${name}"), value);
        }
        Process::start(command.args(arguments.split_whitespace()).current_dir("/"))
    }

    fn start(&self) -> Process {
        let command = self.setting("ExecStart");
        self.run(command.strip_prefix("/usr/bin/offtake ").unwrap())
    }

    fn reload(&self, main: &Process) {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &self.setting("ExecReload")])
            .env("MAINPID", main.id().to_string());
        Process::start(&mut shell).wait().expect(0);
    }
}

#[test]
fn the_unit_loads_reloads_stops_and_stays_stopped_when_it_needs_a_person() {
    let service = Service {
        scene: Scene::new(1),
        port: free_port(),
    };
    let (scene, recipe) = (&service.scene, page("recipes/systemd"));
    for folder in ["etc", "state"] {
        fs::create_dir(scene.path(folder)).unwrap();
    }
    for block in all_blocks(&recipe) {
        if let Some(name) = block.file_after("save this as") {
            let text = service.placed(block.text);
            assert!(!text.contains("localhost"), "{text}");
            fs::write(service.placed(name), text).unwrap();
        }
    }
    scene.sql("CREATE TABLE orders (id int, shop text)");
    scene.send([r#"{"id": 1}"#]);
    let main = service.start();
    scene.await_rows("orders", 1);
    assert_eq!(status_of(service.port, "/healthz"), "200");

    let changed = scene.read("etc/orders.yaml") + "  columns: {shop: {value: north}}\n";
    fs::write(scene.path("etc/orders.yaml"), &changed).unwrap();
    service.reload(&main);
    wait_until("the pipeline has restarted", || {
        main.log().matches(": reading ").count() > 1
    });
    scene.send([r#"{"id": 2}"#]);
    scene.await_rows("orders", 2);
    main.terminate();
    assert_eq!(
        scene.sql("SELECT id, coalesce(shop, '-') FROM orders ORDER BY id"),
        ["1|-", "2|north"]
    );

    assert_eq!(service.setting("RestartPreventExitStatus"), "2 3");
    scene.sql("DROP TABLE orders");
    scene.send([r#"{"id": 3}"#]);
    service.start().wait().expect(3);
    let look = service.placed(offtake_commands(&recipe)[0]);
    let shown = service.run(&look).wait().expect(0).stdout;
    assert!(shown.contains(&scene.topic), "{shown}");
    fs::write(scene.path("etc/orders.yaml"), changed + "unheard-of: 1\n").unwrap();
    service.start().wait().expect(2);
}
