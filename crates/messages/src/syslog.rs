//! Reads any bytes as a syslog message, and comes to the fields that syslog-ng would. Unlike `format: syslog`, it refuses nothing.

use std::net::Ipv6Addr;

use offtake_core::MessageFlag;

use crate::clock::Time;
use crate::message::{Header, Message, Parameter, Reception};

/// `syslog.err`.
const PRIORITY_OF_COMPLAINTS: u32 = 43;
const MAX_HOST_BYTES: usize = 255;
/// The format of a message that stands in for one that cannot be read.
pub const COMPLAINT: &str = "syslog-error";

/// What the parser has passed over.
#[derive(Clone, Copy)]
pub enum Flaw {
    NoPriority,
    BadPriority,
    NoTime,
    BadHost,
    NoHeader,
}

impl Flaw {
    pub const TAGS: [(Self, &str); 5] = [
        (Self::NoPriority, "syslog.missing_pri"),
        (Self::BadPriority, "syslog.invalid_pri"),
        (Self::NoTime, "syslog.missing_timestamp"),
        (Self::BadHost, "syslog.invalid_hostname"),
        (Self::NoHeader, "syslog.rfc3164_missing_header"),
    ];

    pub fn bit(self) -> u8 {
        1 << self as u8
    }
}

fn eat(rest: &mut &[u8], prefix: &[u8]) -> Option<()> {
    rest.strip_prefix(prefix).map(|after| *rest = after)
}

pub fn take_until<'a>(rest: &mut &'a [u8], ends: &[u8]) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().position(|byte| ends.contains(byte)).unwrap_or(rest.len()));
    taken
}

fn skip(rest: &mut &[u8], any_of: &[u8]) {
    *rest = &rest[rest.iter().take_while(|byte| any_of.contains(byte)).count()..];
}

fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0_u32, |sum, &digit| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?))
}

pub fn parse(message: &mut Message<'_>) {
    let (mut rest, blank) = (message.raw, message.header.clone());
    message.header.format = "rfc3164";
    if eat(&mut rest, b"<").is_some() {
        let Some(priority) = number(take_until(&mut rest, b">")) else {
            message.header.flaws |= Flaw::BadPriority.bit();
            return;
        };
        // syslog-ng keeps 16 bits of it.
        message.header.priority = priority & 0xffff;
        eat(&mut rest, b">");
    } else {
        message.header.flaws |= Flaw::NoPriority.bit();
    }
    if eat(&mut rest, b"1 ").is_none() {
        if !message.reception.has(MessageFlag::NoHeader) {
            traditional(message, &mut rest);
        }
    } else if modern(message, &mut rest).is_none() {
        let (read, unread) = message.raw.split_at((message.raw.len() - rest.len()).saturating_sub(1));
        message.text = [b"Error processing log message: ", read, b">@<", unread].concat().into();
        let (program, pid) = (Some(&b"syslog-ng"[..]), Some(message.reception.process_id.as_bytes()));
        message.header = Header { priority: PRIORITY_OF_COMPLAINTS, program, pid, format: COMPLAINT, ..blank };
        return message.data.clear();
    }
    message.text = rest.into();
}

/// RFC 5424. After a failure, `rest` starts where that was.
fn modern<'a>(message: &mut Message<'a>, rest: &mut &'a [u8]) -> Option<()> {
    let header = &mut message.header;
    header.format = "rfc5424";
    if eat(rest, b"-").is_none() {
        header.time = Time::take_iso(rest, &message.reception.zone)?;
    } else {
        header.flaws |= Flaw::NoTime.bit();
    }
    eat(rest, b" ")?;
    header.host = Some(host(rest, message.reception)?).filter(|host| *host != b"-");
    for (field, longest) in [(&mut header.program, 48), (&mut header.pid, 128), (&mut header.id, 32)] {
        eat(rest, b" ")?;
        let word = take_until(rest, b" ");
        *field = Some(&word[..word.len().min(longest)]).filter(|word| *word != b"-");
    }
    eat(rest, b" ")?;
    if eat(rest, b"-").is_none() {
        while eat(rest, b"[").is_some() {
            element(&mut message.data, rest)?;
        }
    }
    if !rest.is_empty() {
        eat(rest, b" ")?;
        eat(rest, "\u{feff}".as_bytes());
    }
    Some(())
}

