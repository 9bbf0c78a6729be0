//! The template functions that work on the text of their arguments.

use std::sync::LazyLock;

use base64::Engine;
use offtake_core::text::excerpt;
use offtake_core::{Operand, ValueType};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use regex::Regex;

use crate::clock::Style;
use crate::comparison::Comparison;
use crate::message::Message;
use crate::template::{Template, check_size};
use crate::value::{Number, type_of_literal, word_for};

const WIDEST_PADDING: usize = 4096;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Call {
    function: Function,
    arguments: Vec<Template>,
}

enum Function {
    If(Comparison),
    Length,
    Arithmetic(fn(i64, i64) -> Option<i64>, fn(f64, f64) -> Option<f64>),
    OnText(OnText),
}

/// Those that always give text.
enum OnText {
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

impl Call {
    pub fn parse(name: &str, mut words: &[String], depth: usize) -> Result<Self, String> {
        let function = match (name, words) {
            ("if", [condition, _, _]) => {
                words = &words[1..];
                Function::If(comparison(condition, depth)?)
            }
            ("or", _) => Function::OnText(OnText::Or),
            ("length", _) => Function::Length,
            ("substr", [_, _] | [_, _, _]) => Function::OnText(OnText::Substring),
            ("strip", _) => Function::OnText(OnText::Strip),
            ("sanitize", _) => Function::OnText(sanitizing(&mut words)?),
            ("replace-delimiter", [_, _, _]) => Function::OnText(OnText::ReplaceDelimiter),
            ("padding", [_, width, filling @ ..]) => {
                words = &words[..1];
                Function::OnText(padding(width, filling.first())?)
            }
            ("indent-multi-line", _) => Function::OnText(OnText::Indent),
            ("base64-encode", _) => Function::OnText(OnText::Base64),
            ("url-encode", _) => Function::OnText(OnText::UrlEncode),
            ("+", [_, _]) => Function::Arithmetic(|a, b| Some(a.wrapping_add(b)), |a, b| Some(a + b)),
            ("-", [_, _]) => Function::Arithmetic(|a, b| Some(a.wrapping_sub(b)), |a, b| Some(a - b)),
            ("*", [_, _]) => Function::Arithmetic(|a, b| Some(a.wrapping_mul(b)), |a, b| Some(a * b)),
            ("/", [_, _]) => Function::Arithmetic(i64::checked_div, |a, b| (b != 0.0).then_some(a / b)),
            ("%", [_, _]) => Function::Arithmetic(i64::checked_rem, |a, b| (b != 0.0).then_some(a % b)),
            ("if" | "substr" | "replace-delimiter" | "padding" | "+" | "-" | "*" | "/" | "%", _) => {
                return Err(format!("`$({name})` has the wrong number of arguments"));
            }
            _ => return Err(format!("the function `$({})` is not available", excerpt(name.as_bytes()))),
        };
        Ok(Self {
            function,
            arguments: words.iter().map(|word| Template::parse(word, depth)).collect::<Result<_, _>>()?,
        })
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let sides = if let Function::If(comparison) = &self.function { Some(comparison.sides()) } else { None };
        self.arguments.iter().chain(sides.into_iter().flatten())
    }

    fn texts(&self, message: &Message<'_>, style: &Style) -> Result<Vec<Vec<u8>>, String> {
        let (mut texts, mut bytes) = (Vec::new(), 0);
        for argument in &self.arguments {
            let mut text = Vec::new();
            argument.render(message, style, &mut text)?;
            bytes += text.len();
            check_size(bytes, message)?;
            texts.push(text);
        }
        Ok(texts)
    }

