//! The settings of a connector or a worker, by key. Each that nothing has asked for is reported.

use std::cell::Cell;
use std::collections::BTreeMap;

use offtake_core::text::excerpt;

use super::providers::{ProviderError, Providers};
use crate::context::ImportContext;
use crate::document::DocumentValue;
use crate::options::{OptionRow, OptionTable, Support};
use crate::reporter::Reporter;
use crate::span::{Span, Spanned};

pub type Settings = BTreeMap<String, Setting>;

pub struct Setting {
    pub value: String,
    untrimmed: String,
    pub key_span: Span,
    span: Span,
    is_read: Cell<bool>,
}

impl Setting {
    /// Connect trims every value.
    pub fn new(value: &str, key_span: Span, span: Span) -> Self {
        Self {
            value: value.trim_matches(|c| c <= ' ').to_owned(),
            untrimmed: value.to_owned(),
            key_span,
            span,
            is_read: Cell::new(false),
        }
    }
}

/// The settings whose keys start with a prefix, by the rest of their keys.
#[derive(Clone)]
pub struct Keys<'a> {
    settings: &'a Settings,
    prefix: String,
    providers: &'a Providers<'a>,
    pub reporter: &'a Reporter,
    /// Where one that is missing is reported.
    pub span: Span,
}

pub fn shown(text: &str) -> String {
    format!("`{}`", excerpt(text.as_bytes()))
}

/// Splits at commas, as Connect does.
pub fn list(text: &str) -> Vec<String> {
    let elements = text.split(',').map(str::trim).filter(|it| !it.is_empty());
    elements.map(str::to_owned).collect()
}

impl<'a> Keys<'a> {
    pub fn new(
        settings: &'a Settings,
        providers: &'a Providers<'a>,
        reporter: &'a Reporter,
    ) -> Self {
        let class = settings.get("connector.class");
        Self {
            settings,
            prefix: String::new(),
            providers,
            reporter,
            span: class.map(|class| class.key_span).unwrap_or_default(),
        }
    }

    pub fn context(&self) -> &'a ImportContext<'a> {
        self.providers.context
    }

    /// Those below `name` and a dot.
    pub fn under(&self, name: &str) -> Self {
        let mut keys = Self {
            prefix: format!("{}{name}.", self.prefix),
            ..self.clone()
        };
        let first = keys.all().next();
        keys.span = first.map_or(self.span, |(_, setting)| setting.key_span);
        keys
    }

    fn all(&self) -> impl Iterator<Item = (&'a str, &'a Setting)> {
        let from_prefix = self.settings.range(self.prefix.clone()..);
        from_prefix.map_while(|(key, setting)| Some((key.strip_prefix(&self.prefix)?, setting)))
    }

