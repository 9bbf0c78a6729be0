//! Templates as the configuration writes them: by name, inside each other, and with a type.

use std::sync::LazyLock;

use offtake_core::{Keyword, ValueType};
use offtake_messages::{check_template, readings, type_of_literal, word_for};
use regex::Regex;

use super::objects::{Object, Objects};
use super::options;
use super::settings::Settings;
use super::syntax::{Form, Node};
use crate::document::{Map, Placed, Value};
use crate::report::Place;

/// Of templates that use others.
const MAX_DEPTH: usize = 8;

/// A side of a comparison, or the value of `set()`.
pub struct Operand {
    pub template: Placed<String>,
    pub cast: Option<ValueType>,
}

impl From<Operand> for Value {
    fn from(Operand { template, cast }: Operand) -> Self {
        match cast {
            Some(cast) => Map::of("template", template).with("type", cast.word()).into(),
            None => template.into(),
        }
    }
}

/// As one argument of a template function.
pub fn quoted(template: &str) -> String {
    format!("'{}'", template.replace('\'', r"'\''"))
}

/// syslog-ng's whole numbers: decimal with a unit such as `K` or `KiB`, octal after `0`, and hex after `0x`.
pub fn whole_number(word: &str) -> Option<i64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return i64::from_str_radix(digits, 16).ok();
    }
    let (digits, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
    let octal = digits.strip_prefix('0').and_then(|digits| i64::from_str_radix(digits, 8).ok());
    let units = ["", "k", "m", "g", "", "ki", "mi", "gi"];
    let index = units.iter().position(|known| known.eq_ignore_ascii_case(unit.trim_end_matches(['b', 'B'])))?;
    let base: i64 = if index < 4 { 1000 } else { 1024 };
    octal.or(digits.parse().ok())?.checked_mul(base.pow(index as u32 % 4))
}

impl Objects<'_> {
    /// The template of this name, or else the text itself.
    pub fn template(&self, text: Placed<String>) -> Option<Placed<String>> {
        match self.find("template", &text.0) {
            Some(object) => self.content(self.text_of(object, text.1)?),
            None => self.content(text),
        }
    }

    /// The text, with the templates that it calls put in.
    pub fn content(&self, text: Placed<String>) -> Option<Placed<String>> {
        let arguments = text.0.split("$(").skip(1).filter_map(|rest| rest.split(')').next());
        if arguments.flat_map(|text| text.split('\'').step_by(2)).any(|text| text.contains('\\')) {
            self.report.corrected(
                "in a template function's arguments, a backslash now escapes a character outside quotes and none inside \
                 them, as in syslog-ng; write the character itself",
            );
        }
        let whole = self.put_in(&text, 0)?;
        self.note_readings(&whole);
        Some(Placed(whole, text.1))
    }

    pub fn note_readings(&self, template: &str) {
        self.readings.borrow_mut().extend(readings(template));
    }

    pub fn operand(&self, node: &Node) -> Option<Operand> {
        let (text, cast) = match &node.form {
            Form::Call(name, _) => {
                let cast = word_for(name)
                    .or_else(|| self.report.fault(node.at, "this is no type", "write it like `int(\"$PID\")`"))?;
                (self.global.value_of(node)?, Some(cast))
            }
            Form::Keyword(word) => match whole_number(word) {
                Some(number) => (Placed(number.to_string(), node.at), Some(ValueType::Integer)),
                None => (node.value()?, type_of_literal(word)),
            },
            _ => {
                (node.value().or_else(|| self.report.fault(node.at, "this is no template", "put it in quotes"))?, None)
            }
        };
        Some(Operand { template: self.content(text)?, cast })
    }

    /// The template that gives what `value(name)` names.
    pub fn value_named(&self, name: Placed<String>) -> Option<Placed<String>> {
        self.content(name.map(|name| match name.trim_start_matches('$') {
            "HOST" => "$FULLHOST".to_owned(),
            name => format!("${{{name}}}"),
        }))
    }

    fn text_of(&self, object: Object<'_>, at: Place) -> Option<Placed<String>> {
        if let Some(node) = object.text {
            return node.value().or_else(|| self.report.fault(node.at, "this is no template", "put it in quotes"));
        }
        let settings = Settings::read(object.drivers(), &options::TEMPLATE, at, self.report);
        settings.refuse_if_on("template-escape", options::NO_ESCAPING);
        settings.value_of(settings.require("template")?)
    }

    /// Replaces `$(template NAME)`, and `$(NAME)` of a `template-function`. Inside another function they stay, and are refused.
    fn put_in(&self, Placed(text, at): &Placed<String>, depth: usize) -> Option<String> {
        static CALL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\(\s*(template\s+)?([\w.-]+)\s*\)").expect("the pattern is fixed"));
        if depth > MAX_DEPTH {
            let message = format!("templates use each other deeper than the limit of {MAX_DEPTH}");
            return self.report.fault(*at, message, "check for one that uses itself");
        }
        let (mut whole, mut copied) = (String::new(), 0);
        for call in CALL.captures_iter(text) {
            let kind = if call.get(1).is_some() { "template" } else { "template-function" };
            let Some(object) = self.find(kind, &call[2]) else { continue };
            whole += &text[copied..call.get_match().start()];
            copied = call.get_match().start();
            self.spend(whole.len() + 1, *at)?;
            if !whole.ends_with('$') && check_template(&whole).is_ok() {
                whole += &format!("$(echo {})", quoted(&self.put_in(&self.text_of(object, *at)?, depth + 1)?));
                copied = call.get_match().end();
            }
        }
        Some(whole + &text[copied..])
    }
}
