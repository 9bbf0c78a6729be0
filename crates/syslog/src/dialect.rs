//! The choice between the two ways to read a line, which every rule of the grammar is given.

#[derive(Clone, Copy)]
pub enum Dialect<'r> {
    /// For `format: syslog`, where a line that does not follow an RFC is a bad record.
    Strict,
    /// Finds the fields that syslog-ng would, in any bytes.
    SyslogNg(HostRules<'r>),
}

/// syslog-ng's options for telling a host name from the start of the message.
#[derive(Clone, Copy)]
pub struct HostRules<'r> {
    /// Whether an RFC 3164 header may have a host name. The opposite of `flags(no-hostname)`.
    pub is_expected: bool,
    /// `check-hostname()`.
    pub checks_characters: bool,
    /// `bad-hostname()`, which only RFC 3164 obeys.
    pub is_excluded: &'r dyn Fn(&[u8]) -> bool,
}
