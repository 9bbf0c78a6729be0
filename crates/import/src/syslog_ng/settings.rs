//! A driver's `name(value)` options, read against its table. The last of a name counts.

use super::syntax::{Form, Node};
use super::templates::whole_number;
use crate::document::Placed;
use crate::options::Table;
use crate::report::{Place, Report};

#[derive(Clone)]
pub struct Settings<'a> {
    pub report: &'a Report,
    /// Where the driver is.
    pub at: Place,
    /// Those that are honoured.
    calls: Vec<&'a Node>,
    /// How many at their start are global.
    inherited: usize,
}

impl<'a> Settings<'a> {
    pub fn read(nodes: impl IntoIterator<Item = &'a Node>, table: &Table, at: Place, report: &'a Report) -> Self {
        let is_honoured = |node: &&Node| match &node.form {
            Form::Call(name, _) => table.admits(report, name, node.at),
            _ => report
                .fault(node.at, format!("this is no option of {}", table.title), "write it like `name(value)`")
                .unwrap_or(false),
        };
        Self { report, at, calls: nodes.into_iter().filter(is_honoured).collect(), inherited: 0 }
    }

    /// With the global options for what it leaves out.
    pub fn over(mut self, global: &Self) -> Self {
        self.calls.splice(0..0, global.calls.iter().copied());
        Self { inherited: global.calls.len(), ..self }
    }

    /// As [`Self::last`], but never a global option.
    pub fn own(&self, name: &str) -> Option<&'a Node> {
        self.calls[self.inherited..].iter().copied().rfind(|call| call.keyword() == name)
    }

    /// `names` are spellings, with spaces between them.
    pub fn all(&self, names: &str) -> impl DoubleEndedIterator<Item = &'a Node> {
        self.calls.iter().copied().filter(move |call| names.split(' ').any(|name| name == call.keyword()))
    }

    pub fn last(&self, names: &str) -> Option<&'a Node> {
        self.all(names).next_back()
    }

    pub fn require(&self, name: &str) -> Option<&'a Node> {
        self.last(name).or_else(|| self.report.fault(self.at, format!("this driver has no `{name}()`"), "add it"))
    }

    pub fn value_of(&self, call: &Node) -> Option<Placed<String>> {
        let only = if let [only] = call.arguments() { only.value() } else { None };
        only.or_else(|| {
            self.report.fault(call.at, format!("`{}()` needs one value", call.keyword()), "put it in quotes")
        })
    }

    pub fn text(&self, names: &str) -> Option<Placed<String>> {
        self.value_of(self.last(names)?)
    }

    pub fn parsed<T>(&self, names: &str, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Placed<T>> {
        let (Placed(text, at), name) = (self.text(names)?, self.last(names)?.keyword());
        let value = parse(&text.to_lowercase())
            .or_else(|| self.report.fault(at, format!("`{name}()` cannot take this"), format!("give it {wanted}")));
        Some(Placed(value?, at))
    }

    pub fn word(&self, names: &str, words: &[&'static str]) -> Option<Placed<&'static str>> {
        self.parsed(names, &words.join(" or "), |text| words.iter().copied().find(|word| *word == text))
    }

    pub fn number(&self, names: &str) -> Option<Placed<u64>> {
        self.parsed(names, "a whole number", |text| text.parse().ok().or_else(|| whole_number(text)?.try_into().ok()))
    }

    pub fn flag(&self, names: &str) -> Option<bool> {
        let flag = self.parsed(names, "yes or no", |text| match text {
            "yes" | "on" | "true" => Some(true),
            "no" | "off" | "false" => Some(false),
            _ => text.parse::<i64>().ok().map(|number| number != 0),
        });
        Some(flag?.0)
    }

    /// Refuses those of these options that are switched on.
    pub fn refuse_if_on(&self, names: &str, alternative: &str) {
        for (name, call) in names.split(' ').filter_map(|name| Some((name, self.last(name)?))) {
            if self.flag(name) == Some(true) {
                self.report.error(call.at, format!("`{name}(yes)` is not supported"), alternative);
            }
        }
    }

    /// The values of all the calls of this name.
    pub fn words(&self, name: &str) -> Vec<Placed<String>> {
        let word = |node: &Node| {
            node.value().or_else(|| self.report.fault(node.at, format!("`{name}()` takes words"), "check the brackets"))
        };
        self.all(name).flat_map(Node::arguments).filter_map(word).collect()
    }

    /// Those of `flags()` that `table` honours.
    pub fn flags(&self, table: &Table) -> Vec<String> {
        let flags = self.words("flags").into_iter().filter(|Placed(flag, at)| table.admits(self.report, flag, *at));
        flags.map(|flag| super::plain(&flag.0)).collect()
    }

    /// `"k" => v`, `k(v)` or `"k" v`.
    pub fn pairs(&self, call: &Node) -> Vec<(Placed<String>, Placed<String>)> {
        let (mut pairs, mut nodes) = (Vec::new(), call.arguments().iter());
        while let Some(key) = nodes.next() {
            let mut value = || {
                let next = nodes.find(|node| !matches!(node.form, Form::Arrow))?;
                if let [only] = next.arguments() {
                    matches!(next.form, Form::Brackets(_)).then(|| only.value())?
                } else {
                    next.value()
                }
            };
            let pair = match &key.form {
                Form::Call(name, _) => self.value_of(key).map(|value| (Placed(name.clone(), key.at), value)),
                _ => key.value().zip(value()),
            };
            pairs.extend(pair.or_else(|| {
                self.report.fault(
                    key.at,
                    format!("`{}()` takes pairs", call.keyword()),
                    "write each like `\"name\" => \"value\"`",
                )
            }));
        }
        pairs
    }
}
