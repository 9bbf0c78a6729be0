//! Makes rows of documents and of change events.

use offtake_core::{Debezium, OnTombstone, Record};

use super::advice::Advisor;
use super::row::{Change, Origin, Row};
use crate::debezium::{Event, Message, Operation, Placeholders, is_event, read_document};
use crate::document::Document;
use crate::error::FormatError;
use crate::extract::{Extractor, Place};
use crate::key::{OwnedValue, RecordKey};
use crate::{Fields, Mapping, Value};

pub(super) type Each<'e> = &'e mut dyn FnMut(&Row<'_>) -> Result<(), Box<FormatError>>;

type ColumnValues = Vec<(usize, OwnedValue)>;

pub(super) struct RowBuilder<'m> {
    pub mapping: &'m Mapping,
    pub extractor: Extractor<'m>,
    /// For `$event`.
    event_extractor: Option<Extractor<'m>>,
    key: RecordKey,
    /// Whether a column takes `$key` as `key_format` reads it.
    wants_key: bool,
    pub new_fields: Fields,
    pub advisor: Advisor,
    /// The slot, the offset and the key of the latest event that deleted a row.
    latest_delete: Option<(u32, i64, Vec<u8>)>,
    placeholders: Option<Placeholders>,
    /// How many documents or elements of this record have begun.
    pub unit: u32,
    /// Those that are wanted, in order. Empty is all.
    pub selected_units: Vec<u32>,
}

impl<'m> RowBuilder<'m> {
    pub fn new(mapping: &'m Mapping, wants_key: bool) -> Self {
        Self {
            mapping,
            extractor: Extractor::new(mapping),
            event_extractor: mapping.event_paths.as_deref().map(Extractor::new),
            key: RecordKey::default(),
            wants_key,
            new_fields: Fields::default(),
            advisor: Advisor::default(),
            latest_delete: None,
            placeholders: None,
            unit: 0,
            selected_units: Vec::new(),
        }
    }

    /// Returns whether the next document or element is wanted.
    #[inline]
    pub fn begin_unit(&mut self) -> bool {
        self.unit += 1;
        self.selected_units.is_empty() || self.selected_units.binary_search(&self.unit).is_ok()
    }

