//! Reads a file that a person has saved as text, whichever editor they used.

use std::io::Read;
use std::path::Path;

/// The most that a pipeline file, or a file that it includes, may hold.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

/// Also without a byte order mark.
pub fn with_plain_line_ends(text: &str) -> String {
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// Reads UTF-8, or UTF-16 after a byte order mark. The error says why the file is no text, and what
/// to do.
pub fn read_text(path: &Path) -> Result<String, (String, &'static str)> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            (
                format!("cannot be read: {error}"),
                "check the path and its permissions",
            )
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err((
            "is larger than the limit of 1 MiB".into(),
            "check that this is the right file",
        ));
    }
    decode(&bytes).map_err(|why| (why, "save it as UTF-8"))
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(
            "holds NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte order mark".into(),
        );
    }
    if is_malformed {
        let line = text
            .chars()
            .take_while(|&c| c != char::REPLACEMENT_CHARACTER)
            .filter(|&c| c == '\n')
            .count()
            + 1;
        return Err(format!("is not {} on line {line}", encoding.name()));
    }
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn a_byte_order_mark_names_the_encoding() {
        let text = "\u{feff}name: café";
        let little: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).as_deref(), Ok("name: café"));
        }
    }

    #[test]
    fn what_is_no_text_is_named() {
        for (bytes, cause) in [
            (&b"a\ncaf\xe9"[..], "is not UTF-8 on line 2"),
            (b"\xff\xfea\0\0\xd8", "is not UTF-16LE on line 1"),
            (b"a\0b\0", "UTF-16 without a byte order mark"),
            (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
            (b"\0\0\xfe\xff\0\0\0a", "UTF-32"),
        ] {
            assert!(decode(bytes).unwrap_err().contains(cause), "{bytes:?}");
        }
    }
}
