//! The topics. Each is a folder with a `topic` document and a log folder per partition.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use offtake_log::{Error, Log, LogConfig, Storage};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::failure::{Code, Failure};
use crate::partition::Partition;
use crate::settings::{MAX_PARTITIONS_PER_TOPIC, Overrides, Settings};

/// The coordinator's journal, which clients expect to find under this name. They may only read it.
pub(crate) const INTERNAL_TOPIC: &str = "__consumer_offsets";
const TOPIC_FILE: &str = "topic";
/// Renaming the document to this deletes the topic, and needs no free space.
const DELETED_FILE: &str = "deleted";
const MAX_PARTITIONS: usize = 100_000;
const MAX_NAME_BYTES: usize = 249;

#[derive(Serialize, Deserialize)]
struct Document {
    id: u128,
    partitions: i32,
    overrides: Overrides,
}

/// A topic at one moment; a change replaces it.
pub(crate) struct Topic {
    pub name: String,
    pub id: Uuid,
    pub overrides: Overrides,
    pub config: LogConfig,
    pub partitions: Vec<Arc<Partition>>,
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        self.name == INTERNAL_TOPIC
    }

    pub fn check_writable(&self) -> Result<(), Failure> {
        if self.is_internal() {
            return Err(Failure::new(Code::InvalidTopicException, "only the broker can change its internal topic"));
        }
        Ok(())
    }

    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>, Code> {
        let partition = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        partition.ok_or(Code::UnknownTopicOrPartition)
    }
}

/// What a topic is to become.
pub(crate) struct Shape {
    pub partitions: i32,
    pub overrides: Overrides,
}

pub(crate) struct Topics {
    storage: Arc<Storage>,
    settings: Arc<Settings>,
    dir: PathBuf,
    by_name: RwLock<BTreeMap<String, Arc<Topic>>>,
    names: RwLock<HashMap<Uuid, String>>,
    revision: AtomicU64,
    /// Changes take turns, and wait for the disk without holding up lookups.
    changing: Mutex<()>,
}

