//! The batch: many records in one buffer, so that reading one allocates nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use offtake_schema::Type;

use crate::RecordError;

/// Where a record came from. `slot` is its partition's index among those being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordMetadata {
    pub slot: u32,
    pub leader_epoch: i32,
    pub offset: i64,
    /// Milliseconds since 1970; negative when the record has none.
    pub timestamp_ms: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The record's place in its batch.
    pub index: usize,
    pub meta: RecordMetadata,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// For JSON that a step has made of a value with a schema, the types of the fields that it has
    /// left alone.
    pub types: Option<&'a Arc<Type>>,
}

/// A record's headers in order, as names and values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    fn take(&mut self) -> Option<Option<&'a [u8]>> {
        let (length, rest) = self.0.split_first_chunk()?;
        let length = u32::from_le_bytes(*length);
        self.0 = rest;
        Some(take(&mut self.0, length))
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.take()?.unwrap_or_default(), self.take()?))
    }
}

/// The length that stands for null. Kafka's own lengths end at 2 GiB.
const NULL: u32 = u32::MAX;

fn length_of(bytes: Option<&[u8]>) -> u32 {
    bytes.map_or(NULL, |bytes| bytes.len() as u32)
}

fn take<'a>(bytes: &mut &'a [u8], length: u32) -> Option<&'a [u8]> {
    if length == NULL {
        None
    } else {
        bytes.split_off(..length as usize)
    }
}

