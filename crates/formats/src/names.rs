//! The one rule by which a field finds its column.

use std::cmp::Reverse;

use offtake_core::spelling::{folded, same_ignoring_case};

/// How a target treats the names of columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Naming {
    /// Longer names are cut to this many bytes.
    pub longest: usize,
    /// Whether names that differ only in case are one name.
    pub ignores_case: bool,
    /// The names that no column can have, each with the one that stands in for it.
    pub reserved: &'static [(&'static str, &'static str)],
}

impl Naming {
    pub const EXACT: Self = Self {
        longest: usize::MAX,
        ignores_case: false,
        reserved: &[],
    };

    /// The column that a field of this name creates.
    pub fn column_for(self, field: &str) -> &str {
        match self.reserved.iter().find(|(name, _)| *name == field) {
            Some((_, stand_in)) => stand_in,
            None => &field[..field.floor_char_boundary(self.longest)],
        }
    }

    /// What two names share if the target cannot tell them apart.
    pub fn identity(self, field: &str) -> String {
        let column = self.column_for(field);
        if self.ignores_case {
            column.to_ascii_lowercase()
        } else {
            column.to_owned()
        }
    }

    /// What two fields share if they would fill the same column.
    pub(crate) fn folded(self, field: &str) -> String {
        folded(self.column_for(field)).collect()
    }

    /// The index of the column that `name` means: the first of those that it matches best.
    pub fn find<'c>(self, columns: impl IntoIterator<Item = &'c str>, name: &str) -> Option<usize> {
        let columns = columns.into_iter().enumerate();
        let ranked = columns.filter_map(|(index, column)| Some((self.rank(name, column)?, index)));
        let best = ranked.min_by_key(|(rank, _)| Reverse(*rank));
        best.map(|(_, index)| index)
    }

    /// Whether `name` may mean `column`.
    pub fn matches(self, name: &str, column: &str) -> bool {
        self.rank(name, column).is_some()
    }

    /// How well `field` names `column`, if at all. The best match of a record fills the column.
    pub(crate) fn rank(self, field: &str, column: &str) -> Option<Rank> {
        let cut = self.column_for(field);
        if field == column {
            Some(Rank::Exact)
        } else if cut == column {
            Some(Rank::Cut)
        } else {
            same_ignoring_case(cut, column).then_some(Rank::IgnoringCase)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    IgnoringCase,
    Cut,
    Exact,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_its_exact_column_before_one_in_another_case() {
        let columns = ["Größe", "größe", "οδοσ", "longer"];
        let naming = Naming {
            longest: 8,
            ..Naming::EXACT
        };
        let found = ["größe", "GRÖßE", "ΟΔΟΣ", "long"].map(|name| naming.find(columns, name));
        assert_eq!(found, [Some(1), Some(0), Some(2), None]);
        assert_eq!(naming.find(["12345678"], "123456789"), Some(0));
        assert_eq!(naming.folded("ΟΔΟΣ"), naming.folded("οδοσ"));
    }
}
