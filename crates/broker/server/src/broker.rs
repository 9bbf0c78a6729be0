//! The broker's shared state, and its recovery from the data folder. It has no sockets; `server`
//! adds those.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use offtake_log::Storage;
use uuid::Uuid;

use crate::api_error::ApiError;
use crate::coordinator::{Coordinator, JOURNAL_CONFIG};
use crate::lock::FolderLock;
use crate::partition::HostedPartition;
use crate::settings::BrokerSettings;
use crate::syncer::Syncer;
use crate::topics::Topics;
use crate::wire::FrameLimits;
use crate::{Config, Error, check_address};

pub(crate) const NODE_ID: i32 = 1;

/// What all of the broker's threads share.
pub(crate) struct BrokerState {
    pub storage: Arc<Storage>,
    pub settings: Arc<BrokerSettings>,
    pub data_dir: PathBuf,
    pub cluster_id: String,
    pub listen_host: String,
    pub advertised: Option<(String, u16)>,
    pub topics: Topics,
    pub coordinator: Coordinator,
    pub syncer: Syncer,
    pub frame_limits: FrameLimits,
    pub fetch_max_bytes: usize,
    is_stopping: AtomicBool,
    pub lock: FolderLock,
}

impl BrokerState {
    /// Locks the data folder and recovers what is in it.
    pub fn open(
        config: &Config,
        settings: BrokerSettings,
        storage: Arc<Storage>,
    ) -> Result<Self, Error> {
        let advertised = config.advertise.as_deref().map(check_address).transpose()?;
        let data_dir = config.data_dir.clone();
        let settings = Arc::new(settings);
        storage.create_dir(&data_dir)?;
        let lock = FolderLock::take(storage.disk(), &data_dir)?;
        storage.keep_reserve(&data_dir.join("reserve"));
        let cluster_path = data_dir.join("cluster");
        let cluster_id = match storage.load(&cluster_path)? {
            Some(cluster_id) => cluster_id,
            None => {
                let cluster_id = URL_SAFE_NO_PAD.encode(Uuid::new_v4());
                storage.save(&cluster_path, &cluster_id)?;
                cluster_id
            }
        };
        let broker = Self {
            topics: Topics::open(storage.clone(), settings.clone(), data_dir.join("topics"))?,
            coordinator: Coordinator::open(
                storage.clone(),
                &settings,
                &data_dir.join("coordinator"),
            )?,
            syncer: Syncer::start()?,
            frame_limits: FrameLimits::new(&settings),
            fetch_max_bytes: settings.get("fetch.max.bytes"),
            listen_host: check_address(&config.listen)?.0.to_owned(),
            advertised: advertised.map(|(host, port)| (host.to_owned(), port)),
            is_stopping: AtomicBool::new(false),
            lock,
            storage,
            settings,
            data_dir,
            cluster_id,
        };
        broker
            .topics
            .add_internal_topic(broker.coordinator.partition().clone(), JOURNAL_CONFIG);
        for spec in &config.topics {
            let problem = |error: ApiError| Error::Topic {
                name: spec.name.clone(),
                problem: error.message,
            };
            broker.set_up(spec).map_err(problem)?;
        }
        broker.finish_due_transactions();
        Ok(broker)
    }

    /// The data folder, as clients are shown it.
    pub fn log_dir(&self) -> String {
        let path = std::path::absolute(&self.data_dir).unwrap_or_else(|_| self.data_dir.clone());
        path.to_string_lossy().into_owned()
    }

    /// Every log, the coordinator's included.
    pub fn partitions(&self) -> Vec<Arc<HostedPartition>> {
        self.topics
            .all()
            .iter()
            .flat_map(|topic| &topic.partitions)
            .cloned()
            .collect()
    }

    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }
}
