//! A letter in a file or a topic is written before the commit, and no run takes it back. So its
//! record may land by a run all the same, and a replay would then double it. This finds those.

use std::collections::{BTreeMap, HashMap};

use offtake_core::{HistoryEntry, Partition, RangeKind, Store};
use offtake_sink::{Committed, LetterKey, SettledLetters, StoredDeadLetter};

/// Why a replay leaves a letter alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SkipReason {
    Unread,
    ReadAgain,
    /// As an instance writes it that has stalled, and whose commit is then refused.
    Repeated,
    Partial,
}

impl SkipReason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Unread => "the position is not past the record, so a run will read it again",
            Self::ReadAgain => {
                "the history shows that the offset was read again, and made no new letter"
            }
            Self::Repeated => "an earlier letter of the same record was replayed or discarded",
            Self::Partial => "the letter holds the whole record, whose good lines may have landed",
        }
    }
}

/// `letters` are all that the file or topic holds, each once, in the order in which they were last
/// written. They were read after `committed`, so none of a commit in it is lacking.
pub(super) fn skip_reasons(
    letters: &[&StoredDeadLetter],
    committed: &Committed,
    store: Store,
    settled: &SettledLetters,
) -> BTreeMap<LetterKey, SkipReason> {
    let histories = Histories::of(committed);
    // The letters of a commit that has failed come before those of the one that took its place,
    // unless an instance that had stalled wrote them after it.
    let latest_first = letters.iter().rev();
    let mut letters: Vec<_> = latest_first
        .map(|it| (it, histories.batch_of(it)))
        .collect();
    letters.sort_by_cached_key(|(letter, batch)| {
        batch.is_some_and(|(_, entry)| letter.failed_at_ms > time_ms(entry))
    });
    // By a batch's place in its partition's history, how many of its bad records are accounted for.
    let mut counted = HashMap::<_, i64>::new();
    let mut skip_reasons = BTreeMap::new();
    for (letter, batch) in letters {
        let (partition, offset) = (&letter.partition, letter.offset);
        let history = histories.of_partition(partition);
        let mut exceeds_its_batch = || {
            batch.is_some_and(|(index, entry)| {
                let count = counted.entry((partition, index)).or_default();
                *count += 1;
                *count > entry.bad_records
            })
        };
        let is_rewound_after = |time| history.iter().any(|entry| rewinds(entry, offset, time));
        let settled_copy = settled.failed_at_ms(letter);
        let position = committed.positions.get(partition);
        let is_unread = position.map_or(store == Store::Sink, |it| it.offset <= offset);
        let reason = if is_unread {
            SkipReason::Unread
        } else if is_rewound_after(letter.failed_at_ms) || exceeds_its_batch() {
            SkipReason::ReadAgain
        } else if settled_copy.is_some() && !is_rewound_after(settled_copy) {
            SkipReason::Repeated
        } else if letter.is_partial() || (letter.code.is_none() && committed.has_partial_records) {
            SkipReason::Partial
        } else {
            continue;
        };
        skip_reasons.insert(letter.key(), reason);
    }
    skip_reasons
}

/// How many of `letters` are older than the history, which so cannot tell whether they were read
/// again.
pub(super) fn count_unchecked(letters: &[StoredDeadLetter], committed: &Committed) -> u64 {
    let histories = Histories::of(committed);
    let unchecked = letters.iter().filter(|it| histories.batch_of(it).is_none());
    unchecked.count() as u64
}

/// Each partition's, from the latest entry back.
struct Histories<'a>(HashMap<&'a Partition, Vec<&'a HistoryEntry>>);

impl<'a> Histories<'a> {
    fn of(committed: &'a Committed) -> Self {
        let mut histories = HashMap::<_, Vec<_>>::new();
        for entry in &committed.history {
            histories.entry(&entry.partition).or_default().push(entry);
        }
        Self(histories)
    }

    fn of_partition(&self, partition: &Partition) -> &[&'a HistoryEntry] {
        self.0.get(partition).map_or(&[], Vec::as_slice)
    }

    /// The latest that has read the letter's record, and its place.
    fn batch_of(&self, letter: &StoredDeadLetter) -> Option<(usize, &'a HistoryEntry)> {
        let history = self.of_partition(&letter.partition).iter().copied();
        history
            .enumerate()
            .find(|(_, it)| covers(it, letter.offset))
    }
}

