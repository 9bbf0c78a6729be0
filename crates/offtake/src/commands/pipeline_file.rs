//! The arguments that name a pipeline file and its pipelines, and how the file's diagnostics are
//! shown.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use offtake_runtime::{
    ConfigFormat, Diagnostic, ErrorKind, FatalError, Faults, LoadOptions, Pipeline, PipelineFile,
    Severity,
};

use super::CommandError;
use crate::{logging, output};

#[derive(Args, Default)]
pub struct FileArguments {
    /// The pipeline file, or a syslog-ng, Bruco or GPSS configuration
    file: PathBuf,
    /// The folder for state on disk [default: `data_dir`, or offtake-data beside the file]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Whose file it is: offtake, syslog-ng, bruco or gpss [default: told from its content]
    #[arg(long = "from", value_name = "TOOL")]
    format: Option<ConfigFormat>,
    /// The value of a `{{NAME}}` variable in a GPSS file; may be repeated
    #[arg(short = 'p', long = "property", value_name = "NAME=VALUE")]
    parameters: Vec<String>,
    /// syslog-ng's persist file, from which a first start goes on [default: where syslog-ng
    /// usually keeps it]
    #[arg(long, value_name = "FILE")]
    persist_file: Option<PathBuf>,
}

impl FileArguments {
    pub(super) fn new(file: PathBuf, data_dir: Option<PathBuf>) -> Self {
        Self {
            file,
            data_dir,
            ..Self::default()
        }
    }

    pub(super) fn try_load(&self) -> Result<PipelineFile, Faults> {
        let mut options = LoadOptions::default();
        options.data_dir.clone_from(&self.data_dir);
        options.format = self.format;
        options.persist_file.clone_from(&self.persist_file);
        let pairs = self
            .parameters
            .iter()
            .filter_map(|pair| pair.split_once('='));
        options.parameters = pairs
            .map(|(name, value)| (name.trim().to_owned(), value.to_owned()))
            .collect();
        PipelineFile::load_with(&self.file, &options)
    }

    /// Shows the faults, if there are any.
    pub(super) fn load(&self, json: bool) -> Result<PipelineFile, CommandError> {
        // Not left to clap, whose error would repeat what may be a password.
        if self.parameters.iter().any(|pair| !pair.contains('=')) {
            return Err(
                FatalError::usage("`-p` takes a name and its value, as in `-p db=shop`").into(),
            );
        }
        let faults = match self.try_load() {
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
    /// One pipeline of a file that has several
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
}

impl PipelineSelection {
    /// The pipeline that is named, or else all.
    pub(super) fn load_all(&self, json: bool) -> Result<Vec<Pipeline>, CommandError> {
        let file = self.file.load(json)?;
        let selected = self.select(&file);
        if selected.is_empty() {
            return Err(must_choose(&file));
        }
        Ok(selected)
    }

    /// The pipeline that is named, or else the file's only one.
    pub(super) fn load_one(&self, json: bool) -> Result<Pipeline, CommandError> {
        let file = self.file.load(json)?;
        let [pipeline] = self
            .select(&file)
            .try_into()
            .map_err(|_| must_choose(&file))?;
        Ok(pipeline)
    }

    fn select(&self, file: &PipelineFile) -> Vec<Pipeline> {
        let is_selected = |each: &&Pipeline| {
            self.pipeline
                .as_ref()
                .is_none_or(|name| name == each.name())
        };
        file.pipelines()
            .iter()
            .filter(is_selected)
            .cloned()
            .collect()
    }
}

fn must_choose(file: &PipelineFile) -> CommandError {
    let names: Vec<_> = file.pipelines().iter().map(Pipeline::name).collect();
    FatalError::usage(format!(
        "choose one of the file's pipelines with `--pipeline`: {}",
        names.join(", ")
    ))
    .into()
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
        match severity {
            Severity::Warning => tracing::warn!("{file}:{line}: {message}; {remedy}"),
            _ => tracing::error!("{file}:{line}: {message}; {remedy}"),
        }
    }
}
