//! The names that a template may use, and their values. A name is looked up once, when the template
//! is compiled.

use std::io::Write;

use offtake_core::{MessageFlag, StampFormat, ValueType};
use offtake_syslog::{SYSLOG_NG_FACILITIES, SdParameter};

use crate::clock::{self, TimeField, TimeFormatter};
use crate::error::TemplateError;
use crate::hosts;
use crate::message::LogMessage;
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
    Sent(TimeField),
    Received(TimeField),
    /// Beyond what a message comes with, syslog-ng numbers only those that arise on its own host.
    Sequence,
    /// A name that only an edit sets.
    Other(String),
}

/// What a message stores, as opposed to what is derived from it.
pub static STORED: [(&str, Macro); 15] = [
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
/// These describe syslog-ng's own process. Leaving them empty would change the output unnoticed.
const UNSUPPORTED: [&str; 6] = ["HOSTID", "RCPTID", "RUNID", "SYSUPTIME", "UNIQID", "*"];

/// Every macro that is derived, with its name.
pub fn derived() -> impl Iterator<Item = (String, Macro)> {
    let times = clock::fields().flat_map(|(name, field)| {
        let sent = ["", "S_"].map(|prefix| (format!("{prefix}{name}"), Macro::Sent(field)));
        sent.into_iter().chain(
            ["R_", "C_", "P_"].map(|prefix| (format!("{prefix}{name}"), Macro::Received(field))),
        )
    });
    DERIVED
        .into_iter()
        .map(|(name, found)| (name.to_owned(), found))
        .chain(times)
}

/// A parameter's name as a macro.
pub fn parameter_name(parameter: &SdParameter<'_>) -> String {
    let name = match parameter.name {
        Some(name) => [b".SDATA.", parameter.element, b".", name].concat(),
        None => [b".SDATA.", parameter.element].concat(),
    };
    String::from_utf8_lossy(&name).into_owned()
}

impl Macro {
    pub fn named(name: &str) -> Result<Self, TemplateError> {
        let name = match name {
            "FULLHOST" => return Ok(Self::FullHost),
            "FULLHOST_FROM" => "HOST_FROM",
            "MSGONLY" | "MSG" => "MESSAGE",
            other => other,
        };
        let stored = STORED
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, found)| found.clone());
        match stored.or_else(|| {
            derived()
                .find(|(known, _)| known == name)
                .map(|(_, found)| found)
        }) {
            Some(found) => Ok(found),
            None if name.starts_with(".SDATA.") => Ok(Self::Parameter(name.to_owned())),
            None if UNSUPPORTED.contains(&name) || name.is_empty() => {
                Err(TemplateError::UnsupportedMacro {
                    name: name.to_owned(),
                })
            }
            None => Ok(Self::Other(name.to_owned())),
        }
    }

    /// The name that an edit would set it by.
    pub fn stored_name(&self) -> Option<&str> {
        match self {
            Self::Other(name) | Self::Parameter(name) => Some(name),
            Self::FullHost => Some("HOST"),
            _ => STORED
                .iter()
                .find(|(_, stored)| stored == self)
                .map(|(name, _)| *name),
        }
    }

    pub fn is_unix_time(&self) -> bool {
        matches!(self, Self::Sent(field) | Self::Received(field) if *field == TimeField::Timestamp(Some(StampFormat::Unix)))
    }

    /// Returns the value's type, or `None` if the message has no value for it, not even an empty
    /// one.
    pub fn write(
        &self,
        message: &LogMessage<'_>,
        times: &TimeFormatter,
        out: &mut Vec<u8>,
    ) -> Option<ValueType> {
        let start = out.len();
        let name = if message.edits.is_empty() {
            None
        } else {
            self.stored_name()
        };
        let kind = match name.and_then(|name| message.edits.iter().rfind(|edit| edit.name == name))
        {
            Some(edit) => {
                let value = edit.value.as_ref()?;
                out.extend_from_slice(&value.bytes);
                value.kind
            }
            None => self.write_unedited(message, times, out)?,
        };
        if message.is_chained && *self == Self::Host {
            let chain = out.split_off(start);
            out.extend_from_slice(hosts::origin(&chain));
        }
        Some(kind)
    }

    fn write_unedited(
        &self,
        message: &LogMessage<'_>,
        times: &TimeFormatter,
        out: &mut Vec<u8>,
    ) -> Option<ValueType> {
        use ValueType::{Integer, Text};
        let LogMessage {
            header,
            context,
            record,
            ..
        } = message;
        let facility = header.priority.facility();
        let level = header.priority.level();
        let parameter = |name: &str| {
            message
                .data
                .iter()
                .rfind(|each| parameter_name(each) == name)
                .map(|found| &found.value[..])
        };
        let mut write_as =
            |kind, value: std::fmt::Arguments<'_>| out.write_fmt(value).ok().map(|()| kind);
        let text = match self {
            Self::Topic | Self::Partition | Self::Offset | Self::Key
                if context.has(MessageFlag::NoMetadata) =>
            {
                return None;
            }
            Self::Message => &message.text[..],
            Self::Host | Self::FullHost => header.host?,
            Self::LocalHost => context.local_host.as_bytes(),
            Self::LogHost => context.log_host.as_bytes(),
            Self::Program => header.program?,
            Self::Pid => header.pid?,
            Self::Id => header.id?,
            Self::LegacyHeader => header.legacy?,
            Self::Raw => context.has(MessageFlag::KeepRaw).then_some(message.raw)?,
            Self::Format => header.format.name().as_bytes(),
            Self::Source => {
                Some(context.settings.source.as_bytes()).filter(|source| !source.is_empty())?
            }
            Self::Transport => b"local+kafka",
            Self::Fixed(text) => text.as_bytes(),
            Self::Level => header.priority.level_name().as_bytes(),
            Self::Facility => match SYSLOG_NG_FACILITIES.get(usize::from(facility)) {
                Some(name) => name.as_bytes(),
                None => return write_as(Text, format_args!("{facility:x}")),
            },
            Self::Topic => message.partition.topic.as_bytes(),
            Self::Key => record.key.unwrap_or_default(),
            Self::Parameter(name) => parameter(name)?,
            Self::Sequence => parameter(".SDATA.meta.sequenceId").unwrap_or_default(),
            Self::BsdTag => &[b'0' + level, b'A' + facility],
            Self::Other(_) => return None,
            Self::FacilityNumber => return write_as(Integer, format_args!("{facility}")),
            Self::LevelNumber => return write_as(Integer, format_args!("{level}")),
            Self::Priority => return write_as(Text, format_args!("{}", header.priority.0)),
            Self::HexPriority => return write_as(Text, format_args!("{:02x}", header.priority.0)),
            Self::Partition => {
                return write_as(Integer, format_args!("{}", message.partition.number));
            }
            Self::Offset => return write_as(Integer, format_args!("{}", record.meta.offset)),
            Self::RawSize => {
                return write_as(
                    Integer,
                    format_args!("{}", record.value.unwrap_or_default().len()),
                );
            }
            Self::Zero => return write_as(Integer, format_args!("0")),
            Self::Tags => {
                push_list(message.tags(), out);
                return Some(ValueType::List);
            }
            Self::Header => return write_header(message, times, out),
            Self::Data => {
                write_data(&message.data, out);
                return Some(Text);
            }
            Self::Sent(field) | Self::Received(field) => {
                let time = if matches!(self, Self::Sent(_)) {
                    header.time
                } else {
                    message.received
                };
                time.write(*field, times, out);
                let unix = if context.has(MessageFlag::ExactTypes) {
                    ValueType::Time
                } else {
                    ValueType::Json
                };
                return Some(if self.is_unix_time() { unix } else { Text });
            }
        };
        out.extend_from_slice(text);
        Some(Text)
    }
}

/// As it came, or else `program[pid]: `.
fn write_header(
    message: &LogMessage<'_>,
    times: &TimeFormatter,
    out: &mut Vec<u8>,
) -> Option<ValueType> {
    let start = out.len();
    Macro::LegacyHeader.write(message, times, out);
    if out.len() == start {
        Macro::Program.write(message, times, out)?;
        let program_end = out.len();
        if program_end > start {
            out.push(b'[');
            Macro::Pid.write(message, times, out);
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

fn write_data(data: &[SdParameter<'_>], out: &mut Vec<u8>) {
    for parameters in data.chunk_by(|one, next| one.element == next.element) {
        out.push(b'[');
        out.extend_from_slice(parameters[0].element);
        for SdParameter { name, value, .. } in parameters {
            let Some(name) = name else { continue };
            out.push(b' ');
            out.extend_from_slice(name);
            out.extend_from_slice(b"=\"");
            for &byte in value.iter() {
                if b"\"\\]".contains(&byte) {
                    out.push(b'\\');
                }
                out.push(byte);
            }
            out.push(b'"');
        }
        out.push(b']');
    }
}
