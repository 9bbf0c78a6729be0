//! The topics. Each is a folder with a `topic` document and a log folder per partition.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use offtake_log::{Error, Log, LogConfig, Storage};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::api_error::{ApiError, ErrorCode};
use crate::partition::HostedPartition;
use crate::settings::{BrokerSettings, MAX_PARTITIONS_PER_TOPIC, Overrides};

/// The coordinator's journal, which clients expect to find under this name. They may only read it.
pub(crate) const INTERNAL_TOPIC: &str = "__consumer_offsets";
const TOPIC_FILE: &str = "topic";
/// Renaming the document to this deletes the topic, and needs no free space.
const DELETED_FILE: &str = "deleted";
const MAX_PARTITIONS: usize = 100_000;
const MAX_NAME_BYTES: usize = 249;

#[derive(Serialize, Deserialize)]
struct TopicDocument {
    id: u128,
    partitions: i32,
    overrides: Overrides,
}

/// A topic at one moment; a change replaces it.
pub(crate) struct HostedTopic {
    pub name: String,
    pub id: Uuid,
    pub overrides: Overrides,
    pub config: LogConfig,
    pub partitions: Vec<Arc<HostedPartition>>,
}

impl HostedTopic {
    pub fn is_internal(&self) -> bool {
        self.name == INTERNAL_TOPIC
    }

    pub fn check_writable(&self) -> Result<(), ApiError> {
        if self.is_internal() {
            return Err(ApiError::new(
                ErrorCode::InvalidTopicException,
                "only the broker can change its internal topic",
            ));
        }
        Ok(())
    }

    pub fn partition(&self, index: i32) -> Result<&Arc<HostedPartition>, ErrorCode> {
        let partition = usize::try_from(index)
            .ok()
            .and_then(|index| self.partitions.get(index));
        partition.ok_or(ErrorCode::UnknownTopicOrPartition)
    }
}

/// What a topic is to become.
pub(crate) struct TopicDefinition {
    pub partitions: i32,
    pub overrides: Overrides,
}

pub(crate) struct Topics {
    storage: Arc<Storage>,
    settings: Arc<BrokerSettings>,
    dir: PathBuf,
    by_name: RwLock<BTreeMap<String, Arc<HostedTopic>>>,
    names: RwLock<HashMap<Uuid, String>>,
    revision: AtomicU64,
    /// Changes take turns, and wait for the disk without holding up lookups.
    changing: Mutex<()>,
}

impl Topics {
    pub fn open(
        storage: Arc<Storage>,
        settings: Arc<BrokerSettings>,
        dir: PathBuf,
    ) -> Result<Self, crate::Error> {
        storage.create_dir(&dir)?;
        let topics = Self {
            storage,
            settings,
            dir,
            by_name: RwLock::default(),
            names: RwLock::default(),
            revision: AtomicU64::new(0),
            changing: Mutex::default(),
        };
        for name in topics.storage.list(&topics.dir)? {
            let dir = topics.dir.join(&name);
            // File managers leave files of their own about.
            let listing = topics.storage.disk().list(&dir);
            if listing.is_err_and(|error| error.kind() == std::io::ErrorKind::NotADirectory) {
                continue;
            }
            match topics
                .storage
                .load::<TopicDocument>(&dir.join(TOPIC_FILE))?
            {
                Some(document) => topics.recover(&name, document)?,
                None => topics.remove_leftovers(&dir)?,
            }
        }
        Ok(topics)
    }

    fn recover(&self, name: &str, document: TopicDocument) -> Result<(), crate::Error> {
        let config = self.settings.log_config(&document.overrides);
        let config = config.map_err(|error| crate::Error::Topic {
            name: name.to_owned(),
            problem: error.to_string(),
        })?;
        let entries = self.storage.list(&self.dir.join(name))?;
        let present = entries
            .iter()
            .filter(|entry| entry.parse::<u32>().is_ok())
            .count();
        if present < document.partitions as usize {
            tracing::warn!(
                "topic {name} has folders for {present} of its {} partitions; the rest start empty",
                document.partitions
            );
        }
        Ok(self.install(name, document, config, &[])?)
    }

