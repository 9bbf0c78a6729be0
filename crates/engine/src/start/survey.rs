//! What was found out about a pipeline's positions at one moment, and what follows for each sink
//! and partition.

use std::collections::BTreeMap;
use std::mem::discriminant;

use offtake_core::text::printable;
use offtake_core::{FatalError, Partition, Positions, Start};

use super::messages::{Subject, other_name_warning};
use super::{Decision, Group, HandOver, PartitionLog, Problem, Reason};
use crate::{ConnectorError, Outcome, Saved, Source, lowest};

pub struct Survey {
    pub pipeline: String,
    /// Sorted.
    pub partitions: Vec<Partition>,
    pub logs: BTreeMap<Partition, PartitionLog>,
    /// Empty without a group.
    pub group: Group,
    /// From stores that the pipeline used under other settings, where they are further than its
    /// own.
    pub other_stores: Positions,
    pub hand_over: HandOver,
    /// One for each store in use.
    pub sinks: Vec<SinkSurvey>,
}

pub struct SinkSurvey {
    /// The sink's `id`, table, topic or path, if it is one of several with positions of their own.
    pub label: Option<String>,
    pub saved: Saved,
    pub decisions: BTreeMap<Partition, Decision>,
}

impl Survey {
    /// The lowest saved position of each partition.
    pub fn positions(&self) -> Positions {
        lowest(self.sinks.iter().map(|sink| &sink.saved.positions))
    }

    fn decisions(&self) -> impl Iterator<Item = &Decision> {
        self.sinks.iter().flat_map(|sink| sink.decisions.values())
    }

    pub(super) fn has_stop(&self) -> bool {
        self.decisions()
            .any(|decision| matches!(decision, Decision::Stop(_)))
    }

    /// Why a run would wait, if it would.
    pub fn reason_to_wait(&self) -> Option<String> {
        let waiting = self
            .decisions()
            .find(|decision| matches!(decision, Decision::Wait(_)));
        waiting.map(|decision| decision.explanation(&self.group.name))
    }

    /// Why a run would stop, if it would.
    pub fn failure(&self) -> Option<FatalError> {
        let retargeted = self
            .sinks
            .iter()
            .find_map(|sink| sink.saved.other_target.as_ref());
        let retargeted = retargeted.map(|other| other.failure(&self.pipeline));
        // Its way out covers all sinks, so it must not hide what one of them has to be asked about.
        let is_about_group = |problem: &Problem| {
            matches!(
                problem,
                Problem::GroupMoved { .. } | Problem::PredecessorMoved { .. }
            )
        };
        retargeted
            .or_else(|| self.failure_among(|problem| !is_about_group(problem)))
            .or_else(|| self.failure_among(is_about_group))
    }

    /// The first stop with such a problem.
    pub fn failure_among(&self, is_wanted: impl Fn(&Problem) -> bool) -> Option<FatalError> {
        self.sinks
            .iter()
            .find_map(|sink| sink.failure_among(self, &is_wanted))
    }

    /// Succeeds if a run may begin.
    pub fn verdict(&self) -> Outcome {
        match (self.failure(), self.reason_to_wait()) {
            (Some(failure), _) => Err(failure.into()),
            (None, Some(why)) => Err(ConnectorError::SourceRetry(why)),
            (None, None) => Ok(()),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let others = self
            .sinks
            .iter()
            .filter_map(|sink| sink.saved.other_name.as_ref());
        let mut warnings: Vec<_> = others
            .map(|other| other_name_warning(&other.pipeline))
            .collect();
        warnings.dedup();
        if self.decisions().any(|decision| {
            matches!(
                decision,
                Decision::StartAfresh {
                    reason: Reason::FirstStart,
                    ..
                }
            )
        }) {
            warnings.extend(self.hand_over.warning.clone());
        }
        warnings
    }
}

impl SinkSurvey {
    fn failure_among(
        &self,
        survey: &Survey,
        is_wanted: impl Fn(&Problem) -> bool,
    ) -> Option<FatalError> {
        let mut stops = Vec::new();
        for (partition, decision) in &self.decisions {
            if let Decision::Stop(problem) = decision
                && is_wanted(problem)
            {
                stops.push((partition, problem));
            }
        }
        let (_, first) = *stops.first()?;
        stops.retain(|(_, problem)| discriminant(*problem) == discriminant(first));
        let is_alike = |decision: &Decision| matches!(decision, Decision::Stop(it) if discriminant(it) == discriminant(first));
        Some(
            first.failure(
                &stops,
                Subject {
                    group: survey.group.name.clone(),
                    hand_over_command: survey.hand_over.command.clone(),
                    sink: self.label.clone(),
                    is_about_all: survey
                        .sinks
                        .iter()
                        .all(|sink| sink.decisions.values().any(is_alike)),
                    has_group_offsets: !survey.group.offsets.is_empty(),
                    has_offsets_elsewhere: self
                        .saved
                        .trace
                        .iter()
                        .any(|trace| !trace.positions.is_empty())
                        || !survey.positions().is_empty(),
                },
            ),
        )
    }

    /// Where reading begins in each partition that neither waits nor stops, before any gap is
    /// passed over.
    pub fn starts(
        &self,
        source: &mut dyn Source,
        logs: &BTreeMap<Partition, PartitionLog>,
    ) -> Outcome<Positions> {
        let mut starts = self.locate(source, |decision| match decision {
            Decision::StartAfresh { at, .. } => Some(*at),
            _ => None,
        })?;
        for (partition, decision) in &self.decisions {
            if let Decision::GoOn { from, .. } = decision {
                starts.insert(
                    partition.clone(),
                    from.clone().in_log_of(&logs[partition].position(0)),
                );
            }
        }
        Ok(starts)
    }

    /// Where reading goes on in each partition whose gap may be passed over.
    pub fn past_gaps(&self, source: &mut dyn Source) -> Outcome<Positions> {
        self.locate(source, |decision| match decision {
            Decision::GoOn { past_gap, .. } => *past_gap,
            _ => None,
        })
    }

    fn locate(
        &self,
        source: &mut dyn Source,
        wanted: impl Fn(&Decision) -> Option<Start>,
    ) -> Outcome<Positions> {
        let mut asked: Vec<(Start, Vec<Partition>)> = Vec::new();
        for (partition, start) in self
            .decisions
            .iter()
            .filter_map(|(each, decision)| Some((each, wanted(decision)?)))
        {
            match asked.iter_mut().find(|(known, _)| *known == start) {
                Some((_, partitions)) => partitions.push(partition.clone()),
                None => asked.push((start, vec![partition.clone()])),
            }
        }
        let mut found = Positions::new();
        for (start, partitions) in asked {
            found.extend(
                source
                    .locate(&partitions, start)
                    .map_err(ConnectorError::at_source)?,
            );
        }
        Ok(found)
    }

    /// `for sink orders, `, or nothing.
    pub fn preamble(&self) -> String {
        self.label
            .as_ref()
            .map(|label| printable(&format!("for sink {label}, ")))
            .unwrap_or_default()
    }
}
