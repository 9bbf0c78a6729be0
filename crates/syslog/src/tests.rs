//! Pins the lines on which the two dialects differ, so that neither is made like the other by
//! accident.

use crate::scan::{expect, take_until};
use crate::{Dialect, HostRules, Priority, PriorityError, SyslogFields, rfc3164, rfc5424};

const DIALECTS: [Dialect<'static>; 2] = [
    Dialect::Strict,
    Dialect::SyslogNg(HostRules {
        is_expected: true,
        checks_characters: false,
        is_excluded: &|_| false,
    }),
];

/// `host|program|pid|data|text`, with `~` for what is missing.
fn summary<Time>(fields: SyslogFields<'_, Time>) -> String {
    let show = |field: Option<&[u8]>| String::from_utf8_lossy(field.unwrap_or(b"~")).into_owned();
    let data = fields
        .data
        .iter()
        .map(|each| format!("{}={}", show(each.name), show(Some(&each.value))))
        .collect();
    [
        show(fields.host),
        show(fields.program),
        show(fields.pid),
        data,
        show(fields.text),
    ]
    .join("|")
}

#[test]
fn only_syslog_ng_takes_a_priority_without_a_name_or_an_end() {
    let read = |line: &str| DIALECTS.map(|dialect| Priority::take(&mut line.as_bytes(), dialect));
    assert_eq!(read("<191>"), [Ok(Priority(191)), Ok(Priority(191))]);
    assert_eq!(
        read("<192>"),
        [Err(PriorityError::Invalid), Ok(Priority(192))]
    );
    assert_eq!(read("<13"), [Err(PriorityError::Invalid), Ok(Priority(13))]);
    assert_eq!(read("<+5>"), [Ok(Priority(5)), Err(PriorityError::Invalid)]);
    assert_eq!(
        read("13>"),
        [Err(PriorityError::Missing), Err(PriorityError::Missing)]
    );
}

#[test]
fn each_dialect_rejects_an_rfc_5424_header_that_the_other_reads() {
    let read = |line: &str| {
        DIALECTS.map(|dialect| {
            let fields = rfc5424::parse(&mut line.as_bytes(), dialect, |rest| {
                Some(take_until(rest, b" "))
            });
            fields.map_or("invalid".to_owned(), summary)
        })
    };
    assert_eq!(read(r#"T h p 7 - [a x="\]"][b] m"#), ["h|p|7|x=]~=|m"; 2]);
    assert_eq!(read("- - - - - -"), ["~|~|~||~"; 2]);
    assert_eq!(read(r#"T h p 7 - [a x="]"] m"#), ["h|p|7|x=]|m", "invalid"]);
    assert_eq!(read("T h p 7 - [a x=y] m"), ["invalid", "h|p|7|x=y|m"]);
    assert_eq!(read("T h p 7 -  m"), ["invalid", "h|p|7||m"]);
    assert_eq!(
        read("T h p 7 - - \u{feff}\u{feff}m"),
        ["h|p|7||m", "h|p|7||\u{feff}m"]
    );
}

#[test]
fn the_dialects_find_an_rfc_3164_tag_in_different_places() {
    let read = |line: &str| {
        DIALECTS.map(|dialect| {
            summary(rfc3164::parse(line.as_bytes(), dialect, |rest| {
                expect(rest, b"T ")
            }))
        })
    };
    assert_eq!(read("T h p[7]: m"), ["h|p|7||m"; 2]);
    assert_eq!(
        read("T h two words"),
        ["h|~|~||two words", "h|two|~||words"]
    );
    assert_eq!(read("T db: m"), ["~|db|~||m", "db:|m|~||"]);
    assert_eq!(
        read("12: T h p: m"),
        ["~|~|~||12: T h p: m", "h|p|~|sequenceId=12|m"]
    );
}
