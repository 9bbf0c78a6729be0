//! What all test servers need: a free port, and a process that ends with the tests.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

/// A port below the range for outgoing connections, so that none takes it while a server restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || {
        10_000 + ((std::process::id() * 211 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    };
    std::iter::repeat_with(candidate)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// Runs a shell script that waits for its input to close, which happens however this process ends.
fn guard(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "sh"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);
    command
}

/// A server that ends when this is dropped, or with this process.
pub struct Server(Child);

impl Server {
    /// `signal` is what ends it at once.
    pub fn start(command: &Command, signal: &str, log: &Path) -> Self {
        let log = File::options().append(true).create(true).open(log).unwrap();
        let mut guard = guard(&format!(
            "\"$@\" </dev/null & read -r _; kill -{signal} $!; kill -CONT $!; wait"
        ));
        guard
            .arg(command.get_program())
            .args(command.get_args())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Self(guard.current_dir("/").spawn().unwrap())
    }

    /// The server's own id, and those of all that it has started.
    pub fn processes(&self) -> Vec<u32> {
        descendants(self.0.id())
    }
}

fn descendants(id: u32) -> Vec<u32> {
    let children =
        std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
    children
        .split_whitespace()
        .flat_map(str::parse)
        .flat_map(|child| [vec![child], descendants(child)].concat())
        .collect()
}

/// Sends the signal of that name, such as `STOP`, to those of the processes that still exist.
pub fn signal(processes: &[u32], name: &str) {
    let script = format!("kill -{name} \"$@\"");
    Command::new("sh")
        .args(["-c", &script, "sh"])
        .args(processes.iter().map(u32::to_string))
        .output()
        .unwrap();
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// A folder that is deleted soon after this is dropped, or this process ends.
pub struct Scratch {
    pub path: PathBuf,
    _cleaner: Child,
}

impl Scratch {
    pub fn new(prefix: &str) -> Self {
        let path = tempfile::Builder::new()
            .prefix(prefix)
            .tempdir()
            .unwrap()
            .keep();
        Self {
            _cleaner: guard("read -r _; sleep 2; rm -rf \"$1\"")
                .arg(&path)
                .spawn()
                .unwrap(),
            path,
        }
    }
}

/// Runs a command to its end, and returns what it printed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run scripts/setup"));
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}
