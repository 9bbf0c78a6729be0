//! One Offtake process, across its restarts.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use offtake_testkit::Process;

pub struct Instance {
    pub folder: PathBuf,
    offtake: PathBuf,
    process: Option<Process>,
    /// Errors in its logs, and exits that nobody asked for.
    pub violations: Vec<String>,
}

impl Instance {
    pub fn start(offtake: &Path, folder: PathBuf, pipelines: &str) -> Self {
        fs::write(folder.join("pipelines.yaml"), pipelines).unwrap();
        let mut instance = Self {
            folder,
            offtake: offtake.to_owned(),
            process: None,
            violations: Vec::new(),
        };
        instance.revive();
        instance
    }

    pub fn processes(&self) -> Vec<u32> {
        self.process.iter().map(Process::id).collect()
    }

    pub fn revive(&mut self) {
        let mut command = Command::new(&self.offtake);
        self.process = Some(Process::start(
            command.arg("run").arg(self.folder.join("pipelines.yaml")),
        ));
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
