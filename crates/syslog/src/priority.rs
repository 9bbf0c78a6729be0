//! The `<34>` that starts a message of either RFC, and packs its facility and its level into one
//! number.

use crate::dialect::Dialect;
use crate::names::{FACILITIES, LEVELS};
use crate::scan::{accept, expect, take_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priority(pub u32);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PriorityError {
    #[error("the line does not start with `<`")]
    Missing,
    #[error("what follows the `<` is not a priority")]
    Invalid,
}

impl Priority {
    pub fn new(facility: u8, level: u8) -> Self {
        Self(u32::from(facility) * 8 + u32::from(level))
    }

    /// Below 128. Only [`Dialect::Strict`] ensures that it has a name.
    pub fn facility(self) -> u8 {
        (self.0 >> 3) as u8 & 127
    }

    pub fn level(self) -> u8 {
        self.0 as u8 & 7
    }

    pub fn level_name(self) -> &'static str {
        LEVELS[usize::from(self.level())]
    }

    /// After an error, nothing is taken.
    pub fn take(rest: &mut &[u8], dialect: Dialect<'_>) -> Result<Self, PriorityError> {
        let mut after = *rest;
        expect(&mut after, b"<").ok_or(PriorityError::Missing)?;
        let digits = take_until(&mut after, b">");
        let is_closed = accept(&mut after, b">");
        let number = match dialect {
            Dialect::Strict if is_closed => strict_number(digits),
            Dialect::Strict => None,
            Dialect::SyslogNg(_) => syslog_ng_number(digits),
        };
        let number = number.ok_or(PriorityError::Invalid)?;
        *rest = after;
        Ok(Self(number))
    }
}

fn strict_number(digits: &[u8]) -> Option<u32> {
    let number: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    (number < FACILITIES.len() as u32 * 8).then_some(number)
}

/// No digits at all are 0, and only 16 bits are kept.
fn syslog_ng_number(digits: &[u8]) -> Option<u32> {
    let mut number = 0_u32;
    for &digit in digits {
        number = number
            .checked_mul(10)?
            .checked_add(char::from(digit).to_digit(10)?)?;
    }
    Some(number & 0xffff)
}
