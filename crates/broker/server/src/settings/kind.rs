//! The types of settings. Each checks a value, normalises it and describes itself in an error.

use std::fmt;

/// The values that a setting takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ValueKind {
    /// A whole number from the first to the second.
    Number(i64, i64),
    Ratio,
    Flag,
    Choice(&'static [&'static str]),
    /// A list of `delete` and `compact`.
    Policy,
    /// A list of `PARTITION:BROKER`, or `*`.
    Replicas,
    GzipLevel,
    /// A flag for something that this broker lacks, which is named.
    Off(&'static str),
}

const MAX_VALUE_BYTES: usize = 255;
/// The longest string that the protocol carries.
const MAX_REPLICAS_BYTES: usize = i16::MAX as usize;

pub(crate) fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

impl ValueKind {
    pub fn accepts(self, value: &str) -> bool {
        let max_bytes = if self == Self::Replicas {
            MAX_REPLICAS_BYTES
        } else {
            MAX_VALUE_BYTES
        };
        if value.len() > max_bytes {
            return false;
        }
        let value = value.trim();
        let is_pair = |item: &str| {
            item.split_once(':')
                .is_some_and(|(a, b)| a.parse::<u32>().is_ok() && b.parse::<u32>().is_ok())
        };
        match self {
            Self::Number(min, max) => value.parse().is_ok_and(|n| (min..=max).contains(&n)),
            Self::Ratio => value
                .parse()
                .is_ok_and(|ratio| (0.0..=1.0).contains(&ratio)),
            Self::Flag => ["true", "false"]
                .iter()
                .any(|word| word.eq_ignore_ascii_case(value)),
            Self::Choice(choices) => choices.contains(&value),
            Self::Policy => list_items(value).all(|item| ["delete", "compact"].contains(&item)),
            Self::Replicas => value == "*" || list_items(value).all(is_pair),
            Self::GzipLevel => matches!(value.parse(), Ok(-1 | 1..=9)),
            Self::Off(_) => value.eq_ignore_ascii_case("false"),
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::Policy | Self::Replicas)
    }

    /// An accepted value, as Kafka shows it.
    pub fn canonical(self, value: &str) -> String {
        match self {
            Self::Number(..) | Self::GzipLevel => value
                .parse()
                .map_or_else(|_| value.to_owned(), |n: i64| n.to_string()),
            Self::Ratio => value
                .parse()
                .map_or_else(|_| value.to_owned(), |ratio: f64| format!("{ratio:?}")),
            Self::Flag | Self::Off(_) => value.to_lowercase(),
            Self::Choice(_) => value.to_owned(),
            Self::Policy | Self::Replicas => list_items(value).collect::<Vec<_>>().join(","),
        }
    }

    /// Its number in DescribeConfigs.
    pub fn type_code(self) -> i8 {
        match self {
            Self::Flag | Self::Off(_) => 1,
            Self::Choice(_) => 2,
            Self::Number(_, max) if max <= i32::MAX.into() => 3,
            Self::GzipLevel => 3,
            Self::Number(..) => 5,
            Self::Ratio => 6,
            Self::Policy | Self::Replicas => 7,
        }
    }
}

impl fmt::Display for ValueKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(min, max) if min == max => write!(f, "{min} on a single node"),
            Self::Number(-1 | i64::MIN, _) => write!(f, "a whole number, or -1 for no limit"),
            Self::Number(min, i64::MAX) => write!(f, "a whole number of at least {min}"),
            Self::Number(min, max) => write!(f, "a whole number from {min} to {max}"),
            Self::Ratio => write!(f, "a number from 0 to 1"),
            Self::Flag => write!(f, "true or false"),
            Self::Choice(choices) => write!(f, "{}", choices.join(" or ")),
            Self::Policy => write!(f, "delete, compact, or both with a comma"),
            Self::Replicas => write!(f, "`*`, or a list of PARTITION:BROKER with commas"),
            Self::GzipLevel => write!(f, "a whole number from 1 to 9, or -1 for the default"),
            Self::Off(lacking) => write!(f, "false, since the built-in broker has no {lacking}"),
        }
    }
}
