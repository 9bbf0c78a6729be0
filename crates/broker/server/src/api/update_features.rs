//! UpdateFeatures: only to the levels that the features already have.

use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::features::FEATURES;
use super::prelude::*;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<UpdateFeaturesRequest>(
    0..=2,
    &[Fixed(4), Structs(&[Text, Fixed(3)]), Since(1, &Fixed(1))],
);

impl RequestHandler for UpdateFeaturesRequest {
    fn handle(self, context: &RequestContext) -> UpdateFeaturesResponse {
        let result = self.feature_updates.iter().try_for_each(check);
        let listed = if context.version < 2 && result.is_ok() {
            self.feature_updates
        } else {
            Vec::new()
        };
        let results = listed.into_iter().map(|update| {
            UpdatableFeatureResult::default()
                .with_feature(update.feature)
                .with_error_message(None)
        });
        UpdateFeaturesResponse::default()
            .with_results(results.collect())
            .with_error_code(result.error_code())
            .with_error_message(result.error_message())
    }
}

fn check(update: &FeatureUpdateKey) -> Result<(), ApiError> {
    let name = update.feature.as_str();
    let level = FEATURES
        .iter()
        .find(|feature| feature.name == name)
        .map_or(0, |feature| feature.level);
    if update.max_version_level == level {
        return Ok(());
    }
    Err(ApiError::new(
        ErrorCode::InvalidUpdateVersion,
        format!("the built-in broker has `{name}` fixed at level {level}"),
    ))
}
