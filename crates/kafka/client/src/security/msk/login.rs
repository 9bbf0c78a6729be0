//! From the properties to who signs, and for which region.

use std::sync::{Arc, Weak};

use offtake_aws::{Identity, MskSigner, Role, TokenError};
use offtake_core::now_ms;
use offtake_fetch::LoginError;
use parking_lot::Mutex;
use rdkafka::ClientConfig;

use super::{EXTERNAL_ID, PROFILE, REGION, ROLE, SESSION_NAME, STS_REGION, is_region};
use crate::security::setting;
use crate::tokens::{AccessToken, TokenSource};

/// Less than a token's 15 minutes, since its credentials may have only five left.
const USE_TOKEN_FOR_MS: i64 = 240_000;

/// Such as `b-1.shop.ab12cd.c2.kafka.eu-central-1.amazonaws.com:9098`.
fn region_of_broker(address: &str) -> Option<String> {
    let address = address.to_lowercase();
    let labels: Vec<_> = address.split('.').collect();
    labels.windows(3).find_map(|labels| match labels {
        [
            "kafka" | "kafka-serverless",
            region,
            "amazonaws" | "on" | "api",
        ] if is_region(region) => Some((*region).to_owned()),
        _ => None,
    })
}

/// Clients with one identity share its credentials.
fn shared_signer(identity: Identity, role: Option<Role>) -> Result<Arc<MskSigner>, String> {
    type Known = (Identity, Option<Role>, Weak<MskSigner>);
    static IN_USE: Mutex<Vec<Known>> = Mutex::new(Vec::new());
    let mut in_use = IN_USE.lock();
    in_use.retain(|(.., signer)| signer.strong_count() > 0);
    let known = in_use.iter().find(|it| it.0 == identity && it.1 == role);
    if let Some(signer) = known.and_then(|(.., signer)| signer.upgrade()) {
        return Ok(signer);
    }
    let signer = Arc::new(MskSigner::new(&identity, role.as_ref())?);
    in_use.push((identity, role, Arc::downgrade(&signer)));
    Ok(signer)
}

pub(in crate::security) fn tokens(config: &ClientConfig) -> Result<TokenSource, String> {
    let get = |name| setting(config, name).map(str::to_owned);
    let profile = get(PROFILE);
    let region = get(REGION)
        .or_else(|| {
            get("bootstrap.servers")?
                .split(',')
                .find_map(region_of_broker)
        })
        .or_else(|| offtake_aws::default_region(profile.as_deref()))
        .filter(|region| is_region(region))
        .ok_or_else(|| {
            format!(
                "MSK's IAM login needs a region, and the brokers' names have none. Set `{REGION}` \
                 in the properties, or AWS_REGION"
            )
        })?;
    let role = get(ROLE).map(|arn| Role {
        arn,
        session_name: get(SESSION_NAME).unwrap_or_else(|| "offtake".into()),
        external_id: get(EXTERNAL_ID),
        region: get(STS_REGION).unwrap_or_else(|| region.clone()),
    });
    let identity = Identity {
        endpoint: None,
        region: Some(region),
        keys: None,
        profile,
        own_keys: "`sasl.aws.profile`",
    };
    let signer = shared_signer(identity, role).map_err(|why| format!("MSK's IAM login: {why}"))?;
    Ok(TokenSource::new(Vec::new(), move || match signer.token() {
        Ok(value) => Ok(AccessToken {
            value,
            expires_ms: now_ms() + USE_TOKEN_FOR_MS,
        }),
        Err(TokenError::Refused(why)) => Err(LoginError::Refused(why)),
        Err(TokenError::Unavailable(why)) => Err(LoginError::Unavailable {
            issuer: "the source of AWS's credentials".into(),
            why,
        }),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_only_from_msks_own_names() {
        for (address, region) in [
            (
                "b-1.kafka.ab12cd.c2.kafka.eu-central-1.amazonaws.com:9098",
                Some("eu-central-1"),
            ),
            (
                "boot-x.c1.kafka-serverless.us-gov-west-1.amazonaws.com",
                Some("us-gov-west-1"),
            ),
            (
                "b-2.shop.x.c4.kafka.cn-north-1.amazonaws.com.cn:9198",
                Some("cn-north-1"),
            ),
            ("kafka.prod-1.example.com:9098", None),
        ] {
            assert_eq!(region_of_broker(address).as_deref(), region);
        }
    }
}
