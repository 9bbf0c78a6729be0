//! The type that a new column gets, from the values that were seen or from a schema.

/// The narrowest type that loses nothing of the values seen, nor of others like them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InferredType {
    /// Only nulls were seen.
    Unknown,
    Bool,
    /// A partition, an offset, or what a schema declares. A field's whole numbers are
    /// [`Self::Number`], since a fraction may follow.
    Integer,
    Number,
    Text,
    Date,
    Timestamp,
    Json,
    Bytes,
}

impl InferredType {
    /// Makes this a type that also takes the values of `other`.
    #[inline]
    pub fn widen(&mut self, other: Self) {
        *self = match (*self, other) {
            (known, Self::Unknown) | (Self::Unknown, known) => known,
            (one, other) if one == other => one,
            // Only JSON keeps `1` and `"1"` apart.
            _ => Self::Json,
        };
    }
}

/// The fields whose types a schema declares.
pub type DeclaredTypes = Vec<(String, InferredType)>;

#[cfg(test)]
mod tests {
    use super::InferredType::{Json, Number, Text, Unknown};

    #[test]
    fn nulls_change_no_type_and_mixed_types_become_json() {
        for (one, other, expected) in [
            (Unknown, Text, Text),
            (Number, Number, Number),
            (Number, Text, Json),
        ] {
            for (mut widened, added) in [(one, other), (other, one)] {
                widened.widen(added);
                assert_eq!(widened, expected);
            }
        }
    }
}
