//! The login and TLS properties of Java's clients, under the names that Offtake uses.

use std::collections::BTreeMap;

use offtake_core::InvalidSetting;
use offtake_core::text::excerpt;

use super::jaas::{self, Module};
use super::{MECHANISM, kerberos, msk, stores};

pub(crate) const TLS_VERSIONS: &str = "ssl.enabled.protocols";
pub(super) const PRIVATE_KEY: &str = "ssl.keystore.key";
const LOGIN_HANDLER: &str = "sasl.login.callback.handler.class";
const CLIENT_HANDLER: &str = "sasl.client.callback.handler.class";
const IAM_HANDLERS: &str = "software.amazon.msk.auth.iam.";
/// The handlers whose work Offtake does itself.
const KNOWN_HANDLERS: [&str; 3] = [
    "org.apache.kafka.",
    IAM_HANDLERS,
    "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler",
];
/// They only time Java's renewals and retries. Offtake has its own.
const TIMINGS: [&str; 6] = [
    "sasl.login.refresh.",
    "sasl.login.retry.",
    "sasl.login.connect.timeout.ms",
    "sasl.login.read.timeout.ms",
    "sasl.kerberos.ticket.renew.",
    "sasl.kerberos.min.time.before.relogin",
];

pub type Properties = BTreeMap<String, String>;

/// What the property `name` of `all` comes to: itself if it is not Java's, and else none or
/// several. The error never repeats a secret.
pub fn translate_property(
    name: &str,
    all: &Properties,
) -> Result<Vec<(String, String)>, InvalidSetting> {
    let value = all.get(name).map_or("", String::as_str);
    let one = |name: &str, value: &str| Ok(vec![(name.to_owned(), value.to_owned())]);
    match name {
        jaas::PROPERTY => login(value, all),
        _ if MECHANISM.contains(&name) && has_iam_handler(all) => one(name, msk::MECHANISM),
        LOGIN_HANDLER | CLIENT_HANDLER => check_handler(name, value.trim()).map(|()| Vec::new()),
        "ssl.endpoint.identification.algorithm" if value.trim().is_empty() => one(name, "none"),
        "ssl.truststore.certificates" => one("ssl.ca.pem", &stores::with_line_breaks(value)),
        "ssl.keystore.certificate.chain" => {
            one("ssl.certificate.pem", &stores::with_line_breaks(value))
        }
        PRIVATE_KEY => one("ssl.key.pem", &stores::with_line_breaks(value)),
        "ssl.truststore.type" | "ssl.keystore.type" => {
            check_store_type(name, value).map(|()| Vec::new())
        }
        TLS_VERSIONS | "ssl.protocol" => check_protocols(name, value).map(|()| Vec::new()),
        _ if TIMINGS.iter().any(|prefix| name.starts_with(prefix)) => Ok(Vec::new()),
        _ => one(name, value),
    }
}

/// As [`translate_property`], for all of them.
pub fn translate_properties(all: &Properties) -> Result<Properties, InvalidSetting> {
    let mut translated = Properties::new();
    for name in all.keys() {
        translated.extend(translate_property(name, all)?);
    }
    Ok(translated)
}

fn has_iam_handler(all: &Properties) -> bool {
    let mut handlers = [LOGIN_HANDLER, CLIENT_HANDLER]
        .map(|name| all.get(name))
        .into_iter();
    handlers.any(|class| class.is_some_and(|class| class.trim().starts_with(IAM_HANDLERS)))
}

/// What stands beside the JAAS line wins over it.
fn login(line: &str, all: &Properties) -> Result<Vec<(String, String)>, InvalidSetting> {
    let (module, mut properties) = jaas::read_jaas(line)?;
    if MECHANISM.iter().all(|name| !all.contains_key(*name)) {
        let implied = match module {
            Module::Kerberos => Some(kerberos::MECHANISM),
            Module::Iam => Some(msk::MECHANISM),
            Module::Password | Module::Oauth => None,
        };
        properties.extend(implied.map(|it| (MECHANISM[1].to_owned(), it.to_owned())));
    }
    properties.retain(|(name, _)| !all.contains_key(name));
    Ok(properties)
}

fn check_handler(name: &str, class: &str) -> Result<(), InvalidSetting> {
    if class.is_empty() || KNOWN_HANDLERS.iter().any(|known| class.starts_with(known)) {
        return Ok(());
    }
    Err(InvalidSetting::new(
        format!(
            "`{name}` names Java code, which Offtake cannot run: {}",
            excerpt(class.rsplit('.').next().unwrap_or(class).as_bytes())
        ),
        "log in with a password, a certificate, OAuth's client credentials, Kerberos or MSK's IAM",
    ))
}

