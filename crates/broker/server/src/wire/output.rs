//! Getting responses onto a socket whose reader may have stopped.

use std::io::{self, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::net::{SendFlags, send};

use super::frame::is_retryable;
use super::{FrameLimits, ServeError};

/// The socket's own timeout starts afresh with each write that moves a byte, however long ago that
/// byte moved. So it is kept short, and the stall is timed here.
const SOCKET_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) struct ResponseStream<'a> {
    stream: &'a TcpStream,
    max_stall: Duration,
}

impl<'a> ResponseStream<'a> {
    pub fn new(stream: &'a TcpStream, limits: &FrameLimits) -> io::Result<Self> {
        stream.set_write_timeout(Some(SOCKET_TIMEOUT.min(limits.timeout)))?;
        Ok(Self {
            stream,
            max_stall: limits.timeout,
        })
    }

    /// Never waits. Returns how many bytes the socket has taken.
    pub fn send_what_fits(self, bytes: &[u8]) -> Result<usize, ServeError> {
        match send(self.stream, bytes, SendFlags::DONTWAIT).map_err(io::Error::from) {
            Err(error) if is_retryable(&error) => Ok(0),
            sent => Ok(sent?),
        }
    }

    pub fn send(mut self, mut bytes: &[u8]) -> Result<(), ServeError> {
        let mut moved = Instant::now();
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(count) => {
                    bytes = &bytes[count..];
                    moved = Instant::now();
                }
                Err(error) if !is_retryable(&error) => return Err(error.into()),
                Err(_) if moved.elapsed() >= self.max_stall => {
                    return Err(ServeError::ResponseTimeout);
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}

/// Corrects the size that a response starts with, given how many more bytes will be sent within it.
pub(crate) fn set_size(frame: &mut [u8], more_bytes: usize) -> Result<(), ServeError> {
    let size = i32::try_from(frame.len() - 4 + more_bytes)
        .map_err(|error| ServeError::Encoding(error.to_string()))?;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    Ok(())
}
