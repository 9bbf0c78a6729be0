//! Runs the binary as a user would, and keeps what it prints for assertions.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use crate::wait_until;

/// A program under test. It is killed when dropped, and a failing test shows its log.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Exit {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned()
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_input(command, Stdio::null())
    }

    pub fn start_with_input(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command
            .stdin(input)
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| {
                panic!("cannot run {command:?}: {error}; run scripts/setup")
            }),
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        read(&self.stdout)
    }

    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(&format!("the log says `{text}`"), || {
            self.log().contains(text)
        });
    }

    /// By name, as `TERM`.
    pub fn signal(&self, signal: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} {}", self.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn is_frozen(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/status", self.id()))
            .is_ok_and(|status| status.contains("State:\tT"))
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(mut self) -> Exit {
        wait_until("the process ends", || self.has_ended());
        let status = self.child.wait().unwrap();
        Exit {
            code: status.code(),
            signal: status.signal(),
            stdout: self.output(),
            stderr: self.log(),
        }
    }

    /// For work that takes a test build minutes on a busy machine.
    #[track_caller]
    pub fn wait_long(mut self) -> Exit {
        let deadline = std::time::Instant::now() + crate::PATIENCE * 3;
        while !self.has_ended() && std::time::Instant::now() < deadline {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        self.wait()
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn terminate(self) -> Exit {
        self.signal("TERM");
        self.wait().expect(0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of process {} ---\n{}", self.id(), self.log());
        }
    }
}

impl Exit {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "signal {:?}, after:\n{}",
            self.signal,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "`{text}` is not in:\n{}",
            self.stderr
        );
        self
    }
}
