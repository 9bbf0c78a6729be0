//! The one message for a missing ACL, so that every client names the same remedy.

use offtake_core::text::printable;

/// `kind` is `topic`, `group` or `transactional-id`.
pub(crate) fn missing_acl(operation: &str, kind: &str, name: &str) -> String {
    printable(&format!(
        "this user lacks the ACL {operation} on {kind} {name}. Grant it with `kafka-acls.sh --add \
         --allow-principal User:NAME --operation {operation} --{kind} {name}`"
    ))
}
