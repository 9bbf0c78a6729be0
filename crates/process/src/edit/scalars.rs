//! The steps that change one value: `cast`, `mask` and `time`. Null stays null, in its new type.

use std::borrow::Cow;

use jaq_json::Val;
use jiff::fmt::strtime::BrokenDownTime;
use offtake_core::{CastType, EpochUnit, Reading, TimeEdit, TimeForm};
use offtake_formats::{
    Cell, Decimal, Kind, MICROS_PER_DAY, Type, Value, ValueError, date_text, time_as_count,
};

use super::typed::Typed;
use crate::jq::read_json;

/// That of a string, a number or a boolean.
fn text_of(value: &Typed) -> Result<Cow<'_, str>, ValueError> {
    match &value.json {
        Val::TStr(text) => str::from_utf8(text)
            .map(Cow::from)
            .map_err(|_| "it is not UTF-8".into()),
        Val::Num(_) | Val::Bool(_) => Ok(value.json.to_string().into()),
        _ => Err("it is no string, number or boolean".into()),
    }
}

fn number(digits: &str) -> Result<Val, ValueError> {
    let json = read_json(digits.as_bytes()).ok();
    json.filter(|json| matches!(json, Val::Num(_)))
        .ok_or("it is no number".into())
}

/// Converts as Java does, except that what would wrap around is an error.
pub fn cast(value: &Typed, to: CastType) -> Result<Typed, ValueError> {
    let kind = match to {
        CastType::Integer(bytes) => Type::Integer(bytes),
        CastType::Float32 => Type::Float32,
        CastType::Float64 => Type::Float64,
        CastType::Boolean => Type::Bool,
        CastType::String => Type::TEXT,
    };
    if value.is_null() {
        return Ok(Typed::new(Val::Null, kind));
    }
    if *value.kind.base() == Type::Bytes {
        return Err("bytes cannot be cast".into());
    }
    let text = text_of(value)?;
    let is_string = matches!(value.json, Val::TStr(_));
    let digits: Cow<'_, str> = match value.json {
        Val::Bool(truth) => if truth { "1" } else { "0" }.into(),
        _ => time_as_count(Value::Text(&text), &value.kind)
            .map_or(text.trim().into(), |count| count.to_string().into()),
    };
    let json = match to {
        CastType::String => as_string(value, &text).into(),
        CastType::Boolean if is_string => text.eq_ignore_ascii_case("true").into(),
        CastType::Boolean => (whole_part(&digits)? != 0).into(),
        CastType::Integer(bytes) => {
            let whole = match is_string {
                true => digits.parse().map_err(|_| "it is no whole number")?,
                false => whole_part(&digits)?,
            };
            let limit = 1i128 << (8 * bytes - 1);
            if !(-limit..limit).contains(&i128::from(whole)) {
                return Err("it is outside the range of that type".into());
            }
            return Ok(Typed::integer(whole, bytes));
        }
        CastType::Float32 => float::<f32>(&digits)?,
        CastType::Float64 => float::<f64>(&digits)?,
    };
    Ok(Typed::new(json, kind))
}

fn whole_part(digits: &str) -> Result<i64, ValueError> {
    let too_large = "it is outside the range of that type";
    Decimal::parse(digits).ok_or("it is no number")?;
    if !digits.contains(['e', 'E']) {
        let whole = digits.split('.').next().unwrap_or_default();
        return whole.parse().map_err(|_| too_large.into());
    }
    let float = digits.parse().unwrap_or(f64::INFINITY);
    (float.abs() < i64::MAX as f64)
        .then_some(float as i64)
        .ok_or(too_large.into())
}

fn float<F>(digits: &str) -> Result<Val, ValueError>
where
    F: std::str::FromStr + std::fmt::Debug + Into<f64> + Copy,
{
    let float: F = digits.parse().map_err(|_| "it is no number")?;
    match digits {
        _ if float.into().is_finite() => number(&format!("{float:?}")),
        "NaN" | "Infinity" | "-Infinity" => Ok(digits.to_owned().into()),
        _ => Err("it is outside the range of that type".into()),
    }
}

/// Floats and times are spelt as Kafka Connect spells them.
fn as_string(value: &Typed, text: &str) -> String {
    let is_number = matches!(value.json, Val::Num(_));
    match value.kind.base() {
        Type::Float32 | Type::Float64 if is_number => java_float(text),
        Type::Timestamp { digits: 3, .. } if let Ok(time) = text.parse::<jiff::Timestamp>() => {
            format!("{time:.3}")
        }
        Type::Time { digits: 3, .. } if let Ok(time) = text.parse::<jiff::civil::Time>() => {
            format!("{time:.3}Z")
        }
        _ => text.to_owned(),
    }
}

fn java_float(digits: &str) -> String {
    let float: f64 = digits.parse().unwrap_or_default();
    if float == 0.0 || (1e-3..1e7).contains(&float.abs()) {
        return format!("{float:?}");
    }
    let scientific = format!("{float:E}");
    match scientific.contains('.') {
        true => scientific,
        false => scientific.replace('E', ".0E"),
    }
}

