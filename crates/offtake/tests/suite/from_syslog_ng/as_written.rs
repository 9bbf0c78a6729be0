//! The language as people write it, with Debian's syslog-ng as the judge.

use std::fs;
use std::process::Command;

use offtake_testkit::Process;

use super::{LINES, judged, judged_as, judged_from, to_file};
use crate::scene::Scene;

const STRUCTURED: &str = r#"<14>Jan  2 03:04:05 h app[3]: {"user":{"name":"ann \"a\"","id":7,"admin":true,"home":null},"roles":["a b","c",""],"none":{}} tail
<14>Jan  2 03:04:06 h app[4]: {"user":{"id":"12"},"MESSAGE":"from the JSON","PROGRAM":"other"}
<14>Jan  2 03:04:06 h app[4]: {"MSG":"by its short name"}
<14>Jan  2 03:04:07 h app[5]: {"cut": "short
<14>Jan  2 03:04:08 h app[6]: @cee: {"marked":1}
<14>Jan  2 03:04:09 h fw: stray src=10.0.0.1 dst = 10.0.0.2, note="two \"words\"" path=/a b c empty= last='x'y z=1
<14>Jan  2 03:04:10 h fw: =1 a==2 b:3;c:4 open="never closed
"#;

/// A path for each filter, to a file of its own.
fn filtered(filters: &[&str]) -> String {
    let path = |(index, filter)| {
        format!(
            "log {{ source(s); filter {{ {filter} }}; {} }};\n",
            to_file(&format!("{index}"), "template(\"$MSG\\n\")")
        )
    };
    filters.iter().enumerate().map(path).collect()
}

/// A file for each template.
fn written(templates: &[&str]) -> String {
    let file = |(index, template): (usize, &&str)| {
        to_file(
            &format!("t{index}"),
            &format!(
                "template(\"{}\\n\")",
                template.replace('\\', r"\\").replace('"', "\\\"")
            ),
        )
    };
    templates.iter().enumerate().map(file).collect()
}

#[test]
fn a_semicolon_may_be_left_out_or_doubled_where_syslog_ng_allows_it() {
    let scene = Scene::new(1);
    for (is_valid, text) in [
        (true, "filter f { level(err) };"),
        (true, "filter f { level(err);; };;"),
        (
            true,
            "log { source(s);; filter { level(err) }; if (level(err);) { destination(d); };; };",
        ),
        (
            true,
            "log { source(s); rewrite { set(\"a\" condition(level(err);)); }; };",
        ),
        (true, "block filter b() { level(err) }; filter f { b() };"),
        (true, "block root b() { filter f { level(err); }; }; b()"),
        (
            true,
            "log { source(s); \\\n destination(d); }; log { }; options { };",
        ),
        (
            true,
            "options { keep-hostname(2); owner(); perm(); sync-freq(0); suppress(0); check-hostname(yes); };",
        ),
        (
            true,
            "log { source(s); destination { file(\"g\" time-reopen(5) flags(ignore-errors)); }; };",
        ),
        (
            true,
            "@define allow-config-dups 1\nfilter f { level(err) }; filter f { level(info) };",
        ),
        (false, "filter f { level(err) }; filter f { level(info) };"),
        (false, "log { source(s); destination(d) };"),
        (false, "destination e { file(\"g\") };"),
        (false, "options { keep-hostname(yes) };"),
        (false, "rewrite r { set(\"a\") };"),
        (false, "filter f { level(err); }"),
    ] {
        let whole = |driver: &str| {
            let objects = format!("source s {{ {driver}; }};\ndestination d {{ file(\"f\"); }};");
            format!("@version: 3.38\n{objects}\nlog {{ source(s); destination(d); }};\n{text}\n")
        };
        fs::write(scene.path("theirs.conf"), whole("stdin()")).unwrap();
        let judge = "PATH=$PATH:/usr/sbin; syslog-ng --syntax-only --no-caps -f theirs.conf";
        let theirs = Process::start(
            Command::new("sh")
                .args(["-c", judge])
                .current_dir(scene.path("")),
        )
        .wait();
        scene.file(&whole("kafka(bootstrap-servers(k) topic(t => 0))"));
        let ours = scene.run("check");
        assert_eq!(
            [theirs.code == Some(0), ours.code == Some(0)],
            [is_valid; 2],
            "{text}\n{}",
            ours.stderr
        );
    }
}

#[test]
fn semicolons_and_further_functions_in_filters_agree_with_syslog_ng() {
    let filters = [
        "level(crit) or level(notice); facility(local4)",
        "level(crit); or level(debug);",
        "level(crit) or level(debug); and facility(auth)",
        "(level(notice); facility(user);) or (level(emerg))",
        "netmask(127.0.0.0/8) and not netmask(\"10.0.0.0/255.0.0.0\") and level(debug)",
        "tags(\"other\", \"mine\") and not tags(\"other\") and source(s) and level(info)",
        "in-list(\"programs.list\", value(\"PROGRAM\"))",
        "match(\"^su.$\" template(\"$PROGRAM!\"))",
        "source(s)",
        r"message('caf[éè]{2}') or message('^tab\hand') or message('BFG!\Z')",
    ];
    assert_eq!(judged("tags(mine)", &filtered(&filters)), filters.len());
}

#[test]
fn comparisons_agree_with_syslog_ng_with_and_without_types() {
    let sides = [
        r#""$PID" OP 77"#,
        r#""$PID" OP "$LEVEL_NUM""#,
        r#""$PROGRAM" OP "myproc""#,
        r#""${LEVEL_NUM}" OP 5"#,
        r#""$PID" OP """#,
        r#""$PID" OP "$MSGID""#,
        r#"int("$PID") OP 9.0"#,
        r#""$(length $MSG)" OP 0x14"#,
    ];
    // Debian's `===` tells two kinds of integer apart, which 4.11 does not.
    let operators = "eq ne lt le gt ge == != < <= > >=".split(' ');
    let filters: Vec<_> = operators
        .flat_map(|operator| sides.map(|sides| sides.replace("OP", operator)))
        .collect();
    let paths = filtered(&filters.iter().map(String::as_str).collect::<Vec<_>>());
    for version in ["3.7", "3.38", "4.0"] {
        assert!(judged_as(version, LINES, "", &paths) > filters.len() / 2);
    }
}

#[test]
fn functions_and_rarer_macros_agree_with_syslog_ng() {
    let templates = [
        "$(format-welf --scope rfc5424 id=$PRI said='$PROGRAM \"x\\n' to=a\\ b)",
        "$(length $MSG $PID)|$(strip \" $MSG\" '' $PID)|$(or $PID $MSGID none)|$(padding $PID 5 xy)|$(padding $PID 3)",
        "$(substr $MSG 4)|$(substr $MSG -6 3)|$(substr $MSG 2 -20)|$(substr $MSG 30 99)|$(substr $MSG x)",
        "$(sanitize $PROGRAM $MSG)|$(sanitize -C --invalid-chars=' :' -r . $MSG)|$(replace-delimiter ' /' _ $MSG)",
        "$(base64-encode $MSG $PID)|$(url-encode $MSG)|$(indent-multi-line \"a\nb\n\tc\")",
        "$(+ $PID 1)|$(- $PRI 20)|$(* $PRI 0.5)|$(/ 100 $LEVEL_NUM)|$(% $PRI 8)",
        "$(if (\"$PID\" eq \"\") none \"pid $PID\")|$(if ($LEVEL_NUM < 4) bad fine)",
        "$BSDTAG|$MONTH_WEEK|$DESTIP|$DESTPORT|$PROTO|$CONTEXT_ID|$1",
        "$(template t_named)x|$(shout)",
    ];
    let rest = format!(
        "template t_named \"\\\"$HOST\\\"'s $PID\"; template-function shout \"$(uppercase $PROGRAM)!\";
         log {{ source(s); {} {} {} }};",
        written(&templates),
        to_file("joined", "template(\"$HOST \\\n$PID\\n\")"),
        to_file("one-line", "template(\"$HOST\\r\\n\\\"$MSG\\\"\\n\") flags(no-multi-line)"),
    );
    assert_eq!(judged("keep-hostname(yes)", &rest), templates.len() + 2);
}

#[test]
fn a_name_that_is_not_set_is_null_in_json_only_from_version_4_on() {
    let templates = [
        "$(format-json p=$PID i=$MSGID x=$NOTHING d=${PID:-0} two=$PID$MSGID s=string($PID) n=$LEVEL_NUM)",
        "$(format-json u=$UNIXTIME l=$(length $MSG) j=$(format-json a=$PRI) e=${.SDATA.exampleSDID@32473.iut})",
        "$(format-json --cast p=$PID)$(format-json --omit-empty-values p=$PID h=$HOST)",
    ];
    for version in ["3.38", "4.0"] {
        assert_eq!(
            judged_as(
                version,
                LINES,
                "",
                &format!("log {{ source(s); {} }};", written(&templates))
            ),
            3
        );
    }
}

#[test]
fn this_machines_name_agrees_with_syslog_ng() {
    let path = format!(
        "log {{ source(s); {} }};",
        written(&["$HOST|$FULLHOST|$HOST_FROM|$LOGHOST"])
    );
    for options in [
        "",
        "custom-domain(\"Example.COM\");",
        "custom-domain(\"Example.COM\"); normalize-hostnames(yes);",
    ] {
        assert_eq!(
            judged(
                "",
                &format!("options {{ use-fqdn(yes); {options} }};\n{path}")
            ),
            1
        );
    }
}

#[test]
fn rewrite_rules_agree_with_syslog_ng_and_stay_on_their_path() {
    let shown = |name: &str| {
        to_file(
            name,
            "template(\"$HOST|$MSGHDR|$MSG|${note}|$1|${word}\\n\")",
        )
    };
    let rest = format!(
        r#"rewrite r_all {{
             set("$PROGRAM@$HOST" value("HOST"));
             set("renamed" value("PROGRAM") condition(level(notice) or "$PID" eq "9"));
             unset(value("PID") condition(facility(local4)));
             subst("([aeiou]+)(?<word>n)?", "<$1>", flags(global, ignore-case));
             subst("x*", "-", value("HOST") flags(global));
             subst("t", "T", type(string) flags(substring));
           }};
           log {{ source(s); {} rewrite(r_all); {} filter {{ program(renamed) }}; {} flags(final); }};
           log {{ source(s); {} }};
           log {{ source(s);
             if (message("(\\w+) (?<word>\\w+)$" flags(store-matches))) {{ rewrite {{ set("$2!" value("note")); }}; }}
             elif {{ rewrite {{ set("lost" value("note")); }}; filter {{ level(debug) }}; }}
             else {{ rewrite {{ set("other"); }}; }};
             {} }};
           destination d_twice {{ file("`out`/twice" template("$MSG\n")); }};
           log {{ source(s); destination(d_twice); rewrite {{ set("again"); }}; destination(d_twice); }};"#,
        shown("before"),
        shown("after"),
        shown("renamed"),
        shown("untouched"),
        shown("branches"),
    );
    assert_eq!(judged("keep-hostname(yes)", &rest), 6);
}

