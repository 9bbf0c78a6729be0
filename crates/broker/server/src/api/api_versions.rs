//! ApiVersions: what this broker serves.

use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::features::FEATURES;
use super::prelude::*;
use super::{produce, routes};
use crate::broker::NODE_ID;

const ROUTE: ApiRoute = ApiRoute::new::<ApiVersionsRequest>(
    0..=5,
    &[
        Since(3, &Text),
        Since(3, &Text),
        Since(5, &Extracted(&Text)),
        Since(5, &Extracted(&Fixed(4))),
    ],
);

pub(super) fn all_routes() -> impl Iterator<Item = &'static ApiRoute> {
    routes::listed().chain([&ROUTE])
}

impl RequestHandler for ApiVersionsRequest {
    fn handle(self, context: &RequestContext) -> ApiVersionsResponse {
        if let Err(code) = check_destination(context) {
            return ApiVersionsResponse::default().with_error_code(code.code());
        }
        // Before version 4, clients fail on a range that starts at 0.
        let supported = FEATURES
            .iter()
            .filter(|feature| context.version >= 4 || feature.oldest > 0)
            .map(|feature| {
                SupportedFeatureKey::default()
                    .with_name(feature.name.into())
                    .with_min_version(feature.oldest)
                    .with_max_version(feature.level)
            });
        let finalized = FEATURES.iter().map(|feature| {
            FinalizedFeatureKey::default()
                .with_name(feature.name.into())
                .with_min_version_level(feature.level)
                .with_max_version_level(feature.level)
        });
        let mut apis: Vec<_> = all_routes().map(advertise).collect();
        apis.sort_by_key(|api| api.api_key);
        ApiVersionsResponse::default()
            .with_api_keys(apis)
            .with_supported_features(supported.collect())
            .with_finalized_features_epoch(1)
            .with_finalized_features(finalized.collect())
    }
}

/// From version 5 a client may name the cluster and the node that it expects at this address.
fn check_destination(context: &RequestContext) -> Result<(), ErrorCode> {
    const NULL: &[u8] = &[0];
    let [cluster, node] = context.extracted else {
        return Ok(());
    };
    // A cluster id is short enough for its length to take one byte.
    let is_here = cluster.get(1..) == Some(context.broker.cluster_id.as_bytes())
        && node[..] == NODE_ID.to_be_bytes();
    match (cluster != NULL, node[..] != (-1i32).to_be_bytes()) {
        (false, false) => Ok(()),
        (true, true) if is_here => Ok(()),
        (true, true) => Err(ErrorCode::RebootstrapRequired),
        _ => Err(ErrorCode::InvalidRequest),
    }
}

/// Sent in the layout of version 0, so that the client can ask again in one that is served.
pub(super) fn too_new() -> ApiVersionsResponse {
    ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(vec![advertise(&ROUTE)])
}

fn advertise(route: &ApiRoute) -> ApiVersion {
    // As Kafka does: older librdkafka stops compressing unless Produce is advertised from 0.
    let oldest = if route.key == produce::ROUTE.key {
        0
    } else {
        *route.versions.start()
    };
    ApiVersion::default()
        .with_api_key(route.key)
        .with_min_version(oldest)
        .with_max_version(*route.versions.end())
}
