//! The arguments that name a pipeline file and its pipelines, and how the file's diagnostics are
//! shown.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use offtake_core::text::excerpt;
use offtake_runtime::{
    ConfigFormat, Diagnostic, ErrorKind, FatalError, LoadOptions, Pipeline, PipelineFile, Severity,
};

use super::CommandError;
use crate::{logging, output};

#[derive(Args, Default)]
pub struct FileArguments {
    /// The pipeline file, a folder of them, or a Kafka Connect, syslog-ng, Bruco or GPSS configuration
    file: PathBuf,
    /// The folder for state on disk [default: `data_dir`, or offtake-data beside the file]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Whose file it is: offtake, connect, syslog-ng, bruco or gpss [default: told from its content]
    #[arg(long = "from", value_name = "TOOL")]
    format: Option<ConfigFormat>,
    /// The value of a `{{NAME}}` variable in a GPSS file, or a property of Kafka Connect's worker;
    /// may be repeated
    #[arg(short = 'p', long = "property", value_name = "NAME=VALUE")]
    parameters: Vec<String>,
    /// syslog-ng's persist file, from which a first start goes on [default: where syslog-ng
    /// usually keeps it]
    #[arg(long, value_name = "FILE")]
    persist_file: Option<PathBuf>,
    /// The properties of Kafka Connect's worker, which has the brokers and the default converters
    #[arg(long = "worker", value_name = "FILE")]
    worker_file: Option<PathBuf>,
}

impl FileArguments {
    pub(super) fn new(file: PathBuf, data_dir: Option<PathBuf>) -> Self {
        Self {
            file,
            data_dir,
            ..Self::default()
        }
    }

    fn options(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        options.data_dir.clone_from(&self.data_dir);
        options.format = self.format;
        options.persist_file.clone_from(&self.persist_file);
        options.worker_file.clone_from(&self.worker_file);
        let pairs = self
            .parameters
            .iter()
            .filter_map(|pair| pair.split_once('='));
        options.parameters = pairs
            .map(|(name, value)| (name.trim().to_owned(), value.to_owned()))
            .collect();
        options
    }

    /// Shows the faults, if there are any.
    pub(super) fn load(&self, json: bool) -> Result<PipelineFile, CommandError> {
        // Not left to clap, whose error would repeat what may be a password.
        if self.parameters.iter().any(|pair| !pair.contains('=')) {
            return Err(
                FatalError::usage("`-p` takes a name and its value, as in `-p db=shop`").into(),
            );
        }
        let faults = match PipelineFile::load_with(&self.file, &self.options()) {
            Ok(file) => return Ok(file),
            Err(faults) => faults,
        };
        show_diagnostics(faults.diagnostics());
        if json {
            output::json(&serde_json::json!({"faults": faults.diagnostics()}));
        }
        Err(CommandError::Reported(ErrorKind::Usage))
    }
}

#[derive(Args)]
pub struct PipelineSelection {
    #[command(flatten)]
    file: FileArguments,
    /// One pipeline of a file or a folder that has several
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
}

impl PipelineSelection {
    /// With the pipeline that is named, or else with all.
    pub(super) fn load(&self, json: bool) -> Result<PipelineFile, CommandError> {
        Ok(self.select(self.file.load(json)?)?)
    }

    /// For a reload. It logs the faults, and its error names the first file that has one.
    pub(super) fn load_again(&self, earlier: &PipelineFile) -> Result<PipelineFile, FatalError> {
        let faults = match earlier.load_again(&self.file.file, &self.file.options()) {
            Ok(file) => return self.select(file),
            Err(faults) => faults,
        };
        log_diagnostics(faults.diagnostics());
        let mut diagnostics = faults.diagnostics().iter();
        let first = diagnostics.find(|it| it.severity == Severity::Error);
        let file = first.map_or("the file", |fault| &fault.file);
        Err(FatalError::usage(format!(
            "{file} has faults, which are in the log"
        )))
    }

    /// The pipeline that is named, or else all.
    pub(super) fn load_all(&self, json: bool) -> Result<Vec<Pipeline>, CommandError> {
        Ok(self.load(json)?.pipelines().to_vec())
    }

    /// The pipeline that is named, or else the file's only one.
    pub(super) fn load_one(&self, json: bool) -> Result<Pipeline, CommandError> {
        let file = self.load(json)?;
        match file.pipelines() {
            [pipeline] => Ok(pipeline.clone()),
            _ => Err(FatalError::usage(choices(&file)).into()),
        }
    }

    fn select(&self, file: PipelineFile) -> Result<PipelineFile, FatalError> {
        let Some(name) = &self.pipeline else {
            return Ok(file);
        };
        file.only(name).ok_or_else(|| {
            let name = excerpt(name.as_bytes());
            FatalError::usage(format!("there is no pipeline `{name}`; {}", choices(&file)))
        })
    }
}

fn choices(file: &PipelineFile) -> String {
    let names: Vec<_> = file.pipelines().iter().map(Pipeline::name).collect();
    let whose = if file.is_folder() { "folder" } else { "file" };
    format!(
        "choose one of the {whose}'s pipelines with `--pipeline`: {}",
        names.join(", ")
    )
}

/// With the lines that they are about.
pub(super) fn show_diagnostics(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let _ = writeln!(
            std::io::stderr(),
            "{}\n",
            diagnostic.render(logging::is_styled())
        );
    }
}

/// As log lines.
pub(super) fn log_diagnostics(diagnostics: &[Diagnostic]) {
    for Diagnostic {
        severity,
        file,
        line,
        message,
        remedy,
        ..
    } in diagnostics
    {
        // A message about a whole file begins with its name.
        let place = match line {
            0 => String::new(),
            _ => format!("{file}:{line}: "),
        };
        match severity {
            Severity::Warning => tracing::warn!("{place}{message}; {remedy}"),
            _ => tracing::error!("{place}{message}; {remedy}"),
        }
    }
}
