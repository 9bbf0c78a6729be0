//! The doctor's report, which is also its JSON output.

use serde::Serialize;

use super::backlog::Backlog;
use super::finding::{Finding, RemedyTarget};
use super::profile::{Forecast, TopicProfile, Total};
use super::{disks, rules};

#[derive(Default, Serialize)]
pub struct Diagnosis {
    /// The warnings come first.
    pub findings: Vec<Finding>,
    pub topics: Vec<Forecast>,
    pub total: Total,
    #[serde(rename = "readers")]
    pub backlogs: Vec<Backlog>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
}

impl Diagnosis {
    /// `disk_bytes` is the disk space for these topics, if it is known.
    pub(super) fn add_cluster(
        &mut self,
        topics: &[TopicProfile],
        backlogs: &[Backlog],
        disk_bytes: Option<f64>,
        target: RemedyTarget<'_>,
    ) {
        let forecasts: Vec<_> = topics.iter().map(TopicProfile::forecast).collect();
        let mut findings = Vec::new();
        for (profile, forecast) in topics.iter().zip(&forecasts) {
            findings.extend(rules::check_topic(target, profile, forecast));
            let own = backlogs
                .iter()
                .filter(|backlog| backlog.topic == profile.name);
            findings
                .extend(own.filter_map(|backlog| rules::check_backlog(target, profile, backlog)));
            self.total.add(forecast);
        }
        if let Some(disk_bytes) = disk_bytes {
            findings.extend(disks::check(target, disk_bytes, topics, &forecasts));
        }
        self.add_findings(findings);
        self.topics.extend(forecasts);
        self.backlogs.extend_from_slice(backlogs);
    }

    pub(super) fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings);
        self.findings.sort_by_key(|finding| finding.severity);
    }
}
