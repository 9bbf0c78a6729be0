//! Asks clusters for what the diagnosis needs: their topics' sizes, rates and settings, and where
//! consumers stand.

use std::collections::BTreeMap;

use offtake_core::{FatalError, Partition, ProducerSettings};
use offtake_kafka::{Admin, ClusterReport};

use super::backlog::{ConsumerKind, ConsumerPositions};
use super::diagnosis::Diagnosis;
use super::finding::RemedyTarget;
use super::profile::{DEFAULT_CHECK_SECONDS, TopicProfile};
use super::rules;
use crate::connection::ConnectionOptions;
use crate::topics;

/// What to look at.
pub struct Examination<'a> {
    /// Empty is all of a cluster's topics, or all that the pipelines read.
    pub topics: &'a [String],
    /// The disk space that they may take, on all brokers together. `None` takes what the brokers
    /// report.
    pub disk_bytes: Option<f64>,
}

/// A pipeline that reads from Kafka.
pub struct PipelineSource<'a> {
    pub name: &'a str,
    pub cluster: &'a ProducerSettings,
    /// Where a run would begin.
    pub positions: &'a BTreeMap<Partition, i64>,
    /// The saved positions, if a tombstone deletes a row.
    pub tombstone_positions: Option<&'a BTreeMap<Partition, i64>>,
}

impl Examination<'_> {
    /// The consumers are the cluster's groups.
    pub fn of_cluster(&self, connection: &ConnectionOptions<'_>) -> Result<Diagnosis, FatalError> {
        let admin = Admin::new(&connection.settings()?)?;
        let survey = match self.topics {
            [] => admin.survey_those_left(&topics::user_topic_names(&admin)?)?,
            named => admin.survey(named)?,
        };
        let mut diagnosis = Diagnosis::default();
        let cluster = MeasuredCluster::measure(&admin, survey, &mut diagnosis.unchecked)?;
        let groups = group_positions(&admin, &mut diagnosis.unchecked);
        let flags = connection.as_flags();
        cluster.diagnose(
            &groups,
            self.disk_bytes,
            RemedyTarget::Cluster { flags: &flags },
            &mut diagnosis,
        )?;
        Ok(diagnosis)
    }

    /// The consumers are the pipelines, each on the cluster that it reads.
    pub fn of_pipelines(&self, pipelines: &[PipelineSource<'_>]) -> Result<Diagnosis, FatalError> {
        if pipelines.is_empty() {
            return Err(FatalError::usage(
                "no pipeline of the file reads from Kafka, so it has no retention to check",
            ));
        }
        let mut clusters = BTreeMap::new();
        for pipeline in pipelines {
            let (_, members) = clusters
                .entry(&pipeline.cluster.brokers)
                .or_insert((pipeline.cluster, Vec::new()));
            members.push(pipeline);
        }
        let mut diagnosis = Diagnosis::default();
        for (cluster, members) in clusters.values() {
            self.add_pipelines(cluster, members, &mut diagnosis)?;
        }
        Ok(diagnosis)
    }

    fn add_pipelines(
        &self,
        cluster: &ProducerSettings,
        pipelines: &[&PipelineSource<'_>],
        diagnosis: &mut Diagnosis,
    ) -> Result<(), FatalError> {
        let admin = Admin::new(cluster)?;
        let survey = match self.topics {
            [] => {
                let partitions = pipelines
                    .iter()
                    .flat_map(|pipeline| pipeline.positions.keys());
                admin.survey(
                    &partitions
                        .map(|partition| partition.topic.clone())
                        .collect::<Vec<_>>(),
                )?
            }
            named => admin.survey(named)?,
        };
        let flags = format!(" --brokers {}", cluster.brokers.join(","));
        let target = RemedyTarget::Cluster { flags: &flags };
        let consumers: Vec<_> = pipelines
            .iter()
            .map(|pipeline| pipeline.consumer())
            .collect();
        let measured = MeasuredCluster::measure(&admin, survey, &mut diagnosis.unchecked)?;
        measured.diagnose(&consumers, self.disk_bytes, target, diagnosis)?;
        for pipeline in pipelines {
            let Some(positions) = pipeline.tombstone_positions else {
                continue;
            };
            let risks = admin.tombstone_risks(positions)?;
            diagnosis.add_findings(
                risks
                    .iter()
                    .filter_map(|risk| rules::check_tombstones(target, pipeline.name, risk)),
            );
        }
        Ok(())
    }
}

impl PipelineSource<'_> {
    fn consumer(&self) -> ConsumerPositions {
        ConsumerPositions {
            kind: ConsumerKind::Pipeline,
            name: self.name.to_owned(),
            positions: self.positions.clone(),
        }
    }
}

