//! `$NAME`, `${NAME:-default}` and `$(function ...)` among plain text.

use offtake_core::{MessageFlag, Operand, ValueType};

use crate::clock::Style;
use crate::functions::Call;
use crate::json::FormatJson;
use crate::macros::Macro;
use crate::message::Message;
use crate::pairs::Pairs;
use crate::readings::Reading;

const MAX_TEMPLATE_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 16;
/// What one record may come to, beyond four times its own size.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

pub struct Template(Vec<Piece>);

enum Piece {
    Text(String),
    /// With its default.
    Macro(Macro, Option<String>),
    Words(Case, Vec<Template>),
    Json(Box<FormatJson>),
    Welf(Box<Pairs>),
    Call(Box<Call>),
}

/// A template whose type matters, as in a comparison.
pub struct Cast {
    pub template: Template,
    pub cast: Option<ValueType>,
}

impl Cast {
    pub fn new(operand: &Operand, depth: usize) -> Result<Self, String> {
        Ok(Self { template: Template::parse(&operand.template, depth)?, cast: operand.cast })
    }

    pub fn render(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Result<ValueType, String> {
        let own = self.template.render(message, style, out)?;
        Ok(self.cast.unwrap_or(if message.reception.has(MessageFlag::Untyped) { ValueType::Text } else { own }))
    }
}

#[derive(Clone, Copy)]
enum Case {
    Kept,
    Lower,
    Upper,
}

/// The error says what is wrong with the template.
pub fn check_template(text: &str) -> Result<(), String> {
    Template::parse(text, 0).map(drop)
}

impl Template {
    /// `depth` is the number of functions around it.
    pub fn parse(mut rest: &str, depth: usize) -> Result<Self, String> {
        if rest.len() > MAX_TEMPLATE_BYTES || depth > MAX_DEPTH {
            return Err(format!("the limit of 64 KiB or of {MAX_DEPTH} nested functions is passed"));
        }
        let mut pieces = Vec::new();
        while let Some((text, after)) = rest.split_once('$') {
            pieces.push(Piece::Text(text.to_owned()));
            rest = after;
            let piece = piece(&mut rest, depth)?;
            if let Some(after) = rest.strip_prefix('@').filter(|_| !matches!(piece, Piece::Text(_))) {
                if after.starts_with(|c: char| c.is_ascii_digit()) {
                    return Err("`@` and a number refer to an earlier message, which is not available".into());
                }
                rest = if after.starts_with('@') { after } else { rest };
            }
            pieces.push(piece);
        }
        pieces.push(Piece::Text(rest.to_owned()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }

    pub fn note_readings(&self, readings: &mut Vec<Reading>) {
        for piece in &self.0 {
            match piece {
                Piece::Text(_) => {}
                Piece::Macro(found, _) => readings.extend(Reading::of(found)),
                Piece::Words(_, words) => words.iter().for_each(|word| word.note_readings(readings)),
                Piece::Json(json) => {
                    json.pairs.note_readings(readings);
                    readings.extend(json.pairs.has_exact_types().then_some(Reading::ExactType));
                }
                Piece::Welf(pairs) => pairs.note_readings(readings),
                Piece::Call(call) => call.templates().for_each(|template| template.note_readings(readings)),
            }
        }
    }

    /// Whether the flag `exact-types` can change its type.
    pub fn has_exact_type(&self, omits_empty: bool) -> bool {
        use Macro::*;
        match &self.0[..] {
            [Piece::Json(_)] => true,
            [Piece::Macro(Program | Pid | Id | LegacyHeader | Header | Raw | Parameter(_) | Other(_), None)] => {
                !omits_empty
            }
            [Piece::Macro(found, _)] => found.is_unix_time(),
            _ => false,
        }
    }

    /// Adds to `out`. The type is text, unless one macro or function is all of the template.
    pub fn render(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Result<ValueType, String> {
        self.render_with(message, style, out, |_, _| {})
    }

    /// Replaces what `buffer` holds.
    pub fn text<'b>(&self, message: &Message<'_>, style: &Style, buffer: &'b mut Vec<u8>) -> Result<&'b [u8], String> {
        buffer.clear();
        self.render(message, style, buffer)?;
        Ok(buffer)
    }

    /// `tidy` is shown each value that was put in, as the end of `out` from an index on.
    pub fn render_with(
        &self,
        message: &Message<'_>,
        style: &Style,
        out: &mut Vec<u8>,
        tidy: impl Fn(&mut Vec<u8>, usize),
    ) -> Result<ValueType, String> {
        let exactly = |kind| if message.reception.has(MessageFlag::ExactTypes) { kind } else { ValueType::Text };
        let mut kind = ValueType::Text;
        for piece in &self.0 {
            let start = out.len();
            kind = match piece {
                Piece::Text(text) => {
                    out.extend_from_slice(text.as_bytes());
                    continue;
                }
                Piece::Macro(name, default) => {
                    let found = name.write(message, style, out);
                    match default.as_ref().filter(|_| out.len() == start) {
                        Some(default) => {
                            out.extend_from_slice(default.as_bytes());
                            ValueType::Text
                        }
                        None => found.unwrap_or(exactly(ValueType::Null)),
                    }
                }
                Piece::Json(function) => function.render(message, style, out).map(|()| exactly(ValueType::Json))?,
                Piece::Welf(pairs) => pairs.render_welf(message, style, out).map(|()| ValueType::Text)?,
                Piece::Call(call) => call.render(message, style, out)?,
                Piece::Words(case, words) => {
                    for (index, word) in words.iter().enumerate() {
                        out.extend((index > 0).then_some(b' '));
                        word.render(message, style, out)?;
                    }
                    recase(out, start, *case);
                    ValueType::Text
                }
            };
            tidy(out, start);
            check_size(out.len(), message)?;
        }
        Ok(if self.0.len() == 1 { kind } else { ValueType::Text })
    }
}

pub fn check_size(bytes: usize, message: &Message<'_>) -> Result<(), String> {
    if bytes > MAX_OUTPUT_BYTES + 4 * message.raw.len() {
        Err("the template's output is past the limit of 64 MiB and four times the record".into())
    } else {
        Ok(())
    }
}

fn recase(out: &mut Vec<u8>, start: usize, case: Case) {
    let change = match case {
        Case::Kept => return,
        Case::Lower => str::to_lowercase,
        Case::Upper => str::to_uppercase,
    };
    for chunk in out.split_off(start).utf8_chunks() {
        out.extend(change(chunk.valid()).bytes().chain(chunk.invalid().iter().copied()));
    }
}

/// What follows a `$`.
fn piece(rest: &mut &str, depth: usize) -> Result<Piece, String> {
    if let Some(inside) = rest.strip_prefix('{') {
        let name;
        (name, *rest) = inside.split_once('}').ok_or("a `${` is never closed")?;
        let (name, default) = match name.split_once(':') {
            Some((name, default)) => {
                (name, Some(default.strip_prefix('-').ok_or("a default follows `:-`, as in `${PID:-0}`")?))
            }
            None => (name, None),
        };
        return Ok(Piece::Macro(Macro::named(name)?, default.map(str::to_owned)));
    }
    if let Some(inside) = rest.strip_prefix('(') {
        *rest = inside;
        return function(&words(rest)?, depth + 1);
    }
    let name;
    (name, *rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()));
    if name.is_empty() {
        *rest = rest.strip_prefix('$').unwrap_or(rest);
        return Ok(Piece::Text("$".into()));
    }
    Ok(Piece::Macro(Macro::named(name)?, None))
}

fn function(words: &[String], depth: usize) -> Result<Piece, String> {
    let (name, arguments) = words.split_first().ok_or("a `$()` names no function")?;
    let name = name.replace('_', "-");
    let case = match name.as_str() {
        "format-json" | "format-flat-json" => {
            let pairs = Pairs::parse(arguments, false, depth)?;
            return Ok(Piece::Json(Box::new(FormatJson { pairs, is_nested: name == "format-json" })));
        }
        "format-welf" => return Ok(Piece::Welf(Box::new(Pairs::parse(arguments, true, depth)?))),
        "echo" => Case::Kept,
        "lowercase" => Case::Lower,
        "uppercase" => Case::Upper,
        _ => return Ok(Piece::Call(Box::new(Call::parse(&name, arguments, depth)?))),
    };
    Ok(Piece::Words(case, arguments.iter().map(|word| Template::parse(word, depth)).collect::<Result<_, _>>()?))
}

/// Takes a function's words and its closing bracket. Quotes inside further brackets are left for whatever those belong to.
/// A backslash escapes the next character, but only outside quotes.
fn words(rest: &mut &str) -> Result<Vec<String>, String> {
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let (mut chars, mut brackets, mut quote) = (rest.chars(), 0_usize, None);
    loop {
        let c = chars.next().ok_or("a `$(` is never closed")?;
        let kept = match (c, quote) {
            ('\\', None) => chars.next(),
            ('"' | '\'', _) if quote.is_none_or(|open| open == c) => {
                quote = quote.xor(Some(c));
                (brackets > 0).then_some(c)
            }
            (_, None) if brackets == 0 && (c == ')' || c.is_whitespace()) => {
                words.extend(word.take());
                if c == ')' {
                    *rest = chars.as_str();
                    return Ok(words);
                }
                continue;
            }
            ('(' | ')', None) => {
                brackets = if c == '(' { brackets + 1 } else { brackets - 1 };
                Some(c)
            }
            _ => Some(c),
        };
        word.get_or_insert_default().extend(kept);
    }
}
