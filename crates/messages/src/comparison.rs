//! `left OPERATOR right`, by the rules of syslog-ng 4, or of 3 where values have no types.

use std::cmp::Ordering;

use offtake_core::{MessageFlag, Operand, Operator, Relation, ValueType};

use crate::clock::Style;
use crate::message::Message;
use crate::template::{Cast, Template};
use crate::value::{Number, as_bool};

pub struct Comparison {
    left: Cast,
    operator: Operator,
    right: Cast,
}

type Value<'v> = (&'v [u8], ValueType);

impl Comparison {
    /// `depth` is the number of template functions around it.
    pub fn new(left: &Operand, operator: Operator, right: &Operand, depth: usize) -> Result<Self, String> {
        Ok(Self { left: Cast::new(left, depth)?, operator, right: Cast::new(right, depth)? })
    }

    pub fn sides(&self) -> [&Template; 2] {
        [&self.left.template, &self.right.template]
    }

    pub fn holds(&self, message: &Message<'_>, style: &Style, scratch: &mut Vec<u8>) -> Result<bool, String> {
        scratch.clear();
        let left_type = self.left.render(message, style, scratch)?;
        let middle = scratch.len();
        let right_type = self.right.render(message, style, scratch)?;
        let (left, right) = scratch.split_at(middle);
        let has_cast = self.left.cast.is_some() || self.right.cast.is_some();
        Ok(match self.operator {
            Operator::AsText(relation) => is_met(relation, Some(left.cmp(right))),
            Operator::ByType(relation) if message.reception.has(MessageFlag::Untyped) && !has_cast => {
                is_met(relation, Some(leading_number(left).cmp(&leading_number(right))))
            }
            Operator::Strictly(relation) if left_type != right_type => relation == Relation::Unequal,
            Operator::ByType(relation) | Operator::Strictly(relation) => {
                is_met(relation, order(relation, (left, left_type), (right, right_type)))
            }
        })
    }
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

fn order(relation: Relation, left: Value<'_>, right: Value<'_>) -> Option<Ordering> {
    let is_alike = left.1 == right.1;
    if is_alike && matches!(left.1, ValueType::Text | ValueType::Json | ValueType::List) {
        return Some(left.0.cmp(right.0));
    }
    if [left.1, right.1].contains(&ValueType::Null) && matches!(relation, Relation::Equal | Relation::Unequal) {
        return is_alike.then_some(Ordering::Equal);
    }
    match (as_number(left)?, as_number(right)?) {
        (Number::Integer(left), Number::Integer(right)) => Some(left.cmp(&right)),
        (left, right) if (left.as_float() - right.as_float()).abs() < f64::EPSILON => Some(Ordering::Equal),
        (left, right) => left.as_float().partial_cmp(&right.as_float()),
    }
}

fn as_number((text, kind): Value<'_>) -> Option<Number> {
    match kind {
        ValueType::Text | ValueType::Integer | ValueType::Float => Number::parse(text),
        ValueType::Json | ValueType::List => None,
        ValueType::Null => Some(Number::Integer(0)),
        ValueType::Bool => Some(Number::Integer(i64::from(as_bool(text) == Some(true)))),
        // In milliseconds.
        ValueType::Time => Some(Number::Integer(Number::parse(text).map_or(0, |time| (time.as_float() * 1e3) as i64))),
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
    digits.fold(0_i64, |sum, digit| sum.saturating_mul(10).saturating_add(sign * i64::from(digit - b'0'))) as i32
}