/// Which of these a store is shows in its bytes.
fn check_store_type(name: &str, value: &str) -> Result<(), InvalidSetting> {
    if ["JKS", "PKCS12", "PEM"].contains(&value.trim().to_uppercase().as_str()) {
        return Ok(());
    }
    Err(InvalidSetting::new(
        format!("`{name}` is none of JKS, PKCS12 and PEM"),
        "convert the store with `keytool -importkeystore -deststoretype PKCS12`",
    ))
}

/// Offtake takes the newest version that the broker has, and 1.2 at least.
fn check_protocols(name: &str, list: &str) -> Result<(), InvalidSetting> {
    let allowed: &[&str] = match name {
        TLS_VERSIONS => &["TLSv1.2"],
        // It names the newest, and Java falls back from there.
        _ => &["TLSv1.2", "TLSv1.3", "TLS", "SSL"],
    };
    if list.split(',').any(|it| allowed.contains(&it.trim())) {
        return Ok(());
    }
    Err(InvalidSetting::new(
        format!("`{name}` rules out TLS 1.2, and Offtake takes 1.3 or 1.2 as the broker offers"),
        "remove it, and set the versions on the broker's listener",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From and to `name=value` lines.
    fn translated(lines: &str) -> Result<String, String> {
        let pairs = lines.lines().filter_map(|line| line.split_once('='));
        let all = pairs.map(|(name, value)| (name.trim().into(), value.into()));
        let translated = translate_properties(&all.collect()).map_err(|why| why.to_string())?;
        let lines = translated.iter().map(|(name, it)| format!("{name}={it}"));
        Ok(lines.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn javas_logins_come_to_ours() {
        for (java, ours) in [
            (
                "sasl.mechanism=AWS_MSK_IAM
                 sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler
                 sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required \
                 awsRoleArn=\"arn:aws:iam::1:role/r\" awsStsRegion=\"eu-west-1\" awsDebugCreds=true;",
                "sasl.aws.role.arn=arn:aws:iam::1:role/r sasl.aws.sts.region=eu-west-1 \
                 sasl.mechanism=AWS_MSK_IAM",
            ),
            (
                "sasl.mechanism=OAUTHBEARER
                 sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
                 sasl.jaas.config=x.OAuthBearerLoginModule required awsProfileName=\"p\";",
                "sasl.aws.profile=p sasl.mechanism=AWS_MSK_IAM",
            ),
            (
                "sasl.kerberos.service.name=k
                 sasl.kerberos.ticket.renew.jitter=0.1
                 sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required \
                 useKeyTab=true storeKey=true keyTab=\"/a b\" principal=\"p@R\";",
                "sasl.kerberos.keytab=/a b sasl.kerberos.principal=p@R \
                 sasl.kerberos.service.name=k sasl.mechanism=GSSAPI",
            ),
            (
                "sasl.jaas.config=x.Krb5LoginModule required useTicketCache=true keyTab=\"/unused\";",
                "sasl.mechanism=GSSAPI",
            ),
            (
                "sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler
                 sasl.jaas.config=x.OAuthBearerLoginModule required oauth.client.id=\"i\" \
                 oauth.token.endpoint.uri=\"https://t\";",
                "sasl.oauthbearer.client.id=i sasl.oauthbearer.token.endpoint.url=https://t",
            ),
            (
                "ssl.protocol=TLSv1.3\nssl.enabled.protocols=TLSv1.2, TLSv1.3\n\
                 ssl.truststore.type=jks\nssl.endpoint.identification.algorithm=",
                "ssl.endpoint.identification.algorithm=none",
            ),
        ] {
            assert_eq!(translated(java).as_deref(), Ok(ours));
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (java, named) in [
            ("sasl.login.callback.handler.class=com.acme.Vault", "Vault"),
            ("ssl.enabled.protocols=TLSv1.3", "`ssl.enabled.protocols`"),
            ("ssl.protocol=TLSv1.1", "`ssl.protocol`"),
            ("ssl.keystore.type=PKCS11", "`ssl.keystore.type`"),
            (
                "sasl.jaas.config=x.IAMLoginModule required awsRoleAccessKeyId=\"hunter2\";",
                "`awsRoleAccessKeyId`",
            ),
            (
                "sasl.jaas.config=x.OAuthBearerLoginModule required oauth.refresh.token=\"hunter2\";",
                "`oauth.refresh.token`",
            ),
            (
                "sasl.jaas.config=x.Krb5LoginModule required useKeyTab=true;",
                "`keyTab`",
            ),
        ] {
            let why = translated(java).unwrap_err();
            assert!(why.contains(named) && !why.contains("hunter2"), "{why}");
        }
    }
}
