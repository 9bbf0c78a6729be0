//! `offsets reset`: finds the offsets that `--to` means.

use std::str::FromStr;

use offtake_config::Plan;
use offtake_core::{FatalError, Partition, RangeKind, Start, Store};
use offtake_engine::Outcome;
use offtake_engine::start::{CommittedBy, SinkSurvey, Survey};

use super::changes::ResetLine;
use super::overwrite::{Offsets, Overwrite, check_within, lock_unless_fenced};
use super::survey::survey;
use crate::stores::{Stores, with_stores};
use crate::{Failure, Pipeline};

/// Parsed from `earliest`, `latest`, an RFC 3339 time or an offset, or for a reset alone from
/// `saved` or `group`.
#[derive(Clone, Copy, Debug)]
pub struct ResetTarget(ResetTo);

#[derive(Clone, Copy, Debug, PartialEq)]
enum ResetTo {
    At(Start),
    Saved,
    Group,
}

impl ResetTarget {
    pub const EARLIEST: Self = Self(ResetTo::At(Start::Earliest));
    pub const LATEST: Self = Self(ResetTo::At(Start::Latest));
    /// Keeps the offsets, and accepts the present target, topics and group.
    pub const SAVED: Self = Self(ResetTo::Saved);
    /// Takes the offsets of the pipeline's group.
    pub const GROUP: Self = Self(ResetTo::Group);

    /// From milliseconds since 1970, or an RFC 3339 time.
    pub fn time(text: &str) -> Result<Self, Failure> {
        match offtake_config::parse_start(text) {
            Some(Start::Offset(millis) | Start::Time(millis)) => {
                Ok(Self(ResetTo::At(Start::Time(millis))))
            }
            _ => Err(Failure::usage(
                "give milliseconds since 1970, or a time such as 2026-01-31T12:00:00Z",
            )),
        }
    }

    pub(crate) fn start(self) -> Result<Start, FatalError> {
        match self.0 {
            ResetTo::At(start) => Ok(start),
            ResetTo::Saved | ResetTo::Group => Err(FatalError::usage(
                "`saved` and `group` are for `offsets reset`. Give `earliest`, `latest`, a time \
                 or an offset",
            )),
        }
    }
}

impl FromStr for ResetTarget {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        match text.trim().to_lowercase().as_str() {
            "saved" => Ok(Self::SAVED),
            "group" => Ok(Self::GROUP),
            _ => offtake_config::parse_start(text)
                .map(|start| Self(ResetTo::At(start)))
                .ok_or_else(|| {
                    Failure::usage(
                        "give `earliest`, `latest`, a time such as 2026-01-31T12:00:00Z or an \
                         offset, or for a reset `saved` or `group`",
                    )
                }),
        }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reset {
    pub to: ResetTarget,
    /// Empty is all of them, as is `partitions`.
    pub topics: Vec<String>,
    pub partitions: Vec<i32>,
    /// The `id`, table, topic or path of one of several sinks. `None` is all of them.
    pub sink: Option<String>,
    pub dry_run: bool,
}

impl Reset {
    pub fn to(to: ResetTarget) -> Self {
        Self {
            to,
            topics: Vec::new(),
            partitions: Vec::new(),
            sink: None,
            dry_run: false,
        }
    }

