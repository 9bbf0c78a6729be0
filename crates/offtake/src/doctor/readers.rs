//! How near retention is to each group's and each pipeline's unread records.

use std::collections::BTreeMap;

use offtake_core::{FatalError, Partition, now_ms};
use offtake_kafka::{Admin, Margin, Retention, Survey};
use serde::Serialize;

pub struct Reader {
    kind: &'static str,
    name: String,
    pub positions: BTreeMap<Partition, i64>,
}

/// A reader's standing in one topic.
#[derive(Clone, Serialize)]
pub struct Backlog {
    /// `group` or `pipeline`.
    pub kind: &'static str,
    pub name: String,
    pub topic: String,
    pub lag: i64,
    /// Offsets that were deleted unread.
    pub lost: i64,
    /// Until retention may delete an unread record, should the reader stand still.
    pub seconds_left: f64,
    /// Of the partition that is worst off.
    #[serde(skip)]
    pub margin: Option<Margin>,
    #[serde(skip)]
    pub unread: Unread,
}

/// The most that any one partition has.
#[derive(Clone, Copy, Default)]
pub struct Unread {
    pub age_seconds: f64,
    pub bytes: f64,
    /// Bytes a second.
    pub rate: f64,
}

impl Reader {
    pub fn new(kind: &'static str, name: &str, positions: BTreeMap<Partition, i64>) -> Self {
        Self { kind, name: name.to_owned(), positions }
    }

    pub fn groups(admin: &Admin, unchecked: &mut Vec<String>) -> Vec<Self> {
        let mut names = admin.group_names().unwrap_or_else(|failure| {
            unchecked.push(format!("the groups: {failure}"));
            Vec::new()
        });
        names.sort();
        let read = |name: String| {
            let positions = admin.offsets_of_group(&name);
            let positions = positions.map_err(|failure| unchecked.push(format!("group {name}: {failure}"))).ok()?;
            Some(Self::new("group", &name, positions))
        };
        names.into_iter().filter_map(read).collect()
    }

    pub fn backlogs(&self, admin: &Admin, survey: &Survey) -> Result<Vec<Backlog>, FatalError> {
        let mut backlogs = Vec::new();
        for topic in &survey.topics {
            let Ok(retention) = topic.settings.as_ref().map(Retention::of) else { continue };
            let standings = topic.partitions.iter().filter(|held| held.leader.is_some()).filter_map(|held| {
                let partition = Partition::new(&topic.name, held.number);
                Some((*self.positions.get(&partition)?, partition, held))
            });
            let standings: Vec<_> = standings.collect();
            if standings.is_empty() {
                continue;
            }
            let behind = standings.iter().filter(|(position, _, held)| *position < held.end);
            let times =
                admin.times_at(&behind.map(|(position, partition, _)| (partition.clone(), *position)).collect())?;
            let (mut lag, mut lost, mut margin, mut most) = (0, 0, None, Unread::default());
            for (position, partition, held) in standings {
                let unread = (held.end - position.max(held.first)).max(0);
                let age = times.get(&partition).map_or(0, |time| now_ms().saturating_sub(*time).max(0)) as f64 / 1000.0;
                let [bytes, rate] =
                    [unread as f64, held.offsets_per_second].map(|count| count * topic.bytes_per_offset());
                margin = Margin::thinner(margin, retention.margin(age, bytes, rate));
                most = Unread {
                    age_seconds: most.age_seconds.max(age),
                    bytes: most.bytes.max(bytes),
                    rate: most.rate.max(rate),
                };
                (lag, lost) = (lag + unread, lost + (held.first - position).max(0));
            }
            let seconds_left =
                if lost > 0 { 0.0 } else { margin.map_or(f64::INFINITY, |each| each.seconds_left.round()) };
            let (kind, name, topic) = (self.kind, self.name.clone(), topic.name.clone());
            backlogs.push(Backlog { kind, name, topic, lag, lost, seconds_left, margin, unread: most });
        }
        Ok(backlogs)
    }
}
