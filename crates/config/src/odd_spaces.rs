//! Text pasted from a web page or a chat may hold characters that look like a space, or like
//! nothing. YAML takes them for part of a word, and nobody sees them in an error.

use std::ops::Range;

use granit_parser::Parser;

use crate::diagnostic::{Severity, UnplacedDiagnostic};

/// How many are tried as the cause of a syntax error, since each try parses the file.
const MAX_TRIED: usize = 50;

fn is_odd(c: char) -> bool {
    (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}')
}

fn name(c: char) -> String {
    let kind = match c {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => "a non-breaking space",
        _ if c.is_whitespace() => "an unusual space",
        _ => "an invisible character",
    };
    format!("{kind} (U+{:04X})", c as u32)
}

/// The first no-break space that a line is indented with, and what it is.
pub(crate) fn odd_indentation(text: &str) -> Option<(Range<usize>, String)> {
    const SPACE: char = '\u{a0}';
    let is_indent = |at: usize| text[..at].trim_end_matches(' ').ends_with('\n');
    let (at, _) = text.match_indices(SPACE).find(|(at, _)| is_indent(*at))?;
    Some((at..at + SPACE.len_utf8(), name(SPACE)))
}

/// For a text that is no YAML: the first of them that is to blame, and what it is.
pub(crate) fn cause_of_syntax_error(text: &str) -> Option<(Range<usize>, String)> {
    let is_valid_with_only = |kept: Option<usize>| {
        let mut mended = String::new();
        for (at, c) in text.char_indices() {
            match c {
                _ if !is_odd(c) || Some(at) == kept => mended.push(c),
                _ if c.is_whitespace() => mended.push(' '),
                _ => {}
            }
        }
        Parser::new_from_str(&mended).all(|event| event.is_ok())
    };
    if !text.contains(is_odd) || !is_valid_with_only(None) {
        return None;
    }
    let odd = text.char_indices().filter(|&(_, c)| is_odd(c));
    let (at, c) = odd
        .take(MAX_TRIED)
        .find(|&(at, _)| !is_valid_with_only(Some(at)))?;
    Some((at..at + c.len_utf8(), name(c)))
}

/// Adds to an error's remedy that what it points at holds one.
pub(crate) fn point_out(fault: &mut UnplacedDiagnostic, text: &str) {
    let meant = text.get(fault.span.clone()).unwrap_or_default();
    let is_one_word = meant.chars().count() > 1 && !meant.contains('\n');
    if let Some(c) = meant.chars().find(|&c| is_odd(c))
        && is_one_word
        && fault.severity == Severity::Error
    {
        fault.remedy = format!("this holds {}, so type it anew; {}", name(c), fault.remedy);
    }
}
