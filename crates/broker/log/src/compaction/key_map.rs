//! The first pass of compaction remembers every key, and must do so in bounded memory.

use std::hash::{BuildHasher, RandomState};

use siphasher::sip128::SipHasher13;

const EMPTY: i64 = -1;

#[derive(Clone, Copy)]
struct KeySlot {
    digest: (u64, u64),
    offset: i64,
}

/// The newest offset of each key, in a table whose size is fixed up front. Keys are known by a
/// secretly keyed 128-bit digest, so a collision can be neither expected nor arranged.
pub(super) struct KeyMap {
    hasher: SipHasher13,
    slots: Vec<KeySlot>,
    free_slots: usize,
}

impl KeyMap {
    pub fn new(max_bytes: usize, max_keys: usize) -> Self {
        let count = (max_bytes / size_of::<KeySlot>())
            .min(max_keys.saturating_mul(2))
            .max(2);
        let secret = RandomState::new();
        Self {
            hasher: SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1)),
            slots: vec![
                KeySlot {
                    digest: (0, 0),
                    offset: EMPTY
                };
                count
            ],
            // Some slots stay empty, which ends every search and keeps it short.
            free_slots: count - count.div_ceil(8),
        }
    }

    /// False if the key is new and the map is full.
    pub fn insert(&mut self, key: &[u8], offset: i64) -> bool {
        let (at, digest) = self.find(key);
        if self.slots[at].offset == EMPTY {
            if self.free_slots == 0 {
                return false;
            }
            self.free_slots -= 1;
        }
        self.slots[at] = KeySlot { digest, offset };
        true
    }

    pub fn has_newer(&self, key: &[u8], offset: i64) -> bool {
        self.slots[self.find(key).0].offset > offset
    }

    fn find(&self, key: &[u8]) -> (usize, (u64, u64)) {
        let digest = self.hasher.hash(key).as_u64();
        let mut at = (digest.0 % self.slots.len() as u64) as usize;
        while self.slots[at].offset != EMPTY && self.slots[at].digest != digest {
            at = (at + 1) % self.slots.len();
        }
        (at, digest)
    }
}
