//! The names of levels and facilities.

pub const LEVELS: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
pub const FACILITIES: [&str; 24] = [
    "kern",
    "user",
    "mail",
    "daemon",
    "auth",
    "syslog",
    "lpr",
    "news",
    "uucp",
    "cron",
    "authpriv",
    "ftp",
    "ntp",
    "security",
    "console",
    "solaris-cron",
    "local0",
    "local1",
    "local2",
    "local3",
    "local4",
    "local5",
    "local6",
    "local7",
];

fn number(names: &[&str], name: &str) -> Option<u8> {
    names.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|index| index as u8)
}

pub fn level_named(name: &str) -> Option<u8> {
    let older = [("panic", "emerg"), ("error", "err"), ("warn", "warning")];
    number(&LEVELS, older.iter().find(|(old, _)| old.eq_ignore_ascii_case(name)).map_or(name, |(_, new)| new))
}

/// Its number, if it has no name.
pub fn facility_name(number: u8) -> String {
    FACILITIES.get(usize::from(number)).map_or_else(|| number.to_string(), |name| (*name).to_owned())
}

/// Also by number.
pub fn facility_named(name: &str) -> Option<u8> {
    number(&FACILITIES, name).or_else(|| name.parse().ok().filter(|&number| number < 128))
}
