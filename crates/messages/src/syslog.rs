//! Fills a message's header from its syslog line. The grammar is in `offtake-syslog`.
//!
//! Unlike `format: syslog`, this rejects nothing: as in syslog-ng, a defect becomes a tag or an
//! error message.

use offtake_core::MessageFlag;
use offtake_syslog::{Dialect, HostRules, Priority, PriorityError, SyslogFields, rfc3164, rfc5424};

use crate::clock::MessageTime;
use crate::message::{LogMessage, MessageFormat, ParserTag};

/// `syslog.err`.
const ERROR_PRIORITY: Priority = Priority(43);

pub fn parse(message: &mut LogMessage<'_>) {
    let context = message.context;
    let dialect = Dialect::SyslogNg(HostRules {
        is_expected: !context.has(MessageFlag::NoHostname),
        checks_characters: context.has(MessageFlag::CheckHost),
        is_excluded: &|host| {
            context
                .bad_host
                .as_ref()
                .is_some_and(|pattern| pattern.is_match(host))
        },
    });
    let mut rest = message.raw;
    message.header.format = MessageFormat::Rfc3164;
    match Priority::take(&mut rest, dialect) {
        Ok(priority) => message.header.priority = priority,
        Err(PriorityError::Missing) => message.header.add_tag(ParserTag::MissingPriority),
        Err(PriorityError::Invalid) => {
            message.header.add_tag(ParserTag::InvalidPriority);
            return;
        }
    }
    if let Some(mut rest) = rfc5424::strip_version(rest) {
        message.header.format = MessageFormat::Rfc5424;
        match rfc5424::parse(&mut rest, dialect, |rest| {
            MessageTime::take_iso(rest, &context.zone)
        }) {
            Some(fields) => store(fields, message),
            None => replace_with_error(message, rest),
        }
    } else if context.has(MessageFlag::NoHeader) {
        message.text = rest.into();
    } else {
        let fields = rfc3164::parse(rest, dialect, |rest| {
            MessageTime::take_rfc3164(rest, &context.zone, message.received)
        });
        if fields.time.is_none() {
            message.header.add_tag(ParserTag::MissingHeader);
        }
        store(fields, message);
    }
}

fn store<'a>(fields: SyslogFields<'a, MessageTime>, message: &mut LogMessage<'a>) {
    let header = &mut message.header;
    match fields.time {
        Some(time) => header.time = time,
        None => header.add_tag(ParserTag::MissingTimestamp),
    }
    if fields.has_invalid_host {
        header.add_tag(ParserTag::InvalidHostname);
    }
    header.host = fields.host;
    header.program = fields.program;
    header.pid = fields.pid;
    header.id = fields.message_id;
    header.legacy = fields.legacy_header;
    message.data = fields.data;
    message.text = fields.text.unwrap_or_default().into();
}

/// Makes it the message that syslog-ng logs instead, which marks the last byte that was read before
/// `unread`.
fn replace_with_error(message: &mut LogMessage<'_>, unread: &[u8]) {
    let (before, after) = message
        .raw
        .split_at((message.raw.len() - unread.len()).saturating_sub(1));
    message.text = [b"Error processing log message: ", before, b">@<", after]
        .concat()
        .into();
    let header = &mut message.header;
    header.priority = ERROR_PRIORITY;
    header.program = Some(b"syslog-ng");
    header.pid = Some(message.context.process_id.as_bytes());
    header.format = MessageFormat::SyslogError;
    header.parser_tags = 0;
}
