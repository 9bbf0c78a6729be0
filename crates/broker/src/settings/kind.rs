use std::fmt;

/// The values that a setting takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// A whole number from the first to the second.
    Number(i64, i64),
    Ratio,
    Flag,
    Choice(&'static [&'static str]),
    /// A list of `delete` and `compact`.
    Policy,
}

pub(crate) fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Kind {
    pub fn accepts(self, value: &str) -> bool {
        let value = value.trim();
        match self {
            Self::Number(least, most) => value.parse().is_ok_and(|n| (least..=most).contains(&n)),
            Self::Ratio => value.parse().is_ok_and(|ratio| (0.0..=1.0).contains(&ratio)),
            Self::Flag => ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(value)),
            Self::Choice(choices) => choices.contains(&value),
            Self::Policy => list_items(value).all(|item| ["delete", "compact"].contains(&item)),
        }
    }

    /// Its number in DescribeConfigs.
    pub fn type_code(self) -> i8 {
        match self {
            Self::Flag => 1,
            Self::Choice(_) => 2,
            Self::Number(_, most) if most <= i32::MAX.into() => 3,
            Self::Number(..) => 5,
            Self::Ratio => 6,
            Self::Policy => 7,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(least, most) if least == most => write!(f, "{least} on a single node"),
            Self::Number(-1, _) => write!(f, "a whole number, or -1 for no limit"),
            Self::Number(least, i64::MAX) => write!(f, "a whole number of at least {least}"),
            Self::Number(least, most) => write!(f, "a whole number from {least} to {most}"),
            Self::Ratio => write!(f, "a number from 0 to 1"),
            Self::Flag => write!(f, "true or false"),
            Self::Choice(choices) => write!(f, "{}", choices.join(" or ")),
            Self::Policy => write!(f, "delete, compact, or both with a comma"),
        }
    }
}
