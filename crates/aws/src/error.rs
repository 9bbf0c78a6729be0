//! What a store's error says, without the request: its address and its echo may hold a token.

use std::error::Error as StdError;

use object_store::Error;
use object_store::RetryError;
use offtake_core::text::{excerpt, printable};

/// An error of ours in the credentials' chain, whose text holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoCredentials(pub String);

impl From<NoCredentials> for Error {
    fn from(error: NoCredentials) -> Self {
        Self::Generic {
            store: "S3",
            source: Box::new(error),
        }
    }
}

pub struct Explained {
    pub text: String,
    /// `text` without its remedy, which is for a bucket.
    pub(crate) cause: String,
    /// Whether it points to the settings, and not to a store that is unwell.
    pub is_refusal: bool,
    /// S3's own word, such as `NoSuchUpload`.
    pub code: String,
}

fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// What lies at the bottom of a request that got no answer.
pub(crate) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    let text = chain(error)
        .last()
        .map(ToString::to_string)
        .unwrap_or_default();
    let without_query = text.split('?').next().unwrap_or_default();
    printable(without_query)
}

/// For a [`root_cause`]. The TLS library's errors reach us as text alone.
pub(crate) fn is_about_certificate(cause: &str) -> bool {
    cause.contains("certificate")
}

pub(crate) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0)
}

pub fn explain(error: &Error) -> Explained {
    if let Some(NoCredentials(why)) = chain(error).find_map(|it| it.downcast_ref()) {
        return Explained {
            text: why.clone(),
            cause: why.clone(),
            is_refusal: true,
            code: String::new(),
        };
    }
    let request = error.to_string();
    let issuers = [
        (
            "/latest/api/token",
            "no credentials are set, and the instance's metadata service gives none",
        ),
        (
            "AssumeRoleWithWebIdentity",
            "STS gives no credentials for the web identity",
        ),
    ];
    let issuer = issuers.iter().find(|(mark, _)| request.contains(mark));
    let mut explained = explain_request(error);
    if let Some((_, issuer)) = issuer {
        explained.text = format!("{issuer}: {}", explained.text);
        explained.cause = format!("{issuer}: {}", explained.cause);
    }
    explained
}

fn explain_request(error: &Error) -> Explained {
    let answer = chain(error).find_map(|it| it.downcast_ref::<RetryError>());
    let Some((status, body)) =
        answer.and_then(|it| Some((it.status()?, it.body().unwrap_or_default())))
    else {
        let cause = root_cause(error);
        let is_redirect = cause.contains("redirect");
        return Explained {
            is_refusal: is_redirect || is_about_certificate(&cause),
            text: if is_redirect {
                "the bucket is in another region. Set `s3.region`".into()
            } else {
                cause.clone()
            },
            cause,
            code: String::new(),
        };
    };
    let code = excerpt(element(body, "Code").unwrap_or_default().as_bytes());
    let remedy = match (status.as_u16(), code.as_str()) {
        (_, "NoSuchBucket") => ". Create the bucket, or correct its name",
        (_, "AuthorizationHeaderMalformed" | "PermanentRedirect") => ". Check `s3.region`",
        (_, "RequestTimeTooSkewed") => ". Set this machine's clock",
        (400, "InvalidToken" | "ExpiredToken") | (401 | 403, _) => {
            ". Check the credentials, and that they allow s3:GetObject, s3:PutObject, \
             s3:DeleteObject, s3:ListBucket and s3:AbortMultipartUpload"
        }
        (501, _) => ". The store lacks a request that Offtake needs, such as a conditional PUT",
        _ => "",
    };
    let cause = format!("it answers {} {code}", status.as_u16())
        .trim_end()
        .to_owned();
    Explained {
        text: format!("{cause}{remedy}"),
        cause,
        is_refusal: !remedy.is_empty(),
        code,
    }
}
