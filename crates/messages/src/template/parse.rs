//! Compiles a template's text, so that every mistake in it shows when the configuration is read.
//!
//! Throughout, `depth` is the number of functions around the text. Its limit also bounds the
//! recursion of other passes.

use std::sync::LazyLock;

use offtake_core::{Operand, Operator};
use regex::Regex;

use super::functions::{Arithmetic, LetterCase, TextFunction};
use super::json::JsonNesting;
use super::selection::PairSelection;
use super::tree::{
    Comparison, Conditional, ExplicitPair, MessageTemplate, TemplateFunction, TemplatePart,
    TypedTemplate, ValuePairs,
};
use crate::error::TemplateError;
use crate::macros::Macro;
use crate::value::{type_of_literal, word_for};

const MAX_TEMPLATE_KIB: usize = 64;
const MAX_DEPTH: usize = 16;

/// The error says what is wrong with the template.
pub fn check_template(text: &str) -> Result<(), TemplateError> {
    MessageTemplate::parse(text).map(drop)
}

impl MessageTemplate {
    pub fn parse(text: &str) -> Result<Self, TemplateError> {
        template(text, 0)
    }
}

impl TypedTemplate {
    pub fn new(operand: &Operand) -> Result<Self, TemplateError> {
        Ok(Self {
            template: MessageTemplate::parse(&operand.template)?,
            cast: operand.cast,
        })
    }
}

impl Comparison {
    pub fn new(left: &Operand, operator: Operator, right: &Operand) -> Result<Self, TemplateError> {
        Ok(Self {
            left: TypedTemplate::new(left)?,
            operator,
            right: TypedTemplate::new(right)?,
        })
    }
}

fn template(mut rest: &str, depth: usize) -> Result<MessageTemplate, TemplateError> {
    if rest.len() > MAX_TEMPLATE_KIB << 10 || depth > MAX_DEPTH {
        return Err(TemplateError::TooLarge {
            max_kib: MAX_TEMPLATE_KIB,
            max_depth: MAX_DEPTH,
        });
    }
    let mut parts = Vec::new();
    while let Some((text, after)) = rest.split_once('$') {
        parts.push(TemplatePart::Text(text.to_owned()));
        rest = after;
        let part = take_part(&mut rest, depth)?;
        if !matches!(part, TemplatePart::Text(_)) {
            rest = without_message_reference(rest)?;
        }
        parts.push(part);
    }
    parts.push(TemplatePart::Text(rest.to_owned()));
    parts.retain(|part| !matches!(part, TemplatePart::Text(text) if text.is_empty()));
    Ok(MessageTemplate { parts })
}

fn templates(words: &[String], depth: usize) -> Result<Vec<MessageTemplate>, TemplateError> {
    words.iter().map(|word| template(word, depth)).collect()
}

/// After a macro or a function, `@1` refers to an earlier message, and `@@` is an `@`.
fn without_message_reference(text: &str) -> Result<&str, TemplateError> {
    match text.strip_prefix('@') {
        Some(after) if after.starts_with(|c: char| c.is_ascii_digit()) => {
            Err(TemplateError::EarlierMessage)
        }
        Some(after) if after.starts_with('@') => Ok(after),
        _ => Ok(text),
    }
}

/// What follows a `$`.
fn take_part(rest: &mut &str, depth: usize) -> Result<TemplatePart, TemplateError> {
    if let Some(inside) = rest.strip_prefix('{') {
        let (name, after) = inside.split_once('}').ok_or(TemplateError::UnclosedMacro)?;
        *rest = after;
        let (name, default) = match name.split_once(':') {
            Some((name, default)) => (
                name,
                Some(
                    default
                        .strip_prefix('-')
                        .ok_or(TemplateError::InvalidDefault)?,
                ),
            ),
            None => (name, None),
        };
        return Ok(TemplatePart::Macro {
            name: Macro::named(name)?,
            default: default.map(str::to_owned),
        });
    }
    if let Some(inside) = rest.strip_prefix('(') {
        *rest = inside;
        return function(&take_words(rest)?, depth + 1);
    }
    let (name, after) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(rest.len()),
    );
    if name.is_empty() {
        *rest = after.strip_prefix('$').unwrap_or(after);
        return Ok(TemplatePart::Text("$".into()));
    }
    *rest = after;
    Ok(TemplatePart::Macro {
        name: Macro::named(name)?,
        default: None,
    })
}

