//! The type for a new column: the one that its schema declares, or a wide one for its values.
//!
//! Values never change the type of a column that exists, since a folder would then no longer read
//! as one data set. So a type has to hold the values that may follow, too.

use std::collections::HashMap;

use offtake_formats::{Decimal, Digits, Type, Value};

use crate::types::MAX_PRECISION;
use crate::{Column, ColumnType};

/// Below this depth a value is kept as JSON. Readers have limits of their own.
const MAX_DEPTH: usize = 16;
/// An object with more different keys is a map, and values add no more to a struct.
pub(crate) const MAX_STRUCT_FIELDS: usize = 500;
/// A few whole numbers may be prices that happen to be round. This many are not.
const WHOLE_NUMBERS_FOR_LONG: u64 = 1000;
/// It leaves 20 digits before the point, which hold any 64-bit integer.
const WIDE_SCALE: i64 = 18;
pub(crate) const WIDE_DECIMAL: ColumnType = ColumnType::Decimal {
    precision: MAX_PRECISION,
    scale: WIDE_SCALE as u8,
};

/// What the values in one place have been.
#[derive(Default)]
pub(crate) struct Observed {
    /// That of the values which are neither numbers nor nested.
    plain: Option<ColumnType>,
    numbers: Numbers,
    pub elements: Option<Box<Observed>>,
    is_object: bool,
    pub fields: Vec<(String, Observed)>,
    field_indexes: HashMap<String, usize>,
    /// The values of all fields together.
    pub field_values: Option<Box<Observed>>,
}

#[derive(Clone, Copy, Default)]
struct Numbers {
    count: u64,
    whole_digits: i64,
    scale: i64,
    is_beyond_int: bool,
    /// Also set by one that is written with a point.
    is_beyond_long: bool,
    is_beyond_double: bool,
}

impl Observed {
    pub fn add(&mut self, value: Value<'_>, depth: usize) {
        self.add_within(value, depth, true);
    }

    /// Fields are noted together only once on the way down, which keeps the work linear.
    fn add_within(&mut self, value: Value<'_>, depth: usize, may_be_map: bool) {
        let plain = match value {
            Value::Null => return,
            Value::Number(digits) => return self.numbers.add(digits),
            Value::Json(_) | Value::Nested(_) if depth >= MAX_DEPTH => ColumnType::Json,
            _ if value.is_list() => {
                let elements = self.elements.get_or_insert_default();
                let _ = value.each_element(|element| {
                    elements.add_within(element, depth + 1, may_be_map);
                    Ok(())
                });
                return;
            }
            _ if value.is_object() => return self.add_object(value, depth, may_be_map),
            Value::Bool(_) => ColumnType::Boolean,
            Value::Text(_) => ColumnType::String,
            Value::Integer(_) => ColumnType::Long,
            Value::Float32(_) => ColumnType::Float,
            Value::Float64(_) => ColumnType::Double,
            Value::Bytes(_) | Value::Binary(_) => ColumnType::Binary,
            Value::Date(_) => ColumnType::Date,
            Value::Instant(_) | Value::Timestamp(..) => ColumnType::INSTANT,
            Value::Json(_) | Value::Nested(_) | Value::JsonText(_) => ColumnType::Json,
        };
        let is_mixed = self.plain.as_ref().is_some_and(|known| *known != plain);
        self.plain = Some(if is_mixed { ColumnType::Json } else { plain });
    }

    fn add_object(&mut self, object: Value<'_>, depth: usize, may_be_map: bool) {
        self.is_object = true;
        object.each_field(|name, value| {
            if may_be_map {
                let values = self.field_values.get_or_insert_default();
                values.add_within(value, depth + 1, false);
            }
            let index = match self.field_indexes.get(name) {
                Some(&index) => index,
                None if self.fields.len() > MAX_STRUCT_FIELDS && may_be_map => return,
                None => {
                    self.field_indexes
                        .insert(name.to_owned(), self.fields.len());
                    self.fields.push((name.to_owned(), Self::default()));
                    self.fields.len() - 1
                }
            };
            self.fields[index]
                .1
                .add_within(value, depth + 1, may_be_map);
        });
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        Some(&self.fields[*self.field_indexes.get(name)?].1)
    }
}

