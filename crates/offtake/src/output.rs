//! Reports on stdout. A reader that has gone, as after `| head`, is no error.

use std::io::Write;

pub fn line(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn json(report: &serde_json::Value) {
    line(&format!("{report:#}"));
}

/// Aligns the columns: to the right those whose heading starts with `>`.
pub fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let heading_row =
        headings.iter().map(|heading| offtake_core::text::printable(heading.trim_start_matches('>'))).collect();
    let rows: Vec<Vec<String>> = std::iter::once(heading_row)
        .chain(rows.map(|row| row.iter().map(|cell| offtake_core::text::printable(cell)).collect()))
        .collect();
    let widths: Vec<_> = (0..headings.len())
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
        .collect();
    for row in &rows {
        let cells = row.iter().zip(headings).zip(&widths).map(|((cell, heading), &width)| {
            if heading.starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        line(cells.collect::<Vec<_>>().join("  ").trim_end());
    }
}
