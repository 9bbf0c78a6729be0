//! syslog-ng's configurations. Debian's syslog-ng has no Kafka source, so it judges the same lines
//! from its stdin.

mod as_written;
mod kafka_source;

use std::fs;
use std::process::Command;

use offtake_testkit::{Process, unique, wait_until};

use crate::producing::output;
use crate::scene::{Scene, json, lines};

const LINES: &str = r#"<34>Oct 11 22:14:15 mymachine su: 'su root' failed for lonvick on /dev/pts/8
<13>Feb  5 17:32:18 10.0.0.99 myproc[1024]: Use the BFG!
<165>1 2003-10-11T22:14:15.003Z machine.example.com evntslog - ID47 [exampleSDID@32473 iut="3" eventSource="App\"l\]"] An application event
<165>1 2003-08-24T05:14:15.000003-07:00 192.0.2.1 myproc 8710 - - %% It's time to make the do-nuts.
<78>2024-02-29T23:59:58+02:00 web-1 CRON[77]: (root) CMD (run-parts "/etc/cron.hourly")
<22>Mar  1 01:02:03 mx postfix/smtpd[9]: connect from café\unknown[::1]
<191>Dec 31 23:59:59 db-2 kernel: tab	and Trailing space 
<0>Jan  1 00:00:00 web-2 sshd[1]: ERROR: all is lost
<11>Jun 15 2021 12:00:00 router app: year inside
<12>Jul  4 10:00:00 sudo[5]: no host here
"#;

const FIELDS: &str = "$FACILITY|$FACILITY_NUM|$LEVEL|$LEVEL_NUM|$PRI|$TAG|$HOST|$PROGRAM|${PID:-none}|$MSGID|$MSGHDR|$MESSAGE|$SDATA|${.SDATA.exampleSDID@32473.iut}";
const TIMES: &str = "$DATE|$ISODATE|$FULLDATE|$STAMP|$UNIXTIME|$YEAR-$MONTH-$DAY $HOUR:$MIN:$SEC.$MSEC|$TZOFFSET|$WEEKDAY|$MONTH_ABBREV|$$";

/// Runs `rest` under syslog-ng and under Offtake, each in its own folder, and compares all that
/// they write.
fn judged(options: &str, rest: &str) -> usize {
    judged_as("3.38", LINES, options, rest)
}

/// Under `@version: 4.0`, Debian's syslog-ng has the types of 4.
fn judged_as(version: &str, input: &str, options: &str, rest: &str) -> usize {
    judged_from("DRIVER;", version, input, options, rest)
}

/// `source` is the body of the source `s`, with `DRIVER` for what reads the lines.
fn judged_from(source: &str, version: &str, input: &str, options: &str, rest: &str) -> usize {
    let scene = Scene::new(1);
    scene.send(input.lines());
    fs::write(scene.path("programs.list"), "su\nCRON\n\nmy\n").unwrap();
    let configure = |folder: &str, driver: &str| {
        fs::create_dir(scene.path(folder)).unwrap();
        let head = format!(
            "@version: {version}\n@define out \"{}\"\nsource s {{ {} }};\n",
            scene.path(folder).display(),
            source.replace("DRIVER", driver)
        );
        fs::write(
            scene.path(&format!("{folder}.conf")),
            format!("{head}options {{ create_dirs(yes); mark-freq(0); }};\n{rest}"),
        )
        .unwrap();
    };
    configure(
        "theirs",
        &format!("stdin(flags(syslog-protocol) {options})"),
    );
    configure(
        "ours",
        &format!(
            "kafka(bootstrap-servers('{}') topic({} => 0) {options})",
            scene.kafka.brokers, scene.topic
        ),
    );
    let judge = "PATH=$PATH:/usr/sbin; (printf %s \"$0\"; sleep 1) | syslog-ng -F --no-caps -f theirs.conf -R persist -p pid -c control";
    Process::start(
        Command::new("sh")
            .args(["-c", judge, input])
            .env("TZ", "America/St_Johns")
            .current_dir(scene.path("")),
    )
    .wait()
    .expect(0);
    Process::start(
        crate::scene::offtake()
            .args(["run", "--until-end"])
            .arg(scene.path("ours.conf")),
    )
    .wait()
    .expect(0);
    assert_eq!(scene.published("ours"), scene.published("theirs"));
    for file in scene.published("theirs") {
        let [ours, theirs] =
            ["ours", "theirs"].map(|folder| lines(&scene.read(&format!("{folder}/{file}"))));
        for (number, (ours, theirs)) in (1..).zip(ours.iter().zip(&theirs)) {
            // syslog-ng numbers the messages that arise on its own host.
            assert_eq!(
                *ours,
                theirs.replace(&format!("[meta sequenceId=\"{number}\"]"), ""),
                "in {file}"
            );
        }
        assert_eq!(ours.len(), theirs.len(), "in {file}");
    }
    scene.published("theirs").len()
}

