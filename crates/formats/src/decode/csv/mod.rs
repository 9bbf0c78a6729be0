//! Delimited text, quoted as PostgreSQL's CSV is. A value may hold many rows.

mod cells;
mod header;

use offtake_core::CsvOptions;
use offtake_core::text::counted;

pub use self::cells::row_end;
use self::cells::take_row;
use self::header::Header;
pub use self::header::take_names;
use super::limits::MAX_DECODED_BYTES;
use crate::document::{Document, Item};

/// The record header in which the file source passes on the header line of a row's file. It goes
/// with the record, so that a dead letter can be replayed.
pub const FILE_HEADER: &[u8] = b"offtake.csv.header";

pub struct Csv {
    options: CsvOptions,
    /// What `fields` says.
    listed: Header,
}

/// The header that was read last, since most records have the same.
#[derive(Default)]
pub struct LatestHeader(Option<(Vec<u8>, Header)>);

impl LatestHeader {
    fn get<E>(
        &mut self,
        line: &[u8],
        parse: impl FnOnce() -> Result<Header, E>,
    ) -> Result<&Header, E> {
        let known = match self.0.take_if(|(known, _)| known == line) {
            Some(known) => known,
            None => (line.to_vec(), parse()?),
        };
        Ok(&self.0.insert(known).1)
    }
}

impl Csv {
    pub fn new(options: &CsvOptions) -> Self {
        Self {
            listed: Header::new(&options.fields, options),
            options: options.clone(),
        }
    }

    /// Makes `out` a list of the rows. `file_header` is the bytes of a [`FILE_HEADER`], with a way
    /// to their text. The error says why `text` is no such CSV.
    #[inline]
    pub fn read(
        &self,
        text: &str,
        file_header: Option<(&[u8], impl FnOnce() -> Result<String, String>)>,
        latest: &mut LatestHeader,
        out: &mut Document,
    ) -> Result<(), String> {
        let options = &self.options;
        if let Some((bytes, text_of)) = file_header.filter(|_| options.header) {
            let header = latest.get(bytes, || Header::parse(&text_of()?, options))?;
            return self.rows(Some(text), header, out);
        }
        if !options.header {
            return self.rows(Some(text), &self.listed, out);
        }
        let mut rest = text;
        let names = take_names(&mut rest, options)?;
        if rest.is_empty() {
            let row = (!self.is_header(&names)?).then_some(text);
            return self.rows(row, &self.listed, out);
        }
        let line = &text[..text.len() - rest.len()];
        let header = latest.get(line.as_bytes(), || Header::parse(line, options))?;
        self.rows(Some(rest), header, out)
    }

    fn rows(
        &self,
        mut text: Option<&str>,
        header: &Header,
        out: &mut Document,
    ) -> Result<(), String> {
        out.begin(&header.shape);
        let (list, mut name_bytes) = (out.open(), 0);
        while let Some(mut rest) = text {
            self.row(&mut rest, header, out)?;
            name_bytes += header.name_bytes;
            if out.size() + name_bytes > MAX_DECODED_BYTES {
                return Err("it grows past the limit of 256 MiB".into());
            }
            // With one field, an empty line is a row.
            if header.fields.len() > 1 {
                rest = rest.trim_start_matches(['\r', '\n']);
            }
            text = Some(rest).filter(|rest| !rest.is_empty());
        }
        out.close_list(list);
        Ok(())
    }

    /// Takes a row off the front.
    #[inline]
    fn row(&self, rest: &mut &str, header: &Header, out: &mut Document) -> Result<(), String> {
        let (options, line, wanted) = (&self.options, *rest, header.fields.len());
        if wanted == 0 {
            return Err(
                "nothing names its fields; list them as `fields` under `format`, or create the \
                 table"
                    .into(),
            );
        }
        let (object, mut is_blank) = (out.open(), options.is_from_file);
        let count = take_row(rest, options, |index, cell| {
            is_blank = is_blank && cell.unwrap_or(&options.null).trim_ascii().is_empty();
            let Some(field) = header.fields.get(index) else {
                return;
            };
            out.name(field.name);
            match cell {
                _ if !field.is_named && cell.is_none_or(str::is_empty) => {}
                Some(text) => out.push_text(text),
                None if field.is_never_null => out.push_text(&options.null),
                None => out.push(Item::Null),
            }
        })?;
        // A spreadsheet saves an empty row as bare delimiters.
        if is_blank && count.max(wanted) > 1 {
            out.take_back(object);
            return Ok(());
        }
        if count > wanted || (count < wanted && !options.fill_missing) {
            let hint = delimiter_hint(&line[..line.len() - rest.len()], options);
            return Err(format!(
                "a row has {}, not {wanted}{}",
                counted(count as u64, "field"),
                if count < wanted { hint } else { "" }
            ));
        }
        out.close_object(object);
        Ok(())
    }

    /// A file sent line by line has its header in a record of its own, and its rows in records
    /// without one.
    fn is_header(&self, cells: &[String]) -> Result<bool, String> {
        let names = &self.options.fields;
        let is_name = |cell: &String| names.iter().any(|name| name.eq_ignore_ascii_case(cell));
        if !cells.iter().all(is_name) {
            return Ok(false);
        }
        let mut pairs = cells.iter().zip(names);
        if pairs.all(|(cell, name)| name.eq_ignore_ascii_case(cell)) {
            Ok(true)
        } else {
            Err(
                "it is a header in another order than the rows are read in; list the order as \
                 `fields`"
                    .into(),
            )
        }
    }
}

/// Ends an error about a `line` with too few fields. It is empty unless the line has another common
/// delimiter.
fn delimiter_hint(line: &str, options: &CsvOptions) -> &'static str {
    let hints = [
        (
            "\t",
            "; it has tabs, so try `delimiter: \"\\t\"` under `format`",
        ),
        (
            ";",
            "; it has semicolons, so try `delimiter: \";\"` under `format`",
        ),
        (
            "|",
            "; it has bars, so try `delimiter: \"|\"` under `format`",
        ),
        (
            ",",
            "; it has commas, so try `delimiter: \",\"` under `format`",
        ),
    ];
    let is_likely = |(other, _): &(&str, _)| line.contains(other) && *other != options.delimiter;
    hints
        .into_iter()
        .find(is_likely)
        .map_or("", |(_, hint)| hint)
}
