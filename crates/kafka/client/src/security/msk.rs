//! Amazon MSK's IAM login.

pub(super) const MECHANISM: &str = "AWS_MSK_IAM";
pub(super) const REGION: &str = "sasl.aws.region";
pub(super) const PROFILE: &str = "sasl.aws.profile";
pub(super) const ROLE: &str = "sasl.aws.role.arn";
pub(super) const SESSION_NAME: &str = "sasl.aws.role.session.name";
pub(super) const EXTERNAL_ID: &str = "sasl.aws.role.external.id";
pub(super) const STS_REGION: &str = "sasl.aws.sts.region";
pub(super) const PROPERTIES: [&str; 6] =
    [REGION, PROFILE, ROLE, SESSION_NAME, EXTERNAL_ID, STS_REGION];
