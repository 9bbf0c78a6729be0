//! A value on its way into a column: converted, and encoded for PostgreSQL's COPY and for SQLite.

use offtake_core::{EpochUnit, Reading};
use offtake_formats::{
    Cell, Decimal, Kind, Precision, Shape, TakeCell, Value, ValueError, check_json,
};
use offtake_sql_sink::for_fuzzing::{
    Absent, Column, Policy, TypeVariant, copy_binary, copy_text, sqlite_cells,
};

use crate::{Target, texts};

/// The rest only have a text form.
const BINARY_KINDS: usize = 14;
const KINDS: [Kind; 22] = [
    Kind::Bool,
    Kind::Integer(2),
    Kind::Integer(8),
    Kind::Float32,
    Kind::Float64,
    Kind::Decimal(None),
    Kind::Decimal(Some(Precision { whole: 8, scale: 2 })),
    Kind::Text(Some(40)),
    Kind::Json,
    Kind::Bytes,
    Kind::Uuid,
    Kind::Date,
    Kind::Timestamp(0),
    Kind::Timestamp(6),
    Kind::Time(6),
    Kind::Interval(6),
    Kind::Money,
    Kind::Bits(None),
    Kind::Hstore,
    Kind::Geometric(Shape::Point),
    Kind::Geometric(Shape::Polygon),
    Kind::Any,
];

/// A letter for the type that the record gives the value, and the value as text.
pub const TABLE_CELL: Target = Target {
    name: "table-cell",
    run: |input| {
        let Some(value) = value_of(input) else {
            return false;
        };
        let readings = [
            Reading::Plain,
            Reading::Base64,
            Reading::Epoch(EpochUnit::Seconds),
            Reading::TimeFormat("%d/%m/%Y %H:%M%z".into()),
        ];
        for (index, &kind) in KINDS.iter().enumerate() {
            expect_one_conversion(kind, value);
            for reading in &readings {
                if index < BINARY_KINDS {
                    expect_one_binary_field(kind, value, reading);
                }
                expect_one_text_field(kind, value, reading);
                expect_one_sqlite_value(kind, value, reading);
            }
        }
        true
    },
    seeds: || {
        texts(&[
            "n-12345.67800e-2",
            "t2026-03-02T09:14:05.123456Z",
            "t2026-03-02 09:14:05+01:30",
            "t31/12/1999 23:59-0330",
            "t-infinity",
            "tP1Y2M3DT4H5M6.7S",
            "t\\x00ff\t\n",
            "t123e4567-e89b-12d3-a456-426614174000",
            r#"j[["a\\", null], ["\u0000", "1.5"]]"#,
            r#"j{"x": 1.5, "y": -2}"#,
            "i1767225600",
            "f1e-7",
            "d-719162",
            "s1767225600000000",
            "bbytes",
        ])
    },
};

fn value_of(input: &[u8]) -> Option<Value<'_>> {
    let (letter, text) = input.split_first()?;
    let text = str::from_utf8(text).ok()?;
    // The decoders give only values that are well formed.
    let is_json = |first: &[char]| text.starts_with(first) && check_json(text.as_bytes()).is_ok();
    let is_number = || is_json(&['-', '0', '1', '9']) && text.trim() == text;
    Some(match letter {
        b't' => Value::Text(text),
        b'n' if is_number() => Value::Number(text),
        b'j' if is_json(&['[', '{']) => Value::Json(text),
        b'b' => Value::Binary(text.as_bytes()),
        b'i' => Value::Integer(text.parse().ok()?),
        b'f' => Value::Float64(text.parse().ok()?),
        b'd' => Value::Date(text.parse().ok().filter(|&days| is_day(days))?),
        b's' => Value::Timestamp(text.parse().ok().filter(|&at| is_instant(at))?, 0),
        _ => return None,
    })
}

/// In the years 1 to 9999, or infinite.
fn is_day(days: i32) -> bool {
    matches!(days, i32::MIN | -719_162..=2_932_896 | i32::MAX)
}

