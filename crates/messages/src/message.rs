//! A record as filters and templates see it.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use offtake_model::{MessageFlag, MessageSettings, Partition, Record};

use crate::clock::{Time, zone};
use crate::syslog;

/// Makes messages of records.
pub struct Reception {
    pub settings: MessageSettings,
    pub zone: TimeZone,
    /// Without its domain.
    pub local_host: String,
    pub process_id: String,
    pub bad_host: Option<regex::bytes::Regex>,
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
}

impl Reception {
    pub fn new(settings: &MessageSettings) -> Self {
        let host = offtake_model::host_name();
        Self {
            settings: settings.clone(),
            zone: settings.timezone.as_deref().and_then(zone).unwrap_or_else(TimeZone::system),
            local_host: host.split('.').next().unwrap_or_default().to_owned(),
            process_id: std::process::id().to_string(),
            bad_host: settings.bad_host.as_deref().and_then(|pattern| crate::filter::compile(pattern).ok()),
        }
    }

    pub fn has(&self, flag: MessageFlag) -> bool {
        self.settings.flags.contains(&flag)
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
        };
        let mut message =
            Message { reception: self, partition, record, received, raw, header, data: Vec::new(), text: raw.into() };
        if self.has(MessageFlag::Syslog) {
            syslog::parse(&mut message);
        }
        self.overrule(&mut message);
        message
    }

    fn overrule<'a>(&'a self, message: &mut Message<'a>) {
        let header = &mut message.header;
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
