//! The header of RFC 5424: `1 TIME HOST PROGRAM PID ID DATA TEXT`. Its fields have fixed places, so
//! it can be invalid.

use crate::dialect::Dialect;
use crate::fields::SyslogFields;
use crate::host::take_host;
use crate::scan::{accept, expect, take_until};
use crate::structured_data::take_elements;

const NIL: &[u8] = b"-";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const MAX_PROGRAM_BYTES: usize = 48;
const MAX_PID_BYTES: usize = 128;
const MAX_MESSAGE_ID_BYTES: usize = 32;

/// What follows the version, if `line` starts with that. It is all that tells the two RFCs apart.
pub fn strip_version(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"1 ")
}

/// Reads what follows the version. `take_time` must leave the space after the time.
///
/// After a `None`, `rest` starts where reading stopped.
pub fn parse<'a, Time>(
    rest: &mut &'a [u8],
    dialect: Dialect<'_>,
    take_time: impl FnOnce(&mut &'a [u8]) -> Option<Time>,
) -> Option<SyslogFields<'a, Time>> {
    let mut fields = SyslogFields::default();
    let has_nil_time = match dialect {
        // A year may be negative.
        Dialect::Strict => rest.starts_with(b"- "),
        Dialect::SyslogNg(_) => rest.starts_with(NIL),
    };
    if has_nil_time {
        expect(rest, NIL)?;
    } else {
        fields.time = Some(take_time(rest)?);
    }
    expect(rest, b" ")?;
    fields.host = unless_nil(match dialect {
        Dialect::Strict => take_until(rest, b" "),
        Dialect::SyslogNg(rules) => take_host(rest, rules)?,
    });
    expect(rest, b" ")?;
    fields.program = unless_nil(take_field(rest, dialect, MAX_PROGRAM_BYTES)?);
    fields.pid = unless_nil(take_field(rest, dialect, MAX_PID_BYTES)?);
    fields.message_id = unless_nil(take_field(rest, dialect, MAX_MESSAGE_ID_BYTES)?);
    fields.data = take_elements(rest, dialect)?;
    if !rest.is_empty() {
        expect(rest, b" ")?;
        fields.text = Some(without_byte_order_mark(rest, dialect));
    }
    Some(fields)
}

/// Takes a word and the space after it. Only syslog-ng cuts it to the RFC's limit.
fn take_field<'a>(rest: &mut &'a [u8], dialect: Dialect<'_>, max_bytes: usize) -> Option<&'a [u8]> {
    let word = take_until(rest, b" ");
    expect(rest, b" ")?;
    Some(match dialect {
        Dialect::Strict => word,
        Dialect::SyslogNg(_) => &word[..word.len().min(max_bytes)],
    })
}

fn unless_nil(word: &[u8]) -> Option<&[u8]> {
    (word != NIL).then_some(word)
}

/// syslog-ng removes only the first.
fn without_byte_order_mark<'a>(mut text: &'a [u8], dialect: Dialect<'_>) -> &'a [u8] {
    while accept(&mut text, BYTE_ORDER_MARK) {
        if matches!(dialect, Dialect::SyslogNg(_)) {
            break;
        }
    }
    text
}
