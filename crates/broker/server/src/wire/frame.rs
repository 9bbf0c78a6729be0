//! Reading requests from a socket within limits on size, memory and time.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::ServeError;
use crate::settings::BrokerSettings;

/// A request's buffer grows by this much as its bytes arrive, whatever size it announced.
/// The first step is not charged to the shared budget, so ordinary requests never wait on it.
const STEP_BYTES: usize = 2 << 20;

pub(crate) struct FrameLimits {
    max_bytes: usize,
    budget_left: AtomicUsize,
    /// How long a request may take to arrive, or a response may stall.
    pub(super) timeout: Duration,
    idle: Duration,
}

impl FrameLimits {
    pub fn new(settings: &BrokerSettings) -> Self {
        Self {
            max_bytes: settings.get("socket.request.max.bytes"),
            budget_left: AtomicUsize::new(settings.get::<u64>("queued.max.request.bytes") as usize),
            timeout: settings.duration("request.timeout.ms"),
            idle: settings.duration("connections.max.idle.ms"),
        }
    }
}

/// Splits a stream into requests.
pub(crate) struct FrameReader<'a> {
    stream: BufReader<&'a TcpStream>,
    limits: &'a FrameLimits,
    /// What the last request took from the budget.
    charged: usize,
}

pub(super) fn is_retryable(error: &std::io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
    )
}

impl<'a> FrameReader<'a> {
    pub fn new(stream: &'a TcpStream, limits: &'a FrameLimits) -> Result<Self, ServeError> {
        stream.set_read_timeout(Some(limits.timeout.min(limits.idle)))?;
        Ok(Self {
            stream: BufReader::new(stream),
            limits,
            charged: 0,
        })
    }

    /// The next request. `None` if the client has left or has been idle too long.
    pub fn next(&mut self) -> Result<Option<Bytes>, ServeError> {
        self.refund();
        let idle_since = Instant::now();
        loop {
            match self.stream.fill_buf() {
                Ok([]) => return Ok(None),
                Ok(_) => break,
                Err(error) if !is_retryable(&error) => return Err(error.into()),
                Err(_) if idle_since.elapsed() >= self.limits.idle => return Ok(None),
                Err(_) => {}
            }
        }
        let started = Instant::now();
        let mut prefix = [0; 4];
        self.fill(&mut prefix, started)?;
        let size = i32::from_be_bytes(prefix);
        let limit = self.limits.max_bytes;
        let size = usize::try_from(size)
            .ok()
            .filter(|size| *size <= limit)
            .ok_or(ServeError::Size { size, limit })?;
        let mut frame = vec![0; size.min(STEP_BYTES)];
        self.fill(&mut frame, started)?;
        while frame.len() < size {
            let filled = frame.len();
            let step = (size - frame.len()).min(STEP_BYTES);
            let take = |left: usize| left.checked_sub(step);
            let charge =
                self.limits
                    .budget_left
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
            charge.map_err(|_| ServeError::OverBudget)?;
            self.charged += step;
            frame.resize(filled + step, 0);
            self.fill(&mut frame[filled..], started)?;
        }
        Ok(Some(frame.into()))
    }

    fn fill(&mut self, mut buffer: &mut [u8], started: Instant) -> Result<(), ServeError> {
        while !buffer.is_empty() {
            if started.elapsed() >= self.limits.timeout {
                return Err(ServeError::RequestTimeout);
            }
            match self.stream.read(buffer) {
                Ok(0) => return Err(ServeError::Io(ErrorKind::UnexpectedEof.into())),
                Ok(count) => buffer = &mut buffer[count..],
                Err(error) if is_retryable(&error) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn refund(&mut self) {
        self.limits
            .budget_left
            .fetch_add(std::mem::take(&mut self.charged), Ordering::Relaxed);
    }
}

impl Drop for FrameReader<'_> {
    fn drop(&mut self) {
        self.refund();
    }
}