    pub fn render(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Result<ValueType, String> {
        let texts = || self.texts(message, style);
        let (text, kind) = match &self.function {
            Function::If(comparison) => {
                let holds = comparison.holds(message, style, &mut Vec::new())?;
                return self.arguments[usize::from(!holds)].render(message, style, out);
            }
            Function::Length => {
                let lengths: Vec<_> = texts()?.iter().map(|text| text.len().to_string()).collect();
                (lengths.join(" ").into(), ValueType::Integer)
            }
            Function::Arithmetic(on_integers, on_floats) => {
                let numbers: Vec<_> = texts()?.iter().filter_map(|text| Number::parse(text)).collect();
                let result = match numbers[..] {
                    [Number::Integer(a), Number::Integer(b)] => on_integers(a, b).map(Number::Integer),
                    [a, b] => on_floats(a.as_float(), b.as_float()).map(Number::Float),
                    _ => None,
                };
                match result {
                    Some(Number::Integer(number)) => (number.to_string().into(), ValueType::Integer),
                    Some(Number::Float(number)) => (format!("{number:.20}").into(), ValueType::Float),
                    None => (b"NaN".to_vec(), ValueType::Float),
                }
            }
            Function::OnText(function) => (function.text(texts()?), ValueType::Text),
        };
        out.extend(text);
        Ok(kind)
    }
}

impl OnText {
    /// `parse` has checked the number of arguments.
    fn text(&self, mut texts: Vec<Vec<u8>>) -> Vec<u8> {
        let replace = |text: &mut Vec<u8>, old: &[u8], new: u8| {
            text.iter_mut().filter(|byte| old.contains(byte)).for_each(|byte| *byte = new);
        };
        match self {
            Self::Or => texts.into_iter().find(|text| !text.is_empty()).unwrap_or_default(),
            Self::Substring => substring(&texts[0], &texts[1], texts.get(2)).unwrap_or_default().to_vec(),
            Self::Strip => {
                let words: Vec<_> =
                    texts.iter().map(|text| text.trim_ascii()).filter(|text| !text.is_empty()).collect();
                words.join(&b' ')
            }
            Self::Sanitize { invalid, replacement } => {
                texts.iter_mut().for_each(|text| replace(text, invalid, *replacement));
                texts.join(&b'/')
            }
            Self::ReplaceDelimiter => {
                let mut text = texts.remove(2);
                match texts[1].first() {
                    Some(&new) => replace(&mut text, &texts[0], new),
                    // syslog-ng puts a NUL there, which ends its text.
                    None => text.truncate(text.iter().take_while(|byte| !texts[0].contains(byte)).count()),
                }
                text
            }
            Self::Pad(padding) => [&padding[..padding.len().saturating_sub(texts[0].len())], &texts[0]].concat(),
            Self::Indent => {
                let text = texts.join(&b' ');
                let needs_tab = |at: usize| text[at] == b'\n' && text.get(at + 1) != Some(&b'\t');
                (0..text.len()).flat_map(|at| [text[at]].into_iter().chain(needs_tab(at).then_some(b'\t'))).collect()
            }
            Self::Base64 => base64::prelude::BASE64_STANDARD.encode(texts.concat()).into(),
            Self::UrlEncode => percent_encode(&texts.concat(), RESERVED).to_string().into(),
        }
    }
}

/// In bytes. A start or a length below 0 counts from the end.
fn substring<'t>(text: &'t [u8], start: &[u8], length: Option<&Vec<u8>>) -> Option<&'t [u8]> {
    let integer = |text: &[u8]| str::from_utf8(text.trim_ascii_start()).ok()?.parse::<isize>().ok();
    let start = integer(start)?;
    let rest = text.get(usize::try_from(start).ok().or(text.len().checked_add_signed(start))?..)?;
    let length = length.map_or(Some(isize::MAX), |length| integer(length))?;
    let length = usize::try_from(length).ok().or(rest.len().checked_add_signed(length))?;
    Some(&rest[..length.min(rest.len())])
}

fn comparison(condition: &str, depth: usize) -> Result<Comparison, String> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        let side = r#"("[^"]*"|'[^']*'|[\w$.+-]+)"#;
        Regex::new(&format!(r"^[(\s]*{side}\s*([a-z]{{2}}\b|[=!<>]+)\s*{side}[)\s]*$")).expect("the pattern is fixed")
    });
    let refusal = || "`$(if)` takes one comparison, such as `(\"$PID\" eq \"\")`, and no other filter".to_owned();
    let (_, [left, operator, right]) = FORM.captures(condition).ok_or_else(refusal)?.extract();
    let operand = |side: &str| {
        let unquoted = side.strip_prefix(['"', '\'']).map(|rest| &rest[..rest.len() - 1]);
        Operand { template: unquoted.unwrap_or(side).to_owned(), cast: type_of_literal(side) }
    };
    Comparison::new(&operand(left), word_for(operator).ok_or_else(refusal)?, &operand(right), depth)
}

/// Takes the options off the front of `words`.
fn sanitizing(words: &mut &[String]) -> Result<OnText, String> {
    let (mut invalid, mut replacement, mut replaces_controls) = ("/", "_", true);
    while let Some(word) = words.first().filter(|word| word.starts_with('-')) {
        *words = &words[1..];
        let (option, attached) =
            word.split_once('=').map_or((&word[..], None), |(option, value)| (option, Some(value)));
        let mut value = || {
            let value = attached.or_else(|| words.split_off_first().map(String::as_str));
            value.filter(|value| !value.is_empty()).ok_or(format!("`{option}` needs a value"))
        };
        match option {
            "--invalid-chars" | "-i" => invalid = value()?,
            "--replacement" | "-r" => replacement = value()?,
            "--ctrl-chars" | "-c" => replaces_controls = true,
            "--no-ctrl-chars" | "-C" => replaces_controls = false,
            _ => return Err(format!("`$(sanitize)` has no option `{}`", excerpt(option.as_bytes()))),
        }
    }
    if words.iter().any(|word| word.starts_with('-')) {
        return Err("the options of `$(sanitize)` must come first".into());
    }
    let controls = (0..b' ').filter(|_| replaces_controls);
    Ok(OnText::Sanitize { invalid: invalid.bytes().chain(controls).collect(), replacement: replacement.as_bytes()[0] })
}

fn padding(width: &str, filling: Option<&String>) -> Result<OnText, String> {
    let width = width.parse().ok().filter(|&width| width <= WIDEST_PADDING);
    let width = width.ok_or(format!("`$(padding)` needs a width of up to {WIDEST_PADDING}"))?;
    let filling = filling.filter(|filling| !filling.is_empty()).map_or(" ", String::as_str);
    Ok(OnText::Pad(filling.bytes().cycle().take(width).collect()))
}
