use offtake_core::{CastType, EpochUnit, TimeEdit, TimeForm};
use offtake_formats::Type;

use super::scalars::{cast, time};
use super::typed::Typed;
use crate::jq::read_json;

fn value(json: &str) -> Typed {
    Typed::new(read_json(json.as_bytes()).unwrap(), Type::Unknown)
}

#[test]
fn a_cast_keeps_an_integer_or_fails_and_never_wraps_around() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let number = random.i64(..) >> random.u32(..64);
        let fits = [
            (1, i8::try_from(number).is_ok()),
            (2, i16::try_from(number).is_ok()),
            (4, i32::try_from(number).is_ok()),
            (8, true),
        ];
        for json in [
            format!("{number}"),
            format!("\"{number}\""),
            format!("{number}.9"),
        ] {
            for (bytes, fits) in fits {
                let found = cast(&value(&json), CastType::Integer(bytes));
                let found = found.ok().map(|it| it.json.to_string());
                assert_eq!(found, fits.then(|| number.to_string()), "{json} in {bytes}");
            }
        }
    }
}

#[test]
fn a_time_comes_back_from_each_form_that_holds_all_of_it() {
    let mut random = fastrand::Rng::with_seed(2);
    let edit = |to, format: Option<&str>| TimeEdit {
        field: None,
        to,
        unit: Some(EpochUnit::Millis),
        format: format.map(str::to_owned),
        digits: 3,
    };
    let forms = [
        (TimeForm::Timestamp, None),
        (TimeForm::Text, None),
        (TimeForm::Text, Some("%d.%m.%Y %H:%M:%S.%3f%z")),
    ];
    for _ in 0..500 {
        let millis = random.i64(-10i64.pow(13)..10i64.pow(14)).to_string();
        for (form, format) in forms {
            let there = time(&value(&millis), &edit(form, format)).unwrap();
            let back = time(&there, &edit(TimeForm::Number, format)).unwrap();
            assert_eq!(back.json.to_string(), millis, "through {}", there.json);
        }
    }
}

#[test]
fn text_that_stays_text_is_read_and_written_by_the_one_pattern() {
    let rewritten = |format: &str, json| {
        let edit = TimeEdit {
            field: None,
            to: TimeForm::Text,
            unit: None,
            format: Some(format.into()),
            digits: 3,
        };
        time(&value(json), &edit).ok().map(|it| it.json.to_string())
    };
    let day = rewritten("%Y-%m-%d", r#""2026-01-01T10:00:00Z""#);
    assert_eq!(day.as_deref(), Some(r#""2026-01-01""#));
    let zoned = rewritten("%Y-%m-%d %H:%M%z", r#""2026-01-01 10:00+0200""#);
    assert_eq!(zoned.as_deref(), Some(r#""2026-01-01 08:00+0000""#));
    assert_eq!(rewritten("%Y-%m-%d", r#""soon""#), None);
}

#[test]
fn an_unreadable_time_names_the_key_of_the_step() {
    let edit = TimeEdit {
        field: None,
        to: TimeForm::Timestamp,
        unit: None,
        format: None,
        digits: 3,
    };
    for (json, key) in [("1767225600", "`epoch"), (r#""03/04/2026""#, "`format")] {
        let error = time(&value(json), &edit).err().unwrap().to_string();
        assert!(error.contains(key) && !error.contains("columns"), "{error}");
    }
}
