//! Commands that list some lines for each pipeline, as one table or as JSON.

use offtake_runtime::{ErrorKind, Failure, Pipeline};
use serde::Serialize;
use serde_json::json;

use super::CommandError;
use crate::output;

/// The lines of those pipelines that could give them.
pub struct Listing<'a, T> {
    pub pipelines: Vec<(&'a str, Vec<T>)>,
    errors: Vec<ErrorKind>,
}

impl<'a, T: Serialize> Listing<'a, T> {
    /// A pipeline that fails is logged, and does not keep the others from being listed.
    pub fn fetch(
        pipelines: &'a [Pipeline],
        fetch: impl Fn(&Pipeline) -> Result<Vec<T>, Failure>,
    ) -> Self {
        let mut listing = Self {
            pipelines: Vec::new(),
            errors: Vec::new(),
        };
        for pipeline in pipelines {
            match fetch(pipeline) {
                Ok(lines) => listing.pipelines.push((pipeline.name(), lines)),
                Err(failure) => {
                    tracing::error!(pipeline = pipeline.name(), "{failure}");
                    listing.errors.push(failure.kind.into());
                }
            }
        }
        listing
    }

    /// Each pipeline's lines go under `key`.
    pub fn print_json(&self, key: &str) {
        let pipelines: Vec<_> = self
            .pipelines
            .iter()
            .map(|(name, lines)| json!({"name": name, key: lines}))
            .collect();
        output::json(&json!({"pipelines": pipelines}));
    }

    /// A column with the pipeline's name comes first.
    pub fn print_table(&self, headings: &[&str], cells: impl Fn(&T) -> Vec<String>) {
        if self.pipelines.is_empty() {
            return;
        }
        let mut rows = Vec::new();
        for (name, lines) in &self.pipelines {
            rows.extend(
                lines
                    .iter()
                    .map(|line| [vec![(*name).to_owned()], cells(line)].concat()),
            );
        }
        output::table(&[&["PIPELINE"], headings].concat(), rows.into_iter());
    }

    pub fn into_result(self) -> Result<(), CommandError> {
        CommandError::if_any(self.errors)
    }
}
