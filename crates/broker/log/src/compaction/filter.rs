//! Kafka's rules for which records, tombstones and transaction markers outlive a compaction.

use std::collections::{BTreeMap, HashSet};

use offtake_wire::batch::{self, BatchError, BatchHeader, RecordBatch};

use super::key_map::KeyMap;
use crate::AbortedTransaction;

pub(super) enum BatchRetention {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

/// Decides what a round keeps. Batches must be mapped, and then filtered, in offset order.
pub(super) struct CompactionFilter {
    keys: KeyMap,
    /// Records from this offset on are not in the map, and are left alone.
    pub mapped_end: i64,
    /// The marker's offset, by producer and first offset.
    aborted: BTreeMap<(i64, i64), i64>,
    /// Producers with a transactional batch since their last marker.
    in_transaction: HashSet<i64>,
    pub dropped_markers: Vec<i64>,
    now_ms: i64,
    delete_retention_ms: i64,
}

impl CompactionFilter {
    pub fn new(
        keys: KeyMap,
        first_dirty_offset: i64,
        aborted: &[AbortedTransaction],
        now_ms: i64,
        delete_retention_ms: i64,
    ) -> Self {
        Self {
            keys,
            mapped_end: first_dirty_offset,
            aborted: aborted
                .iter()
                .map(|a| ((a.producer_id, a.first_offset), a.marker_offset))
                .collect(),
            in_transaction: HashSet::new(),
            dropped_markers: Vec::new(),
            now_ms,
            delete_retention_ms,
        }
    }

    /// Notes a batch's keys. False once the map is full.
    pub fn map(&mut self, batch: RecordBatch) -> Result<bool, BatchError> {
        let header = batch.header;
        if header.end_offset() > self.mapped_end
            && !header.is_control()
            && !self.is_aborted(&header)
        {
            for record in batch.records()?.iter() {
                let record = record?;
                let offset = header.offset_of(&record);
                let Some(key) = record.key else { continue };
                if offset < self.mapped_end {
                    continue;
                }
                let has_room = self.keys.insert(key, offset);
                if !has_room {
                    self.mapped_end = offset;
                    return Ok(false);
                }
            }
        }
        self.mapped_end = self.mapped_end.max(header.end_offset());
        Ok(true)
    }

    /// The last batch of a round stays even when emptied: it carries consumers past the gap.
    pub fn retention_of(
        &mut self,
        batch: RecordBatch,
        is_last: bool,
    ) -> Result<BatchRetention, BatchError> {
        let header = batch.header;
        if header.base_offset >= self.mapped_end {
            return Ok(BatchRetention::Keep);
        }
        if header.is_control() {
            return self.marker_retention(batch, is_last);
        }
        if header.is_transactional() {
            self.in_transaction.insert(header.producer_id);
        }
        // A tombstone's clock starts only once all that it deletes is certainly mapped and gone.
        let is_mapped = header.end_offset() <= self.mapped_end;
        let is_aborted = self.is_aborted(&header);
        let is_past_horizon = self.is_past_horizon(&header);
        let records = batch.records()?;
        let mut stays = Vec::new();
        let mut has_tombstone = false;
        for record in records.iter() {
            let record = record?;
            let is_newest = record
                .key
                .is_some_and(|key| !self.keys.has_newer(key, header.offset_of(&record)));
            let is_kept = is_newest && !is_aborted && !(record.value.is_none() && is_past_horizon);
            has_tombstone |= is_kept && record.value.is_none();
            stays.push(is_kept);
        }
        let kept = records
            .iter()
            .flatten()
            .zip(&stays)
            .filter_map(|(record, stays)| stays.then_some(record));
        Ok(if !stays.contains(&true) && !is_last {
            BatchRetention::Drop
        } else if has_tombstone && is_mapped && header.delete_horizon().is_none() {
            BatchRetention::Replace(batch::build(self.with_delete_horizon(header), kept)?)
        } else if stays.contains(&false) {
            BatchRetention::Replace(batch::build(header, kept)?)
        } else {
            BatchRetention::Keep
        })
    }

    /// A marker stays while any of its transaction does, and then as long as a tombstone.
    fn marker_retention(
        &mut self,
        batch: RecordBatch,
        is_last: bool,
    ) -> Result<BatchRetention, BatchError> {
        let header = batch.header;
        let has_records = self.in_transaction.remove(&header.producer_id);
        if has_records {
            Ok(BatchRetention::Keep)
        } else if header.delete_horizon().is_none() {
            let records = batch.records()?;
            let marker = records.iter().collect::<Result<Vec<_>, _>>()?;
            Ok(BatchRetention::Replace(batch::build(
                self.with_delete_horizon(header),
                marker,
            )?))
        } else if self.is_past_horizon(&header) && !is_last {
            self.dropped_markers.push(header.base_offset);
            Ok(BatchRetention::Drop)
        } else {
            Ok(BatchRetention::Keep)
        }
    }

    fn is_aborted(&self, header: &BatchHeader) -> bool {
        let producer = header.producer_id;
        let offset = header.base_offset;
        let latest = self
            .aborted
            .range((producer, i64::MIN)..=(producer, offset))
            .next_back();
        header.is_transactional() && latest.is_some_and(|(_, marker)| offset < *marker)
    }

    fn is_past_horizon(&self, header: &BatchHeader) -> bool {
        header
            .delete_horizon()
            .is_some_and(|horizon| self.now_ms >= horizon)
    }

    fn with_delete_horizon(&self, header: BatchHeader) -> BatchHeader {
        header.with_delete_horizon(self.now_ms.saturating_add(self.delete_retention_ms))
    }
}
