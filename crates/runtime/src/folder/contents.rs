//! Tells a folder's pipeline files from what lies beside them: schemas, secrets, data, and the
//! properties of a Kafka client or a Connect worker.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use offtake_config::MAX_FILE_BYTES;
use serde_json::Value as Json;

pub(super) enum Role {
    Pipeline,
    /// Also a Connect worker's.
    ClientProperties,
    Unknown,
}

fn extension(path: &Path) -> String {
    let extension = path.extension().unwrap_or_default();
    extension.to_string_lossy().to_lowercase()
}

/// The files that may be pipeline files by their names, sorted.
///
/// That leaves out editors' backups, and the `..data` of a Kubernetes ConfigMap. The links into
/// that are followed but not resolved, so a pipeline's paths stay the same when it is updated.
pub(super) fn candidates(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default();
        // A broken link stays, to be reported.
        let is_file = fs::metadata(path).map_or(true, |metadata| metadata.is_file());
        is_file
            && !name.to_string_lossy().starts_with('.')
            && ["yaml", "yml", "json", "properties", "conf"].contains(&extension(path).as_str())
    });
    paths.sort();
    Ok(paths)
}

/// What is in doubt is a pipeline, so that its faults are reported.
pub(super) fn role_of(path: &Path) -> Role {
    let Ok(text) = offtake_config::read_text(path).or_else(|_| start_of(path)) else {
        return Role::Pipeline;
    };
    let has_line = |start| text.lines().any(|it| it.trim_start().starts_with(start));
    match extension(path).as_str() {
        "yaml" | "yml" => Role::Pipeline,
        "json" if is_pipeline_json(&text) => Role::Pipeline,
        "json" => Role::Unknown,
        // syslog-ng's main file has a version, and those that it includes have none.
        _ if has_line("connector.class") || has_line("@version") => Role::Pipeline,
        _ if has_line("bootstrap.servers") => Role::ClientProperties,
        _ => Role::Unknown,
    }
}

/// For a file that is too long for a pipeline file, or not in UTF-8.
fn start_of(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn is_pipeline_json(text: &str) -> bool {
    let has_sink = |value: Json| {
        let keys = ["pipelines", "sink", "sinks"];
        keys.iter().any(|key| value.get(key).is_some())
    };
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    text.contains("\"connector.class\"")
        || match values.next() {
            Some(Ok(value)) => has_sink(value),
            Some(Err(_)) => (text.len() as u64) < MAX_FILE_BYTES,
            // As is a sink's file before its first record.
            None => false,
        }
}
