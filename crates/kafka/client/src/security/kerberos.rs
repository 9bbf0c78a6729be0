//! The Kerberos login.

pub(super) const MECHANISM: &str = "GSSAPI";
pub(super) const SERVICE: &str = "sasl.kerberos.service.name";
pub(super) const PRINCIPAL: &str = "sasl.kerberos.principal";
pub(super) const KEYTAB: &str = "sasl.kerberos.keytab";
pub(super) const CACHE: &str = "sasl.kerberos.ticket.cache";
const KINIT: &str = "sasl.kerberos.kinit.cmd";
pub(super) const PROPERTIES: [&str; 5] = [SERVICE, PRINCIPAL, KEYTAB, CACHE, KINIT];
