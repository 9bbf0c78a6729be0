//! The names of levels, facilities and months, which are both read and written.

pub const LEVELS: [&str; 8] = [
    "emerg", "alert", "crit", "err", "warning", "notice", "info", "debug",
];
pub const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];

/// As `format: syslog` writes them.
pub const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv",
    "ftp", "ntp", "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4",
    "local5", "local6", "local7",
];

/// As filters and templates have them: syslog-ng has its own names for three.
pub const SYSLOG_NG_FACILITIES: [&str; 24] = {
    let mut names = FACILITIES;
    names[13] = "security";
    names[14] = "console";
    names[15] = "solaris-cron";
    names
};

const LEVEL_ALIASES: [(&str, &str); 3] =
    [("panic", "emerg"), ("error", "err"), ("warn", "warning")];

fn position(names: &[&str], name: &str) -> Option<u8> {
    names
        .iter()
        .position(|known| known.eq_ignore_ascii_case(name))
        .map(|index| index as u8)
}

/// Also by an older name, such as `warn`.
pub fn level_named(name: &str) -> Option<u8> {
    let alias = LEVEL_ALIASES
        .iter()
        .find(|(alias, _)| alias.eq_ignore_ascii_case(name));
    position(&LEVELS, alias.map_or(name, |(_, level)| level))
}

/// syslog-ng's name for a facility, or its number if it has none.
pub fn facility_name(number: u8) -> String {
    SYSLOG_NG_FACILITIES
        .get(usize::from(number))
        .map_or_else(|| number.to_string(), |name| (*name).to_owned())
}

/// By syslog-ng's name, or by number.
pub fn facility_named(name: &str) -> Option<u8> {
    position(&SYSLOG_NG_FACILITIES, name)
        .or_else(|| name.parse().ok().filter(|&number| number < 128))
}
