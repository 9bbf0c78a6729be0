//! The response to a fetch. It is encoded here, not by the protocol library, so that records can go
//! from the file to the socket a little at a time.

use std::sync::Arc;

use bytes::BufMut;
use kafka_protocol::messages::fetch_request::FetchTopic;
use offtake_log::{AbortedTransaction, LogSlice};
use offtake_wire::put_compact_length;

use crate::api_error::{ApiError, ErrorCode, ErrorFields};
use crate::partition::HostedPartition;
use crate::wire::{ResponseStream, ServeError, set_size};

const FIRST_FLEXIBLE_VERSION: i16 = 12;

pub(super) enum FetchedRecords {
    Read(Vec<u8>),
    Streamed {
        slice: LogSlice,
        partition: Arc<HostedPartition>,
    },
}

/// One partition's part.
pub(super) struct FetchedPartition {
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub start_offset: i64,
    pub aborted: Vec<AbortedTransaction>,
    pub records: FetchedRecords,
}

impl FetchedPartition {
    pub const NOTHING: Self = Self {
        high_watermark: -1,
        last_stable_offset: -1,
        start_offset: -1,
        aborted: Vec::new(),
        records: FetchedRecords::Read(Vec::new()),
    };
}

pub(crate) struct StreamedFetchResponse {
    version: i16,
    /// All but the streamed records.
    bytes: Vec<u8>,
    streamed: Vec<StreamedSlice>,
}

struct StreamedSlice {
    /// Where it belongs among the response's other bytes.
    position: usize,
    slice: LogSlice,
    partition: Arc<HostedPartition>,
}

impl StreamedFetchResponse {
    pub(super) fn new(
        correlation_id: i32,
        version: i16,
        error: Option<ErrorCode>,
        topic_count: usize,
    ) -> Self {
        let mut response = Self {
            version,
            bytes: vec![0; 4],
            streamed: Vec::new(),
        };
        response.bytes.put_i32(correlation_id);
        response.end_structure();
        let throttle_ms = 0;
        let session_id = 0;
        response.bytes.put_i32(throttle_ms);
        if version >= 7 {
            response.bytes.put_i16(error.map_or(0, |code| code.code()));
            response.bytes.put_i32(session_id);
        }
        response.put_length(topic_count, 4);
        response
    }

    pub(super) fn put_topic(
        &mut self,
        topic: &FetchTopic,
        partitions: impl ExactSizeIterator<Item = (i32, Result<FetchedPartition, ApiError>)>,
    ) {
        if self.version >= 13 {
            self.bytes.put_slice(topic.topic_id.as_bytes());
        } else {
            self.put_length(topic.topic.len(), 2);
            self.bytes.put_slice(topic.topic.as_bytes());
        }
        self.put_length(partitions.len(), 4);
        for (index, result) in partitions {
            self.bytes.put_i32(index);
            self.bytes.put_i16(result.error_code());
            self.put_partition(result.unwrap_or(FetchedPartition::NOTHING));
        }
        self.end_structure();
    }

    fn put_partition(&mut self, fetched: FetchedPartition) {
        self.bytes.put_i64(fetched.high_watermark);
        self.bytes.put_i64(fetched.last_stable_offset);
        if self.version >= 5 {
            self.bytes.put_i64(fetched.start_offset);
        }
        self.put_length(fetched.aborted.len(), 4);
        for aborted in fetched.aborted {
            self.bytes.put_i64(aborted.producer_id);
            self.bytes.put_i64(aborted.first_offset);
            self.end_structure();
        }
        if self.version >= 11 {
            let preferred_replica = -1;
            self.bytes.put_i32(preferred_replica);
        }
        match fetched.records {
            FetchedRecords::Read(records) => {
                self.put_length(records.len(), 4);
                self.bytes.put_slice(&records);
            }
            FetchedRecords::Streamed { slice, partition } => {
                self.put_length(slice.size(), 4);
                self.streamed.push(StreamedSlice {
                    position: self.bytes.len(),
                    slice,
                    partition,
                });
            }
        }
        self.end_structure();
    }

    /// Before flexible versions, a length takes `width` bytes.
    fn put_length(&mut self, length: usize, width: usize) {
        if self.version < FIRST_FLEXIBLE_VERSION {
            return self.bytes.put_uint(length as u64, width);
        }
        put_compact_length(length, &mut self.bytes);
    }

    fn end_structure(&mut self) {
        if self.version >= FIRST_FLEXIBLE_VERSION {
            let tagged_fields = 0;
            self.bytes.push(tagged_fields);
        }
    }

    pub fn send(mut self, out: ResponseStream) -> Result<(), ServeError> {
        self.end_structure();
        set_size(
            &mut self.bytes,
            self.streamed
                .iter()
                .map(|streamed| streamed.slice.size())
                .sum(),
        )?;
        let mut sent = 0;
        for StreamedSlice {
            position,
            mut slice,
            partition,
        } in self.streamed
        {
            out.send(&self.bytes[sent..position])?;
            sent = position;
            while slice.size() > 0 {
                match slice.next_run() {
                    Ok(run) => out.send(run)?,
                    Err(error) => {
                        // It is too late for an error code. The client asks again, and then gets
                        // one.
                        partition.mark_read_failed();
                        return Err(error.into());
                    }
                }
            }
        }
        out.send(&self.bytes[sent..])
    }
}
