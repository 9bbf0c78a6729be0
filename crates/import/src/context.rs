//! What an import may know besides the configuration's text, and the names and paths that all
//! importers derive alike.

use std::path::{Path, PathBuf};

use offtake_config::reading::MAX_NAME_BYTES;

use crate::document::Map;

/// What a configuration is read against. The default touches nothing outside the text.
#[derive(Clone, Copy)]
pub struct ImportContext<'a> {
    /// Names the text in diagnostics. Relative paths start at its folder.
    pub path: &'a Path,
    pub data_dir: Option<&'a Path>,
    /// The values of GPSS's `{{name}}` variables, or a Connect worker's properties. The last for a name counts.
    pub parameters: &'a [(String, String)],
    /// syslog-ng's, if it is in none of the usual places.
    pub persist_file: Option<&'a Path>,
    /// The properties of a Kafka Connect worker.
    pub worker_file: Option<&'a Path>,
    /// Looks up an environment variable.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    /// Whether other files may be looked at, as for an `@include`.
    pub reads_files: bool,
}

impl Default for ImportContext<'_> {
    fn default() -> Self {
        Self {
            path: Path::new("/configuration"),
            data_dir: None,
            parameters: &[],
            persist_file: None,
            worker_file: None,
            variable: &|_| None,
            reads_files: false,
        }
    }
}

impl ImportContext<'_> {
    /// `path` from the configuration's folder. It is absolute, so that the pipeline file can be
    /// saved anywhere.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        absolute(&self.path.with_file_name("").join("."))
            .join(path)
            .components()
            .collect()
    }

    /// Keeps bad records in a file of the pipeline's, and never stops for them.
    pub(crate) fn dead_letters(&self, pipeline: &str, comment: &'static str) -> Map {
        let data_dir = self
            .data_dir
            .map_or_else(|| self.resolve("offtake-data"), absolute);
        let path = data_dir
            .join(offtake_core::text::file_name(pipeline))
            .join("dead-letters.jsonl");
        Map::of("dead_letters", Map::of("path", path))
            .with_comment(comment)
            .with("error_limit", "none")
    }
}

pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// A name that is too long or not printable keeps its start, and stays distinct by a checksum.
pub fn pipeline_name(wanted: &str) -> String {
    let shown = offtake_core::text::printable(wanted);
    if shown == wanted && wanted.len() <= MAX_NAME_BYTES {
        return shown;
    }
    format!(
        "{}-{:08x}",
        &shown[..shown.floor_char_boundary(MAX_NAME_BYTES - 9)],
        crc32c::crc32c(wanted.as_bytes())
    )
}
