//! CSV and compressed files as the source, as spreadsheets and logrotate leave them.

use std::fs;
use std::io::Write;
use std::process::Command;

use offtake_testkit::checker::{EXACTLY_ONCE, judge};
use offtake_testkit::{Process, wait_until};

use crate::file_source::append;
use crate::scene::{NUMBERED, POSTGRES, SQLITE, Scene};

const CSV: &str = "format: {kind: csv, header: true}";

fn from_files(scene: &Scene<'_>, source: &str, sink: &str, rest: &str) {
    scene.file(&format!(
        "name: $TOPIC\nsource: {{kind: file, {source}}}\nsink: {{{sink}}}\n{rest}"
    ));
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

fn gzip(scene: &Scene<'_>, name: &str) {
    Process::start(Command::new("gzip").arg(scene.path(name)))
        .wait()
        .expect(0);
}

#[test]
fn a_file_gives_the_same_rows_however_it_is_saved() {
    let clean = "n,first,last\n1,Grace,\"Hopper,\nB.\"\n2,Zoë,\n";
    let files = [
        clean.into(),
        "LAST,extra,first,n\n\"Hopper,\nB.\",x,Grace,1\n,y,Zoë,2".into(),
        "\u{feff}\r\n n , first , last ,\r\n 1 ,Grace, \"Hopper,\nB.\",\r\n,,,\r\n \t\r\n2,\"Zoë\",,\r\n".into(),
        "sep=,\rn,first,last\r1,Grace,\"Hopper,\nB.\"\rn,first,last\r2,Zoë,\r".into(),
        "n,first,last,\"wrapped\ncell\"\r1,Grace,\"Hopper,\nB.\",\r\"N\",\"first\",last,\"wrapped\ncell\"\r2,Zoë,,\r".into(),
        utf16(clean, u16::to_le_bytes),
        utf16(clean.trim_end(), u16::to_be_bytes),
    ];
    let scene = Scene::with_table(
        1,
        "CREATE TABLE t (n int, first text, last text, more text DEFAULT 'default')",
    );
    from_files(&scene, "path: 'in/*'", POSTGRES, CSV);
    fs::create_dir(scene.path("in")).unwrap();
    for (number, bytes) in files.iter().enumerate() {
        for ending in ["csv", "csv.gz", "csv.zst"] {
            let name = format!("in/{number}{}.{ending}", ending.len());
            let pattern = format!("path: 'in/{number}*.{ending}'");
            match ending {
                "csv.zst" => {
                    fs::write(scene.path(&name), zstd::encode_all(&bytes[..], 1).unwrap()).unwrap()
                }
                _ => fs::write(scene.path(name.trim_end_matches(".gz")), bytes).unwrap(),
            }
            if ending == "csv.gz" {
                gzip(&scene, name.trim_end_matches(".gz"));
            }
            from_files(&scene, &pattern, POSTGRES, CSV);
            let log = scene.load().says("2 rows").stderr;
            assert_eq!(log.contains("2 dropped"), number == 2, "{log}");
            let rows = scene.sql("DELETE FROM t RETURNING *");
            assert_eq!(
                rows,
                ["1|Grace|Hopper,\nB.|default", "2|Zoë|NULL|default"],
                "{name}"
            );
        }
    }
}

#[test]
fn spaces_are_kept_only_in_text() {
    let scene = Scene::with_table(
        1,
        "CREATE TABLE t (n int, a text, day date, ok boolean, x float8)",
    );
    from_files(&scene, "path: a.csv", POSTGRES, CSV);
    append(
        &scene,
        "a.csv",
        "n, a, day, ok, x\n1, b , 2026-01-02, true, \n",
    );
    scene.load();
    assert_eq!(
        scene.sql("SELECT n, a, day::text, ok, x FROM t"),
        ["1| b |2026-01-02|t|NULL"]
    );
}

#[test]
fn each_files_header_outlasts_a_kill_and_creates_the_table() {
    let scene = Scene::new(1);
    let rows = |row: fn(usize) -> String| (0..50).map(row).collect::<String>();
    append(
        &scene,
        "a.csv",
        &format!("p,note,n\n{}", rows(|n| format!("0,\"a\n0,0\",{n}\n"))),
    );
    fs::write(
        scene.path("b.csv"),
        utf16(
            &format!("n,p\n{}", rows(|n| format!("{n},1\n"))),
            u16::to_le_bytes,
        ),
    )
    .unwrap();
    gzip(&scene, "b.csv");
    from_files(
        &scene,
        "path: '*.csv*'",
        SQLITE,
        &format!("{CSV}\nbatch: {{records: 10}}"),
    );
    for point in ["between-steps:2", "in-transaction:3", "between-steps:3"] {
        scene.crash_at(point);
    }
    scene.load();
    assert_eq!(
        judge(&[50, 50], &scene.sqlite("SELECT p, n FROM t")),
        EXACTLY_ONCE
    );
}

#[test]
fn an_ambiguous_file_gets_a_message_with_the_key_to_set() {
    let scene = Scene::with_table(1, "CREATE TABLE t (n int, a text)");
    for (name, text, code, message) in [
        ("semicolons", "n;a\n1;x,y\n", 0, "try `delimiter: \";\"`"),
        ("tabs", "n\ta\n2\tx\n", 0, "try `delimiter: \"\\t\"`"),
        (
            "headless",
            "3,x\n4,y\n",
            0,
            "none of the CSV header's names is a column",
        ),
        ("twice", "n,n\n5,6\n", 0, "has `n` twice"),
        ("open", "n,\"a\n1,x\n", 1, "a quote is never closed"),
        (
            "joined",
            "n,a\na,n\nx,1\n",
            1,
            "at byte 4, it has a second header",
        ),
        (
            "titles",
            "\"Sales, Q1\",\nToday\n\nn,a\n",
            1,
            "`source.skip_lines: 2`",
        ),
        ("a.xz", "", 1, "only gzip and zstd"),
        ("unmarked", "n\0,\0a\0\n\0", 1, "`encoding`"),
        (
            "title",
            "\nOrders,\nn,a\n7,x\n",
            1,
            "`source.skip_lines: 2`",
        ),
    ] {
        append(&scene, name, text);
        from_files(&scene, &format!("path: {name}"), POSTGRES, CSV);
        scene.run("run --until-end").expect(code).says(message);
        assert_eq!(scene.db().count("t"), 0, "{name}");
        if name != "title" {
            fs::remove_file(scene.path(name)).unwrap();
        }
    }
    from_files(&scene, "path: title, skip_lines: 2", POSTGRES, CSV);
    scene.load();
    // A letter has its file's header.
    scene.edit("header: true", "header: true, delimiter: ';'");
    scene.run("dead-letters replay");
    assert_eq!(scene.sql("SELECT * FROM t"), ["7|x", "1|x,y"]);
}

#[test]
fn a_compressed_copy_of_a_rotated_log_adds_only_what_was_not_read() {
    let scene = Scene::new(1);
    from_files(&scene, "path: 'a.log*', on_gap: skip", "kind: stdout", "");
    append(&scene, "a.log", "one\n\n");
    assert_eq!(scene.load().stdout, "one\n");
    append(&scene, "a.log", "two");
    fs::rename(scene.path("a.log"), scene.path("a.log.1")).unwrap();
    gzip(&scene, "a.log.1");
    append(&scene, "a.log", "three\n");
    assert_eq!(scene.load().stdout, "two\nthree\n");

    let running = scene.start_reading();
    append(&scene, "a.log", "four");
    fs::rename(scene.path("a.log.1.gz"), scene.path("a.log.2.gz")).unwrap();
    fs::rename(scene.path("a.log"), scene.path("a.log.1")).unwrap();
    gzip(&scene, "a.log.1");
    append(&scene, "a.log", "five\n");
    wait_until("the new file is read", || running.output().contains("five"));
    running.await_log("is a copy of a file that has been read");
    assert_eq!(running.terminate().stdout, "four\nfive\n");

    // As `copytruncate` does it.
    append(&scene, "a.log", "six\n");
    fs::copy(scene.path("a.log"), scene.path("a.log.0")).unwrap();
    fs::write(scene.path("a.log"), "").unwrap();
    assert_eq!(scene.load().stdout, "six\n");
}

#[test]
fn compressed_data_that_is_cut_short_or_damaged_is_an_error() {
    let scene = Scene::new(1);
    from_files(&scene, "path: a.gz", "kind: stdout", "");
    let lines: String = (0..5000).map(|number| format!("{number}\n")).collect();
    append(&scene, "a", &lines);
    gzip(&scene, "a");
    let packed = fs::read(scene.path("a.gz")).unwrap();
    fs::write(scene.path("a.gz"), &packed[..packed.len() / 2]).unwrap();
    let first = scene
        .run("run --until-end")
        .expect(1)
        .says("ends early")
        .stdout;
    fs::write(scene.path("a.gz"), &packed).unwrap();
    assert!(first + &scene.load().stdout == lines);

    append(&scene, "b.gz", "this is no gzip\n");
    from_files(&scene, "path: b.gz", "kind: stdout", "");
    scene
        .run("run --until-end")
        .expect(1)
        .says("invalid gzip header");
}

#[test]
fn a_last_line_without_a_break_is_read_once_as_last_line_says() {
    let scene = Scene::with_table(1, NUMBERED);
    for (number, (text, key, is_read)) in [
        (r#"{"n":1}"#, "auto", true),
        (r#"{"n":1}"#, "wait", false),
        (r#"{"n":1"#, "auto", false),
        ("12", "auto", false),
        ("text", "read", true),
    ]
    .into_iter()
    .enumerate()
    {
        append(&scene, &number.to_string(), text);
        from_files(
            &scene,
            &format!("path: '{number}', last_line: {key}"),
            "kind: stdout",
            "",
        );
        let exit = scene.load();
        assert_eq!(
            (
                exit.stdout.trim() == text,
                exit.stderr.contains("no line break")
            ),
            (is_read, !is_read),
            "{text}"
        );
        if key != "read" {
            fs::remove_file(scene.path(&number.to_string())).unwrap();
        }
    }
    assert_eq!(scene.load().stdout, "");
    append(&scene, "4", "\r\nmore");
    assert_eq!(scene.load().stdout, "more\n");
    append(&scene, "4", " to come\nnext\n");
    scene
        .run("run --until-end")
        .expect(3)
        .says("has grown since it was read");
    scene.edit("last_line", "on_gap: skip, last_line");
    assert_eq!(scene.load().says("passing over the rest").stdout, "next\n");
}

#[test]
fn lines_that_end_in_a_carriage_return_and_a_pattern_without_a_match_are_named() {
    let scene = Scene::new(1);
    from_files(&scene, "path: '*.log'", "kind: stdout", "");
    scene.load().says("no file matches");
    append(&scene, "json.log", "{\"n\":1}\r{\"n\":2}\r");
    assert_eq!(scene.load().stdout, "{\"n\":1}\n{\"n\":2}\n");
    append(&scene, "text.log", "one\rtwo\r");
    scene
        .run("run --until-end")
        .expect(1)
        .says("carriage return");
}

#[test]
fn starting_at_the_end_keeps_the_header_and_splits_no_row() {
    let scene = Scene::with_table(1, "CREATE TABLE t (n int, a text)");
    from_files(
        &scene,
        "path: a.csv, start: latest, last_line: wait",
        POSTGRES,
        CSV,
    );
    append(&scene, "a.csv", "a,n\nold,1\n\"half\n");
    scene.load();
    append(&scene, "a.csv", "whole\",2\n");
    scene.load();
    assert_eq!(scene.sql("SELECT * FROM t"), ["2|half\nwhole"]);
}

#[test]
fn fields_name_the_rows_of_a_header_in_their_order() {
    let scene = Scene::with_table(1, "CREATE TABLE t (k int, v text)");
    let sink = format!("{POSTGRES}, columns: {{k: .id, v: .name}}");
    let format = "format: {kind: csv, header: true, fields: [id, name]}";
    from_files(&scene, "path: '*.csv'", &sink, format);
    append(&scene, "a.csv", "Id,Full name\n1,a\n");
    append(&scene, "b.csv", "name,id\nb,2\n");
    scene.load();
    append(&scene, "c.csv", "3,c\n");
    scene
        .run("run --until-end")
        .expect(1)
        .says("names none of `fields`");
    assert_eq!(scene.sql("SELECT * FROM t ORDER BY 1"), ["1|a", "2|b"]);
}

#[test]
fn a_running_pipeline_sees_a_new_header_and_reports_a_quote_that_stays_open() {
    let scene = Scene::with_table(1, "CREATE TABLE t (first text, last text)");
    from_files(&scene, "path: '*.csv'", POSTGRES, CSV);
    append(&scene, "a.csv", "first,last\n");
    append(&scene, "b.csv", "first,last\nAda,\"Lovelace\nAlan,Turing\n");
    let running = scene.start_reading();
    running.await_log("past byte 0: a quote in the next row is never closed");
    let mut file = fs::File::options()
        .write(true)
        .open(scene.path("a.csv"))
        .unwrap();
    file.write_all(b"last,first\nHopper,Grace\n").unwrap();
    wait_until("the row lands", || scene.db().count("t") == 1);
    assert_eq!(scene.sql("SELECT * FROM t"), ["Grace|Hopper"]);
}

#[test]
fn a_line_of_spaces_among_json_is_no_row() {
    let scene = Scene::with_table(1, "CREATE TABLE t (n int)");
    from_files(&scene, "path: a.jsonl", POSTGRES, "");
    append(&scene, "a.jsonl", "{\"n\":1}\n \t\n{\"n\":2}\n");
    scene.load().says("2 rows from 3 records").says("1 dropped");
}
