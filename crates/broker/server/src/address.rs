//! Listen and advertised addresses, checked without the network so that a configuration can be
//! checked offline.

use crate::error::Error;

/// Splits `HOST:PORT`, where an IPv6 host is in brackets. Nothing is looked up.
pub fn check_address(address: &str) -> Result<(&str, u16), Error> {
    let split = || {
        let (host, port) = address.rsplit_once(':')?;
        let bracketed = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'));
        let host = bracketed.or((!host.contains(':')).then_some(host))?;
        let is_host = (1..=255).contains(&host.len()) && !host.contains(['/', ' ']);
        is_host.then_some((host, port.parse().ok()?))
    };
    split().ok_or_else(|| Error::Address(address.to_owned()))
}
