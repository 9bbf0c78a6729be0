//! Hands each request to its route, and answers those that have none.

use bytes::Bytes;
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::protocol::Request;

use super::absent::unadvertised;
use super::api_versions;
use super::context::{Peer, RequestContext, encode};
use super::request::RawRequest;
use super::route::{ApiRoute, Reply};
use crate::broker::BrokerState;
use crate::wire::ServeError;

fn find_route(request: &RawRequest) -> Option<&'static ApiRoute> {
    api_versions::all_routes()
        .find(|route| route.key == request.key && route.versions.contains(&request.version))
}

pub(crate) fn dispatch(
    mut request: RawRequest,
    broker: &BrokerState,
    peer: &Peer,
) -> Result<Reply, ServeError> {
    let RawRequest {
        version,
        correlation_id,
        ..
    } = request;
    let Some(route) = find_route(&request) else {
        let response = match request.key {
            ApiVersionsRequest::KEY => encode(correlation_id, 0, &api_versions::too_new())?,
            _ => unadvertised::refuse(&request)?,
        };
        return Ok(Reply::Now(response));
    };
    let header = request.open(route)?;
    let client_id = header.client_id.as_deref().unwrap_or_default();
    (route.serve)(
        request.frame,
        &RequestContext {
            broker,
            peer,
            version,
            correlation_id,
            client_id,
            extracted: &request.extracted,
        },
    )
}

/// Decodes a request as far as a connection does before it acts on it. This is for the fuzzer.
pub fn is_valid_request(frame: &[u8]) -> bool {
    let Ok(mut request) = RawRequest::parse(Bytes::copy_from_slice(frame)) else {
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
