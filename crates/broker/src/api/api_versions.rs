//! ApiVersions: what this broker serves.

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::prelude::*;
use super::{produce, routes};

pub(super) const ROUTE: Route = Route::new::<ApiVersionsRequest>(0..=4, &[Since(3, &Text), Since(3, &Text)]);

impl Handle for ApiVersionsRequest {
    fn handle(self, _: &Call) -> ApiVersionsResponse {
        ApiVersionsResponse::default().with_api_keys(routes().map(advertise).collect())
    }
}

/// Sent in the layout of version 0, so that the client can ask again in one that is served.
pub(super) fn too_new() -> ApiVersionsResponse {
    ApiVersionsResponse::default()
        .with_error_code(Code::UnsupportedVersion.code())
        .with_api_keys(vec![advertise(&ROUTE)])
}

fn advertise(route: &Route) -> ApiVersion {
    // As Kafka does: older librdkafka stops compressing unless Produce is advertised from 0.
    let oldest = if route.key == produce::ROUTE.key { 0 } else { *route.versions.start() };
    ApiVersion::default().with_api_key(route.key).with_min_version(oldest).with_max_version(*route.versions.end())
}
