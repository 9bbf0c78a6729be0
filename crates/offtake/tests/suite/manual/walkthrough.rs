//! Follows a page as a reader does: saves its files, types the commands of its `console` blocks
//! into one shell, and compares what they print with what the page shows.

use std::fs;
use std::io::{PipeWriter, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use offtake_testkit::{Process, wait_until};
use tempfile::TempDir;

use super::pages::{all_blocks, is_like};

/// The shell prints this and the exit code after each command.
const DONE: &str = "\u{1}done ";
/// A comment on a command whose output depends on timing.
const VARIES: &str = "# your numbers will differ";
/// These would go to `localhost:9092` without `--brokers`.
const WITH_DEFAULT_BROKERS: [&str; 6] = ["produce", "consume", "topic", "group", "doctor", "init"];

pub struct Walkthrough {
    shell: Process,
    keyboard: PipeWriter,
    folder: TempDir,
    /// Each address of the page, and that of the test's own server.
    addresses: Vec<(&'static str, String)>,
}

impl Walkthrough {
    pub fn new(addresses: Vec<(&'static str, String)>, variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let programs = folder.path().join(".bin");
        fs::create_dir(&programs).unwrap();
        symlink(env!("CARGO_BIN_EXE_offtake"), programs.join("offtake")).unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.env_clear()
            .env("PATH", path)
            .env("HOME", folder.path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(variables.iter().copied())
            .current_dir(folder.path())
            .process_group(0);
        let (input, mut keyboard) = std::io::pipe().unwrap();
        let shell = Process::start_with_input(&mut bash, input);
        let setup = "exec 2>&1; set -o pipefail; trap 'kill -9 $(jobs -p)' EXIT";
        writeln!(keyboard, "{setup}").unwrap();
        Self {
            shell,
            keyboard,
            folder,
            addresses,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Follows a page, or a part of one.
    pub fn follow(&mut self, page: &str) {
        for block in all_blocks(page) {
            if let Some(name) = block.file_after("save this as") {
                fs::write(self.path(name), self.placed(block.text)).unwrap();
            } else if let Some(name) = block.file_after("add this to") {
                let before = fs::read_to_string(self.path(name)).unwrap();
                fs::write(self.path(name), before + &self.placed(block.text)).unwrap();
            } else if block.language == "console" {
                let text = format!("\n{}", self.placed(block.text));
                for step in text.split("\n$ ").skip(1) {
                    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                    self.expect(command, shown);
                }
            } else {
                assert!(
                    block.language != "yaml" && !block.text.contains("offtake "),
                    "nothing would run this block:\n{}",
                    block.text
                );
            }
        }
    }

    /// Runs a command, which must succeed and print what is shown.
    pub fn expect(&mut self, command: &str, shown: &str) {
        let needs_brokers = |word| command.contains(&format!("offtake {word} "));
        assert!(
            command.contains("--brokers") || !WITH_DEFAULT_BROKERS.into_iter().any(needs_brokers),
            "`{command}` would use a broker that is not the test's"
        );
        let start = self.shell.output().len();
        let typed = format!("{{ {command}\n}} </dev/null; echo \"{DONE}$?\"");
        writeln!(self.keyboard, "{typed}").unwrap();

        let ended = || {
            let output = self.shell.output();
            let (before, rest) = output[start..].split_once(DONE)?;
            let (code, after) = rest.split_once('\n')?;
            Some((code.to_owned(), format!("{before}{after}")))
        };
        // A job in the background prints later.
        let is_whole = |printed: &str| !command.ends_with('&') || printed.ends_with('\n');
        wait_until(&format!("`{command}` has ended"), || {
            ended().is_some_and(|(_, printed)| is_whole(&printed))
        });
        let (code, printed) = ended().unwrap();
        let varies = command.ends_with(VARIES);
        let pattern = comparable(shown, varies)
            .replace("\n...", "...")
            .replace("...\n", "...");
        assert!(
            code == "0" && is_like(&pattern, &comparable(&printed, varies)),
            "`{command}` ended with {code}, and printed:\n{printed}\nThe page shows:\n{shown}"
        );
    }

    fn placed(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (shown, own) in &self.addresses {
            text = text.replace(shown, own);
        }
        assert!(!text.contains("localhost"), "no test's server is in {text}");
        text
    }
}

impl Drop for Walkthrough {
    /// Ends the shell's jobs too, which are in its process group.
    fn drop(&mut self) {
        let script = format!("kill -KILL -- -{}", self.shell.id());
        let _ = Command::new("bash").args(["-c", &script]).output();
    }
}

/// Without the times of log lines, rates, the widths of columns and the shell's notes of a kill.
fn comparable(output: &str, masks_numbers: bool) -> String {
    let is_time = |word: &&str| word.parse::<jiff::Timestamp>().is_ok();
    let is_number = |word: &str| {
        let digits = word.trim_end_matches(':');
        !digits.is_empty() && digits.chars().all(|c| c.is_ascii_digit() || c == ',')
    };
    let mut lines = Vec::new();
    for line in output.lines() {
        if line.starts_with("bash: ") && line.contains(" Killed ") {
            continue;
        }
        let line = match (line.rfind(" in "), line.split_once("/s)")) {
            (Some(rate), Some((_, rest))) => format!("{} at some rate{rest}", &line[..rate]),
            _ => line.to_owned(),
        };
        let words: Vec<_> = line
            .split_whitespace()
            .skip_while(is_time)
            .map(|word| match masks_numbers && is_number(word) {
                true => "N",
                false => word,
            })
            .collect();
        if !words.is_empty() {
            lines.push(words.join(" "));
        }
    }
    lines.join("\n")
}
