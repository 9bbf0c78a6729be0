//! The fate of each option of another tool. The importers consult these tables, and the manual prints them.

use offtake_core::spelling::closest;
use offtake_core::text::excerpt;

use crate::report::{Place, Report};

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Honoured,
    Idle,
    Refused,
}

pub struct Row {
    /// Separated by spaces. In YAML, those of a row that is honoured are spellings of one option.
    pub names: &'static str,
    pub fate: Fate,
    /// What it becomes, why it has no effect, or the nearest alternative.
    pub text: &'static str,
}

pub const fn honoured(names: &'static str, becomes: &'static str) -> Row {
    Row { names, fate: Fate::Honoured, text: becomes }
}

pub const fn idle(names: &'static str, reason: &'static str) -> Row {
    Row { names, fate: Fate::Idle, text: reason }
}

pub const fn refused(names: &'static str, alternative: &'static str) -> Row {
    Row { names, fate: Fate::Refused, text: alternative }
}

/// The options of one block.
pub struct Table {
    pub title: &'static str,
    pub rows: &'static [Row],
    /// Further options that the block takes.
    pub shares: &'static [&'static Table],
}

pub const fn table(title: &'static str, rows: &'static [Row]) -> Table {
    Table { title, rows, shares: &[] }
}

/// Whatever their case, and whether with `-` or `_`.
pub fn is_same_name(one: &str, other: &str) -> bool {
    let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    one.bytes().map(plain).eq(other.bytes().map(plain))
}

impl Row {
    pub fn has(&self, name: &str) -> bool {
        self.names.split(' ').any(|known| is_same_name(known, name))
    }
}

impl Table {
    fn all_rows(&self) -> impl Iterator<Item = &'static Row> {
        self.rows.iter().chain(self.shares.iter().flat_map(|shared| shared.rows))
    }

    pub fn row(&self, name: &str) -> Option<&'static Row> {
        self.all_rows().find(|row| row.has(name))
    }

    /// The option that `name` may be a misspelling of.
    pub fn nearest(&self, name: &str) -> Option<&'static str> {
        let names: Vec<_> = self.all_rows().flat_map(|row| row.names.split(' ')).collect();
        let lowered: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let found = closest(name, &lowered.iter().map(String::as_str).collect::<Vec<_>>())?;
        names.into_iter().find(|name| name.eq_ignore_ascii_case(found))
    }

    /// Whether the option is honoured. Any other fate is reported.
    pub fn admits(&self, report: &Report, name: &str, at: Place) -> bool {
        let shown = format!("`{}`", excerpt(name.as_bytes()));
        match self.row(name) {
            Some(Row { fate: Fate::Honoured, .. }) => return true,
            Some(Row { fate: Fate::Idle, text, .. }) => report.idle(at, &shown, text),
            Some(Row { fate: Fate::Refused, text, .. }) => report.error(at, format!("{shown} is not supported"), *text),
            None => {
                let honoured = self.all_rows().filter(|row| row.fate == Fate::Honoured);
                let names: Vec<_> = honoured.flat_map(|row| row.names.split(' ')).collect();
                let remedy = self.nearest(name).map_or_else(
                    || format!("here Offtake takes {}", names.join(", ")),
                    |meant| format!("did you mean `{meant}`?"),
                );
                report.error(at, format!("{shown} is not known in {}", self.title), remedy);
            }
        }
        false
    }
}
