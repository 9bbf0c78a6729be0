//! `$(format-json)`: which names it takes, what it calls them, and how they nest.

use std::collections::BTreeMap;
use std::io::Write;

use glob::Pattern;
use offtake_model::MessageFlag;
use offtake_model::text::excerpt;

use crate::clock::{Field, Style};
use crate::macros::{self, Macro, PAIRS};
use crate::message::Message;
use crate::template::{Template, check_size};

const BSD: [&str; 7] = ["FACILITY", "PRIORITY", "HOST", "PROGRAM", "PID", "MESSAGE", "DATE"];
const TYPES: [(&str, Type); 9] = [
    ("string", Type::Text),
    ("int", Type::Integer),
    ("int32", Type::Integer),
    ("int64", Type::Integer),
    ("double", Type::Float),
    ("float", Type::Float),
    ("boolean", Type::Bool),
    ("literal", Type::Literal),
    ("json", Type::Literal),
];

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Text,
    Integer,
    Float,
    Bool,
    Literal,
    List,
}

enum Renaming {
    Shift(usize),
    ShiftLevels(usize),
    Prefix(String),
    Replace(String, String),
    Lower,
    Upper,
}

#[derive(Default)]
pub struct FormatJson {
    /// Each with whether it counts when it is empty.
    macros: Vec<(String, Macro, bool)>,
    pairs: Vec<(String, Template, Option<Type>)>,
    has_data: bool,
    /// Whether to take what each matches. The last match decides.
    choices: Vec<(Pattern, bool)>,
    renamings: Vec<(Pattern, Renaming)>,
    is_nested: bool,
    keeps_initial_dot: bool,
    omits_empty: bool,
    /// `None` leaves it to the pipeline.
    is_typed: Option<bool>,
}

fn glob(text: &str) -> Result<Pattern, String> {
    let mut pattern = text.replace('[', "[[]");
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    // Matching backtracks at each star.
    let pattern = Pattern::new(&pattern).ok().filter(|_| pattern.matches('*').count() <= 8);
    pattern.ok_or_else(|| format!("`{}` is no pattern of names with at most 8 stars", excerpt(text.as_bytes())))
}

