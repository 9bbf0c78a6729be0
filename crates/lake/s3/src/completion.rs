//! Keeps MinIO from destroying an upload whose client dies while it is being completed.
//!
//! MinIO deletes its notes on the parts and then renames them, and gives up in between if the
//! connection closes. Nobody can complete that upload any more, though it is committed. But MinIO
//! watches the connection only once it has read a request to its end, and it stops reading where the
//! XML ends. So a completion gets spaces after its XML, which mean nothing to any store.

use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use http::Method;
use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer, AwsCredential,
};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{ClientOptions, CredentialProvider};

/// Several times what MinIO reads ahead.
const PADDING_BYTES: usize = 16 << 10;

type Provider = dyn CredentialProvider<Credential = AwsCredential>;

#[derive(Clone, Debug)]
struct Connector {
    region: String,
    /// The store's. Weak, since a provider may have a client of this connector.
    credentials: Arc<OnceLock<Weak<Provider>>>,
}

#[derive(Debug)]
struct Padding(Connector, HttpClient);

/// A store that pads its completions.
pub(crate) fn build_padding(builder: AmazonS3Builder) -> object_store::Result<AmazonS3> {
    let region = builder.get_config_value(&AmazonS3ConfigKey::Region);
    let connector = Connector {
        region: region.unwrap_or_default(),
        credentials: Arc::default(),
    };
    let store = builder.with_http_connector(connector.clone()).build()?;
    let _ = (connector.credentials).set(Arc::downgrade(store.credentials()));
    Ok(store)
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Padding(self.clone(), client)))
    }
}

impl Connector {
    /// The signature covers the body, so it is made anew.
    async fn pad(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        let provider = self.credentials.get().and_then(Weak::upgrade);
        let Some((provider, xml)) = provider.zip(request.body().as_bytes()) else {
            return Ok(());
        };
        *request.body_mut() = [xml, &[b' '; PADDING_BYTES][..]].concat().into();
        let credential = provider.get_credential().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region).try_authorize(request, None)
    }
}

#[async_trait]
impl HttpService for Padding {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        if request.method() == Method::POST && query.starts_with("uploadId=") {
            let padded = self.0.pad(&mut request).await;
            padded.map_err(|error| HttpError::new(HttpErrorKind::Request, error))?;
        }
        self.1.execute(request).await
    }
}
