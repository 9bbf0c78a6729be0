//! Acts on a survey: claims this instance's partitions in each store, and moves them to where
//! reading begins.

use std::collections::BTreeMap;

use offtake_core::text::{counted, printable};
use offtake_core::{OffsetRange, Partition, Position, Positions, RangeKind};

use crate::start::{Decision, Evidence, Reason, Rules, SinkSurvey, Survey, decide};
use crate::{ConnectorError, Outcome, PositionStore, Source, Status, lowest};

/// Returns the lowest position of any sink in each partition of `mine`. The survey's verdict must
/// be good.
pub(crate) fn claim(
    survey: &mut Survey,
    rules: Rules,
    source: &mut dyn Source,
    stores: &mut [&mut dyn PositionStore],
    mine: &[Partition],
    status: &Status,
) -> Outcome<Positions> {
    // All are located before any is saved, so that sinks which start at the end start together.
    let mut starts: Vec<Positions> = Vec::new();
    for sink in &survey.sinks {
        let twin = survey
            .sinks
            .iter()
            .zip(&starts)
            .find(|(earlier, _)| earlier.decisions == sink.decisions);
        let own = match twin {
            Some((_, same)) => same.clone(),
            None => sink.starts(source, &survey.logs)?,
        };
        starts.push(own);
    }
    let (mut claimed, mut skipped) = (Vec::new(), BTreeMap::new());
    for (index, starts) in starts.into_iter().enumerate() {
        let sink = &mut survey.sinks[index];
        let mut seeds = starts.clone();
        seeds.retain(|partition, _| !sink.saved.positions.contains_key(partition));
        let mut positions = claim_in(stores, index, &seeds, mine)?;
        let store = &mut stores[index];
        sink.decisions
            .retain(|partition, _| positions.contains_key(partition));
        decide_again_where_moved(sink, rules, source, &seeds, &positions)?;
        if let Some(failure) = survey.failure_among(|_| true) {
            return Err(failure.into());
        }
        let sink = &survey.sinks[index];
        announce(sink, &survey.group.name);
        save(*store, &mut positions, jumps(sink, &starts))?;
        let gaps = sink
            .past_gaps(source)?
            .into_iter()
            .map(|(partition, to)| (partition, to, RangeKind::Gap));
        for gap in save(*store, &mut positions, gaps.collect())? {
            skipped.entry(gap.partition.clone()).or_insert(gap);
        }
        claimed.push(positions);
    }
    skipped
        .values()
        .for_each(|gap| report_gap(survey, gap, status));
    let mut positions = lowest(&claimed);
    for (partition, position) in &mut positions {
        *position = position
            .clone()
            .in_log_of(&survey.logs[partition].position(0));
    }
    Ok(positions)
}

/// A standby keeps no lease in the other stores. Two instances that each had one of them would wait
/// for each other for ever, and look well.
fn claim_in(
    stores: &mut [&mut dyn PositionStore],
    index: usize,
    seeds: &Positions,
    mine: &[Partition],
) -> Outcome<Positions> {
    let claimed = stores[index].claim(seeds, mine);
    if matches!(claimed, Err(ConnectorError::Standby(_))) {
        let others = stores
            .iter_mut()
            .enumerate()
            .filter(|(other, _)| *other != index);
        others.for_each(|(_, store)| store.release());
    }
    claimed
}

/// A predecessor may have committed since the survey, and then all else that the survey found is
/// out of date.
fn decide_again_where_moved(
    sink: &mut SinkSurvey,
    rules: Rules,
    source: &mut dyn Source,
    seeds: &Positions,
    claimed: &Positions,
) -> Outcome {
    let has_moved = |partition: &&Partition| {
        let expected = sink.saved.positions.get(partition).or(seeds.get(partition));
        let starts_over = matches!(
            sink.decisions[partition],
            Decision::StartAfresh {
                reason: Reason::StartsOver,
                ..
            }
        );
        !starts_over && expected.is_none_or(|expected| expected.offset != claimed[partition].offset)
    };
    let moved: Vec<_> = claimed.keys().filter(has_moved).cloned().collect();
    for (partition, log) in source.logs(&moved).map_err(ConnectorError::at_source)? {
        let position = &claimed[&partition];
        let is_rewritten = source.is_rewritten(&partition, position);
        sink.decisions.insert(
            partition,
            decide(&Evidence {
                is_rewritten,
                ..Evidence::of_position(rules, position, &log)
            }),
        );
    }
    Ok(())
}

/// The decisions that set a saved position aside.
fn jumps(sink: &SinkSurvey, starts: &Positions) -> Vec<(Partition, Position, RangeKind)> {
    let jump = |(partition, decision): (&Partition, &Decision)| {
        let kind = match decision {
            Decision::StartAfresh {
                reason: Reason::StartsOver,
                ..
            } => RangeKind::Reset,
            Decision::GoOn {
                reason: Reason::TakenOver | Reason::HandedOver(_),
                ..
            } => RangeKind::Takeover,
            _ => return None,
        };
        Some((partition.clone(), starts[partition].clone(), kind))
    };
    sink.decisions.iter().filter_map(jump).collect()
}

/// Returns the ranges, which leave out positions that are where they should be.
fn save(
    store: &mut dyn PositionStore,
    positions: &mut Positions,
    wanted: Vec<(Partition, Position, RangeKind)>,
) -> Outcome<Vec<OffsetRange>> {
    let mut ranges = Vec::new();
    for (partition, mut to, kind) in wanted {
        let from = &positions[&partition];
        if kind == RangeKind::Gap {
            to.delivered = from.delivered;
        }
        if from.offset != to.offset || from.topic_id != to.topic_id {
            ranges.push(OffsetRange::jump(partition, from.offset, to, kind));
        }
    }
    if !ranges.is_empty() {
        store.save(&ranges)?;
        OffsetRange::apply_all(positions, &ranges);
    }
    Ok(ranges)
}

/// Logs why partitions start anywhere but at a saved position or at `start`.
fn announce(sink: &SinkSurvey, group: &str) {
    let mut counts = BTreeMap::<_, u64>::new();
    for decision in sink.decisions.values() {
        let is_worth_telling = match decision {
            Decision::GoOn {
                reason,
                past_gap: None,
                ..
            } => *reason != Reason::Saved,
            Decision::StartAfresh { reason, .. } => matches!(reason, Reason::NotReachedBefore(_)),
            _ => false,
        };
        if is_worth_telling {
            *counts.entry(decision.explanation(group)).or_default() += 1;
        }
    }
    for (explanation, count) in counts {
        tracing::info!(
            "{}{explanation} ({})",
            sink.preamble(),
            counted(count, "partition")
        );
    }
}

fn report_gap(survey: &Survey, gap: &OffsetRange, status: &Status) {
    if let Some(file) = &survey.logs[&gap.partition].file {
        tracing::warn!(
            "{} was truncated or rewritten after byte {} had been read, so lines may be lost; \
             reading it from its start",
            printable(file),
            gap.from
        );
        return;
    }
    tracing::warn!(
        "{}: offsets {} to {} were deleted unread, and `on_gap: skip` passes over them",
        gap.partition,
        gap.from,
        gap.to.offset - 1
    );
    status.update(|snapshot| snapshot.counters.gap_offsets += gap.to.offset.abs_diff(gap.from));
}
