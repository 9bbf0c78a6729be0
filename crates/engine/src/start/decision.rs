//! The one decision about where to read. The manual's table in `docs/positions.md` has a row for
//! each return here.

use offtake_core::{OnGap, Position, Start};

use super::{CommittedBy, Evidence, GroupOffset, GroupUse, PartitionLog, PredecessorProgress};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// With `past_gap`, what follows `from` is gone, and `on_gap` allows going on there instead.
    GoOn {
        from: Position,
        past_gap: Option<Start>,
        reason: Reason,
    },
    StartAfresh {
        at: Start,
        reason: Reason,
    },
    /// For this member of the group to leave.
    Wait(String),
    Stop(Problem),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Saved,
    TakenOver,
    /// From the program that this pipeline replaces, whose offsets are in this place.
    HandedOver(String),
    NewSink,
    /// The group's copy shows that the partition was read, and the store has gone back to a time
    /// before that.
    Restored,
    /// The group's offset is a copy by the pipeline of this name, whose own position is at hand.
    OtherName(String),
    FirstStart,
    /// `latest` is what was the end when the replaced program began.
    NotReachedBefore(i64),
    AppearedLater,
    StartsOver,
}

/// Why reading from any offset could lose or double records.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    OtherCluster {
        saved: String,
        now: String,
    },
    ReCreated {
        saved: String,
        now: String,
    },
    PastEnd {
        position: i64,
        end: i64,
    },
    Gap {
        position: i64,
        start: i64,
    },
    Rewritten {
        file: String,
        position: i64,
    },
    GroupMoved {
        position: i64,
        group: i64,
    },
    /// The program that this pipeline replaces has run again.
    PredecessorMoved {
        position: i64,
        offset: i64,
        place: String,
    },
    UnreadableProgress(String),
    OtherStore {
        offset: i64,
    },
    /// With the trace that shows it.
    PositionLost(String),
    OnlyCopy {
        offset: i64,
    },
    OthersCopy {
        pipeline: String,
        offset: i64,
    },
    UnderFormerName(String),
}

pub fn decide(evidence: &Evidence<'_>) -> Decision {
    if let Some(member) = evidence.other_member {
        return Decision::Wait(member.to_owned());
    }
    if evidence.starts_over {
        return Decision::StartAfresh {
            at: evidence.rules.start,
            reason: Reason::StartsOver,
        };
    }
    if let Some(further) = evidence.other_store {
        return Decision::Stop(Problem::OtherStore {
            offset: further.offset,
        });
    }
    match evidence.saved {
        Some(saved) => with_position(evidence, saved),
        None => without_position(evidence),
    }
}

fn with_position(evidence: &Evidence<'_>, saved: &Position) -> Decision {
    let differing = evidence.group_offset.filter(|group| {
        group.position.offset != saved.offset
            && evidence.rules.group_use != GroupUse::StartOnly
            && evidence.log.is_log_of(saved)
    });
    if let Some(GroupOffset {
        position,
        committed_by: committed_by @ (CommittedBy::Other | CommittedBy::Itself),
    }) = differing
    {
        if evidence.is_unmoved {
            return go_on(evidence, position, Reason::TakenOver);
        }
        // Where offsets are only copied, one that is behind may be left from a copy that failed.
        let was_rewound =
            *committed_by == CommittedBy::Other && evidence.rules.group_use == GroupUse::Commit;
        if position.offset > saved.offset || was_rewound {
            return Decision::Stop(Problem::GroupMoved {
                position: saved.offset,
                group: position.offset,
            });
        }
    }
    if let Some(PredecessorProgress::Offset {
        hand_over,
        position,
        has_moved: true,
    }) = evidence.predecessor
        && position.offset > saved.offset
        && evidence.log.is_log_of(saved)
    {
        let place = hand_over.place.clone();
        if evidence.is_unmoved {
            return go_on(evidence, position, Reason::HandedOver(place));
        }
        let (position, offset) = (saved.offset, position.offset);
        return Decision::Stop(Problem::PredecessorMoved {
            position,
            offset,
            place,
        });
    }
    go_on(evidence, saved, Reason::Saved)
}

