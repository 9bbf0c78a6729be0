//! Host names for `$HOST` and the like. A record has no sender's address, so this machine counts as
//! its sender.

use std::sync::LazyLock;

use dns_lookup::{AddrInfoHints, getaddrinfo};
use offtake_core::host_name;

const AI_CANONNAME: i32 = 2;

pub fn short_name() -> String {
    host_name().split('.').next().unwrap_or_default().to_owned()
}

/// With `domain`, or else with the one that the system knows of.
pub fn full_name(domain: Option<&str>) -> String {
    static RESOLVED: LazyLock<String> = LazyLock::new(resolve_full_name);
    domain.map_or_else(
        || RESOLVED.clone(),
        |domain| format!("{}.{domain}", short_name()),
    )
}

fn resolve_full_name() -> String {
    let name = host_name();
    if name.contains('.') {
        name
    } else {
        canonical(&name)
            .filter(|found| found.contains('.'))
            .unwrap_or(name)
    }
}

fn canonical(name: &str) -> Option<String> {
    let hints = AddrInfoHints {
        flags: AI_CANONNAME,
        ..AddrInfoHints::default()
    };
    getaddrinfo(Some(name), None, Some(hints))
        .ok()?
        .flatten()
        .find_map(|address| address.canonname)
}

/// The first of chained names, as in `origin/relay` and `source@origin`.
pub fn origin(chain: &[u8]) -> &[u8] {
    let hosts = chain
        .iter()
        .position(|&byte| byte == b'@')
        .map_or(chain, |at| &chain[at + 1..]);
    hosts.split(|&byte| byte == b'/').next().unwrap_or_default()
}
