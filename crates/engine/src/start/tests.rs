//! The decision, over every combination of evidence.

use std::collections::BTreeSet;

use offtake_core::{OnGap, Partition, Position, Start};

use super::messages::Subject;
use super::*;

/// Takes each choice from the digits of a number, so that counting visits every combination.
struct Digits(usize);

impl Digits {
    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        let choice = &choices[self.0 % choices.len()];
        self.0 /= choices.len();
        choice
    }
}

fn each_combination(mut check: impl FnMut(&Evidence<'_>, Decision)) -> usize {
    let kafka = PartitionLog {
        cluster_id: "c".into(),
        topic_id: "t".into(),
        start: 10,
        end: 50,
        file: None,
    };
    let at = |offset| kafka.position(offset);
    let logs = [
        kafka.clone(),
        PartitionLog {
            file: Some("a.log".into()),
            ..kafka.clone()
        },
    ];
    let (re_created, elsewhere) = (
        Position {
            topic_id: "old".into(),
            ..at(20)
        },
        Position {
            cluster_id: "far".into(),
            ..at(20)
        },
    );
    // Each with whether it is unmoved, and whether the bytes before it were rewritten.
    let mut saved = vec![
        (None, false, false),
        (None, true, false),
        (Some(at(20)), true, false),
        (Some(at(20)), false, true),
    ];
    saved.extend(
        [at(5), at(20), at(60), re_created.clone(), elsewhere]
            .map(|position| (Some(position), false, false)),
    );
    let committers = [
        CommittedBy::Other,
        CommittedBy::Itself,
        CommittedBy::OwnCopy { began: Some(12) },
        CommittedBy::OthersCopy("former".into()),
    ];
    let mut group_offsets = vec![None];
    for committed_by in committers {
        let offset = |offset| {
            Some(GroupOffset {
                position: at(offset),
                committed_by: committed_by.clone(),
            })
        };
        group_offsets.extend([15, 20, 30].map(offset));
    }
    let (traced, further, others, formers) = (at(41), at(42), at(43), at(44));
    let traces = [
        None,
        Some(("files", None)),
        Some(("history", Some(&traced))),
        Some(("notes", Some(&re_created))),
    ];
    let (hand_over, behind, ahead) = (HandOver::default(), at(16), at(31));
    let predecessor = |position, has_moved| {
        Some(PredecessorProgress::Offset {
            hand_over: &hand_over,
            position,
            has_moved,
        })
    };
    let lefts = [
        None,
        Some(PredecessorProgress::Unreadable("why")),
        Some(PredecessorProgress::NothingSince(7)),
        predecessor(&behind, true),
        predecessor(&ahead, false),
        predecessor(&ahead, true),
    ];
    for number in 0.. {
        let mut digits = Digits(number);
        let (saved, is_unmoved, is_rewritten) = digits.pick(&saved);
        let (has_started, has_positions) =
            *digits.pick(&[(false, false), (true, false), (true, true)]);
        let (other_name, was_renamed) =
            *digits.pick(&[(false, false), (true, false), (true, true)]);
        let evidence = Evidence {
            rules: Rules {
                start: Start::Latest,
                on_gap: *digits.pick(&[OnGap::Stop, OnGap::Skip, OnGap::Latest]),
                group_use: *digits.pick(&[GroupUse::StartOnly, GroupUse::Copy, GroupUse::Commit]),
            },
            starts_over: *digits.pick(&[false, true]),
            saved: saved.as_ref(),
            is_unmoved: *is_unmoved,
            is_rewritten: *is_rewritten,
            has_started,
            has_positions,
            trace: *digits.pick(&traces),
            other_store: *digits.pick(&[None, Some(&further)]),
            other_sinks: *digits.pick(&[None, Some(&others)]),
            other_name: other_name.then_some(("former", &formers)),
            was_renamed,
            group_offset: digits.pick(&group_offsets).as_ref(),
            predecessor: *digits.pick(&lefts),
            other_member: *digits.pick(&[None, Some("old-loader")]),
            log: digits.pick(&logs),
        };
        if digits.0 > 0 {
            return number;
        }
        check(&evidence, decide(&evidence));
    }
    unreachable!()
}

fn is_copy(offset: &GroupOffset) -> bool {
    matches!(
        offset.committed_by,
        CommittedBy::OwnCopy { .. } | CommittedBy::OthersCopy(_)
    )
}

/// Whether the replaced program has read past `position` since the hand-over.
fn has_been_overtaken(evidence: &Evidence<'_>, position: &Position) -> bool {
    matches!(evidence.predecessor, Some(PredecessorProgress::Offset { position: predecessor, has_moved: true, .. }) if predecessor.offset > position.offset)
}

fn check_going_on(
    evidence: &Evidence<'_>,
    from: &Position,
    past_gap: Option<Start>,
) -> Result<(), &'static str> {
    let Evidence {
        log,
        rules,
        saved,
        group_offset,
        ..
    } = *evidence;
    let writes_group = rules.group_use != GroupUse::StartOnly;
    let is_saved = saved == Some(from);
    let is_whole = match log.file {
        Some(_) => log.is_log_of(from) && !evidence.is_rewritten,
        None => from.offset >= log.start,
    };
    let is_ahead = |offset: &GroupOffset| !is_copy(offset) && offset.position.offset > from.offset;
    let is_own = |offset: &GroupOffset| {
        offset.committed_by == CommittedBy::Itself && offset.position == *from
    };
    let broken = [
        (
            log.file.is_none() && (!log.is_log_of(from) || from.offset > log.end),
            "it reads another log",
        ),
        (
            is_whole == past_gap.is_some(),
            "a gap goes unnoticed, or is made up",
        ),
        (
            past_gap.is_some() && rules.on_gap == OnGap::Stop,
            "a gap is passed over without leave",
        ),
        (
            saved.is_some() && !is_saved && !evidence.is_unmoved,
            "a committed position is set aside",
        ),
        (
            evidence.is_unmoved
                && writes_group
                && group_offset.is_some_and(|it| {
                    it.committed_by == CommittedBy::Other && it.position != *from
                })
                && !saved.is_some_and(|saved| has_been_overtaken(evidence, saved)),
            "the offsets of a start that came to nothing are used",
        ),
        (
            evidence.other_store.is_some(),
            "a store that is further is passed over",
        ),
        (
            !is_saved
                && writes_group
                && group_offset.is_some_and(|it| is_copy(it) && it.position == *from),
            "a copy is taken for the position",
        ),
        (
            is_saved && writes_group && log.is_log_of(from) && group_offset.is_some_and(is_ahead),
            "what another consumer has read is read again",
        ),
        (
            saved.is_none() && evidence.trace.is_some() && !group_offset.is_some_and(is_own),
            "a position that was lost is guessed",
        ),
        (
            is_saved && log.is_log_of(from) && has_been_overtaken(evidence, from),
            "what the replaced program has read is read again",
        ),
        (
            saved.is_none() && evidence.was_renamed,
            "the position under the former name is passed over",
        ),
    ];
    broken
        .into_iter()
        .find(|(is_broken, _)| *is_broken)
        .map_or(Ok(()), |(_, what)| Err(what))
}

