//! `import`: prints the pipeline file that another tool's configuration comes to.

use offtake_runtime::FatalError;
use serde_json::json;

use super::CommandError;
use super::pipeline_file::{FileArguments, show_diagnostics};
use crate::output;

pub fn run(arguments: &FileArguments, json: bool) -> Result<(), CommandError> {
    let file = arguments.load(json)?;
    if file.is_folder() {
        return Err(
            FatalError::usage("`import` prints one file, so name one in that folder").into(),
        );
    }
    let text = file.imported().ok_or_else(|| {
        FatalError::usage(
            "this is a pipeline file already. If it is another tool's, name that with `--from`",
        )
    })?;
    show_diagnostics(file.warnings());
    if json {
        output::json(&json!({"text": text, "warnings": file.warnings()}));
    } else {
        output::line(text.trim_end());
    }
    Ok(())
}
