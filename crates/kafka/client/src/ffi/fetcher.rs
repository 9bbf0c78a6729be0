//! Fetches one fixed assignment. It never seeks, pauses or rebalances, so no stale record can reach
//! its queue.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering;
use std::time::Duration;

use offtake_core::{Batch, FatalError, NO_EPOCH, Partition, RecordMetadata};

use super::list::{new_list, read_list};
use super::{Client, Code, Error, PartitionEntry, millis, slice, string, sys};

/// How many messages are taken off the queue at once.
const MESSAGES_PER_CALL: usize = 256;

pub struct Fetcher {
    /// Taken off the queue. Those from `next` on are not destroyed yet.
    held: Vec<*mut sys::rd_kafka_message_t>,
    next: usize,
    /// Sorted, so that a partition's index is its slot.
    partitions: Vec<Partition>,
    last: CachedSlot,
    client: Client,
}

/// The slot of the last message's partition, which the next message most likely shares.
struct CachedSlot {
    topic: *mut sys::rd_kafka_topic_t,
    partition: i32,
    slot: Option<u32>,
}

// SAFETY: messages belong to no thread.
unsafe impl Send for Fetcher {}

pub enum Fetched<'a> {
    Record(FetchedRecord<'a>),
    /// The partition in this slot holds nothing readable before this offset.
    End {
        slot: u32,
        offset: i64,
    },
    Error {
        slot: Option<u32>,
        error: Error,
    },
}

pub struct FetchedRecord<'a> {
    pub slot: u32,
    raw: &'a sys::rd_kafka_message_t,
}

impl Fetcher {
    pub fn new(client: Client, starts: &[PartitionEntry]) -> Result<Self, FatalError> {
        // SAFETY: the handle and the list are live.
        Error::check(unsafe { sys::rd_kafka_assign(client.get(), new_list(starts).get()) })
            .map_err(|error| {
                FatalError::failed(format!("cannot start fetching: {}", error.text))
            })?;
        let partitions = starts.iter().map(|start| start.partition.clone()).collect();
        Ok(Self {
            held: Vec::with_capacity(MESSAGES_PER_CALL),
            next: 0,
            partitions,
            last: CachedSlot {
                topic: std::ptr::null_mut(),
                partition: -1,
                slot: None,
            },
            client,
        })
    }

    /// Takes messages off the queue if none are held, waiting for the first. Returns whether any
    /// are held.
    pub fn refill(&mut self, wait: Duration) -> bool {
        if self.next == self.held.len() {
            self.held.clear();
            self.next = 0;
            // The call waits until it has all that was asked for, so it is asked for one when it
            // may wait.
            self.take(MESSAGES_PER_CALL, Duration::ZERO);
            if self.held.is_empty() && !wait.is_zero() {
                self.take(1, wait);
            }
        }
        self.next < self.held.len()
    }

