//! Putting users' text into messages.

use std::fmt::Write;

/// `text` with control and direction characters escaped, so that it cannot steer a terminal or
/// forge a log line.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// The start of `bytes`, printable, with bytes that are not UTF-8 as `\xNN`.
pub fn excerpt(bytes: &[u8]) -> String {
    const SHOWN_BYTES: usize = 120;
    let mut out = String::new();
    // A character that is cut in two would show as bytes that are not UTF-8.
    let is_inside_character = |at: usize| bytes.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let end = (SHOWN_BYTES - 3..=SHOWN_BYTES)
        .rfind(|&at| !is_inside_character(at))
        .unwrap_or(SHOWN_BYTES);
    for chunk in bytes[..bytes.len().min(end)].utf8_chunks() {
        out.push_str(&printable(chunk.valid()));
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    if bytes.len() > SHOWN_BYTES {
        let _ = write!(out, "... ({} bytes)", bytes.len());
    }
    out
}

/// `1 row`, `12,345 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

/// `12,345`.
pub fn grouped(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// In the largest unit that gives at least 1, and with one decimal where it tells something.
fn in_units(amount: f64, units: &[(&str, f64)]) -> String {
    let (name, size) = units
        .iter()
        .rfind(|(_, size)| amount >= *size)
        .or(units.first())
        .copied()
        .unwrap_or(("", 1.0));
    format!(
        "{} {name}",
        format!("{:.1}", amount / size).trim_end_matches(".0")
    )
}

/// `512 B`, `1.5 GiB`.
pub fn size_text(bytes: f64) -> String {
    let names = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    in_units(
        bytes.round(),
        &std::array::from_fn::<_, 6, _>(|power| (names[power], 1024_f64.powi(power as i32))),
    )
}

/// `45 s`, `2.5 h`, `7 d`.
pub fn span_text(seconds: f64) -> String {
    in_units(
        seconds,
        &[("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86_400.0)],
    )
}

/// `text` as one visible file name: it can hold no separator, and is never empty, `.` or `..`.
pub fn file_name(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for (at, byte) in text.bytes().enumerate() {
        if byte.is_ascii_alphanumeric() || b"_-".contains(&byte) || (byte == b'.' && at > 0) {
            out.push(byte.into());
        } else {
            let _ = write!(out, "%{byte:02X}");
        }
    }
    if out.is_empty() { "%".to_owned() } else { out }
}

/// The reverse of [`file_name`].
pub fn name_of_file(name: &str) -> String {
    percent_encoding::percent_decode_str(name)
        .decode_utf8_lossy()
        .into_owned()
}

/// Quoted where a shell would take it for more than text.
pub fn shell_word(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || "_-./".contains(c));
    if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', "'\\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::excerpt;

    #[test]
    fn an_excerpt_ends_between_characters_and_shows_only_real_damage() {
        for padding in 0..4 {
            for character in ["é", "€", "🙂"] {
                let text = "a".repeat(padding) + &character.repeat(100);
                let shown = excerpt(text.as_bytes());
                let (start, _) = shown.split_once("... (").unwrap();
                assert!(text.starts_with(start) && start.len() > 116, "{shown}");
            }
        }
        assert_eq!(excerpt(b"caf\xc3"), "caf\\xc3");
        assert!(excerpt(&[0x80; 200]).starts_with(&"\\x80".repeat(120)));
    }
}
