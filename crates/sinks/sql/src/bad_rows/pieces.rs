//! Chooses which records to try next, so that few are written more than once.
//!
//! Halving a batch writes each row again at every level. Here a piece is a third of what has passed
//! since the last refusal, so the rows that a refusal wastes are paid for by those before it.

use std::ops::Range;

/// No piece is larger than this part of the batch.
const MIN_PIECES: usize = 32;

pub struct Pieces {
    records: usize,
    next: usize,
    /// The end of the piece that was refused last. Something before it is bad.
    refused_until: usize,
    passed: usize,
}

impl Pieces {
    pub fn new(records: usize) -> Self {
        Self {
            records,
            next: 0,
            refused_until: 0,
            passed: records,
        }
    }

    /// `None` once each record has passed, or has been refused by itself.
    pub fn next(&self) -> Option<Range<usize>> {
        let length = if self.refused_until > self.next {
            (self.refused_until - self.next) / 2
        } else {
            (self.passed / 3).min(self.records / MIN_PIECES)
        };
        let end = self.records.min(self.next + length.max(1));
        (self.next < end).then_some(self.next..end)
    }

    pub fn note_pass(&mut self, piece: Range<usize>) {
        self.next = piece.end;
        self.passed += piece.len();
    }

    pub fn note_refusal(&mut self, piece: Range<usize>) {
        self.refused_until = piece.end;
        if piece.len() == 1 {
            (self.next, self.passed) = (piece.end, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bad_record_is_found_and_few_rows_are_written_twice() {
        let mut random = fastrand::Rng::with_seed(2);
        for one_in in [1, 2, 3, 10, 30, 100, 1000, 20_000] {
            let is_bad: Vec<_> = (0..20_000).map(|_| random.usize(..one_in) == 0).collect();
            let (mut pieces, mut found) = (Pieces::new(is_bad.len()), vec![false; is_bad.len()]);
            let (mut written, mut tries) = (0, 0);
            while let Some(piece) = pieces.next() {
                (written, tries) = (written + piece.len(), tries + 1);
                if is_bad[piece.clone()].contains(&true) {
                    found[piece.start] |= piece.len() == 1;
                    pieces.note_refusal(piece);
                } else {
                    pieces.note_pass(piece);
                }
            }
            assert_eq!(found, is_bad);
            assert!(written <= is_bad.len() * 8 / 5, "1 in {one_in}: {written}");
            let bad = is_bad.iter().filter(|&&is_bad| is_bad).count();
            assert!(
                tries <= (is_bad.len() * 11 / 10).min(64 + 45 * bad),
                "1 in {one_in}: {tries}"
            );
        }
    }
}
