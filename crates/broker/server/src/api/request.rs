//! A request between the socket and its handler: its header is read and its lengths are checked.

use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::{ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Decodable, Request};
use offtake_wire::{DecodeError, walk_request};

use super::route::ApiRoute;
use crate::wire::ServeError;

/// A request of which only the first fields have been read.
pub(crate) struct RawRequest {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub frame: Bytes,
    pub extracted: Vec<Bytes>,
}

impl RawRequest {
    pub fn parse(frame: Bytes) -> Result<Self, ServeError> {
        let Some(&[k0, k1, v0, v1, c0, c1, c2, c3]) = frame.first_chunk() else {
            return Err(DecodeError::NoHeader.into());
        };
        Ok(Self {
            key: i16::from_be_bytes([k0, k1]),
            version: i16::from_be_bytes([v0, v1]),
            correlation_id: i32::from_be_bytes([c0, c1, c2, c3]),
            frame,
            extracted: Vec::new(),
        })
    }

    pub fn is_produce(&self) -> bool {
        self.key == ProduceRequest::KEY
    }

    /// Checks every length in the request, and takes its header off.
    pub(super) fn open(&mut self, route: &ApiRoute) -> Result<RequestHeader, ServeError> {
        let version = self.version;
        let header_version = (route.header_version)(version);
        let extracted = walk_request(&self.frame, version, header_version >= 2, route.layout)?;
        self.extract(extracted);
        let header = RequestHeader::decode(&mut self.frame, header_version);
        header.map_err(|error| ServeError::Undecodable(error.to_string()))
    }

    fn extract(&mut self, ranges: Vec<Range<usize>>) {
        if ranges.is_empty() {
            return;
        }
        let mut kept = Vec::new();
        let mut next = 0;
        for range in ranges {
            kept.extend_from_slice(&self.frame[next..range.start]);
            next = range.end;
            self.extracted.push(self.frame.slice(range));
        }
        kept.extend_from_slice(&self.frame[next..]);
        self.frame = kept.into();
    }
}
