//! How a type may evolve: only to one that holds each of its values unchanged.

use crate::{Digits, Field, Type};

impl Type {
    /// The narrowest type that holds the values of both, if one besides [`Type::Any`] does.
    pub fn common(&self, other: &Self) -> Option<Self> {
        use Type::*;
        if self == other {
            return Some(self.clone());
        }
        Some(match (self.base(), other.base()) {
            (Unknown, _) => other.clone(),
            (_, Unknown) => self.clone(),
            (one, same) if one == same => one.clone(),
            (Integer(one), Integer(other)) => Integer(*one.max(other)),
            (Float32, Float64) | (Float64, Float32) => Float64,
            (Integer(..=4), Float32 | Float64) | (Float32 | Float64, Integer(..=4)) => Float64,
            (one @ (Integer(_) | Decimal(_)), other @ (Integer(_) | Decimal(_))) => {
                Decimal(common_digits(one, other))
            }
            (Integer(_) | Decimal(_), Float32 | Float64)
            | (Float32 | Float64, Integer(_) | Decimal(_)) => Self::NUMBER,
            (Text(Some(one)), Text(Some(other))) => Text(Some(*one.max(other))),
            (Enum(one), Enum(other)) => {
                let known: std::collections::HashSet<_> = one.iter().collect();
                let added = other.iter().filter(|symbol| !known.contains(symbol));
                Enum(one.iter().chain(added).cloned().collect())
            }
            (Text(_) | Enum(_), Text(_) | Enum(_)) => Self::TEXT,
            (Bits(_), Bits(_)) => Bits(None),
            (
                &Time { digits, has_zone },
                &Time {
                    digits: others,
                    has_zone: other_has_zone,
                },
            ) if has_zone == other_has_zone => Time {
                digits: digits.max(others),
                has_zone,
            },
            (
                &Timestamp { digits, has_zone },
                &Timestamp {
                    digits: others,
                    has_zone: other_has_zone,
                },
            ) if has_zone == other_has_zone => Timestamp {
                digits: digits.max(others),
                has_zone,
            },
            (Array(one), Array(other)) => Array(Box::new(one.common(other)?)),
            (Map(one), Map(other)) => Map(Box::new(one.common(other)?)),
            (Struct(one), Struct(other)) => Struct(common_fields(one, other)),
            _ => return None,
        })
    }

    /// Makes this a type that also holds the values of `other`.
    #[inline]
    pub fn widen(&mut self, other: &Self) {
        if self != other {
            // Only JSON keeps `1` and `"1"` apart.
            *self = self.common(other).unwrap_or(Self::Any);
        }
    }
}

/// How many digits a number has before its point and after it.
fn extent(number: &Type) -> Option<(i64, i32)> {
    match *number {
        Type::Integer(1) => Some((3, 0)),
        Type::Integer(2) => Some((5, 0)),
        Type::Integer(4) => Some((10, 0)),
        Type::Integer(_) => Some((19, 0)),
        Type::Decimal(Some(Digits { precision, scale })) => {
            Some((i64::from(precision?) - i64::from(scale), scale))
        }
        _ => None,
    }
}

fn common_digits(one: &Type, other: &Type) -> Option<Digits> {
    let (one, other) = (extent(one)?, extent(other)?);
    let (whole, scale) = (one.0.max(other.0), one.1.max(other.1));
    Some(Digits {
        precision: Some((whole + i64::from(scale)).try_into().ok()?),
        scale,
    })
}

/// Fields go by name. One that either side lacks is null there.
fn common_fields(one: &[Field], other: &[Field]) -> Vec<Field> {
    let mut fields = one.to_vec();
    for added in other {
        match fields.iter_mut().find(|field| field.name == added.name) {
            Some(field) => field.kind.widen(&added.kind),
            None => fields.push(added.clone()),
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::Type::*;
    use super::*;

    fn instant(digits: u8, has_zone: bool) -> Type {
        Timestamp { digits, has_zone }
    }

    #[test]
    fn types_meet_where_no_value_changes() {
        let list = |element| Array(Box::new(element));
        for (one, other, expected) in [
            (Unknown, Type::TEXT, Type::TEXT),
            (Type::NUMBER, Type::TEXT, Any),
            (Integer(4), Integer(8), Integer(8)),
            (Integer(8), Float64, Type::NUMBER),
            (
                Type::decimal(10, 2),
                Type::decimal(6, 4),
                Type::decimal(12, 4),
            ),
            (Integer(4), Type::decimal(4, 2), Type::decimal(12, 2)),
            (Text(Some(3)), Text(Some(9)), Text(Some(9))),
            (Type::TEXT.in_postgres("inet"), Type::TEXT, Type::TEXT),
            (instant(3, false), instant(6, false), instant(6, false)),
            (instant(6, true), instant(6, false), Any),
            (Date, instant(6, false), Any),
            (list(Integer(2)), list(Integer(4)), list(Integer(4))),
        ] {
            for (mut widened, added) in [(one.clone(), &other), (other.clone(), &one)] {
                widened.widen(added);
                assert_eq!(widened, expected, "{one:?} and {other:?}");
            }
        }
    }

    fn random_type(random: &mut fastrand::Rng, depth: u8) -> Type {
        match random.u8(..if depth < 2 { 11 } else { 8 }) {
            0 => Unknown,
            1 => Integer(1 << random.u8(..4)),
            2 => random.choice([Float32, Float64, Type::NUMBER]).unwrap(),
            3 => Type::decimal(random.u32(1..40), random.i32(-3..12)),
            4 => Text(random.bool().then(|| random.u32(1..9))),
            5 => Enum(vec![random.alphabetic().into()]),
            6 => instant(random.u8(..10), random.bool()),
            7 => Bits(random.bool().then(|| random.u32(1..4))),
            8 => Array(Box::new(random_type(random, depth + 1))),
            9 => Map(Box::new(random_type(random, depth + 1))),
            _ => Struct(vec![Field::new(
                random.char('a'..='b'),
                random_type(random, depth + 1),
            )]),
        }
    }

    #[test]
    fn a_common_type_holds_both_and_need_not_widen_again() {
        let (mut random, mut met) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let [one, other] = [0; 2].map(|depth| random_type(&mut random, depth));
            let common = one.common(&other);
            assert_eq!(common.is_some(), other.common(&one).is_some());
            let Some(common) = common else { continue };
            for each in [&one, &other] {
                assert_eq!(common.common(each).as_ref(), Some(&common), "{each:?}");
            }
            met += 1;
        }
        assert!(met > 4000, "{met}");
    }
}
