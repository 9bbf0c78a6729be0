//! HTTP requests to other services than S3, with AWS's signature if they need one.

use futures_util::TryStreamExt;
use http::request::Builder;
use object_store::ClientOptions;
use object_store::aws::{AmazonS3ConfigKey, AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};

use crate::error::{explain, is_about_certificate, root_cause};
use crate::{Identity, block_on, credentials};

const MAX_RESPONSE_BYTES: usize = 256 << 20;

pub struct Http(HttpClient);

/// Why a request has no answer. Its text is a clause that holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    /// An address or a header cannot be sent as it is.
    #[error("{0}")]
    InvalidRequest(String),
    /// There are none to sign with, or their issuer refuses to give any.
    #[error("{0}")]
    NoCredentials(String),
    /// The server's certificate is not trusted.
    #[error("{0}")]
    Untrusted(String),
    /// The request may have arrived all the same.
    #[error("{0}")]
    Unreachable(String),
    #[error("its answer is over the limit of {} MiB", MAX_RESPONSE_BYTES >> 20)]
    TooLarge,
}

impl HttpError {
    /// Whether it points to the settings, and not to a server that is unwell. If so, nothing was
    /// sent.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::InvalidRequest(_) | Self::NoCredentials(_) | Self::Untrusted(_) => true,
            Self::Unreachable(_) | Self::TooLarge => false,
        }
    }

    fn of_signing(error: &object_store::Error) -> Self {
        let explained = explain(error);
        if explained.is_refusal {
            Self::NoCredentials(explained.cause)
        } else {
            Self::Unreachable(explained.cause)
        }
    }

    fn of_sending(error: &object_store::client::HttpError) -> Self {
        let cause = root_cause(error);
        if is_about_certificate(&cause) {
            Self::Untrusted(cause)
        } else {
            Self::Unreachable(cause)
        }
    }
}

/// Signs requests with SigV4.
pub struct Signer {
    pub(crate) credentials: AwsCredentialProvider,
    service: String,
    pub(crate) region: String,
}

impl Signer {
    pub fn new(settings: &Identity, service: &str) -> Result<Self, String> {
        let builder = credentials::builder(settings, None).map_err(|error| error.0)?;
        let region = builder.get_config_value(&AmazonS3ConfigKey::Region);
        // The library hands out its providers only by way of a bucket's client.
        let client = builder.with_bucket_name("none").build();
        Ok(Self {
            credentials: client
                .map_err(|error| explain(&error).text)?
                .credentials()
                .clone(),
            service: service.to_owned(),
            region: region.unwrap_or_default(),
        })
    }
}

impl Http {
    pub fn new() -> Result<Self, String> {
        let client =
            ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true));
        client.map(Self).map_err(|error| root_cause(&error))
    }

    /// Sends it once, and returns the status and the body.
    pub fn send(
        &self,
        request: Builder,
        body: Vec<u8>,
        signer: Option<&Signer>,
    ) -> Result<(u16, Vec<u8>), HttpError> {
        block_on(self.exchange(request, body, signer))
    }

    pub(crate) async fn exchange(
        &self,
        request: Builder,
        body: Vec<u8>,
        signer: Option<&Signer>,
    ) -> Result<(u16, Vec<u8>), HttpError> {
        let mut request = request
            .body(body.into())
            .map_err(|error| HttpError::InvalidRequest(error.to_string()))?;
        if let Some(signer) = signer {
            let credential = signer.credentials.get_credential().await;
            let signed = credential.and_then(|credential| {
                AwsAuthorizer::new(&credential, &signer.service, &signer.region)
                    .try_authorize(&mut request, None)
            });
            signed.map_err(|error| HttpError::of_signing(&error))?;
        }
        let response = self
            .0
            .execute(request)
            .await
            .map_err(|error| HttpError::of_sending(&error))?;
        let (status, mut body) = (response.status().as_u16(), Vec::new());
        let mut pieces = response.into_body().bytes_stream();
        while let Some(piece) = pieces
            .try_next()
            .await
            .map_err(|error| HttpError::Unreachable(root_cause(&error)))?
        {
            if body.len() + piece.len() > MAX_RESPONSE_BYTES {
                return Err(HttpError::TooLarge);
            }
            body.extend_from_slice(&piece);
        }
        Ok((status, body))
    }
}