pub fn masked(value: &Typed, replacement: Option<&str>) -> Result<Typed, ValueError> {
    let text = |text: &str| Val::from(text.to_owned());
    let is_float = matches!(value.kind.base(), Type::Float32 | Type::Float64);
    let empty = match value.kind.base() {
        Type::Date => Some("1970-01-01"),
        Type::Time { .. } => Some("00:00:00"),
        Type::Timestamp { .. } => Some("1970-01-01T00:00:00Z"),
        Type::Bytes | Type::Bits(_) => Some("\\x"),
        _ => None,
    };
    let json = match (&value.json, replacement, empty) {
        (Val::Null, ..) => Val::Null,
        (_, None, Some(empty)) => text(empty),
        (json, ..) if is_float || matches!(json, Val::Num(_)) => {
            number(replacement.unwrap_or("0")).map_err(|_| "its `with` is no number")?
        }
        // It may have been a UUID, or the like.
        (Val::TStr(_), _, None) => return Ok(Typed::text(replacement.unwrap_or_default())),
        (Val::Bool(_), None, _) => false.into(),
        (Val::Arr(_), None, _) => Val::Arr(Default::default()),
        (Val::Obj(_), None, _) => Val::obj(Default::default()),
        _ => return Err("`with` is only for text and numbers".into()),
    };
    Ok(Typed::new(json, value.kind.clone()))
}

pub fn time(value: &Typed, edit: &TimeEdit) -> Result<Typed, ValueError> {
    let (digits, has_zone) = (edit.digits, false);
    let kind = match edit.to {
        TimeForm::Timestamp => Typed::instant(None, digits).kind,
        TimeForm::Date => Type::Date,
        TimeForm::Time => Type::Time { digits, has_zone },
        TimeForm::Number => Type::Integer(8),
        TimeForm::Text => Type::TEXT,
    };
    if value.is_null() {
        return Ok(Typed::new(Val::Null, kind));
    }
    let is_text = matches!(value.json, Val::TStr(_)) && !is_time(&value.kind);
    if let Some(format) = &edit.format
        && is_text
        && edit.to == TimeForm::Text
    {
        // The pattern reads the text's start, and would write that again, but for its zone.
        let text = text_of(value)?;
        let (read, length) = BrokenDownTime::parse_prefix(format, text.as_bytes())
            .map_err(|_| "it does not have the layout of `format`")?;
        if read.offset().is_none() {
            return Ok(Typed::text(text.get(..length).unwrap_or(&text)));
        }
    }
    let micros = micros_of(value, edit)?;
    let micros = micros - micros.rem_euclid(10i64.pow(6 - u32::from(digits)));
    let written = |format: &str| {
        let time = jiff::Timestamp::from_microsecond(micros);
        let text = time.and_then(|time| jiff::fmt::strtime::format(format, time));
        text.map_err(|_| "it lies outside the years 1 to 9999")
    };
    let json = match (edit.to, &edit.format) {
        (TimeForm::Text, Some(format)) => written(format)?.into(),
        (TimeForm::Timestamp | TimeForm::Text, _) => Typed::instant(Some(micros), digits).json,
        (TimeForm::Date, _) => date_text(micros.div_euclid(MICROS_PER_DAY) as i32).into(),
        (TimeForm::Time, _) => written("%H:%M:%S%.f")?.into(),
        (TimeForm::Number, _) => Typed::integer(count(micros, edit.unit)?, 8).json,
    };
    Ok(Typed::new(json, kind))
}

fn is_time(kind: &Type) -> bool {
    matches!(
        kind.base(),
        Type::Date | Type::Time { .. } | Type::Timestamp { .. }
    )
}

/// What a schema says outranks the step's unit and pattern.
fn micros_of(value: &Typed, edit: &TimeEdit) -> Result<i64, ValueError> {
    let mut text = text_of(value)?;
    if let Type::Time { .. } = value.kind.base() {
        text = format!("1970-01-01T{text}").into();
    }
    let (written, reading) = match (&value.json, &edit.format) {
        (Val::Num(_), _) => (
            Value::Number(&text),
            edit.unit.map_or(Reading::Plain, Reading::Epoch),
        ),
        (_, Some(format)) if !is_time(&value.kind) => {
            // An offset of zero may be written as `Z`, which no pattern takes.
            let zero = [("%:z", "+00:00"), ("%z", "+0000")];
            if let Some((_, zero)) = zero.iter().find(|(ending, _)| format.ends_with(ending))
                && let Some(local) = text.strip_suffix('Z')
            {
                text = format!("{local}{zero}").into();
            }
            (Value::Text(&text), Reading::TimeFormat(format.clone()))
        }
        _ => (Value::Text(&text), Reading::Plain),
    };
    match Kind::Timestamp(6).convert(written, &reading, &mut String::new()) {
        Ok(Cell::Timestamp(micros)) if micros != i64::MAX && micros != i64::MIN => Ok(micros),
        Ok(_) => Err("it is no finite time".into()),
        // Their own remedies are for columns.
        Err(ValueError::NeedsTimeUnit) if edit.unit.is_none() => {
            Err("a bare number is a time only once the step has its unit, as in `epoch: ms`".into())
        }
        Err(ValueError::NeedsTimeUnit | ValueError::NeedsTimeFormat) => Err(
            "it is no ISO 8601 time; give the step its layout, as in `format: \"%d/%m/%Y\"`".into(),
        ),
        Err(error) => Err(error),
    }
}

fn count(micros: i64, unit: Option<EpochUnit>) -> Result<i64, ValueError> {
    Ok(match unit {
        Some(EpochUnit::Days) => micros.div_euclid(MICROS_PER_DAY),
        Some(EpochUnit::Seconds) => micros.div_euclid(1_000_000),
        Some(EpochUnit::Millis) => micros.div_euclid(1000),
        Some(EpochUnit::Micros) | None => micros,
        Some(EpochUnit::Nanos) => micros
            .checked_mul(1000)
            .ok_or("its nanoseconds pass the range of int64")?,
    })
}
