//! Copies positions to a group's offsets, for tools that watch lag.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use offtake_core::{OffsetRange, Positions, seed};
use offtake_engine::Mirror;

use crate::GroupOffsets;
use crate::ffi::{Code, Error};

const MIRROR_EVERY: Duration = Duration::from_secs(1);
const MIRROR_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends from a thread of its own, so that a coordinator that is away never holds commits up.
struct OffsetMirror {
    offsets: GroupOffsets,
    unsent: Positions,
    sending: Option<JoinHandle<Result<(), (Positions, Error)>>>,
    sent_at: Instant,
    has_warned: bool,
}

impl GroupOffsets {
    pub fn into_mirror(self) -> Box<dyn Mirror> {
        Box::new(OffsetMirror {
            offsets: self,
            unsent: Positions::new(),
            sending: None,
            sent_at: Instant::now(),
            has_warned: false,
        })
    }
}

impl OffsetMirror {
    fn await_send(&mut self) {
        let Some(sending) = self.sending.take() else {
            return;
        };
        if let Ok(Err((failed, error))) = sending.join() {
            seed(&mut self.unsent, &failed);
            let is_rebalancing = matches!(
                error.code,
                Code::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS
                    | Code::RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION
            );
            if !is_rebalancing && !self.has_warned {
                self.has_warned = true;
                tracing::warn!(
                    "cannot copy positions to group {}, so lag tools may be behind; delivery is \
                     not affected: {}",
                    self.offsets.group,
                    error.text
                );
            }
        }
    }

    fn send(&mut self) {
        self.await_send();
        self.sent_at = Instant::now();
        let offsets = self.offsets.clone();
        let positions = std::mem::take(&mut self.unsent);
        if !positions.is_empty() && !offsets.was_revoked() {
            self.sending = Some(std::thread::spawn(move || {
                offsets
                    .write(positions.iter(), MIRROR_TIMEOUT)
                    .map_err(|error| (positions, error))
            }));
        }
    }
}

impl Mirror for OffsetMirror {
    fn copy(&mut self, ranges: &[OffsetRange]) {
        OffsetRange::apply_all(&mut self.unsent, ranges);
    }

    fn tick(&mut self) {
        if self.sent_at.elapsed() >= MIRROR_EVERY
            && self.sending.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.send();
        }
    }

    fn flush(&mut self) {
        self.send();
        self.await_send();
        self.unsent.clear();
    }
}