/// Adds to `unchecked` the groups that cannot be read.
fn group_positions(admin: &Admin, unchecked: &mut Vec<String>) -> Vec<ConsumerPositions> {
    let mut names = match admin.group_names() {
        Ok(names) => names,
        Err(error) => {
            unchecked.push(format!("the groups: {error}"));
            return Vec::new();
        }
    };
    names.sort();
    let mut groups = Vec::new();
    for name in names {
        match admin.offsets_of_group(&name) {
            Ok(positions) => groups.push(ConsumerPositions {
                kind: ConsumerKind::Group,
                name,
                positions,
            }),
            Err(error) => unchecked.push(format!("group {name}: {error}")),
        }
    }
    groups
}

/// A cluster's topics, with their sizes and write rates.
struct MeasuredCluster<'a> {
    admin: &'a Admin,
    survey: ClusterReport,
    profiles: Vec<TopicProfile>,
}

impl<'a> MeasuredCluster<'a> {
    /// Adds to `unchecked` the topics whose settings cannot be read.
    fn measure(
        admin: &'a Admin,
        mut survey: ClusterReport,
        unchecked: &mut Vec<String>,
    ) -> Result<Self, FatalError> {
        admin.weigh(&mut survey);
        admin.pace(&mut survey)?;
        topics::log_if_estimated(&survey.topics);
        let check_seconds = admin
            .retention_check_ms()
            .map_or(DEFAULT_CHECK_SECONDS, |millis| millis as f64 / 1000.0);
        let mut profiles = Vec::new();
        for topic in &survey.topics {
            match TopicProfile::of(topic, check_seconds) {
                Ok(profile) => profiles.push(profile),
                Err(error) => unchecked.push(error.message()),
            }
        }
        Ok(Self {
            admin,
            survey,
            profiles,
        })
    }

    /// What is free, and what these topics take already. `None` if the brokers do not say.
    fn reported_disk_bytes(&self) -> Option<f64> {
        let free = self
            .survey
            .disks
            .iter()
            .map(|disk| disk.free_bytes as f64)
            .reduce(|sum, free| sum + free)?;
        Some(
            free + self
                .profiles
                .iter()
                .filter_map(|profile| profile.bytes)
                .sum::<f64>(),
        )
    }

    fn diagnose(
        &self,
        consumers: &[ConsumerPositions],
        given_disk_bytes: Option<f64>,
        target: RemedyTarget<'_>,
        diagnosis: &mut Diagnosis,
    ) -> Result<(), FatalError> {
        let mut backlogs = Vec::new();
        for consumer in consumers {
            backlogs.extend(consumer.backlogs(self.admin, &self.survey)?);
        }
        let disk_bytes = given_disk_bytes.or(self.reported_disk_bytes());
        if disk_bytes.is_none() {
            let what =
                "whether the disks will fill, since their size is unknown. Give it as `--disk`";
            diagnosis.unchecked.push(what.into());
        }
        diagnosis.add_cluster(&self.profiles, &backlogs, disk_bytes, target);
        Ok(())
    }
}
