//! What packages and editors take from the binary: man pages, shell completions and the pipeline
//! file's schema.

use std::path::Path;

use clap_complete::Shell;
use offtake_runtime::{FatalError, PipelineFile};

use super::CommandError;
use crate::output;

pub fn completions(shell: Shell, mut command: clap::Command) -> Result<(), CommandError> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "offtake", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}

pub fn man_pages(folder: &Path, command: clap::Command) -> Result<(), CommandError> {
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder));
    Ok(written.map_err(|error| {
        FatalError::failed(format!("cannot write to {}: {error}", folder.display()))
    })?)
}

pub fn schema() -> Result<(), CommandError> {
    output::line(&PipelineFile::json_schema());
    Ok(())
}
