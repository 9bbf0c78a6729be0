//! What the parsers of both RFCs return, so that a caller handles either alike.

use std::borrow::Cow;

/// All that follows the priority. A field that is missing, or is RFC 5424's `-`, is `None`.
pub struct SyslogFields<'a, Time> {
    pub time: Option<Time>,
    pub host: Option<&'a [u8]>,
    /// Whether syslog-ng would have looked for a host name, and found none.
    pub has_invalid_host: bool,
    pub program: Option<&'a [u8]>,
    pub pid: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    /// RFC 3164's program and pid with their punctuation, which syslog-ng keeps as
    /// `LEGACY_MSGHDR`.
    pub legacy_header: Option<&'a [u8]>,
    pub data: Vec<SdParameter<'a>>,
    pub text: Option<&'a [u8]>,
}

impl<Time> Default for SyslogFields<'_, Time> {
    fn default() -> Self {
        Self {
            time: None,
            host: None,
            has_invalid_host: false,
            program: None,
            pid: None,
            message_id: None,
            legacy_header: None,
            data: Vec::new(),
            text: None,
        }
    }
}

/// A parameter of RFC 5424's structured data.
pub struct SdParameter<'a> {
    pub element: &'a [u8],
    /// `None`, with an empty value, stands for an element that has no parameters.
    pub name: Option<&'a [u8]>,
    pub value: Cow<'a, [u8]>,
}
