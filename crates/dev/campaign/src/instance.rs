//! One Offtake process, across its restarts.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use offtake_testkit::Process;

use crate::pipelines::Edition;

pub struct Instance {
    pub folder: PathBuf,
    pub edition: Edition,
    offtake: PathBuf,
    process: Option<Process>,
    /// Errors in its logs, and exits that nobody asked for.
    pub violations: Vec<String>,
}

impl Instance {
    /// It does not run yet.
    pub fn new(offtake: &Path, parent: &Path, index: usize, instances: usize) -> Self {
        let folder = parent.join(format!("instance-{index}"));
        fs::create_dir_all(&folder).unwrap();
        Self {
            folder,
            edition: Edition {
                instance: index,
                instances,
                edits: 0,
                renames: 0,
            },
            offtake: offtake.to_owned(),
            process: None,
            violations: Vec::new(),
        }
    }

    pub fn file(&self) -> PathBuf {
        self.folder.join("pipelines.yaml")
    }

    pub fn processes(&self) -> Vec<u32> {
        self.process.iter().map(Process::id).collect()
    }

    pub fn revive(&mut self) {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", r#"exec "$0" run pipelines.yaml >>stdout.jsonl"#])
            .arg(&self.offtake)
            .current_dir(&self.folder);
        self.process = Some(Process::start(&mut shell));
    }

    /// Runs `offtake offsets` on its file, which must succeed.
    pub fn offsets(&mut self, action: &str, options: &[&str]) {
        let mut command = Command::new(&self.offtake);
        command
            .args(["offsets", action])
            .arg(self.file())
            .args(options);
        let exit = Process::start(&mut command).wait();
        if exit.code != Some(0) {
            self.violations.push(format!(
                "offsets {action} {options:?} failed: {}",
                exit.stderr
            ));
        }
    }

    /// With `TERM` or `KILL`.
    pub fn end(&mut self, signal: &str) {
        let Some(mut process) = self.process.take() else {
            return;
        };
        let has_ended = process.has_ended();
        if !has_ended {
            process.signal(signal);
        }
        let (exit, name) = (process.wait(), self.folder.display());
        if has_ended || (signal == "TERM" && exit.code != Some(0)) {
            self.violations
                .push(format!("{name} exited with {:?}", exit.code));
        }
        let errors = exit
            .stderr
            .lines()
            .filter(|line| line.contains("Z error: ") || line.contains("panicked"));
        self.violations
            .extend(errors.map(|line| format!("{name} logged: {line}")));
        let mut log = File::options()
            .append(true)
            .create(true)
            .open(self.folder.join("log"))
            .unwrap();
        writeln!(log, "{}--- {signal}", exit.stderr).unwrap();
    }
}
