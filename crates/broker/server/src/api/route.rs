//! What a request's file must supply in order to be served.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, Request};
use offtake_wire::Field;

use super::call::{Call, encode};
use super::fetch_response::Response;
use crate::broker::Broker;
use crate::wire::Fault;

/// Waits for a sync, and gives the bytes to send: none for `acks=0`.
pub(crate) type Deferred = Box<dyn FnOnce(&Broker) -> Result<Vec<u8>, Fault> + Send>;

pub(crate) enum Reply {
    Now(Vec<u8>),
    AfterSync(Deferred),
    Fetched(Response),
}

/// A request that is answered before the next is read from its connection.
///
/// Its lengths have been checked against its route's layout, and nothing else has. A handler reports
/// every problem by the response's error codes, and returns only once what it promises is durable.
pub(super) trait Handle: Request {
    fn handle(self, call: &Call) -> Self::Response;
}

/// One API: the versions that are served, the layout of its requests, and the code that serves them.
pub(super) struct Route {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub layout: &'static [Field],
    pub header_version: fn(i16) -> i16,
    /// Whether a body can be decoded, without acting on it.
    pub decodes: fn(Bytes, i16) -> bool,
    pub serve: fn(Bytes, &Call) -> Result<Reply, Fault>,
}

impl Route {
    /// A version that is newer than the library's must match its newest, but for [`Field::Aside`].
    pub const fn new<R: Handle>(versions: RangeInclusive<i16>, layout: &'static [Field]) -> Self {
        Self::custom::<R>(versions, layout, |body, call| answer::<R>(body, call).map(Reply::Now))
    }

    pub const fn custom<R: Request>(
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

pub(super) fn answer<R: Handle>(body: Bytes, call: &Call) -> Result<Vec<u8>, Fault> {
    let version = library_version::<R>(call.version);
    encode(call.correlation_id, version, &decode::<R>(body, version)?.handle(call))
}

pub(super) fn decode<R: Decodable>(mut body: Bytes, version: i16) -> Result<R, Fault> {
    R::decode(&mut body, version).map_err(|error| Fault::Undecodable(error.to_string()))
}
