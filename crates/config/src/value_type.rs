//! The types of keys' values. Each both reads a value and describes itself, so its bounds and words
//! stand in one place.

use std::path::PathBuf;
use std::time::Duration;

use crate::definition::{HasSyntax, Syntax, WordList};
use crate::item::Item;
use crate::units;

/// Reads a value as a `V`. `read` returns `None` only after it has reported an error.
pub trait ValueType<V>: HasSyntax {
    fn read(&self, item: &Item<'_>) -> Option<V>;
}

/// A bare syntax is for a value whose reading depends on other keys. Its owner reads it with
/// `Section::read_with`.
impl ValueType<()> for Syntax {
    fn read(&self, _item: &Item<'_>) -> Option<()> {
        Some(())
    }
}

/// Not blank.
pub const TEXT: Custom<String> = Custom::text("text", |item| item.text());
/// May be empty.
pub const ANY_TEXT: Custom<String> = Custom::text("text", |item| item.any_text());
pub const PATH: Custom<PathBuf> = Custom::text("path", |item| item.path());
pub const FLAG: Custom<bool> = Custom {
    syntax: Syntax::Flag,
    read: flag,
};
pub const DURATION: Custom<Duration> = Custom {
    syntax: Syntax::Duration,
    read: duration,
};
/// A list in which no name comes twice.
pub const NAMES: Custom<Vec<String>> = Custom {
    syntax: Syntax::List(&Syntax::Text("name")),
    read: names,
};

/// A type that a function reads.
pub struct Custom<V> {
    pub syntax: Syntax,
    pub read: fn(&Item<'_>) -> Option<V>,
}

impl<V> Custom<V> {
    /// A single value, which the reference calls `what`.
    pub const fn text(what: &'static str, read: fn(&Item<'_>) -> Option<V>) -> Self {
        Self {
            syntax: Syntax::Text(what),
            read,
        }
    }
}

impl<V> HasSyntax for Custom<V> {
    fn syntax(&'static self) -> Syntax {
        self.syntax
    }
}

impl<V> ValueType<V> for Custom<V> {
    fn read(&self, item: &Item<'_>) -> Option<V> {
        (self.read)(item)
    }
}

/// A whole number. Both bounds are allowed.
pub struct Count {
    pub min: usize,
    pub max: usize,
}

impl HasSyntax for Count {
    fn syntax(&'static self) -> Syntax {
        Syntax::Count {
            min: self.min,
            max: self.max,
        }
    }
}

impl ValueType<usize> for Count {
    fn read(&self, item: &Item<'_>) -> Option<usize> {
        let Self { min, max } = *self;
        item.parsed(
            &format!("a whole number from {min} to {max}"),
            &format!("`{}`", max.min(100)),
            |text| {
                text.replace('_', "")
                    .parse()
                    .ok()
                    .filter(|count| (min..=max).contains(count))
            },
        )
    }
}

/// A number of bytes. The bounds are written as a file would have them, and both are allowed.
pub struct ByteSize {
    pub min: &'static str,
    pub max: &'static str,
}

impl HasSyntax for ByteSize {
    fn syntax(&'static self) -> Syntax {
        Syntax::Size {
            min: self.min,
            max: self.max,
        }
    }
}

impl ValueType<usize> for ByteSize {
    fn read(&self, item: &Item<'_>) -> Option<usize> {
        let Self { min, max } = *self;
        let allowed = units::parse_size(min)..=units::parse_size(max);
        item.parsed(&format!("a size from {min} to {max}"), "`16MiB`", |text| {
            units::parse_size(text).filter(|&size| allowed.contains(&Some(size)))
        })
    }
}

/// One of these words, read as its meaning.
pub struct Words<V: 'static>(pub &'static [(&'static str, V)]);

impl<V> WordList for Words<V> {
    fn words(&self) -> Vec<&'static str> {
        self.0.iter().map(|(word, _)| *word).collect()
    }
}

impl<V> HasSyntax for Words<V> {
    fn syntax(&'static self) -> Syntax {
        Syntax::Words(self)
    }
}

impl<V: Copy> ValueType<V> for Words<V> {
    fn read(&self, item: &Item<'_>) -> Option<V> {
        item.one_of(self.0)
    }
}

/// A list. An element with an error is left out, so that the others are still checked.
pub struct ListOf<V: 'static>(pub &'static dyn ValueType<V>);

impl<V> HasSyntax for ListOf<V> {
    fn syntax(&'static self) -> Syntax {
        Syntax::List(self.0)
    }
}

impl<V> ValueType<Vec<V>> for ListOf<V> {
    fn read(&self, item: &Item<'_>) -> Option<Vec<V>> {
        Some(
            item.list()
                .iter()
                .filter_map(|element| self.0.read(element))
                .collect(),
        )
    }
}

fn flag(item: &Item<'_>) -> Option<bool> {
    item.parsed("true or false", "`true`", |text| {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    })
}

fn duration(item: &Item<'_>) -> Option<Duration> {
    item.parsed(
        "a duration with its unit, of at most a day",
        "`250ms`, `5s` or `1h`",
        units::parse_duration,
    )
}

fn names(list: &Item<'_>) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for item in list.list() {
        let name = item.text()?;
        if names.contains(&name) {
            return item.fail(
                format!("`{}` has {} twice", list.name, item.written()),
                "remove one",
            );
        }
        names.push(name);
    }
    Some(names)
}
