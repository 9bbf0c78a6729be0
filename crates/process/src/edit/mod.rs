//! The steps that are built in. Those that follow each other share one reading of the value.

mod scalars;
#[cfg(test)]
mod tests;
mod typed;
mod unwrap;

use std::sync::Arc;

use jaq_json::Val;
use offtake_core::{
    Batch, ColumnSource, EditAction, EditCondition, EditStep, Partition, Processed, Record,
    RecordTest, ValueEncoding, Variable,
};
use offtake_engine::{Pending, Processor};
use offtake_formats::{JsonSchemas, Type};

use self::typed::{Fields, Typed};
use crate::error::{EditError, StepError};
use crate::jq::{read_json, text_or_bytes, write_json};
use crate::output::reject;

pub struct Edits {
    edits: Vec<EditStep>,
    /// Whether the value is a string, and not JSON.
    reads_text: bool,
}

/// What one worker keeps between records.
#[derive(Default)]
struct Buffers {
    envelopes: JsonSchemas,
    json: String,
    /// Outputs mostly have the same types, and then share them.
    latest_types: Option<Arc<Type>>,
}

impl Edits {
    pub fn new(edits: Vec<EditStep>, reads_text: bool) -> Self {
        Self { edits, reads_text }
    }

    /// A tombstone is null.
    fn read(&self, record: &Record<'_>, buffers: &mut Buffers) -> Result<Typed, StepError> {
        let Some(value) = record.value else {
            return Ok(Typed::default());
        };
        if self.reads_text {
            return Ok(Typed::new(text_or_bytes(value), Type::Unknown));
        }
        let (json, types) = match buffers.envelopes.open_bytes(value)? {
            Some(payload) => {
                buffers.json.clear();
                payload.push_json(&mut buffers.json)?;
                (buffers.json.as_bytes(), payload.types)
            }
            None => (value, record.types),
        };
        let kind = types.map_or(Type::Unknown, |types| Type::clone(types));
        Ok(Typed::new(read_json(json)?, kind))
    }

    fn apply(
        &self,
        out: &mut Processed,
        buffers: &mut Buffers,
        origin: (&Partition, &Record<'_>),
    ) -> Result<(), StepError> {
        let record = origin.1;
        let mut value = self.read(record, buffers)?;
        let (mut is_edited, mut encoding) = (false, ValueEncoding::Json);
        for EditStep { action, condition } in &self.edits {
            if !condition
                .as_ref()
                .is_none_or(|it| holds(it, origin, &value))
            {
                continue;
            }
            is_edited = true;
            value = match action {
                EditAction::Discard => return Ok(()),
                EditAction::Unwrap(settings) => match unwrap::row_of(value, settings) {
                    Some(row) => row,
                    None => return Ok(()),
                },
                EditAction::Encode(chosen) => {
                    encoding = *chosen;
                    value
                }
                EditAction::Hoist(name) => Fields(vec![(name.clone(), value)]).into(),
                _ if value.is_null() => value,
                _ => edited(value, action, origin)?,
            };
        }
        if !is_edited {
            out.push(record, record.value);
        } else if value.is_null() {
            out.push(record, None);
        } else if let (ValueEncoding::Text, Val::TStr(text) | Val::BStr(text)) =
            (encoding, &value.json)
        {
            out.push(record, Some(text));
        } else {
            buffers.json.clear();
            write_json(&mut buffers.json, &value.json)
                .map_err(|reason| EditError::Unwritable { reason })?;
            let latest = &mut buffers.latest_types;
            latest.take_if(|latest| **latest != value.kind);
            let types = (value.kind != Type::Unknown)
                .then(|| latest.get_or_insert_with(|| value.kind.into()).clone());
            out.push_typed(record, Some(buffers.json.as_bytes()), types);
        }
        Ok(())
    }
}

fn holds(
    condition: &EditCondition,
    (partition, record): (&Partition, &Record<'_>),
    value: &Typed,
) -> bool {
    let passes = match &condition.test {
        RecordTest::Topic(names) => names.iter().any(|name| name.fits(&partition.topic)),
        RecordTest::Header(wanted) => {
            let mut headers = record.headers;
            headers.any(|(name, _)| name == wanted.as_bytes())
        }
        RecordTest::Tombstone => value.is_null(),
    };
    passes != condition.is_negated
}

/// For the actions that change a value which is not null.
fn edited(
    value: Typed,
    action: &EditAction,
    origin: (&Partition, &Record<'_>),
) -> Result<Typed, EditError> {
    match action {
        EditAction::Rename(renames) => value.with_fields(|fields| fields.rename(renames)),
        EditAction::Drop(names) | EditAction::Keep(names) => value.with_fields(|fields| {
            let keeps = matches!(action, EditAction::Keep(_));
            fields.0.retain(|(name, _)| names.contains(name) == keeps);
            Ok(())
        }),
        EditAction::Add(rules) => value.clone().with_fields(|fields| {
            for rule in rules {
                fields.set(&rule.column, added(&rule.source, &value, origin));
            }
            Ok(())
        }),
        EditAction::Mask {
            fields,
            replacement,
        } => fields.iter().try_fold(value, |value, name| {
            value.convert(Some(name), |it| scalars::masked(it, replacement.as_deref()))
        }),
        EditAction::Cast(casts) => casts.iter().try_fold(value, |value, (name, kind)| {
            value.convert(name.as_deref(), |it| scalars::cast(it, *kind))
        }),
        EditAction::Time(edit) => {
            value.convert(edit.field.as_deref(), |it| scalars::time(it, edit))
        }
        EditAction::Flatten(separator) => value.with_fields(|fields| fields.flatten(separator)),
        EditAction::Extract(path) => value.at(path).ok_or_else(|| EditError::Absent {
            path: ColumnSource::Path(path.clone()),
        }),
        EditAction::Discard
        | EditAction::Unwrap(_)
        | EditAction::Encode(_)
        | EditAction::Hoist(_) => Ok(value),
    }
}

fn added(
    source: &ColumnSource,
    value: &Typed,
    (partition, record): (&Partition, &Record<'_>),
) -> Typed {
    match source {
        ColumnSource::Constant(text) => Typed::text(text),
        ColumnSource::Variable(Variable::Topic) => Typed::text(&partition.topic),
        ColumnSource::Variable(Variable::Partition) => Typed::integer(partition.number.into(), 4),
        ColumnSource::Variable(Variable::Offset) => Typed::integer(record.meta.offset, 8),
        ColumnSource::Variable(Variable::Timestamp) => {
            let millis = Some(record.meta.timestamp_ms).filter(|&millis| millis >= 0);
            Typed::instant(millis.map(|millis| millis.saturating_mul(1000)), 3)
        }
        ColumnSource::Path(path) => value.at(path).unwrap_or_default(),
        // The pipeline file allows no other.
        _ => Typed::default(),
    }
}

impl Processor for Edits {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        Box::new(move || {
            let mut out = Processed {
                batch: batch.sized_alike(),
                ..Processed::default()
            };
            let mut buffers = Buffers::default();
            for record in batch.good_records() {
                let partition = &partitions[record.meta.slot as usize];
                if let Err(error) = self.apply(&mut out, &mut buffers, (partition, &record)) {
                    reject(&mut out, &record, error);
                }
            }
            Ok(out)
        })
    }
}
