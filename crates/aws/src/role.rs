//! A role that is assumed through STS.

use std::time::Duration;

use http::Request;
use offtake_core::text::{excerpt, printable};

use crate::error::{NoCredentials, element};
use crate::msk::query;
use crate::profile::variable;
use crate::temporary::Issued;
use crate::{Http, Keys, Signer};

#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    pub arn: String,
    /// It is part of the principal, which a broker does not let change on a connection.
    pub session_name: String,
    pub external_id: Option<String>,
    /// Whose STS is asked.
    pub region: String,
}

fn endpoint(region: &str) -> String {
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    variable("AWS_ENDPOINT_URL_STS")
        .or_else(|| variable("AWS_ENDPOINT_URL"))
        .unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com{country}/"))
}

pub(crate) fn read_keys(xml: &str) -> Option<Issued> {
    let text = |name| element(xml, name).map(|text| text.trim().to_owned());
    Some(Issued {
        access_key_id: text("AccessKeyId")?,
        secret_access_key: text("SecretAccessKey")?,
        token: text("SessionToken"),
        expiration: text("Expiration"),
    })
}

impl Role {
    /// The role's keys, and for how long to use them.
    pub(crate) async fn assume(&self, signer: &Signer) -> object_store::Result<(Keys, Duration)> {
        // So that their error keeps its class.
        signer.credentials.get_credential().await?;
        let mut form = vec![
            ("Action", "AssumeRole"),
            ("Version", "2011-06-15"),
            ("RoleArn", &self.arn),
            ("RoleSessionName", &self.session_name),
        ];
        form.extend(self.external_id.as_deref().map(|id| ("ExternalId", id)));
        let request = Request::post(endpoint(&self.region))
            .header("content-type", "application/x-www-form-urlencoded");
        let outage = |why: String| object_store::Error::Generic {
            store: "STS",
            source: format!("STS: {why}").into(),
        };
        let http = Http::new().map_err(outage)?;
        let answer = http.exchange(request, query(&form).into(), Some(signer));
        let (status, body) = answer.await.map_err(|error| {
            if error.is_refusal() {
                NoCredentials(format!("STS: {error}")).into()
            } else {
                outage(error.to_string())
            }
        })?;
        let xml = String::from_utf8_lossy(&body);
        let code = excerpt(element(&xml, "Code").unwrap_or_default().as_bytes());
        match read_keys(&xml) {
            Some(issued) if status == 200 => Ok(issued.into_keys()),
            _ if status >= 500 || status == 429 || code == "Throttling" => {
                Err(outage(format!("it answers {status}")))
            }
            _ => Err(NoCredentials(printable(&format!(
                "STS gives no keys for the role {} ({status} {code}). Check that it trusts these \
                 credentials, and its external id",
                self.arn
            )))
            .into()),
        }
    }
}
