//! Which ACLs a pipeline lacks, found out without using them.

use offtake_core::FatalError;

use super::Admin;
use crate::acl::missing_acl;
use crate::ffi::{AuthorizedOperations, Code, Error, Operation};
use crate::lookup::TIMEOUT;

/// An ACL that a pipeline needs.
pub enum RequiredAcl<'a> {
    ReadTopic(&'a str),
    WriteTopic(&'a str),
    ReadGroup(&'a str),
}

impl Admin {
    /// A broker that does not say what is allowed is given the benefit of the doubt.
    pub fn check_access(&self, need: &RequiredAcl<'_>) -> Result<(), FatalError> {
        let (client, stop) = (self.client()?, &self.0.stop);
        let on_topic = |name: &str| -> Result<AuthorizedOperations, Error> {
            let mut described = client.describe_topics(&[name.to_owned()], true, TIMEOUT, stop)?;
            described
                .remove(name)
                .map_or(Ok(AuthorizedOperations::default()), |description| {
                    Ok(description?.allowed)
                })
        };
        let (operation, kind, name, allowed) = match *need {
            RequiredAcl::ReadTopic(name) => (Operation::Read, "topic", name, on_topic(name)),
            RequiredAcl::WriteTopic(name) => (Operation::Write, "topic", name, on_topic(name)),
            RequiredAcl::ReadGroup(name) => (
                Operation::Read,
                "group",
                name,
                self.0
                    .retry_transient(|| client.describe_group(name, TIMEOUT, stop), |_| None)
                    .map(|group| group.allowed),
            ),
        };
        let denied = || FatalError::failed(missing_acl(&format!("{operation:?}"), kind, name));
        match allowed {
            Ok(allowed) if allowed.rules_out(operation) => Err(denied()),
            Ok(_) => Ok(()),
            Err(error) => match error.code {
                Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED
                | Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED => Err(denied()),
                Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART
                | Code::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => Ok(()),
                _ => Err(self.failure(error)),
            },
        }
    }
}
