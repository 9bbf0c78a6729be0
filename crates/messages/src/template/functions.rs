//! What the template functions compute from their rendered arguments. None of them sees the
//! message.

use base64::Engine;
use offtake_core::ValueType;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::error::TemplateError;
use crate::value::{Number, TypedValue, replace_bytes};

const MAX_PADDING_BYTES: usize = 4096;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Clone, Copy)]
pub enum LetterCase {
    Unchanged,
    Lower,
    Upper,
}

impl LetterCase {
    /// Converts `out[start..]`. Bytes that are not UTF-8 stay as they are.
    pub fn apply(self, out: &mut Vec<u8>, start: usize) {
        let convert = match self {
            Self::Unchanged => return,
            Self::Lower => str::to_lowercase,
            Self::Upper => str::to_uppercase,
        };
        for chunk in out.split_off(start).utf8_chunks() {
            out.extend_from_slice(convert(chunk.valid()).as_bytes());
            out.extend_from_slice(chunk.invalid());
        }
    }
}

/// `$(length)`.
pub fn lengths(texts: &[Vec<u8>]) -> TypedValue {
    let lengths: Vec<_> = texts.iter().map(|text| text.len().to_string()).collect();
    TypedValue {
        bytes: lengths.join(" ").into(),
        kind: ValueType::Integer,
    }
}

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    /// Gives `NaN` if an argument is not a number, and for a division by zero.
    pub fn apply(self, texts: &[Vec<u8>]) -> TypedValue {
        let mut numbers = texts.iter().filter_map(|text| Number::parse(text));
        let result = match (numbers.next(), numbers.next()) {
            (Some(Number::Integer(a)), Some(Number::Integer(b))) => {
                self.on_integers(a, b).map(Number::Integer)
            }
            (Some(a), Some(b)) => self
                .on_floats(a.as_float(), b.as_float())
                .map(Number::Float),
            _ => None,
        };
        let (text, kind) = match result {
            Some(Number::Integer(number)) => (number.to_string(), ValueType::Integer),
            Some(Number::Float(number)) => (format!("{number:.20}"), ValueType::Float),
            None => ("NaN".to_owned(), ValueType::Float),
        };
        TypedValue {
            bytes: text.into(),
            kind,
        }
    }

    fn on_integers(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => Some(a.wrapping_add(b)),
            Self::Subtract => Some(a.wrapping_sub(b)),
            Self::Multiply => Some(a.wrapping_mul(b)),
            Self::Divide => a.checked_div(b),
            Self::Remainder => a.checked_rem(b),
        }
    }

    fn on_floats(self, a: f64, b: f64) -> Option<f64> {
        match self {
            Self::Add => Some(a + b),
            Self::Subtract => Some(a - b),
            Self::Multiply => Some(a * b),
            Self::Divide | Self::Remainder if b == 0.0 => None,
            Self::Divide => Some(a / b),
            Self::Remainder => Some(a % b),
        }
    }
}

/// The functions that always give text.
pub enum TextFunction {
    Or,
    Substring,
    Strip,
    Sanitize {
        invalid: Vec<u8>,
        replacement: u8,
    },
    ReplaceDelimiter,
    /// With the padding of an empty text.
    Pad(Vec<u8>),
    Indent,
    Base64,
    UrlEncode,
}

impl TextFunction {
    /// `$(sanitize)`. Takes its options off the front of `words`.
    pub fn sanitize(words: &mut &[String]) -> Result<Self, TemplateError> {
        let mut invalid = "/";
        let mut replacement = "_";
        let mut replaces_controls = true;
        while let Some((word, after)) = words
            .split_first()
            .filter(|(word, _)| word.starts_with('-'))
        {
            *words = after;
            let (option, attached) = word
                .split_once('=')
                .map_or((&word[..], None), |(option, value)| (option, Some(value)));
            match option {
                "--invalid-chars" | "-i" => invalid = take_option_value(option, attached, words)?,
                "--replacement" | "-r" => replacement = take_option_value(option, attached, words)?,
                "--ctrl-chars" | "-c" => replaces_controls = true,
                "--no-ctrl-chars" | "-C" => replaces_controls = false,
                _ => {
                    return Err(TemplateError::UnknownSanitizeOption {
                        option: option.to_owned(),
                    });
                }
            }
        }
        if words.iter().any(|word| word.starts_with('-')) {
            return Err(TemplateError::MisplacedSanitizeOption);
        }
        let mut invalid = invalid.as_bytes().to_vec();
        if replaces_controls {
            invalid.extend(0..b' ');
        }
        Ok(Self::Sanitize {
            invalid,
            replacement: replacement.as_bytes()[0],
        })
    }

