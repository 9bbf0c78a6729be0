//! Hands each request to its route, and answers those that have none.

use bytes::Bytes;
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::protocol::Request;

use super::absent::unadvertised;
use super::api_versions;
use super::call::{Call, Peer, encode};
use super::request::Incoming;
use super::route::{Reply, Route};
use crate::broker::Broker;
use crate::wire::Fault;

fn find_route(request: &Incoming) -> Option<&'static Route> {
    api_versions::all_routes().find(|route| route.key == request.key && route.versions.contains(&request.version))
}

pub(crate) fn dispatch(mut request: Incoming, broker: &Broker, peer: &Peer) -> Result<Reply, Fault> {
    let Incoming { version, correlation_id, .. } = request;
    let Some(route) = find_route(&request) else {
        let response = match request.key {
            ApiVersionsRequest::KEY => encode(correlation_id, 0, &api_versions::too_new())?,
            _ => unadvertised::refuse(&request)?,
        };
        return Ok(Reply::Now(response));
    };
    let header = request.open(route)?;
    let client_id = header.client_id.as_deref().unwrap_or_default();
    (route.serve)(request.frame, &Call { broker, peer, version, correlation_id, client_id, asides: &request.asides })
}

/// Decodes a request as far as a connection does before it acts on it. This is for the fuzzer.
pub fn is_sound_request(frame: &[u8]) -> bool {
    let Ok(mut request) = Incoming::parse(Bytes::copy_from_slice(frame)) else {
        return false;
    };
    let Some(route) = find_route(&request) else {
        return false;
    };
    match request.open(route) {
        Ok(_) => (route.decodes)(request.frame, request.version),
        Err(_) => false,
    }
}
