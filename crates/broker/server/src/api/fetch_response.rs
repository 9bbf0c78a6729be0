//! The response to a fetch. It is encoded here, not by the protocol library, so that records can go
//! from the file to the socket a little at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BufMut;
use kafka_protocol::messages::fetch_request::FetchTopic;
use offtake_log::{AbortedTransaction, LogSlice};
use offtake_wire::put_compact_length;

use crate::api_error::{ApiError, ErrorCode, ErrorFields};
use crate::partition::HostedPartition;
use crate::wire::{ResponseStream, ServeError, set_size};

const FIRST_FLEXIBLE_VERSION: i16 = 12;
/// Of the records that are read at once, in all responses that are not yet sent.
const MAX_BYTES_IN_MEMORY: usize = 8 << 20;
/// All that a reader which has stalled holds of a streamed slice.
const PIECE_BYTES: usize = 32 << 10;

static BYTES_IN_MEMORY: AtomicUsize = AtomicUsize::new(0);

/// Counts against [`MAX_BYTES_IN_MEMORY`] until it is dropped.
#[derive(Default)]
pub(super) struct Reservation(usize);

impl Reservation {
    pub fn try_add(&mut self, bytes: usize) -> bool {
        let add = |held: usize| Some(held + bytes).filter(|&sum| sum <= MAX_BYTES_IN_MEMORY);
        let has_room = BYTES_IN_MEMORY.fetch_update(Relaxed, Relaxed, add).is_ok();
        if has_room {
            self.0 += bytes;
        }
        has_room
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        BYTES_IN_MEMORY.fetch_sub(self.0, Relaxed);
    }
}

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
    pub(super) reservation: Reservation,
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
            reservation: Reservation::default(),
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
                // It is too late for an error code. The client asks again, and then gets one.
                let run = slice
                    .next_run()
                    .inspect_err(|_| partition.mark_read_failed())?;
                let unsent = run.len() - out.send_what_fits(run)?;
                send_in_pieces(&mut slice, unsent, out)?;
            }
        }
        out.send(&self.bytes[sent..])
    }
}

/// Sends the last `unsent` bytes of the latest run, to a reader that may take any time.
fn send_in_pieces(
    slice: &mut LogSlice,
    mut unsent: usize,
    out: ResponseStream,
) -> Result<(), ServeError> {
    let mut buffer = vec![0; unsent.min(PIECE_BYTES)];
    while unsent > 0 {
        let piece = &mut buffer[..unsent.min(PIECE_BYTES)];
        slice.read_again(unsent, piece)?;
        out.send(piece)?;
        unsent -= piece.len();
    }
    Ok(())
}
