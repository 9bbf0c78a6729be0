//! What a request's file must supply in order to be served.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, Request};
use offtake_wire::WireField;

use super::context::{RequestContext, encode};
use super::fetch_response::StreamedFetchResponse;
use crate::broker::BrokerState;
use crate::wire::ServeError;

/// Waits for a sync, and gives the bytes to send: none for `acks=0`.
pub(crate) type Deferred = Box<dyn FnOnce(&BrokerState) -> Result<Vec<u8>, ServeError> + Send>;

pub(crate) enum Reply {
    Now(Vec<u8>),
    AfterSync(Deferred),
    Fetched(StreamedFetchResponse),
}

/// A request that is answered before the next is read from its connection.
///
/// Its lengths have been checked against its route's layout, and nothing else has. A handler
/// reports every problem by the response's error codes, and returns only once what it promises is
/// durable.
pub(super) trait RequestHandler: Request {
    fn handle(self, context: &RequestContext) -> Self::Response;
}

/// One API: the versions that are served, the layout of its requests, and the code that serves
/// them.
pub(super) struct ApiRoute {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub layout: &'static [WireField],
    pub header_version: fn(i16) -> i16,
    /// Whether a body can be decoded, without acting on it.
    pub decodes: fn(Bytes, i16) -> bool,
    pub serve: fn(Bytes, &RequestContext) -> Result<Reply, ServeError>,
}

impl ApiRoute {
    /// A version that is newer than the library's must match its newest, but for
    /// [`WireField::Extracted`].
    pub const fn new<R: RequestHandler>(
        versions: RangeInclusive<i16>,
        layout: &'static [WireField],
    ) -> Self {
        Self::custom::<R>(versions, layout, |body, context| {
            answer::<R>(body, context).map(Reply::Now)
        })
    }

    pub const fn custom<R: Request>(
        versions: RangeInclusive<i16>,
        layout: &'static [WireField],
        serve: fn(Bytes, &RequestContext) -> Result<Reply, ServeError>,
    ) -> Self {
        let decodes = |body, version| decode::<R>(body, library_version::<R>(version)).is_ok();
        Self {
            key: R::KEY,
            versions,
            layout,
            header_version: R::header_version,
            decodes,
            serve,
        }
    }
}

fn library_version<R: Request>(version: i16) -> i16 {
    version.min(R::VERSIONS.max)
}

pub(super) fn answer<R: RequestHandler>(
    body: Bytes,
    context: &RequestContext,
) -> Result<Vec<u8>, ServeError> {
    let version = library_version::<R>(context.version);
    encode(
        context.correlation_id,
        version,
        &decode::<R>(body, version)?.handle(context),
    )
}

pub(super) fn decode<R: Decodable>(mut body: Bytes, version: i16) -> Result<R, ServeError> {
    R::decode(&mut body, version).map_err(|error| ServeError::Undecodable(error.to_string()))
}
