//! Amazon MSK's IAM login. To a broker it is OAUTHBEARER, with a token that AWS's credentials sign.

#[cfg(feature = "msk-iam")]
mod login;

#[cfg(feature = "msk-iam")]
pub(super) use login::tokens;

pub(super) const MECHANISM: &str = "AWS_MSK_IAM";
pub(super) const REGION: &str = "sasl.aws.region";
pub(super) const PROFILE: &str = "sasl.aws.profile";
pub(super) const ROLE: &str = "sasl.aws.role.arn";
pub(super) const SESSION_NAME: &str = "sasl.aws.role.session.name";
pub(super) const EXTERNAL_ID: &str = "sasl.aws.role.external.id";
pub(super) const STS_REGION: &str = "sasl.aws.sts.region";
pub(super) const PROPERTIES: [&str; 6] =
    [REGION, PROFILE, ROLE, SESSION_NAME, EXTERNAL_ID, STS_REGION];

#[cfg(not(feature = "msk-iam"))]
pub(super) const NOT_BUILT_IN: &str = "this build of Offtake was made without the feature `msk-iam`. \
    Use a package, or `cargo install --locked --path crates/offtake`, which have it";

#[cfg(not(feature = "msk-iam"))]
pub(super) fn tokens(_: &rdkafka::ClientConfig) -> Result<crate::tokens::TokenSource, String> {
    Err(NOT_BUILT_IN.to_owned())
}

/// It becomes part of a host's name.
pub(super) fn is_region(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    text.contains('-') && text.bytes().all(is_plain)
}
