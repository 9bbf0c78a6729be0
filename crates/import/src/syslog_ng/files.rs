//! Lists and reads the other files that a configuration names, as in `@include` and `in-list()`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::reporter::Reporter;
use crate::span::Span;

#[derive(Debug, thiserror::Error)]
pub enum ListFilesError {
    #[error("{}", .0.msg)]
    Pattern(#[from] glob::PatternError),
    #[error(transparent)]
    Unreadable(#[from] glob::GlobError),
}

/// `span` is where the configuration names the file.
pub fn read_file(path: &Path, span: Span, reporter: &Reporter) -> Option<String> {
    match offtake_config::read_text(path) {
        Ok(text) => Some(text),
        Err((why, remedy)) => reporter.fail(span, format!("{} {why}", path.display()), remedy),
    }
}

/// The files of a folder or a glob, in order, from its first `max_entries` entries. Like syslog-ng,
/// it leaves out a folder's hidden files and editors' copies.
pub fn list_files(
    folder: &Path,
    written: &str,
    max_entries: usize,
) -> Result<Vec<PathBuf>, ListFilesError> {
    let path = folder.join(written);
    let is_glob = written.contains(['*', '?']);
    let escaped = |path: &Path| PathBuf::from(glob::Pattern::escape(&path.to_string_lossy()));
    let pattern = if is_glob {
        escaped(folder).join(written.replace("**", "*"))
    } else if path.is_dir() {
        escaped(&path).join("*")
    } else {
        return Ok(vec![path]);
    };
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let found = glob::glob_with(&pattern.to_string_lossy(), options)?;
    let mut files: Vec<_> = found.take(max_entries).collect::<Result<_, _>>()?;
    files.retain(|file| file.is_file() && (is_glob || file.file_name().is_some_and(is_plain_name)));
    Ok(files)
}

fn is_plain_name(name: &OsStr) -> bool {
    name.as_encoded_bytes()
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
}
