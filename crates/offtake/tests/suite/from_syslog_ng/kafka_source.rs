//! What only a `kafka()` source does, so that Debian's syslog-ng cannot judge it. The results are
//! those of 4.11.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::producing::output;
use crate::scene::Scene;

const INPUT: [&str; 4] = [
    "<34>2003-10-11T22:14:15Z origin su: failed\n",
    "no header",
    "<13>2003-10-11T22:14:15Z a!b cron[1]: x",
    "<x>",
];

fn configure(scene: &Scene<'_>, options: &str, destination: &str) {
    scene.file(&format!(
        "@version: 4.11\nsource s {{ kafka(bootstrap-servers('$BROKERS') topic($TOPIC => 0) {options}); }};
         log {{ source(s); destination {{ {destination}; }}; }};"
    ));
}

#[test]
fn the_sources_options_give_what_syslog_ng_4_gives() {
    let scene = Scene::new(1);
    scene.send(INPUT);
    let host = offtake_core::host_name();
    for (options, template, expected) in [
        (
            "default-facility(local3)",
            "$FACILITY.$LEVEL",
            "local3.notice;".repeat(4).as_str(),
        ),
        (
            "default-level(err)",
            "$FACILITY.$LEVEL",
            &"user.err;".repeat(4),
        ),
        (
            "flags(no-parse)",
            "$FACILITY.$LEVEL $PRI",
            &"7f.debug 65535;".repeat(4),
        ),
        (
            "keep-timestamp(no)",
            "$(if ($YEAR eq 2003) kept now)",
            "kept;now;kept;now;",
        ),
        (
            "",
            r#"$(if ("$LEVEL_NUM" === 2) a b)$(if ("$PID" !== 1) c d)"#,
            "ac;bc;bc;bc;",
        ),
        ("", "$RAWMSG_SIZE", "43;9;39;3;"),
        (
            "",
            "$(format-json p=$PID)",
            r#"{"p":null};{"p":null};{"p":"1"};{"p":null};"#,
        ),
        (
            "chain-hostnames(yes)",
            "$HOST $FULLHOST",
            "origin origin/ME;ME ME/ME;a!b a!b/ME;ME ME/ME;",
        ),
        (
            "flags(no-header)",
            "$(substr $MSG 0 4)",
            "2003;no h;2003;<x>;",
        ),
        (
            "flags('check-hostname') tags(mine)",
            "$TAGS",
            "mine,.source.s;syslog.missing_pri,syslog.missing_timestamp,syslog.rfc3164_missing_header,mine,.source.s;\
             syslog.invalid_hostname,mine,.source.s;syslog.invalid_pri,mine,.source.s;",
        ),
    ] {
        configure(
            &scene,
            &format!("disable-bookmarks(yes) {options}"),
            &format!("stdout(template('{template};'))"),
        );
        assert_eq!(
            scene.load().stdout,
            expected.replace("ME", host.split('.').next().unwrap()),
            "{options}"
        );
    }
}

#[test]
fn a_key_goes_to_murmur2s_partition_unless_the_destination_names_another_hash() {
    let keys = ["a", "b", "c", "d", "e", "f"];
    for (config, partitioner) in [
        ("", "murmur2_random"),
        (
            "config(partitioner => consistent_random)",
            "consistent_random",
        ),
    ] {
        let scene = Scene::new(1);
        let out = format!("{}-out", scene.topic);
        scene.kafka.create_topic(&out, 7, &[]);
        scene.send(keys);
        let destination = format!(
            "kafka(bootstrap-servers('$BROKERS') topic({out}) key($MSG) message(ours) {config})"
        );
        configure(&scene, "flags(no-parse)", &destination);
        scene.load();
        // syslog-ng leaves the choice to librdkafka.
        let theirs = scene.kafka.producer(&[("partitioner", partitioner)]);
        keys.iter().for_each(|key| {
            theirs.send_whole(&out, -1, Some(key.as_bytes()), Some(b"theirs"), None)
        });
        theirs.flush();
        let mut places = output(&scene, "%k %p");
        assert_eq!(places.len(), 2 * keys.len());
        places.sort();
        places.dedup();
        assert_eq!(places.len(), keys.len(), "{partitioner}: {places:?}");
    }
}

#[test]
fn a_new_file_has_syslog_ngs_permissions_and_a_new_folder_the_umasks() {
    let scene = Scene::new(1);
    scene.send(["m"]);
    configure(
        &scene,
        "",
        "file('new/log' create-dirs(yes) dir-perm(0711))",
    );
    scene
        .load()
        .says("`dir-perm` has no effect here")
        .says("umask");
    fs::create_dir(scene.path("plain")).unwrap();
    let mode = |name: &str| scene.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("new/log"), mode("new")], [0o600, mode("plain")]);
}
