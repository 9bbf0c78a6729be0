//! The names that a template may use, and their values.

use std::io::Write;

use offtake_model::MessageFlag;

use crate::clock::{self, Field, Style};
use crate::message::{Message, Parameter};
use crate::priority::{FACILITIES, LEVELS};

#[derive(Clone, PartialEq)]
pub enum Macro {
    Message,
    Host,
    LocalHost,
    Program,
    Pid,
    Id,
    LegacyHeader,
    Header,
    Raw,
    Format,
    Source,
    Tags,
    Fixed(&'static str),
    Priority,
    HexPriority,
    Facility,
    FacilityNumber,
    Level,
    LevelNumber,
    Topic,
    Partition,
    Offset,
    Key,
    Data,
    /// By its whole name, as `.SDATA.origin.ip`.
    Parameter(String),
    Sent(Field),
    Received(Field),
    /// A name that nothing sets.
    Unset,
}

/// What a message stores, as opposed to what is worked out from it.
pub const PAIRS: [(&str, Macro); 15] = [
    ("MESSAGE", Macro::Message),
    ("HOST", Macro::Host),
    ("HOST_FROM", Macro::LocalHost),
    ("PROGRAM", Macro::Program),
    ("PID", Macro::Pid),
    ("MSGID", Macro::Id),
    ("LEGACY_MSGHDR", Macro::LegacyHeader),
    ("RAWMSG", Macro::Raw),
    ("MSGFORMAT", Macro::Format),
    ("SOURCE", Macro::Source),
    ("TRANSPORT", Macro::Fixed("local+kafka")),
    (".kafka.topic", Macro::Topic),
    (".kafka.partition", Macro::Partition),
    (".kafka.offset", Macro::Offset),
    (".kafka.key", Macro::Key),
];
const DERIVED: [(&str, Macro); 15] = [
    ("MSG", Macro::Message),
    ("MSGHDR", Macro::Header),
    ("LOGHOST", Macro::LocalHost),
    ("TAGS", Macro::Tags),
    ("SOURCEIP", Macro::Fixed("127.0.0.1")),
    ("PRI", Macro::Priority),
    ("TAG", Macro::HexPriority),
    ("FACILITY", Macro::Facility),
    ("FACILITY_NUM", Macro::FacilityNumber),
    ("PRIORITY", Macro::Level),
    ("LEVEL", Macro::Level),
    ("SEVERITY", Macro::Level),
    ("LEVEL_NUM", Macro::LevelNumber),
    ("SEVERITY_NUM", Macro::LevelNumber),
    ("SDATA", Macro::Data),
];
/// syslog-ng would give these a value, so leaving them empty would change the output unnoticed.
const LACKING: [&str; 16] = [
    "BSDTAG",
    "CONTEXT_ID",
    "DESTIP",
    "DESTPORT",
    "HOSTID",
    "IP_PROTO",
    "MONTH_WEEK",
    "PEERIP",
    "PEERPORT",
    "PROTO",
    "RAWMSG_SIZE",
    "RCPTID",
    "RUNID",
    "SOURCEPORT",
    "SYSUPTIME",
    "UNIQID",
];

/// Every macro that is worked out, with its name.
pub fn derived() -> impl Iterator<Item = (String, Macro)> {
    let times = clock::fields().flat_map(|(name, field)| {
        let sent = ["", "S_"].map(|prefix| (format!("{prefix}{name}"), Macro::Sent(field)));
        sent.into_iter().chain(["R_", "C_", "P_"].map(|prefix| (format!("{prefix}{name}"), Macro::Received(field))))
    });
    // Beyond this, syslog-ng numbers only the messages that arise on its own host.
    let number = ("SEQNUM", Macro::Parameter(".SDATA.meta.sequenceId".into()));
    DERIVED.into_iter().chain([number]).map(|(name, found)| (name.to_owned(), found)).chain(times)
}

impl Parameter<'_> {
    pub fn whole_name(&self) -> String {
        let dot: &[u8] = if self.name.is_empty() { b"" } else { b"." };
        String::from_utf8_lossy(&[b".SDATA.", self.element, dot, self.name].concat()).into_owned()
    }
}

