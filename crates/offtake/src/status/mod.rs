//! `--listen`: metrics, a health check and a page. Nothing here can change a pipeline.

mod board;
mod http;
mod metrics;

use std::net::{SocketAddr, TcpListener};

pub use board::Board;
use http::{Request, Response};
use offtake_runtime::FatalError;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("page.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
];

/// A bare port is on loopback.
pub fn address(text: &str) -> Result<String, &'static str> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    let port: u16 = port.parse().map_err(|_| "write it like `9464`, or `0.0.0.0:9464` to let other hosts in")?;
    Ok(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host }))
}

/// Serves until the process ends.
pub fn serve(address: &str, board: Board) -> Result<(), FatalError> {
    let bound = TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (local, listener) = bound.map_err(|error| {
        FatalError::failed(format!("cannot listen on {address}: {error}. Choose another `--listen`"))
    })?;
    tracing::info!("the status page is at http://{local}/");
    if !local.ip().is_loopback() {
        tracing::warn!("the status page has no login, and shows the start of bad records to whoever can reach {local}");
    }
    http::serve(listener, move |request| respond(request, &board, local));
    Ok(())
}

/// A site elsewhere can point a name of its own at loopback, and so have a browser read from here.
fn is_local_name(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
}

fn respond(request: &Request<'_>, board: &Board, local: SocketAddr) -> Response {
    match request.path {
        "/metrics" => Response::ok("text/plain; version=0.0.4; charset=utf-8", metrics::render(&board.reports())),
        "/healthz" | "/status.json" if local.ip().is_loopback() && !request.host.is_none_or(is_local_name) => {
            Response::text("403 Forbidden", "Ask for `localhost` or for an IP address in the Host header.")
        }
        "/healthz" => {
            let reports = board.reports();
            let line = |report: &board::Report| Some(format!("{}: {}", report.plan.name, report.problem.as_ref()?));
            match reports.iter().filter_map(line).collect::<Vec<_>>().join("\n") {
                problems if problems.is_empty() => Response::text("200 OK", "ok"),
                problems => Response::text("503 Service Unavailable", &problems),
            }
        }
        "/status.json" => {
            let status = serde_json::json!({
                "version": env!("CARGO_PKG_VERSION"),
                "memory_bytes": metrics::resident_bytes(),
                "pipelines": board.reports(),
            });
            Response::ok("application/json", status.to_string())
        }
        path => match ASSETS.iter().find(|(known, ..)| *known == path) {
            Some((_, kind, body)) => Response::ok(kind, (*body).to_owned()),
            None => Response::text("404 Not Found", "There are /, /metrics, /healthz and /status.json."),
        },
    }
}