    /// Lists the coordinator's journal as the internal topic.
    pub fn add_internal_topic(&self, journal: Arc<HostedPartition>, config: LogConfig) {
        let overrides = [
            ("cleanup.policy", "compact".to_owned()),
            ("segment.bytes", config.segment_bytes.to_string()),
            (
                "delete.retention.ms",
                config.delete_retention_ms.to_string(),
            ),
        ];
        let topic = HostedTopic {
            name: INTERNAL_TOPIC.to_owned(),
            // Kafka keeps the lowest ids for itself, and a random one is never among them.
            id: Uuid::from_u128(2),
            overrides: overrides
                .map(|(name, value)| (name.to_owned(), value))
                .into(),
            config,
            partitions: vec![journal],
        };
        self.publish(topic);
    }

    pub fn get(&self, name: &str) -> Result<Arc<HostedTopic>, ErrorCode> {
        self.by_name
            .read()
            .get(name)
            .cloned()
            .ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    /// Like [`Self::get`], but tells a name that no topic can have from one that none has.
    pub fn get_checked(&self, name: &str) -> Result<Arc<HostedTopic>, ApiError> {
        check_name(name)?;
        Ok(self.get(name)?)
    }

    pub fn get_by_id(&self, id: Uuid) -> Result<Arc<HostedTopic>, ErrorCode> {
        let named = self
            .names
            .read()
            .get(&id)
            .and_then(|name| self.get(name).ok());
        named
            .filter(|topic| topic.id == id)
            .ok_or(ErrorCode::UnknownTopicId)
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<Arc<HostedPartition>, ErrorCode> {
        self.get(topic)?.partition(index).cloned()
    }

    pub fn all(&self) -> Vec<Arc<HostedTopic>> {
        self.by_name.read().values().cloned().collect()
    }

    /// Rises after each change, so that a caller can tell when to look at the topics again.
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    /// Creates a topic, and returns its id. With `dry_run`, only checks that it could.
    pub fn create(
        &self,
        name: &str,
        definition: TopicDefinition,
        dry_run: bool,
    ) -> Result<Uuid, ApiError> {
        let _guard = self.changing.lock();
        check_name(name)?;
        if self.get(name).is_ok() {
            return Err(ApiError::new(
                ErrorCode::TopicAlreadyExists,
                format!("Topic '{name}' already exists."),
            ));
        }
        let config = self.check(&definition, 0)?;
        if dry_run {
            return Ok(Uuid::nil());
        }
        let dir = self.dir.join(name);
        self.storage.create_dir(&dir)?;
        if self
            .storage
            .load::<TopicDocument>(&dir.join(TOPIC_FILE))?
            .is_some()
        {
            let problem = format!(
                "{} holds another topic; choose a name that differs by more than case",
                dir.display()
            );
            return Err(ApiError::new(ErrorCode::InvalidTopicException, problem));
        }
        self.remove_leftovers(&dir)?;
        let document = TopicDocument {
            id: Uuid::new_v4().as_u128(),
            partitions: definition.partitions,
            overrides: definition.overrides,
        };
        let id = Uuid::from_u128(document.id);
        let created = self
            .storage
            .create_dir(&dir)
            .and_then(|()| self.save(name, document, config, &[]));
        if created.is_err() {
            self.storage
                .rename(&dir.join(TOPIC_FILE), &dir.join(DELETED_FILE))
                .ok();
            self.remove_leftovers(&dir).ok();
        }
        created?;
        tracing::info!(
            "created topic {name} (partitions: {})",
            definition.partitions
        );
        Ok(id)
    }

    /// Changes a topic's settings or adds partitions.
    pub fn alter(
        &self,
        name: &str,
        dry_run: bool,
        change: impl FnOnce(&mut TopicDefinition) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let _guard = self.changing.lock();
        let topic = self.get(name)?;
        topic.check_writable()?;
        let existing = topic.partitions.len();
        let mut definition = TopicDefinition {
            partitions: existing as i32,
            overrides: topic.overrides.clone(),
        };
        change(&mut definition)?;
        let config = self.check(&definition, existing)?;
        if dry_run
            || (definition.partitions as usize == existing
                && definition.overrides == topic.overrides)
        {
            return Ok(());
        }
        let document = TopicDocument {
            id: topic.id.as_u128(),
            partitions: definition.partitions,
            overrides: definition.overrides,
        };
        self.save(name, document, config.clone(), &topic.partitions)?;
        for partition in &topic.partitions {
            partition.with(|log| {
                log.set_config(config.clone());
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn delete(&self, topic: &HostedTopic) -> Result<(), ApiError> {
        let _guard = self.changing.lock();
        let topic = self.get_by_id(topic.id)?;
        topic.check_writable()?;
        let dir = self.dir.join(&topic.name);
        self.storage
            .rename(&dir.join(TOPIC_FILE), &dir.join(DELETED_FILE))?;
        self.by_name.write().remove(&topic.name);
        self.names.write().remove(&topic.id);
        self.revision.fetch_add(1, Ordering::SeqCst);
        for partition in &topic.partitions {
            drop(partition.close());
        }
        tracing::info!("deleted topic {} on request", topic.name);
        Ok(self.remove_leftovers(&dir)?)
    }

    fn check(&self, definition: &TopicDefinition, existing: usize) -> Result<LogConfig, ApiError> {
        if !(1..=MAX_PARTITIONS_PER_TOPIC).contains(&definition.partitions) {
            let problem = format!("a topic has from 1 to {MAX_PARTITIONS_PER_TOPIC} partitions");
            return Err(ApiError::new(ErrorCode::InvalidPartitions, problem));
        }
        let total: usize = self
            .by_name
            .read()
            .values()
            .map(|topic| topic.partitions.len())
            .sum();
        if total - existing + definition.partitions as usize > MAX_PARTITIONS {
            let problem =
                format!("the broker holds at most {MAX_PARTITIONS} partitions; delete some topics");
            return Err(ApiError::new(ErrorCode::PolicyViolation, problem));
        }
        Ok(self.settings.log_config(&definition.overrides)?)
    }

    fn save(
        &self,
        name: &str,
        document: TopicDocument,
        config: LogConfig,
        open: &[Arc<HostedPartition>],
    ) -> Result<(), Error> {
        self.storage
            .save(&self.dir.join(name).join(TOPIC_FILE), &document)?;
        self.install(name, document, config, open)
    }

    /// Opens the partitions that are not yet `open`, and makes the topic visible.
    fn install(
        &self,
        name: &str,
        document: TopicDocument,
        config: LogConfig,
        open: &[Arc<HostedPartition>],
    ) -> Result<(), Error> {
        let mut partitions = open.to_vec();
        for index in open.len() as i32..document.partitions {
            let dir = self.dir.join(name).join(index.to_string());
            partitions.push(HostedPartition::new(Log::open(
                self.storage.clone(),
                &dir,
                config.clone(),
            )?));
        }
        let id = Uuid::from_u128(document.id);
        let overrides = document.overrides;
        self.publish(HostedTopic {
            name: name.to_owned(),
            id,
            overrides,
            config,
            partitions,
        });
        Ok(())
    }

    fn publish(&self, topic: HostedTopic) {
        self.names.write().insert(topic.id, topic.name.clone());
        self.by_name
            .write()
            .insert(topic.name.clone(), Arc::new(topic));
        self.revision.fetch_add(1, Ordering::SeqCst);
    }

    /// Removes a folder that has no document: a deleted topic, or one that was never finished.
    fn remove_leftovers(&self, dir: &Path) -> Result<(), Error> {
        let names = self.storage.list(dir)?;
        let is_deleted = names.iter().any(|name| name == DELETED_FILE);
        for partition in names.iter().filter(|name| name.parse::<u32>().is_ok()) {
            if !is_deleted {
                return Err(Error::damaged(&dir.join(TOPIC_FILE), "it is missing"));
            }
            self.storage.remove(&dir.join(partition))?;
        }
        self.storage.sync_dir(dir)?;
        self.storage.remove(dir)?;
        self.storage.sync_dir(&self.dir)
    }
}

/// Checks that a topic may have this name.
pub fn check_topic_name(name: &str) -> Result<(), crate::Error> {
    check_name(name).map_err(|error| crate::Error::Topic {
        name: name.to_owned(),
        problem: error.message,
    })
}

pub(crate) fn check_name(name: &str) -> Result<(), ApiError> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(is_legal)
        && name != "."
        && name != ".."
    {
        return Ok(());
    }
    let problem = format!(
        "a topic's name has 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores, \
         and is not `.` or `..`"
    );
    Err(ApiError::new(ErrorCode::InvalidTopicException, problem))
}