impl Numbers {
    fn add(&mut self, digits: &str) {
        self.count += 1;
        self.is_beyond_int |= digits.parse::<i32>().is_err();
        self.is_beyond_long |= digits.parse::<i64>().is_err();
        // NaN and the infinities are for a double alone.
        let Some(number) = Decimal::parse(digits) else {
            self.whole_digits = i64::from(i32::MAX);
            return;
        };
        self.whole_digits = self.whole_digits.max(number.magnitude());
        self.scale = self.scale.max(number.least_scale());
        self.is_beyond_double |= number.to_exact_float().is_none();
    }

    /// A decimal of as many digits as there are, if one holds them all.
    fn kind(self) -> ColumnType {
        let max_scale = i64::from(MAX_PRECISION) - self.whole_digits;
        if (self.scale..=max_scale).contains(&WIDE_SCALE) {
            WIDE_DECIMAL
        } else if !self.is_beyond_double {
            ColumnType::Double
        } else if self.scale <= max_scale {
            ColumnType::Decimal {
                precision: MAX_PRECISION,
                scale: self.scale.midpoint(max_scale) as u8,
            }
        } else {
            ColumnType::String
        }
    }
}

/// The wider type, of those that Iceberg allows, that holds the numbers. `None` if `kind` does, or
/// none would.
pub(crate) fn promoted(kind: &ColumnType, observed: &Observed) -> Option<ColumnType> {
    let numbers = observed.numbers;
    match *kind {
        ColumnType::Int if numbers.is_beyond_int && !numbers.is_beyond_long => {
            Some(ColumnType::Long)
        }
        ColumnType::Decimal { precision, scale } => {
            let needed = u8::try_from(numbers.whole_digits + i64::from(scale)).ok()?;
            let is_wider = (precision + 1..=MAX_PRECISION).contains(&needed);
            is_wider.then_some(ColumnType::Decimal {
                precision: needed,
                scale,
            })
        }
        _ => None,
    }
}

/// Chooses types, and counts the columns that they take.
pub(crate) struct TypeInference {
    pub room: usize,
    pub has_nanos: bool,
    pub ignores_case: bool,
    /// Whether a field that has only been null gets a column now, since it could get none later.
    pub keeps_nulls: bool,
}

impl TypeInference {
    /// Whether a struct with these `fields` can get one of this name.
    pub fn is_new(&self, name: &str, fields: &[Column]) -> bool {
        !fields.iter().any(|field| match self.ignores_case {
            true => field.is_named_in_any_case(name),
            false => field.is_named(name),
        })
    }

    /// `None` if nothing tells the type yet, or there is no room.
    pub fn choose(
        &mut self,
        declared: Option<&Type>,
        seen: Option<&Observed>,
    ) -> Option<ColumnType> {
        self.choose_within(declared, seen.unwrap_or(&Observed::default()), 0)
    }

    fn choose_within(
        &mut self,
        declared: Option<&Type>,
        seen: &Observed,
        depth: usize,
    ) -> Option<ColumnType> {
        if self.room == 0 {
            return None;
        }
        let scalar = match declared.map(Type::base) {
            None => return self.choose_by_values(seen, depth),
            Some(Type::Array(_) | Type::Map(_) | Type::Struct(_)) if depth >= MAX_DEPTH => {
                ColumnType::Json
            }
            Some(Type::Array(element)) => {
                return Some(ColumnType::list(self.part(
                    Some(element),
                    &seen.elements,
                    depth,
                )));
            }
            Some(Type::Map(value)) => {
                let value = self.part(Some(value), &seen.field_values, depth);
                return Some(ColumnType::map(ColumnType::String, value));
            }
            Some(Type::Struct(fields)) if !fields.is_empty() => {
                let nothing = Observed::default();
                let fields = fields.iter().map(|field| {
                    let seen = seen.field(&field.name).unwrap_or(&nothing);
                    (&field.name, Some(&field.kind), seen)
                });
                return Some(ColumnType::Struct(self.fields(fields, depth)));
            }
            // A union of an integer and a float, which only text holds both of.
            Some(Type::Decimal(None))
                if matches!(
                    seen.plain,
                    Some(ColumnType::Float | ColumnType::Double | ColumnType::Json)
                ) =>
            {
                ColumnType::String
            }
            Some(Type::Decimal(None)) => seen.numbers.kind(),
            Some(other) => self.declared_scalar(other).unwrap_or(ColumnType::Json),
        };
        self.room -= 1;
        Some(scalar)
    }

