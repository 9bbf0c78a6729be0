//! The responses that wait to be read. Pollers fetch only while there is room here.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::ReadError;
use crate::protocol::AbortedTransaction;

/// One partition's share of a response.
#[derive(Debug)]
pub(super) struct Part {
    pub slot: usize,
    /// Whole ones. Their checksums have not been checked.
    pub batches: Bytes,
    pub aborted: Vec<AbortedTransaction>,
}

/// A response's parts, or why none will follow for a partition.
pub(super) type Delivery = Result<Vec<Part>, ReadError>;

pub(super) struct Inbox {
    pub max_bytes: usize,
    queue: Mutex<Queue>,
    arrived: Condvar,
    /// Of the responses that wait, and of the one that is being read.
    held_bytes: watch::Sender<usize>,
}

#[derive(Default)]
struct Queue {
    /// Each with the memory that it holds.
    waiting: VecDeque<(Delivery, usize)>,
    taken_bytes: usize,
}

impl Inbox {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            queue: Mutex::default(),
            arrived: Condvar::new(),
            held_bytes: watch::Sender::new(0),
        }
    }

    /// Returns once `bytes` more would fit, or nothing is held.
    pub async fn room_for(&self, bytes: usize) {
        let mut held = self.held_bytes.subscribe();
        let fits = |&held: &usize| held == 0 || held + bytes <= self.max_bytes;
        let _ = held.wait_for(fits).await;
    }

    pub fn put(&self, delivery: Delivery, bytes: usize) {
        self.held_bytes.send_modify(|held| *held += bytes);
        self.queue.lock().waiting.push_back((delivery, bytes));
        self.arrived.notify_one();
    }

    /// It counts as held until [`Self::release_taken`].
    pub fn next(&self, wait: Duration) -> Option<Delivery> {
        let mut queue = self.queue.lock();
        self.arrived
            .wait_while_for(&mut queue, |queue| queue.waiting.is_empty(), wait);
        let (delivery, bytes) = queue.waiting.pop_front()?;
        queue.taken_bytes += bytes;
        Some(delivery)
    }

    pub fn release_taken(&self) {
        let bytes = std::mem::take(&mut self.queue.lock().taken_bytes);
        self.held_bytes.send_modify(|held| *held -= bytes);
    }
}
