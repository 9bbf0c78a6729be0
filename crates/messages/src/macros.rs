//! The names that a template may use, and their values.

use std::io::Write;

use offtake_core::{MessageFlag, StampFormat, ValueType};

use crate::clock::{self, Field, Style};
use crate::message::{Message, Parameter};
use crate::priority::{FACILITIES, LEVELS};
use crate::value::push_list;

#[derive(Clone, PartialEq)]
pub enum Macro {
    Message,
    /// The first of chained hosts.
    Host,
    FullHost,
    LocalHost,
    LogHost,
    Program,
    Pid,
    Id,
    LegacyHeader,
    Header,
    Raw,
    RawSize,
    Format,
    Source,
    Tags,
    Transport,
    Fixed(&'static str),
    /// A port or a protocol of the connection, which a record does not have.
    Zero,
    BsdTag,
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
    /// Beyond what a message comes with, syslog-ng numbers only those that arise on its own host.
    Sequence,
    /// A name that only an edit sets.
    Other(String),
}

/// What a message stores, as opposed to what is worked out from it.
pub static PAIRS: [(&str, Macro); 15] = [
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
    ("TRANSPORT", Macro::Transport),
    (".kafka.topic", Macro::Topic),
    (".kafka.partition", Macro::Partition),
    (".kafka.offset", Macro::Offset),
    (".kafka.key", Macro::Key),
];
const DERIVED: [(&str, Macro); 26] = [
    ("MSG", Macro::Message),
    ("MSGHDR", Macro::Header),
    ("LOGHOST", Macro::LogHost),
    ("TAGS", Macro::Tags),
    ("SOURCEIP", Macro::Fixed("127.0.0.1")),
    ("DESTIP", Macro::Fixed("127.0.0.1")),
    ("PEERIP", Macro::Fixed("127.0.0.1")),
    ("SOURCEPORT", Macro::Zero),
    ("DESTPORT", Macro::Zero),
    ("PEERPORT", Macro::Zero),
    ("PROTO", Macro::Zero),
    ("IP_PROTO", Macro::Zero),
    ("CONTEXT_ID", Macro::Fixed("")),
    ("RAWMSG_SIZE", Macro::RawSize),
    ("SEQNUM", Macro::Sequence),
    ("BSDTAG", Macro::BsdTag),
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
/// These tell of syslog-ng's own process. Leaving them empty would change the output unnoticed.
const LACKING: [&str; 6] = ["HOSTID", "RCPTID", "RUNID", "SYSUPTIME", "UNIQID", "*"];

/// Every macro that is worked out, with its name.
pub fn derived() -> impl Iterator<Item = (String, Macro)> {
    let times = clock::fields().flat_map(|(name, field)| {
        let sent = ["", "S_"].map(|prefix| (format!("{prefix}{name}"), Macro::Sent(field)));
        sent.into_iter().chain(["R_", "C_", "P_"].map(|prefix| (format!("{prefix}{name}"), Macro::Received(field))))
    });
    DERIVED.into_iter().map(|(name, found)| (name.to_owned(), found)).chain(times)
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
            "FULLHOST" => return Ok(Self::FullHost),
            "FULLHOST_FROM" => "HOST_FROM",
            "MSGONLY" | "MSG" => "MESSAGE",
            other => other,
        };
        let stored = PAIRS.iter().find(|(known, _)| *known == name).map(|(_, found)| found.clone());
        match stored.or_else(|| derived().find(|(known, _)| known == name).map(|(_, found)| found)) {
            Some(found) => Ok(found),
            None if name.starts_with(".SDATA.") => Ok(Self::Parameter(name.to_owned())),
            None if LACKING.contains(&name) || name.is_empty() => Err(format!("the macro `${name}` is not available")),
            None => Ok(Self::Other(name.to_owned())),
        }
    }

    /// The name that an edit would set it by.
    pub fn stored_name(&self) -> Option<&str> {
        match self {
            Self::Other(name) | Self::Parameter(name) => Some(name),
            Self::FullHost => Some("HOST"),
            _ => PAIRS.iter().find(|(_, stored)| stored == self).map(|(name, _)| *name),
        }
    }

    pub fn is_unix_time(&self) -> bool {
        matches!(self, Self::Sent(field) | Self::Received(field) if *field == Field::RecordMetadata(Some(StampFormat::Unix)))
    }

