//! `--listen`: metrics, a health check and a page. Nothing here can change a pipeline.

mod board;
mod http;
mod metrics;

use std::net::{SocketAddr, TcpListener};

pub use board::StatusBoard;
use http::{HttpRequest, HttpResponse};
use offtake_core::text::excerpt;
use offtake_runtime::FatalError;

/// A bare port is on loopback.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    let port: u16 = port
        .parse()
        .map_err(|_| "write it like `9464`, or `0.0.0.0:9464` to let other hosts in")?;
    Ok(format!(
        "{}:{port}",
        if host.is_empty() { "127.0.0.1" } else { host }
    ))
}

/// Serves the board, which it returns, until the process ends.
pub fn serve(address: &str, board: StatusBoard) -> Result<StatusBoard, FatalError> {
    let bound =
        TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (local, listener) = bound.map_err(|error| {
        FatalError::failed(format!(
            "cannot listen on {address}: {error}. Choose another `--listen`"
        ))
    })?;
    tracing::info!("the status page is at http://{local}/");
    if !local.ip().is_loopback() {
        tracing::warn!(
            "the status page has no login, and shows the start of bad records to whoever can \
             reach {local}"
        );
    }
    let served = board.clone();
    http::serve(listener, move |request| respond(request, &served, local));
    Ok(board)
}

/// A site elsewhere can point a name of its own at loopback, and so have a browser read from here.
fn is_local_name(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        // The colons of an IPv6 address are within brackets.
        Some((name, _port)) if !host.ends_with(']') => name,
        _ => host,
    };
    name.eq_ignore_ascii_case("localhost")
        || name
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok()
}

fn respond(request: &HttpRequest<'_>, board: &StatusBoard, local: SocketAddr) -> HttpResponse {
    match request.path {
        "/metrics" => HttpResponse::ok(
            "text/plain; version=0.0.4; charset=utf-8",
            metrics::render(&board.reports(|_| true)),
        ),
        "/livez" if board.is_supervised() => HttpResponse::text("200 OK", "ok"),
        "/livez" => HttpResponse::text(
            "503 Service Unavailable",
            "The thread that supervises the pipelines hangs, as on a log that nobody reads.",
        ),
        "/healthz" | "/status.json"
            if local.ip().is_loopback() && !request.host.is_none_or(is_local_name) =>
        {
            HttpResponse::text(
                "403 Forbidden",
                "Ask for `localhost` or for an IP address in the Host header.",
            )
        }
        "/healthz" => health_check(board, &request.parameters("pipeline")),
        "/status.json" => {
            let detailed = request.parameters("details");
            let status = board.for_page(|name| is_chosen(&detailed, name));
            match serde_json::to_string(&status) {
                Ok(json) => HttpResponse::ok("application/json", json),
                Err(error) => HttpResponse::text("500 Internal Server Error", &error.to_string()),
            }
        }
        "/" => HttpResponse::ok(
            "text/html; charset=utf-8",
            include_str!("page.html").to_owned(),
        ),
        "/page.css" => HttpResponse::ok(
            "text/css; charset=utf-8",
            include_str!("page.css").to_owned(),
        ),
        "/page.js" => HttpResponse::ok(
            "text/javascript; charset=utf-8",
            include_str!("page.js").to_owned(),
        ),
        _ => HttpResponse::text(
            "404 Not Found",
            "There are /, /metrics, /healthz, /livez and /status.json.",
        ),
    }
}

/// A request that names no pipeline is about all.
fn is_chosen(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|chosen| chosen == name)
}

fn health_check(board: &StatusBoard, names: &[String]) -> HttpResponse {
    if let Some(unknown) = names.iter().find(|name| !board.is_listed(name)) {
        let line = format!("There is no pipeline `{}`.", excerpt(unknown.as_bytes()));
        return HttpResponse::text("404 Not Found", &line);
    }
    // It may be waiting for one that a reload has removed.
    let is_held_up = names.iter().any(|name| !board.has_started(name));
    let problems: Vec<_> = board
        .reports(|name| is_chosen(names, name) || (is_held_up && !board.is_listed(name)))
        .into_iter()
        .filter_map(|report| Some(format!("{}: {}", report.plan.name, report.problem?)))
        .collect();
    if problems.is_empty() {
        HttpResponse::text("200 OK", "ok")
    } else {
        HttpResponse::text("503 Service Unavailable", &problems.join("\n"))
    }
}