    /// Calls `each` with the row of the fields in `whole`. Null has none.
    #[inline]
    pub fn emit(
        &mut self,
        origin: &Origin<'_>,
        whole: Value<'_>,
        change: Change,
        mut each: impl FnMut(&Row<'_>) -> Result<(), Box<FormatError>>,
    ) -> Result<(), Box<FormatError>> {
        let place = self.extract(origin, whole)?;
        if self.mapping.reads_keys_of_deletes && change == Change::Delete {
            self.key
                .read(self.mapping, origin.partition, origin.record)?;
        }
        if self.mapping.gives_advice && self.advisor.wants(self.mapping, origin.record) {
            self.advise(origin, place, change);
        }
        each(&self.row(origin, place, change))?;
        if !self.extractor.new_fields.is_empty()
            && !matches!(change, Change::Delete | Change::Replace)
        {
            self.keep_new_fields(origin, whole);
        }
        Ok(())
    }

    #[inline]
    fn extract<'a>(
        &mut self,
        origin: &Origin<'_>,
        whole: Value<'a>,
    ) -> Result<Place<'a>, Box<FormatError>> {
        self.extractor.new_fields.clear();
        self.extractor.extract_value(whole)?;
        let place = Place::of(whole);
        if self.mapping.takes_whole && (place.document.is_some() || self.mapping.changes_fields()) {
            self.extractor.write_whole(whole);
        }
        if self.wants_key || !self.mapping.key_columns.is_empty() {
            self.key.clear();
            let row = self.row(origin, place, Change::Put);
            let mut key_columns = self.mapping.key_columns.iter();
            if self.wants_key
                || self.mapping.prefers_key
                || key_columns.any(|(column, _)| row.get(*column).is_none())
            {
                self.key
                    .read(self.mapping, origin.partition, origin.record)?;
            }
        }
        Ok(place)
    }

    #[inline]
    fn row<'a>(&'a self, origin: &'a Origin<'a>, place: Place<'a>, change: Change) -> Row<'a> {
        Row {
            mapping: self.mapping,
            extractor: &self.extractor,
            event_extractor: self.event_extractor.as_ref(),
            key: &self.key,
            origin,
            place,
            change,
            unit: self.unit,
        }
    }

    #[cold]
    fn advise(&mut self, origin: &Origin<'_>, place: Place<'_>, change: Change) {
        if self.advisor.compares_keys(self.mapping) {
            // A key that cannot be read fails the tombstone that needs it.
            let _ = self.key.read(self.mapping, origin.partition, origin.record);
        }
        let mut advisor = std::mem::take(&mut self.advisor);
        advisor.look_at(&self.row(origin, place, change));
        self.advisor = advisor;
    }

    /// Without a schema, a field that has only been null loses nothing by waiting for a value to
    /// show its type.
    #[cold]
    fn keep_new_fields(&mut self, origin: &Origin<'_>, whole: Value<'_>) {
        let (new, types) = (&self.extractor.new_fields, origin.row_types());
        if types.is_none() && new.iter().all(|(_, is_null)| *is_null) {
            return;
        }
        whole.each_field(|name, value| {
            let declared = types.and_then(|types| types.field(name));
            if new.iter().any(|(new, _)| new == name)
                && (declared.is_some() || value != Value::Null)
            {
                let name = self.mapping.settings.renamed(name);
                self.new_fields
                    .add_value(name, value, declared, origin.is_bare_event());
            }
        });
    }

    pub fn is_deleted_by(&self, tombstone: &Record<'_>) -> bool {
        self.mapping.settings.on_tombstone == OnTombstone::Delete && !self.follows_delete(tombstone)
    }

    /// Debezium follows each delete by a tombstone, which says nothing new and has no version.
    fn follows_delete(&self, tombstone: &Record<'_>) -> bool {
        self.latest_delete
            .as_ref()
            .is_some_and(|(slot, offset, key)| {
                (*slot, offset + 1) == (tombstone.meta.slot, tombstone.meta.offset)
                    && tombstone.key == Some(key)
            })
    }

    /// Returns how many rows the change event gave. `scratch` is for a MongoDB document.
    pub fn event(
        &mut self,
        origin: &Origin<'_>,
        whole: Value<'_>,
        settings: &Debezium,
        scratch: &mut Document,
        each: Each<'_>,
    ) -> Result<u64, Box<FormatError>> {
        if settings.takes_plain_records && !is_event(whole, origin.types) {
            return self.emit(origin, whole, Change::Put, each).map(|()| 1);
        }
        let event = match Message::read(whole, settings, &origin.partition.topic)? {
            Message::Change(event) => event,
            Message::Logical => return Ok(0),
            Message::Notice(kind) => {
                self.advisor.pass_over(&origin.partition.topic, kind);
                return Ok(0);
            }
        };
        if let Some(extractor) = &mut self.event_extractor {
            extractor.extract_value(whole)?;
        }
        let origin = &Origin {
            event: Some(&event),
            ..*origin
        };
        let fields = match event.row_field.filter(|_| event.is_of_mongodb) {
            Some(name) if let Some(json) = whole.field_text(name) => read_document(&json, scratch)?,
            _ => event.row,
        };
        if settings.only_appends() && event.row_field == Some("after") && fields != Value::Null {
            let placeholders = self
                .placeholders
                .get_or_insert_with(|| Placeholders::new(&settings.placeholder));
            check_appendable(origin, fields, placeholders)?;
        }
        let change = match event.operation {
            Operation::Delete if settings.skips_deletes => return Ok(0),
            Operation::Truncate if settings.skips_truncates => return Ok(0),
            Operation::Create => Change::Create,
            Operation::Update => Change::Update,
            Operation::Read | Operation::Unknown => Change::Put,
            _ if settings.keeps_history => Change::Put,
            Operation::Delete => Change::Delete,
            Operation::Truncate if settings.applies_truncates => Change::Truncate,
            Operation::Truncate => return Err(FormatError::Truncation.into()),
        };
        match event.before {
            Some(before)
                if !settings.skips_deletes && self.has_moved(origin, &event, before)? =>
            {
                let counted = self.extractor.unknown_fields;
                self.emit(origin, before, Change::Delete, &mut *each)?;
                self.extractor.unknown_fields = counted;
                self.emit(origin, fields, Change::Create, each)?;
            }
            _ => self.emit(origin, fields, change, each)?,
        }
        if let (Change::Delete, Some(key)) = (change, origin.record.key) {
            let meta = origin.record.meta;
            self.latest_delete = Some((meta.slot, meta.offset, key.to_vec()));
        }
        Ok(1)
    }

    /// Whether the row has another key than it had `before`.
    fn has_moved(
        &mut self,
        origin: &Origin<'_>,
        event: &Event<'_>,
        before: Value<'_>,
    ) -> Result<bool, Box<FormatError>> {
        if self.mapping.key_columns.is_empty() {
            return Ok(false);
        }
        let old_key = self.key_in(origin, before)?;
        Ok(old_key.is_some() && old_key != self.key_in(origin, event.row)?)
    }

    /// `None` unless the row has all of its key.
    fn key_in(
        &mut self,
        origin: &Origin<'_>,
        whole: Value<'_>,
    ) -> Result<Option<ColumnValues>, Box<FormatError>> {
        let key = &self.mapping.key_columns;
        let given = self.values_in(origin, whole, key.iter().map(|(column, _)| *column))?;
        Ok((given.len() == key.len()).then_some(given))
    }

    /// What `whole` has for the columns that may be in the parent key.
    pub fn parent_key(
        &mut self,
        origin: &Origin<'_>,
        whole: Value<'_>,
    ) -> Result<ColumnValues, Box<FormatError>> {
        match &self.mapping.parent_key {
            Some(key) => self.values_in(origin, whole, key.columns.iter().copied()),
            None => Ok(Vec::new()),
        }
    }

    /// Those that are neither absent nor null. It counts no unknown fields.
    fn values_in(
        &mut self,
        origin: &Origin<'_>,
        whole: Value<'_>,
        columns: impl Iterator<Item = usize>,
    ) -> Result<ColumnValues, Box<FormatError>> {
        let counted = self.extractor.unknown_fields;
        let place = self.extract(origin, whole)?;
        self.extractor.unknown_fields = counted;
        let row = self.row(origin, place, Change::Put);
        let given = |column| {
            let value = row.get(column).filter(|value| *value != Value::Null)?;
            Some((column, OwnedValue::of(value)))
        };
        Ok(columns.filter_map(given).collect())
    }
}

/// Rows that are not staged get no help with values that only Debezium's rules explain.
fn check_appendable(
    origin: &Origin<'_>,
    row: Value<'_>,
    placeholders: &Placeholders,
) -> Result<(), Box<FormatError>> {
    if origin.is_bare_event() {
        return Err(FormatError::BareEvent.into());
    }
    let mut unchanged = None;
    row.each_field(|name, value| {
        if placeholders.include(value) {
            unchanged = Some(offtake_core::text::excerpt(name.as_bytes()));
        }
    });
    unchanged.map_or(Ok(()), |field| {
        Err(FormatError::UnchangedValue { field }.into())
    })
}
