//! syslog-ng's `value-pairs()`, the options that `$(format-json)` and `$(format-welf)` share: which
//! of a message's values they take, and what they call them.

use std::collections::{BTreeMap, HashSet};

use glob::Pattern;
use offtake_core::{MessageFlag, ValueType};

use crate::clock::TimeFormatter;
use crate::error::TemplateError;
use crate::macros::{self, Macro, STORED, parameter_name};
use crate::message::LogMessage;
use crate::value::TypedValue;

const RFC3164_MACROS: [&str; 7] = [
    "FACILITY", "PRIORITY", "HOST", "PROGRAM", "PID", "MESSAGE", "DATE",
];
/// Matching backtracks at each star.
const MAX_GLOB_STARS: usize = 8;

/// By the names that the output gives them.
pub type PairValues = BTreeMap<String, TypedValue>;

#[derive(Default)]
pub struct PairSelection {
    pub macros: Vec<SelectedMacro>,
    pub scopes: PairScopes,
    /// The last that matches a name decides, and overrides the scopes.
    name_rules: Vec<NameRule>,
    rename_rules: Vec<RenameRule>,
    pub keeps_initial_dot: bool,
    pub omits_empty: bool,
    pub typing: PairTyping,
}

pub struct SelectedMacro {
    pub name: String,
    pub source: Macro,
    keeps_empty: bool,
}

/// What the `--scope` options take together.
#[derive(Default)]
pub struct PairScopes {
    listed_macros: Vec<&'static str>,
    has_structured_data: bool,
    /// The stored names without a dot in front.
    pub has_plain_names: bool,
    has_dotted_names: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum PairTyping {
    /// By the pipeline's flag `untyped`.
    #[default]
    Inherited,
    Typed,
    AllText,
}

/// A pattern of `--key` or `--exclude`.
struct NameRule {
    pattern: Pattern,
    is_included: bool,
}

struct RenameRule {
    pattern: Pattern,
    renaming: Renaming,
}

enum Renaming {
    Shift(usize),
    ShiftLevels(usize),
    Prefix(String),
    ReplacePrefix { old: String, new: String },
    Lower,
    Upper,
}

fn glob(text: &str) -> Result<Pattern, TemplateError> {
    let mut escaped = text.replace('[', "[[]");
    while escaped.contains("**") {
        escaped = escaped.replace("**", "*");
    }
    match Pattern::new(&escaped) {
        Ok(pattern) if escaped.matches('*').count() <= MAX_GLOB_STARS => Ok(pattern),
        _ => Err(TemplateError::InvalidGlob {
            pattern: text.to_owned(),
            max_stars: MAX_GLOB_STARS,
        }),
    }
}

/// The option that an argument stands for, and the value that it holds itself.
fn split_option(argument: &str) -> Result<(&str, Option<&str>), TemplateError> {
    Ok(match argument.split_once('=') {
        Some(("", _)) => return Err(TemplateError::MissingPairName),
        Some((option, value)) if argument.starts_with("--") => (option, Some(value)),
        _ if argument.starts_with('-') => (argument, None),
        Some(_) => ("--pair", Some(argument)),
        None => ("--key", Some(argument)),
    })
}

impl Renaming {
    /// `take_value` is called only for an option that has one.
    fn parse<'a>(
        option: &str,
        take_value: impl FnOnce() -> Result<&'a str, TemplateError>,
    ) -> Result<Self, TemplateError> {
        let count = |value: &str| {
            value
                .parse()
                .map_err(|_| TemplateError::option_needs(option, "a number"))
        };
        Ok(match option {
            "--shift" | "-S" => Self::Shift(count(take_value()?)?),
            "--shift-levels" => Self::ShiftLevels(count(take_value()?)?),
            "--add-prefix" | "-A" => Self::Prefix(take_value()?.to_owned()),
            "--replace-prefix" | "--replace" | "-R" => match take_value()?.split_once('=') {
                Some((old, new)) => Self::ReplacePrefix {
                    old: old.to_owned(),
                    new: new.to_owned(),
                },
                None => return Err(TemplateError::option_needs("--replace-prefix", "`old=new`")),
            },
            "--lower" => Self::Lower,
            "--upper" => Self::Upper,
            _ => {
                return Err(TemplateError::UnknownOption {
                    option: option.to_owned(),
                });
            }
        })
    }