/// Takes a function's words and its closing bracket. Quotes inside further brackets are left for
/// whatever those belong to. A backslash escapes the next character, but only outside quotes.
fn take_words(rest: &mut &str) -> Result<Vec<String>, TemplateError> {
    let mut words = Vec::new();
    // `None` between words, since a pair of quotes makes an empty one.
    let mut word: Option<String> = None;
    let mut chars = rest.chars();
    let mut brackets = 0_usize;
    let mut quote = None;
    loop {
        let c = chars.next().ok_or(TemplateError::UnclosedFunction)?;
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

fn function(words: &[String], depth: usize) -> Result<TemplatePart, TemplateError> {
    let (name, arguments) = words
        .split_first()
        .ok_or(TemplateError::MissingFunctionName)?;
    let name = name.replace('_', "-");
    let joined = |case| {
        Ok(TemplatePart::Words {
            case,
            words: templates(arguments, depth)?,
        })
    };
    let json = |nesting| {
        Ok(TemplatePart::Json {
            pairs: value_pairs(arguments, depth)?,
            nesting,
        })
    };
    match (name.as_str(), arguments) {
        ("echo", _) => joined(LetterCase::Unchanged),
        ("lowercase", _) => joined(LetterCase::Lower),
        ("uppercase", _) => joined(LetterCase::Upper),
        ("format-json", _) => json(JsonNesting::AtDots),
        ("format-flat-json", _) => json(JsonNesting::Flat),
        ("format-welf", _) => {
            let mut pairs = value_pairs(arguments, depth)?;
            pairs.selection.keeps_initial_dot = true;
            Ok(TemplatePart::Welf(pairs))
        }
        ("if", [condition, then, otherwise]) => Ok(TemplatePart::If(Box::new(Conditional {
            condition: comparison(condition, depth)?,
            then: template(then, depth)?,
            otherwise: template(otherwise, depth)?,
        }))),
        _ => call(name, arguments, depth),
    }
}

fn call(name: String, mut words: &[String], depth: usize) -> Result<TemplatePart, TemplateError> {
    let function = match (name.as_str(), words) {
        ("length", _) => TemplateFunction::Length,
        ("or", _) => TemplateFunction::Text(TextFunction::Or),
        ("substr", [_, _] | [_, _, _]) => TemplateFunction::Text(TextFunction::Substring),
        ("strip", _) => TemplateFunction::Text(TextFunction::Strip),
        ("sanitize", _) => TemplateFunction::Text(TextFunction::sanitize(&mut words)?),
        ("replace-delimiter", [_, _, _]) => TemplateFunction::Text(TextFunction::ReplaceDelimiter),
        ("padding", [text, width, fill @ ..]) => {
            words = std::slice::from_ref(text);
            TemplateFunction::Text(TextFunction::padding(width, fill.first())?)
        }
        ("indent-multi-line", _) => TemplateFunction::Text(TextFunction::Indent),
        ("base64-encode", _) => TemplateFunction::Text(TextFunction::Base64),
        ("url-encode", _) => TemplateFunction::Text(TextFunction::UrlEncode),
        ("+", [_, _]) => TemplateFunction::Arithmetic(Arithmetic::Add),
        ("-", [_, _]) => TemplateFunction::Arithmetic(Arithmetic::Subtract),
        ("*", [_, _]) => TemplateFunction::Arithmetic(Arithmetic::Multiply),
        ("/", [_, _]) => TemplateFunction::Arithmetic(Arithmetic::Divide),
        ("%", [_, _]) => TemplateFunction::Arithmetic(Arithmetic::Remainder),
        ("if" | "substr" | "replace-delimiter" | "padding" | "+" | "-" | "*" | "/" | "%", _) => {
            return Err(TemplateError::ArgumentCount { function: name });
        }
        _ => return Err(TemplateError::UnknownFunction { name }),
    };
    Ok(TemplatePart::Call {
        function,
        arguments: templates(words, depth)?,
    })
}

/// The condition of `$(if)`.
fn comparison(condition: &str, depth: usize) -> Result<Comparison, TemplateError> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        let side = r#"("[^"]*"|'[^']*'|[\w$.+-]+)"#;
        Regex::new(&format!(
            r"^[(\s]*{side}\s*([a-z]{{2}}\b|[=!<>]+)\s*{side}[)\s]*$"
        ))
        .expect("the pattern is fixed")
    });
    let (_, [left, operator, right]) = FORM
        .captures(condition)
        .ok_or(TemplateError::InvalidCondition)?
        .extract();
    let operator = word_for(operator).ok_or(TemplateError::InvalidCondition)?;
    let operand = |side: &str| {
        template(unquoted(side), depth).map(|template| TypedTemplate {
            template,
            cast: type_of_literal(side),
        })
    };
    Ok(Comparison {
        left: operand(left)?,
        operator,
        right: operand(right)?,
    })
}

fn unquoted(text: &str) -> &str {
    ['"', '\'']
        .iter()
        .find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}

fn value_pairs(arguments: &[String], depth: usize) -> Result<Box<ValuePairs>, TemplateError> {
    let mut explicit = Vec::new();
    let selection = PairSelection::parse(arguments, |pair| {
        explicit.push(explicit_pair(pair, depth)?);
        Ok(())
    })?;
    Ok(Box::new(ValuePairs {
        selection,
        explicit,
    }))
}

/// `name=template` or `name=type(template)`.
fn explicit_pair(pair: &str, depth: usize) -> Result<ExplicitPair, TemplateError> {
    let (name, value) = pair
        .split_once('=')
        .ok_or_else(|| TemplateError::option_needs("--pair", "`name=value`"))?;
    let is_word =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let value = match value
        .strip_suffix(')')
        .and_then(|value| value.split_once('('))
    {
        Some((kind, inside)) if is_word(kind) => {
            let cast = word_for(kind).ok_or_else(|| TemplateError::UnknownType {
                name: kind.to_owned(),
            })?;
            TypedTemplate {
                template: template(unquoted(inside), depth)?,
                cast: Some(cast),
            }
        }
        _ => TypedTemplate {
            template: template(value, depth)?,
            cast: None,
        },
    };
    Ok(ExplicitPair {
        name: name.to_owned(),
        value,
    })
}
