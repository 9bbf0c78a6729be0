//! A request between the socket and its handler: its header is read and its lengths are checked.

use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::{ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Decodable, Request};
use offtake_wire::{DecodeError, walk_request};

use super::route::Route;
use crate::wire::Fault;

/// A request of which only the first fields have been read.
pub(crate) struct Incoming {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub frame: Bytes,
    pub asides: Vec<Bytes>,
}

impl Incoming {
    pub fn parse(frame: Bytes) -> Result<Self, Fault> {
        let Some(&[k0, k1, v0, v1, c0, c1, c2, c3]) = frame.first_chunk() else {
            return Err(DecodeError::NoHeader.into());
        };
        Ok(Self {
            key: i16::from_be_bytes([k0, k1]),
            version: i16::from_be_bytes([v0, v1]),
            correlation_id: i32::from_be_bytes([c0, c1, c2, c3]),
            frame,
            asides: Vec::new(),
        })
    }

    pub fn is_produce(&self) -> bool {
        self.key == ProduceRequest::KEY
    }

    /// Checks every length in the request, and takes its header off.
    pub(super) fn open(&mut self, route: &Route) -> Result<RequestHeader, Fault> {
        let version = self.version;
        let header_version = (route.header_version)(version);
        let asides = walk_request(&self.frame, version, header_version >= 2, route.layout)?;
        self.set_aside(asides);
        let header = RequestHeader::decode(&mut self.frame, header_version);
        header.map_err(|error| Fault::Undecodable(error.to_string()))
    }

    fn set_aside(&mut self, ranges: Vec<Range<usize>>) {
        if ranges.is_empty() {
            return;
        }
        let mut kept = Vec::new();
        let mut next = 0;
        for range in ranges {
            kept.extend_from_slice(&self.frame[next..range.start]);
            next = range.end;
            self.asides.push(self.frame.slice(range));
        }
        kept.extend_from_slice(&self.frame[next..]);
        self.frame = kept.into();
    }
}