    fn apply(&self, name: String) -> String {
        match self {
            Self::Shift(count) => name.chars().skip(*count).collect(),
            Self::ShiftLevels(count) => name
                .splitn(count.saturating_add(1), '.')
                .nth(*count)
                .unwrap_or(&name)
                .to_owned(),
            Self::Prefix(prefix) => format!("{prefix}{name}"),
            Self::ReplacePrefix { old, new } => match name.strip_prefix(old) {
                Some(rest) => format!("{new}{rest}"),
                None => name,
            },
            Self::Lower => name.to_lowercase(),
            Self::Upper => name.to_uppercase(),
        }
    }
}

impl PairScopes {
    fn add(&mut self, scope: &str) -> Result<(), TemplateError> {
        match scope {
            "rfc3164" | "core" | "base" => self.listed_macros.extend(RFC3164_MACROS),
            "rfc5424" | "syslog-proto" => {
                self.listed_macros
                    .extend(RFC3164_MACROS.iter().chain(&["MSGID"]));
                self.has_structured_data = true;
            }
            "selected-macros" => self
                .listed_macros
                .extend(RFC3164_MACROS.iter().chain(&["TAGS", "SOURCEIP", "SEQNUM"])),
            "nv-pairs" => self.has_plain_names = true,
            "dot-nv-pairs" => {
                self.has_dotted_names = true;
                self.has_structured_data = true;
            }
            "all-nv-pairs" => {
                self.add("nv-pairs")?;
                self.add("dot-nv-pairs")?;
            }
            "sdata" => self.has_structured_data = true,
            "none" => *self = Self::default(),
            _ => {
                return Err(TemplateError::UnknownScope {
                    scope: scope.to_owned(),
                });
            }
        }
        Ok(())
    }
}

