//! `${NAME}`, `${NAME:-default}`, `${file:PATH}` and `${properties:PATH:KEY}`. What they bring in is
//! never expanded again, nor read as YAML.

use std::path::Path;

use offtake_core::java_properties;

use crate::text_file::MAX_FILE_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum InterpolationError {
    #[error("a `${{` is never closed")]
    Unclosed,
    #[error("the file `{path}` {why}")]
    File {
        path: String,
        why: String,
        remedy: &'static str,
    },
    #[error("the file `{path}` has no property `{key}`")]
    NoProperty { path: String, key: String },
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
            Self::NoProperty { .. } => "add it, and write `${properties:PATH:KEY}`".into(),
            Self::Unset { name } => format!("set it, or give a default as in `${{{name}:-value}}`"),
            Self::TooLarge => "include less".into(),
        }
    }
}

/// Gives a file's text, or why there is none and what to do.
type ReadFile<'a> = &'a dyn Fn(&Path) -> Result<String, (String, &'static str)>;

pub fn interpolate(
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
        let filled = fill(inside, read_file, variable)?;
        out.extend([before, &filled]);
        if out.len() as u64 > MAX_FILE_BYTES {
            return Err(InterpolationError::TooLarge);
        }
        text = rest;
    }
    Ok(out + text)
}

/// What `${inside}` stands for.
fn fill(
    inside: &str,
    read_file: ReadFile<'_>,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<String, InterpolationError> {
    let read = |path: &str| {
        read_file(Path::new(path)).map_err(|(why, remedy)| InterpolationError::File {
            path: path.to_owned(),
            why,
            remedy,
        })
    };
    if let Some((name, default)) = inside.split_once(":-") {
        let value = variable(name).filter(|value| !value.is_empty());
        return Ok(value.unwrap_or_else(|| default.to_owned()));
    }
    if let Some(path) = inside.strip_prefix("file:") {
        return Ok(read(path)?.trim_end_matches(['\n', '\r']).to_owned());
    }
    if let Some(place) = inside.strip_prefix("properties:") {
        let (path, key) = place.split_once(':').unwrap_or((place, ""));
        let properties = java_properties::parse(&read(path)?);
        let found = properties.into_iter().rfind(|property| property.key == key);
        return found.and_then(|property| property.value).ok_or_else(|| {
            InterpolationError::NoProperty {
                path: path.to_owned(),
                key: key.to_owned(),
            }
        });
    }
    variable(inside).ok_or_else(|| InterpolationError::Unset {
        name: inside.to_owned(),
    })
}
