//! `check --connect`: what a run would find, without changing anything.

use offtake_core::text::counted;
use offtake_core::{DeadLetters, FatalError, Partition, Positions, Store, pick};
use offtake_engine::start::Survey;
use offtake_kafka::RequiredAcl;
use offtake_local::disk;
use offtake_sink::SinkContext;

use crate::input::Input;
use crate::offsets::{lost_output, survey};
use crate::schemas::Schemas;
use crate::stores::{retry_briefly, with_stores};
use crate::wiring::{dead_letter_topic_at_source, read_only_plan, read_only_source};
use crate::{Failure, PartitionOffsets, Pipeline, offsets, sinks};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inspection {
    /// What was found of the source, the saved positions and each sink. One that fails does not
    /// hide the others.
    pub findings: Vec<Result<String, Failure>>,
    /// What does not keep a run from starting, and could lose or double records later.
    pub warnings: Vec<String>,
    /// Where a run would start, and why.
    pub partitions: Vec<PartitionOffsets>,
}

/// An [`Inspection`] whose errors can still be given flags.
#[derive(Default)]
struct RawInspection {
    findings: Vec<Result<String, FatalError>>,
    warnings: Vec<String>,
    partitions: Vec<PartitionOffsets>,
}

/// A survey, with the number of each store's set.
type Surveyed = (Survey, Vec<u32>);

/// Only a run that nothing went before is called a first start.
fn without_positions(partitions: &[PartitionOffsets]) -> &'static str {
    let has = |decision| partitions.iter().any(|it| it.decision == decision);
    if has("wait") {
        "no positions are saved, and the group's offsets are taken over once its consumer has left"
    } else if has("go-on") {
        "no positions are saved, so a run goes on from where another reader stopped"
    } else {
        "no positions are saved, so this is a first start"
    }
}

impl Pipeline {
    /// The findings of [`Self::inspect`].
    pub fn check_connections(&self) -> Vec<Result<String, Failure>> {
        self.inspect().findings
    }

    /// Tries the source, the saved positions and the sinks.
    pub fn inspect(&self) -> Inspection {
        let RawInspection {
            findings,
            warnings,
            partitions,
        } = self.report();
        let released =
            |finding: Result<_, _>| finding.map_err(|error| self.with_flags(error).into());
        Inspection {
            findings: findings.into_iter().map(released).collect(),
            warnings,
            partitions,
        }
    }

    fn report(&self) -> RawInspection {
        let (plan, mut inspection) = (&self.plan, RawInspection::default());
        let partitions = self.check_source();
        let count = |partitions: Vec<_>| {
            format!(
                "the source has {} to read",
                counted(partitions.len() as u64, "partition")
            )
        };
        inspection.findings.push(partitions.clone().map(count));
        let mut surveyed = None;
        if let Ok(partitions) = &partitions {
            inspection
                .findings
                .extend(self.missing_acls(partitions).into_iter().map(Err));
            surveyed = self.check_positions(&mut inspection);
        }

        // Without Kafka, the named topics still say which tables are meant.
        let partitions = partitions.unwrap_or_else(|_| {
            plan.source
                .topics
                .exact_names()
                .map(|topic| Partition::new(topic, 0))
                .collect()
        });
        for index in 0..plan.sinks.all().len() {
            if let Err(failure) =
                self.check_sink(index, surveyed.as_ref(), &partitions, &mut inspection)
            {
                inspection.findings.push(Err(failure));
            }
        }
        inspection.findings.extend(self.unwritable_paths().map(Err));
        if let Some(process) = &plan.process {
            inspection.findings.push(
                offtake_process::start(process, 1).map(|_| "the steps can be started".into()),
            );
        }
        inspection
            .findings
            .extend(Schemas::of(&plan.decoding).check());
        inspection.findings.dedup();
        inspection
    }

    /// A run would meet the file of dead letters only at its first bad record.
    fn unwritable_paths(&self) -> impl Iterator<Item = FatalError> {
        let letters = match &self.plan.dead_letters {
            Some(DeadLetters::File(path)) if self.plan.errors.keeps_letters() => Some(path.clone()),
            _ => None,
        };
        let sinks = self.plan.sinks.all().iter();
        let outputs = sinks.filter_map(|sink| sink.factory.local_output());
        (outputs.chain(letters)).filter_map(|path| disk::check_writable(&path).err())
    }