    /// Returns the value's type, or `None` if the message has no value for it, not even an empty one.
    pub fn write(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Option<ValueType> {
        let start = out.len();
        let name = if message.edits.is_empty() { None } else { self.stored_name() };
        let kind = match name.and_then(|name| message.edits.iter().rfind(|change| change.name == name)) {
            Some(change) => {
                let (value, kind) = change.value.as_ref()?;
                out.extend_from_slice(value);
                *kind
            }
            None => self.write_unedited(message, style, out)?,
        };
        if message.is_chained && *self == Self::Host {
            let chain = out.split_off(start);
            out.extend_from_slice(crate::hosts::origin(&chain));
        }
        Some(kind)
    }

    fn write_unedited(&self, message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Option<ValueType> {
        use ValueType::{Integer, Text};
        let Message { header, reception, record, .. } = message;
        let (facility, level) = ((header.priority >> 3) as usize & 127, header.priority as usize & 7);
        let parameter =
            |name: &str| message.data.iter().rfind(|each| each.whole_name() == name).map(|found| &found.value[..]);
        let mut show = |kind, value: std::fmt::Arguments<'_>| out.write_fmt(value).ok().map(|()| kind);
        let text = match self {
            Self::Topic | Self::Partition | Self::Offset | Self::Key if reception.has(MessageFlag::NoMetadata) => {
                return None;
            }
            Self::Message => &message.text[..],
            Self::Host | Self::FullHost => header.host?,
            Self::LocalHost => reception.local_host.as_bytes(),
            Self::LogHost => reception.log_host.as_bytes(),
            Self::Program => header.program?,
            Self::Pid => header.pid?,
            Self::Id => header.id?,
            Self::LegacyHeader => header.legacy?,
            Self::Raw => reception.has(MessageFlag::KeepRaw).then_some(message.raw)?,
            Self::Format => header.format.as_bytes(),
            Self::Source => Some(reception.settings.source.as_bytes()).filter(|source| !source.is_empty())?,
            Self::Transport => b"local+kafka",
            Self::Fixed(text) => text.as_bytes(),
            Self::Level => LEVELS[level].as_bytes(),
            Self::Facility if facility < FACILITIES.len() => FACILITIES[facility].as_bytes(),
            Self::Topic => message.partition.topic.as_bytes(),
            Self::Key => record.key.unwrap_or_default(),
            Self::Parameter(name) => parameter(name)?,
            Self::Sequence => parameter(".SDATA.meta.sequenceId").unwrap_or_default(),
            Self::BsdTag => &[b'0' + level as u8, b'A' + facility as u8],
            Self::Other(_) => return None,
            Self::Facility => return show(Text, format_args!("{facility:x}")),
            Self::FacilityNumber => return show(Integer, format_args!("{facility}")),
            Self::LevelNumber => return show(Integer, format_args!("{level}")),
            Self::Priority => return show(Text, format_args!("{}", header.priority)),
            Self::HexPriority => return show(Text, format_args!("{:02x}", header.priority)),
            Self::Partition => return show(Integer, format_args!("{}", message.partition.number)),
            Self::Offset => return show(Integer, format_args!("{}", record.meta.offset)),
            Self::RawSize => return show(Integer, format_args!("{}", record.value.unwrap_or_default().len())),
            Self::Zero => return show(Integer, format_args!("0")),
            Self::Tags => {
                push_list(message.tags(), out);
                return Some(ValueType::List);
            }
            Self::Header => return write_header(message, style, out),
            Self::Data => {
                write_data(&message.data, out);
                return Some(Text);
            }
            Self::Sent(field) | Self::Received(field) => {
                if matches!(self, Self::Sent(_)) { header.time } else { message.received }.write(*field, style, out);
                let unix = if reception.has(MessageFlag::ExactTypes) { ValueType::Time } else { ValueType::Json };
                return Some(if self.is_unix_time() { unix } else { Text });
            }
        };
        out.extend_from_slice(text);
        Some(Text)
    }
}

/// As it came, or else `program[pid]: `.
fn write_header(message: &Message<'_>, style: &Style, out: &mut Vec<u8>) -> Option<ValueType> {
    let start = out.len();
    Macro::LegacyHeader.write(message, style, out);
    if out.len() == start {
        Macro::Program.write(message, style, out)?;
        let program_end = out.len();
        if program_end > start {
            out.push(b'[');
            Macro::Pid.write(message, style, out);
            if out.len() > program_end + 1 {
                out.push(b']')
            } else {
                out.truncate(program_end)
            }
            out.extend_from_slice(b": ");
        }
    }
    Some(ValueType::Text)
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