#[test]
fn parsers_agree_with_syslog_ng() {
    let json = |name: &str, key: &str| {
        to_file(
            name,
            &format!("template('$MSGHDR$MSG $(format-json --key {key})\n')"),
        )
    };
    let rest = format!(
        r#"parser p_json {{ json-parser(prefix(".j.")); }};
           log {{ source(s); parser(p_json); {} filter {{ "${{.j.user.id}}" > 9 }}; {} }};
           log {{ source(s); if {{ parser {{ json-parser(); }}; }} elif {{ parser {{ json-parser(marker("@cee:") prefix("user.")); }}; }}
                 else {{ rewrite {{ set("1" value("user.failed")); }}; }}; {} }};
           log {{ source(s); parser {{ kv-parser(prefix("k.")); }}; {} }};
           log {{ source(s); parser {{ kv-parser(prefix("k.") value-separator(":") pair-separator(";") template("$MSG;p:$PID")); }}; {} }};"#,
        json("json", ".j.*"),
        json("compared", ".j.user.id"),
        json("either", "user.*"),
        to_file("pairs", "template('$(format-welf k.*)\n')"),
        to_file("colons", "template('$(format-welf k.*)\n')"),
    );
    for version in ["3.38", "4.0"] {
        assert_eq!(judged_as(version, STRUCTURED, "", &rest), 5);
    }
}

