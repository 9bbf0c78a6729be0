//! The requests for what this broker lacks. Each gets an answer that its client understands.

mod acls;
mod credentials;
mod quotas;
mod replicas;
pub(super) mod unadvertised;

use super::route::ApiRoute;

/// These are advertised, and answered as by a Kafka of one node that has no security set up.
pub(super) const ROUTES: &[ApiRoute] = &[
    acls::CREATE,
    acls::DELETE,
    acls::DESCRIBE,
    credentials::ALTER_SCRAM,
    credentials::CREATE_TOKEN,
    credentials::DESCRIBE_SCRAM,
    credentials::DESCRIBE_TOKENS,
    credentials::EXPIRE_TOKEN,
    credentials::RENEW_TOKEN,
    credentials::SASL_AUTHENTICATE,
    credentials::SASL_HANDSHAKE,
    quotas::ALTER,
    quotas::DESCRIBE,
    replicas::ALTER_LOG_DIRS,
    replicas::ALTER_REASSIGNMENTS,
    replicas::ELECT_LEADERS,
    replicas::LIST_REASSIGNMENTS,
];
