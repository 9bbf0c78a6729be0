//! What the start of a file says of the rest: its encoding, its line ends and its header.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use offtake_core::{CsvOptions, Format, FormatOptions};
use offtake_formats::{check_json, csv_row_end};

use super::header::{self, Header, Line};

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What the pipeline says of all its files.
pub(super) struct Syntax {
    format: Option<Format>,
    pub csv: Option<CsvOptions>,
    encoding: Option<&'static Encoding>,
    skip_lines: usize,
}

pub(super) struct Layout {
    /// Any other encoding is left to the format.
    utf16: Option<&'static Encoding>,
    /// Whether records start with a byte order mark, so that the format's `encoding` is not applied.
    is_marked: bool,
    line_end: u8,
    /// The offset of what follows the header.
    pub body_start: u64,
    header: Option<Header>,
}

/// Some of a file's bytes, in a form in which line ends and quotes can be found.
pub(super) struct Text<'a> {
    layout: &'a Layout,
    bytes: &'a [u8],
    /// A byte for each code unit.
    units: Cow<'a, [u8]>,
}

impl Syntax {
    pub fn new(format: Option<Format>, options: &FormatOptions, skip_lines: usize) -> Self {
        let label = options.encoding.as_ref();
        Self {
            format,
            csv: (format == Some(Format::Csv)).then(|| options.csv.clone()),
            encoding: label.and_then(|label| Encoding::for_label(label.as_bytes())),
            skip_lines,
        }
    }

    /// Whether `line` is CSV or a whole JSON value, and so a record whatever follows it.
    pub fn is_row(&self, line: &[u8]) -> bool {
        // A number may have more digits to come.
        let is_whole = |json: &str| !json.ends_with(|c: char| c.is_ascii_digit());
        self.csv.is_some()
            || (self.format.is_none_or(Format::has_fields) && check_json(line).is_ok_and(is_whole))
    }
}

impl Layout {
    /// `head` is the start of a file, and `is_whole` says that no more is to come. `None` if it is
    /// too short to tell. The error says why the file is ambiguous.
    pub fn of(head: &[u8], is_whole: bool, syntax: &Syntax) -> Result<Option<Self>, String> {
        let marked = Encoding::for_bom(head);
        let (encoding, mark) = marked.unwrap_or((syntax.encoding.unwrap_or(UTF_8), 0));
        let utf16 = [UTF_16LE, UTF_16BE].contains(&encoding).then_some(encoding);
        let mut layout = Self {
            utf16,
            is_marked: syntax.encoding.is_some() && (marked.is_some() || utf16.is_some()),
            line_end: b'\n',
            body_start: mark as u64,
            header: None,
        };
        let head = &head[mark..];
        let Some(line_end) = layout.text(head).line_end(is_whole, syntax) else {
            return Ok(None);
        };
        layout.line_end = line_end;
        let Some((body_start, header)) = layout.text(head).preamble(is_whole, syntax)? else {
            return Ok(None);
        };
        layout.body_start += body_start as u64;
        layout.header = header;
        Ok(Some(layout))
    }

    /// The size of a code unit.
    pub fn unit(&self) -> usize {
        if self.utf16.is_some() { 2 } else { 1 }
    }

    pub fn text<'a>(&'a self, bytes: &'a [u8]) -> Text<'a> {
        let unit = |pair: &[u8]| match (self.utf16 == Some(UTF_16LE), pair) {
            (true, [low, 0]) | (false, [0, low]) => *low,
            _ => u8::MAX,
        };
        Text {
            layout: self,
            bytes,
            units: match self.utf16 {
                Some(_) => bytes.chunks_exact(2).map(unit).collect(),
                None => bytes.into(),
            },
        }
    }

    /// What names the fields of its rows, unless `fields` does.
    #[inline]
    pub fn header_for_rows(&self) -> Option<&[u8]> {
        self.header.as_ref()?.for_rows()
    }

    /// Nothing for the header, which comes again where files have been joined.
    #[inline]
    pub fn unless_header<'r>(
        &self,
        record: &'r [u8],
        csv: Option<&CsvOptions>,
    ) -> Result<&'r [u8], &'static str> {
        match self.header.as_ref().zip(csv) {
            Some((header, options)) if header.comes_again(record, options)? => Ok(&[]),
            _ => Ok(record),
        }
    }
}