#[test]
fn junctions_and_channels_agree_with_syslog_ng() {
    let plain = |name: &str| to_file(name, "template(\"${note} $MSG\\n\")");
    let rest = format!(
        r#"destination d {{ channel {{ filter {{ level(notice) }}; {} }}; }};
           log {{ source(s); destination(d);
             junction {{
               channel {{ filter {{ level(notice) }}; rewrite {{ set("first" value("note")); }}; flags(final); }};
               channel {{ filter {{ facility(local4, auth) }}; {} }}; }};
             {} }};
           log {{ source(s); junction {{ channel {{ filter {{ level(crit) }}; {} }}; channel {{ {} }}; }}; }};"#,
        plain("inside"),
        plain("second"),
        plain("joined"),
        plain("one"),
        plain("other"),
    );
    assert_eq!(judged("", &rest), 5);
}

#[test]
fn a_channel_in_a_source_comes_before_each_path() {
    let source = r#"channel { source { DRIVER; }; filter { level(notice..emerg) }; rewrite { set("$PID!" value("note")); }; };"#;
    let shown = |name: &str| to_file(name, "template(\"$SOURCE ${note} $MSG\\n\")");
    let rest = format!(
        "log {{ source(s); filter {{ level(crit) }}; {} flags(final); }};
         log {{ source(s); log {{ {} }}; flags(final); }};",
        shown("first"),
        shown("others"),
    );
    assert_eq!(
        judged_from(source, "3.38", LINES, "log-fetch-limit(1k)", &rest),
        2
    );
}

