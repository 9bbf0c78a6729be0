//! What an OAUTHBEARER login takes its tokens from.

use std::sync::Arc;

use offtake_core::Secret;
use offtake_fetch::LoginError;

#[derive(Clone)]
pub(crate) struct AccessToken {
    pub value: Secret,
    pub expires_ms: i64,
}

#[derive(Clone)]
pub(crate) struct TokenSource {
    issue: Arc<dyn Fn() -> Result<AccessToken, LoginError> + Send + Sync>,
    pub extensions: Vec<(String, String)>,
}

impl TokenSource {
    pub fn new(
        extensions: Vec<(String, String)>,
        issue: impl Fn() -> Result<AccessToken, LoginError> + Send + Sync + 'static,
    ) -> Self {
        let issue = Arc::new(issue);
        Self { issue, extensions }
    }

    /// One that is valid now. It may block.
    pub fn token(&self) -> Result<AccessToken, LoginError> {
        (self.issue)()
    }
}
