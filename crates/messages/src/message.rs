//! A record as filters and templates see it.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use offtake_core::{MessageFlag, MessageSettings, OnBadCast, Partition, Record, ValueType};

use crate::clock::{Time, zone};
use crate::edits::Change;
use crate::hosts;
use crate::syslog::{self, Flaw};

/// Makes messages of records.
pub struct Reception {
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

/// A parameter of RFC 5424's structured data. An element without any has one whose name is empty.
pub struct Parameter<'a> {
    pub element: &'a [u8],
    pub name: &'a [u8],
    pub value: Cow<'a, [u8]>,
}

#[derive(Clone)]
pub struct Header<'a> {
    pub priority: u32,
    pub time: Time,
    pub host: Option<&'a [u8]>,
    pub program: Option<&'a [u8]>,
    pub pid: Option<&'a [u8]>,
    pub id: Option<&'a [u8]>,
    /// The program and the pid as BSD syslog had them, with their punctuation.
    pub legacy: Option<&'a [u8]>,
    pub format: &'static str,
    /// A bit for each [`Flaw`].
    pub flaws: u8,
}

pub struct Message<'a> {
    pub reception: &'a Reception,
    pub partition: &'a Partition,
    pub record: Record<'a>,
    pub received: Time,
    /// The value without the line breaks and NULs at its end.
    pub raw: &'a [u8],
    pub header: Header<'a>,
    pub data: Vec<Parameter<'a>>,
    pub text: Cow<'a, [u8]>,
    /// Whether the host is a chain of names.
    pub is_chained: bool,
    /// Each hides the earlier values of its name.
    pub edits: Vec<Change>,
}

impl Message<'_> {
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        let flaws = if self.reception.has(MessageFlag::ParserTags) { self.header.flaws } else { 0 };
        let found = Flaw::TAGS.into_iter().filter(move |&(flaw, _)| flaws & flaw.bit() != 0);
        found.map(|(_, tag)| tag).chain(self.reception.settings.tags.iter().map(String::as_str))
    }
}

impl Reception {
    pub fn new(settings: &MessageSettings, on_bad_cast: OnBadCast) -> Self {
        let has = |flag| settings.flags.contains(&flag);
        let host =
            if has(MessageFlag::FullHost) { hosts::full_name(settings.domain.as_deref()) } else { hosts::short_name() };
        Self {
            settings: settings.clone(),
            zone: settings.timezone.as_deref().and_then(zone).unwrap_or_else(TimeZone::system),
            local_host: if has(MessageFlag::LowerHost) { host.to_ascii_lowercase() } else { host.clone() },
            log_host: host,
            on_bad_cast,
            flags: settings.flags.iter().fold(0, |bits, &flag| bits | 1 << flag as u32),
            process_id: std::process::id().to_string(),
            bad_host: settings.bad_host.as_deref().and_then(|pattern| crate::filter::compile(pattern).ok()),
        }
    }

    pub fn has(&self, flag: MessageFlag) -> bool {
        self.flags & 1 << flag as u32 != 0
    }

    pub fn receive<'a>(&'a self, partition: &'a Partition, record: Record<'a>, received: Time) -> Message<'a> {
        let value = record.value.unwrap_or_default();
        let raw = &value[..value.iter().rposition(|byte| !b"\n\0".contains(byte)).map_or(0, |last| last + 1)];
        let priority = u32::from(self.settings.facility.unwrap_or(1)) * 8 + u32::from(self.settings.level.unwrap_or(5));
        let header = Header {
            priority,
            time: received,
            host: None,
            program: None,
            pid: None,
            id: None,
            legacy: None,
            format: "raw",
            flaws: 0,
        };
        let mut message = Message {
            reception: self,
            partition,
            record,
            received,
            raw,
            header,
            data: Vec::new(),
            text: raw.into(),
            is_chained: false,
            edits: Vec::new(),
        };
        if self.has(MessageFlag::Syslog) {
            syslog::parse(&mut message);
        }
        if self.has(MessageFlag::ChainHosts) {
            self.chain_hosts(&mut message);
        }
        self.overrule(&mut message);
        message
    }

    /// A host that is not kept becomes `origin/this machine`.
    fn chain_hosts(&self, message: &mut Message<'_>) {
        let (origin, local) = (message.header.host.filter(|host| !host.is_empty()), self.local_host.as_bytes());
        let is_complaint = message.header.format == syslog::COMPLAINT;
        message.is_chained = self.has(MessageFlag::LocalHost) || (origin.is_none() && !is_complaint);
        if message.is_chained && self.settings.host.is_none() {
            let chain = match is_complaint {
                true => [self.settings.source.as_bytes(), b"@", local].concat(),
                false => [origin.unwrap_or(local), b"/", local].concat(),
            };
            message.change("HOST", Some((chain, ValueType::Text)));
        }
    }

    fn overrule<'a>(&'a self, message: &mut Message<'a>) {
        let header = &mut message.header;
        header.priority = self.settings.priority.map_or(header.priority, u32::from);
        let own_host = header.host.filter(|host| !host.is_empty() && !self.has(MessageFlag::LocalHost));
        header.host =
            self.settings.host.as_deref().map(str::as_bytes).or(own_host).or(Some(self.local_host.as_bytes()));
        if let Some(program) = &self.settings.program {
            (header.program, header.legacy) = (Some(program.as_bytes()), None);
        }
        header.legacy.take_if(|_| self.has(MessageFlag::NoLegacyHeader));
        if self.has(MessageFlag::LocalTime) {
            header.time = message.received;
        }
        if self.has(MessageFlag::OneLine) {
            message.text.to_mut().iter_mut().filter(|byte| b"\r\n\0".contains(byte)).for_each(|byte| *byte = b' ');
        }
    }
}
