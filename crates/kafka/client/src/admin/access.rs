//! Which ACLs a pipeline lacks, found out without using them.

use offtake_core::FatalError;
use offtake_core::text::printable;

use super::Admin;
use crate::cluster::TIMEOUT;
use crate::ffi::{Allowed, Code, Error, Operation};

pub enum Need<'a> {
    ReadTopic(&'a str),
    WriteTopic(&'a str),
    ReadGroup(&'a str),
}

/// `kind` is `topic`, `group` or `transactional-id`.
pub(crate) fn denial(operation: &str, kind: &str, name: &str) -> String {
    printable(&format!(
        "this user lacks the ACL {operation} on {kind} {name}. \
         Grant it with `kafka-acls.sh --add --allow-principal User:NAME --operation {operation} --{kind} {name}`"
    ))
}

impl Admin {
    /// A broker that does not say what is allowed is given the benefit of the doubt.
    pub fn check_access(&self, need: &Need<'_>) -> Result<(), FatalError> {
        let (client, stop) = (&self.0.client, &self.0.stop);
        let on_topic = |name: &str| -> Result<Allowed, Error> {
            let mut described = client.outline_topics(&[name.to_owned()], true, TIMEOUT, stop)?;
            described.remove(name).map_or(Ok(Allowed::default()), |outline| Ok(outline?.allowed))
        };
        let (operation, kind, name, allowed) = match *need {
            Need::ReadTopic(name) => (Operation::Read, "topic", name, on_topic(name)),
            Need::WriteTopic(name) => (Operation::Write, "topic", name, on_topic(name)),
            Need::ReadGroup(name) => (
                Operation::Read,
                "group",
                name,
                self.0.ride_out(|| client.describe_group(name, TIMEOUT, stop), |_| None).map(|group| group.allowed),
            ),
        };
        let denied = || FatalError::failed(denial(&format!("{operation:?}"), kind, name));
        match allowed {
            Ok(allowed) if allowed.rules_out(operation) => Err(denied()),
            Ok(_) => Ok(()),
            Err(error) => match error.code {
                Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED
                | Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED => Err(denied()),
                Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART | Code::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => Ok(()),
                _ => Err(self.failure(error)),
            },
        }
    }
}