impl FormatJson {
    pub fn parse(arguments: &[String], is_nested: bool, depth: usize) -> Result<Self, String> {
        let mut json = Self { is_nested, ..Self::default() };
        let (mut scopes, mut renamed) = (Vec::new(), "*");
        let mut arguments = arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            let (option, mut attached) = match argument.split_once('=') {
                Some((option, value)) if argument.starts_with("--") => (option, Some(value)),
                _ if argument.starts_with('-') => (argument, None),
                Some(_) => ("--pair", Some(argument)),
                None => ("--key", Some(argument)),
            };
            let mut value = || attached.take().or_else(|| arguments.next()).ok_or(format!("`{option}` needs a value"));
            let count = |value: &str| value.parse().map_err(|_| format!("`{option}` needs a number"));
            let mut renaming = None;
            match option {
                "--scope" | "-s" => scopes.extend(value()?.split(',').map(|scope| scope.replace('_', "-"))),
                "--key" | "-k" | "--exclude" | "-x" => {
                    let (names, is_taken) = (value()?, matches!(option, "--key" | "-k"));
                    renamed = if is_taken { names } else { renamed };
                    for name in names.split(',') {
                        json.choices.push((glob(name)?, is_taken));
                    }
                }
                "--pair" | "-p" => json.add_pair(value()?, depth)?,
                "--rekey" | "-r" => renamed = value()?,
                "--shift" | "-S" => renaming = Some(Renaming::Shift(count(value()?)?)),
                "--shift-levels" => renaming = Some(Renaming::ShiftLevels(count(value()?)?)),
                "--add-prefix" | "-A" => renaming = Some(Renaming::Prefix(value()?.to_owned())),
                "--replace-prefix" | "--replace" | "-R" => {
                    let (old, new) = value()?.split_once('=').ok_or("`--replace-prefix` needs `old=new`")?;
                    renaming = Some(Renaming::Replace(old.to_owned(), new.to_owned()));
                }
                "--lower" => renaming = Some(Renaming::Lower),
                "--upper" => renaming = Some(Renaming::Upper),
                "--leave-initial-dot" => json.keeps_initial_dot = true,
                "--omit-empty-values" => json.omits_empty = true,
                "--cast" | "--no-cast" | "--auto-cast" => json.is_typed = Some(option != "--cast"),
                _ => return Err(format!("`format-json` has no option `{}` here", excerpt(option.as_bytes()))),
            }
            if let Some(renaming) = renaming {
                json.renamings.push((glob(renamed)?, renaming));
            }
        }
        json.choose(&scopes)?;
        Ok(json)
    }

    fn add_pair(&mut self, pair: &str, depth: usize) -> Result<(), String> {
        let (name, value) = pair.split_once('=').ok_or("`--pair` needs `name=value`")?;
        let is_word = |hint: &str| !hint.is_empty() && hint.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let hinted = value.strip_suffix(')').and_then(|value| value.split_once('(')).filter(|(hint, _)| is_word(hint));
        let (value, kind) = match hinted {
            Some((hint, value)) => {
                let kind = TYPES
                    .iter()
                    .find(|(known, _)| *known == hint)
                    .ok_or(format!("the type `{hint}()` is not available"))?;
                let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
                (unquoted.unwrap_or(value), Some(kind.1))
            }
            None => (value, None),
        };
        self.pairs.push((name.to_owned(), Template::parse(value, depth)?, kind));
        Ok(())
    }

    fn is_chosen(&self, name: &str, is_in_scope: bool) -> bool {
        self.choices.iter().rfind(|(pattern, _)| pattern.matches(name)).map_or(is_in_scope, |&(_, is_taken)| is_taken)
    }

    fn choose(&mut self, scopes: &[String]) -> Result<(), String> {
        let (mut listed, mut has_plain, mut has_dotted) = (Vec::new(), false, false);
        for scope in scopes {
            match scope.as_str() {
                "rfc3164" | "core" | "base" => listed.extend(BSD),
                "rfc5424" | "syslog-proto" => listed.extend(BSD.iter().chain(&["MSGID"])),
                "selected-macros" => listed.extend(BSD.iter().chain(&["TAGS", "SOURCEIP", "SEQNUM"])),
                "nv-pairs" => has_plain = true,
                "dot-nv-pairs" => has_dotted = true,
                "all-nv-pairs" => (has_plain, has_dotted) = (true, true),
                "none" => (listed, has_plain, has_dotted, self.has_data) = (Vec::new(), false, false, false),
                "sdata" => {}
                other => return Err(format!("`--scope {}` is not available", excerpt(other.as_bytes()))),
            }
            self.has_data |= has_dotted || matches!(scope.as_str(), "rfc5424" | "syslog-proto" | "sdata");
        }
        for (name, stored) in PAIRS {
            let is_whole = self.is_chosen(name, if name.starts_with('.') { has_dotted } else { has_plain });
            if is_whole || self.is_chosen(name, listed.contains(&name)) {
                self.macros.push((name.to_owned(), stored, is_whole));
            }
        }
        let derived: Vec<_> =
            macros::derived().filter(|(name, _)| self.is_chosen(name, listed.contains(&name.as_str()))).collect();
        self.macros.extend(derived.into_iter().map(|(name, derived)| (name, derived, false)));
        Ok(())
    }

    fn rename(&self, name: &str) -> String {
        let mut name = name.to_owned();
        // The renamings of one `--rekey` share its verdict on the name that the first of them saw.
        for group in self.renamings.chunk_by(|(one, _), (next, _)| one == next).filter(|group| !group.is_empty()) {
            if !group[0].0.matches(&name) {
                continue;
            }
            for (_, renaming) in group {
                name = match renaming {
                    Renaming::Shift(count) => name.chars().skip(*count).collect(),
                    Renaming::ShiftLevels(count) => {
                        name.splitn(count.saturating_add(1), '.').nth(*count).unwrap_or(&name).to_owned()
                    }
                    Renaming::Prefix(prefix) => format!("{prefix}{name}"),
                    Renaming::Replace(old, new) => {
                        name.strip_prefix(old).map_or(name.clone(), |rest| format!("{new}{rest}"))
                    }
                    Renaming::Lower => name.to_lowercase(),
                    Renaming::Upper => name.to_uppercase(),
                };
            }
        }
        match name.strip_prefix('.').filter(|_| !self.keeps_initial_dot) {
            Some(rest) => format!("_{rest}"),
            None => name,
        }
    }

    fn values(&self, message: &Message<'_>, style: &Style) -> Result<BTreeMap<String, (Vec<u8>, Type)>, String> {
        let is_typed = self.is_typed.unwrap_or(!message.reception.has(MessageFlag::Untyped));
        let type_of = |found: Option<&Macro>| match found.filter(|_| is_typed) {
            Some(found) if found.is_number() => Type::Integer,
            Some(Macro::Tags) => Type::List,
            Some(Macro::Sent(field) | Macro::Received(field))
                if *field == Field::Stamp(Some(offtake_model::StampFormat::Unix)) =>
            {
                Type::Literal
            }
            _ => Type::Text,
        };
        let (mut values, mut bytes) = (BTreeMap::new(), 0);
        for (name, found, counts_empty) in &self.macros {
            let mut value = Vec::new();
            if found.write(message, style, &mut value) && (*counts_empty || !value.is_empty()) {
                values.insert(self.rename(name), (value, type_of(Some(found))));
            }
        }
        for parameter in &message.data {
            let name = Some(parameter.whole_name()).filter(|name| self.is_chosen(name, self.has_data));
            values.extend(name.map(|name| (self.rename(&name), (parameter.value.to_vec(), Type::Text))));
        }
        for (name, template, kind) in &self.pairs {
            let mut value = Vec::new();
            template.render(message, style, &mut value)?;
            bytes += value.len();
            check_size(bytes, message)?;
            let kind = kind.unwrap_or(type_of(template.only_macro().filter(|_| !value.is_empty())));
            values.insert(self.rename(name), (value, kind));
        }
        values.retain(|_, (value, _)| !(self.omits_empty && value.is_empty()));
        Ok(values)
    }

    /// Names come in descending order, as syslog-ng has them.
    pub fn render(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Result<(), String> {
        let values = self.values(message, style)?;
        let mut open: Vec<&str> = Vec::new();
        out.push(b'{');
        for (name, (value, kind)) in values.iter().rev() {
            let levels = if self.is_nested { levels(name) } else { vec![name.as_str()] };
            let shared = open.iter().zip(&levels[..levels.len() - 1]).take_while(|(one, other)| one == other).count();
            out.extend(open.drain(shared..).map(|_| b'}'));
            out.extend((out.last() != Some(&b'{')).then_some(b','));
            for (depth, level) in levels.iter().enumerate().skip(shared) {
                push_string(level.as_bytes(), out);
                out.push(b':');
                if depth + 1 < levels.len() {
                    out.push(b'{');
                    open.push(level);
                }
            }
            push_value(value, *kind, out).ok_or_else(|| {
                format!("`{name}` is `{}`, which is not of its type in `format-json`", excerpt(value))
            })?;
        }
        out.extend(std::iter::repeat_n(b'}', open.len() + 1));
        Ok(())
    }
}

