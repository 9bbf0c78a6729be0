//! The requests, a file each. One table decides both what is advertised and what is served.

mod absent;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_configs;
mod api_versions;
mod call;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod end_txn;
mod features;
mod fetch;
mod fetch_response;
mod find_coordinator;
mod groups;
mod incremental_alter_configs;
mod init_producer_id;
mod list_config_resources;
mod list_offsets;
mod list_transactions;
mod metadata;
mod offset_for_leader_epoch;
mod operations;
mod produce;
mod update_features;
mod write_txn_markers;

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use kafka_protocol::messages::{ApiVersionsRequest, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Decodable, Request};
use offtake_wire::{DecodeError, Field, walk_request};

pub(crate) use self::call::Peer;
use self::call::{Call, encode};
use crate::broker::Broker;
use crate::wire::Fault;

/// What nearly every handler needs.
mod prelude {
    pub(in crate::api) use kafka_protocol::protocol::StrBytes;

    pub(in crate::api) use super::call::{Call, distinct, text};
    pub(in crate::api) use super::{Handle, Route};
    pub(in crate::api) use crate::failure::{Code, Failure, Outcome};
    pub(in crate::api) use offtake_wire::Field::*;
}

const ROUTES: &[Route] = &[
    produce::ROUTE,
    fetch::ROUTE,
    list_offsets::ROUTE,
    metadata::ROUTE,
    find_coordinator::ROUTE,
    api_versions::ROUTE,
    create_topics::ROUTE,
    delete_topics::ROUTE,
    delete_records::ROUTE,
    init_producer_id::ROUTE,
    offset_for_leader_epoch::ROUTE,
    add_partitions_to_txn::ROUTE,
    add_offsets_to_txn::ROUTE,
    end_txn::ROUTE,
    describe_configs::ROUTE,
    alter_configs::ROUTE,
    describe_log_dirs::ROUTE,
    create_partitions::ROUTE,
    incremental_alter_configs::ROUTE,
    describe_cluster::ROUTE,
    describe_producers::ROUTE,
    describe_topic_partitions::ROUTE,
    describe_transactions::ROUTE,
    list_config_resources::ROUTE,
    list_transactions::ROUTE,
    update_features::ROUTE,
    write_txn_markers::ROUTE,
];

fn routes() -> impl Iterator<Item = &'static Route> {
    ROUTES.iter().chain(groups::ROUTES).chain(absent::ROUTES)
}

/// Waits for a sync, and gives the bytes to send: none for `acks=0`.
pub(crate) type Deferred = Box<dyn FnOnce(&Broker) -> Result<Vec<u8>, Fault> + Send>;

pub(crate) enum Reply {
    Now(Vec<u8>),
    AfterSync(Deferred),
    Fetched(fetch_response::Response),
}

/// A request that is answered before the next is read.
trait Handle: Request {
    fn handle(self, call: &Call) -> Self::Response;
}

struct Route {
    key: i16,
    versions: RangeInclusive<i16>,
    layout: &'static [Field],
    header_version: fn(i16) -> i16,
    decodes: fn(Bytes, i16) -> bool,
    serve: fn(Bytes, &Call) -> Result<Reply, Fault>,
}

impl Route {
    /// A version that is newer than the library's must match its newest, but for [`Field::Aside`].
    const fn new<R: Handle>(versions: RangeInclusive<i16>, layout: &'static [Field]) -> Self {
        Self::custom::<R>(versions, layout, |body, call| answer::<R>(body, call).map(Reply::Now))
    }

    const fn custom<R: Request>(
        versions: RangeInclusive<i16>,
        layout: &'static [Field],
        serve: fn(Bytes, &Call) -> Result<Reply, Fault>,
    ) -> Self {
        let decodes = |body, version| decode::<R>(body, library_version::<R>(version)).is_ok();
        Self { key: R::KEY, versions, layout, header_version: R::header_version, decodes, serve }
    }
}

fn library_version<R: Request>(version: i16) -> i16 {
    version.min(R::VERSIONS.max)
}

fn answer<R: Handle>(body: Bytes, call: &Call) -> Result<Vec<u8>, Fault> {
    let version = library_version::<R>(call.version);
    encode(call.correlation_id, version, &decode::<R>(body, version)?.handle(call))
}

fn decode<R: Decodable>(mut body: Bytes, version: i16) -> Result<R, Fault> {
    R::decode(&mut body, version).map_err(|error| Fault::Undecodable(error.to_string()))
}

/// A request of which only the first fields have been read.
pub(crate) struct Incoming {
    key: i16,
    version: i16,
    correlation_id: i32,
    frame: Bytes,
    asides: Vec<Bytes>,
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
    fn open(&mut self) -> Result<(&'static Route, RequestHeader), Fault> {
        let (key, version) = (self.key, self.version);
        let route = routes().find(|route| route.key == key && route.versions.contains(&version));
        let route = route.ok_or(Fault::Unsupported { key, version })?;
        let header_version = (route.header_version)(version);
        let asides = walk_request(&self.frame, version, header_version >= 2, route.layout)?;
        self.set_aside(asides);
        let header = RequestHeader::decode(&mut self.frame, header_version);
        Ok((route, header.map_err(|error| Fault::Undecodable(error.to_string()))?))
    }

    fn set_aside(&mut self, ranges: Vec<Range<usize>>) {
        if ranges.is_empty() {
            return;
        }
        let (mut kept, mut next) = (Vec::new(), 0);
        for range in ranges {
            kept.extend_from_slice(&self.frame[next..range.start]);
            next = range.end;
            self.asides.push(self.frame.slice(range));
        }
        kept.extend_from_slice(&self.frame[next..]);
        self.frame = kept.into();
    }

    pub fn serve(mut self, broker: &Broker, peer: &Peer) -> Result<Reply, Fault> {
        let Self { version, correlation_id, .. } = self;
        let (route, header) = match self.open() {
            Err(Fault::Unsupported { key: ApiVersionsRequest::KEY, .. }) => {
                return encode(correlation_id, 0, &api_versions::too_new()).map(Reply::Now);
            }
            Err(Fault::Unsupported { .. }) => return absent::unadvertised::refuse(&self).map(Reply::Now),
            opened => opened?,
        };
        let client_id = header.client_id.as_deref().unwrap_or_default();
        (route.serve)(self.frame, &Call { broker, peer, version, correlation_id, client_id, asides: &self.asides })
    }
}

/// Decodes a request as far as a connection does before it acts on it. This is for the fuzzer.
pub fn is_sound_request(frame: &[u8]) -> bool {
    Incoming::parse(Bytes::copy_from_slice(frame))
        .is_ok_and(|mut request| request.open().is_ok_and(|(route, _)| (route.decodes)(request.frame, request.version)))
}
