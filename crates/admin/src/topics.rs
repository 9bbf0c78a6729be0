//! Lists, creates, changes and deletes topics. A change returns once the cluster shows it, so that
//! the next command sees it too.

use std::time::{Duration, Instant};

use offtake_core::FatalError;
use offtake_kafka::{Admin, SettingOrigin, TopicSurvey};
use serde::Serialize;

use crate::topic_settings::check_spelling;

/// Brokers learn of a change a moment after it is made.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);
const PROPAGATION_POLL: Duration = Duration::from_millis(50);

pub struct TopicCreation<'a> {
    pub topic: &'a str,
    /// `None` takes the broker's default, as for `replicas`.
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    pub settings: &'a [(String, String)],
    /// Leaves a topic of that name as it is, and succeeds.
    pub if_not_exists: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CreationResult {
    Created,
    AlreadyExists,
}

pub struct TopicAlteration<'a> {
    pub topic: &'a str,
    /// How many it is to have in all.
    pub partitions: Option<usize>,
    pub set: &'a [(String, String)],
    /// The settings that go back to the broker's value.
    pub unset: &'a [String],
}

/// Also the JSON output of `topic alter`.
#[derive(Serialize)]
pub struct AlteredTopic {
    pub topic: String,
    pub partitions: usize,
    pub changed: Vec<SettingChange>,
}

/// `None` stands for the broker's value.
#[derive(Serialize)]
pub struct SettingChange {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// All but Kafka's internal topics.
pub fn user_topic_names(admin: &Admin) -> Result<Vec<String>, FatalError> {
    let mut names = admin.topic_names()?;
    names.retain(|name| !name.starts_with("__"));
    Ok(names)
}

/// With their sizes. A topic that has been deleted meanwhile is left out.
pub fn list(admin: &Admin, names: &[String]) -> Result<Vec<TopicSurvey>, FatalError> {
    let mut survey = admin.survey_those_left(names)?;
    admin.weigh(&mut survey);
    Ok(survey.topics)
}

/// With its sizes.
pub fn describe(admin: &Admin, topic: &str) -> Result<TopicSurvey, FatalError> {
    let mut survey = admin.survey(&[topic.to_owned()])?;
    admin.weigh(&mut survey);
    survey.topics.pop().ok_or_else(|| no_metadata(topic))
}

/// Without its sizes, which take longer to find.
pub fn look_up(admin: &Admin, topic: &str) -> Result<TopicSurvey, FatalError> {
    admin
        .survey(&[topic.to_owned()])?
        .topics
        .pop()
        .ok_or_else(|| no_metadata(topic))
}

fn no_metadata(topic: &str) -> FatalError {
    FatalError::failed(format!("Kafka says nothing of topic {topic}. Try again"))
}

pub fn log_if_estimated(topics: &[TopicSurvey]) {
    if topics.iter().any(|topic| topic.is_estimated) {
        tracing::info!(
            "sizes are estimated from the newest records, since Offtake cannot ask this cluster \
             for them"
        );
    }
}

pub fn create(admin: &Admin, creation: &TopicCreation<'_>) -> Result<CreationResult, FatalError> {
    let topic = creation.topic;
    let settings: Vec<_> = creation
        .settings
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .collect();
    let is_new = admin.create(topic, creation.partitions, creation.replicas, &settings)?;
    if !is_new && !creation.if_not_exists {
        return Err(FatalError::failed(format!(
            "topic {topic} exists already. Change it with `offtake topic alter`, or pass \
             `--if-not-exists`"
        )));
    }
    await_propagation(admin, topic, |found| found.is_some());
    Ok(if is_new {
        CreationResult::Created
    } else {
        CreationResult::AlreadyExists
    })
}

/// Changes the settings that are named, and no others.
pub fn alter(admin: &Admin, alteration: &TopicAlteration<'_>) -> Result<AlteredTopic, FatalError> {
    let topic = alteration.topic;
    let set = alteration
        .set
        .iter()
        .map(|(name, value)| (name.as_str(), Some(value.as_str())));
    let unset = alteration.unset.iter().map(|name| (name.as_str(), None));
    let changes: Vec<_> = set.chain(unset).collect();
    if changes.is_empty() && alteration.partitions.is_none() {
        return Err(FatalError::usage(
            "nothing to change. Give `--set`, `--unset` or `--partitions`",
        ));
    }
    let before = look_up(admin, topic)?;
    let had = before.partitions.len();
    let wanted = alteration.partitions.unwrap_or(had);
    if wanted < had {
        return Err(FatalError::usage(format!(
            "topic {topic} has {had} partitions, and Kafka cannot remove any. Copy it to a new \
             topic instead"
        )));
    }
    let known = before.settings.unwrap_or_default();
    for (name, _) in &changes {
        check_spelling(name, &known)?;
    }
    if !changes.is_empty() {
        admin.change_settings(topic, &changes)?;
    }
    if wanted > had {
        admin.grow(topic, wanted)?;
        tracing::warn!(
            "topic {topic} now has {wanted} partitions, so most keys go to another one than before"
        );
    }
    await_propagation(admin, topic, |found| {
        found.is_some_and(|now| shows_changes(now, wanted, &changes))
    });
    let change = |(name, value): (&str, Option<&str>)| SettingChange {
        name: name.to_owned(),
        from: known.get(name).map(|setting| setting.value.clone()),
        to: value.map(str::to_owned),
    };
    Ok(AlteredTopic {
        topic: topic.to_owned(),
        partitions: wanted,
        changed: changes.into_iter().map(change).collect(),
    })
}

fn shows_changes(topic: TopicSurvey, partitions: usize, changes: &[(&str, Option<&str>)]) -> bool {
    let settings = topic.settings.unwrap_or_default();
    let own_value = |name: &str| {
        settings
            .get(name)
            .filter(|setting| setting.origin == SettingOrigin::Topic)
            .map(|own| own.value.as_str())
    };
    topic.partitions.len() == partitions
        && changes
            .iter()
            .all(|(name, value)| own_value(name) == *value)
}

pub fn delete(admin: &Admin, topic: &str) -> Result<(), FatalError> {
    admin.delete(topic)?;
    await_propagation(admin, topic, |found| found.is_none());
    Ok(())
}

/// Running out of time is no error, since the change has been made.
fn await_propagation(admin: &Admin, topic: &str, is_visible: impl Fn(Option<TopicSurvey>) -> bool) {
    let began = Instant::now();
    loop {
        let found = look_up(admin, topic).ok();
        if is_visible(found) || began.elapsed() >= PROPAGATION_TIMEOUT {
            return;
        }
        std::thread::sleep(PROPAGATION_POLL);
    }
}
