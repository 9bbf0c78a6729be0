//! The steps of `process` that are built in.

use crate::scene::{POSTGRES, Scene};

const EVENT: &str = r#"{"op":"d","before":{"id":1},"after":null,"source":{"lsn":7}}"#;

#[test]
fn each_step_changes_a_value_or_says_why_it_cannot() {
    let cases = [
        (
            "{rename: {a: b, b: a}}, {drop: c}",
            r#"{"a":1.10,"b":2,"c":3}"#,
            Ok(r#"{"b":1.10,"a":2}"#),
        ),
        (
            "{rename: {a: b}}",
            r#"{"a":1,"b":2}"#,
            Err("two fields the name `b`"),
        ),
        (
            "{keep: [a, z]}, {add: {c: .a, d: {value: '07'}}}",
            r#"{"a":1,"b":2}"#,
            Ok(r#"{"a":1,"c":1,"d":"07"}"#),
        ),
        ("{drop: a}", "[1]", Err("it is no object")),
        (
            "{mask: {fields: [a, b, c]}}",
            r#"{"a":"x","b":5,"c":null}"#,
            Ok(r#"{"a":"","b":0,"c":null}"#),
        ),
        (
            "{cast: {a: int8, b: string, c: boolean}}",
            r#"{"a":-1.9,"b":2,"c":3}"#,
            Ok(r#"{"a":-1,"b":"2","c":true}"#),
        ),
        (
            "{cast: {a: int8}}",
            r#"{"a":128}"#,
            Err("outside the range"),
        ),
        (
            "{time: {field: a, to: date, epoch: s}}",
            r#"{"a":-1}"#,
            Ok(r#"{"a":"1969-12-31"}"#),
        ),
        ("{time: {field: a, to: date}}", r#"{"a":1}"#, Err("epoch")),
        (
            "{hoist: o}, {flatten: _}",
            r#"{"a":{"b":[1]},"c":2}"#,
            Ok(r#"{"o_a_b":[1],"o_c":2}"#),
        ),
        (
            "{extract: .a.b}, {encode: text}",
            r#"{"a":{"b":"x"}}"#,
            Ok("x"),
        ),
        ("{extract: .b}", r#"{"a":1}"#, Err("finds no field .b")),
        (
            "{unwrap: {deletes: rewrite, fields: {at: .source.lsn}}}",
            EVENT,
            Ok(r#"{"id":1,"__deleted":"true","at":7}"#),
        ),
        ("{unwrap: {deletes: drop}}", EVENT, Ok("")),
        ("{discard: true, unless: {header: h}}", "{}", Ok("")),
        (
            "{drop: a, when: {tombstone: true}}, {jq: .a}",
            r#"{"a":1}"#,
            Ok("1"),
        ),
    ];
    let scene = Scene::new(1);
    for (index, (steps, value, wanted)) in cases.into_iter().enumerate() {
        scene.send([value]);
        let rest = format!("process: [{steps}]\ndelivery: none\npositions: none");
        scene.pipeline(
            &format!("start: {index}"),
            "kind: stdout, encoding: verbatim",
            &rest,
        );
        let exit = scene.run("run --until-end");
        match wanted {
            Ok(output) => assert_eq!(exit.expect(0).stdout, output, "{steps}"),
            Err(cause) => drop(exit.expect(1).says(cause)),
        }
    }
}

#[test]
fn a_field_that_a_step_moves_keeps_its_type() {
    let scene = Scene::new(1);
    let steps = "process: [{flatten: _}, {rename: {line_price: price}}, {add: {at: $timestamp}}, {cast: {day: int32}}]";
    scene.pipeline("", POSTGRES, steps);
    scene.send([r#"{"schema":{"type":"struct","fields":[
        {"field":"day","type":"int32","name":"org.apache.kafka.connect.data.Date"},
        {"field":"line","type":"struct","fields":[
            {"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},
            {"field":"count","type":"int16","optional":true}]}]},
        "payload":{"day":3,"line":{"price":"BOI=","count":null}}}"#]);
    scene.load();
    let row = "SELECT concat_ws(' ', day, pg_typeof(day), price, pg_typeof(line_count), pg_typeof(at)) FROM t";
    assert_eq!(
        scene.sql(row),
        ["3 integer 12.50 smallint timestamp with time zone"]
    );
}
