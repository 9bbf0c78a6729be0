//! The few requests to a REST catalog that appending to one table takes.
//!
//! The `iceberg` crate's own client applies a commit again to whatever the table has become, which
//! would carry a fenced instance's rows past its fence.

mod login;

use std::collections::HashMap;
use std::sync::{Arc, Once};
use std::time::Duration;

use http::{Method, Request};
use iceberg::{TableRequirement, TableUpdate};
use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{Clock, ConnectorError, Outcome, Stop};
use offtake_lake::SwapOutcome;
use offtake_s3::{Http, HttpError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use self::login::Credentials;
use crate::config::{CatalogLogin, CatalogSettings, TableName};
use crate::table::Table;

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
/// A read outlasts a hiccup, since an error costs the transaction.
const PAUSES_MS: [u64; 4] = [50, 200, 500, 1000];
/// A read that has taken longer to fail has met no hiccup, and is left to the engine.
const MAX_HICCUP: Duration = Duration::from_secs(5);
const MAX_MESSAGE_BYTES: usize = 300;
const LARGE_METADATA_BYTES: usize = 16 << 20;

pub struct Catalog {
    settings: CatalogSettings,
    table: TableName,
    http: Http,
    credentials: Credentials,
    /// `None` until the catalog has answered once. A refusal before that ends the run.
    routes: Option<Routes>,
    asks_for_keys: bool,
    size_warning: Once,
    clock: Arc<dyn Clock>,
}

#[derive(Clone)]
struct Routes {
    namespaces: String,
    tables: String,
    table: String,
    /// Those that go for each table, such as the store's endpoint.
    properties: HashMap<String, String>,
}

struct Failure {
    why: String,
    /// Whether it points to the settings, and not to a catalog that is unwell.
    is_refusal: bool,
}

impl Failure {
    fn of_request(problem: &str, error: &HttpError) -> Self {
        Self {
            why: format!("{problem}: {error}"),
            is_refusal: error.is_refusal(),
        }
    }
}

struct Response {
    status: u16,
    body: Vec<u8>,
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, UNRESERVED).to_string()
}

impl Response {
    fn error(&self, part: &str) -> String {
        let body: Json = serde_json::from_slice(&self.body).unwrap_or_default();
        body["error"][part].as_str().unwrap_or_default().to_owned()
    }

    /// Polaris fails the whole request if it has no keys to vend, or none for this user.
    fn refuses_to_vend(&self) -> bool {
        matches!(self.status, 400 | 403) && {
            let message = self.error("message").to_lowercase();
            message.contains("vending") || message.contains("delegation")
        }
    }

    fn is_passing(&self) -> bool {
        matches!(self.status, 408 | 429 | 500..)
    }
}

