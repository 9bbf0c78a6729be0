//! A proxy for PostgreSQL, without TLS, that fails at a chosen moment of a transaction that carries
//! rows.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::silence::Firewall;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The server never gets the COMMIT.
    BeforeCommit,
    /// The server commits, and the client never hears of it.
    AfterCommit,
    /// The client is cut off first, and the server gets the COMMIT a second later.
    LateCommit,
    /// The client's data stops in the middle of a COPY, and the connection stays open.
    StallInCopy,
}

pub struct Proxy {
    pub port: u16,
    armed: Arc<Mutex<Option<Cut>>>,
    firewall: Firewall,
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            armed: Arc::default(),
            firewall: Firewall::default(),
        };
        let (armed, firewall) = (proxy.armed.clone(), proxy.firewall.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (armed, firewall) = (armed.clone(), firewall.clone());
                thread::spawn(move || {
                    relay(
                        client,
                        TcpStream::connect(("127.0.0.1", server_port))?,
                        &armed,
                        &firewall,
                    )
                });
            }
        });
        proxy
    }

    /// For one time.
    pub fn arm(&self, cut: Cut) {
        *self.armed.lock().unwrap() = Some(cut);
    }

    /// The present connections stay open and carry nothing more. New ones work.
    pub fn fall_silent(&self) {
        self.firewall.forget_connections();
    }

    pub fn has_fired(&self) -> bool {
        self.armed.lock().unwrap().is_none()
    }
}

fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    armed: &Mutex<Option<Cut>>,
    firewall: &Firewall,
) -> std::io::Result<()> {
    [&client, &server]
        .iter()
        .try_for_each(|socket| socket.set_nodelay(true))?;
    let (mut from_server, mut to_client) = (firewall.guard(&server)?, client.try_clone()?);
    let mut from_client = firewall.guard(&client)?;
    thread::spawn(move || {
        let _ = std::io::copy(&mut from_server, &mut to_client);
        to_client.shutdown(Shutdown::Both)
    });
    let (mut buffer, mut has_rows) = (vec![0; 1 << 16], false);
    while let Ok(length @ 1..) = from_client.read(&mut buffer) {
        let bytes = &buffer[..length];
        let (starts_copy, commits) = (holds(bytes, b"PGCOPY\n"), bytes.ends_with(b"COMMIT\0"));
        let cut = armed.lock().unwrap().take_if(|cut| {
            if *cut == Cut::StallInCopy {
                starts_copy
            } else {
                commits && has_rows
            }
        });
        has_rows = (has_rows || starts_copy) && !commits;
        match cut {
            None => server.write_all(bytes)?,
            Some(Cut::StallInCopy) => {
                return std::io::copy(&mut client, &mut std::io::sink()).map(drop);
            }
            Some(Cut::BeforeCommit) => break,
            Some(cut) => {
                client.shutdown(Shutdown::Both)?;
                thread::sleep(Duration::from_secs((cut == Cut::LateCommit).into()));
                server.write_all(bytes)?;
                thread::sleep(Duration::from_millis(200));
                break;
            }
        }
    }
    server.shutdown(Shutdown::Both)
}
