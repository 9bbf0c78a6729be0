//! SASL, SCRAM users and delegation tokens: every client is anonymous.

use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::*;

use crate::api::prelude::*;

pub(super) const SASL_HANDSHAKE: Route = Route::new::<SaslHandshakeRequest>(0..=1, &[Text]);
pub(super) const SASL_AUTHENTICATE: Route = Route::new::<SaslAuthenticateRequest>(0..=2, &[Blob]);
pub(super) const DESCRIBE_SCRAM: Route = Route::new::<DescribeUserScramCredentialsRequest>(0..=0, &[Structs(&[Text])]);
pub(super) const ALTER_SCRAM: Route = Route::new::<AlterUserScramCredentialsRequest>(
    0..=0,
    &[Structs(&[Text, Fixed(1)]), Structs(&[Text, Fixed(5), Blob, Blob])],
);
pub(super) const CREATE_TOKEN: Route = Route::new::<CreateDelegationTokenRequest>(
    1..=3,
    &[Since(3, &Text), Since(3, &Text), Structs(&[Text, Text]), Fixed(8)],
);
pub(super) const RENEW_TOKEN: Route = Route::new::<RenewDelegationTokenRequest>(1..=2, &[Blob, Fixed(8)]);
pub(super) const EXPIRE_TOKEN: Route = Route::new::<ExpireDelegationTokenRequest>(1..=2, &[Blob, Fixed(8)]);
pub(super) const DESCRIBE_TOKENS: Route =
    Route::new::<DescribeDelegationTokenRequest>(1..=3, &[Structs(&[Text, Text])]);

const NO_SASL: &str = "the built-in broker has no authentication; use security.protocol=PLAINTEXT";
const NO_USERS: &str = "the built-in broker has no authentication, and so no users";
const NO_TOKENS: Code = Code::DelegationTokenRequestNotAllowed;

impl Handle for SaslHandshakeRequest {
    fn handle(self, call: &Call) -> SaslHandshakeResponse {
        // The response has no room for words.
        tracing::warn!("{} asked for SASL, but {NO_SASL}", call.peer.remote);
        SaslHandshakeResponse::default().with_error_code(Code::IllegalSaslState.code())
    }
}

impl Handle for SaslAuthenticateRequest {
    fn handle(self, _: &Call) -> SaslAuthenticateResponse {
        SaslAuthenticateResponse::default()
            .with_error_code(Code::IllegalSaslState.code())
            .with_error_message(Some(NO_SASL.into()))
    }
}

impl Handle for DescribeUserScramCredentialsRequest {
    fn handle(self, _: &Call) -> DescribeUserScramCredentialsResponse {
        let results = self.users.into_iter().flatten().map(|user| {
            DescribeUserScramCredentialsResult::default()
                .with_user(user.name)
                .with_error_code(Code::ResourceNotFound.code())
                .with_error_message(Some(NO_USERS.into()))
        });
        DescribeUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

impl Handle for AlterUserScramCredentialsRequest {
    fn handle(self, _: &Call) -> AlterUserScramCredentialsResponse {
        let deletions = self.deletions.into_iter().map(|user| (user.name, Code::ResourceNotFound));
        let upsertions = self.upsertions.into_iter().map(|user| (user.name, Code::UnsupportedSaslMechanism));
        let results = distinct(upsertions.chain(deletions).collect(), |(name, _)| name.clone()).map(|(name, code)| {
            AlterUserScramCredentialsResult::default()
                .with_user(name)
                .with_error_code(code.code())
                .with_error_message(Some(NO_USERS.into()))
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

impl Handle for CreateDelegationTokenRequest {
    fn handle(self, _: &Call) -> CreateDelegationTokenResponse {
        CreateDelegationTokenResponse::default().with_error_code(NO_TOKENS.code())
    }
}

impl Handle for RenewDelegationTokenRequest {
    fn handle(self, _: &Call) -> RenewDelegationTokenResponse {
        RenewDelegationTokenResponse::default().with_error_code(NO_TOKENS.code()).with_expiry_timestamp_ms(-1)
    }
}

impl Handle for ExpireDelegationTokenRequest {
    fn handle(self, _: &Call) -> ExpireDelegationTokenResponse {
        ExpireDelegationTokenResponse::default().with_error_code(NO_TOKENS.code()).with_expiry_timestamp_ms(-1)
    }
}

impl Handle for DescribeDelegationTokenRequest {
    fn handle(self, _: &Call) -> DescribeDelegationTokenResponse {
        DescribeDelegationTokenResponse::default().with_error_code(NO_TOKENS.code())
    }
}
