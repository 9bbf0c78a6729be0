//! PostgreSQL's text for the types that Debezium sends as bytes or as structs.

use std::borrow::Cow;

use crate::Value;
use crate::binary::{bytes_of, hex, unhex};

type Literal<T = String> = Result<T, &'static str>;

/// `length` is that of a column whose length is fixed. Text is taken to be the digits already.
pub fn bits(value: Value<'_>, length: Option<u32>) -> Literal {
    let bytes = match value {
        Value::Bool(truth) => return Ok(u8::from(truth).to_string()),
        Value::Binary(bytes) => Cow::Borrowed(bytes),
        Value::Text(text)
            if let Some(bytes) = text
                .strip_prefix("\\x")
                .and_then(|hex| unhex(hex.as_bytes())) =>
        {
            bytes.into()
        }
        _ => return value.to_text().map(Cow::into_owned).ok_or("it is no bits"),
    };
    let digits: String = bytes
        .iter()
        .rev()
        .map(|byte| format!("{byte:08b}"))
        .collect();
    let digits = digits.trim_start_matches('0');
    let zeros = length.map_or(0, |length| (length as usize).saturating_sub(digits.len()));
    Ok("0".repeat(zeros) + digits)
}

/// Of an object, or of text that holds one. Other text is taken to be the literal already.
pub fn hstore(value: Value<'_>) -> Literal {
    let text = value.to_text().ok_or("it is not UTF-8")?;
    let object = crate::check_json(text.as_bytes()).map(str::trim_start);
    let Some(object) = object.ok().filter(|json| json.starts_with('{')) else {
        return Ok(text.into_owned());
    };
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let mut pairs = Vec::new();
    Value::Json(object).each_field(|name, value| {
        let value = match value {
            Value::Null => "NULL".to_owned(),
            _ => quoted(&value.to_text().unwrap_or_default()),
        };
        pairs.push(format!("{}=>{value}", quoted(name)));
    });
    Ok(pairs.join(","))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Point,
    Line,
    Segment,
    Box,
    Path,
    Polygon,
    Circle,
    /// PostGIS's `geometry` or `geography`.
    Spatial,
}

impl Shape {
    /// By the name of its type.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "point" => Self::Point,
            "line" => Self::Line,
            "lseg" => Self::Segment,
            "box" => Self::Box,
            "path" => Self::Path,
            "polygon" => Self::Polygon,
            "circle" => Self::Circle,
            "geometry" | "geography" => Self::Spatial,
            _ => return None,
        })
    }

    /// Of one of Debezium's structs. Anything else is taken to be the literal already.
    pub fn literal(self, value: Value<'_>) -> Literal {
        if !["wkb", "x", "center", "a"]
            .iter()
            .any(|name| value.field_text(name).is_some())
        {
            return value
                .to_text()
                .map(Cow::into_owned)
                .ok_or("it is not UTF-8");
        }
        let srid = value.field_number("srid").filter(|&srid| srid != 0);
        if srid.is_some() && self != Self::Spatial {
            return Err("it has an SRID, which only PostGIS's types and JSON can hold");
        }
        self.of_struct(value, srid)
            .ok_or("it is not what Debezium sends for a column of this type")
    }

    fn of_struct(self, value: Value<'_>, srid: Option<i64>) -> Option<String> {
        let wkb = || bytes_of(Value::Text(&value.field_text("wkb")?));
        let number = |object: Value<'_>, name| object.field_text(name)?.parse::<f64>().ok();
        let point = |object| Some(pair([number(object, "x")?, number(object, "y")?]));
        let points = || Some(points(&wkb()?)?.into_iter().map(pair).collect::<Vec<_>>());
        Some(match self {
            Self::Spatial => {
                let prefix = srid.map_or(String::new(), |srid| format!("SRID={srid};"));
                prefix + &hex(&wkb()?).collect::<String>()
            }
            Self::Point => point(value).or_else(|| points().filter(|all| all.len() == 1)?.pop())?,
            Self::Line => {
                let [a, b, c] = ["a", "b", "c"].map(|name| number(value, name));
                format!("{{{:e},{:e},{:e}}}", a?, b?, c?)
            }
            Self::Circle => {
                let (center, radius) = (point(value.field("center")?)?, number(value, "radius")?);
                format!("<{center},{radius:e}>")
            }
            Self::Segment => format!("[{}]", points()?.join(",")),
            // It comes as the polygon of its corners.
            Self::Box => {
                let corners = points().filter(|corners| corners.len() == 5)?;
                format!("({},{})", corners[0], corners[2])
            }
            Self::Path => {
                let closed = value
                    .field("extensions")
                    .and_then(|all| all.field_text("closed"));
                match closed.as_deref() {
                    Some("true") => format!("({})", points()?.join(",")),
                    _ => format!("[{}]", points()?.join(",")),
                }
            }
            // Its ring ends where it began.
            Self::Polygon => {
                let mut ring = points()?;
                if ring.len() > 1 && ring.first() == ring.last() {
                    ring.pop();
                }
                format!("({})", ring.join(","))
            }
        })
    }
}

fn pair([x, y]: [f64; 2]) -> String {
    format!("({x:e},{y:e})")
}

/// Those of a point, a line string or a polygon without holes, in well-known binary.
fn points(mut wkb: &[u8]) -> Option<Vec<[f64; 2]>> {
    let is_big_endian = *wkb.split_off_first()? == 0;
    let mut take = |size: usize| {
        let bytes = wkb.split_off(..size)?.iter();
        let push = |word: u64, byte: &u8| word << 8 | u64::from(*byte);
        Some(if is_big_endian {
            bytes.fold(0, push)
        } else {
            bytes.rfold(0, push)
        })
    };
    let count = match take(4)? {
        1 => 1,
        2 => take(4)?,
        3 if take(4)? == 1 => take(4)?,
        _ => return None,
    };
    (0..count)
        .map(|_| Some([take(8)?, take(8)?].map(f64::from_bits)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_geometry_keeps_its_bytes_and_its_srid() {
        let point = Value::Json(r#"{"wkb": "AQEAAAAAAAAAAAD4PwAAAAAAAABA", "srid": 4326}"#);
        let literal = "SRID=4326;0101000000000000000000f83f0000000000000040";
        assert_eq!(Shape::Spatial.literal(point).as_deref(), Ok(literal));
    }
}