impl Macro {
    pub fn named(name: &str) -> Result<Self, String> {
        let name = match name {
            "FULLHOST" => "HOST",
            "FULLHOST_FROM" => "HOST_FROM",
            "MSGONLY" => "MESSAGE",
            other => other,
        };
        let stored = PAIRS.iter().find(|(known, _)| *known == name).map(|(_, found)| found.clone());
        let bare = ["S_", "R_", "C_", "P_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        match stored.or_else(|| derived().find(|(known, _)| known == name).map(|(_, found)| found)) {
            Some(found) => Ok(found),
            None if name.starts_with(".SDATA.") => Ok(Self::Parameter(name.to_owned())),
            None if LACKING.contains(&bare) || name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'*') => {
                Err(format!("the macro `${name}` is not available"))
            }
            None => Ok(Self::Unset),
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Partition | Self::Offset | Self::FacilityNumber | Self::LevelNumber)
    }

    /// Returns whether the message has a value for it, if only an empty one.
    pub fn write(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> bool {
        let Message { header, reception, record, .. } = message;
        let (facility, level) = ((header.priority >> 3) as usize & 127, header.priority as usize & 7);
        let settings = &reception.settings;
        let mut show = |value: std::fmt::Arguments<'_>| out.write_fmt(value).is_ok();
        let stored = match self {
            Self::Topic | Self::Partition | Self::Offset | Self::Key if reception.has(MessageFlag::NoMetadata) => None,
            Self::Message => Some(&message.text[..]),
            Self::Host => header.host,
            Self::LocalHost => Some(reception.local_host.as_bytes()),
            Self::Program => header.program,
            Self::Pid => header.pid,
            Self::Id => header.id,
            Self::LegacyHeader => header.legacy,
            Self::Raw => reception.has(MessageFlag::KeepRaw).then_some(message.raw),
            Self::Format => Some(header.format.as_bytes()),
            Self::Source => Some(settings.source.as_bytes()).filter(|source| !source.is_empty()),
            Self::Fixed(text) => Some(text.as_bytes()),
            Self::Level => Some(LEVELS[level].as_bytes()),
            Self::Facility if facility < FACILITIES.len() => Some(FACILITIES[facility].as_bytes()),
            Self::Topic => Some(message.partition.topic.as_bytes()),
            Self::Key => Some(record.key.unwrap_or_default()),
            Self::Parameter(name) => {
                message.data.iter().rfind(|each| each.whole_name() == *name).map(|found| &found.value[..])
            }
            Self::Unset => None,
            Self::Facility => return show(format_args!("{facility:x}")),
            Self::FacilityNumber => return show(format_args!("{facility}")),
            Self::LevelNumber => return show(format_args!("{level}")),
            Self::Priority => return show(format_args!("{}", header.priority)),
            Self::HexPriority => return show(format_args!("{:02x}", header.priority)),
            Self::Partition => return show(format_args!("{}", message.partition.number)),
            Self::Offset => return show(format_args!("{}", record.stamp.offset)),
            Self::Tags => return show(format_args!("{}", settings.tags.join(","))),
            Self::Header => {
                write_header(message, out);
                Some(&b""[..])
            }
            Self::Data => {
                write_data(&message.data, out);
                Some(&b""[..])
            }
            Self::Sent(field) | Self::Received(field) => {
                if matches!(self, Self::Sent(_)) { header.time } else { message.received }.write(*field, style, out);
                Some(&b""[..])
            }
        };
        out.extend_from_slice(stored.unwrap_or_default());
        stored.is_some()
    }
}

fn write_header(message: &Message<'_>, out: &mut Vec<u8>) {
    let header = &message.header;
    let [legacy, program, pid] = [header.legacy, header.program, header.pid].map(Option::unwrap_or_default);
    let parts: &[&[u8]] = match (legacy, program, pid) {
        ([_, ..], ..) => &[legacy],
        (_, [], _) => &[],
        (.., []) => &[program, b": "],
        _ => &[program, b"[", pid, b"]: "],
    };
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

fn write_data(data: &[Parameter<'_>], out: &mut Vec<u8>) {
    for parameters in data.chunk_by(|one, next| one.element == next.element) {
        out.push(b'[');
        out.extend_from_slice(parameters[0].element);
        for Parameter { name, value, .. } in parameters.iter().filter(|parameter| !parameter.name.is_empty()) {
            out.extend([b" ", *name, b"=\""].concat());
            for byte in value.iter() {
                out.extend(b"\"\\]".contains(byte).then_some(b'\\').iter().chain([byte]));
            }
            out.push(b'"');
        }
        out.push(b']');
    }
}