impl Topics {
    pub fn open(storage: Arc<Storage>, settings: Arc<Settings>, dir: PathBuf) -> Result<Self, crate::Error> {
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
            match topics.storage.load::<Document>(&dir.join(TOPIC_FILE))? {
                Some(document) => topics.recover(&name, document)?,
                None => topics.remove_remains(&dir)?,
            }
        }
        Ok(topics)
    }

    fn recover(&self, name: &str, document: Document) -> Result<(), crate::Error> {
        let config = self.settings.log_config(&document.overrides);
        let config =
            config.map_err(|error| crate::Error::Topic { name: name.to_owned(), problem: error.to_string() })?;
        let entries = self.storage.list(&self.dir.join(name))?;
        let present = entries.iter().filter(|entry| entry.parse::<u32>().is_ok()).count();
        if present < document.partitions as usize {
            tracing::warn!(
                "topic {name} has folders for {present} of its {} partitions; the rest start empty",
                document.partitions
            );
        }
        Ok(self.install(name, document, config, &[])?)
    }

    /// Lists the coordinator's journal as the internal topic.
    pub fn show_journal(&self, journal: Arc<Partition>, config: LogConfig) {
        let overrides = [
            ("cleanup.policy", "compact".to_owned()),
            ("segment.bytes", config.segment_bytes.to_string()),
            ("delete.retention.ms", config.delete_retention_ms.to_string()),
        ];
        let topic = Topic {
            name: INTERNAL_TOPIC.to_owned(),
            // Kafka keeps the lowest ids for itself, and a random one is never among them.
            id: Uuid::from_u128(2),
            overrides: overrides.map(|(name, value)| (name.to_owned(), value)).into(),
            config,
            partitions: vec![journal],
        };
        self.publish(topic);
    }

    pub fn get(&self, name: &str) -> Result<Arc<Topic>, Code> {
        self.by_name.read().get(name).cloned().ok_or(Code::UnknownTopicOrPartition)
    }

    /// Like [`Self::get`], but tells a name that no topic can have from one that none has.
    pub fn get_checked(&self, name: &str) -> Result<Arc<Topic>, Failure> {
        check_name(name)?;
        Ok(self.get(name)?)
    }

    pub fn get_by_id(&self, id: Uuid) -> Result<Arc<Topic>, Code> {
        let named = self.names.read().get(&id).and_then(|name| self.get(name).ok());
        named.filter(|topic| topic.id == id).ok_or(Code::UnknownTopicId)
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, Code> {
        self.get(topic)?.partition(index).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Topic>> {
        self.by_name.read().values().cloned().collect()
    }

    /// Rises after each change, so that a caller can tell when to look at the topics again.
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    /// Creates a topic, and returns its id. With `dry_run`, only checks that it could.
    pub fn create(&self, name: &str, shape: Shape, dry_run: bool) -> Result<Uuid, Failure> {
        let _turn = self.changing.lock();
        check_name(name)?;
        if self.get(name).is_ok() {
            return Err(Failure::new(Code::TopicAlreadyExists, format!("Topic '{name}' already exists.")));
        }
        let config = self.check(&shape, 0)?;
        if dry_run {
            return Ok(Uuid::nil());
        }
        let dir = self.dir.join(name);
        self.storage.create_dir(&dir)?;
        if self.storage.load::<Document>(&dir.join(TOPIC_FILE))?.is_some() {
            let problem =
                format!("{} holds another topic; choose a name that differs by more than case", dir.display());
            return Err(Failure::new(Code::InvalidTopicException, problem));
        }
        self.remove_remains(&dir)?;
        let document =
            Document { id: Uuid::new_v4().as_u128(), partitions: shape.partitions, overrides: shape.overrides };
        let id = Uuid::from_u128(document.id);
        let created = self.storage.create_dir(&dir).and_then(|()| self.save(name, document, config, &[]));
        if created.is_err() {
            self.storage.rename(&dir.join(TOPIC_FILE), &dir.join(DELETED_FILE)).ok();
            self.remove_remains(&dir).ok();
        }
        created?;
        tracing::info!("created topic {name} (partitions: {})", shape.partitions);
        Ok(id)
    }

    /// Changes a topic's settings or adds partitions.
    pub fn alter(
        &self,
        name: &str,
        dry_run: bool,
        change: impl FnOnce(&mut Shape) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let _turn = self.changing.lock();
        let topic = self.get(name)?;
        topic.check_writable()?;
        let existing = topic.partitions.len();
        let mut shape = Shape { partitions: existing as i32, overrides: topic.overrides.clone() };
        change(&mut shape)?;
        let config = self.check(&shape, existing)?;
        if dry_run || (shape.partitions as usize == existing && shape.overrides == topic.overrides) {
            return Ok(());
        }
        let document = Document { id: topic.id.as_u128(), partitions: shape.partitions, overrides: shape.overrides };
        self.save(name, document, config.clone(), &topic.partitions)?;
        for partition in &topic.partitions {
            partition.with(|log| {
                log.set_config(config.clone());
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn delete(&self, topic: &Topic) -> Result<(), Failure> {
        let _turn = self.changing.lock();
        let topic = self.get_by_id(topic.id)?;
        topic.check_writable()?;
        let dir = self.dir.join(&topic.name);
        self.storage.rename(&dir.join(TOPIC_FILE), &dir.join(DELETED_FILE))?;
        self.by_name.write().remove(&topic.name);
        self.names.write().remove(&topic.id);
        self.revision.fetch_add(1, Ordering::SeqCst);
        for partition in topic.partitions.iter() {
            drop(partition.close());
        }
        tracing::info!("deleted topic {} on request", topic.name);
        Ok(self.remove_remains(&dir)?)
    }

    fn check(&self, shape: &Shape, existing: usize) -> Result<LogConfig, Failure> {
        if !(1..=MAX_PARTITIONS_PER_TOPIC).contains(&shape.partitions) {
            let problem = format!("a topic has from 1 to {MAX_PARTITIONS_PER_TOPIC} partitions");
            return Err(Failure::new(Code::InvalidPartitions, problem));
        }
        let total: usize = self.by_name.read().values().map(|topic| topic.partitions.len()).sum();
        if total - existing + shape.partitions as usize > MAX_PARTITIONS {
            let problem = format!("the broker holds at most {MAX_PARTITIONS} partitions; delete some topics");
            return Err(Failure::new(Code::PolicyViolation, problem));
        }
        Ok(self.settings.log_config(&shape.overrides)?)
    }

    fn save(&self, name: &str, document: Document, config: LogConfig, open: &[Arc<Partition>]) -> Result<(), Error> {
        self.storage.save(&self.dir.join(name).join(TOPIC_FILE), &document)?;
        self.install(name, document, config, open)
    }

    /// Opens the partitions that are not yet `open`, and makes the topic visible.
    fn install(&self, name: &str, document: Document, config: LogConfig, open: &[Arc<Partition>]) -> Result<(), Error> {
        let mut partitions = open.to_vec();
        for index in open.len() as i32..document.partitions {
            let dir = self.dir.join(name).join(index.to_string());
            partitions.push(Partition::new(Log::open(self.storage.clone(), &dir, config.clone())?));
        }
        let id = Uuid::from_u128(document.id);
        let overrides = document.overrides;
        self.publish(Topic { name: name.to_owned(), id, overrides, config, partitions });
        Ok(())
    }

    fn publish(&self, topic: Topic) {
        self.names.write().insert(topic.id, topic.name.clone());
        self.by_name.write().insert(topic.name.clone(), Arc::new(topic));
        self.revision.fetch_add(1, Ordering::SeqCst);
    }

    /// Removes a folder that has no document: a deleted topic, or one that was never finished.
    fn remove_remains(&self, dir: &Path) -> Result<(), Error> {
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
    check_name(name).map_err(|failure| crate::Error::Topic { name: name.to_owned(), problem: failure.message })
}

pub(crate) fn check_name(name: &str) -> Result<(), Failure> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_legal) && name != "." && name != ".." {
        return Ok(());
    }
    let problem = format!(
        "a topic's name has 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores, and is not `.` or `..`"
    );
    Err(Failure::new(Code::InvalidTopicException, problem))
}
