//! The plainest pieces of JSON, read without a parser's bookkeeping. Whatever these decline is left
//! to jiter.

/// The index of the first byte from `at` on that is no white space, and that byte.
#[inline(always)]
pub fn next_token(json: &[u8], mut at: usize) -> Option<(usize, u8)> {
    loop {
        match *json.get(at)? {
            b' ' | b'\t' | b'\n' | b'\r' => at += 1,
            byte => return Some((at, byte)),
        }
    }
}

/// The index of the quote that closes a string whose content starts at `at` and holds no escape.
#[inline(always)]
pub fn plain_string_end(json: &[u8], mut at: usize) -> Option<usize> {
    const EACH: u64 = u64::MAX / 255;
    // Sets the high bit of the first byte that is less than `limit`, and maybe of later ones.
    let below =
        |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word & (EACH * 0x80);
    while let Some(bytes) = json.get(at..)?.first_chunk() {
        let word = u64::from_le_bytes(*bytes);
        let stops = below(word ^ (EACH * u64::from(b'"')), 1)
            | below(word ^ (EACH * u64::from(b'\\')), 1)
            | below(word, b' ');
        if stops != 0 {
            at += stops.trailing_zeros() as usize / 8;
            return (json[at] == b'"').then_some(at);
        }
        at += 8;
    }
    at += json[at..]
        .iter()
        .position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ')?;
    (json[at] == b'"').then_some(at)
}

/// The index after `null`, `true`, `false` or a number without an exponent that starts at `start`.
#[inline(always)]
pub fn scalar_end(json: &[u8], start: usize) -> Option<usize> {
    let digits_end = |from: usize| {
        Some(
            from + json
                .get(from..)?
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count(),
        )
        .filter(|&end| end > from)
    };
    let first_digit = match json.get(start..)? {
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => return Some(start + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => return Some(start + 5),
        [b'-', ..] => start + 1,
        _ => start,
    };
    let whole_end = digits_end(first_digit)
        .filter(|&end| end == first_digit + 1 || json[first_digit] != b'0')?;
    let end = if json.get(whole_end) == Some(&b'.') {
        digits_end(whole_end + 1)?
    } else {
        whole_end
    };
    (!matches!(json.get(end), Some(b'e' | b'E'))).then_some(end)
}

/// A field's name as most producers write it, `"name":`, which can be recognised without being
/// read.
#[derive(Default)]
pub struct Label {
    /// Empty for a name that needs escapes.
    text: Box<[u8]>,
    /// Its first 16 bytes, and the bits that they take.
    head: (u128, u128),
}

impl Label {
    pub fn new(name: &str) -> Self {
        let text = format!("\"{name}\":").into_bytes();
        if plain_string_end(&text, 1) != Some(name.len() + 1) {
            return Self::default();
        }
        let head = text.iter().take(16).rfold((0, 0), |(head, mask), &byte| {
            (head << 8 | u128::from(byte), mask << 8 | 0xff)
        });
        Self {
            text: text.into(),
            head,
        }
    }

    /// The index after it, if it stands at `at`.
    #[inline(always)]
    pub fn end(&self, json: &[u8], at: usize) -> Option<usize> {
        let (rest, length) = (json.get(at..)?, self.text.len());
        let is_there = match rest.first_chunk() {
            Some(bytes) if length <= 16 => u128::from_le_bytes(*bytes) & self.head.1 == self.head.0,
            _ => rest.starts_with(&self.text),
        };
        (is_there && length > 0).then_some(at + length)
    }
}