fn without_position(evidence: &Evidence<'_>) -> Decision {
    // Without either sign, another pipeline may share the target on purpose, and a warning has to
    // do.
    let is_former_name = evidence.was_renamed || evidence.other_sinks.is_some();
    if is_former_name && let Some((former, _)) = evidence.other_name {
        return Decision::Stop(Problem::UnderFormerName(former.to_owned()));
    }
    if let Some(GroupOffset {
        position,
        committed_by: CommittedBy::Itself,
    }) = evidence.group_offset
    {
        return go_on(evidence, position, Reason::TakenOver);
    }
    if let Some((trace, last)) = evidence.trace {
        // Kafka deletes a group's offsets with their topic.
        let other_log = last.and_then(|last| other_log(evidence.log, last));
        return Decision::Stop(
            other_log.unwrap_or_else(|| Problem::PositionLost(trace.to_owned())),
        );
    }
    // Sinks that have committed nothing follow another consumer's offset, and so does a new one.
    let follows_group = evidence.is_unmoved
        && evidence
            .group_offset
            .is_some_and(|it| it.committed_by == CommittedBy::Other);
    if !follows_group && let Some(position) = evidence.other_sinks {
        return go_on(
            evidence,
            &Position {
                delivered: false,
                ..position.clone()
            },
            Reason::NewSink,
        );
    }
    let Some(GroupOffset {
        position,
        committed_by,
    }) = evidence.group_offset
    else {
        return without_group_offset(evidence);
    };
    let offset = position.offset;
    match (committed_by, evidence.other_name) {
        _ if evidence.rules.group_use == GroupUse::StartOnly => {
            go_on(evidence, position, Reason::TakenOver)
        }
        (CommittedBy::Other | CommittedBy::Itself, _) => {
            go_on(evidence, position, Reason::TakenOver)
        }
        (CommittedBy::OwnCopy { began }, _)
            if evidence.has_positions && evidence.rules.group_use == GroupUse::Copy =>
        {
            let began = Position::at(began.unwrap_or(0)).in_log_of(position);
            go_on(evidence, &began, Reason::Restored)
        }
        (CommittedBy::OwnCopy { .. }, _) => Decision::Stop(Problem::OnlyCopy { offset }),
        (CommittedBy::OthersCopy(pipeline), Some((name, its_own))) if name == pipeline => {
            go_on(evidence, its_own, Reason::OtherName(pipeline.clone()))
        }
        (CommittedBy::OthersCopy(pipeline), _) => Decision::Stop(Problem::OthersCopy {
            pipeline: pipeline.clone(),
            offset,
        }),
    }
}

fn without_group_offset(evidence: &Evidence<'_>) -> Decision {
    match (evidence.predecessor, evidence.has_started) {
        (
            Some(PredecessorProgress::Offset {
                hand_over,
                position,
                ..
            }),
            _,
        ) => go_on(
            evidence,
            position,
            Reason::HandedOver(hand_over.place.clone()),
        ),
        (_, true) => Decision::StartAfresh {
            at: Start::Earliest,
            reason: Reason::AppearedLater,
        },
        (Some(PredecessorProgress::Unreadable(why)), false) => {
            Decision::Stop(Problem::UnreadableProgress(why.to_owned()))
        }
        (Some(PredecessorProgress::NothingSince(millis)), false)
            if evidence.rules.start == Start::Latest =>
        {
            Decision::StartAfresh {
                at: Start::Time(millis),
                reason: Reason::NotReachedBefore(millis),
            }
        }
        (Some(PredecessorProgress::NothingSince(_)) | None, false) => Decision::StartAfresh {
            at: evidence.rules.start,
            reason: Reason::FirstStart,
        },
    }
}

/// Goes on only if the log still has what follows `from`, or `on_gap` says where else to.
fn go_on(evidence: &Evidence<'_>, from: &Position, reason: Reason) -> Decision {
    let (log, position) = (evidence.log, from.offset);
    let onward = |past_gap| Decision::GoOn {
        from: from.clone(),
        past_gap,
        reason,
    };
    if let Some(file) = &log.file {
        return match (
            evidence.is_rewritten || !log.is_log_of(from),
            evidence.rules.on_gap,
        ) {
            (false, _) => onward(None),
            (true, OnGap::Stop) => Decision::Stop(Problem::Rewritten {
                file: file.clone(),
                position,
            }),
            (true, OnGap::Skip | OnGap::Latest) => onward(Some(Start::Earliest)),
        };
    }
    if let Some(problem) = other_log(log, from) {
        return Decision::Stop(problem);
    }
    if position > log.end {
        return Decision::Stop(Problem::PastEnd {
            position,
            end: log.end,
        });
    }
    match (position < log.start, evidence.rules.on_gap) {
        (false, _) => onward(None),
        (true, OnGap::Stop) => Decision::Stop(Problem::Gap {
            position,
            start: log.start,
        }),
        (true, OnGap::Skip) => onward(Some(Start::Earliest)),
        (true, OnGap::Latest) => onward(Some(Start::Latest)),
    }
}

fn other_log(log: &PartitionLog, saved: &Position) -> Option<Problem> {
    if !log.is_in_cluster_of(saved) {
        return Some(Problem::OtherCluster {
            saved: saved.cluster_id.clone(),
            now: log.cluster_id.clone(),
        });
    }
    (!log.is_log_of(saved)).then(|| Problem::ReCreated {
        saved: saved.topic_id.clone(),
        now: log.topic_id.clone(),
    })
}
