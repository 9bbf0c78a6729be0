//! RFC 5424's `[element name="value"]`, the only part of a message that nests and has escapes.
//!
//! After a `None`, `rest` starts where reading stopped, which syslog-ng's error message shows.

use std::borrow::Cow;

use crate::dialect::Dialect;
use crate::fields::SdParameter;
use crate::scan::{accept, expect, take_until};

pub fn take_elements<'a>(
    rest: &mut &'a [u8],
    dialect: Dialect<'_>,
) -> Option<Vec<SdParameter<'a>>> {
    let mut data = Vec::new();
    if accept(rest, b"-") {
        return Some(data);
    }
    while accept(rest, b"[") {
        take_element(rest, dialect, &mut data)?;
    }
    match dialect {
        Dialect::Strict if data.is_empty() => None,
        _ => Some(data),
    }
}

fn take_element<'a>(
    rest: &mut &'a [u8],
    dialect: Dialect<'_>,
    data: &mut Vec<SdParameter<'a>>,
) -> Option<()> {
    let element = match dialect {
        Dialect::Strict => take_until(rest, b" ]"),
        Dialect::SyslogNg(_) => take_ascii_name(rest)?,
    };
    if rest.starts_with(b"]") {
        data.push(SdParameter {
            element,
            name: None,
            value: Cow::Borrowed(b""),
        });
    }
    while !accept(rest, b"]") {
        expect(rest, b" ")?;
        let name = match dialect {
            Dialect::Strict => {
                rest.split_off(..rest.windows(2).position(|pair| pair == b"=\"")?)?
            }
            Dialect::SyslogNg(_) => take_ascii_name(rest)?,
        };
        expect(rest, b"=")?;
        // A strict name ends only before a quote, so a value without quotes is syslog-ng's alone.
        let value = if accept(rest, b"\"") {
            take_quoted(rest, dialect)?.into()
        } else {
            take_until(rest, b" ]").into()
        };
        data.push(SdParameter {
            element,
            name: Some(name),
            value,
        });
    }
    Some(())
}

fn take_ascii_name<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let name = take_until(rest, b" =]\"");
    (!name.is_empty() && name.is_ascii()).then_some(name)
}

/// What follows an opening quote, up to and with the closing one.
fn take_quoted(rest: &mut &[u8], dialect: Dialect<'_>) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    loop {
        match *rest.split_off_first()? {
            b'"' => return Some(value),
            b']' if matches!(dialect, Dialect::SyslogNg(_)) => return None,
            b'\\' if matches!(rest.first(), Some(b'"' | b']' | b'\\')) => {
                value.push(*rest.split_off_first()?)
            }
            byte => value.push(byte),
        }
    }
}