    fn fields<'a>(
        &mut self,
        fields: impl Iterator<Item = (&'a String, Option<&'a Type>, &'a Observed)>,
        depth: usize,
    ) -> Vec<Column> {
        let mut columns = Vec::new();
        for (name, declared, seen) in fields {
            if self.is_new(name, &columns) {
                let kind = self.choose_within(declared, seen, depth + 1);
                columns.extend(kind.map(|kind| Column::new(name, kind)));
            }
        }
        columns
    }

    /// A list's element or a map's value. An empty list is a value, so it cannot wait for a type.
    fn part(
        &mut self,
        declared: Option<&Type>,
        seen: &Option<Box<Observed>>,
        depth: usize,
    ) -> ColumnType {
        let nothing = Observed::default();
        let kind = self.choose_within(declared, seen.as_deref().unwrap_or(&nothing), depth + 1);
        kind.unwrap_or(ColumnType::String)
    }

    fn choose_by_values(&mut self, seen: &Observed, depth: usize) -> Option<ColumnType> {
        let Numbers {
            count,
            is_beyond_long,
            is_beyond_double,
            ..
        } = seen.numbers;
        let scalar = match (&seen.plain, count, &seen.elements, seen.is_object) {
            (None, 0, None, false) => self.keeps_nulls.then_some(ColumnType::String)?,
            (Some(plain), 0, None, false) => plain.clone(),
            (None, WHOLE_NUMBERS_FOR_LONG.., None, false) if !is_beyond_long => ColumnType::Long,
            (None | Some(ColumnType::Long), 1.., None, false) => seen.numbers.kind(),
            (Some(ColumnType::Float | ColumnType::Double), 1.., None, false)
                if !is_beyond_double =>
            {
                ColumnType::Double
            }
            (None, 0, elements @ Some(_), false) => {
                return Some(ColumnType::list(self.part(None, elements, depth)));
            }
            (None, 0, None, true) => return Some(self.object(seen, depth)),
            _ => ColumnType::Json,
        };
        self.room -= 1;
        Some(scalar)
    }

    fn object(&mut self, seen: &Observed, depth: usize) -> ColumnType {
        if seen.fields.is_empty() || seen.fields.len() > MAX_STRUCT_FIELDS {
            // Without values to go by, only JSON keeps whatever comes.
            let value = seen
                .field_values
                .as_ref()
                .and_then(|values| self.choose_within(None, values, depth + 1));
            return ColumnType::map(ColumnType::String, value.unwrap_or(ColumnType::Json));
        }
        let fields = seen.fields.iter().map(|(name, seen)| (name, None, seen));
        let mut columns = self.fields(fields, depth);
        if columns.is_empty() {
            columns.push(Column::new(&seen.fields[0].0, ColumnType::String));
        }
        ColumnType::Struct(columns)
    }

    /// `None` for a type that is nested, or leaves open what its values are.
    pub fn declared_scalar(&self, declared: &Type) -> Option<ColumnType> {
        Some(match *declared.base() {
            Type::Bool => ColumnType::Boolean,
            Type::Integer(..=4) => ColumnType::Int,
            Type::Integer(_) => ColumnType::Long,
            Type::Float32 => ColumnType::Float,
            Type::Float64 => ColumnType::Double,
            Type::Decimal(Some(Digits { precision, scale })) => {
                let kept_scale = i64::from(scale.max(0));
                let whole = precision.map_or(i64::from(MAX_PRECISION) - kept_scale, |all| {
                    i64::from(all) - i64::from(scale)
                });
                decimal_or_string(whole.max(0), kept_scale)
            }
            Type::Bytes | Type::Bits(_) => ColumnType::Binary,
            Type::Uuid => ColumnType::Uuid,
            Type::Json => ColumnType::Json,
            Type::Date => ColumnType::Date,
            Type::Time {
                digits: ..=6,
                has_zone: false,
            } => ColumnType::Time,
            Type::Timestamp { digits, has_zone } => ColumnType::Timestamp {
                has_zone,
                has_nanos: digits > 6 && self.has_nanos,
            },
            Type::Text(_) | Type::Enum(_) | Type::Time { .. } | Type::Interval => {
                ColumnType::String
            }
            _ => return None,
        })
    }
}

/// Text keeps the digits that no decimal has room for.
pub(crate) fn decimal_or_string(whole_digits: i64, scale: i64) -> ColumnType {
    match u8::try_from(whole_digits + scale) {
        Ok(precision @ ..=MAX_PRECISION) => ColumnType::Decimal {
            precision: precision.max(1),
            scale: scale as u8,
        },
        _ => ColumnType::String,
    }
}
