//! What has no counterpart in syslog-ng. The suite compares the rest with it.

use offtake_core::{
    Batch, Edit, Filter, MessageFlag, MessageSettings, Partition, RecordMetadata, Transform,
    TransformSettings,
};

use crate::{MessageTransform, check_template};

/// The path and the value that come of `line`.
fn transformed(settings: TransformSettings, line: &[u8]) -> Result<(String, String), String> {
    let message = MessageSettings {
        flags: vec![MessageFlag::Syslog],
        ..MessageSettings::default()
    };
    let mut batch = Batch::default();
    batch.push(
        RecordMetadata {
            slot: 0,
            leader_epoch: 0,
            offset: 7,
            timestamp_ms: 0,
        },
        Some(b"k"),
        Some(line),
    );
    let transform = MessageTransform::new(&TransformSettings {
        message,
        ..settings
    })
    .map_err(|error| error.message())?;
    let mut out = transform.apply(&mut batch.good_records(), &[Partition::new("t", 2)]);
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
    match out.rejects.pop() {
        Some((_, error)) => Err(error.message),
        None => Ok((
            out.batch.path(0).to_owned(),
            text(out.batch.record(0).value),
        )),
    }
}

fn rendered(template: &str, line: &[u8]) -> Result<String, String> {
    transformed(
        TransformSettings {
            template: Some(template.into()),
            ..TransformSettings::default()
        },
        line,
    )
    .map(|(_, value)| value)
}

#[test]
fn kafkas_pairs_keep_their_types_unless_cast() {
    let typed = r#"{"_kafka":{"topic":"t","partition":2,"offset":7,"key":"k"}}"#;
    assert_eq!(
        rendered("$(format-json --key .kafka.*)", b"m").unwrap(),
        typed
    );
    assert_eq!(
        rendered("$(format-json --cast o=${.kafka.offset})", b"m").unwrap(),
        r#"{"o":"7"}"#
    );
    assert!(
        rendered("$(format-json n=int($MSG))", b"p: x")
            .unwrap_err()
            .contains("not of its type")
    );
}

#[test]
fn json_strings_show_bytes_that_are_not_utf_8_as_text() {
    let json = |line| rendered("$(format-json m=$MSG)", line).unwrap();
    assert_eq!(
        json(b"p: \"\\/\x08\x0c\t\x1f\xc3\xa9"),
        r#"{"m":"\"\\/\b\f\t\u001fé"}"#
    );
    assert_eq!(json(b"p: \"\xff\t\xc3"), r#"{"m":"\"\\xff\t\\xc3"}"#);
}

#[test]
fn a_message_cannot_steer_its_path() {
    let path = |line: &[u8]| {
        transformed(
            TransformSettings {
                path_template: Some("$PROGRAM/$MSG".into()),
                ..TransformSettings::default()
            },
            line,
        )
    };
    assert_eq!(
        path(b"..: ../../etc/passwd").unwrap().0,
        "%2E/%2E.%2F..%2Fetc%2Fpasswd"
    );
    assert_eq!(path(b": ").unwrap().0, "%/%");
    assert_eq!(path(b"a: \xff\0b").unwrap().0, "a/%FF%00b");
    assert!(path(&[b'a'; 300]).unwrap_err().contains("too long"));
}

#[test]
fn templates_past_a_limit_are_refused() {
    assert!(
        check_template(&format!("{}x{}", "$(echo ".repeat(20), ")".repeat(20)))
            .unwrap_err()
            .to_string()
            .contains("nested")
    );
    assert!(
        check_template("$RCPTID")
            .unwrap_err()
            .to_string()
            .contains("not available")
    );
}

#[test]
fn no_line_and_no_template_panics_and_json_is_always_balanced() {
    let line = b"<165>1 2003-10-11T22:14:15.003+02:00 h p 7 id [a@1.2 x=\"\\]\" y=z][b] <13>12: *Jan  5 01:02:03.4 2020 db: p[1]: m";
    let template = "${PID:-0}@@$ISODATE $(format-json -s rfc5424 --key .SDATA.* --shift-levels 2 \
                    a.b=int('1') \"c=$(uppercase é$MSG)\")$SDATA";
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..1500 {
        let mut line = line[random.usize(..2) * 67..].to_vec();
        let mut template: Vec<char> = template.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..line.len());
            line[at] = *random.choice(b"<>[]\"\\ :-.09\xff\0").unwrap();
            template.remove(random.usize(..template.len()));
        }
        line.truncate(random.usize(..line.len() * 2));
        let _ = rendered(&template.into_iter().collect::<String>(), &line);
        let json = rendered("$(format-json --scope all-nv-pairs,rfc5424)", &line).unwrap();
        assert_eq!(
            json.matches('{').count(),
            json.matches('}').count(),
            "{json}"
        );
    }
}

#[test]
fn no_text_and_no_function_panics_and_a_list_reads_back() {
    let subject = || "$MSG".to_owned();
    let edits = [
        Edit::ParseJson {
            subject: subject(),
            prefix: String::new(),
            marker: String::new(),
        },
        Edit::ParsePairs {
            subject: subject(),
            prefix: "k.".into(),
            value_separator: b'=',
            pair_separator: ", ".into(),
        },
        Edit::Replace {
            name: "MSG".into(),
            pattern: "(?u)(é|)".into(),
            template: "$1.".into(),
            is_global: true,
            stores_groups: true,
        },
    ];
    let tried = edits.map(|edit| Filter::Any(vec![Filter::Edit(edit), Filter::All(Vec::new())]));
    let template = "$(substr $MSG -9223372036854775808 $a)$(% $a -1)$(if ('$a' <= 1.5) $(padding \
                    $b 3 x) $(sanitize -r é $c))$(replace-delimiter $c $d $MSG)$(format-welf \
                    --scope nv-pairs)$(format-json --scope nv-pairs)";
    let mut random = fastrand::Rng::with_seed(15);
    for round in 0..400 {
        let mut line =
            br#"p: {"a":-9223372036854775808,"b":["x,'\"",""],"c":{"":[1e9]}} k = "v\"" l='', m=a b"#.to_vec();
        let mut template: Vec<char> = template.chars().collect();
        for _ in 0..round % 4 {
            let at = random.usize(3..line.len());
            line[at] = *random.choice(b"{}[]\"'\\ =,:9\xc3").unwrap();
            template.remove(random.usize(..template.len()));
        }
        let settings = TransformSettings {
            filters: vec![Filter::All(tried.to_vec())],
            template: Some(template.into_iter().collect()),
            ..TransformSettings::default()
        };
        assert!(transformed(settings, &line).is_ok() || round % 4 > 0);

        let mut element = || {
            (0..random.usize(..4))
                .map(|_| {
                    random
                        .choice(['a', ',', ' ', '"', '\'', '\\', '\n'])
                        .unwrap()
                })
                .collect()
        };
        let (elements, mut list): ([String; 3], _) =
            ([element(), element(), element()], Vec::new());
        crate::value::push_list(elements.iter().map(String::as_str), &mut list);
        assert_eq!(
            crate::value::list_elements(&list),
            elements.map(String::into_bytes)
        );
    }
}
