//! Works out the next columns from the records that wait for them.

use offtake_core::text::{excerpt, printable};
use offtake_core::{CauseCode, ColumnSource, Format, Partition, Reading, Record, RecordError};
use offtake_engine::{BadRecord, ConnectorError, Outcome};
use offtake_formats::{Row, RowReader, Sample, Type, Value};

use crate::inference::{
    MAX_STRUCT_FIELDS, Observed, TypeInference, WIDE_DECIMAL, decimal_or_string, promoted,
};
use crate::layout::Inputs;
use crate::{Column, ColumnLayout, ColumnType, Evolution};

/// A record, with the index of its part of the write.
type Waiting<'a> = (usize, Record<'a>);

/// What some records have for one column.
#[derive(Default)]
struct Evidence {
    /// One for each schema.
    declared: Vec<Type>,
    seen: Observed,
    is_after_steps: bool,
    /// Whether a step has changed a value, which costs that its declared type.
    has_changed_values: bool,
}

impl ColumnLayout {
    /// The columns that the `waiting` records need, as far as `accept` takes them. If there are
    /// none, it names records as bad, so that the others can go on.
    pub fn evolve<T>(
        &self,
        waiting: &[Waiting<'_>],
        partitions: &[Partition],
        accept: impl Fn(Vec<Column>) -> Result<T, String>,
    ) -> Outcome<T> {
        // The error is `None` if the columns would stay as they are.
        let attempt = |records: &[Waiting<'_>]| match self.columns_for(records, partitions) {
            Ok(columns) if columns == self.columns => Err(None),
            columns => columns.and_then(&accept).map_err(Some),
        };
        let mut records = waiting;
        loop {
            let failure = match attempt(records) {
                Ok(accepted) => return Ok(accepted),
                Err(failure) => failure,
            };
            let mut bad = Vec::new();
            self.find_bad(records, failure, &|some| attempt(some).err(), &mut bad);
            if !bad.is_empty() || records.is_empty() {
                return Err(ConnectorError::BadRecords(bad));
            }
            // Each would do alone, so the earlier ones have their way.
            records = &records[..records.len() / 2];
        }
    }

    /// Finds those of the `records`, which have failed together, that fail alone.
    fn find_bad(
        &self,
        records: &[Waiting<'_>],
        failure: Option<String>,
        failure_of: &dyn Fn(&[Waiting<'_>]) -> Option<Option<String>>,
        bad: &mut Vec<BadRecord>,
    ) {
        if let [(part, record)] = records {
            let why = failure
                .as_deref()
                .unwrap_or("no column can be added for it");
            let message = printable(&format!("it does not fit {}: {why}", self.description));
            return bad.push(BadRecord {
                part: *part,
                record: record.index,
                error: RecordError::new(CauseCode::UnknownField, message),
            });
        }
        for half in records.chunks(records.len().div_ceil(2).max(1)) {
            if let Some(failure) = failure_of(half) {
                self.find_bad(half, failure, failure_of, bad);
            }
        }
    }

    fn columns_for(
        &self,
        records: &[Waiting<'_>],
        partitions: &[Partition],
    ) -> Result<Vec<Column>, String> {
        let settings = &*self.settings;
        let naming = settings.naming();
        let records = || {
            records
                .iter()
                .map(|(_, it)| (&partitions[it.meta.slot as usize], it))
        };
        let mut sample = Sample::new(&settings.rows, naming);
        for (partition, record) in records() {
            // The encoder has rejected the records for which this fails.
            let _ = sample.add(partition, record);
        }
        let is_ruled = |name: &str| settings.rows.columns.iter().any(|rule| rule.column == name);
        let takes_fields = !settings.lists_all_columns
            && (self.columns.is_empty() || settings.rows.format.is_none_or(Format::has_fields));
        let exists = |name: &str| self.columns.iter().any(|it| it.is_named_in_any_case(name));
        let mut new = sample.columns_where(|name| {
            if settings.lists_all_columns {
                is_ruled(name) && self.columns.iter().all(|known| known.name != name)
            } else {
                (takes_fields || is_ruled(name)) && !exists(name)
            }
        })?;
        new.sort_by_key(|column| sample.place_of(&column.name).unwrap_or(usize::MAX));

        let mut candidates = self.columns.clone();
        candidates.extend(
            new.iter()
                .map(|it| Column::new(&it.name, ColumnType::String)),
        );
        let inputs = Inputs::new(&settings.quiet(), &candidates, &self.description)?;
        let mut evidence: Vec<_> = candidates.iter().map(|_| Evidence::default()).collect();
        let mut reader = RowReader::new(&inputs.mapping);
        for (partition, record) in records() {
            let _ = reader.read(partition, record, |row| {
                for (index, evidence) in evidence.iter_mut().enumerate() {
                    let (input, value) = inputs.value(row, index);
                    evidence.seen.add(value, 0);
                    let declared = row.declared(input);
                    evidence.is_after_steps |= row.is_after_steps();
                    evidence.has_changed_values |=
                        row.is_after_steps() && declared.is_none() && value != Value::Null;
                    let declared = declared.filter(|it| !evidence.declared.contains(it));
                    evidence.declared.extend(declared.cloned());
                }
                Ok(())
            });
        }

        let mut inference = self.inference();
        let mut columns = Vec::new();
        for (index, (column, mut evidence)) in candidates.into_iter().zip(evidence).enumerate() {
            let Some(new) = index
                .checked_sub(self.columns.len())
                .map(|index| &new[index])
            else {
                let kind = self.evolved(&column, &evidence, &mut inference);
                columns.push(column.with_kind(kind));
                continue;
            };
            if !matches!(
                inputs.mapping.source(index),
                ColumnSource::Path(_) | ColumnSource::Event(_)
            ) {
                evidence.declared = vec![new.kind.clone()];
            }
            if evidence.has_changed_values {
                evidence.declared.retain(|it| !is_number(it));
            }
            if new.is_in_doubt && settings.declared_type(&column).is_none() {
                self.warn_once(format!(
                    "the type of `{}` cannot be known, since the events have no schema. Debezium \
                     writes decimals and bytes as base64, and dates and times as numbers. Declare \
                     its `type` under `columns`, or have the connector send schemas",
                    excerpt(column.name.as_bytes())
                ));
            }
            let is_needed = is_ruled(&column.name) || settings.time_columns.contains(&column.name);
            let kind = self.first_type(&column, &evidence, &mut inference);
            let kind =
                kind.or_else(|| is_needed.then(|| self.as_time(&column, ColumnType::String)));
            columns.extend(kind.map(|kind| column.with_kind(kind)));
        }
        // A file has to have a column, though all fields have been null.
        if columns.is_empty() {
            columns.extend(
                new.first()
                    .map(|it| Column::new(&it.name, ColumnType::String)),
            );
        }
        Ok(if settings.lists_all_columns {
            settings.for_files(columns)
        } else {
            columns
        })
    }

    fn inference(&self) -> TypeInference {
        TypeInference {
            room: self.settings.room_beside(&self.columns),
            has_nanos: self.settings.has_nanos,
            ignores_case: self.settings.ignores_case(),
            keeps_nulls: self.settings.evolution == Evolution::None,
        }
    }

    fn first_type(
        &self,
        column: &Column,
        evidence: &Evidence,
        inference: &mut TypeInference,
    ) -> Option<ColumnType> {
        if let Some(kind) = self.settings.declared_type(column) {
            return Some(kind.clone());
        }
        // Of two schemas the first makes the column, which then follows the second if it may.
        let mut kind = inference.choose(evidence.declared.first(), Some(&evidence.seen))?;
        for declared in evidence.declared.iter().skip(1).map(Some).chain([None]) {
            kind = follow(
                &kind,
                declared,
                Some(&evidence.seen),
                Evolution::Files,
                inference,
            );
        }
        Some(self.as_time(column, kind))
    }

    fn as_time(&self, column: &Column, kind: ColumnType) -> ColumnType {
        match kind {
            ColumnType::Date | ColumnType::Timestamp { .. } => kind,
            _ if self.settings.time_columns.contains(&column.name) => ColumnType::INSTANT,
            _ => kind,
        }
    }

    fn evolved(
        &self,
        column: &Column,
        evidence: &Evidence,
        inference: &mut TypeInference,
    ) -> ColumnType {
        let mut kind = column.kind.clone();
        if self.settings.declared_type(column).is_none() {
            // A step that computes a number leaves some as they were, such as 0, and those keep
            // their float type. That is no change of the schema.
            let is_exact = matches!(kind, ColumnType::Long | ColumnType::Decimal { .. });
            let is_change = |it: &&Type| {
                !(evidence.is_after_steps
                    && is_exact
                    && matches!(it.base(), Type::Float32 | Type::Float64))
            };
            for declared in evidence
                .declared
                .iter()
                .filter(is_change)
                .map(Some)
                .chain([None])
            {
                kind = follow(
                    &kind,
                    declared,
                    Some(&evidence.seen),
                    self.settings.evolution,
                    inference,
                );
            }
        }
        kind
    }

    /// Whether [`Self::evolve`] would change a column for this row's schema.
    pub(crate) fn lags_behind(&self, inputs: &Inputs, row: &Row<'_>) -> bool {
        self.columns.iter().enumerate().any(|(index, column)| {
            let (input, _) = inputs.value(row, index);
            let Some(declared) = row.declared(input) else {
                return false;
            };
            let evidence = Evidence {
                declared: vec![declared.clone()],
                is_after_steps: row.is_after_steps(),
                ..Evidence::default()
            };
            *inputs.mapping.reading(input) == Reading::Plain
                && self.evolved(column, &evidence, &mut self.inference()) != column.kind
        })
    }
}

fn is_number(kind: &Type) -> bool {
    use Type::{Decimal, Float32, Float64, Integer};
    matches!(kind.base(), Integer(_) | Float32 | Float64 | Decimal(_))
}

/// What `kind` becomes for a schema and for values, as far as the evolution allows.
fn follow(
    kind: &ColumnType,
    declared: Option<&Type>,
    seen: Option<&Observed>,
    evolution: Evolution,
    inference: &mut TypeInference,
) -> ColumnType {
    let declared = declared.map(Type::base);
    let mut part = |column: &Column, declared: Option<&Type>, seen: Option<&Observed>| {
        column.with_kind(follow(&column.kind, declared, seen, evolution, inference))
    };
    let is_open = matches!(declared, None | Some(Type::Any | Type::Unknown));
    let inner = match declared {
        Some(Type::Array(inner) | Type::Map(inner)) => Some(&**inner),
        _ => None,
    };
    let is_object = is_open || matches!(declared, Some(Type::Struct(_) | Type::Map(_)));
    match kind {
        ColumnType::List(element) if is_open || matches!(declared, Some(Type::Array(_))) => {
            let seen = seen.and_then(|it| it.elements.as_deref());
            ColumnType::List(Box::new(part(element, inner, seen)))
        }
        ColumnType::Map(entry) if is_object => {
            let seen = seen.and_then(|it| it.field_values.as_deref());
            ColumnType::Map(Box::new([entry[0].clone(), part(&entry[1], inner, seen)]))
        }
        ColumnType::Struct(known) if is_object => {
            let declared_fields = declared.map_or(&[][..], Type::fields);
            let seen_fields = seen.map_or(&[][..], |it| &it.fields);
            let mut fields = Vec::new();
            for column in known {
                let declared = declared_fields.iter().find(|it| column.is_named(&it.name));
                let seen = seen_fields.iter().find(|(name, _)| column.is_named(name));
                fields.push(part(
                    column,
                    declared.map(|it| &it.kind),
                    seen.map(|it| &it.1),
                ));
            }
            let of_schema = declared_fields.iter().map(|it| (&it.name, Some(&it.kind)));
            let of_values = seen_fields.iter().map(|(name, _)| (name, None));
            for (name, declared) in of_schema.chain(of_values.filter(|_| declared.is_none())) {
                let has_room = declared.is_some() || fields.len() < MAX_STRUCT_FIELDS;
                if has_room && inference.is_new(name, &fields) {
                    let kind = inference.choose(declared, seen.and_then(|it| it.field(name)));
                    fields.extend(kind.map(|kind| Column::new(name, kind)));
                }
            }
            ColumnType::Struct(fields)
        }
        _ => match (
            evolution,
            declared.and_then(|it| inference.declared_scalar(it)),
        ) {
            (Evolution::Files, Some(other)) => common(kind, &other),
            (Evolution::Files, None) => match (kind, declared) {
                (ColumnType::Int | ColumnType::Long, Some(Type::Decimal(None))) => WIDE_DECIMAL,
                (_, Some(Type::Any | Type::Array(_) | Type::Map(_) | Type::Struct(_))) => {
                    common(kind, &ColumnType::Json)
                }
                _ => kind.clone(),
            },
            (Evolution::Table { widens: true, .. }, other) => {
                let wider = other.map(|other| common(kind, &other));
                let wider = wider.filter(|wider| is_promotion(kind, wider));
                wider
                    .or_else(|| promoted(kind, seen?))
                    .unwrap_or_else(|| kind.clone())
            }
            _ => kind.clone(),
        },
    }
}

/// A type that holds the values of both. It never leads back, so schemas that come in turns settle.
fn common(one: &ColumnType, other: &ColumnType) -> ColumnType {
    use ColumnType::{Decimal, Double, Float, Int, Json, Long, Timestamp};
    let extent = |kind: &ColumnType| match *kind {
        Int => Some((10, 0)),
        Long => Some((19, 0)),
        Decimal { precision, scale } => Some((i64::from(precision - scale), i64::from(scale))),
        _ => None,
    };
    match (one, other) {
        _ if one == other => one.clone(),
        (Int | Long, Int | Long) => Long,
        (Int | Float | Double, Int | Float | Double) => Double,
        (Timestamp { has_zone, .. }, Timestamp { has_zone: same, .. }) if has_zone == same => {
            Timestamp {
                has_zone: *has_zone,
                has_nanos: true,
            }
        }
        (ColumnType::String, _) => ColumnType::String,
        (Json, _) | (_, Json) => Json,
        _ if !one.children().is_empty() => Json,
        _ => match extent(one).zip(extent(other)) {
            Some((one, other)) => decimal_or_string(one.0.max(other.0), one.1.max(other.1)),
            None => ColumnType::String,
        },
    }
}

/// Whether Iceberg reads the files of one type as the other.
fn is_promotion(from: &ColumnType, to: &ColumnType) -> bool {
    use ColumnType::{Decimal, Double, Float, Int, Long};
    match (from, to) {
        (Int, Long) | (Float, Double) => true,
        (Decimal { scale, .. }, Decimal { scale: same, .. }) => scale == same && from != to,
        _ => false,
    }
}