#[test]
fn on_error_decides_for_each_destination_what_becomes_of_a_bad_cast() {
    // The judge writes a stray comma when it leaves out the first member, so that one has a good
    // cast.
    let template =
        "template('$(format-json a=$PRI b.pid=int($MSGID) z=int($PRI) c=boolean($PROGRAM))\n')";
    let rest = format!(
        "options {{ on-error(\"fallback-to-string\"); }}; log {{ source(s); {} {} }};",
        to_file("text", template),
        to_file(
            "omitted",
            &format!("{template} on-error(\"silently-drop-property\")")
        ),
    );
    assert_eq!(judged("", &rest), 2);
}

#[test]
fn debians_own_file_runs_and_leaves_the_terminals_to_syslog_ng() {
    let stock = fs::read_to_string("/etc/syslog-ng/syslog-ng.conf").unwrap();
    let stock = stock
        .replace("\"/var/log/", "\"`out`/")
        .replace("@include \"/etc/syslog-ng/", "@include \"");
    assert!(
        stock.contains("usertty(") && stock.contains("pipe(\"/dev/") && stock.contains("system();")
    );

    let scene = Scene::new(1);
    scene.send(LINES.lines());
    let source = "kafka(bootstrap-servers('$BROKERS') topic($TOPIC => 0)); system();";
    scene.file(
        &stock
            .replace("`out`", "logs")
            .replace("system();", source)
            .replace("\"/dev/", "\"dev/"),
    );
    let exit = scene
        .load()
        .says("`usertty(root)` is left to syslog-ng")
        .says("`pipe(dev/xconsole)` is left to");
    exit.says("`system()` of source `s_src` are left");
    assert!(
        scene
            .read("logs/auth.log")
            .ends_with("su: 'su root' failed for lonvick on /dev/pts/8\n")
    );

    // The judge gets the filters and the files, without what would touch this machine.
    let is_harmless = |line: &&str| {
        let line = line.trim_start();
        (line.starts_with("filter")
            || line.starts_with("log")
            || line.starts_with("not ")
            || line.starts_with("local6"))
            || (line.starts_with("destination") && line.contains("`out`"))
    };
    let kept: Vec<_> = stock
        .lines()
        .filter(is_harmless)
        .filter(|line| !line.contains("d_console"))
        .collect();
    assert!(judged("", &kept.join("\n").replace("s_src", "s")) >= 8);
}

#[test]
fn a_pipe_for_data_is_never_left_out_and_a_console_alone_is_written() {
    let scene = Scene::new(1);
    let check = |destinations: &str| {
        let source = "source { kafka(bootstrap-servers('$BROKERS') topic($TOPIC => 0)); };";
        scene.file(&format!(
            "@version: 4.11\nlog {{ {source} destination {{ {destinations} }}; }};"
        ));
        scene.run("check")
    };
    check("file('all.log'); pipe('alerts.fifo');")
        .expect(2)
        .says("named pipe");
    check("usertty(root);")
        .expect(2)
        .says("no other destination");
    assert!(
        check("file('/dev/tty12');")
            .expect(0)
            .stdout
            .contains("/dev/tty12")
    );
}
