//! Each remedy clears its finding, over seeded clusters.

use std::collections::BTreeSet;

use offtake_kafka::{Retention, Setting, SettingOrigin, Settings, TombstoneRisk};

use super::backlog::Unread;
use super::finding::RemedyTarget;
use super::profile::TopicProfile;
use super::*;
use crate::topic_settings::parse_assignment;

const CLUSTER: RemedyTarget<'_> = RemedyTarget::Cluster { flags: "" };

#[derive(Clone)]
struct Topic {
    settings: Settings,
    rates: Vec<f64>,
    replicas: usize,
    bytes: f64,
    unread: Unread,
    lost: i64,
}

/// Evenly spread over the orders of magnitude.
fn up_to(random: &mut fastrand::Rng, max: f64) -> f64 {
    max.powf(random.f64()).floor()
}

impl Topic {
    fn random(random: &mut fastrand::Rng) -> Self {
        let rates = (0..random.usize(1..6))
            .map(|_| up_to(random, 1e7) - 1.0)
            .collect::<Vec<_>>();
        let unread = Unread {
            age_seconds: up_to(random, 1e7),
            bytes: up_to(random, 1e11),
            rate: rates[0],
        };
        let (replicas, bytes, lost) = (
            random.usize(1..4),
            up_to(random, 1e12),
            random.i64(-5..2).max(0),
        );
        let mut topic = Self {
            settings: Settings::new(),
            rates,
            replicas,
            bytes,
            unread,
            lost,
        };
        topic.set(&format!(
            "cleanup.policy={}",
            ["delete", "delete", "compact", "compact,delete"][random.usize(..4)]
        ));
        for (name, min) in [
            ("retention.ms", -2.0),
            ("retention.bytes", -2.0),
            ("segment.ms", 0.0),
            ("segment.bytes", 1_048_575.0),
        ] {
            if random.bool() {
                topic.set(&format!("{name}={}", min + up_to(random, 1e11)));
            }
        }
        topic
    }

    fn set(&mut self, text: &str) {
        let (name, value) = parse_assignment(text).unwrap();
        self.settings.insert(
            name,
            Setting {
                value,
                origin: SettingOrigin::Topic,
            },
        );
    }

    fn apply(&mut self, remedy: &str) {
        for setting in remedy.split(" --set ").skip(1) {
            self.set(setting);
        }
    }
}

fn findings(topics: &[Topic], disk_bytes: f64) -> Vec<Finding> {
    let (mut profiles, mut backlogs, mut tombstones) = (Vec::new(), Vec::new(), Vec::new());
    for (
        index,
        topic @ &Topic {
            replicas,
            bytes,
            unread,
            lost,
            ..
        },
    ) in topics.iter().enumerate()
    {
        let (name, retention) = (index.to_string(), Retention::of(&topic.settings));
        let margin = retention.margin(unread.age_seconds, unread.bytes, unread.rate);
        let seconds_left = margin.map_or(f64::INFINITY, |margin| margin.seconds_left);
        backlogs.push(Backlog {
            kind: ConsumerKind::Group,
            name: "g".into(),
            topic: name.clone(),
            lag: 1,
            lost,
            seconds_left,
            margin,
            unread,
        });
        let (kept_seconds, behind_seconds) = (retention.tombstone_seconds, unread.age_seconds);
        let risk = TombstoneRisk {
            topic: name.clone(),
            kept_seconds,
            behind_seconds,
        };
        tombstones.extend(rules::check_tombstones(CLUSTER, "p", &risk));
        profiles.push(TopicProfile {
            name,
            replicas,
            retention,
            rates: topic.rates.clone(),
            check_seconds: 300.0,
            bytes: Some(bytes),
            is_estimated: false,
            has_records: true,
            idle_partitions: 0,
        });
    }
    let mut diagnosis = Diagnosis::default();
    diagnosis.add_cluster(&profiles, &backlogs, Some(disk_bytes), CLUSTER);
    diagnosis.findings.into_iter().chain(tombstones).collect()
}

#[test]
fn every_remedy_clears_its_finding_and_no_note_has_one() {
    let (mut random, mut fixed, mut noted) = (
        fastrand::Rng::with_seed(15),
        BTreeSet::new(),
        BTreeSet::new(),
    );
    for _ in 0..3000 {
        let topics: Vec<_> = (0..random.usize(1..5))
            .map(|_| Topic::random(&mut random))
            .collect();
        let disk_bytes = 1e6 * up_to(&mut random, 1e8);
        for finding in findings(&topics, disk_bytes) {
            if finding.severity == FindingSeverity::Note {
                assert_eq!(finding.remedy, "");
                noted.insert(finding.code);
            } else if !finding.remedy.is_empty() {
                let mut topics = topics.clone();
                let topic = &mut topics[finding.topic.parse::<usize>().unwrap()];
                let deleted = Retention::of(&topic.settings).deletes;
                topic.apply(&finding.remedy);
                assert_eq!(
                    Retention::of(&topic.settings).deletes,
                    deleted,
                    "live keys would expire"
                );
                // Once the disks suffice, a note may still say what faster writes would do.
                let is_same = |other: &&Finding| {
                    (other.code, &other.topic) == (finding.code, &finding.topic)
                        && (other.code, other.severity) != ("disk-will-fill", FindingSeverity::Note)
                };
                let left = findings(&topics, disk_bytes)
                    .iter()
                    .find(is_same)
                    .map(|other| other.message.clone());
                assert_eq!(
                    left, None,
                    "after `{}` for: {}",
                    finding.remedy, finding.message
                );
                fixed.insert(finding.code);
            }
        }
    }
    assert_eq!(
        (fixed.len(), noted.len(), fixed.union(&noted).count()),
        (6, 5, 8),
        "{fixed:?} {noted:?}"
    );
}
