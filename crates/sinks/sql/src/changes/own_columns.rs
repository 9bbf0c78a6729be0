//! The columns that a staged row has besides those of its record.

/// Set in a row that deletes, and otherwise NULL.
pub const DELETED: &str = "\"offtake deleted\"";
/// The row's place in its commit.
pub const ORDER: &str = "\"offtake order\"";
/// For an element's row, the [`ORDER`] of the row that says that its record has no others.
pub const PARENT: &str = "\"offtake parent\"";
/// For a net row, the [`ORDER`] of the first of those that it is made of.
pub const FIRST: &str = "\"offtake first\"";
pub const ROUND: &str = "\"offtake round\"";
/// The [`ORDER`] of the next row with this key.
pub const NEXT: &str = "\"offtake next\"";
/// Set in a put that directly follows another of its key.
pub const FOLLOWS: &str = "\"offtake follows\"";

/// Without the sign.
const BITS_PER_WORD: usize = 63;

/// One of a row's flags. They are bits of integers, which cost the same to read however many there
/// are.
#[derive(Clone, Copy)]
pub enum Flag {
    /// In a put, that it cannot be a new row. In a delete, that it replaces its record's rows.
    Marked,
    /// That the row fills the field with this index.
    Fills(usize),
}

impl Flag {
    /// The index of its word, and its bit.
    pub fn place(self) -> (usize, i64) {
        let index = match self {
            Self::Marked => 0,
            Self::Fills(field) => field + 1,
        };
        (index / BITS_PER_WORD, 1 << (index % BITS_PER_WORD))
    }

    /// Holds if the row `new` has it.
    pub fn is_set(self) -> String {
        let (word, bit) = self.place();
        format!("(new.{} & {bit}) <> 0", flag_word(word))
    }
}

pub fn flag_word(index: usize) -> String {
    format!("\"offtake flags {index}\"")
}

pub fn flag_words(fields: usize) -> usize {
    fields / BITS_PER_WORD + 1
}