fn time_ms(entry: &HistoryEntry) -> Option<i64> {
    Some(entry.at.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}

fn covers(entry: &HistoryEntry, offset: i64) -> bool {
    (entry.from_offset..entry.to_offset).contains(&offset) && entry.is(RangeKind::Batch)
}

/// Whether the position went back over `offset` after a time. Unlike batches, such
/// moves are never pruned from the history.
fn rewinds(entry: &HistoryEntry, offset: i64, after_ms: Option<i64>) -> bool {
    (entry.to_offset..entry.from_offset).contains(&offset) && time_ms(entry) > after_ms
}

#[cfg(test)]
mod tests {
    use offtake_core::Position;

    use super::*;

    /// The offset of a letter that has been replayed.
    const SETTLED: i64 = 9;

    fn letter(offset: i64, failed_at_ms: i64) -> StoredDeadLetter {
        StoredDeadLetter {
            partition: Partition::new("t", 0),
            offset,
            timestamp_ms: -1,
            checksum: 0,
            bytes: 0,
            error: String::new(),
            code: Some("malformed".into()),
            summary: None,
            failed_at_ms: Some(failed_at_ms),
        }
    }

    /// Each was made one second after 1970.
    fn entry(kind: &str, (from_offset, to_offset): (i64, i64), bad_records: i64) -> HistoryEntry {
        HistoryEntry {
            at: "1970-01-01T00:00:01Z".into(),
            kind: kind.into(),
            partition: Partition::new("t", 0),
            from_offset,
            to_offset,
            records: 0,
            bad_records,
        }
    }

    fn found(letters: &[StoredDeadLetter], history: Vec<HistoryEntry>) -> Vec<(i64, SkipReason)> {
        let committed = Committed {
            positions: [(Partition::new("t", 0), Position::at(10))].into(),
            history,
            has_partial_records: false,
        };
        let mut settled = SettledLetters::default();
        settled.insert(letter(SETTLED, 0).key(), 0);
        let skip_reasons =
            skip_reasons(&Vec::from_iter(letters), &committed, Store::Sink, &settled);
        let skip_reasons = skip_reasons.into_iter();
        skip_reasons.map(|(key, reason)| (key.1, reason)).collect()
    }

    #[test]
    fn only_as_many_letters_count_as_their_batch_had_bad_records() {
        let letters = [letter(7, 0), letter(10, 0), letter(3, 5)];
        assert_eq!(
            found(&letters, vec![entry("batch", (0, 10), 1)]),
            [(7, SkipReason::ReadAgain), (10, SkipReason::Unread)]
        );
    }

    #[test]
    fn a_letter_written_after_a_commit_does_not_pass_for_one_of_it() {
        let letters = [letter(3, 900), letter(7, 5000)];
        assert_eq!(
            found(&letters, vec![entry("batch", (0, 10), 1)]),
            [(7, SkipReason::ReadAgain)]
        );
    }

    #[test]
    fn a_partition_without_a_position_is_unread_if_the_sink_keeps_them() {
        let (letter, nothing) = (letter(3, 0), Committed::default());
        let under = |store| skip_reasons(&[&letter], &nothing, store, &SettledLetters::default());
        assert_eq!(
            under(Store::Sink),
            [(letter.key(), SkipReason::Unread)].into()
        );
        assert_eq!(under(Store::Local), [].into());
    }

    #[test]
    fn letters_older_than_the_history_are_counted() {
        let committed = Committed {
            history: vec![entry("batch", (5, 10), 1)],
            ..Committed::default()
        };
        let letters = [letter(1, 0), letter(4, 0), letter(5, 0)];
        assert_eq!(count_unchecked(&letters, &committed), 2);
    }

    #[test]
    fn a_replayed_record_waits_again_only_after_a_rewind() {
        let letters = [letter(SETTLED, 2000)];
        assert_eq!(found(&letters, vec![]), [(SETTLED, SkipReason::Repeated)]);
        assert_eq!(found(&letters, vec![entry("reset", (10, 2), 0)]), []);
    }

    #[test]
    fn a_rewind_voids_the_letters_before_it_though_the_batches_are_pruned() {
        let letters = [letter(1, 0), letter(5, 0), letter(6, 2000)];
        assert_eq!(
            found(&letters, vec![entry("reset", (10, 2), 0)]),
            [(5, SkipReason::ReadAgain)]
        );
    }
}
