//! syslog-ng's test of whether a word is a host name, which it applies under both RFCs.

use std::net::Ipv6Addr;

use crate::dialect::HostRules;
use crate::scan::take_until;

const MAX_HOST_BYTES: usize = 255;

/// Takes a word that a space follows, unless it looks like `program[1]` or `program:`. The space
/// stays.
pub fn take_host<'a>(rest: &mut &'a [u8], rules: HostRules<'_>) -> Option<&'a [u8]> {
    let mut after = *rest;
    let word = take_until(&mut after, b" [");
    let is_host = after.starts_with(b" ")
        && word.len() <= MAX_HOST_BYTES
        && (!rules.checks_characters || word.iter().all(is_host_character))
        && (!word.contains(&b':') || is_ipv6_address(word) || may_start_ipv6_address(word));
    if !is_host {
        return None;
    }
    *rest = after;
    Some(word)
}

fn is_host_character(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.:@/".contains(byte)
}

fn is_ipv6_address(word: &[u8]) -> bool {
    str::from_utf8(word).is_ok_and(|word| word.parse::<Ipv6Addr>().is_ok())
}

/// A colon after a few hex digits may be the start of an address, so syslog-ng takes `db:` for a
/// host.
fn may_start_ipv6_address(word: &[u8]) -> bool {
    let mut closed_groups = word.rsplit(|&byte| byte == b':').skip(1);
    closed_groups.clone().count() < 8
        && closed_groups.all(|group| group.len() <= 4 && group.iter().all(u8::is_ascii_hexdigit))
}
