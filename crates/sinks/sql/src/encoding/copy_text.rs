//! Values in the text format of COPY, for tables with a type that has no binary encoder here.

use std::borrow::Cow;

use offtake_core::Reading;
use offtake_formats::{Cell, ElementError, Kind, Value, ValueError};

use super::copy_binary::{check_jsonb, check_text};
use crate::column::{Column, TypeVariant};

/// PostgreSQL's limit.
const MAX_DIMENSIONS: usize = 6;

/// Writes the value and a tab.
pub fn write(
    out: &mut Vec<u8>,
    column: &Column,
    value: Value<'_>,
    reading: &Reading,
) -> Result<(), ValueError> {
    let mut scratch = String::new();
    let text = match (column.variant, value) {
        (TypeVariant::Array(delimiter), _) if value.is_list() => {
            let mut literal = String::new();
            array(
                &mut literal,
                column.kind,
                delimiter.into(),
                value,
                reading,
                1,
            )?;
            Some(literal.into())
        }
        (TypeVariant::Array(_), Value::Text(literal))
            if literal.trim_start().starts_with(['{', '[']) =>
        {
            Some(check_text(literal)?.into())
        }
        (TypeVariant::Array(_), Value::Null) => None,
        (TypeVariant::Array(_), _) => return Err("it is no array".into()),
        _ => render(column.kind.convert(value, reading, &mut scratch)?)?,
    };
    match &text {
        None => out.extend_from_slice(b"\\N"),
        Some(text) => {
            let mut rest = if column.variant == TypeVariant::Jsonb {
                check_jsonb(text)?
            } else {
                text
            }
            .as_bytes();
            while let Some(at) = rest
                .iter()
                .position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
            {
                let letter = match rest[at] {
                    b'\t' => b't',
                    b'\n' => b'n',
                    b'\r' => b'r',
                    other => other,
                };
                out.extend_from_slice(&rest[..at]);
                out.extend_from_slice(&[b'\\', letter]);
                rest = &rest[at + 1..];
            }
            out.extend_from_slice(rest);
        }
    }
    out.push(b'\t');
    Ok(())
}

/// As the type's input function reads it. `None` is NULL.
fn render(cell: Cell<'_>) -> Result<Option<Cow<'_, str>>, &'static str> {
    // Greenplum 6 rounds twice as it reads a float, so the shortest form can come out as its
    // neighbour.
    if let Cell::Float(number) = cell
        && number.is_finite()
    {
        return Ok(Some(format!("{number:.17e}").into()));
    }
    if let Cell::Date(_) | Cell::Timestamp(_) = cell {
        return Ok(cell.into_text().map(with_era));
    }
    cell.into_text()
        .map(|text| check_text(&text).map(drop).map(|()| text))
        .transpose()
}

/// PostgreSQL has no sign before a year. It counts those before the year 1 from 1 BC.
fn with_era(time: Cow<'_, str>) -> Cow<'_, str> {
    let end = time
        .strip_prefix(['+', '-'])
        .and_then(|rest| rest.find('-'));
    let parts = end.map(|end| time.split_at(end + 1));
    match parts.map(|(year, rest)| (year.parse::<i64>(), rest)) {
        Some((Ok(year @ 1..), rest)) => format!("{year}{rest}").into(),
        Some((Ok(year), rest)) => format!("{:04}{rest} BC", 1 - year).into(),
        _ => time,
    }
}

fn array(
    out: &mut String,
    kind: Kind,
    delimiter: char,
    list: Value<'_>,
    reading: &Reading,
    dimension: usize,
) -> Result<(), ValueError> {
    if dimension > MAX_DIMENSIONS {
        return Err(ValueError::TooManyDimensions {
            max: MAX_DIMENSIONS,
        });
    }
    out.push('{');
    let start = out.len();
    list.each_element(|element| {
        if out.len() > start {
            out.push(delimiter);
        }
        match element {
            _ if element.is_list() && kind != Kind::Json => {
                array(out, kind, delimiter, element, reading, dimension + 1)?
            }
            _ => {
                match render(kind.convert(element, reading, &mut String::new()).map_err(
                    |reason| {
                        ValueError::Element(Box::new(ElementError {
                            excerpt: element.shown(),
                            reason,
                        }))
                    },
                )?)? {
                    None => out.push_str("NULL"),
                    Some(text) => {
                        out.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\""])
                    }
                }
            }
        }
        Ok(())
    })?;
    out.push('}');
    Ok(())
}
