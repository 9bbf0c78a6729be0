//! Sending records, and transactions.

use std::ffi::{CStr, c_void};
use std::time::Duration;

use offtake_core::Partitioner;

use super::list::new_list;
use super::{Client, Code, Error, Owned, PartitionEntry, millis, string, sys};

const COPY_PAYLOAD: i32 = 2;

pub struct ProducerRecord<'a, H> {
    pub topic: &'a CStr,
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Unless positive, the present time is taken.
    pub timestamp_ms: i64,
    pub headers: H,
}

/// A member's id and generation at one moment, by which the broker fences its offsets.
pub struct ConsumerGroupMetadata(Owned<sys::rd_kafka_consumer_group_metadata_t>);

#[derive(Debug)]
pub struct TransactionError {
    pub error: Error,
    /// The same call may be made again.
    pub is_retriable: bool,
    pub needs_abort: bool,
}

/// # Safety
/// `error` is null, or is the caller's to destroy.
unsafe fn check(error: *mut sys::rd_kafka_error_t) -> Result<(), TransactionError> {
    unsafe {
        let Some(error) = Owned::new(error, sys::rd_kafka_error_destroy) else {
            return Ok(());
        };
        Err(TransactionError {
            error: Error::reported(
                sys::rd_kafka_error_code(error.get()),
                &string(sys::rd_kafka_error_string(error.get())),
            ),
            is_retriable: sys::rd_kafka_error_is_retriable(error.get()) != 0,
            needs_abort: sys::rd_kafka_error_txn_requires_abort(error.get()) != 0,
        })
    }
}

/// Where a hash puts `key` among `count` partitions, of which there must be some.
pub fn hash_partition(partitioner: Partitioner, key: &[u8], count: i32) -> i32 {
    let hash = match partitioner {
        Partitioner::Crc32 => sys::rd_kafka_msg_partitioner_consistent,
        Partitioner::Fnv1a => sys::rd_kafka_msg_partitioner_fnv1a,
        _ => sys::rd_kafka_msg_partitioner_murmur2,
    };
    // SAFETY: these three read only the key.
    unsafe {
        hash(
            std::ptr::null(),
            key.as_ptr().cast(),
            key.len(),
            count.max(1),
            std::ptr::null_mut(),
            std::ptr::null_mut(),
        )
    }
}

impl Client {
    /// Queues a copy of the record.
    pub fn produce<'h>(
        &self,
        record: ProducerRecord<'_, impl Iterator<Item = (&'h [u8], Option<&'h [u8]>)>>,
    ) -> Result<(), Error> {
        use sys::rd_kafka_vtype_t::*;
        use sys::rd_kafka_vu_s__bindgen_ty_1 as Argument;
        let pointer = |bytes: Option<&[u8]>| {
            bytes
                .map_or(std::ptr::null(), <[u8]>::as_ptr)
                .cast::<c_void>()
        };
        let memory = |bytes: Option<&[u8]>| Argument {
            mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 {
                ptr: pointer(bytes).cast_mut(),
                size: bytes.map_or(0, <[u8]>::len),
            },
        };
        // SAFETY: all bytes are copied during the call. It takes the headers over only if it
        // succeeds.
        unsafe {
            let mut headers = None;
            for (name, value) in record.headers {
                headers = headers.or_else(|| {
                    Owned::new(sys::rd_kafka_headers_new(4), sys::rd_kafka_headers_destroy)
                });
                if let Some(headers) = &headers {
                    sys::rd_kafka_header_add(
                        headers.get(),
                        name.as_ptr().cast(),
                        name.len() as isize,
                        pointer(value),
                        value.map_or(0, <[u8]>::len) as isize,
                    );
                }
            }
            let tagged = |vtype, u| sys::rd_kafka_vu_t { vtype, u };
            let arguments = [
                tagged(
                    RD_KAFKA_VTYPE_TOPIC,
                    Argument {
                        cstr: record.topic.as_ptr(),
                    },
                ),
                tagged(
                    RD_KAFKA_VTYPE_PARTITION,
                    Argument {
                        i32_: record.partition,
                    },
                ),
                tagged(RD_KAFKA_VTYPE_MSGFLAGS, Argument { i: COPY_PAYLOAD }),
                tagged(RD_KAFKA_VTYPE_KEY, memory(record.key)),
                tagged(RD_KAFKA_VTYPE_VALUE, memory(record.value)),
                tagged(
                    RD_KAFKA_VTYPE_TIMESTAMP,
                    Argument {
                        i64_: record.timestamp_ms.max(0),
                    },
                ),
                tagged(
                    RD_KAFKA_VTYPE_HEADERS,
                    Argument {
                        headers: headers.as_ref().map_or(std::ptr::null_mut(), Owned::get),
                    },
                ),
            ];
            check(sys::rd_kafka_produceva(
                self.get(),
                arguments.as_ptr(),
                arguments.len() - usize::from(headers.is_none()),
            ))
            .map_err(|failed| failed.error)?;
            std::mem::forget(headers);
        }
        Ok(())
    }

    /// Returns whether every queued record has been acknowledged or has failed.
    pub fn flush(&self, wait: Duration) -> bool {
        // SAFETY: the handle is live.
        let is_done = unsafe { sys::rd_kafka_flush(self.get(), millis(wait)) }
            == Code::RD_KAFKA_RESP_ERR_NO_ERROR;
        self.serve_events();
        is_done
    }

    /// `None` outside a group.
    pub fn group_metadata(&self) -> Option<ConsumerGroupMetadata> {
        // SAFETY: the handle is live, and the metadata is ours to destroy.
        unsafe {
            Owned::new(
                sys::rd_kafka_consumer_group_metadata(self.get()),
                sys::rd_kafka_consumer_group_metadata_destroy,
            )
        }
        .map(ConsumerGroupMetadata)
    }

    pub fn init_transactions(&self, timeout: Duration) -> Result<(), TransactionError> {
        // SAFETY: the handle is live, here and in the calls below.
        unsafe { check(sys::rd_kafka_init_transactions(self.get(), millis(timeout))) }
    }

    pub fn begin_transaction(&self) -> Result<(), TransactionError> {
        unsafe { check(sys::rd_kafka_begin_transaction(self.get())) }
    }

    pub fn send_offsets(
        &self,
        offsets: &[PartitionEntry],
        group: &ConsumerGroupMetadata,
        timeout: Duration,
    ) -> Result<(), TransactionError> {
        unsafe {
            check(sys::rd_kafka_send_offsets_to_transaction(
                self.get(),
                new_list(offsets).get(),
                group.0.get(),
                millis(timeout),
            ))
        }
    }

    pub fn commit_transaction(&self, timeout: Duration) -> Result<(), TransactionError> {
        unsafe {
            check(sys::rd_kafka_commit_transaction(
                self.get(),
                millis(timeout),
            ))
        }
    }

    pub fn abort_transaction(&self, timeout: Duration) -> Result<(), TransactionError> {
        unsafe { check(sys::rd_kafka_abort_transaction(self.get(), millis(timeout))) }
    }
}
