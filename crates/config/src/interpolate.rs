//! `${NAME}`, `${NAME:-default}` and `${file:PATH}`. What they bring in is never expanded again, nor read as YAML.

use std::path::Path;

/// The error is a message and its remedy.
pub(crate) fn interpolate(
    mut text: &str,
    folder: &Path,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<String, (String, String)> {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            text = after;
            continue;
        }
        let (inside, rest) = after.split_once('}').ok_or((
            "a `${` is never closed".to_owned(),
            "close it with `}`, or write `$${` for the text itself".to_owned(),
        ))?;
        let filled = match (inside.strip_prefix("file:"), inside.split_once(":-")) {
            (Some(path), None) => {
                let text = crate::read_text(&folder.join(path))
                    .map_err(|(why, remedy)| (format!("the file `{path}` {why}"), remedy.to_owned()))?;
                text.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']).to_owned()
            }
            (_, Some((name, default))) => {
                variable(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())
            }
            (None, None) => variable(inside).ok_or_else(|| {
                (
                    format!("the environment variable `{inside}` is not set"),
                    format!("set it, or give a default as in `${{{inside}:-value}}`"),
                )
            })?,
        };
        out.extend([before, &filled]);
        if out.len() as u64 > crate::FILE_LIMIT {
            return Err(("this value expands past the limit of 1 MiB".into(), "include less".into()));
        }
        text = rest;
    }
    Ok(out + text)
}
