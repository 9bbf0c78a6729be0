//! libpq's connection parameters. Each is honoured or refused by name, so that none which tightens
//! security is ignored.

use std::collections::BTreeMap;

use offtake_core::text::excerpt;

pub type Settings = BTreeMap<String, String>;

/// Each with the variable that stands in for it.
const HONOURED: [(&str, &str); 27] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslpassword", ""),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
];

/// Those that may only say what Offtake does anyway: each with its variable, and the values that
/// do. A variable is named only where it can tighten security, since the others are often set for
/// the sake of psql.
const FIXED: [(&str, &str, &[&str]); 12] = [
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("service", "PGSERVICE", &[]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslnegotiation", "PGSSLNEGOTIATION", &["postgres"]),
    ("sslsni", "PGSSLSNI", &["1"]),
    ("sslcompression", "", &["0"]),
    ("client_encoding", "", &["utf8", "utf-8", "auto"]),
    ("load_balance_hosts", "", &["disable"]),
    ("gssdelegation", "", &["0"]),
    ("replication", "", &["false", "off", "no", "0"]),
];

/// Offtake has a name of its own to fall back on, and does not log in by Kerberos.
const WITHOUT_EFFECT: [&str; 3] = ["fallback_application_name", "krbsrvname", "gsslib"];

/// The error names an unknown parameter only if `may_show`.
pub fn check_name(name: &str, may_show: bool) -> Result<(), String> {
    let honoured = HONOURED.map(|(known, _)| known);
    if honoured.contains(&name)
        || FIXED.iter().any(|(known, ..)| *known == name)
        || WITHOUT_EFFECT.contains(&name)
    {
        return Ok(());
    }
    let named = if may_show {
        format!("the parameter `{}`, which", excerpt(name.as_bytes()))
    } else {
        "a parameter that".into()
    };
    Err(format!("has {named} is none of {}", honoured.join(", ")))
}

/// Fills in from the variables what the URL leaves out, and refuses what cannot be honoured.
pub fn complete(
    settings: &mut Settings,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<(), String> {
    settings.retain(|_, value| !value.is_empty());
    let stand_in = |name: &str| {
        Some(name)
            .filter(|name| !name.is_empty())
            .and_then(variable)
            .filter(|value| !value.is_empty())
    };
    for (name, variable) in HONOURED {
        if let Some(value) = stand_in(variable) {
            settings.entry(name.to_owned()).or_insert(value);
        }
    }
    if let Some((name, _)) = HONOURED.iter().find(|(name, _)| {
        settings
            .get(*name)
            .is_some_and(|value| value.contains('\0'))
    }) {
        return Err(format!("has a NUL character in `{name}`"));
    }
    for (name, variable, allowed) in FIXED {
        let (shown, value) = match settings.get(name) {
            Some(value) => (name, Some(value.clone())),
            None => (variable, stand_in(variable)),
        };
        if value.is_some_and(|value| !allowed.contains(&value.to_lowercase().as_str())) {
            let unless = if allowed.is_empty() {
                String::new()
            } else {
                format!(" unless it is {}", allowed.join(" or "))
            };
            return Err(format!(
                "sets `{shown}`, which Offtake cannot honour{unless}"
            ));
        }
    }
    Ok(())
}