/// Split at its dots, but for those of an enterprise number such as `id@32473.1`.
fn levels(name: &str) -> Vec<&str> {
    let (mut levels, mut start, mut is_in_number) = (Vec::new(), 0, false);
    for (at, byte) in name.bytes().enumerate() {
        let goes_on = is_in_number && name.as_bytes().get(at + 1).is_some_and(u8::is_ascii_digit);
        if byte == b'.' && !goes_on && at > 0 {
            levels.push(&name[start..at]);
            start = at + 1;
        }
        is_in_number = byte == b'@' || (is_in_number && (byte.is_ascii_digit() || (byte == b'.' && goes_on)));
    }
    levels.push(&name[start..]);
    levels
}

fn push_value(value: &[u8], kind: Type, out: &mut Vec<u8>) -> Option<()> {
    let text = || str::from_utf8(value).ok();
    match kind {
        Type::Text => push_string(value, out),
        Type::Literal => out.extend_from_slice(value),
        Type::Integer => write!(out, "{}", text()?.parse::<i64>().ok()?).ok()?,
        Type::Float => write!(out, "{}", text()?.parse::<f64>().ok().filter(|number| number.is_finite())?).ok()?,
        Type::Bool => out.extend_from_slice(match value.first()? {
            b't' | b'T' | b'1' => b"true",
            b'f' | b'F' | b'0' => b"false",
            _ => return None,
        }),
        Type::List => {
            for (index, element) in value.split(|&byte| byte == b',').enumerate() {
                out.push(if index == 0 { b'[' } else { b',' });
                push_string(element, out);
            }
            out.push(b']');
        }
    }
    Some(())
}

/// A byte that is not UTF-8 becomes the text `\xNN`.
fn push_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for chunk in text.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            match b"\"\\\x08\x0c\n\r\t".iter().position(|&special| special == byte) {
                Some(index) => out.extend([b'\\', b"\"\\bfnrt"[index]]),
                None if byte < b' ' => drop(write!(out, "\\u{byte:04x}")),
                None => out.push(byte),
            }
        }
        chunk.invalid().iter().for_each(|byte| drop(write!(out, "\\\\x{byte:02x}")));
    }
    out.push(b'"');
}
