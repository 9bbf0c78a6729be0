//! `partition_by`, and which partition each row is in.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use iceberg::arrow::arrow_primitive_to_literal;
use iceberg::spec::{
    Literal, PartitionSpec, PrimitiveType, Schema, Struct, Transform, Type, UnboundPartitionSpec,
};
use iceberg::transform::create_transform_function;
use iceberg::{Error, ErrorKind};
use offtake_columnar::Column;

const NO_UUID_PARTITIONS: &str =
    "Offtake cannot partition by a `uuid` itself. Use `bucket` of it, or a `string` column";

/// An entry of `partition_by`.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionTerm {
    pub column: String,
    pub transform: Transform,
}

impl PartitionTerm {
    /// Engines differ in the order of the arguments and in the plural, so each way is read.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (name, arguments) = match text.split_once('(') {
            Some((name, rest)) => (name.trim().to_lowercase(), rest.strip_suffix(')')?),
            None => ("identity".into(), text),
        };
        let size = |text: &str| {
            text.parse()
                .ok()
                .filter(|size| (1..=i32::MAX as u32).contains(size))
        };
        let (column, size) = match arguments.split(',').map(str::trim).collect::<Vec<_>>()[..] {
            [column] => (column, None),
            [one, other] if size(one).is_some() => (other, size(one)),
            [one, other] => (one, Some(size(other)?)),
            _ => return None,
        };
        let transform = match (name.trim_end_matches('s'), size) {
            ("identity", None) => Transform::Identity,
            ("year", None) => Transform::Year,
            ("month", None) => Transform::Month,
            ("day", None) => Transform::Day,
            ("hour", None) => Transform::Hour,
            ("bucket", Some(count)) => Transform::Bucket(count),
            ("truncate", Some(width)) => Transform::Truncate(width),
            _ => return None,
        };
        let column = column.strip_prefix('.').unwrap_or(column).to_owned();
        (!column.is_empty() && !column.contains(['(', ')'])).then_some(Self { column, transform })
    }

    pub fn is_of_time(&self) -> bool {
        use Transform::{Day, Hour, Month, Year};
        matches!(self.transform, Year | Month | Day | Hour)
    }

    /// As Iceberg names a partition field.
    fn field_name(&self) -> String {
        let column = &self.column;
        match self.transform {
            Transform::Identity => column.clone(),
            Transform::Bucket(_) => format!("{column}_bucket"),
            Transform::Truncate(_) => format!("{column}_trunc"),
            other => format!("{column}_{other}"),
        }
    }
}

/// The error says what is wrong with `partition_by`.
pub fn spec_for(
    terms: &[PartitionTerm],
    schema: &Schema,
    last_id: i32,
) -> Result<UnboundPartitionSpec, String> {
    let mut spec = PartitionSpec::builder(schema.clone()).with_last_assigned_field_id(last_id);
    for term in terms {
        let column = &term.column;
        let Some(field) = schema.field_by_name(column) else {
            return Err(format!(
                "it names `{column}`, which the first records do not have. Correct that, or give it \
                 a `type` under `columns`"
            ));
        };
        if (&*field.field_type, term.transform)
            == (&Type::Primitive(PrimitiveType::Uuid), Transform::Identity)
        {
            return Err(NO_UUID_PARTITIONS.into());
        }
        // Its width counts in the last digit, so each inferred number would get a partition.
        if let (
            Type::Primitive(PrimitiveType::Decimal {
                precision: 38,
                scale: 18,
            }),
            Transform::Truncate(_),
        ) = (&*field.field_type, term.transform)
        {
            return Err(format!(
                "`truncate` needs to know the digits of `{column}`. Give it a `type` under \
                 `columns`, such as `long`"
            ));
        }
        let added = spec.add_partition_field(column, term.field_name(), term.transform);
        spec = added.map_err(|error| {
            format!(
                "for `{column}`, {}. A `type` under `columns` may mend that",
                error.message()
            )
        })?;
    }
    Ok(spec
        .build()
        .map_err(|error| error.message().to_owned())?
        .into_unbound())
}

/// The terms that give this spec.
pub fn terms_of(spec: &PartitionSpec, schema: &Schema) -> Vec<PartitionTerm> {
    let fields = spec
        .fields()
        .iter()
        .filter(|field| field.transform != Transform::Void);
    let terms = fields.map(|field| PartitionTerm {
        column: schema
            .name_by_field_id(field.source_id)
            .unwrap_or_default()
            .to_owned(),
        transform: field.transform,
    });
    terms.collect()
}

pub struct Partitioner(Vec<PartitionInput>);

struct PartitionInput {
    /// Indexes of a column and of the fields within it. `None` for a field that is always null.
    path: Option<Vec<usize>>,
    transform: Transform,
    result: Type,
}

