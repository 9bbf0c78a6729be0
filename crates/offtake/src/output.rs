//! Reports on stdout. A reader that has gone, as after `| head`, is no error.

use std::io::Write;

use offtake_core::text::printable;

pub fn line(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn json(report: &serde_json::Value) {
    line(&format!("{report:#}"));
}

/// `-` if there is none.
pub fn number_cell(number: Option<i64>) -> String {
    number.map_or("-".to_owned(), |number| number.to_string())
}

/// Aligns the columns: to the right those whose heading starts with `>`.
pub fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let heading_row = headings
        .iter()
        .map(|heading| printable(heading.trim_start_matches('>')))
        .collect();
    let mut lines: Vec<Vec<String>> = vec![heading_row];
    lines.extend(rows.map(|row| row.iter().map(|cell| printable(cell)).collect()));
    let mut widths = vec![0; headings.len()];
    for cells in &lines {
        for (width, cell) in widths.iter_mut().zip(cells) {
            *width = cell.chars().count().max(*width);
        }
    }
    for cells in &lines {
        let padded = cells
            .iter()
            .zip(headings)
            .zip(&widths)
            .map(|((cell, heading), &width)| {
                if heading.starts_with('>') {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:width$}")
                }
            });
        line(padded.collect::<Vec<_>>().join("  ").trim_end());
    }
}
