//! Compares two rendered values, by the rules of syslog-ng 4, or of 3 where values have no types.

use std::cmp::Ordering;

use offtake_core::{Relation, ValueType};

use crate::value::{Number, as_bool};

#[derive(Clone, Copy)]
pub struct TypedBytes<'v> {
    pub bytes: &'v [u8],
    pub kind: ValueType,
}

pub fn as_text(left: &[u8], relation: Relation, right: &[u8]) -> bool {
    is_met(relation, Some(left.cmp(right)))
}

/// As syslog-ng 3 does.
pub fn as_integers(left: &[u8], relation: Relation, right: &[u8]) -> bool {
    is_met(
        relation,
        Some(leading_number(left).cmp(&leading_number(right))),
    )
}

pub fn by_type(left: TypedBytes<'_>, relation: Relation, right: TypedBytes<'_>) -> bool {
    is_met(relation, order(relation, left, right))
}

/// Values without an order are only unequal.
fn is_met(relation: Relation, order: Option<Ordering>) -> bool {
    order.map_or(relation == Relation::Unequal, |order| match relation {
        Relation::Equal => order.is_eq(),
        Relation::Unequal => order.is_ne(),
        Relation::Less => order.is_lt(),
        Relation::AtMost => order.is_le(),
        Relation::Greater => order.is_gt(),
        Relation::AtLeast => order.is_ge(),
    })
}

fn order(relation: Relation, left: TypedBytes<'_>, right: TypedBytes<'_>) -> Option<Ordering> {
    let is_same_type = left.kind == right.kind;
    if is_same_type
        && matches!(
            left.kind,
            ValueType::Text | ValueType::Json | ValueType::List
        )
    {
        return Some(left.bytes.cmp(right.bytes));
    }
    if [left.kind, right.kind].contains(&ValueType::Null)
        && matches!(relation, Relation::Equal | Relation::Unequal)
    {
        return is_same_type.then_some(Ordering::Equal);
    }
    match (as_number(left)?, as_number(right)?) {
        (Number::Integer(left), Number::Integer(right)) => Some(left.cmp(&right)),
        (left, right) if (left.as_float() - right.as_float()).abs() < f64::EPSILON => {
            Some(Ordering::Equal)
        }
        (left, right) => left.as_float().partial_cmp(&right.as_float()),
    }
}

fn as_number(TypedBytes { bytes: text, kind }: TypedBytes<'_>) -> Option<Number> {
    match kind {
        ValueType::Text | ValueType::Integer | ValueType::Float => Number::parse(text),
        ValueType::Json | ValueType::List => None,
        ValueType::Null => Some(Number::Integer(0)),
        ValueType::Bool => Some(Number::Integer(i64::from(as_bool(text) == Some(true)))),
        // In milliseconds.
        ValueType::Time => Some(Number::Integer(
            Number::parse(text).map_or(0, |time| (time.as_float() * 1e3) as i64),
        )),
    }
}

/// As C's `atoi`: text that starts with no number is 0, and only 32 bits count.
fn leading_number(text: &[u8]) -> i32 {
    let text = text.trim_ascii_start();
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let digits = digits.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0_i64, |sum, digit| {
        sum.saturating_mul(10)
            .saturating_add(sign * i64::from(digit - b'0'))
    }) as i32
}
