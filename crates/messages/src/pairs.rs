//! The arguments of `$(format-json)` and `$(format-welf)`: which names they take, and what they call them.

use std::collections::{BTreeMap, HashSet};

use glob::Pattern;
use offtake_core::text::excerpt;
use offtake_core::{MessageFlag, ValueType};

use crate::clock::Style;
use crate::macros::{self, Macro, PAIRS};
use crate::message::Message;
use crate::readings::Reading;
use crate::template::{Template, check_size};
use crate::value::{push_escaped, word_for};

const BSD: [&str; 7] = ["FACILITY", "PRIORITY", "HOST", "PROGRAM", "PID", "MESSAGE", "DATE"];

type Values = BTreeMap<String, (Vec<u8>, ValueType)>;

enum Renaming {
    Shift(usize),
    ShiftLevels(usize),
    Prefix(String),
    Replace(String, String),
    Lower,
    Upper,
}

#[derive(Default)]
pub struct Pairs {
    /// Each with whether it counts when it is empty.
    macros: Vec<(String, Macro, bool)>,
    pairs: Vec<(String, Template, Option<ValueType>)>,
    has_data: bool,
    /// Whether the scopes take the stored names without a dot in front, and those with one.
    has_plain: bool,
    has_dotted: bool,
    /// Whether to take what each matches. The last match decides.
    choices: Vec<(Pattern, bool)>,
    renamings: Vec<(Pattern, Renaming)>,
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

impl Pairs {
    pub fn parse(arguments: &[String], keeps_initial_dot: bool, depth: usize) -> Result<Self, String> {
        let mut pairs = Self { keeps_initial_dot, ..Self::default() };
        let (mut scopes, mut renamed) = (Vec::new(), "*");
        let mut arguments = arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            let (option, mut attached) = match argument.split_once('=') {
                Some(("", _)) => return Err("a pair has a space before its `=`".into()),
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
                        pairs.choices.push((glob(name)?, is_taken));
                    }
                }
                "--pair" | "-p" => pairs.add_pair(value()?, depth)?,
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
                "--leave-initial-dot" => pairs.keeps_initial_dot = true,
                "--omit-empty-values" => pairs.omits_empty = true,
                "--cast" | "--no-cast" | "--auto-cast" => pairs.is_typed = Some(option != "--cast"),
                _ => return Err(format!("the option `{}` is not available", excerpt(option.as_bytes()))),
            }
            if let Some(renaming) = renaming {
                pairs.renamings.push((glob(renamed)?, renaming));
            }
        }
        pairs.choose(&scopes)?;
        Ok(pairs)
    }

    fn add_pair(&mut self, pair: &str, depth: usize) -> Result<(), String> {
        let (name, value) = pair.split_once('=').ok_or("`--pair` needs `name=value`")?;
        let is_word = |hint: &str| !hint.is_empty() && hint.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let hinted = value.strip_suffix(')').and_then(|value| value.split_once('(')).filter(|(hint, _)| is_word(hint));
        let (value, kind) = match hinted {
            Some((hint, value)) => {
                let kind = word_for(hint).ok_or(format!("the type `{hint}()` is not available"))?;
                let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
                (unquoted.unwrap_or(value), Some(kind))
            }
            None => (value, None),
        };
        self.pairs.push((name.to_owned(), Template::parse(value, depth)?, kind));
        Ok(())
    }

    fn is_chosen(&self, name: &str, is_in_scope: bool) -> bool {
        self.choices.iter().rfind(|(pattern, _)| pattern.matches(name)).map_or(is_in_scope, |&(_, is_taken)| is_taken)
    }

    fn takes_stored(&self, name: &str) -> bool {
        self.is_chosen(name, if name.starts_with('.') { self.has_dotted } else { self.has_plain })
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
        (self.has_plain, self.has_dotted) = (has_plain, has_dotted);
        for (name, stored) in &PAIRS {
            let (is_whole, is_listed) = (self.takes_stored(name), self.is_chosen(name, listed.contains(name)));
            let found = if *stored == Macro::Host && !is_listed { Macro::FullHost } else { stored.clone() };
            if is_whole || is_listed {
                self.macros.push(((*name).to_owned(), found, is_whole));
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

    pub fn values(&self, message: &Message<'_>, style: &Style) -> Result<Values, String> {
        let is_typed = self.is_typed.unwrap_or(!message.reception.has(MessageFlag::Untyped));
        let typed = |kind| if is_typed { kind } else { ValueType::Text };
        let (mut values, mut bytes) = (self.edited(message, typed), 0);
        for (name, found, counts_empty) in &self.macros {
            let mut value = Vec::new();
            if let Some(kind) = found.write(message, style, &mut value).filter(|_| *counts_empty || !value.is_empty()) {
                values.insert(self.rename(name), (value, typed(kind)));
            }
        }
        for parameter in &message.data {
            let name = Some(parameter.whole_name()).filter(|name| self.is_chosen(name, self.has_data));
            values.extend(name.map(|name| (self.rename(&name), (parameter.value.to_vec(), ValueType::Text))));
        }
        for (name, template, cast) in &self.pairs {
            let mut value = Vec::new();
            let kind = template.render(message, style, &mut value)?;
            bytes += value.len();
            check_size(bytes, message)?;
            values.insert(self.rename(name), (value, cast.unwrap_or(typed(kind))));
        }
        values.retain(|_, (value, _)| !(self.omits_empty && value.is_empty()));
        Ok(values)
    }

    /// The values that only edits have set.
    fn edited(&self, message: &Message<'_>, typed: impl Fn(ValueType) -> ValueType) -> Values {
        let mut values = Values::new();
        if message.edits.is_empty() {
            return values;
        }
        let mut seen: HashSet<&str> = PAIRS.iter().map(|(name, _)| *name).collect();
        for change in message.edits.iter().rev().filter(|change| seen.insert(&change.name)) {
            if let Some((value, kind)) = change.value.as_ref().filter(|_| self.takes_stored(&change.name)) {
                values.insert(self.rename(&change.name), (value.clone(), typed(*kind)));
            }
        }
        values
    }

    /// `name=value`, in ascending order but for `id`, which WELF has first.
    pub fn render_welf(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Result<(), String> {
        let mut values = self.values(message, style)?;
        for (index, (name, (value, _))) in values.remove_entry("id").into_iter().chain(values).enumerate() {
            out.extend((index > 0).then_some(b' '));
            out.extend(name.bytes().chain([b'=']));
            push_escaped(&value, value.contains(&b' ').then_some(b'"'), out);
        }
        Ok(())
    }

    pub fn note_readings(&self, readings: &mut Vec<Reading>) {
        readings.extend(self.macros.iter().flat_map(|(name, found, _)| Reading::of_chosen(name, found)));
        self.pairs.iter().for_each(|(_, template, _)| template.note_readings(readings));
        readings.extend((self.has_plain || self.takes_stored("1")).then_some(Reading::Groups));
    }

    /// Whether the flag `exact-types` can change the JSON.
    pub fn has_exact_types(&self) -> bool {
        let mut uncast = self.pairs.iter().filter(|(.., cast)| cast.is_none());
        self.is_typed != Some(false)
            && (uncast.any(|(_, template, _)| template.has_exact_type(self.omits_empty))
                || self.macros.iter().any(|(_, found, _)| found.is_unix_time()))
    }
}
