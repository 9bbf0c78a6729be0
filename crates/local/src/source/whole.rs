//! Splits a file that is all at hand into records, by the rules of the file source.

use offtake_core::{Format, FormatOptions};

use super::layout::{Layout, Syntax};

#[derive(Default)]
pub struct SplitFile {
    /// What names the fields of its rows, if it is CSV.
    pub header: Option<Vec<u8>>,
    /// Each after the number of its first line, from 1.
    pub records: Vec<(u64, Vec<u8>)>,
}

/// The error says why the file is ambiguous.
pub fn split_file(
    bytes: &[u8],
    (format, options): (Option<Format>, &FormatOptions),
    skip_lines: usize,
) -> Result<SplitFile, String> {
    let syntax = Syntax::new(format, options, skip_lines);
    let Some(layout) = Layout::of(bytes, true, &syntax)? else {
        return Ok(SplitFile::default());
    };
    let (text, csv) = (layout.text(bytes), syntax.csv.as_ref());
    if !bytes.len().is_multiple_of(layout.unit()) {
        return Err("it is UTF-16, and ends within a character. Save it again".into());
    }
    let (mut from, mut records) = (layout.body_start as usize, Vec::new());
    let mut line = 1 + text.line_ends_between(0, from) as u64;
    while from < bytes.len() {
        let end = text.record_end(from, csv).unwrap_or(bytes.len());
        let record = text.record(from, end, csv.is_some());
        let record = layout.unless_header(&record, csv);
        let record = record.map_err(|why| format!("at line {line}, {why}"))?;
        let is_blank = record.trim_ascii().is_empty() && format.is_none_or(Format::has_fields);
        if !record.is_empty() && !is_blank {
            records.push((line, record.to_vec()));
        }
        line += text.line_ends_between(from, end) as u64;
        from = end;
    }
    Ok(SplitFile {
        header: layout.header_for_rows().map(<[u8]>::to_vec),
        records,
    })
}