fn to_file(name: &str, options: &str) -> String {
    format!("destination {{ file(\"`out`/{name}\" {options}); }};")
}

#[test]
fn parsing_and_templates_agree_with_syslog_ng() {
    let files = [
        to_file("default", ""),
        to_file("fields", &format!("template(\"{FIELDS}\\n\")")),
        to_file("times", "template(t_times)"),
        to_file(
            "zoned",
            "template(t_times) time-zone('+05:30') frac_digits(3) ts-format(iso)",
        ),
        to_file(
            "json",
            r#"template("$(format-json --scope rfc5424 --exclude DATE --key ISODATE)\n")"#,
        ),
        to_file(
            "pairs",
            r#"template("$(format-json a.b=$HOST a.c=int32($LEVEL_NUM) text=\"$(uppercase $PROGRAM) said\" --key .SDATA.* --shift 7)\n")"#,
        ),
        to_file("by/$HOST/${YEAR}.log", "template('$MSG;')"),
    ];
    let paths = format!(
        "template t_times {{ template(\"{TIMES}\\n\"); }};\nlog {{ source(s); {} }};",
        files.concat()
    );
    assert!(judged("keep-hostname(yes)", &paths) > 12);
    let plain = format!(
        "log {{ source(s); {} }};",
        to_file("fields", &format!("template(\"{FIELDS}\\n\")"))
    );
    for options in [
        "flags(no-parse) default-facility(mail) default-priority(err)",
        "host-override(h) program_override(p)",
        "flags(no-hostname, dont-store-legacy-msghdr)",
    ] {
        assert_eq!(judged(options, &plain), 1);
    }
}

