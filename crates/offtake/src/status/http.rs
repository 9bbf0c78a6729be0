//! As much HTTP/1.1 as scrapers and browsers need: one GET or HEAD to a connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 100;
/// For the whole request, and again for the whole response.
const DEADLINE: Duration = Duration::from_secs(5);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(20);
/// Whatever a record holds, the page can run and fetch only what the binary serves.
const FIXED_HEADERS: &str = "Connection: close\r\nCache-Control: no-store\r\nAllow: GET, \
                             HEAD\r\nX-Content-Type-Options: nosniff\r\nContent-Security-Policy: \
                             default-src 'none'; script-src 'self'; style-src 'self'; connect-src \
                             'self'; img-src data:; frame-ancestors 'none'\r\n";

pub struct HttpRequest<'a> {
    /// Without its query.
    pub path: &'a str,
    query: &'a str,
    pub host: Option<&'a str>,
}

impl HttpRequest<'_> {
    /// Each value that the query gives for `name`, decoded.
    pub fn parameters(&self, name: &str) -> Vec<String> {
        let decode = |value: &str| {
            let value = value.replace('+', " ");
            percent_decode_str(&value).decode_utf8_lossy().into_owned()
        };
        let pairs = self.query.split('&');
        pairs
            .filter_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
            .map(decode)
            .collect()
    }
}

pub struct HttpResponse {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

impl HttpResponse {
    pub fn ok(content_type: &'static str, body: String) -> Self {
        Self {
            status: "200 OK",
            content_type,
            body,
        }
    }

    pub fn text(status: &'static str, line: &str) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{line}\n"),
        }
    }

    fn into_bytes(self, has_body: bool) -> Vec<u8> {
        let Self {
            status,
            content_type,
            body,
        } = self;
        let length = body.len();
        let body = if has_body { body.as_str() } else { "" };
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: \
             {length}\r\n{FIXED_HEADERS}\r\n{body}"
        )
        .into()
    }
}

/// Returns at once.
pub fn serve(
    listener: TcpListener,
    respond: impl Fn(&HttpRequest<'_>) -> HttpResponse + Send + Sync + 'static,
) {
    let respond = Arc::new(respond);
    std::thread::spawn(move || {
        loop {
            // Each connection holds one reference. Those past the limit wait to be accepted.
            if Arc::strong_count(&respond) > MAX_CONNECTIONS {
                std::thread::sleep(ACCEPT_BACKOFF);
                continue;
            }
            let Ok((stream, _)) = listener.accept() else {
                std::thread::sleep(ACCEPT_BACKOFF);
                continue;
            };
            let respond = respond.clone();
            let _ = std::thread::Builder::new().spawn(move || handle_connection(stream, &*respond));
        }
    });
}

fn time_left(since: Instant) -> io::Result<Duration> {
    DEADLINE
        .checked_sub(since.elapsed())
        .ok_or(io::ErrorKind::TimedOut.into())
}

fn handle_connection(
    mut stream: TcpStream,
    respond: &dyn Fn(&HttpRequest<'_>) -> HttpResponse,
) -> io::Result<()> {
    let began = Instant::now();
    let mut received = Vec::new();
    loop {
        let mut piece = [0; 4096];
        stream.set_read_timeout(Some(time_left(began)?))?;
        let length = stream.read(&mut piece)?;
        if length == 0 {
            return Ok(());
        }
        received.extend_from_slice(&piece[..length]);
        if let Some(response) = answer(&received, respond) {
            return send(&mut stream, &response);
        }
    }
}

/// Unlike `write_all`, it has one deadline for all of its writes.
fn send(stream: &mut TcpStream, mut unsent: &[u8]) -> io::Result<()> {
    let began = Instant::now();
    while !unsent.is_empty() {
        stream.set_write_timeout(Some(time_left(began)?))?;
        unsent = &unsent[stream.write(unsent)?..];
    }
    Ok(())
}

/// `None` while the request is not whole.
fn answer(received: &[u8], respond: &dyn Fn(&HttpRequest<'_>) -> HttpResponse) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let response = match request.parse(received) {
        Ok(httparse::Status::Partial) if received.len() <= MAX_REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => HttpResponse::text(
            "431 Request Header Fields Too Large",
            "The limits are 32 KiB and 100 headers.",
        ),
        Err(_) => HttpResponse::text("400 Bad Request", "This port speaks plain HTTP/1.1."),
        Ok(_) if !matches!(request.method, Some("GET" | "HEAD")) => {
            HttpResponse::text("405 Method Not Allowed", "Everything here is read-only.")
        }
        Ok(_) => {
            let host = request
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case("host"));
            let target = request.path.unwrap_or_default();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            respond(&HttpRequest {
                path,
                query,
                host: host.map(|header| str::from_utf8(header.value).unwrap_or_default()),
            })
        }
    };
    Some(response.into_bytes(request.method != Some("HEAD")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status_of(received: &[u8]) -> Option<String> {
        let echo = |request: &HttpRequest<'_>| HttpResponse::text("200 OK", request.path);
        answer(received, &echo)
            .map(|response| String::from_utf8(response).unwrap()[9..12].to_owned())
    }

    #[test]
    fn a_request_is_answered_once_whole_and_no_damaged_one_panics() {
        let request = b"GET /metrics?a=b HTTP/1.1\r\nHost: localhost\r\n\r\n";
        assert_eq!(status_of(request).unwrap(), "200");
        assert!((0..request.len()).all(|length| status_of(&request[..length]).is_none()));
        assert_eq!(
            status_of(&[b"GET /".as_slice(), &[b'a'; MAX_REQUEST_BYTES]].concat()).unwrap(),
            "431"
        );
        let mut random = fastrand::Rng::with_seed(80);
        for _ in 0..20_000 {
            let mut damaged = *request;
            damaged[random.usize(..request.len())] = random.u8(..);
            assert!(
                status_of(&damaged)
                    .is_none_or(|status| ["200", "400", "405"].contains(&status.as_str()))
            );
        }
    }
}
