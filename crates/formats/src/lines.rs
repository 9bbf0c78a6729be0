//! Splits a value into its rows without decoding it, so that a bad one can be rejected by itself.

use offtake_core::{Format, RowSettings};

use crate::decode::csv;

/// The lines that are not blank, each with its end. A line break within a CSV field ends none.
pub fn lines<'v>(mut value: &'v [u8], settings: &RowSettings) -> Vec<&'v [u8]> {
    let options = &settings.decoding.value;
    let encoding = options
        .encoding
        .as_ref()
        .and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes()));
    if encoding.is_some_and(|encoding| !encoding.is_ascii_compatible()) {
        return vec![value];
    }
    let mut lines = Vec::new();
    while !value.is_empty() {
        let end = match settings.format {
            Some(Format::Csv) => csv::row_end(value, &options.csv, b'\n'),
            _ => memchr::memchr(b'\n', value),
        };
        let (line, rest) = value.split_at(end.map_or(value.len(), |end| end + 1));
        value = rest;
        let is_blank = match settings.format {
            // With one field, an empty line is a row.
            Some(Format::Csv) => {
                options.csv.fields.len() != 1 && line.iter().all(|byte| b"\r\n".contains(byte))
            }
            _ => line.trim_ascii().is_empty(),
        };
        if !is_blank {
            lines.push(line);
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use offtake_core::Decoding;

    use super::*;
    use crate::{Decoder, Encoded};

    #[test]
    fn valid_csv_gives_the_same_rows_line_by_line() {
        let (mut random, mut valid) = (fastrand::Rng::with_seed(3), 0);
        for round in 0..40_000 {
            let mut decoding = Decoding::default();
            let csv = &mut decoding.value.csv;
            (csv.fields, csv.fill_missing) = (vec!["a".into(), "b".into()], true);
            csv.escape = (round % 2 == 0).then_some(b'\\');
            csv.delimiter = if round % 3 == 0 { ",," } else { "," }.into();
            csv.is_from_file = round % 5 == 0;
            let decoder = Decoder::new(Format::Csv, &decoding.value);
            let settings = RowSettings::lenient(Some(Format::Csv), decoding);
            let rest = (0..random.usize(..12)).map(|_| random.choice(*b"x, \"\"\\\n\n").unwrap());
            let value: Vec<u8> = b"x\n".iter().copied().chain(rest).collect();
            let (mut whole, mut by_line) = (String::new(), String::new());
            if decoder.to_json(Encoded::bare(&value), &mut whole).is_ok() {
                let lines = lines(&value, &settings);
                lines
                    .iter()
                    .for_each(|line| decoder.to_json(Encoded::bare(line), &mut by_line).unwrap());
                assert_eq!(by_line, whole, "{}", value.escape_ascii());
                // In a file, a row of bare delimiters gives nothing.
                assert!(lines.len() == whole.lines().count() || round % 5 == 0);
                valid += 1;
            }
        }
        assert!(valid > 5000);
    }
}
