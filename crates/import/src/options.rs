//! Tables that say, for each option of another tool, whether Offtake honours, ignores or refuses
//! it.
//!
//! The importers check every option against them, so none is dropped in silence. The manual is
//! generated from them too.

use offtake_core::spelling::closest;
use offtake_core::text::excerpt;

use crate::reporter::Reporter;
use crate::span::Span;

#[derive(Clone, Copy, PartialEq)]
pub enum Support {
    Honoured,
    /// It has no effect, and gets a warning.
    Ignored,
    /// It is an error.
    Refused,
}

pub struct OptionRow {
    /// Separated by spaces. In YAML, those of a row that is honoured are spellings of one option.
    pub names: &'static str,
    pub support: Support,
    /// What it becomes, why it has no effect, or the nearest alternative.
    pub note: &'static str,
}

pub const fn honoured(names: &'static str, becomes: &'static str) -> OptionRow {
    OptionRow {
        names,
        support: Support::Honoured,
        note: becomes,
    }
}

pub const fn ignored(names: &'static str, reason: &'static str) -> OptionRow {
    OptionRow {
        names,
        support: Support::Ignored,
        note: reason,
    }
}

pub const fn refused(names: &'static str, alternative: &'static str) -> OptionRow {
    OptionRow {
        names,
        support: Support::Refused,
        note: alternative,
    }
}

/// The options of one block.
pub struct OptionTable {
    pub title: &'static str,
    pub rows: &'static [OptionRow],
    /// Further options that the block takes.
    pub shares: &'static [&'static OptionTable],
}

pub const fn table(title: &'static str, rows: &'static [OptionRow]) -> OptionTable {
    OptionTable {
        title,
        rows,
        shares: &[],
    }
}

/// Whatever their case, and whether with `-` or `_`.
pub fn is_same_name(one: &str, other: &str) -> bool {
    let plain = |byte: u8| {
        if byte == b'_' {
            b'-'
        } else {
            byte.to_ascii_lowercase()
        }
    };
    one.bytes().map(plain).eq(other.bytes().map(plain))
}

impl OptionRow {
    pub fn has(&self, name: &str) -> bool {
        self.names.split(' ').any(|known| is_same_name(known, name))
    }
}

impl OptionTable {
    pub fn all_rows(&self) -> impl Iterator<Item = &'static OptionRow> {
        self.rows
            .iter()
            .chain(self.shares.iter().flat_map(|shared| shared.rows))
    }

    pub fn row(&self, name: &str) -> Option<&'static OptionRow> {
        self.all_rows().find(|row| row.has(name))
    }

    /// The option that `name` may be a misspelling of.
    pub fn nearest(&self, name: &str) -> Option<&'static str> {
        let names: Vec<_> = self
            .all_rows()
            .flat_map(|row| row.names.split(' '))
            .filter_map(|name| name.split('=').next())
            .collect();
        // `closest` expects the known words in lower case.
        let lowered: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let found = closest(
            name,
            &lowered.iter().map(String::as_str).collect::<Vec<_>>(),
        )?;
        names
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(found))
    }

    /// Passes an option that is honoured. For any other, it reports why not and returns `None`.
    pub fn check(&self, reporter: &Reporter, name: &str, span: Span) -> Option<()> {
        let shown = format!("`{}`", excerpt(name.as_bytes()));
        let Some(row) = self.row(name) else {
            return reporter.fail(
                span,
                format!("{shown} is not known in {}", self.title),
                self.remedy_for_unknown(name),
            );
        };
        match row.support {
            Support::Honoured => Some(()),
            Support::Ignored => {
                reporter.warn_ignored(span, &shown, row.note);
                None
            }
            Support::Refused => reporter.fail(span, format!("{shown} is not supported"), row.note),
        }
    }

    fn remedy_for_unknown(&self, name: &str) -> String {
        if let Some(meant) = self.nearest(name) {
            return format!("did you mean `{meant}`?");
        }
        let honoured = self
            .all_rows()
            .filter(|row| row.support == Support::Honoured);
        let names: Vec<_> = honoured.flat_map(|row| row.names.split(' ')).collect();
        format!("here Offtake takes {}", names.join(", "))
    }
}