    fn narrow(&self, all: &[Partition]) -> Result<Vec<Partition>, FatalError> {
        let is_chosen = |each: &&Partition| {
            (self.topics.is_empty() || self.topics.contains(&each.topic))
                && (self.partitions.is_empty() || self.partitions.contains(&each.number))
        };
        let chosen: Vec<_> = all.iter().filter(is_chosen).cloned().collect();
        let all_found = self
            .topics
            .iter()
            .all(|topic| chosen.iter().any(|each| each.topic == *topic))
            && self
                .partitions
                .iter()
                .all(|number| chosen.iter().any(|each| each.number == *number));
        if all_found && !chosen.is_empty() {
            Ok(chosen)
        } else {
            Err(FatalError::usage(
                "the pipeline reads no such topic or partition; `offtake offsets show` lists \
                 those that it does",
            ))
        }
    }
}

impl Pipeline {
    /// Moves positions. With positions in a table, a running pipeline goes on from there; otherwise
    /// it must be stopped.
    pub fn reset(&self, reset: &Reset) -> Result<Vec<ResetLine>, Failure> {
        let _lock = lock_unless_fenced(&self.plan, reset.dry_run)?;
        with_stores(&self.plan, |stores| {
            let survey = survey(stores)?;
            let chosen = reset.narrow(&survey.partitions)?;
            let sinks = stores.chosen(reset.sink.as_deref())?;
            let offsets = match reset.to.0 {
                ResetTo::At(start) => {
                    let located = locate(stores, &survey, &chosen, start)?;
                    sinks.map(|index| (index, located.clone())).collect()
                }
                ResetTo::Group => sinks
                    .map(|index| {
                        Ok((
                            index,
                            of_group(&self.plan, &survey, &survey.sinks[index], &chosen)?,
                        ))
                    })
                    .collect::<Result<_, FatalError>>()?,
                ResetTo::Saved => sinks
                    .map(|index| Ok((index, as_saved(&survey, &survey.sinks[index], &chosen)?)))
                    .collect::<Result<_, FatalError>>()?,
            };
            // Where nothing else is wrong, what `saved` accepts is the target as it is.
            let forgets_delivery = match reset.to.0 {
                ResetTo::At(start) => start == Start::Earliest,
                ResetTo::Saved => survey.failure_among(|_| true).is_none(),
                ResetTo::Group => false,
            };
            let kind = if matches!(reset.to.0, ResetTo::At(_)) {
                RangeKind::Reset
            } else {
                RangeKind::Keep
            };
            Overwrite {
                offsets,
                kind,
                forgets_delivery,
                dry_run: reset.dry_run,
            }
            .apply(stores, &survey)
        })
        .map_err(Failure::from)
    }
}

fn locate(
    stores: &mut Stores<'_>,
    survey: &Survey,
    chosen: &[Partition],
    start: Start,
) -> Outcome<Offsets> {
    let Start::Offset(offset) = start else {
        return Ok(stores
            .source
            .locate(chosen, start)?
            .into_iter()
            .map(|(each, at)| (each, at.offset))
            .collect());
    };
    for (partition, end) in stores.source.locate(chosen, Start::Latest)? {
        check_within(
            &partition,
            offset,
            survey.logs[&partition].start,
            end.offset,
        )?;
    }
    Ok(chosen
        .iter()
        .map(|partition| (partition.clone(), offset))
        .collect())
}

fn of_group(
    plan: &Plan,
    survey: &Survey,
    sink: &SinkSurvey,
    chosen: &[Partition],
) -> Result<Offsets, FatalError> {
    let Some(group) = &plan.source.group else {
        return Err(FatalError::usage(
            "this pipeline has no group whose offsets it reads. Set `source.group`",
        ));
    };
    let offset = |partition: &Partition| {
        let own = sink
            .saved
            .positions
            .get(partition)
            .map(|saved| saved.offset);
        let offset = match survey.group.offsets.get(partition) {
            // A copy lags behind the position, so taking it after a run would go back.
            Some(copy) if matches!(copy.committed_by, CommittedBy::OwnCopy { .. }) => {
                own.max(Some(copy.position.offset))
            }
            Some(committed) => Some(committed.position.offset),
            None if plan.store == Store::Broker => own.max(
                survey
                    .hand_over
                    .offsets
                    .get(partition)
                    .map(|handed_over| handed_over.offset),
            ),
            None => None,
        };
        Some((partition.clone(), offset?))
    };
    let offsets: Offsets = chosen.iter().filter_map(offset).collect();
    if offsets.is_empty() {
        return Err(FatalError::usage(format!(
            "group {group} has no offsets for these partitions. Nothing was changed"
        )));
    }
    Ok(offsets)
}

/// From whatever has held the sink's positions. A group's copy is not among that.
fn as_saved(
    survey: &Survey,
    sink: &SinkSurvey,
    chosen: &[Partition],
) -> Result<Offsets, FatalError> {
    let others = survey.positions();
    let offset = |partition: &Partition| {
        let in_group = survey
            .group
            .offsets
            .get(partition)
            .filter(|it| it.committed_by == CommittedBy::Itself);
        let places = [
            survey.other_stores.get(partition),
            sink.saved.positions.get(partition),
            in_group.map(|committed| &committed.position),
            sink.saved
                .trace
                .as_ref()
                .and_then(|trace| trace.positions.get(partition)),
            if sink.saved.positions.is_empty() {
                others.get(partition)
            } else {
                None
            },
        ];
        Some((
            partition.clone(),
            places.into_iter().flatten().next()?.offset,
        ))
    };
    let offsets: Offsets = chosen.iter().filter_map(offset).collect();
    if offsets.is_empty() {
        return Err(FatalError::usage(
            "nothing holds this pipeline's offsets any longer. Give `--to` another place, or run \
             `offtake offsets import`",
        ));
    }
    Ok(offsets)
}
