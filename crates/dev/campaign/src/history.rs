//! The records of the load, and the verdict on a list of them.

use std::collections::{HashMap, HashSet};
use std::fmt;

use offtake_testkit::checker::{self, Verdict};

/// Numbers rise through the whole load, so they also tell the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Record {
    pub partition: usize,
    pub number: u64,
    /// The row that it updates. Only a few records share one, so that a lost update stays visible.
    pub key: u64,
}

impl Record {
    /// With a decimal that no float holds, and text that is not ASCII.
    pub fn json(self) -> String {
        let Self {
            partition,
            number,
            key,
        } = self;
        format!(
            r#"{{"p":{partition},"n":{number},"k":{key},"amount":9007199254740993{number}.10,"note":"né {number} ☃"}}"#
        )
    }

    /// `None` unless the text is exactly that of a record.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text
            .split([':', ','])
            .skip(1)
            .step_by(2)
            .map(|number| number.parse::<u64>().ok());
        let record = Self {
            partition: numbers.next()?? as usize,
            number: numbers.next()??,
            key: numbers.next()??,
        };
        (record.json() == text).then_some(record)
    }

    /// Whether its change event deletes the row.
    pub fn is_delete(self) -> bool {
        self.number.is_multiple_of(7)
    }

    pub fn key_json(self) -> String {
        format!(r#"{{"p":{},"k":{}}}"#, self.partition, self.key)
    }

    /// As Debezium writes it without a schema.
    pub fn change_event(self) -> String {
        let row = self.json();
        let (op, before, after) = if self.is_delete() {
            ("d", row.as_str(), "null")
        } else {
            ("u", "null", row.as_str())
        };
        format!(
            r#"{{"before":{before},"after":{after},"source":{{"connector":"postgresql","schema":"public","table":"rows"}},"op":"{op}"}}"#
        )
    }

    pub fn of_change_event(event: &str) -> Option<Self> {
        Self::parse(&event[event.find(r#"{"p":"#)?..=event.find('}')?])
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub verdict: Verdict,
    /// Records that were sent and never committed, and rows that should have been replaced or
    /// deleted.
    pub aborted: usize,
}

impl Findings {
    /// Whether records that are still on their way could mend it.
    pub fn is_behind(&self) -> bool {
        self.verdict.lost + self.aborted > 0
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            verdict:
                Verdict {
                    lost,
                    repeated,
                    reordered,
                    changed,
                },
            aborted,
        } = self;
        write!(
            f,
            "{lost} lost, {repeated} doubled, {reordered} reordered, {changed} changed, {aborted} \
             aborted"
        )
    }
}

/// Compares what `landed`, in order of arrival, with the `committed` records in their log's order.
pub fn judge(committed: &[Record], landed: &[String]) -> Findings {
    let mut counts = vec![
        0;
        committed
            .iter()
            .map(|record| record.partition + 1)
            .max()
            .unwrap_or(0)
    ];
    let mut ranks = HashMap::new();
    for record in committed {
        ranks.insert(*record, counts[record.partition]);
        counts[record.partition] += 1;
    }
    let mut aborted = 0;
    let ranked = landed.iter().filter_map(|text| {
        let Some(record) = Record::parse(text) else {
            return Some(String::new());
        };
        aborted += usize::from(!ranks.contains_key(&record));
        Some(checker::record(record.partition, *ranks.get(&record)?))
    });
    let verdict = checker::judge(&counts, &ranked.collect::<Vec<_>>());
    Findings { verdict, aborted }
}

/// What a table holds once the records have been upserted one at a time.
pub fn last_of_each_key(committed: &[Record]) -> Vec<Record> {
    let mut seen = HashSet::new();
    let mut kept: Vec<_> = committed
        .iter()
        .rev()
        .filter(|record| seen.insert((record.partition, record.key)))
        .copied()
        .collect();
    kept.reverse();
    kept
}

#[test]
fn each_kind_of_violation_is_found() {
    let record = |number| Record {
        partition: 1,
        number,
        key: number / 10,
    };
    let committed = [2, 4, 6, 18].map(record);
    assert_eq!(
        judge(&committed, &committed.map(Record::json)),
        Findings::default()
    );
    let mut landed = [4, 2, 4, 5, 6, 18].map(|number| record(number).json());
    landed[5] = landed[5].replace(".10", ".1");
    assert_eq!(
        judge(&committed, &landed).to_string(),
        "1 lost, 1 doubled, 1 reordered, 1 changed, 1 aborted"
    );
    assert_eq!(last_of_each_key(&committed), [6, 18].map(record));
}