/// Its offsets are in bytes.
impl<'a> Text<'a> {
    #[inline]
    fn units_from(&self, from: usize) -> &[u8] {
        self.units
            .get(from >> (self.layout.unit() - 1)..)
            .unwrap_or_default()
    }

    #[inline]
    fn units_between(&self, from: usize, end: usize) -> &[u8] {
        &self.units_from(from)[..(end - from) >> (self.layout.unit() - 1)]
    }

    /// The offset after the line break of the record that starts at `from`.
    #[inline]
    pub fn record_end(&self, from: usize, csv: Option<&CsvOptions>) -> Option<usize> {
        let (units, line_end) = (self.units_from(from), self.layout.line_end);
        let at = match csv {
            Some(options) => csv_row_end(units, options, line_end),
            None => memchr::memchr(line_end, units),
        };
        Some(from + (at? + 1) * self.layout.unit())
    }

    /// Without its line break, and as UTF-8 if it is valid UTF-16. It is empty for an empty line.
    #[inline]
    pub fn record(&self, from: usize, end: usize, is_csv: bool) -> Cow<'a, [u8]> {
        let unit = self.layout.unit();
        let mut units = self.units_between(from, end);
        units = units.strip_suffix(b"\n").unwrap_or(units);
        units = units.strip_suffix(b"\r").unwrap_or(units);
        // CSV writers on Windows may double it.
        if is_csv {
            units = units.strip_suffix(b"\r").unwrap_or(units);
        }
        let bytes = &self.bytes[from..from + units.len() * unit];
        let decode = |encoding: &'static Encoding| {
            encoding.decode_without_bom_handling_and_without_replacement(bytes)
        };
        let record = match self.layout.utf16.map(decode) {
            Some(Some(text)) => text.into_owned().into_bytes().into(),
            // The format will reject it.
            Some(None) => return [&b"\xff"[..], bytes].concat().into(),
            None => Cow::Borrowed(bytes),
        };
        if self.layout.is_marked && !record.is_empty() {
            return [BYTE_ORDER_MARK, &record].concat().into();
        }
        record
    }

    pub fn line_ends_between(&self, from: usize, end: usize) -> usize {
        memchr::memchr_iter(self.layout.line_end, self.units_between(from, end)).count()
    }

    pub fn has_inner_break(&self) -> bool {
        memchr::memchr2(b'\r', b'\n', self.units.trim_ascii()).is_some()
    }

    /// A carriage return alone ends lines only where it follows a first row of CSV or JSON. In other
    /// text it may belong to the line.
    fn line_end(&self, is_whole: bool, syntax: &Syntax) -> Option<u8> {
        let first_break = match syntax.csv.as_ref().filter(|_| syntax.skip_lines == 0) {
            Some(options) => {
                let ends = [b'\r', b'\n'].map(|end| csv_row_end(&self.units, options, end));
                ends.into_iter().flatten().min()
            }
            None => memchr::memchr2(b'\r', b'\n', &self.units),
        };
        let Some(at) = first_break else {
            return is_whole.then_some(b'\n');
        };
        let first = self.record(0, at * self.layout.unit(), false);
        match self.units[at..].iter().find(|&&unit| unit != b'\r') {
            Some(&next) if next != b'\n' && syntax.is_row(&first) => Some(b'\r'),
            None if !is_whole => None,
            _ => Some(b'\n'),
        }
    }

    /// Where the records start, and the header before them.
    fn preamble(&self, is_whole: bool, syntax: &Syntax) -> Result<Option<Preamble>, String> {
        let end_of = |from: usize, csv| {
            let rest = (is_whole && from < self.bytes.len()).then_some(self.bytes.len());
            self.record_end(from, csv).or(rest)
        };
        let mut from = 0;
        for _ in 0..syntax.skip_lines {
            match end_of(from, None) {
                Some(end) => from = end,
                None => return Ok(None),
            }
        }
        let Some(options) = syntax.csv.as_ref().filter(|options| options.header) else {
            return Ok(Some((from, None)));
        };
        let mut number = syntax.skip_lines;
        let lines = std::iter::from_fn(|| {
            let end = end_of(from, Some(options))?;
            let start = std::mem::replace(&mut from, end);
            let bytes = self.record(start, end, true);
            number += self.line_ends_between(start, end);
            Some(Line {
                bytes,
                end,
                number,
                is_last: end == self.bytes.len(),
            })
        });
        let found = header::find(lines, is_whole, options)?;
        Ok(found.map(|(end, header)| (end, Some(header))))
    }
}

type Preamble = (usize, Option<Header>);
