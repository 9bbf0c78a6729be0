//! librdkafka's lists of partitions.

use std::ffi::CString;

use offtake_core::{NO_EPOCH, Partition};

use super::{Code, Owned, slice, string, sys};

/// An owned `rd_kafka_topic_partition_t`.
#[derive(Clone, Debug)]
pub struct PartitionEntry {
    pub partition: Partition,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Vec<u8>,
    pub error: Code,
}

impl PartitionEntry {
    pub fn at(partition: &Partition, offset: i64) -> Self {
        Self {
            partition: partition.clone(),
            offset,
            leader_epoch: NO_EPOCH,
            metadata: Vec::new(),
            error: Code::RD_KAFKA_RESP_ERR_NO_ERROR,
        }
    }

    /// # Safety
    /// `element` is one of a live list.
    pub(super) unsafe fn read(element: &sys::rd_kafka_topic_partition_t) -> Self {
        unsafe {
            Self {
                partition: Partition::new(string(element.topic), element.partition),
                offset: element.offset,
                leader_epoch: sys::rd_kafka_topic_partition_get_leader_epoch(element),
                metadata: slice(element.metadata.cast::<u8>(), element.metadata_size)
                    .unwrap_or_default()
                    .to_vec(),
                error: element.err,
            }
        }
    }
}

pub(super) fn new_list(entries: &[PartitionEntry]) -> Owned<sys::rd_kafka_topic_partition_list_t> {
    // SAFETY: the list copies each name, and frees metadata with the allocator that it came from.
    unsafe {
        let list = sys::rd_kafka_topic_partition_list_new(entries.len() as i32);
        for entry in entries {
            let topic = CString::new(entry.partition.topic.as_str()).unwrap_or_default();
            let element = sys::rd_kafka_topic_partition_list_add(
                list,
                topic.as_ptr(),
                entry.partition.number,
            );
            (*element).offset = entry.offset;
            sys::rd_kafka_topic_partition_set_leader_epoch(element, entry.leader_epoch);
            if !entry.metadata.is_empty() {
                let copy = sys::rd_kafka_mem_malloc(std::ptr::null_mut(), entry.metadata.len());
                copy.cast::<u8>()
                    .copy_from_nonoverlapping(entry.metadata.as_ptr(), entry.metadata.len());
                (*element).metadata = copy;
                (*element).metadata_size = entry.metadata.len();
            }
        }
        Owned::new(list, sys::rd_kafka_topic_partition_list_destroy)
            .expect("librdkafka aborts when it is out of memory")
    }
}

/// # Safety
/// `list` is null or live.
pub(super) unsafe fn read_list(
    list: *const sys::rd_kafka_topic_partition_list_t,
) -> Vec<PartitionEntry> {
    unsafe {
        let elements = list
            .as_ref()
            .and_then(|list| slice(list.elems, list.cnt as usize));
        elements
            .unwrap_or_default()
            .iter()
            .map(|element| PartitionEntry::read(element))
            .collect()
    }
}