    /// `index` is the sink's place among the pipeline's.
    fn check_sink(
        &self,
        index: usize,
        surveyed: Option<&Surveyed>,
        partitions: &[Partition],
        inspection: &mut RawInspection,
    ) -> Result<(), FatalError> {
        let (_broker, plan) = &read_only_plan(&self.plan)?;
        // Where several sinks share their positions, one may have had nothing yet though those have
        // moved.
        let has_own_store = plan.store == Store::Sink || plan.sinks.single().is_some();
        let (saved, number) =
            match surveyed.filter(|(survey, _)| has_own_store && survey.failure().is_none()) {
                Some((survey, numbers)) => (
                    pick(&survey.sinks[index].saved.positions, partitions),
                    numbers[index],
                ),
                None => (Positions::new(), 1),
            };
        let factory = &plan.sinks.all()[index].factory;
        let report = retry_briefly(|| {
            factory.check(
                SinkContext {
                    number,
                    ..sinks::context(plan, index)
                },
                &saved,
                partitions,
            )
        })?;
        inspection
            .findings
            .extend(report.findings.into_iter().map(Ok));
        inspection.warnings.extend(report.warnings);
        Ok(())
    }

    fn check_source(&self) -> Result<Vec<Partition>, FatalError> {
        let (_broker, source) = read_only_source(&self.plan)?;
        let source = match source {
            Input::Kafka(source) => source,
            files => return Ok(files.into_source().partitions()?),
        };
        let metadata = retry_briefly(|| source.cluster().settled_metadata())?;
        match source.cluster().describe_missing(&metadata) {
            Some(missing) => Err(FatalError::failed(format!(
                "{missing}. Create it, or correct `source.topics`"
            ))),
            None => Ok(metadata.partitions),
        }
    }

    /// Those on the source's cluster. The sink looks after its own.
    fn missing_acls(&self, partitions: &[Partition]) -> Vec<FatalError> {
        let Ok((_broker, Input::Kafka(source))) = read_only_source(&self.plan) else {
            return Vec::new();
        };
        let plan = &self.plan;
        let topics = partitions.chunk_by(|one, next| one.topic == next.topic);
        let mut needs: Vec<_> = topics
            .map(|topic| RequiredAcl::ReadTopic(&topic[0].topic))
            .collect();
        needs.extend(plan.source.group.as_deref().map(RequiredAcl::ReadGroup));
        needs.extend(dead_letter_topic_at_source(plan).map(RequiredAcl::WriteTopic));
        needs
            .iter()
            .filter_map(|need| source.admin().check_access(need).err())
            .collect()
    }

    fn check_positions(&self, inspection: &mut RawInspection) -> Option<Surveyed> {
        let surveyed = with_stores(&self.plan, |stores| {
            let survey = survey(stores)?;
            // The check of the sink gives its error.
            let is_output_gone = lost_output(&survey, stores)?.is_some();
            let partitions = offsets::describe(&survey, stores.source, is_output_gone)?;
            Ok((survey, stores.surveyor.set_numbers().to_vec(), partitions))
        });
        let (survey, numbers, partitions) = surveyed
            .map_err(|failure| inspection.findings.push(Err(failure)))
            .ok()?;
        let saved = pick(&survey.positions(), &survey.partitions);
        inspection
            .findings
            .push(match (survey.failure(), saved.len()) {
                (Some(failure), _) => Err(failure),
                (None, 0) => Ok(without_positions(&partitions).into()),
                (None, count) => Ok(format!(
                    "reading can go on from {}",
                    counted(count as u64, "saved position")
                )),
            });
        inspection.findings.extend(
            PartitionOffsets::describe_starts(&partitions)
                .into_iter()
                .map(Ok),
        );
        inspection.warnings.extend(survey.warnings());
        inspection.warnings.extend(
            survey
                .reason_to_wait()
                .map(|why| format!("a run would wait: {why}")),
        );
        if self.plan.sinks.capabilities().applies_tombstones
            && let Ok((_broker, Input::Kafka(source))) = read_only_source(&self.plan)
        {
            let offset = |partition: &Partition| {
                (
                    partition.clone(),
                    saved.get(partition).map_or(0, |at| at.offset),
                )
            };
            let risks = source
                .admin()
                .tombstone_risks(&survey.partitions.iter().map(offset).collect());
            inspection
                .warnings
                .extend(risks.iter().flatten().map(|risk| risk.message()));
        }
        inspection.partitions = partitions;
        Some((survey, numbers))
    }
}
