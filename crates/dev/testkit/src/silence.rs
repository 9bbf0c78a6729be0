//! What a firewall does that has forgotten its connections: they stay open and carry nothing, and
//! new ones work.

use std::io::{self, Read};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone, Default)]
pub(crate) struct Firewall(Arc<AtomicU32>);

/// The reading end of a connection through it.
pub(crate) struct Guarded {
    socket: TcpStream,
    firewall: Firewall,
    made_in: u32,
}

impl Firewall {
    pub fn forget_connections(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }

    pub fn guard(&self, socket: &TcpStream) -> io::Result<Guarded> {
        Ok(Guarded {
            socket: socket.try_clone()?,
            firewall: self.clone(),
            made_in: self.0.load(Ordering::SeqCst),
        })
    }
}

impl Read for Guarded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.socket.read(buffer);
        // Not even the end of the connection gets through.
        while self.firewall.0.load(Ordering::SeqCst) != self.made_in {
            std::thread::park();
        }
        read
    }
}