impl PairSelection {
    /// `add_pair` is given each `name=template`, which is not a matter of selection.
    pub fn parse(
        arguments: &[String],
        mut add_pair: impl FnMut(&str) -> Result<(), TemplateError>,
    ) -> Result<Self, TemplateError> {
        let mut selection = Self::default();
        let mut scopes = Vec::new();
        // A renaming applies to the names of the last `--key` or `--rekey`.
        let mut renamed = "*";
        let mut arguments = arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            let (option, attached) = split_option(argument)?;
            let mut take_value = || {
                attached
                    .or_else(|| arguments.next())
                    .ok_or_else(|| TemplateError::option_needs(option, "a value"))
            };
            match option {
                "--scope" | "-s" => scopes.extend(
                    take_value()?
                        .split(',')
                        .map(|scope| scope.replace('_', "-")),
                ),
                "--key" | "-k" | "--exclude" | "-x" => {
                    let names = take_value()?;
                    let is_included = matches!(option, "--key" | "-k");
                    if is_included {
                        renamed = names;
                    }
                    for name in names.split(',') {
                        selection.name_rules.push(NameRule {
                            pattern: glob(name)?,
                            is_included,
                        });
                    }
                }
                "--pair" | "-p" => add_pair(take_value()?)?,
                "--rekey" | "-r" => renamed = take_value()?,
                "--leave-initial-dot" => selection.keeps_initial_dot = true,
                "--omit-empty-values" => selection.omits_empty = true,
                "--cast" => selection.typing = PairTyping::AllText,
                "--no-cast" | "--auto-cast" => selection.typing = PairTyping::Typed,
                _ => {
                    let renaming = Renaming::parse(option, take_value)?;
                    selection.rename_rules.push(RenameRule {
                        pattern: glob(renamed)?,
                        renaming,
                    });
                }
            }
        }
        for scope in scopes {
            selection.scopes.add(&scope)?;
        }
        selection.select_macros();
        Ok(selection)
    }

    fn is_selected(&self, name: &str, is_in_scope: bool) -> bool {
        self.name_rules
            .iter()
            .rfind(|rule| rule.pattern.matches(name))
            .map_or(is_in_scope, |rule| rule.is_included)
    }

    pub fn selects_stored(&self, name: &str) -> bool {
        let scopes = &self.scopes;
        self.is_selected(
            name,
            if name.starts_with('.') {
                scopes.has_dotted_names
            } else {
                scopes.has_plain_names
            },
        )
    }

    fn selects_macro(&self, name: &str) -> bool {
        self.is_selected(name, self.scopes.listed_macros.contains(&name))
    }

    fn select_macros(&mut self) {
        for (name, stored) in &STORED {
            let as_stored = self.selects_stored(name);
            let as_macro = self.selects_macro(name);
            if as_stored || as_macro {
                let source = if *stored == Macro::Host && !as_macro {
                    Macro::FullHost
                } else {
                    stored.clone()
                };
                self.macros.push(SelectedMacro {
                    name: (*name).to_owned(),
                    source,
                    keeps_empty: as_stored,
                });
            }
        }
        for (name, source) in macros::derived() {
            if self.selects_macro(&name) {
                self.macros.push(SelectedMacro {
                    name,
                    source,
                    keeps_empty: false,
                });
            }
        }
    }

    /// The name that the output gives a value.
    pub fn rename(&self, name: &str) -> String {
        let mut name = name.to_owned();
        // The renamings of one `--rekey` all apply if it matches the name that the first of them
        // sees.
        for group in self
            .rename_rules
            .chunk_by(|one, next| one.pattern == next.pattern)
        {
            if group[0].pattern.matches(&name) {
                for rule in group {
                    name = rule.renaming.apply(name);
                }
            }
        }
        match name.strip_prefix('.') {
            Some(rest) if !self.keeps_initial_dot => format!("_{rest}"),
            _ => name,
        }
    }

    /// The type that the output gives a value of the type `kind`.
    pub fn output_type(&self, kind: ValueType, message: &LogMessage<'_>) -> ValueType {
        match self.typing {
            PairTyping::Inherited if message.context.has(MessageFlag::Untyped) => ValueType::Text,
            PairTyping::Inherited | PairTyping::Typed => kind,
            PairTyping::AllText => ValueType::Text,
        }
    }

    pub fn values(&self, message: &LogMessage<'_>, times: &TimeFormatter) -> PairValues {
        let mut values = self.edited_values(message);
        for selected in &self.macros {
            let mut bytes = Vec::new();
            let Some(kind) = selected.source.write(message, times, &mut bytes) else {
                continue;
            };
            if selected.keeps_empty || !bytes.is_empty() {
                values.insert(
                    self.rename(&selected.name),
                    TypedValue {
                        bytes,
                        kind: self.output_type(kind, message),
                    },
                );
            }
        }
        for parameter in &message.data {
            let name = parameter_name(parameter);
            if self.is_selected(&name, self.scopes.has_structured_data) {
                values.insert(
                    self.rename(&name),
                    TypedValue::text(parameter.value.to_vec()),
                );
            }
        }
        values
    }

    /// The values that only edits have set.
    fn edited_values(&self, message: &LogMessage<'_>) -> PairValues {
        let mut values = PairValues::new();
        if message.edits.is_empty() {
            return values;
        }
        let mut seen: HashSet<&str> = STORED.iter().map(|(name, _)| *name).collect();
        for edit in message.edits.iter().rev() {
            let is_latest = seen.insert(&edit.name);
            let Some(value) = &edit.value else { continue };
            if is_latest && self.selects_stored(&edit.name) {
                let kind = self.output_type(value.kind, message);
                values.insert(
                    self.rename(&edit.name),
                    TypedValue {
                        bytes: value.bytes.clone(),
                        kind,
                    },
                );
            }
        }
        values
    }
}
