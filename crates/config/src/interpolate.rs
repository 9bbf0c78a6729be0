//! `${NAME}`, `${NAME:-default}` and `${file:PATH}`. What they bring in is never expanded again,
//! nor read as YAML.

use std::path::Path;

use crate::text_file::MAX_FILE_BYTES;

#[derive(Debug, thiserror::Error)]
pub(crate) enum InterpolationError {
    #[error("a `${{` is never closed")]
    Unclosed,
    #[error("the file `{path}` {why}")]
    File {
        path: String,
        why: String,
        remedy: &'static str,
    },
    #[error("the environment variable `{name}` is not set")]
    Unset { name: String },
    #[error("this value expands past the limit of 1 MiB")]
    TooLarge,
}

impl InterpolationError {
    pub fn remedy(&self) -> String {
        match self {
            Self::Unclosed => "close it with `}`, or write `$${` for the text itself".into(),
            Self::File { remedy, .. } => (*remedy).into(),
            Self::Unset { name } => format!("set it, or give a default as in `${{{name}:-value}}`"),
            Self::TooLarge => "include less".into(),
        }
    }
}

/// Gives a file's text, or why there is none and what to do.
type ReadFile<'a> = &'a dyn Fn(&Path) -> Result<String, (String, &'static str)>;

pub(crate) fn interpolate(
    mut text: &str,
    read_file: ReadFile<'_>,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<String, InterpolationError> {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            text = after;
            continue;
        }
        let (inside, rest) = after.split_once('}').ok_or(InterpolationError::Unclosed)?;
        let filled = match (inside.strip_prefix("file:"), inside.split_once(":-")) {
            (Some(path), None) => {
                let text = read_file(Path::new(path)).map_err(|(why, remedy)| {
                    InterpolationError::File {
                        path: path.to_owned(),
                        why,
                        remedy,
                    }
                })?;
                text.trim_end_matches(['\n', '\r']).to_owned()
            }
            (_, Some((name, default))) => variable(name)
                .filter(|value| !value.is_empty())
                .unwrap_or_else(|| default.to_owned()),
            (None, None) => variable(inside).ok_or_else(|| InterpolationError::Unset {
                name: inside.to_owned(),
            })?,
        };
        out.extend([before, &filled]);
        if out.len() as u64 > MAX_FILE_BYTES {
            return Err(InterpolationError::TooLarge);
        }
        text = rest;
    }
    Ok(out + text)
}
