//! RFC 4180 fields. NULL is an empty field, and empty text is `""`.

use offtake_formats::Decimal;

/// Whether a spreadsheet would run `text` as a formula.
pub fn is_formula(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\t', '\r']) && Decimal::parse(text).is_none()
}

pub fn push_field(out: &mut Vec<u8>, text: &str, escape_formulas: bool) {
    let is_escaped = escape_formulas && is_formula(text);
    // PostgreSQL takes a bare `\.` for the end of the data. Some spreadsheets split at `;` or a
    // tab.
    let needs_quotes = is_escaped
        || text.is_empty()
        || text == "\\."
        || text.bytes().any(|byte| b",\"\n\r;\t".contains(&byte));
    if !needs_quotes {
        return out.extend_from_slice(text.as_bytes());
    }
    out.extend_from_slice(if is_escaped { b"\"'" } else { b"\"" });
    for piece in text.split_inclusive('"') {
        out.extend_from_slice(piece.as_bytes());
        if piece.ends_with('"') {
            out.push(b'"');
        }
    }
    out.push(b'"');
}

pub fn header(columns: &[String], escape_formulas: bool) -> Vec<u8> {
    let mut line = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        if index > 0 {
            line.push(b',');
        }
        push_field(&mut line, column, escape_formulas);
    }
    line.push(b'\n');
    line
}