fn check(evidence: &Evidence<'_>, decision: &Decision) -> Result<(), &'static str> {
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    require(
        matches!(decision, Decision::Wait(_)) == evidence.other_member.is_some(),
        "it waits for a member, and only then",
    )?;
    let is_blank = [evidence.saved, evidence.other_store, evidence.other_sinks]
        .iter()
        .all(Option::is_none)
        && evidence.trace.is_none()
        && evidence.group_offset.is_none()
        && match evidence.predecessor {
            None | Some(PredecessorProgress::NothingSince(_)) => true,
            Some(PredecessorProgress::Unreadable(_)) => evidence.has_started,
            Some(PredecessorProgress::Offset { .. }) => false,
        }
        && !evidence.was_renamed;
    match decision {
        Decision::Wait(_) => Ok(()),
        _ if evidence.starts_over => require(
            matches!(
                decision,
                Decision::StartAfresh {
                    at: Start::Latest,
                    ..
                }
            ),
            "it does not start over",
        ),
        Decision::StartAfresh { at, .. } => {
            require(is_blank, "earlier work is taken for a first start")?;
            require(
                *at != Start::Latest || evidence.predecessor.is_none(),
                "what came since the hand-over is passed over",
            )?;
            require(
                (*at == Start::Earliest) == evidence.has_started,
                "`start` holds for the first start, and only then",
            )
        }
        Decision::GoOn { from, past_gap, .. } => check_going_on(evidence, from, *past_gap),
        Decision::Stop(_) => {
            let is_sound = evidence.saved.is_some_and(|saved| {
                *saved == evidence.log.position(20)
                    && !evidence.is_rewritten
                    && !has_been_overtaken(evidence, saved)
                    && evidence
                        .group_offset
                        .is_none_or(|it| is_copy(it) || it.position.offset == saved.offset)
            });
            require(
                !is_blank && (!is_sound || evidence.other_store.is_some()),
                "it stops though all is well",
            )
        }
    }
}

#[test]
fn no_combination_of_evidence_loses_or_doubles_in_silence() {
    let combinations = each_combination(|evidence, decision| {
        assert_eq!(
            check(evidence, &decision),
            Ok(()),
            "{decision:?} from {evidence:#?}"
        );
    });
    assert_eq!(
        combinations,
        9 * 3 * 3 * 3 * 3 * 2 * 4 * 2 * 2 * 13 * 6 * 2 * 2
    );
}

#[test]
fn every_stop_names_a_way_out_and_has_a_row_in_the_manual() {
    let manual = include_str!("../../../../docs/positions.md").to_lowercase();
    let (partition, mut seen) = (Partition::new("orders", 0), BTreeSet::new());
    each_combination(|_, decision| {
        let Decision::Stop(problem) = decision else {
            return;
        };
        if seen.insert(problem.summary()) {
            let subject = Subject {
                group: "g".into(),
                hand_over_command: None,
                sink: None,
                is_about_all: true,
                has_group_offsets: false,
                has_offsets_elsewhere: false,
            };
            let message = problem
                .failure(&[(&partition, &problem)], subject)
                .message();
            assert!(
                message.contains("`offtake offsets ") || message.contains("`source.on_gap: skip`"),
                "{message}"
            );
            assert!(
                manual.contains(problem.summary()),
                "the manual lacks `{}`",
                problem.summary()
            );
        }
    });
    assert_eq!(seen.len(), 12);
}
