//! A file for each command, and what they share.

pub mod audit;
pub mod broker;
pub mod check;
mod connection;
pub mod consume;
pub mod dead_letters;
pub mod doctor;
pub mod import;
pub mod init;
pub mod manual;
pub mod offsets;
pub mod preview;
pub mod produce;
pub mod run;
pub mod topic;

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use offtake_runtime::{Diagnostic, ErrorKind, FatalError, Faults, LoadOptions, PipelineFile, Severity, Tool};

/// How a command ends other than well.
pub enum Ended {
    Failed(FatalError),
    /// The user has been told why.
    Reported(ErrorKind),
}

impl From<FatalError> for Ended {
    fn from(failure: FatalError) -> Self {
        Self::Failed(failure)
    }
}

impl From<offtake_runtime::Failure> for Ended {
    fn from(failure: offtake_runtime::Failure) -> Self {
        Self::Failed(failure.into())
    }
}

impl Ended {
    /// Returns the exit code.
    pub fn report(self) -> u8 {
        match self {
            Self::Failed(failure) => {
                tracing::error!("{failure}");
                failure.kind().exit_code()
            }
            Self::Reported(kind) => kind.exit_code(),
        }
    }

    /// The gravest of failures that have been reported.
    fn after(kinds: impl Iterator<Item = ErrorKind>) -> Result<(), Self> {
        kinds.max().map_or(Ok(()), |kind| Err(Self::Reported(kind)))
    }
}

#[derive(Args, Default)]
pub struct FileArguments {
    /// The pipeline file, or a syslog-ng, Bruco or GPSS configuration
    file: PathBuf,
    /// The folder for state on disk [default: `data_dir`, or offtake-data beside the file]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Whose file it is: offtake, syslog-ng, bruco or gpss [default: told from its content]
    #[arg(long = "from", value_name = "TOOL")]
    tool: Option<Tool>,
    /// The value of a `{{NAME}}` variable in a GPSS file; may be repeated
    #[arg(short = 'p', long = "property", value_name = "NAME=VALUE")]
    parameters: Vec<String>,
    /// syslog-ng's persist file, from which a first start goes on [default: where syslog-ng usually keeps it]
    #[arg(long, value_name = "FILE")]
    persist_file: Option<PathBuf>,
}

impl FileArguments {
    fn try_load(&self) -> Result<PipelineFile, Faults> {
        let mut options = LoadOptions::default();
        (options.data_dir, options.tool) = (self.data_dir.clone(), self.tool);
        options.persist_file.clone_from(&self.persist_file);
        let pairs = self.parameters.iter().filter_map(|pair| pair.split_once('='));
        options.parameters = pairs.map(|(name, value)| (name.trim().to_owned(), value.to_owned())).collect();
        PipelineFile::load_with(&self.file, &options)
    }

    /// Shows the faults, if there are any.
    fn load(&self, json: bool) -> Result<PipelineFile, Ended> {
        // Not left to clap, whose error would repeat what may be a password.
        if self.parameters.iter().any(|pair| !pair.contains('=')) {
            return Err(FatalError::usage("`-p` takes a name and its value, as in `-p db=shop`").into());
        }
        self.try_load().map_err(|faults| {
            show(faults.diagnostics());
            if json {
                crate::output::json(&serde_json::json!({"faults": faults.diagnostics()}));
            }
            Ended::Reported(ErrorKind::Usage)
        })
    }
}

/// With the lines that they are about.
fn show(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let _ = writeln!(std::io::stderr(), "{}\n", diagnostic.render(crate::logging::is_styled()));
    }
}

/// As log lines.
fn log(diagnostics: &[Diagnostic]) {
    for Diagnostic { severity, file, line, message, remedy, .. } in diagnostics {
        match severity {
            Severity::Warning => tracing::warn!("{file}:{line}: {message}; {remedy}"),
            _ => tracing::error!("{file}:{line}: {message}; {remedy}"),
        }
    }
}
