//! A proxy for S3 and for a catalog, whose requests a test can watch, change, lose or answer itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, RwLock};
use std::thread;

use crate::Loss;

/// A request or a response.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// Such as `PUT /lake/a?uploads` or `200`.
    pub line: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn answer(status: u16, body: &str) -> Option<Self> {
        Some(Self {
            line: status.to_string(),
            headers: Vec::new(),
            body: body.into(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// A commit of either sink that moves positions, as opposed to one that claims or tidies up.
    pub fn is_commit(&self) -> bool {
        let has = |part: &str| self.text().contains(part);
        match self.line.split(' ').next() {
            Some("PUT") => self.line.contains("checkpoint.json") && has("\"parts\":["),
            Some("POST") => self.line.contains("/tables/") && has("added-data-files"),
            _ => false,
        }
    }

    /// The first line and the headers.
    fn read_head(from: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = from
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
        let header = |line: String| {
            line.split_once(':')
                .map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        Ok(Self {
            line,
            headers: lines.filter_map(header).collect(),
            body: Vec::new(),
        })
    }

    fn write(&self, first_line: &str, length: &str, to: &mut TcpStream) -> io::Result<()> {
        let mut head = format!("{first_line}\r\nconnection: close\r\n");
        for (name, value) in &self.headers {
            if !["connection", "content-length"].contains(&name.as_str()) {
                head += &format!("{name}: {value}\r\n");
            }
        }
        to.set_nodelay(true)?;
        to.write_all(format!("{head}content-length: {length}\r\n\r\n").as_bytes())?;
        to.write_all(&self.body)
    }
}

/// Where a proxy sends its requests.
#[derive(Clone, Copy)]
pub struct Upstream(u16);

impl Upstream {
    fn begin(self, request: &Message) -> Option<TcpStream> {
        let mut server = TcpStream::connect(("127.0.0.1", self.0)).ok()?;
        // In HTTP/1.0 no answer comes in chunks.
        let first_line = format!("{} HTTP/1.0", request.line);
        request
            .write(&first_line, &request.body.len().to_string(), &mut server)
            .ok()?;
        Some(server)
    }

    /// As a client that dies while the server is at work.
    pub fn hang_up(self, request: &Message, after: std::time::Duration) -> Option<Message> {
        let _connection = self.begin(request);
        std::thread::sleep(after);
        None
    }

    /// `None` if the server does not answer.
    pub fn send(self, request: &Message) -> Option<Message> {
        let mut server = BufReader::new(self.begin(request)?);
        let mut response = Message::read_head(&mut server).ok()?;
        response.line = response.line.split(' ').nth(1)?.to_owned();
        // A server that has not read the whole request ends its answer with a reset.
        let ended = server.read_to_end(&mut response.body);
        let length = response.body.len().to_string();
        (ended.is_ok() || response.header("content-length") == Some(&length)).then_some(response)
    }

    pub fn lose(self, request: &Message, loss: Loss) -> Option<Message> {
        if loss == Loss::Answer {
            self.send(request);
        }
        None
    }
}

/// Returns the answer, or `None` to hang up.
type Handler = dyn Fn(Message, Upstream) -> Option<Message> + Send + Sync;

#[derive(Clone)]
pub struct HttpProxy {
    pub url: String,
    handler: Arc<RwLock<Arc<Handler>>>,
}

impl HttpProxy {
    /// It passes everything on until it gets another handler.
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            handler: Arc::new(RwLock::new(Arc::new(|request, server: Upstream| {
                server.send(&request)
            }))),
        };
        let own = proxy.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let own = own.clone();
                thread::spawn(move || own.serve(client, Upstream(port)));
            }
        });
        proxy
    }

    /// A server of the test's own, with nothing behind it.
    pub fn mock(answer: impl Fn(Message) -> Option<Message> + Send + Sync + 'static) -> Self {
        let mock = Self::to(0);
        mock.handle(move |request, _| answer(request));
        mock
    }

    pub fn handle(
        &self,
        handler: impl Fn(Message, Upstream) -> Option<Message> + Send + Sync + 'static,
    ) {
        *self.handler.write().unwrap() = Arc::new(handler);
    }

    pub fn mend(&self) {
        self.handle(|request, server| server.send(&request));
    }

    fn serve(&self, mut client: TcpStream, server: Upstream) -> io::Result<()> {
        let mut reader = BufReader::new(&client);
        let mut request = Message::read_head(&mut reader)?;
        request.line.truncate(request.line.rfind(' ').unwrap_or(0));
        let length = request
            .header("content-length")
            .and_then(|it| it.parse().ok());
        request.body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut request.body)?;
        let is_head = request.line.starts_with("HEAD");
        let handler = self.handler.read().unwrap().clone();
        let Some(response) = handler(request, server) else {
            return Ok(());
        };
        let stated = response
            .header("content-length")
            .filter(|_| is_head)
            .map(str::to_owned);
        let length = stated.unwrap_or_else(|| response.body.len().to_string());
        response.write(
            &format!("HTTP/1.1 {} Status", response.line),
            &length,
            &mut client,
        )
    }
}