impl Catalog {
    /// It sends nothing yet.
    pub fn new(
        settings: &CatalogSettings,
        table: &TableName,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, FatalError> {
        Ok(Self {
            settings: settings.clone(),
            table: table.clone(),
            http: Http::new()
                .map_err(|why| FatalError::failed(format!("cannot set up TLS: {why}")))?,
            credentials: Credentials::new(&settings.login)?,
            routes: None,
            asks_for_keys: true,
            size_warning: Once::new(),
            clock,
        })
    }

    fn send(&mut self, url: &str, body: Option<&Json>) -> Result<Response, Failure> {
        let response = self.send_once(url, body)?;
        if matches!(response.status, 401 | 419) && self.credentials.forget_token() {
            return self.send_once(url, body);
        }
        if self.asks_for_keys && response.refuses_to_vend() {
            self.asks_for_keys = false;
            return self.send_once(url, body);
        }
        Ok(response)
    }

    fn send_once(&mut self, url: &str, body: Option<&Json>) -> Result<Response, Failure> {
        let mut request = Request::builder()
            .method(if body.is_some() {
                Method::POST
            } else {
                Method::GET
            })
            .uri(url)
            .header("content-type", "application/json");
        if self.asks_for_keys {
            request = request.header("x-iceberg-access-delegation", "vended-credentials");
        }
        if let Some(token) = self.credentials.bearer(&self.http)? {
            request = request.header("authorization", format!("Bearer {}", token.0));
        }
        let body = body.map(Json::to_string).unwrap_or_default();
        match self
            .http
            .send(request, body.into(), self.credentials.signer())
        {
            Ok((status, body)) => Ok(Response { status, body }),
            Err(error) => Err(Failure::of_request(
                &format!("cannot reach the catalog at {}", self.settings.url),
                &error,
            )),
        }
    }

    fn get(&mut self, url: &str) -> Result<Response, Failure> {
        for pause in PAUSES_MS {
            let began = self.clock.now();
            let response = self.send(url, None);
            let may_pass = response
                .as_ref()
                .map_or_else(|it| !it.is_refusal, Response::is_passing);
            if !may_pass || self.clock.since(began) > MAX_HICCUP {
                return response;
            }
            // Also after a stop, since the last commit reads too.
            self.clock
                .sleep(Duration::from_millis(pause), &Stop::default());
        }
        self.send(url, None)
    }

    fn failure(&self, what: &str, response: &Response) -> Failure {
        let (url, status) = (&self.settings.url, response.status);
        let mut message = response.error("message");
        if let CatalogLogin::Token(token) = &self.settings.login {
            message = message.replace(&token.0, "<hidden>");
        }
        let detail = match status {
            // Its message may repeat the token or the signed request.
            401 | 403 | 419 => ". Check the login under `catalog`, and its privileges".into(),
            _ if message.is_empty() => String::new(),
            _ => format!(
                ": {}",
                &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
            ),
        };
        Failure {
            why: printable(&format!(
                "asked to {what}, the catalog at {url} answers {status}{detail}"
            )),
            is_refusal: !response.is_passing(),
        }
    }

    fn routes(&mut self) -> Outcome<Routes> {
        #[derive(Deserialize)]
        struct Config {
            defaults: HashMap<String, String>,
            overrides: HashMap<String, String>,
        }

        if let Some(routes) = &self.routes {
            return Ok(routes.clone());
        }
        let query = self
            .settings
            .warehouse
            .as_ref()
            .map(|it| format!("?warehouse={}", encoded(it)));
        let base = format!("{}/v1", self.settings.url);
        let response = self
            .get(&format!("{base}/config{}", query.unwrap_or_default()))
            .map_err(at_start)?;
        let config = serde_json::from_slice::<Config>(&response.body)
            .ok()
            .filter(|_| response.status == 200);
        let Some(Config {
            mut defaults,
            overrides,
        }) = config
        else {
            let mut failure = self.failure("give its configuration", &response);
            if matches!(response.status, 200 | 400 | 404) {
                failure.why += ". Check `catalog.url` and `catalog.warehouse`";
            }
            return Err(at_start(failure));
        };
        defaults.extend(overrides);
        let prefix = defaults
            .get("prefix")
            .map(|it| format!("/{}", it.trim_matches('/').replace('|', "%7C")));
        let separator = defaults
            .get("namespace-separator")
            .map_or("%1F", String::as_str);
        let separator = percent_decode_str(separator).decode_utf8_lossy();
        let namespaces = format!(
            "{base}{}/namespaces",
            prefix.filter(|it| it != "/").unwrap_or_default()
        );
        let tables = format!(
            "{namespaces}/{}/tables",
            encoded(&self.table.namespace.join(&separator))
        );
        let routes = Routes {
            table: format!("{tables}/{}", encoded(&self.table.name)),
            tables,
            namespaces,
            properties: defaults,
        };
        Ok(routes)
    }

    /// `None` if there is no such table.
    pub fn load(&mut self) -> Outcome<Option<Table>> {
        let routes = self.routes()?;
        let classify = if self.routes.is_some() {
            waited_out
        } else {
            at_start
        };
        let response = self.get(&routes.table).map_err(classify)?;
        let table = match response.status {
            200 => Some(Table::parse(
                &response.body,
                &routes.properties,
                &self.table,
            )?),
            // A gateway's 404 says nothing of the table.
            404 if !response.error("type").is_empty() => None,
            _ => {
                return Err(classify(
                    self.failure(&format!("load {}", self.table), &response),
                ));
            }
        };
        if response.body.len() > LARGE_METADATA_BYTES {
            self.size_warning.call_once(|| {
                tracing::warn!(
                    "the metadata of table {} has {} MiB, and each commit loads it. Lower its \
                     `history.expire.max-snapshot-age-ms`, or commit less often",
                    self.table,
                    response.body.len() >> 20
                );
            });
        }
        self.routes = Some(routes);
        Ok(table)
    }

    /// Creates the table without columns, unless it exists by now.
    pub fn create(&mut self) -> Outcome {
        let routes = self.routes()?;
        let table = json!({
            "name": self.table.name,
            "schema": {"type": "struct", "schema-id": 0, "fields": []},
            "properties": {"format-version": "2", "write.metadata.delete-after-commit.enabled": "true"},
        });
        let mut response = self
            .send(&routes.tables, Some(&table))
            .map_err(waited_out)?;
        if response.status == 404 {
            for depth in 1..=self.table.namespace.len() {
                let namespace =
                    json!({"namespace": self.table.namespace[..depth], "properties": {}});
                // Whether that has worked shows in the table's answer.
                self.send(&routes.namespaces, Some(&namespace))
                    .map_err(waited_out)?;
            }
            response = self
                .send(&routes.tables, Some(&table))
                .map_err(waited_out)?;
        }
        if matches!(response.status, 200 | 409) {
            return Ok(());
        }
        let mut failure = self.failure(&format!("create {}", self.table), &response);
        if failure.is_refusal {
            failure.why += ". You can also create the table yourself";
        }
        Err(at_start(failure))
    }

    /// Sends it once. After `OutcomeUnknown` it may still take effect.
    pub fn commit(
        &mut self,
        requirements: &[TableRequirement],
        updates: &[TableUpdate],
    ) -> Outcome<SwapOutcome> {
        let routes = self.routes()?;
        let request = json!({
            "identifier": {"namespace": self.table.namespace, "name": self.table.name},
            "requirements": requirements,
            "updates": updates,
        });
        let failure = match self.send(&routes.table, Some(&request)) {
            Ok(response) if (200..300).contains(&response.status) => return Ok(SwapOutcome::Done),
            // What has become of the table shows when it is loaded again.
            Ok(response) if matches!(response.status, 404 | 409) => {
                return Ok(SwapOutcome::Conflict);
            }
            Ok(response) => self.failure(&format!("commit to {}", self.table), &response),
            Err(failure) => failure,
        };
        Err(if failure.is_refusal {
            ConnectorError::Retry(failure.why)
        } else {
            ConnectorError::OutcomeUnknown(failure.why)
        })
    }
}

fn waited_out(failure: Failure) -> ConnectorError {
    ConnectorError::Retry(failure.why)
}

fn at_start(failure: Failure) -> ConnectorError {
    if failure.is_refusal {
        FatalError::failed(failure.why).of_login().into()
    } else {
        waited_out(failure)
    }
}
