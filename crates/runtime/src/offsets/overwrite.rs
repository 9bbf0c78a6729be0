//! Setting positions for an operator, in each store and in whatever else would stop the next run.

use std::collections::BTreeMap;

use offtake_config::Plan;
use offtake_core::{FatalError, OffsetRange, Partition, Position, Positions, RangeKind, Store};
use offtake_engine::start::{SinkSurvey, Survey};
use offtake_engine::{Outcome, lowest};
use offtake_local::Instance;

use super::changes::{ResetLine, changes};
use crate::stores::Stores;

pub(super) type Offsets = BTreeMap<Partition, i64>;

/// A change to the positions of some sinks.
pub(super) struct Overwrite {
    /// By the sink's index.
    pub offsets: BTreeMap<usize, Offsets>,
    /// `Keep` holds for the offsets that stay, and the others are then reset.
    pub kind: RangeKind,
    /// Whether the target may now be missing or empty, though records were written to it.
    pub forgets_delivery: bool,
    pub dry_run: bool,
}

/// Only a table's positions can be changed under a running pipeline.
pub(super) fn lock_unless_fenced(plan: &Plan, dry_run: bool) -> Result<Instance, FatalError> {
    let mut instance = Instance::new(&plan.data_dir, &plan.name);
    let is_fenced = plan.store == Store::Sink && plan.sinks.capabilities().fences_on_reset;
    if !dry_run && !is_fenced {
        instance.lock_or_refuse()?;
    }
    Ok(instance)
}

pub(super) fn check_within(
    partition: &Partition,
    offset: i64,
    first: i64,
    last: i64,
) -> Result<(), FatalError> {
    if (first..=last).contains(&offset) {
        return Ok(());
    }
    Err(FatalError::usage(format!(
        "offset {offset} is outside {partition}, where a position can be {first} to {last}. \
         Nothing was changed"
    )))
}

/// The lines go by the sink that is furthest behind, and would hide that another one moves.
fn report_hidden_changes(sink: &SinkSurvey, positions: &Positions, lines: &[ResetLine]) {
    for line in lines {
        let partition = Partition::new(&line.topic, line.partition);
        let (Some(from), Some(to)) = (
            sink.saved.positions.get(&partition),
            positions.get(&partition),
        ) else {
            continue;
        };
        if from.offset != to.offset && (Some(from.offset), to.offset) != (line.from, line.to) {
            tracing::warn!(
                "{}{partition} moves from {} to {}",
                sink.preamble(),
                from.offset,
                to.offset
            );
        }
    }
}

fn is_behind_group(survey: &Survey, sink: &SinkSurvey, partition: &Partition) -> bool {
    let in_group = survey
        .group
        .offsets
        .get(partition)
        .map(|committed| committed.position.offset);
    sink.saved
        .positions
        .get(partition)
        .map(|saved| saved.offset)
        < in_group
}

impl Overwrite {
    /// Each store changes in one step. If a later one fails, doing it all again is safe.
    pub fn apply(&self, stores: &mut Stores<'_>, survey: &Survey) -> Outcome<Vec<ResetLine>> {
        let mut targets = BTreeMap::new();
        for (&index, offsets) in &self.offsets {
            targets.insert(
                index,
                self.positions(stores, survey, &survey.sinks[index], offsets)?,
            );
        }
        let lines = changes(
            targets
                .keys()
                .map(|&index| &survey.sinks[index].saved.positions),
            targets.values(),
        );
        for (&index, positions) in &targets {
            report_hidden_changes(&survey.sinks[index], positions, &lines);
        }
        if self.dry_run {
            return Ok(lines);
        }
        for (&index, positions) in &targets {
            let saved = &survey.sinks[index].saved.positions;
            // A partition that the source no longer has would go on saying that the target has
            // records.
            let mut all = saved.clone();
            all.retain(|partition, at| {
                self.forgets_delivery && at.delivered && !survey.logs.contains_key(partition)
            });
            all.values_mut().for_each(|at| at.delivered = false);
            all.extend(positions.clone());
            stores.each[index].reset(&self.ranges(saved, &all))?;
        }
        let lowest = lowest(targets.values());
        // Or else the next run would stop for them.
        stores.surveyor.forget_noted(&lowest);
        let changed: Vec<_> = lowest.keys().cloned().collect();
        stores
            .surveyor
            .note_hand_over(&offtake_core::pick(&survey.hand_over.offsets, &changed));
        for store in stores.surveyor.other_stores() {
            let Ok(other) = store.read(&survey.partitions) else {
                continue;
            };
            let mut behind = lowest.clone();
            behind.retain(|partition, at| {
                other
                    .positions
                    .get(partition)
                    .is_some_and(|its| its.offset > at.offset)
            });
            if other.other_target.is_none() && !behind.is_empty() {
                store.reset(&self.ranges(&other.positions, &behind))?;
            }
        }
        // The mark is for all sinks, so one that was left out must still find the other consumer's
        // offset.
        let mut settled = lowest;
        for (_, sink) in survey
            .sinks
            .iter()
            .enumerate()
            .filter(|(index, _)| !targets.contains_key(index))
        {
            settled.retain(|each, _| !is_behind_group(survey, sink, each));
        }
        if let Some(Err(error)) = stores
            .mirror
            .as_ref()
            .map(|group| group.mark_as_seen(&settled))
        {
            tracing::warn!(
                "the next run may stop for the group's offsets: {}",
                FatalError::from(error)
            );
        }
        Ok(lines)
    }

    fn positions(
        &self,
        stores: &mut Stores<'_>,
        survey: &Survey,
        sink: &SinkSurvey,
        offsets: &Offsets,
    ) -> Outcome<Positions> {
        let mut positions = Positions::new();
        for (partition, &offset) in offsets {
            let log = &survey.logs[partition];
            // One before the log's start is a gap, which `on_gap` decides about.
            check_within(partition, offset, offset.clamp(0, log.start), log.end)?;
            let had_delivered = sink
                .saved
                .positions
                .get(partition)
                .is_some_and(|at| at.delivered);
            let delivered =
                had_delivered && !self.forgets_delivery && sink.saved.other_target.is_none();
            positions.insert(
                partition.clone(),
                Position {
                    delivered,
                    ..log.position(offset)
                },
            );
        }
        // Saving any position ends the first start, so the rest must get theirs now.
        if sink.saved.positions.is_empty() || sink.saved.is_foreign {
            offtake_core::seed(&mut positions, &sink.starts(stores.source, &survey.logs)?);
            let unsettled = |partition: &&Partition| !positions.contains_key(partition);
            for partition in survey
                .partitions
                .iter()
                .filter(unsettled)
                .cloned()
                .collect::<Vec<_>>()
            {
                let log = &survey.logs[&partition];
                if log.start < log.end {
                    let why = sink.decisions[&partition].explanation(&survey.group.name);
                    return Err(FatalError::usage(format!(
                        "{partition} needs an offset too ({why}). Cover all partitions, if need \
                         be with `offtake offsets import`. Nothing was changed"
                    ))
                    .into());
                }
                positions.insert(partition, log.position(log.start));
            }
        }
        Ok(positions)
    }

    fn ranges(&self, from: &Positions, to: &Positions) -> Vec<OffsetRange> {
        let jump = |(partition, to): (&Partition, &Position)| {
            let from = from.get(partition).unwrap_or(to).offset;
            let kind = if self.kind == RangeKind::Keep && from != to.offset {
                RangeKind::Reset
            } else {
                self.kind
            };
            OffsetRange::jump(partition.clone(), from, to.clone(), kind)
        };
        to.iter().map(jump).collect()
    }
}