    fn take(&mut self, max: usize, wait: Duration) {
        // SAFETY: `held` is empty and has room for `max`, and the call fills as many as it returns.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(
                self.client.consumer_queue().get(),
                millis(wait),
                self.held.as_mut_ptr(),
                max,
            );
            self.held.set_len(count.max(0) as usize);
        }
    }

    /// Hands the next held message to `take`, and destroys it.
    #[inline]
    pub fn with_next<T>(&mut self, take: impl FnOnce(Fetched<'_>) -> T) -> Option<T> {
        let pointer = *self.held.get(self.next)?;
        self.next += 1;
        // SAFETY: the message is live until it is destroyed below, and `take` cannot keep a
        // reference to it.
        unsafe {
            let raw = &*pointer;
            let taken = take(match (raw.err, self.slot_of(raw)) {
                (Code::RD_KAFKA_RESP_ERR_NO_ERROR, Some(slot)) => {
                    Fetched::Record(FetchedRecord { slot, raw })
                }
                (Code::RD_KAFKA_RESP_ERR__PARTITION_EOF, Some(slot)) => Fetched::End {
                    slot,
                    offset: raw.offset,
                },
                (code, slot) => Fetched::Error {
                    slot,
                    error: Error::reported(code, &string(sys::rd_kafka_message_errstr(raw))),
                },
            });
            sys::rd_kafka_message_destroy(pointer);
            Some(taken)
        }
    }

    #[inline]
    fn slot_of(&mut self, message: &sys::rd_kafka_message_t) -> Option<u32> {
        if (message.rkt, message.partition) != (self.last.topic, self.last.partition) {
            // SAFETY: a live message keeps its topic alive.
            let topic = (!message.rkt.is_null())
                .then(|| unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(message.rkt)) })?;
            let slot = self.partitions.binary_search_by(|known| {
                (known.topic.as_bytes(), known.number).cmp(&(topic.to_bytes(), message.partition))
            });
            self.last = CachedSlot {
                topic: message.rkt,
                partition: message.partition,
                slot: slot.ok().map(|slot| slot as u32),
            };
        }
        self.last.slot
    }

    /// A leader epoch whose log reached `offset`. librdkafka hides transaction markers, but its
    /// position passes them.
    pub fn epoch_reaching(&self, slot: u32, offset: i64) -> i32 {
        let list = new_list(&[PartitionEntry::at(&self.partitions[slot as usize], -1)]);
        // SAFETY: the handle and the list are live.
        let positions = unsafe {
            sys::rd_kafka_position(self.client.get(), list.get());
            read_list(list.get())
        };
        positions
            .first()
            .filter(|at| at.offset >= offset)
            .map_or(NO_EPOCH, |at| at.leader_epoch)
    }

    pub fn serve_events(&self) {
        self.client.serve_events();
    }

    /// How many metadata responses have arrived. Only after one can a topic's name come to mean
    /// another topic.
    pub fn metadata_responses(&self) -> u64 {
        self.client
            .stats()
            .metadata_responses
            .load(Ordering::SeqCst)
    }

    /// The bytes of all fetch responses, as they were on the wire.
    pub fn fetched_bytes(&self) -> u64 {
        self.client.stats().fetched_bytes.load(Ordering::Relaxed)
    }

    pub fn queued_messages(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_length(self.client.consumer_queue().get()) }
    }

    /// As of the last fetch.
    pub fn high_watermark(&self, slot: usize) -> Option<i64> {
        let partition = &self.partitions[slot];
        let topic = CString::new(partition.topic.as_str()).ok()?;
        let (mut low, mut high) = (-1, -1);
        // SAFETY: all pointers are live.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                self.client.get(),
                topic.as_ptr(),
                partition.number,
                &mut low,
                &mut high,
            )
        };
        (high >= 0).then_some(high)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        while self.with_next(|_| ()).is_some() {}
    }
}

impl FetchedRecord<'_> {
    pub fn offset(&self) -> i64 {
        self.raw.offset
    }

    /// Returns the record's leader epoch. Fails if the headers cannot be parsed.
    #[inline]
    pub fn append_to(&self, batch: &mut Batch) -> Result<i32, Error> {
        let message = self.raw;
        // SAFETY: all that is read belongs to the live message.
        unsafe {
            let mut headers = std::ptr::null_mut();
            match sys::rd_kafka_message_headers(message, &mut headers) {
                Code::RD_KAFKA_RESP_ERR__NOENT => {}
                code => Error::check(code)?,
            }
            let meta = RecordMetadata {
                slot: self.slot,
                leader_epoch: sys::rd_kafka_message_leader_epoch(message),
                offset: message.offset,
                timestamp_ms: sys::rd_kafka_message_timestamp(message, std::ptr::null_mut()),
            };
            batch.push(
                meta,
                slice(message.key.cast(), message.key_len),
                slice(message.payload.cast(), message.len),
            );
            for index in 0..if headers.is_null() {
                0
            } else {
                sys::rd_kafka_header_cnt(headers)
            } {
                let (mut name, mut value, mut size) = (std::ptr::null(), std::ptr::null(), 0);
                if sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size)
                    == Code::RD_KAFKA_RESP_ERR_NO_ERROR
                {
                    batch.push_header(CStr::from_ptr(name).to_bytes(), slice(value.cast(), size));
                }
            }
            Ok(meta.leader_epoch)
        }
    }
}