fn element<'a>(data: &mut Vec<Parameter<'a>>, rest: &mut &'a [u8]) -> Option<()> {
    let name =
        |rest: &mut &'a [u8]| Some(take_until(rest, b" =]\"")).filter(|name| !name.is_empty() && name.is_ascii());
    let element = name(rest)?;
    if rest.starts_with(b"]") {
        data.push(Parameter { element, name: b"", value: b"".into() });
    }
    while eat(rest, b"]").is_none() {
        eat(rest, b" ")?;
        let name = name(rest)?;
        eat(rest, b"=")?;
        let value = if eat(rest, b"\"").is_some() { quoted(rest)?.into() } else { take_until(rest, b" ]").into() };
        data.push(Parameter { element, name, value });
    }
    Some(())
}

fn quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    loop {
        match *rest.split_off_first()? {
            b'"' => return Some(value),
            b']' => return None,
            b'\\' if matches!(rest.first(), Some(b'"' | b']' | b'\\')) => value.extend(rest.split_off_first()),
            byte => value.push(byte),
        }
    }
}

/// A word that a space follows, unless it looks like `program[1]` or `program:`. The space stays.
fn host<'a>(rest: &mut &'a [u8], reception: &Reception) -> Option<&'a [u8]> {
    let mut after = *rest;
    let word = take_until(&mut after, b" [");
    let is_address = || str::from_utf8(word).is_ok_and(|word| word.parse::<Ipv6Addr>().is_ok());
    // A colon after a few hex digits may be the start of an address, so syslog-ng takes `db:` for a host.
    let may_be_address = || {
        let groups: Vec<_> = word.split(|&byte| byte == b':').collect();
        let closed = &groups[..groups.len() - 1];
        closed.len() < 8 && closed.iter().all(|group| group.len() <= 4 && group.iter().all(u8::is_ascii_hexdigit))
    };
    let is_legal = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:@/".contains(byte);
    let is_host = after.starts_with(b" ")
        && word.len() <= MAX_HOST_BYTES
        && (!reception.has(MessageFlag::CheckHost) || word.iter().all(is_legal))
        && (!word.contains(&b':') || is_address() || may_be_address());
    is_host.then(|| {
        *rest = after;
        word
    })
}

/// RFC 3164, and what routers and old systems make of it.
fn traditional<'a>(message: &mut Message<'a>, rest: &mut &'a [u8]) {
    let Message { header, data, reception, received, .. } = message;
    let (digits, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if after.starts_with(b": ") {
        data.push(Parameter { element: b"meta", name: b"sequenceId", value: digits.into() });
        *rest = &after[1..];
    }
    skip(rest, b" ");
    if let Some((_, is_synced)) = [(b"*", b"0"), (b".", b"1")].into_iter().find(|(mark, _)| eat(rest, *mark).is_some())
    {
        data.push(Parameter { element: b"timeQuality", name: b"isSynced", value: is_synced.into() });
    }
    if let Some(time) = Time::take_traditional(rest, &reception.zone, *received) {
        header.time = time;
        skip(rest, b" ");
        if eat(rest, b"Message forwarded from ").is_some() {
            header.host = Some(take_until(rest, b":"));
            skip(rest, b" :");
        }
        if rest.starts_with(b"last message repeated") {
            return;
        }
        if header.host.is_none() && !reception.has(MessageFlag::NoHostname) {
            let before = *rest;
            header.host = host(rest, reception);
            if header.host.take_if(|host| reception.bad_host.as_ref().is_some_and(|bad| bad.is_match(host))).is_some() {
                *rest = before;
            }
            if header.host.is_none() {
                header.flaws |= Flaw::BadHost.bit();
            }
            skip(rest, b" ");
        }
    } else {
        header.flaws |= Flaw::NoTime.bit() | Flaw::NoHeader.bit();
    }
    let start = *rest;
    header.program = Some(take_until(rest, b" [:"));
    if eat(rest, b"[").is_some() {
        header.pid = Some(take_until(rest, b" ]:")).filter(|_| !rest.is_empty());
        eat(rest, b"]");
    }
    eat(rest, b":");
    eat(rest, b" ");
    header.legacy = Some(&start[..start.len() - rest.len()]);
}
