//! The one rule by which a field finds its column.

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
        self.column_for(field).to_lowercase()
    }

    /// How well `field` names `column`, if at all. The best match of a record fills the column.
    pub(crate) fn rank(self, field: &str, column: &str) -> Option<Rank> {
        let cut = self.column_for(field);
        if field == column {
            Some(Rank::Exact)
        } else if cut == column {
            Some(Rank::Cut)
        } else {
            cut.chars()
                .flat_map(char::to_lowercase)
                .eq(column.chars().flat_map(char::to_lowercase))
                .then_some(Rank::IgnoringCase)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    IgnoringCase,
    Cut,
    Exact,
}