#[test]
fn filters_and_paths_agree_with_syslog_ng() {
    let filters = [
        "level(err..emerg)",
        "level(debug, notice) or facility(cron)",
        "facility(local0..local7) and not level(debug)",
        "not (program('^my') or host(\"^web-[0-9]\")) and priority(info .. crit)",
        "message('error' flags(ignore-case)) or message('time to' type(string) flags(substring))",
        "program('post*' type(glob)) or program(su type(string))",
        "match('^su: ') or match('^[0-9]{4}$' value('PID'))",
        "filter(f_named) and \"$HOST\" ne 'mymachine'",
    ];
    let plain = "template(\"$MSG\\n\")";
    let each = filters.iter().enumerate().map(|(index, filter)| {
        format!(
            "log {{ source(s); filter {{ {filter}; }}; {} }};\n",
            to_file(&index.to_string(), plain)
        )
    });
    let named = "filter f_named { level(warn..emerg); };\n";
    assert_eq!(
        judged(
            "keep-hostname(yes)",
            &format!("{named}{}", each.collect::<String>())
        ),
        filters.len()
    );

    let paths = format!(
        "{named}block destination plain(name()) {{\n file(\"`out`/`name`\" {plain}); }};
         destination d_twice {{ plain(name(twice)); }};
         log {{ source(s); filter {{ facility(auth); }}; destination {{ plain(name(\"auth\")); }}; flags(final); }};
         log {{ source(s); destination {{ plain(name(rest)); }}; flags(fallback); }};
         log {{ source(s); filter(f_named); destination(d_twice); filter {{ level(emerg); }}; destination(d_twice); }};
         log {{ filter {{ program(myproc); }}; destination {{ plain(name(caught)); }}; flags(catchall); }};"
    );
    assert_eq!(judged("", &paths), 4);

    let branches = format!(
        "log {{ source(s);
           if (level(notice)) {{ {} filter {{ program(myproc); }}; }} elif {{ filter {{ facility(mail, cron); }}; {} }} else {{ {} }};
           {}
           log {{ filter {{ level(info); }}; {} flags(final); }};
           log {{ {} }}; }};",
        to_file("if", plain), to_file("elif", plain), to_file("else", plain), to_file("after", plain), to_file("inner", plain), to_file("last", plain)
    );
    assert_eq!(judged("", &branches), 6);
}

fn configure(scene: &Scene<'_>, options: &str) {
    scene.file(&format!(
        "@version: 4.11\nsource s {{ kafka(bootstrap-servers(\"$BROKERS\") flags(no-parse) persist-name($TOPIC) {options}); }};
         log {{ source(s); destination {{ stdout(template(\"${{.kafka.partition}}:${{.kafka.offset}} $MSG\\n\")); }}; }};"
    ));
}

#[test]
fn bookmarks_are_kept_where_the_strategy_and_the_store_say() {
    for (partitions, store, has_id) in [
        ("0", "local", true),
        ("0", "remote", true),
        ("0", "remote", false),
        ("-1", "local", true),
        ("-1", "remote", true),
    ] {
        let (scene, group) = (Scene::new(1), unique("group"));
        let config = if has_id {
            format!("config(\"group.id\" => \"{group}\" client.id(x))")
        } else {
            String::new()
        };
        configure(
            &scene,
            &format!("topic(\"$TOPIC\" => \"{partitions}\") persist_store({store}) {config}"),
        );
        scene.send(["a", "b"]);
        assert_eq!(scene.load().stdout, "0:0 a\n0:1 b\n");
        let used = if has_id {
            group
        } else {
            format!("offtake-syslog-ng-{}", scene.topic)
        };
        assert_eq!(
            scene.kafka.committed_offsets(&used, &scene.topic, 1),
            [if store == "remote" { 2 } else { -1 }]
        );
        let local = scene.read(&format!(
            "offtake-data/syslog-ng-{}/positions.json",
            scene.topic
        ));
        assert_eq!(!local.is_empty(), store == "local");

        scene.adopt_import("");
        scene.send(["c"]);
        let running = scene.start();
        wait_until("the record is printed", || running.output() == "0:2 c\n");
        assert_eq!(
            scene.kafka.members(&used).len(),
            usize::from((partitions, store) == ("-1", "remote"))
        );
        running.terminate();
    }
}

#[test]
fn bookmarks_can_be_passed_over_or_left_alone_and_a_reload_restores_them() {
    for store in ["local", "remote"] {
        let scene = Scene::new(1);
        let run = |options: &str| {
            configure(
                &scene,
                &format!("topic($TOPIC => 0) persist-store({store}) {options}"),
            );
            scene.load().stdout
        };
        scene.send(["a"]);
        assert_eq!(run("read-old-records(no)"), "");
        scene.send(["b"]);
        assert_eq!(
            [run("disable-bookmarks(yes)"), run("disable-bookmarks(yes)")],
            ["0:1 b\n"; 2]
        );
        assert_eq!(
            run("workers(4) separate-worker-queues(yes) log-fetch-limit(1) store-metadata(no)"),
            ": b\n"
        );
        assert_eq!(
            run("ignore-saved-bookmarks(yes) workers(1) single-worker-queue(yes)"),
            "0:0 a\n0:1 b\n"
        );

        configure(
            &scene,
            &format!("topic($TOPIC => 0) persist-store({store}) log-fetch-delay(10)"),
        );
        let running = scene.start_reading();
        scene.send(["c"]);
        wait_until("the record is printed", || running.output() == "0:2 c\n");
        configure(
            &scene,
            &format!("topic($TOPIC => 0) persist-store({store}) store-metadata(no)"),
        );
        running.signal("HUP");
        wait_until("the pipeline restarts", || {
            running.log().matches(": reading ").count() == 2
        });
        scene.send(["d"]);
        wait_until("the record is printed", || {
            running.output() == "0:2 c\n: d\n"
        });
        running
            .terminate()
            .says("`log-fetch-delay` has no effect here");
    }
}

#[test]
fn includes_and_a_kafka_destination_work_and_other_sources_are_listed() {
    let scene = Scene::new(1);
    scene
        .kafka
        .create_topic(&format!("{}-out", scene.topic), 1, &[]);
    fs::create_dir(scene.path("conf.d")).unwrap();
    let destination = "destination d { kafka(bootstrap-servers(`brokers`) topic('${.kafka.topic}-out') key($PROGRAM) message('$(format-json --key .kafka.* m=$MSG)') config(linger.ms(1))); };";
    fs::write(scene.path("conf.d/out.conf"), destination).unwrap();
    scene.file(
        "@version: 4.11\n@include \"scl.conf\"\n@define brokers \"$BROKERS\"\n@include \"conf.d\"\nsource s_local { system(); };
         log { source(s_local); destination { network(elsewhere); }; };
         log { source { kafka(bootstrap_servers(`brokers`) topic('^$TOPIC$' => '-1')); }; destination(d); };",
    );
    scene.producer.send_whole(
        &scene.topic,
        0,
        Some(b"k"),
        Some(b"<13>Jan  1 00:00:00 h app: hello"),
        None,
    );
    scene.send([""; 0]);
    scene
        .load()
        .says("`system()` of source `s_local` are left to syslog-ng");
    let written = output(&scene, "%k %s");
    let (key, value) = written[0].split_once(' ').unwrap();
    let expected = serde_json::json!({"m": "hello", "_kafka": {"topic": scene.topic, "partition": 0, "offset": 0, "key": "k"}});
    assert_eq!((written.len(), key, json(value)), (1, "app", expected));
}