fn path_to(id: i32, columns: &[Column]) -> Option<Vec<usize>> {
    columns.iter().enumerate().find_map(|(index, column)| {
        let mut path = match column.id == Some(id) {
            true => Vec::new(),
            false => path_to(id, column.kind.children())?,
        };
        path.insert(0, index);
        Some(path)
    })
}

impl Partitioner {
    pub fn new(spec: &PartitionSpec, schema: &Schema, columns: &[Column]) -> iceberg::Result<Self> {
        let results = spec.partition_type(schema)?;
        let mut inputs = Vec::new();
        for (field, result) in spec.fields().iter().zip(results.fields()) {
            create_transform_function(&field.transform)?;
            // The library cannot put one into a manifest.
            if *result.field_type == Type::Primitive(PrimitiveType::Uuid) {
                return Err(Error::new(
                    ErrorKind::FeatureUnsupported,
                    NO_UUID_PARTITIONS,
                ));
            }
            inputs.push(PartitionInput {
                path: path_to(field.source_id, columns)
                    .filter(|_| field.transform != Transform::Void),
                transform: field.transform,
                result: (*result.field_type).clone(),
            });
        }
        Ok(Self(inputs))
    }

    /// Each partition, with its rows.
    pub fn split(&self, batch: &RecordBatch) -> iceberg::Result<Vec<(Struct, Vec<u32>)>> {
        let values = self.0.iter().map(|input| input.values(batch));
        let values = values.collect::<iceberg::Result<Vec<_>>>()?;
        let (mut routes, mut indexes) = (Vec::<(Struct, Vec<u32>)>::new(), HashMap::new());
        let mut route = 0;
        for row in 0..batch.num_rows() {
            if row == 0 || values.iter().any(|values| values[row] != values[row - 1]) {
                let partition: Struct = values.iter().map(|values| values[row].clone()).collect();
                route = *indexes.entry(partition).or_insert_with_key(|partition| {
                    routes.push((partition.clone(), Vec::new()));
                    routes.len() - 1
                });
            }
            routes[route].1.push(row as u32);
        }
        Ok(routes)
    }
}

impl PartitionInput {
    fn values(&self, batch: &RecordBatch) -> iceberg::Result<Vec<Option<Literal>>> {
        let source = self.path.as_deref().and_then(|path| {
            let (first, rest) = path.split_first()?;
            let within =
                |array: &ArrayRef, index: usize| Some(array.as_struct_opt()?.column(index).clone());
            rest.iter()
                .try_fold(batch.column(*first).clone(), |array, index| {
                    within(&array, *index)
                })
        });
        let Some(source) = source else {
            return Ok(vec![None; batch.num_rows()]);
        };
        let transformed = match self.transform {
            Transform::Day => days(source),
            by_date @ (Transform::Year | Transform::Month) => {
                create_transform_function(&by_date)?.transform(days(source))?
            }
            other => create_transform_function(&other)?.transform(source)?,
        };
        arrow_primitive_to_literal(&transformed, &self.result)
    }
}

/// A timestamp's day in UTC. The library's own is a day late in the last second of a day before 1970.
fn days(times: ArrayRef) -> ArrayRef {
    const MICROS: i64 = 86_400_000_000;
    match times.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let times = times.as_primitive::<TimestampMicrosecondType>();
            Arc::new(times.unary::<_, Date32Type>(|micros| micros.div_euclid(MICROS) as i32))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            let times = times.as_primitive::<TimestampNanosecondType>();
            Arc::new(times.unary::<_, Date32Type>(|nanos| nanos.div_euclid(MICROS * 1000) as i32))
        }
        _ => times,
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::TimestampMicrosecondArray;

    use super::*;

    #[test]
    fn a_term_is_read_as_any_engine_spells_it() {
        for (text, transform) in [
            ("a", Transform::Identity),
            (" Days( a ) ", Transform::Day),
            ("bucket(16, a)", Transform::Bucket(16)),
            ("bucket(a,16)", Transform::Bucket(16)),
            ("truncate(4, .a)", Transform::Truncate(4)),
        ] {
            let column = "a".into();
            assert_eq!(
                PartitionTerm::parse(text),
                Some(PartitionTerm { column, transform })
            );
        }
        for text in [
            "",
            "day(",
            "day()",
            "day(a, 2)",
            "bucket(a)",
            "bucket(0, a)",
            "week(a)",
            "bucket(16",
            "a)",
        ] {
            assert_eq!(PartitionTerm::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_day_before_1970_ends_at_its_midnight() {
        let micros = [-86_400_000_001, -86_400_500_000, -86_400_000_000, -1, 0];
        let days = days(Arc::new(TimestampMicrosecondArray::from(micros.to_vec())));
        assert_eq!(
            days.as_primitive::<Date32Type>().values(),
            &[-2, -2, -1, -1, 0]
        );
    }
}