    pub fn names(&self) -> Vec<&'a str> {
        self.all().map(|(name, _)| name).collect()
    }

    /// The whole key, as a message shows it.
    pub fn shown(&self, name: &str) -> String {
        shown(&format!("{}{name}", self.prefix))
    }

    fn get(&self, name: &str) -> Option<&'a Setting> {
        let setting = self.settings.get(&format!("{}{name}", self.prefix))?;
        setting.is_read.set(true);
        Some(setting)
    }

    /// Whether it is set, and not to nothing.
    pub fn has(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|setting| !setting.value.is_empty())
    }

    /// The first of a setting's `names` that is set, or else the first.
    pub fn either<'n>(&self, names: [&'n str; 2]) -> &'n str {
        match names.map(|name| self.has(name)) {
            [false, true] => names[1],
            _ => names[0],
        }
    }

    /// Reports that the setting `name` is at fault. `why` follows its key.
    pub fn fail<T>(&self, name: &str, why: &str, remedy: &str) -> Option<T> {
        let message = format!("{} {why}", self.shown(name));
        self.reporter.fail(self.span_of(name), message, remedy)
    }

    pub fn warn(&self, name: &str, why: &str, remedy: &str) {
        let message = format!("{} {why}", self.shown(name));
        self.reporter.warn(self.span_of(name), message, remedy);
    }

    pub fn span_of(&self, name: &str) -> Span {
        self.get(name).map_or(self.span, |setting| setting.key_span)
    }

    fn through_providers(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Result<String, ProviderError>,
    ) -> Option<Spanned<String>> {
        let setting = self.get(name)?;
        match read(&setting.value) {
            Ok(text) => Some(Spanned::new(text, setting.span)),
            Err((why, remedy)) => self.fail(name, &why, &remedy),
        }
    }

    /// As [`Self::text`], but it may be empty.
    pub fn any_text(&self, name: &str) -> Option<Spanned<String>> {
        self.through_providers(name, |value| self.providers.resolve(value))
    }

    /// With its references filled in. `None` if it is absent or empty.
    pub fn text(&self, name: &str) -> Option<Spanned<String>> {
        self.any_text(name).filter(|text| !text.value.is_empty())
    }

    /// For the few that a connector reads as they were typed.
    pub fn untrimmed(&self, name: &str) -> Option<&'a str> {
        Some(&self.get(name)?.untrimmed)
    }

    pub fn text_or(&self, name: &str, default: &str) -> String {
        self.text(name)
            .map_or(default.to_owned(), |text| text.value)
    }

    pub fn require(&self, name: &str, remedy: &str) -> Option<Spanned<String>> {
        match self.has(name) {
            true => self.any_text(name),
            false => self.fail(name, "is missing", remedy),
        }
    }

    /// As the pipeline file writes it, with its references kept. It may be empty.
    pub fn written(&self, name: &str) -> Option<Spanned<String>> {
        self.through_providers(name, |value| self.providers.translate(value))
    }

    /// For a value that goes into the pipeline file as it is. `None` if it is absent or empty.
    pub fn passed(&self, name: &str) -> Option<Spanned<DocumentValue>> {
        let written = self.written(name).filter(|text| !text.value.is_empty())?;
        Some(written.map(DocumentValue::with_references))
    }

    /// Both halves of a secret such as `user:password`.
    pub fn passed_pair(&self, name: &str) -> Option<[DocumentValue; 2]> {
        let mut written = self
            .written(name)
            .filter(|text| !text.value.is_empty())?
            .value;
        let colon = |text: &str| {
            let is_in_reference = |at: usize| text[..at].rfind("${") > text[..at].rfind('}');
            text.match_indices(':')
                .map(|(at, _)| at)
                .find(|&at| !is_in_reference(at))
        };
        if colon(&written).is_none() {
            written = self.text(name)?.value.replace("${", "$${");
            self.warn(
                name,
                "refers to both of its halves at once, so its value stands in the pipeline file",
                "refer to each on its own, as in `${env:USER}:${env:PASSWORD}`",
            );
        }
        let Some(at) = colon(&written) else {
            return self.fail(name, "has no colon", "write it as `NAME:SECRET`");
        };
        Some(
            [&written[..at], &written[at + 1..]]
                .map(|half| DocumentValue::with_references(half.into())),
        )
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        list(&self.text_or(name, ""))
    }

    /// In any case. The first of `words` is the default, and the result after an error.
    pub fn word<T: Copy>(&self, name: &str, words: &[(&str, T)]) -> T {
        let text = self.text_or(name, words[0].0);
        let found = words
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(&text));
        let found = found.or_else(|| {
            let known: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            let why = format!("is {}, which is not supported", shown(&text));
            self.fail(
                name,
                &why,
                &format!("here Offtake takes {}", known.join(", ")),
            )
        });
        found.unwrap_or(&words[0]).1
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        let mut words = [("false", false), ("true", true)];
        words.rotate_left(usize::from(default));
        self.word(name, &words)
    }

    /// `None` also for one that is not above zero, which turns a setting off.
    pub fn number(&self, name: &str) -> Option<u64> {
        match self.text(name)?.value.parse::<i64>() {
            Ok(number) => u64::try_from(number).ok().filter(|&number| number > 0),
            Err(_) => self.fail(name, "is no whole number", "write it in digits"),
        }
    }

    /// A class's name without its package.
    pub fn class(&self, name: &str) -> Option<String> {
        Some(self.text(name)?.value.rsplit('.').next()?.to_owned())
    }

    /// For those that an error has covered already, or that Connect does not read either.
    pub fn pass_over(&self) {
        self.all()
            .for_each(|(_, setting)| setting.is_read.set(true));
    }

    /// Holds each that has not been read against `table`.
    pub fn check_rest(&self, table: &OptionTable) {
        let mut ignored: Vec<(&OptionRow, Vec<&str>)> = Vec::new();
        for (name, setting) in self.all().filter(|(_, it)| !it.is_read.replace(true)) {
            let Some((row, default)) = table.connect_row(name) else {
                let remedy = match table.nearest(name) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => "Connect passes over a key that it does not know, too".into(),
                };
                self.warn(name, "is not known, and has no effect", &remedy);
                continue;
            };
            let is_default =
                setting.value.is_empty() || setting.value.eq_ignore_ascii_case(default);
            match row.support {
                Support::Refused if !is_default => {
                    self.fail::<()>(name, "is not supported", row.note);
                }
                Support::Ignored => {
                    match ignored.iter_mut().find(|(it, _)| it.names == row.names) {
                        Some((_, names)) => names.push(name),
                        None => ignored.push((row, vec![name])),
                    }
                }
                Support::Refused | Support::Honoured => {}
            }
        }
        for (row, names) in ignored {
            let keys: Vec<_> = names.iter().map(|name| self.shown(name)).collect();
            let verb = if keys.len() == 1 { "has" } else { "have" };
            let message = format!("{} {verb} no effect here", keys.join(", "));
            self.reporter
                .warn(self.span_of(names[0]), message, row.note);
        }
    }
}

impl OptionTable {
    /// A row names a key exactly, or else by a start that ends in `*`. With the row comes the value
    /// after the name's `=`, under which the key does nothing.
    fn connect_row(&self, key: &str) -> Option<(&'static OptionRow, &'static str)> {
        let names = self
            .all_rows()
            .flat_map(|row| row.names.split(' ').map(move |it| (row, it)));
        let matches = names.filter_map(|(row, name)| {
            let (name, default) = name.split_once('=').unwrap_or((name, ""));
            let fits = name
                .strip_suffix('*')
                .map_or(name == key, |start| key.starts_with(start));
            fits.then_some(((name == key, name.len()), (row, default)))
        });
        matches
            .max_by_key(|(closeness, _)| *closeness)
            .map(|(_, found)| found)
    }
}
