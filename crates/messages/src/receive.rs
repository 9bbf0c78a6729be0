//! Makes a message of a record, as a syslog-ng source does: defaults first, then the parsed header,
//! then overrides.

use offtake_core::{MessageFlag, Partition, Record};
use offtake_syslog::Priority;

use crate::clock::MessageTime;
use crate::context::MessageContext;
use crate::message::{LogMessage, MessageFormat, MessageHeader};
use crate::syslog;
use crate::value::{TypedValue, replace_bytes};

/// `user`.
const DEFAULT_FACILITY: u8 = 1;
/// `notice`.
const DEFAULT_LEVEL: u8 = 5;

pub fn receive<'a>(
    context: &'a MessageContext,
    partition: &'a Partition,
    record: Record<'a>,
    received: MessageTime,
) -> LogMessage<'a> {
    let settings = &context.settings;
    let value = record.value.unwrap_or_default();
    let raw = &value[..value
        .iter()
        .rposition(|byte| !b"\n\0".contains(byte))
        .map_or(0, |last| last + 1)];
    let header = MessageHeader {
        priority: Priority::new(
            settings.facility.unwrap_or(DEFAULT_FACILITY),
            settings.level.unwrap_or(DEFAULT_LEVEL),
        ),
        time: received,
        host: None,
        program: None,
        pid: None,
        id: None,
        legacy: None,
        format: MessageFormat::Raw,
        parser_tags: 0,
    };
    let mut message = LogMessage {
        context,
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
    if context.has(MessageFlag::Syslog) {
        syslog::parse(&mut message);
    }
    if context.has(MessageFlag::ChainHosts) {
        chain_hosts(&mut message);
    }
    apply_overrides(&mut message);
    message
}

/// A host that is not kept becomes `origin/this machine`.
fn chain_hosts(message: &mut LogMessage<'_>) {
    let context = message.context;
    let origin = message.header.host.filter(|host| !host.is_empty());
    let local = context.local_host.as_bytes();
    let is_error = message.header.format == MessageFormat::SyslogError;
    message.is_chained = context.has(MessageFlag::LocalHost) || (origin.is_none() && !is_error);
    if message.is_chained && context.settings.host.is_none() {
        let chain = if is_error {
            [context.settings.source.as_bytes(), b"@", local].concat()
        } else {
            [origin.unwrap_or(local), b"/", local].concat()
        };
        message.set("HOST", TypedValue::text(chain));
    }
}

fn apply_overrides(message: &mut LogMessage<'_>) {
    let context = message.context;
    let header = &mut message.header;
    if let Some(priority) = context.settings.priority {
        header.priority = Priority(priority.into());
    }
    if let Some(host) = &context.settings.host {
        header.host = Some(host.as_bytes());
    } else if context.has(MessageFlag::LocalHost) || header.host.is_none_or(<[u8]>::is_empty) {
        header.host = Some(context.local_host.as_bytes());
    }
    if let Some(program) = &context.settings.program {
        header.program = Some(program.as_bytes());
        header.legacy = None;
    }
    if context.has(MessageFlag::NoLegacyHeader) {
        header.legacy = None;
    }
    if context.has(MessageFlag::LocalTime) {
        header.time = message.received;
    }
    if context.has(MessageFlag::OneLine) {
        replace_bytes(message.text.to_mut(), b"\r\n\0", b' ');
    }
}
