//! The `offtake offsets` commands that messages suggest, written so that they can be pasted.

use crate::text::{printable, shell_word};

/// A subcommand of `offtake offsets`, with the arguments that follow the pipeline file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OffsetsCommand {
    /// With the flags that say where to, such as `--to earliest`.
    Reset(String),
    /// With the file of offsets, which is for one sink or for all.
    Import { file: String, sink: Option<String> },
    /// With the pipeline's former name.
    Rename(String),
}

/// Writes commands with the flags that make them reach the same positions: `--pipeline`, `--sink`
/// and the like.
#[derive(Clone, Debug, Default)]
pub struct Commands {
    flags: String,
}

impl Commands {
    /// The flag comes before those that were added earlier.
    pub fn with_flag(&self, flag: &str, value: &str) -> Self {
        Self {
            flags: format!(" {flag} {}{}", shell_word(value), self.flags),
        }
    }

    /// In backticks.
    pub fn show(&self, command: &OffsetsCommand) -> String {
        let (name, arguments) = match command {
            OffsetsCommand::Reset(how) => ("reset", how.clone()),
            OffsetsCommand::Import { file, sink: None } => ("import", shell_word(file)),
            OffsetsCommand::Import {
                file,
                sink: Some(sink),
            } => (
                "import",
                format!("{} --sink {}", shell_word(file), shell_word(sink)),
            ),
            OffsetsCommand::Rename(former) => ("rename", format!("--was {}", shell_word(former))),
        };
        printable(&format!(
            "`offtake offsets {name} FILE{} {arguments}`",
            self.flags
        ))
    }

    /// `target` is what follows `--to`.
    pub fn reset_to(&self, target: &str) -> String {
        self.show(&OffsetsCommand::Reset(format!("--to {target}")))
    }
}

#[cfg(test)]
mod tests {
    use crate::{ErrorKind, FatalError};

    #[test]
    fn flags_reach_the_commands_and_never_a_name_that_looks_like_one() {
        let table = "`offtake offsets reset FILE`";
        let error = FatalError::with_commands(ErrorKind::DataMissing, move |commands| {
            format!(
                "table {table} is gone. Run {}",
                commands.reset_to("earliest")
            )
        });
        assert_eq!(
            error
                .with_flag("--sink", "a b")
                .with_flag("--pipeline", "p")
                .message(),
            "table `offtake offsets reset FILE` is gone. Run `offtake offsets reset FILE \
             --pipeline p --sink 'a b' --to earliest`"
        );
    }
}
