//! What surrounds the sink in one test, and outlasts its instances: the plan, the records to read,
//! and the target.

use std::cell::RefCell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use offtake_config::Plan;
use offtake_core::{Partition, Position, Positions};
use offtake_sink::{Capabilities, OutputKind};
use offtake_testkit::checker::{self, EXACTLY_ONCE};
use offtake_testkit::sinks::{Describe, Description, Network, STDOUT_FILE, Site};
use offtake_testkit::unique;

use crate::PipelineFile;

pub const PARTITIONS: usize = 3;
const TOPIC: &str = "input";
/// Set for the child process of [`run_with_stdout_in_file`].
const FOLDER_VARIABLE: &str = "OFFTAKE_CONFORMANCE_FOLDER";

pub struct Rig {
    pub plan: Plan,
    pub capabilities: Capabilities,
    pub description: Description,
    /// Where the engine would keep the positions of a sink that keeps none.
    pub outside_positions: RefCell<Positions>,
    /// The values to read, by partition and offset.
    log: RefCell<[Vec<String>; PARTITIONS]>,
}

/// Runs `case`, which is the body of the test with the full name `test`.
pub fn run(test: &str, describe: Describe, network: Network, case: fn(&Rig)) {
    let own_folder = tempfile::tempdir().unwrap();
    let parents_folder = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
    let folder = parents_folder.as_deref().unwrap_or(own_folder.path());
    let database = OnceLock::new();
    let rig = Rig::new(
        describe(&Site {
            folder,
            database: &database,
            network,
        }),
        folder,
    );
    if rig.capabilities.output == OutputKind::Stdout && parents_folder.is_none() {
        run_with_stdout_in_file(test, folder);
    } else {
        case(&rig);
    }
}

/// Tests share their standard output, so one that reads it back needs a process of its own.
fn run_with_stdout_in_file(test: &str, folder: &Path) {
    let path = folder.join(STDOUT_FILE);
    let mut child = Command::new(std::env::current_exe().unwrap());
    child
        .args(["--exact", test, "--quiet", "--nocapture"])
        .env(FOLDER_VARIABLE, folder);
    let output = child.stdout(File::create(&path).unwrap()).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(
        std::fs::read_to_string(path).unwrap().contains("1 passed"),
        "there is no test {test}"
    );
}

pub fn partition(number: usize) -> Partition {
    Partition::new(TOPIC, number as i32)
}

pub fn all_partitions() -> Vec<Partition> {
    (0..PARTITIONS).map(partition).collect()
}

/// Where a first start begins.
pub fn seeds() -> Positions {
    all_partitions()
        .into_iter()
        .map(|partition| (partition, Position::at(0)))
        .collect()
}

impl Rig {
    fn new(description: Description, folder: &Path) -> Self {
        // The source is only planned, and never started.
        let source = format!("source: {{kind: kafka, brokers: embedded, topics: [{TOPIC}]}}");
        let text = format!(
            "name: {}\n{source}\n{}\n",
            unique("conformance"),
            description.yaml()
        );
        let file =
            PipelineFile::parse(&text, folder).unwrap_or_else(|faults| panic!("{text}{faults}"));
        let plan = file.pipelines()[0].plan.clone();
        Self {
            capabilities: plan.sinks.capabilities(),
            plan,
            description,
            outside_positions: RefCell::new(seeds()),
            log: RefCell::default(),
        }
    }

    /// Adds `count` of the checker's records to each partition.
    pub fn feed(&self, count: usize) {
        let sent = self.sent();
        for (number, values) in self.log.borrow_mut().iter_mut().enumerate() {
            values.extend((sent[number]..sent[number] + count).map(|n| checker::record(number, n)));
        }
    }

    /// Adds one of the description's bad values, and returns its offset.
    pub fn feed_bad(&self, partition: &Partition, value: &str) -> i64 {
        let values = &mut self.log.borrow_mut()[partition.number as usize];
        values.push(value.to_owned());
        values.len() as i64 - 1
    }

    /// From `offset` to the end.
    pub fn values(&self, partition: &Partition, offset: i64) -> Vec<String> {
        self.log.borrow()[partition.number as usize][offset as usize..].to_vec()
    }

    /// How many good records each partition has.
    fn sent(&self) -> [usize; PARTITIONS] {
        let is_good = |value: &&String| !self.description.bad_values.contains(value);
        self.log
            .borrow()
            .each_ref()
            .map(|values| values.iter().filter(is_good).count())
    }

    /// By partition, the offset after its last record.
    pub fn ends(&self) -> [i64; PARTITIONS] {
        self.log
            .borrow()
            .each_ref()
            .map(|values| values.len() as i64)
    }

    /// Expects a reader to see nothing but the first `counts` records of the partitions. It need
    /// not see those yet.
    #[track_caller]
    pub fn expect_no_more_than(&self, counts: [usize; PARTITIONS]) {
        for read_back in &self.description.outputs {
            let verdict = checker::judge(&counts, &read_back());
            assert_eq!(
                checker::Verdict { lost: 0, ..verdict },
                EXACTLY_ONCE,
                "output shows that was never committed"
            );
        }
    }

    #[track_caller]
    pub fn expect_exactly_once(&self) {
        for read_back in &self.description.outputs {
            assert_eq!(checker::judge(&self.sent(), &read_back()), EXACTLY_ONCE);
        }
    }

    /// After a transaction was given up and done again, which only a sink that keeps positions must
    /// hide.
    #[track_caller]
    pub fn expect_promised_delivery(&self) {
        if self.capabilities.keeps_positions {
            return self.expect_exactly_once();
        }
        for read_back in &self.description.outputs {
            assert_eq!(
                checker::Verdict {
                    repeated: 0,
                    ..checker::judge(&self.sent(), &read_back())
                },
                EXACTLY_ONCE
            );
        }
    }
}