/// Gives back a buffer's unused room, if that is worth a call to the allocator.
pub fn trim<T>(buffer: &mut Vec<T>) {
    if buffer.capacity() - buffer.len() > buffer.len() / 4 {
        buffer.shrink_to_fit();
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    meta: RecordMetadata,
    start: usize,
    key_length: u32,
    value_length: u32,
}

/// Records in one buffer, in the order they were read.
#[derive(Debug, Default)]
pub struct Batch {
    data: Vec<u8>,
    entries: Vec<Entry>,
    /// Offsets reached without a record, as past a transaction marker.
    marks: Vec<(u32, i64, i32)>,
    rejects: BTreeMap<usize, RecordError>,
    /// The rejects that only the target could tell were bad.
    refusals: BTreeSet<usize>,
    /// For each record, the file that a template has chosen. Empty without such a template.
    paths: Vec<String>,
    /// By record, as far as the last one that has any.
    types: Vec<Option<Arc<Type>>>,
}

impl Batch {
    pub fn push(&mut self, meta: RecordMetadata, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.entries.push(Entry {
            meta,
            start: self.data.len(),
            key_length: length_of(key),
            value_length: length_of(value),
        });
        self.data.extend_from_slice(key.unwrap_or_default());
        self.data.extend_from_slice(value.unwrap_or_default());
    }

    /// Adds a header to the record pushed last.
    pub fn push_header(&mut self, name: &[u8], value: Option<&[u8]>) {
        for part in [Some(name), value] {
            self.data.extend_from_slice(&length_of(part).to_le_bytes());
            self.data.extend_from_slice(part.unwrap_or_default());
        }
    }

    /// Chooses the file of the record pushed last. Each record of the batch needs one, or none
    /// does.
    pub fn push_path(&mut self, path: &str) {
        self.paths.push(path.to_owned());
    }

    /// Sets [`Record::types`] of the record pushed last.
    pub fn push_types(&mut self, types: Option<Arc<Type>>) {
        if types.is_some() {
            self.types.resize(self.entries.len() - 1, None);
            self.types.push(types);
        }
    }

    /// Empty unless [`Self::push_path`] has given one.
    pub fn path(&self, index: usize) -> &str {
        self.paths.get(index).map_or("", String::as_str)
    }

    /// Notes that `slot` holds no further record before `offset`.
    pub fn mark(&mut self, slot: u32, offset: i64, leader_epoch: i32) {
        self.marks.push((slot, offset, leader_epoch));
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether committing the batch would change nothing, not even a position.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.marks.is_empty()
    }

    /// The size of the records.
    pub fn bytes(&self) -> usize {
        self.data.len() + self.entries.len() * size_of::<Entry>()
    }

    /// All that it holds, with unused room and the errors of its bad records.
    pub fn memory(&self) -> usize {
        let errors = self.rejects.values().map(RecordError::memory);
        let paths = self
            .paths
            .iter()
            .map(|path| 2 * size_of::<String>() + path.len());
        self.data.capacity()
            + self.entries.capacity() * size_of::<Entry>()
            + size_of_val(&self.types[..])
            + errors.chain(paths).sum::<usize>()
    }

    /// An empty batch with room for as much as this one holds.
    pub fn sized_alike(&self) -> Self {
        let roomy = |length: usize| (length + length / 16).min(2 << 20);
        Self {
            data: Vec::with_capacity(roomy(self.data.len())),
            entries: Vec::with_capacity(roomy(self.entries.len())),
            ..Self::default()
        }
    }

    /// Gives back unused room, so that more records fit into `memory`.
    pub fn trim(&mut self) {
        trim(&mut self.data);
        trim(&mut self.entries);
    }

    pub fn record(&self, index: usize) -> Record<'_> {
        let entry = &self.entries[index];
        let end = self
            .entries
            .get(index + 1)
            .map_or(self.data.len(), |next| next.start);
        let mut bytes = &self.data[entry.start..end];
        let key = take(&mut bytes, entry.key_length);
        let value = take(&mut bytes, entry.value_length);
        Record {
            index,
            meta: entry.meta,
            key,
            value,
            headers: Headers(bytes),
            types: self.types.get(index).and_then(Option::as_ref),
        }
    }

    pub fn slot(&self, index: usize) -> u32 {
        self.entries[index].meta.slot
    }

    pub fn metadata(&self) -> impl Iterator<Item = RecordMetadata> {
        self.entries.iter().map(|entry| entry.meta)
    }

    /// The records that have not been rejected.
    pub fn good_records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records_but(self.rejects.keys().copied())
    }

    /// The good records, and those that are rejected only in part.
    pub fn landing_records(&self) -> impl Iterator<Item = Record<'_>> {
        let wholly = self.rejects.iter().filter(|(_, error)| !error.is_partial());
        self.records_but(wholly.map(|(&index, _)| index))
    }

    /// `left_out` is sorted.
    fn records_but(
        &self,
        left_out: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = Record<'_>> {
        let mut left_out = left_out.peekable();
        (0..self.len())
            .filter(move |index| left_out.next_if_eq(index).is_none())
            .map(|index| self.record(index))
    }

    /// The rejected records, each with its error.
    pub fn bad_records(&self) -> impl Iterator<Item = (Record<'_>, &RecordError)> {
        self.rejects
            .iter()
            .map(|(&index, error)| (self.record(index), error))
    }

    /// The first error stands, unless it rejected only a part.
    pub fn reject(&mut self, index: usize, error: RecordError) {
        if self.rejects.get(&index).is_none_or(RecordError::is_partial) {
            self.rejects.insert(index, error);
        }
    }

    /// Notes that it was the target that rejected the record.
    pub fn mark_refused(&mut self, index: usize) {
        self.refusals.insert(index);
    }

    pub fn is_refused(&self, index: usize) -> bool {
        self.refusals.contains(&index)
    }

    /// Takes every rejection back, for when the target has changed under them.
    pub fn clear_rejections(&mut self) {
        self.rejects.clear();
        self.refusals.clear();
    }

    /// Keeps the first `length` records, and no claim to any offset after them.
    pub fn truncate(&mut self, length: usize) {
        if let Some(first_cut) = self.entries.get(length) {
            self.data.truncate(first_cut.start);
        }
        self.entries.truncate(length);
        self.rejects.split_off(&length);
        self.types.truncate(length);
        self.marks.clear();
    }

    /// Keeps the first `length` records, of which there must be more, and returns the rest.
    pub fn split_off(&mut self, length: usize) -> Self {
        let first_byte = self.entries[length].start;
        let mut entries = self.entries.split_off(length);
        entries
            .iter_mut()
            .for_each(|entry| entry.start -= first_byte);
        Self {
            data: self.data.split_off(first_byte),
            entries,
            marks: std::mem::take(&mut self.marks),
            rejects: self
                .rejects
                .split_off(&length)
                .into_iter()
                .map(|(index, error)| (index - length, error))
                .collect(),
            refusals: self
                .refusals
                .split_off(&length)
                .into_iter()
                .map(|index| index - length)
                .collect(),
            paths: self.paths.split_off(length.min(self.paths.len())),
            types: self.types.split_off(length.min(self.types.len())),
        }
    }

    /// Each `(slot, next offset, leader epoch)` that the batch reaches. A slot's highest counts.
    pub fn next_offsets(&self) -> impl Iterator<Item = (u32, i64, i32)> {
        let by_records = self
            .entries
            .iter()
            .map(|Entry { meta, .. }| (meta.slot, meta.offset + 1, meta.leader_epoch));
        by_records.chain(self.marks.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meta(offset: i64) -> RecordMetadata {
        RecordMetadata {
            slot: 0,
            leader_epoch: 3,
            offset,
            timestamp_ms: 0,
        }
    }

    #[test]
    fn null_and_empty_stay_apart() {
        let mut batch = Batch::default();
        batch.push(meta(0), None, Some(b""));
        batch.push_header(b"\xff", None);
        batch.push_header(b"", Some(b"v"));
        batch.push(meta(1), Some(b""), None);
        let (first, second) = (batch.record(0), batch.record(1));
        assert_eq!((first.key, first.value), (None, Some(&b""[..])));
        assert_eq!(
            first.headers.collect::<Vec<_>>(),
            [(&b"\xff"[..], None), (b"", Some(&b"v"[..]))]
        );
        assert_eq!(
            (second.key, second.value, second.headers.count()),
            (Some(&b""[..]), None, 0)
        );
    }

    #[test]
    fn a_truncated_batch_reaches_no_further_than_its_records() {
        let mut batch = Batch::default();
        batch.push(meta(4), None, Some(b"a"));
        batch.push(meta(9), None, Some(b"b"));
        batch.mark(0, 11, 3);
        batch.reject(1, RecordError::new(crate::CauseCode::StepFailed, "bad"));
        batch.truncate(1);
        assert_eq!(batch.next_offsets().collect::<Vec<_>>(), [(0, 5, 3)]);
        assert_eq!(batch.bad_records().count(), 0);
        assert_eq!(batch.record(0).headers.count(), 0);
    }
}