    /// `$(padding)`.
    pub fn padding(width: &str, fill: Option<&String>) -> Result<Self, TemplateError> {
        let width = width
            .parse()
            .ok()
            .filter(|&width| width <= MAX_PADDING_BYTES);
        let width = width.ok_or(TemplateError::InvalidPaddingWidth {
            max: MAX_PADDING_BYTES,
        })?;
        let fill = fill
            .filter(|fill| !fill.is_empty())
            .map_or(" ", String::as_str);
        Ok(Self::Pad(fill.bytes().cycle().take(width).collect()))
    }

    /// The parser has checked the number of arguments.
    pub fn apply(&self, mut texts: Vec<Vec<u8>>) -> Vec<u8> {
        match self {
            Self::Or => texts
                .into_iter()
                .find(|text| !text.is_empty())
                .unwrap_or_default(),
            Self::Substring => substring(&texts[0], &texts[1], texts.get(2))
                .unwrap_or_default()
                .to_vec(),
            Self::Strip => {
                let words: Vec<_> = texts
                    .iter()
                    .map(|text| text.trim_ascii())
                    .filter(|text| !text.is_empty())
                    .collect();
                words.join(&b' ')
            }
            Self::Sanitize {
                invalid,
                replacement,
            } => {
                for text in &mut texts {
                    replace_bytes(text, invalid, *replacement);
                }
                texts.join(&b'/')
            }
            Self::ReplaceDelimiter => {
                let mut text = texts.remove(2);
                match texts[1].first() {
                    Some(&new) => replace_bytes(&mut text, &texts[0], new),
                    // syslog-ng puts a NUL there, which ends its text.
                    None => text.truncate(
                        text.iter()
                            .take_while(|byte| !texts[0].contains(byte))
                            .count(),
                    ),
                }
                text
            }
            Self::Pad(padding) => [
                &padding[..padding.len().saturating_sub(texts[0].len())],
                &texts[0],
            ]
            .concat(),
            Self::Indent => indent(&texts.join(&b' ')),
            Self::Base64 => base64::prelude::BASE64_STANDARD
                .encode(texts.concat())
                .into(),
            Self::UrlEncode => percent_encode(&texts.concat(), RESERVED).to_string().into(),
        }
    }
}

/// In bytes. A start or a length below 0 counts from the end.
fn substring<'t>(text: &'t [u8], start: &[u8], length: Option<&Vec<u8>>) -> Option<&'t [u8]> {
    let integer = |text: &[u8]| {
        str::from_utf8(text.trim_ascii_start())
            .ok()?
            .parse::<isize>()
            .ok()
    };
    let start = integer(start)?;
    let rest = text.get(
        usize::try_from(start)
            .ok()
            .or(text.len().checked_add_signed(start))?..,
    )?;
    let length = length.map_or(Some(isize::MAX), |length| integer(length))?;
    let length = usize::try_from(length)
        .ok()
        .or(rest.len().checked_add_signed(length))?;
    Some(&rest[..length.min(rest.len())])
}

/// Puts a tab after each line break that has none.
fn indent(text: &[u8]) -> Vec<u8> {
    let mut indented = Vec::with_capacity(text.len());
    for (at, &byte) in text.iter().enumerate() {
        indented.push(byte);
        if byte == b'\n' && text.get(at + 1) != Some(&b'\t') {
            indented.push(b'\t');
        }
    }
    indented
}

/// What followed the option's `=`, or else the next word. It is never empty.
fn take_option_value<'w>(
    option: &str,
    attached: Option<&'w str>,
    words: &mut &'w [String],
) -> Result<&'w str, TemplateError> {
    let value = attached.or_else(|| words.split_off_first().map(String::as_str));
    value
        .filter(|value| !value.is_empty())
        .ok_or_else(|| TemplateError::option_needs(option, "a value"))
}
