//! Java's `sasl.jaas.config`, as properties.

use offtake_core::InvalidSetting;
use offtake_core::text::excerpt;

use super::{kerberos, msk};

pub(super) const PROPERTY: &str = "sasl.jaas.config";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Module {
    Password,
    Oauth,
    Iam,
    Kerberos,
}

const MODULES: [(&str, Module); 5] = [
    ("PlainLoginModule", Module::Password),
    ("ScramLoginModule", Module::Password),
    ("OAuthBearerLoginModule", Module::Oauth),
    ("IAMLoginModule", Module::Iam),
    ("Krb5LoginModule", Module::Kerberos),
];

/// Each option, and the property that it is.
const OPTIONS: [(&str, &str); 19] = [
    ("username", "sasl.username"),
    ("password", "sasl.password"),
    ("clientId", "sasl.oauthbearer.client.id"),
    ("clientSecret", "sasl.oauthbearer.client.secret"),
    ("scope", "sasl.oauthbearer.scope"),
    ("oauth.client.id", "sasl.oauthbearer.client.id"),
    ("oauth.client.secret", "sasl.oauthbearer.client.secret"),
    ("oauth.scope", "sasl.oauthbearer.scope"),
    (
        "oauth.token.endpoint.uri",
        "sasl.oauthbearer.token.endpoint.url",
    ),
    ("awsProfileName", msk::PROFILE),
    ("awsRoleArn", msk::ROLE),
    ("awsRoleSessionName", msk::SESSION_NAME),
    ("awsRoleExternalId", msk::EXTERNAL_ID),
    ("awsStsRegion", msk::STS_REGION),
    ("awsRegion", msk::REGION),
    ("keyTab", kerberos::KEYTAB),
    ("principal", kerberos::PRINCIPAL),
    ("serviceName", kerberos::SERVICE),
    ("ticketCache", kerberos::CACHE),
];
/// AWS's options that do not bear on who logs in.
const AWS_TUNING: [&str; 4] = [
    "awsAddDefaultProviders",
    "awsDebugCreds",
    "awsMaxBackOffTimeMs",
    "awsMaxRetries",
];

fn malformed() -> InvalidSetting {
    InvalidSetting::new(
        format!("`{PROPERTY}` cannot be read"),
        "write it like `...PlainLoginModule required username=\"...\" password=\"...\";`",
    )
}

/// Words, quoted texts and `=`, up to the first `;`.
fn tokens(text: &str) -> Option<Vec<String>> {
    let (mut tokens, mut rest) = (Vec::new(), text.chars().peekable());
    while let Some(first) = rest.next_if(|&c| c != ';') {
        match first {
            _ if first.is_whitespace() => {}
            '=' => tokens.push(first.into()),
            '"' | '\'' => {
                let mut quoted = String::new();
                while rest.next_if_eq(&first).is_none() {
                    rest.next_if_eq(&'\\');
                    quoted.push(rest.next()?);
                }
                tokens.push(quoted);
            }
            _ => {
                let more = std::iter::from_fn(|| {
                    rest.next_if(|&c| !c.is_whitespace() && !"=;".contains(c))
                });
                tokens.push(std::iter::once(first).chain(more).collect());
            }
        }
    }
    Some(tokens)
}

/// No error repeats a value.
pub(super) fn read_jaas(text: &str) -> Result<(Module, Vec<(String, String)>), InvalidSetting> {
    let tokens = tokens(text).ok_or_else(malformed)?;
    let [class, _flag, options @ ..] = tokens.as_slice() else {
        return Err(malformed());
    };
    let Some(&(_, module)) = MODULES.iter().find(|(known, _)| class.ends_with(known)) else {
        return Err(InvalidSetting::new(
            format!("`{PROPERTY}` names a login that Offtake lacks"),
            "use PLAIN, SCRAM, OAUTHBEARER, Kerberos or MSK's IAM",
        ));
    };
    let options = options.chunks(3).map(|option| match option {
        [name, equals, value] if equals == "=" => Ok((name.as_str(), value.as_str())),
        _ => Err(malformed()),
    });
    let mut options = options.collect::<Result<Vec<_>, _>>()?;
    if module == Module::Kerberos {
        settle_keytab(&mut options)?;
    }
    let (mut properties, mut extensions) = (Vec::new(), Vec::new());
    for (name, value) in options {
        if let Some((_, property)) = OPTIONS.iter().find(|(option, _)| *option == name) {
            properties.push(((*property).to_owned(), value.to_owned()));
        } else if let Some(name) = name.strip_prefix("extension_") {
            extensions.push(format!("{name}={value}"));
        } else {
            check_unused(name, value)?;
        }
    }
    if !extensions.is_empty() {
        properties.push(("sasl.oauthbearer.extensions".into(), extensions.join(",")));
    }
    Ok((module, properties))
}

/// Java reads `keyTab`, which may be a `file:` address, only under `useKeyTab=true`.
fn settle_keytab(options: &mut Vec<(&str, &str)>) -> Result<(), InvalidSetting> {
    let is_on =
        |(name, value): &(&str, &str)| *name == "useKeyTab" && value.eq_ignore_ascii_case("true");
    if !options.iter().any(is_on) {
        options.retain(|(name, _)| *name != "keyTab");
        return Ok(());
    }
    let Some((_, path)) = options.iter_mut().find(|(name, _)| *name == "keyTab") else {
        return Err(InvalidSetting::new(
            format!("`{PROPERTY}` has `useKeyTab=true` and no `keyTab`"),
            "add `keyTab=\"PATH\"`",
        ));
    };
    *path = path.strip_prefix("file:").unwrap_or(path);
    Ok(())
}

/// Passing over some options would log in as someone else, or not at all.
fn check_unused(name: &str, value: &str) -> Result<(), InvalidSetting> {
    let remedy = match name {
        "tokenauth" if value == "true" => "log in with a user's password, not a delegation token",
        _ if name.starts_with("aws") && !AWS_TUNING.contains(&name) => {
            "put the keys in an AWS profile, and name it with `awsProfileName`"
        }
        _ if name.starts_with("oauth.") => {
            "log in by client credentials, with `oauth.client.id` and `oauth.client.secret`. \
             The property `https.ca.location` names the token endpoint's authority"
        }
        _ => return Ok(()),
    };
    let name = excerpt(name.as_bytes());
    Err(InvalidSetting::new(
        format!("Offtake cannot honour `{name}` in `{PROPERTY}`"),
        remedy,
    ))
}
