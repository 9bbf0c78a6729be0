//! The header of RFC 3164: `TIME HOST PROGRAM[PID]: TEXT`. Senders leave out any part of it, so it
//! is never invalid: what is not recognised is text. The dialects agree on the order of the parts,
//! and recognise each in their own way.

use crate::dialect::{Dialect, HostRules};
use crate::fields::{SdParameter, SyslogFields};
use crate::host::take_host;
use crate::scan::{accept, skip, split_once, take_until, take_while};

/// Reads what follows the priority.
///
/// `take_time` must take nothing if it finds no time. With [`Dialect::Strict`], it must also take
/// the space after one.
pub fn parse<'a, Time>(
    mut rest: &'a [u8],
    dialect: Dialect<'_>,
    take_time: impl FnOnce(&mut &'a [u8]) -> Option<Time>,
) -> SyslogFields<'a, Time> {
    let mut fields = SyslogFields::default();
    if matches!(dialect, Dialect::SyslogNg(_)) {
        take_cisco_prefix(&mut rest, &mut fields.data);
    }
    fields.time = take_time(&mut rest);
    match dialect {
        Dialect::Strict if fields.time.is_none() => {}
        Dialect::Strict => {
            fields.host = take_strict_host(&mut rest);
            take_strict_tag(&mut rest, &mut fields);
        }
        Dialect::SyslogNg(_) if fields.time.is_none() => take_syslog_ng_tag(&mut rest, &mut fields),
        Dialect::SyslogNg(rules) => take_syslog_ng_host_and_tag(&mut rest, rules, &mut fields),
    }
    fields.text = Some(rest);
    fields
}

/// A local sender leaves the host out, and starts with the tag.
fn take_strict_host<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (word, after) = split_once(rest, b' ')?;
    let is_tag = word.ends_with(b":") && !word.ends_with(b"::");
    if is_tag {
        return None;
    }
    *rest = after;
    Some(word)
}

/// Only a word that ends in a colon is a tag.
fn take_strict_tag<'a, Time>(rest: &mut &'a [u8], fields: &mut SyslogFields<'a, Time>) {
    let (word, after) = split_once(rest, b' ').unwrap_or((rest, b""));
    let Some(tag) = word.strip_suffix(b":") else {
        return;
    };
    *rest = after;
    match tag.strip_suffix(b"]").and_then(|tag| split_once(tag, b'[')) {
        Some((program, pid)) => {
            fields.program = Some(program);
            fields.pid = Some(pid);
        }
        None => fields.program = Some(tag),
    }
}

/// Before the time, Cisco's routers put a sequence number, and a mark that says whether their clock
/// is synchronised.
fn take_cisco_prefix<'a>(rest: &mut &'a [u8], data: &mut Vec<SdParameter<'a>>) {
    let mut after = *rest;
    let digits = take_while(&mut after, u8::is_ascii_digit);
    if let Some(after) = after.strip_prefix(b": ") {
        data.push(SdParameter {
            element: b"meta",
            name: Some(b"sequenceId"),
            value: digits.into(),
        });
        *rest = after;
    }
    skip(rest, b" ");
    let (is_synced, after) = match *rest {
        [b'*', after @ ..] => (b"0", after),
        [b'.', after @ ..] => (b"1", after),
        _ => return,
    };
    data.push(SdParameter {
        element: b"timeQuality",
        name: Some(b"isSynced"),
        value: is_synced.into(),
    });
    *rest = after;
}

fn take_syslog_ng_host_and_tag<'a, Time>(
    rest: &mut &'a [u8],
    rules: HostRules<'_>,
    fields: &mut SyslogFields<'a, Time>,
) {
    skip(rest, b" ");
    if accept(rest, b"Message forwarded from ") {
        fields.host = Some(take_until(rest, b":"));
        skip(rest, b" :");
    }
    if rest.starts_with(b"last message repeated") {
        return;
    }
    if fields.host.is_none() && rules.is_expected {
        let mut after = *rest;
        match take_host(&mut after, rules) {
            Some(host) if !(rules.is_excluded)(host) => {
                fields.host = Some(host);
                *rest = after;
            }
            _ => fields.has_invalid_host = true,
        }
        skip(rest, b" ");
    }
    take_syslog_ng_tag(rest, fields);
}

/// The first word is the program, whatever follows it.
fn take_syslog_ng_tag<'a, Time>(rest: &mut &'a [u8], fields: &mut SyslogFields<'a, Time>) {
    let start = *rest;
    fields.program = Some(take_until(rest, b" [:"));
    if accept(rest, b"[") {
        let pid = take_until(rest, b" ]:");
        if !rest.is_empty() {
            fields.pid = Some(pid);
        }
        accept(rest, b"]");
    }
    accept(rest, b":");
    accept(rest, b" ");
    fields.legacy_header = Some(&start[..start.len() - rest.len()]);
}
