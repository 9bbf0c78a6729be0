//! SASL, SCRAM users and delegation tokens: every client is anonymous.

use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::*;

use crate::api::prelude::*;

pub(super) const SASL_HANDSHAKE: ApiRoute = ApiRoute::new::<SaslHandshakeRequest>(0..=1, &[Text]);
pub(super) const SASL_AUTHENTICATE: ApiRoute =
    ApiRoute::new::<SaslAuthenticateRequest>(0..=2, &[Blob]);
pub(super) const DESCRIBE_SCRAM: ApiRoute =
    ApiRoute::new::<DescribeUserScramCredentialsRequest>(0..=0, &[Structs(&[Text])]);
pub(super) const ALTER_SCRAM: ApiRoute = ApiRoute::new::<AlterUserScramCredentialsRequest>(
    0..=0,
    &[
        Structs(&[Text, Fixed(1)]),
        Structs(&[Text, Fixed(5), Blob, Blob]),
    ],
);
pub(super) const CREATE_TOKEN: ApiRoute = ApiRoute::new::<CreateDelegationTokenRequest>(
    1..=3,
    &[
        Since(3, &Text),
        Since(3, &Text),
        Structs(&[Text, Text]),
        Fixed(8),
    ],
);
pub(super) const RENEW_TOKEN: ApiRoute =
    ApiRoute::new::<RenewDelegationTokenRequest>(1..=2, &[Blob, Fixed(8)]);
pub(super) const EXPIRE_TOKEN: ApiRoute =
    ApiRoute::new::<ExpireDelegationTokenRequest>(1..=2, &[Blob, Fixed(8)]);
pub(super) const DESCRIBE_TOKENS: ApiRoute =
    ApiRoute::new::<DescribeDelegationTokenRequest>(1..=3, &[Structs(&[Text, Text])]);

const NO_SASL: &str = "the built-in broker has no authentication; use security.protocol=PLAINTEXT";
const NO_USERS: &str = "the built-in broker has no authentication, and so no users";
const NO_TOKENS: ErrorCode = ErrorCode::DelegationTokenRequestNotAllowed;

impl RequestHandler for SaslHandshakeRequest {
    fn handle(self, context: &RequestContext) -> SaslHandshakeResponse {
        // The response has no field for a message.
        tracing::warn!("{} asked for SASL, but {NO_SASL}", context.peer.remote);
        SaslHandshakeResponse::default().with_error_code(ErrorCode::IllegalSaslState.code())
    }
}

impl RequestHandler for SaslAuthenticateRequest {
    fn handle(self, _: &RequestContext) -> SaslAuthenticateResponse {
        SaslAuthenticateResponse::default()
            .with_error_code(ErrorCode::IllegalSaslState.code())
            .with_error_message(Some(NO_SASL.into()))
    }
}

impl RequestHandler for DescribeUserScramCredentialsRequest {
    fn handle(self, _: &RequestContext) -> DescribeUserScramCredentialsResponse {
        let results = self.users.into_iter().flatten().map(|user| {
            DescribeUserScramCredentialsResult::default()
                .with_user(user.name)
                .with_error_code(ErrorCode::ResourceNotFound.code())
                .with_error_message(Some(NO_USERS.into()))
        });
        DescribeUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

impl RequestHandler for AlterUserScramCredentialsRequest {
    fn handle(self, _: &RequestContext) -> AlterUserScramCredentialsResponse {
        let deletions = self
            .deletions
            .into_iter()
            .map(|user| (user.name, ErrorCode::ResourceNotFound));
        let upsertions = self
            .upsertions
            .into_iter()
            .map(|user| (user.name, ErrorCode::UnsupportedSaslMechanism));
        let results = distinct(upsertions.chain(deletions).collect(), |(name, _)| {
            name.clone()
        })
        .map(|(name, code)| {
            AlterUserScramCredentialsResult::default()
                .with_user(name)
                .with_error_code(code.code())
                .with_error_message(Some(NO_USERS.into()))
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

impl RequestHandler for CreateDelegationTokenRequest {
    fn handle(self, _: &RequestContext) -> CreateDelegationTokenResponse {
        CreateDelegationTokenResponse::default().with_error_code(NO_TOKENS.code())
    }
}

impl RequestHandler for RenewDelegationTokenRequest {
    fn handle(self, _: &RequestContext) -> RenewDelegationTokenResponse {
        RenewDelegationTokenResponse::default()
            .with_error_code(NO_TOKENS.code())
            .with_expiry_timestamp_ms(-1)
    }
}

impl RequestHandler for ExpireDelegationTokenRequest {
    fn handle(self, _: &RequestContext) -> ExpireDelegationTokenResponse {
        ExpireDelegationTokenResponse::default()
            .with_error_code(NO_TOKENS.code())
            .with_expiry_timestamp_ms(-1)
    }
}

impl RequestHandler for DescribeDelegationTokenRequest {
    fn handle(self, _: &RequestContext) -> DescribeDelegationTokenResponse {
        DescribeDelegationTokenResponse::default().with_error_code(NO_TOKENS.code())
    }
}
