//! Finds the header of a CSV file, and knows it when it comes again.

use std::borrow::Cow;

use offtake_core::CsvOptions;
use offtake_core::text::excerpt;
use offtake_formats::take_csv_names;

use super::layout::BYTE_ORDER_MARK;

/// How many lines of one cell each may be a title.
const MAX_TITLE_LINES: usize = 10;

pub(super) struct Header {
    line: Vec<u8>,
    names: Vec<String>,
    /// Whether `fields` lists the same order, and so has the say in how they are spelt.
    is_as_listed: bool,
}

/// A row at the start of a file.
pub(super) struct Line<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// The offset after it.
    pub end: usize,
    /// Of its last line, from 1.
    pub number: usize,
    pub is_last: bool,
}

/// In lower case.
fn names_in(line: &[u8], options: &CsvOptions) -> Result<Vec<String>, String> {
    let text = String::from_utf8_lossy(line);
    let names = take_csv_names(&mut text.trim_start_matches('\u{feff}'), options)?;
    Ok(names.iter().map(|name| name.to_ascii_lowercase()).collect())
}

fn has_one_cell(names: &[String]) -> bool {
    names.iter().skip(1).all(String::is_empty)
}

/// The header, after the offset at which it ends. `None` if more `lines` are needed. The error says
/// why the file is ambiguous.
pub(super) fn find<'a>(
    lines: impl Iterator<Item = Line<'a>>,
    is_whole: bool,
    options: &CsvOptions,
) -> Result<Option<(usize, Header)>, String> {
    let mut rows = lines.filter_map(|line| {
        let names = names_in(&line.bytes, options);
        let text = line
            .bytes
            .strip_prefix(BYTE_ORDER_MARK)
            .unwrap_or(&line.bytes);
        // Excel reads this line as the name of the delimiter.
        let is_hint = text.len() == 5 && text.starts_with(b"sep=");
        let is_blank = names.as_ref().is_ok_and(|names| names.concat().is_empty());
        (!is_hint && !is_blank).then_some((line, names))
    });
    let Some((line, names)) = rows.next() else {
        return Ok(None);
    };
    if line.bytes.contains(&0) {
        return Err(
            "it holds NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte order \
                    mark. Save it as UTF-8, or name its `encoding` under `format`"
                .into(),
        );
    }
    let names = match names {
        Err(why) if line.is_last => return Err(format!("in its header, {why}. Mend that line")),
        // The format reports it with each row.
        names => names.unwrap_or_default(),
    };
    let is_other_delimiter = |c: char| ";\t|,".contains(c) && !options.delimiter.contains(c);
    // The format reports another delimiter too.
    let is_misread = names.len() <= 1 && names.iter().all(|name| name.contains(is_other_delimiter));
    if has_one_cell(&names) && !is_misread {
        let mut title_lines = line.number;
        for (next, cells) in rows.take(MAX_TITLE_LINES) {
            if cells.is_ok_and(|cells| !has_one_cell(&cells)) {
                return Err(format!(
                    "it starts with only \"{}\", and line {} has several fields, so that may be a \
                     title or the header. To pass over a title, set `source.skip_lines: {title_lines}`",
                    excerpt(&line.bytes),
                    next.number
                ));
            }
            title_lines = next.number;
        }
        if title_lines == line.number && !is_whole {
            return Ok(None);
        }
    }
    let header = Header {
        is_as_listed: !is_misread && is_as_listed(&names, &options.fields)?,
        line: line.bytes.into_owned(),
        names,
    };
    Ok(Some((line.end, header)))
}

/// Whether each of `names` that is one of `fields` stands in its place.
fn is_as_listed(names: &[String], fields: &[String]) -> Result<bool, String> {
    let place = |name: &String| {
        fields
            .iter()
            .position(|field| field.eq_ignore_ascii_case(name))
    };
    if !fields.is_empty() && names.iter().all(|name| place(name).is_none()) {
        return Err(
            "its first row names none of `fields`, so it may be a header or a record. Set \
                    `header: false`, and for a header `source.skip_lines: 1`"
                .into(),
        );
    }
    let mut places = names.iter().map(place).enumerate();
    Ok(names.len() == fields.len()
        && places.all(|(at, place)| place.is_none_or(|place| place == at)))
}

impl Header {
    #[inline]
    pub fn for_rows(&self) -> Option<&[u8]> {
        (!self.is_as_listed).then_some(&self.line)
    }

    #[inline]
    pub fn comes_again(&self, record: &[u8], options: &CsvOptions) -> Result<bool, &'static str> {
        let unmarked = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record);
        if record == self.line || unmarked == self.line {
            return Ok(true);
        }
        let start = unmarked.trim_ascii_start();
        let start = start
            .strip_prefix(options.quote.as_slice())
            .unwrap_or(start);
        let may_be_first = |name: &String| {
            let start = start.get(..name.len()).filter(|start| !start.is_empty());
            start.is_some_and(|start| start.eq_ignore_ascii_case(name.as_bytes()))
        };
        if self.names.len() < 2 || !self.names.iter().any(may_be_first) {
            return Ok(false);
        }
        let cells = names_in(record, options).unwrap_or_default();
        if cells != self.names && self.names.iter().all(|name| cells.contains(name)) {
            return Err(
                "it has a second header with other columns or another order. Split the file there",
            );
        }
        Ok(cells == self.names)
    }
}
