//! Judges what landed against what was sent. Record `n` of partition `p` is `{"p":p,"n":n}`,
//! counted from 0.

use std::collections::HashSet;

pub fn record(partition: usize, number: usize) -> String {
    format!("{{\"p\":{partition},\"n\":{number}}}")
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub lost: usize,
    pub repeated: usize,
    /// First arrivals that came after a later record of their partition.
    pub reordered: usize,
    /// Lines that are no record that was sent.
    pub changed: usize,
}

pub const EXACTLY_ONCE: Verdict = Verdict {
    lost: 0,
    repeated: 0,
    reordered: 0,
    changed: 0,
};

/// `sent` counts by partition. `landed` is in order of arrival, each line the record itself or
/// `p|n`.
pub fn judge(sent: &[usize], landed: &[String]) -> Verdict {
    let parse = |line: &str| {
        let (partition, number) = line.split_once('|').or_else(|| {
            line.strip_prefix("{\"p\":")?
                .strip_suffix('}')?
                .split_once(",\"n\":")
        })?;
        Some((
            partition.parse::<usize>().ok()?,
            number.parse::<usize>().ok()?,
        ))
        .filter(|&(partition, number)| sent.get(partition).is_some_and(|&count| number < count))
    };
    let (mut verdict, mut seen, mut highest) =
        (Verdict::default(), HashSet::new(), vec![0; sent.len()]);
    for line in landed {
        match parse(line) {
            None => verdict.changed += 1,
            Some(found) if !seen.insert(found) => verdict.repeated += 1,
            Some((partition, number)) if number < highest[partition] => verdict.reordered += 1,
            Some((partition, number)) => highest[partition] = number,
        }
    }
    Verdict {
        lost: sent.iter().sum::<usize>() - seen.len(),
        ..verdict
    }
}

#[test]
fn each_kind_of_fault_is_found() {
    let landed = [
        "0|0",
        "0|2",
        "0|1",
        "0|2",
        "{\"p\":1,\"n\":0}",
        "1|7",
        "{\"p\":1,",
    ]
    .map(String::from);
    assert_eq!(
        judge(&[3, 2], &landed),
        Verdict {
            lost: 1,
            repeated: 1,
            reordered: 1,
            changed: 2
        }
    );
}
