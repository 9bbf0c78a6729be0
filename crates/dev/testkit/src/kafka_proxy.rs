//! A proxy in front of one Kafka broker, which cuts connections at chosen requests.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::free_port;
use crate::silence::Firewall;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// The broker never gets the request.
    Request,
    /// The broker acts on it, and the client never hears of that.
    Answer,
}

/// Reads what a client sends next, and says whether to lose it.
type Judge = dyn Fn(&mut dyn Read) -> io::Result<(Vec<u8>, Option<Loss>)> + Send + Sync;

pub struct KafkaProxy {
    pub address: String,
    /// The broker's own end of the way through the proxy.
    pub behind: String,
    /// Lines for `server.properties`, with which the broker advertises the proxy to those who come
    /// through it.
    pub settings: String,
    firewall: Firewall,
}

impl KafkaProxy {
    /// `judge` is given the API key of each request.
    pub fn start(judge: impl Fn(i16) -> Option<Loss> + Send + Sync + 'static) -> Self {
        Self::editing(move |api, _| judge(api))
    }

    /// `judge` may also change the bytes of the request.
    pub fn editing(judge: impl Fn(i16, &mut [u8]) -> Option<Loss> + Send + Sync + 'static) -> Self {
        Self::with_judge(Arc::new(move |client| {
            let mut length = [0; 4];
            client.read_exact(&mut length)?;
            let mut request = [&length[..], &vec![0; u32::from_be_bytes(length) as usize]].concat();
            client.read_exact(&mut request[4..])?;
            let loss = judge(i16::from_be_bytes([request[4], request[5]]), &mut request);
            Ok((request, loss))
        }))
    }

    /// It cannot tell requests apart, so `judge` is asked whenever the client has sent something.
    /// The broker needs other settings than [`Self::settings`].
    pub fn for_tls(judge: impl Fn() -> Option<Loss> + Send + Sync + 'static) -> Self {
        Self::with_judge(Arc::new(move |client| {
            let mut buffer = [0; 1 << 14];
            match client.read(&mut buffer)? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                length => Ok((buffer[..length].to_vec(), judge())),
            }
        }))
    }

    fn with_judge(judge: Arc<Judge>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, behind) = (
            listener.local_addr().unwrap().to_string(),
            format!("127.0.0.1:{}", free_port()),
        );
        let settings = format!(
            "listeners=PLAINTEXT://$BROKERS,CONTROLLER://$CONTROLLER,LOSSY://{behind}\n\
             advertised.listeners=PLAINTEXT://$BROKERS,LOSSY://{address}\n\
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOSSY:PLAINTEXT"
        );
        let firewall = Firewall::default();
        let proxy = Self {
            address,
            behind: behind.clone(),
            settings,
            firewall: firewall.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (judge, behind, firewall) = (judge.clone(), behind.clone(), firewall.clone());
                thread::spawn(move || {
                    relay(
                        client,
                        TcpStream::connect(behind)?,
                        judge.as_ref(),
                        &firewall,
                    )
                });
            }
        });
        proxy
    }

    /// The present connections stay open and carry nothing more. New ones work.
    pub fn fall_silent(&self) {
        self.firewall.forget_connections();
    }
}

fn relay(
    client: TcpStream,
    mut server: TcpStream,
    judge: &Judge,
    firewall: &Firewall,
) -> io::Result<()> {
    [&client, &server]
        .iter()
        .try_for_each(|socket| socket.set_nodelay(true))?;
    let (mut from_server, mut to_client) = (firewall.guard(&server)?, client.try_clone()?);
    let mut from_client = firewall.guard(&client)?;
    thread::spawn(move || {
        let _ = io::copy(&mut from_server, &mut to_client);
        to_client.shutdown(Shutdown::Both)
    });
    while let Ok((request, loss)) = judge(&mut from_client) {
        if let Some(loss) = loss {
            client.shutdown(Shutdown::Both)?;
            server.write_all(if loss == Loss::Answer { &request } else { &[] })?;
            thread::sleep(Duration::from_millis(100));
            break;
        }
        server.write_all(&request)?;
    }
    server.shutdown(Shutdown::Both)
}
