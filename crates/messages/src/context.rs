//! What all the messages of one sink share. It is computed once, since it takes look-ups of the
//! host and the time zone.

use jiff::tz::TimeZone;
use offtake_core::{MessageFlag, MessageSettings, OnBadCast};

use crate::clock::zone;
use crate::{hosts, pattern};

pub struct MessageContext {
    pub settings: MessageSettings,
    pub zone: TimeZone,
    /// This machine, as the sender of each message.
    pub local_host: String,
    /// The same, but never put in lower case.
    pub log_host: String,
    pub process_id: String,
    pub bad_host: Option<regex::bytes::Regex>,
    pub on_bad_cast: OnBadCast,
    /// A bit for each of the settings' flags.
    flags: u32,
}

impl MessageContext {
    pub fn new(settings: &MessageSettings, on_bad_cast: OnBadCast) -> Self {
        let has = |flag| settings.flags.contains(&flag);
        let host = if has(MessageFlag::FullHost) {
            hosts::full_name(settings.domain.as_deref())
        } else {
            hosts::short_name()
        };
        Self {
            settings: settings.clone(),
            zone: settings
                .timezone
                .as_deref()
                .and_then(zone)
                .unwrap_or_else(TimeZone::system),
            local_host: if has(MessageFlag::LowerHost) {
                host.to_ascii_lowercase()
            } else {
                host.clone()
            },
            log_host: host,
            on_bad_cast,
            flags: settings
                .flags
                .iter()
                .fold(0, |bits, &flag| bits | 1 << flag as u32),
            process_id: std::process::id().to_string(),
            bad_host: settings
                .bad_host
                .as_deref()
                .and_then(|pattern| pattern::compile(pattern).ok()),
        }
    }

    pub fn has(&self, flag: MessageFlag) -> bool {
        self.flags & 1 << flag as u32 != 0
    }
}
