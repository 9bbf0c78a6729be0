//! What the start of a file says of the rest: its encoding, its line ends and its header.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use offtake_core::text::excerpt;
use offtake_core::{CsvOptions, Format, FormatOptions};
use offtake_formats::{check_json, csv_row_end, take_csv_names};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What the pipeline says of all its files.
pub(super) struct Syntax {
    pub format: Option<Format>,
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
    pub header: Option<Vec<u8>>,
}

/// Some of a file's bytes, in a form in which line ends and quotes can be found.
pub(super) struct Text<'a> {
    layout: &'a Layout,
    bytes: &'a [u8],
    /// A byte for each code unit.
    units: Cow<'a, [u8]>,
}

pub(super) fn is_whole_json(text: &[u8]) -> bool {
    // A number may have more digits to come.
    check_json(text).is_ok_and(|json| !json.ends_with(|c: char| c.is_ascii_digit()))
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

    /// Whether it is the header again, as where files have been joined.
    #[inline]
    pub fn is_header(&self, record: &[u8]) -> bool {
        let header = self.header.as_deref();
        header.is_some_and(|header| {
            header == record || record.strip_prefix(BYTE_ORDER_MARK) == Some(header)
        })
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
        let mut units = &self.units_from(from)[..(end - from) >> (unit - 1)];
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

    pub fn has_inner_carriage_return(&self) -> bool {
        self.units.trim_ascii().contains(&b'\r')
    }

    /// A carriage return alone ends lines only where it follows a first row of CSV or JSON. In other
    /// text it may belong to the line.
    fn line_end(&self, is_whole: bool, syntax: &Syntax) -> Option<u8> {
        let Some(at) = memchr::memchr2(b'\r', b'\n', &self.units) else {
            return is_whole.then_some(b'\n');
        };
        let first = self.record(0, at * self.layout.unit(), false);
        let is_row = syntax.csv.is_some()
            || (syntax.format.is_none_or(Format::has_fields) && is_whole_json(&first));
        match self.units[at..].iter().find(|&&unit| unit != b'\r') {
            Some(&next) if next != b'\n' && is_row => Some(b'\r'),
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
        let mut rows = std::iter::from_fn(|| {
            let end = end_of(from, Some(options))?;
            let row = self.record(std::mem::replace(&mut from, end), end, true);
            let text = String::from_utf8_lossy(&row);
            let text = text.trim_start_matches('\u{feff}');
            // The format reports a row that it cannot read.
            let cells =
                take_csv_names(&mut { text }, options).unwrap_or_else(|_| vec![text.into(); 2]);
            // Excel reads this line as the name of the delimiter.
            let is_blank = text.len() == 5 && text.starts_with("sep=") || cells.concat().is_empty();
            Some((!is_blank).then_some((end, row, cells)))
        })
        .flatten();
        let Some((end, header, names)) = rows.next() else {
            return Ok(None);
        };
        if header.contains(&0) {
            return Err(
                "it holds NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte order \
                        mark. Save it as UTF-8, or name its `encoding` under `format`"
                    .into(),
            );
        }
        if names[1..].concat().is_empty() && !names[0].contains([';', '\t', '|', ',']) {
            match rows.next() {
                Some((_, _, cells)) if !cells[1..].concat().is_empty() => {
                    return Err(self.title(end, &names[0]));
                }
                None if !is_whole => return Ok(None),
                _ => {}
            }
        }
        Ok(Some((end, Some(header.into_owned()))))
    }

    /// `end` is that of the title's line.
    fn title(&self, end: usize, title: &str) -> String {
        let before = &self.units[..end / self.layout.unit()];
        let line = memchr::memchr_iter(self.layout.line_end, before).count();
        format!(
            "line {line} has only \"{}\", and the next has several fields, so it may be a title or \
             the header. To pass over it, set `source.skip_lines: {line}`",
            excerpt(title.as_bytes())
        )
    }
}

type Preamble = (usize, Option<Vec<u8>>);
