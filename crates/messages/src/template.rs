//! `$NAME`, `${NAME:-default}` and `$(function ...)` among plain text.

use offtake_model::text::excerpt;

use crate::clock::Style;
use crate::json::FormatJson;
use crate::macros::Macro;
use crate::message::Message;

const LONGEST: usize = 64 << 10;
const DEEPEST: usize = 16;
/// What one record may come to, beyond four times its own size.
const MOST_OUTPUT_BYTES: usize = 64 << 20;

pub struct Template(Vec<Piece>);

enum Piece {
    Text(String),
    Macro(Macro, String),
    Words(Case, Vec<Template>),
    Json(Box<FormatJson>),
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
        if rest.len() > LONGEST || depth > DEEPEST {
            return Err(format!("the limit of 64 KiB or of {DEEPEST} nested functions is passed"));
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

    /// The macro that is all of it.
    pub fn only_macro(&self) -> Option<&Macro> {
        if let [Piece::Macro(only, _)] = &self.0[..] { Some(only) } else { None }
    }

    pub fn render(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Result<(), String> {
        self.render_with(message, style, out, |_, _| {})
    }

    /// `tidy` is shown each value that was put in, as the end of `out` from an index on.
    pub fn render_with(
        &self,
        message: &Message<'_>,
        style: &Style,
        out: &mut Vec<u8>,
        tidy: impl Fn(&mut Vec<u8>, usize),
    ) -> Result<(), String> {
        for piece in &self.0 {
            let start = out.len();
            match piece {
                Piece::Text(text) => {
                    out.extend_from_slice(text.as_bytes());
                    continue;
                }
                Piece::Macro(name, default) => {
                    name.write(message, style, out);
                    out.extend_from_slice(if out.len() == start { default.as_bytes() } else { b"" });
                }
                Piece::Json(function) => function.render(message, style, out)?,
                Piece::Words(case, words) => {
                    for (index, word) in words.iter().enumerate() {
                        out.extend((index > 0).then_some(b' '));
                        word.render(message, style, out)?;
                    }
                    recase(out, start, *case);
                }
            }
            tidy(out, start);
            check_size(out.len(), message)?;
        }
        Ok(())
    }
}

pub fn check_size(bytes: usize, message: &Message<'_>) -> Result<(), String> {
    if bytes > MOST_OUTPUT_BYTES + 4 * message.raw.len() {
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
                (name, default.strip_prefix('-').ok_or("a default follows `:-`, as in `${PID:-0}`")?)
            }
            None => (name, ""),
        };
        return Ok(Piece::Macro(Macro::named(name)?, default.to_owned()));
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
    Ok(Piece::Macro(Macro::named(name)?, String::new()))
}

fn function(words: &[String], depth: usize) -> Result<Piece, String> {
    let (name, arguments) = words.split_first().ok_or("a `$()` names no function")?;
    let case = match name.replace('_', "-").as_str() {
        "format-json" => return Ok(Piece::Json(Box::new(FormatJson::parse(arguments, true, depth)?))),
        "format-flat-json" => return Ok(Piece::Json(Box::new(FormatJson::parse(arguments, false, depth)?))),
        "echo" => Case::Kept,
        "lowercase" => Case::Lower,
        "uppercase" => Case::Upper,
        _ => return Err(format!("the function `$({})` is not available", excerpt(name.as_bytes()))),
    };
    Ok(Piece::Words(case, arguments.iter().map(|word| Template::parse(word, depth)).collect::<Result<_, _>>()?))
}

/// Takes a function's words and its closing bracket. Quotes inside further brackets are left for whatever those belong to.
fn words(rest: &mut &str) -> Result<Vec<String>, String> {
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let (mut chars, mut brackets, mut quote) = (rest.chars(), 0_usize, None);
    loop {
        let c = chars.next().ok_or("a `$(` is never closed")?;
        let kept = match (c, quote) {
            ('\\', Some('"')) if brackets == 0 => chars.next().map(|c| match c {
                'n' => '\n',
                't' => '\t',
                'r' => '\r',
                other => other,
            }),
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