fn is_instant(micros: i64) -> bool {
    matches!(micros, i64::MIN | i64::MAX) || is_day(micros.div_euclid(86_400_000_000) as i32)
}

fn column(kind: Kind, variant: TypeVariant) -> Column {
    Column {
        name: "c".into(),
        described: "c".into(),
        kind,
        variant,
        absent: Absent::Null,
        is_required: false,
        narrow_type: None,
        policy: Policy::default(),
    }
}

/// Keeps the text of the cell that it gets.
struct CellText(Option<String>);

impl TakeCell for CellText {
    fn take(&mut self, cell: &Cell<'_>) -> Result<(), ValueError> {
        self.0 = cell.clone().into_text().map(String::from);
        Ok(())
    }
}

/// The quick way, where there is one, must give what the full conversion does.
fn expect_one_conversion(kind: Kind, value: Value<'_>) {
    let mut quick = CellText(None);
    if kind.convert_quickly(value, &mut quick).is_some() {
        let mut scratch = String::new();
        let cell = kind.convert(value, &Reading::Plain, &mut scratch);
        let full = cell.ok().and_then(Cell::into_text);
        assert_eq!(quick.0.as_deref(), full.as_deref(), "{value:?} as {kind:?}");
    }
}

/// Its length must be right, or COPY would read the rest of the row out of step.
fn expect_one_binary_field(kind: Kind, value: Value<'_>, reading: &Reading) {
    let (column, mut out) = (column(kind, TypeVariant::Jsonb), Vec::new());
    let written = kind.convert_with(value, reading, copy_binary::Field(&mut out, &column));
    if written.is_err() || out == [0xff; 4] {
        return;
    }
    let (length, body) = out.split_first_chunk().expect("a field has a length");
    assert_eq!(u32::from_be_bytes(*length) as usize, body.len());
    if let (Kind::Decimal(None), Value::Number(digits), Reading::Plain) = (kind, value, reading) {
        let read_back = numeric_text(body);
        let [sent, found] = [digits, &read_back].map(|text| {
            let number = Decimal::parse(text).expect("it is a number");
            let significant = number.digits().take(number.significant_digits() as usize);
            let is_negative = number.negative && !number.is_zero();
            (is_negative, number.magnitude(), Vec::from_iter(significant))
        });
        assert_eq!(sent, found, "{digits} is {read_back}");
    }
}

/// Reads PostgreSQL's binary `numeric`: a count, a weight, a sign, a scale, and digits to the base
/// 10,000.
fn numeric_text(body: &[u8]) -> String {
    let (words, _) = body.as_chunks();
    let words: Vec<_> = words.iter().map(|word| u16::from_be_bytes(*word)).collect();
    let (header, groups) = words.split_at(4);
    assert_eq!(usize::from(header[0]), groups.len());
    assert!(groups.iter().all(|&group| group < 10_000));
    let sign = if header[2] == 0 { "" } else { "-" };
    let digits: String = groups.iter().map(|group| format!("{group:04}")).collect();
    let exponent = (i32::from(header[1] as i16) + 1) * 4;
    format!("{sign}0.{digits}0e{exponent}")
}

/// Nothing in it may end the field or the row early.
fn expect_one_text_field(kind: Kind, value: Value<'_>, reading: &Reading) {
    for variant in [TypeVariant::None, TypeVariant::Array(b',')] {
        let (column, mut out) = (column(kind, variant), Vec::new());
        if copy_text::write(&mut out, &column, value, reading).is_ok() {
            assert_eq!(out.pop(), Some(b'\t'));
            assert!(!out.iter().any(|byte| b"\t\n\r\0".contains(byte)));
            column.loss(value, reading);
        }
    }
}

fn expect_one_sqlite_value(kind: Kind, value: Value<'_>, reading: &Reading) {
    let (column, mut out) = (column(kind, TypeVariant::NumericAffinity), Vec::new());
    let packed = kind.convert_with(value, reading, sqlite_cells::Packed(&mut out, &column));
    if packed.is_ok() {
        let mut rest = &out[..];
        assert!(sqlite_cells::unpack(&mut rest).is_some() && rest.is_empty());
    }
}
