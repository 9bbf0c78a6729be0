//! Where CSV's cells and rows end.

use std::borrow::Cow;

use offtake_core::CsvOptions;

/// Takes a row off the front, calls `each` with its cells, and returns their number. `None` is
/// NULL.
#[inline]
pub fn take_row(
    rest: &mut &str,
    options: &CsvOptions,
    mut each: impl FnMut(usize, Option<&str>),
) -> Result<usize, &'static str> {
    let mut count = 0;
    loop {
        let start = without_padding(rest, options);
        match options.quote {
            Some(quote) if start.as_bytes().first() == Some(&quote) => {
                *rest = start;
                each(count, Some(&quoted(rest, quote, options)?));
                *rest = without_padding(rest, options);
            }
            _ => {
                let cell = bare(rest, options);
                let is_null = after(cell, &options.null).is_some_and(str::is_empty);
                each(count, (!is_null).then_some(cell));
            }
        }
        count += 1;
        if let Some(next) = after(rest, &options.delimiter) {
            *rest = next;
            continue;
        }
        let end = after(rest, &options.line_prefix).unwrap_or(rest);
        let end = end.strip_prefix('\r').unwrap_or(end);
        *rest = end
            .strip_prefix('\n')
            .or(end.is_empty().then_some(""))
            .ok_or("text follows a closing quote; check `delimiter`, `quote` and `escape`")?;
        return Ok(count);
    }
}

/// In a file that is typed by hand, spaces may stand around a quoted cell.
#[inline]
fn allows_padding(options: &CsvOptions) -> bool {
    options.is_from_file && !options.delimiter.starts_with(' ')
}

#[inline]
fn without_padding<'a>(text: &'a str, options: &CsvOptions) -> &'a str {
    if text.starts_with(' ') && allows_padding(options) {
        text.trim_start_matches(' ')
    } else {
        text
    }
}

#[inline]
fn bare<'a>(rest: &mut &'a str, options: &CsvOptions) -> &'a str {
    let (bytes, delimiter) = (rest.as_bytes(), options.delimiter.as_bytes());
    let mut ends = memchr::memchr2_iter(delimiter.first().copied().unwrap_or(b'\n'), b'\n', bytes);
    let prefix = options.line_prefix.as_str();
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
fn quoted<'a>(
    rest: &mut &'a str,
    quote: u8,
    options: &CsvOptions,
) -> Result<Cow<'a, str>, &'static str> {
    let escape = options.escape.unwrap_or(quote);
    let mut cell = String::new();
    let mut inside = &rest[1..];
    loop {
        let bytes = inside.as_bytes();
        let at = memchr::memchr2(quote, escape, bytes).ok_or("a quote is never closed")?;
        if is_escape(&bytes[at..], quote, escape) {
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

#[inline]
fn is_escape(text: &[u8], quote: u8, escape: u8) -> bool {
    matches!(*text, [first, next, ..] if first == escape && (next == quote || next == escape))
}

/// Where the `line_end` is that ends the first row. A quote that is never closed takes all that
/// follows.
#[inline]
pub fn row_end(text: &[u8], options: &CsvOptions, line_end: u8) -> Option<usize> {
    let quote = options.quote.unwrap_or(line_end);
    let escape = options.escape.unwrap_or(quote);
    let (mut at, mut after_quote) = (0, 0);
    loop {
        at += memchr::memchr2(line_end, quote, &text[at..])?;
        if text[at] == line_end {
            let line = &text[..at];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if options.line_prefix.is_empty() || line.ends_with(options.line_prefix.as_bytes()) {
                return Some(at);
            }
        } else if starts_cell(&text[after_quote..at], after_quote == 0, options) {
            loop {
                at += 1;
                at += memchr::memchr2(quote, escape, &text[at..])?;
                if is_escape(&text[at..], quote, escape) {
                    at += 1;
                } else if text[at] == quote {
                    break;
                }
            }
            after_quote = at + 1;
        } else {
            after_quote = at + 1;
        }
        at += 1;
    }
}

/// Whether a cell starts after `before`, which has no quote.
#[inline]
fn starts_cell(before: &[u8], starts_row: bool, options: &CsvOptions) -> bool {
    let spaces = before.iter().rev().take_while(|&&byte| byte == b' ');
    let padding = if allows_padding(options) {
        spaces.count()
    } else {
        0
    };
    let end = before.len() - padding;
    match options.delimiter.as_bytes() {
        _ if end == 0 => starts_row,
        [delimiter] => before[end - 1] == *delimiter,
        // It may overlap itself, so it is found from the front.
        delimiter => {
            memchr::memmem::find_iter(before, delimiter).any(|at| at + delimiter.len() >= end)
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
