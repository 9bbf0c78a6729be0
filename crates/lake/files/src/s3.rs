//! `sink.s3`, and the addresses of objects. The client is in a crate that a build may leave out.

use std::fmt;

use offtake_config::sink_keys::Syntax::Keys;
use offtake_config::sink_keys::{Custom, Item, Key, KeySet, Section, TEXT};
use offtake_core::Secret;

pub const S3: Key = Key::optional(
    "s3",
    &Keys(&S3_KEYS),
    "AWS's usual chain",
    "How to [reach the bucket](s3.md#credentials).",
);
const S3_KEYS: KeySet = KeySet {
    id: "s3",
    title: "S3",
    keys: &[&[&ENDPOINT, &REGION, &ACCESS_KEY, &SECRET_KEY]],
};
const ENDPOINT: Key<String> = Key::optional(
    "endpoint",
    &HTTP_URL,
    "`AWS_ENDPOINT_URL_S3`, `AWS_ENDPOINT_URL`, the profile's, or AWS",
    "The address of another store than AWS. Requests to it are path-style.",
);
const REGION: Key<String> = Key::optional(
    "region",
    &REGION_NAME,
    "`AWS_REGION`, `AWS_DEFAULT_REGION`, the profile's, or `us-east-1`",
    "The bucket's region.",
);
const ACCESS_KEY: Key<String> = Key::optional(
    "access_key",
    &TEXT,
    "AWS's usual chain",
    "The id of an access key.",
);
const SECRET_KEY: Key<String> = Key::optional(
    "secret_key",
    &TEXT,
    "AWS's usual chain",
    "The secret of that key.",
);
pub const HTTP_URL: Custom<String> = Custom::text("URL", http_url);
pub const REGION_NAME: Custom<String> = Custom::text("text", |item| {
    item.parsed("the name of a region", "`eu-central-1`", |text| {
        is_plain_name(text).then(|| text.to_owned())
    })
});

#[derive(Clone, Debug, Default, PartialEq)]
pub struct S3Settings {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// The access key's id, and its secret.
    pub keys: Option<(Secret, Secret)>,
}

impl S3Settings {
    pub fn read(sink: &Section<'_>) -> Self {
        let section = sink.subsection(&S3, &S3_KEYS);
        if section.has(&ACCESS_KEY) != section.has(&SECRET_KEY) {
            section.item.error(
                "`access_key` and `secret_key` go together",
                "give both, or neither for AWS's usual chain",
            );
        }
        let [id, secret] = [&ACCESS_KEY, &SECRET_KEY]
            .map(|key| section.read(key).map(|text| Secret(text.trim().to_owned())));
        Self {
            endpoint: section.read(&ENDPOINT),
            region: section.read(&REGION),
            keys: id.zip(secret),
        }
    }
}

/// Without a slash at its end. Errors do not quote it, since it may hold a password.
fn http_url(item: &Item<'_>) -> Option<String> {
    let text = item.text()?;
    let url = text.trim().trim_end_matches('/');
    let rest = url.split_once("://").and_then(|(scheme, rest)| {
        let is_http = ["http", "https"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(scheme));
        is_http.then_some(rest)
    });
    match rest {
        Some(rest) if rest.contains(['@', '?', '#']) => item.fail(
            format!("`{}` cannot hold a login or a query", item.name),
            "give the address alone, and the login in its own keys",
        ),
        Some(rest) if rest.bytes().all(|byte| byte.is_ascii_graphic()) => Some(url.to_owned()),
        _ => item.fail(
            format!("`{}` is no HTTP address", item.name),
            "write it like `https://host:9000`",
        ),
    }
}

fn is_plain_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.bytes().all(is_plain)
}

/// An object, or a prefix.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub bucket: String,
    pub key: String,
}

impl Location {
    /// Reads `BUCKET/KEY`.
    pub fn parse(text: &str) -> Option<Self> {
        let (bucket, key) = text.split_once('/').unwrap_or((text, ""));
        is_plain_name(bucket).then(|| Self {
            bucket: bucket.to_owned(),
            key: key.to_owned(),
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.key)
    }
}
