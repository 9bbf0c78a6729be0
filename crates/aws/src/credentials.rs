//! AWS's usual chain, in the order of its own clients: the settings, the environment, a web
//! identity, the profile, the container, and the instance.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Config};
use object_store::{BackoffConfig, RetryConfig};
use offtake_core::Secret;

use crate::LentKeys;
use crate::error::NoCredentials;
use crate::profile::{Profile, variable};
use crate::temporary::{Renewing, Source};

/// A hiccup is outlasted here, since an error costs the transaction. The engine waits out the rest,
/// and shows why.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(1),
        base: 3.0,
    },
    max_retries: 8,
    retry_timeout: Duration::from_secs(10),
};

/// What a pipeline's settings say of who it is at AWS. The chain fills in the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// The access key's id, and its secret.
    pub keys: Option<(Secret, Secret)>,
    /// It wins over the environment, and the chain ends with it.
    pub profile: Option<String>,
    /// The settings to suggest when there are no credentials.
    pub own_keys: &'static str,
}

/// That of the environment, or of the profile.
pub fn default_region(profile: Option<&str>) -> Option<String> {
    variable("AWS_REGION")
        .or_else(|| variable("AWS_DEFAULT_REGION"))
        .or_else(|| Profile::read(profile).ok()?.get("region"))
}

/// All but the bucket. `lent` keys count only if the settings have none.
pub fn builder(
    settings: &Identity,
    lent: Option<&LentKeys>,
) -> Result<AmazonS3Builder, NoCredentials> {
    let is_given = settings.keys.is_some() || lent.is_some();
    let chosen = settings.profile.as_deref();
    let of_environment = |name| variable(name).filter(|_| chosen.is_none());
    let profile = match Profile::read(chosen) {
        Err(_) if is_given => None,
        profile => Some(profile?),
    };
    let in_profile = |key| profile.as_ref()?.get(key);
    let mut builder = AmazonS3Builder::new()
        .with_retry(RETRIES)
        .with_disable_bulk_delete(true);

    let region = settings.region.clone().or_else(|| default_region(chosen));
    builder = builder.with_region(region.unwrap_or_else(|| "us-east-1".into()));
    let endpoint = settings
        .endpoint
        .clone()
        .or_else(|| variable("AWS_ENDPOINT_URL_S3"));
    let endpoint = endpoint
        .or_else(|| variable("AWS_ENDPOINT_URL"))
        .or_else(|| in_profile("endpoint_url"));
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint).with_allow_http(true);
    }

    if let Some((id, secret)) = &settings.keys {
        return Ok(builder
            .with_access_key_id(&id.0)
            .with_secret_access_key(&secret.0));
    }
    if let Some(lent) = lent {
        return Ok(builder.with_credentials(Arc::new(lent.clone())));
    }
    if let Some((id, secret)) =
        of_environment("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"))
    {
        builder = builder
            .with_access_key_id(id)
            .with_secret_access_key(secret);
        return Ok(with_any(
            builder,
            Config::Token,
            variable("AWS_SESSION_TOKEN"),
        ));
    }
    let web_identity = of_environment("AWS_WEB_IDENTITY_TOKEN_FILE").zip(variable("AWS_ROLE_ARN"));
    let of_profile = || in_profile("web_identity_token_file").zip(in_profile("role_arn"));
    if let Some((token_file, role)) = web_identity.or_else(of_profile) {
        builder = builder
            .with_config(Config::WebIdentityTokenFile, token_file)
            .with_config(Config::RoleArn, role);
        builder = with_any(
            builder,
            Config::RoleSessionName,
            variable("AWS_ROLE_SESSION_NAME"),
        );
        return Ok(with_any(
            builder,
            Config::StsEndpoint,
            variable("AWS_ENDPOINT_URL_STS"),
        ));
    }
    // Passing over such a profile would sign with another identity than the one that is meant.
    let has = |key: &&'static str| in_profile(key).is_some();
    if let Some(key) = ["role_arn", "sso_session", "sso_start_url"]
        .into_iter()
        .find(has)
    {
        return Err(NoCredentials(format!(
            "the AWS profile has `{key}`, which Offtake cannot follow. Use another profile, with \
             `credential_process = aws configure export-credentials --profile THAT_ONE`"
        )));
    }
    if chosen.is_some() || ["aws_access_key_id", "credential_process"].iter().any(has) {
        let source = Source::Profile(settings.profile.clone());
        return Ok(builder.with_credentials(Arc::new(Renewing::new(source))));
    }
    if let Some(path) = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
        return Ok(builder.with_config(Config::ContainerCredentialsRelativeUri, path));
    }
    if let Some(url) = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI") {
        return Ok(builder.with_credentials(Arc::new(Renewing::new(Source::Container(url)))));
    }
    if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
        return Err(NoCredentials(format!(
            "there are no AWS credentials. Set {}, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
             or AWS_PROFILE",
            settings.own_keys
        )));
    }
    let metadata = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    Ok(with_any(
        builder,
        Config::MetadataEndpoint,
        metadata.map(|it| it.trim_end_matches('/').into()),
    ))
}

fn with_any(builder: AmazonS3Builder, key: Config, value: Option<String>) -> AmazonS3Builder {
    match value {
        Some(value) => builder.with_config(key, value),
        None => builder,
    }
}
