//! Delimited text, quoted as PostgreSQL's CSV is. A value may hold many rows.

use std::borrow::Cow;

use offtake_core::CsvOptions;
use offtake_core::text::{counted, excerpt};
use offtake_schema::{Field, Type};

use super::limits::MAX_DECODED_BYTES;
use crate::error::FormatError;
use crate::json::{close, json_label};
use crate::push_json_string;

const MAX_FIELDS: usize = 10_000;

pub struct Csv {
    options: CsvOptions,
    labels: Vec<String>,
    never_null: Vec<String>,
}

impl Csv {
    pub fn new(options: &CsvOptions) -> Self {
        let labels = |names: &[String]| names.iter().map(|name| json_label(name)).collect();
        Self {
            labels: labels(&options.fields),
            never_null: labels(&options.not_null),
            options: options.clone(),
        }
    }

    pub fn types(&self) -> Type {
        let names = self.options.fields.iter();
        Type::Struct(names.map(|name| Field::new(name, Type::TEXT)).collect())
    }

    pub fn to_json(&self, text: &str, out: &mut String) -> Result<(), Box<FormatError>> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        self.rows(text, out).map_err(|reason| {
            FormatError::NotCsv {
                reason,
                excerpt: excerpt(text.as_bytes()),
            }
            .into()
        })
    }

    fn rows(&self, mut rest: &str, out: &mut String) -> Result<(), String> {
        let mut labels = Cow::Borrowed(&self.labels[..]);
        if self.options.header {
            let (mut names, mut after) = (Vec::new(), rest);
            self.line(&mut after, |_, name| {
                names.push(name.unwrap_or(Cow::Borrowed(&self.options.null)));
                if names.len() > MAX_FIELDS {
                    Err(format!("it has more than {MAX_FIELDS} fields"))
                } else {
                    Ok(())
                }
            })?;
            if !after.is_empty() {
                labels = names.iter().map(|name| json_label(name)).collect();
                rest = after;
            } else if self.is_header(&names)? {
                return Ok(());
            }
        }
        if labels.is_empty() {
            return Err(
                "nothing names its fields; list them as `fields` under `format`, or create the \
                 table"
                    .into(),
            );
        }
        loop {
            out.push('{');
            let count = self.line(&mut rest, |index, cell| {
                if let Some(label) = labels.get(index) {
                    out.push_str(label);
                    match cell {
                        Some(text) => push_json_string(out, &text),
                        None if self.never_null.contains(label) => {
                            push_json_string(out, &self.options.null)
                        }
                        None => out.push_str("null"),
                    }
                    out.push(',');
                }
                Ok(())
            })?;
            if count > labels.len() || (count < labels.len() && !self.options.fill_missing) {
                return Err(format!(
                    "a row has {}, not {}",
                    counted(count as u64, "field"),
                    labels.len()
                ));
            }
            close(out, '}');
            out.push('\n');
            if out.len() > MAX_DECODED_BYTES {
                return Err("it grows past the limit of 256 MiB".into());
            }
            // With one field, an empty line is a row.
            if labels.len() > 1 {
                rest = rest.trim_start_matches(['\r', '\n']);
            }
            if rest.is_empty() {
                return Ok(());
            }
        }
    }

    /// A file sent line by line has its header in a record of its own, and its rows in records
    /// without one.
    fn is_header(&self, cells: &[Cow<'_, str>]) -> Result<bool, String> {
        let is_name = |cell: &Cow<'_, str>| {
            self.options
                .fields
                .iter()
                .any(|name| name.eq_ignore_ascii_case(cell))
        };
        if !cells.iter().all(is_name) {
            return Ok(false);
        }
        if cells
            .iter()
            .zip(&self.options.fields)
            .all(|(cell, name)| name.eq_ignore_ascii_case(cell))
        {
            Ok(true)
        } else {
            Err(
                "it is a header in another order than the rows are read in; list the order as \
                 `fields`"
                    .into(),
            )
        }
    }

    /// Takes a row off the front, calls `each` with its cells, and returns their number. `None` is
    /// NULL.
    #[inline]
    fn line<'a>(
        &self,
        rest: &mut &'a str,
        mut each: impl FnMut(usize, Option<Cow<'a, str>>) -> Result<(), String>,
    ) -> Result<usize, String> {
        let delimiter = self.options.delimiter.as_str();
        let mut count = 0;
        loop {
            let cell = match self
                .options
                .quote
                .filter(|quote| rest.as_bytes().first() == Some(quote))
            {
                Some(quote) => Some(self.quoted(rest, quote)?),
                None => Some(self.bare(rest))
                    .filter(|cell| !after(cell, &self.options.null).is_some_and(str::is_empty))
                    .map(Cow::Borrowed),
            };
            each(count, cell)?;
            count += 1;
            if let Some(next) = after(rest, delimiter) {
                *rest = next;
                continue;
            }
            let end = after(rest, &self.options.line_prefix).unwrap_or(rest);
            let end = end.strip_prefix('\r').unwrap_or(end);
            *rest = end
                .strip_prefix('\n')
                .or(end.is_empty().then_some(""))
                .ok_or("text follows a closing quote")?;
            return Ok(count);
        }
    }

    #[inline]
    fn bare<'a>(&self, rest: &mut &'a str) -> &'a str {
        let (bytes, delimiter) = (rest.as_bytes(), self.options.delimiter.as_bytes());
        let mut ends =
            memchr::memchr2_iter(delimiter.first().copied().unwrap_or(b'\n'), b'\n', bytes);
        let prefix = self.options.line_prefix.as_str();
        let end = ends.find(|&at| match bytes[at] {
            b'\n' => prefix.is_empty() || rest[..at].trim_end_matches('\r').ends_with(prefix),
            _ => delimiter.len() == 1 || bytes[at..].starts_with(delimiter),
        });
        let (cell, after) = rest.split_at(end.unwrap_or(bytes.len()));
        *rest = after;
        if !rest.is_empty() && !rest.starts_with('\n') {
            return cell;
        }
        let cell = cell.strip_suffix('\r').unwrap_or(cell);
        if prefix.is_empty() {
            cell
        } else {
            cell.strip_suffix(prefix).unwrap_or(cell)
        }
    }

    /// The quote and the escape are ASCII, so every cut is between characters.
    fn quoted<'a>(&self, rest: &mut &'a str, quote: u8) -> Result<Cow<'a, str>, &'static str> {
        let escape = self.options.escape.unwrap_or(quote);
        let mut cell = String::new();
        let mut inside = &rest[1..];
        loop {
            let bytes = inside.as_bytes();
            let at = memchr::memchr2(quote, escape, bytes).ok_or("a quote is never closed")?;
            if bytes[at] == escape
                && bytes
                    .get(at + 1)
                    .is_some_and(|&next| next == quote || next == escape)
            {
                cell.extend([&inside[..at], &inside[at + 1..at + 2]]);
                inside = &inside[at + 2..];
            } else if bytes[at] == quote {
                *rest = &inside[at + 1..];
                return Ok(if cell.is_empty() {
                    inside[..at].into()
                } else {
                    (cell + &inside[..at]).into()
                });
            } else {
                cell.push_str(&inside[..=at]);
                inside = &inside[at + 1..];
            }
        }
    }
}

/// As `strip_prefix`, whose call to `memcmp` costs more than comparing a byte or none.
#[inline]
fn after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let rest = text.get(prefix.len()..)?;
    text.bytes()
        .zip(prefix.bytes())
        .all(|(one, other)| one == other)
        .then_some(rest)
}
