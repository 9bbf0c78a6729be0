//! The Kerberos login: SASL's GSSAPI mechanism (RFC 4752). The system's library gets and renews the
//! tickets inside this process, so there is no `kinit` and no shell.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use offtake_core::text::printable;
use offtake_fetch::{GssapiExchange, LoginError};
use parking_lot::Mutex;
use rdkafka::ClientConfig;

use super::{setting, stores};
use crate::ffi::gssapi::{Context, Gssapi};

pub(super) const MECHANISM: &str = "GSSAPI";
pub(super) const SERVICE: &str = "sasl.kerberos.service.name";
pub(super) const PRINCIPAL: &str = "sasl.kerberos.principal";
pub(super) const KEYTAB: &str = "sasl.kerberos.keytab";
pub(super) const CACHE: &str = "sasl.kerberos.ticket.cache";
const KINIT: &str = "sasl.kerberos.kinit.cmd";
pub(super) const PROPERTIES: [&str; 5] = [SERVICE, PRINCIPAL, KEYTAB, CACHE, KINIT];

/// Of the layers that a broker offers. Kafka leaves protecting the traffic to TLS.
const NO_SECURITY_LAYER: u8 = 1;
/// Or else a silent KDC would gather a thread from each attempt to connect.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(3);

pub(crate) struct Kerberos {
    library: &'static Gssapi,
    service: String,
    principal: Option<String>,
    keytab: Option<String>,
    /// `None` for the user's default one.
    cache: Option<String>,
}

impl Kerberos {
    pub(super) fn new(config: &ClientConfig) -> Result<Self, String> {
        let get = |name| setting(config, name).map(str::to_owned);
        let (principal, keytab) = (get(PRINCIPAL), get(KEYTAB));
        let cache = match &keytab {
            Some(path) => {
                stores::read(path).map_err(|why| format!("{why}. Check `{KEYTAB}`"))?;
                // Clients with one login share its tickets, which never reach a disk.
                let mut login = DefaultHasher::new();
                (path, &principal).hash(&mut login);
                Some(format!("MEMORY:offtake-{:x}", login.finish()))
            }
            None if get(KINIT).is_some() => {
                return Err(format!(
                    "Offtake does not run `{KINIT}`. Set `{KEYTAB}`, or remove it and keep the \
                     ticket cache fresh by other means"
                ));
            }
            None => get(CACHE),
        };
        Ok(Self {
            library: Gssapi::load()?,
            service: get(SERVICE).unwrap_or_else(|| "kafka".into()),
            principal,
            keytab,
            cache,
        })
    }

    /// The clients of one login connect together, and would each ask the KDC.
    fn turns(&self) -> Arc<Mutex<()>> {
        static BY_CACHE: Mutex<BTreeMap<Option<String>, Arc<Mutex<()>>>> =
            Mutex::new(BTreeMap::new());
        BY_CACHE
            .lock()
            .entry(self.cache.clone())
            .or_default()
            .clone()
    }

    /// A login at the broker `host`.
    pub fn begin(&self, host: &str) -> Result<Box<dyn GssapiExchange>, LoginError> {
        let keytab = self.keytab.as_ref().map(|path| format!("FILE:{path}"));
        let service = format!("{}@{host}", self.service);
        let turns = self.turns();
        let _turn = turns
            .try_lock_for(MAX_WAIT_FOR_TURN)
            .ok_or_else(|| silent_kdc("an earlier request is still waiting"))?;
        let context = self.library.context(
            self.principal.as_deref(),
            keytab.as_deref(),
            self.cache.as_deref(),
            &service,
        );
        let remedy = match keytab {
            Some(_) => format!("Check that `{KEYTAB}` has the present keys of `{PRINCIPAL}`"),
            None => format!("Set `{KEYTAB}` and `{PRINCIPAL}`, or run `kinit`"),
        };
        Ok(Box::new(Exchange {
            context: context.map_err(|why| explain("gives no ticket", &why, &remedy))?,
            stage: Stage::Establishing,
        }))
    }
}

fn silent_kdc(why: &str) -> LoginError {
    LoginError::Unavailable {
        issuer: "Kerberos's KDC".into(),
        why: printable(why),
    }
}

fn explain(problem: &str, why: &str, remedy: &str) -> LoginError {
    // The library has codes for this, but hands out others in their place.
    if why.contains("Cannot contact any KDC") {
        silent_kdc(why)
    } else {
        LoginError::Refused(printable(&format!("Kerberos {problem} ({why}). {remedy}")))
    }
}

#[derive(PartialEq)]
enum Stage {
    Establishing,
    ChoosingLayer,
    Complete,
}

struct Exchange {
    context: Context,
    stage: Stage,
}

impl Exchange {
    fn choose_layer(&mut self, challenge: &[u8]) -> Result<Vec<u8>, String> {
        match self.context.unwrap(challenge)?[..] {
            [offered, _, _, _] if offered & NO_SECURITY_LAYER != 0 => {
                self.context.wrap(&[NO_SECURITY_LAYER, 0, 0, 0])
            }
            _ => Err("it asks for a security layer of SASL's, which Kafka has not".into()),
        }
    }
}

impl GssapiExchange for Exchange {
    fn answer(&mut self, challenge: &[u8]) -> Result<Vec<u8>, LoginError> {
        if self.stage != Stage::Establishing {
            self.stage = Stage::Complete;
            return self.choose_layer(challenge).map_err(LoginError::Refused);
        }
        let (answer, is_established) = self.context.step(challenge).map_err(|why| {
            let remedy =
                format!("Check `{SERVICE}`, and use the host name of the broker's principal");
            explain("cannot log in at this broker", &why, &remedy)
        })?;
        if is_established {
            self.stage = Stage::ChoosingLayer;
        }
        Ok(answer)
    }

    fn is_complete(&self) -> bool {
        self.stage == Stage::Complete
    }
}
