//! Each kind of harm: how it is done, and how it is healed.

use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use clap::ValueEnum;
use offtake_testkit::{Cut, HttpProxy, Loss, Message, signal, wait_until};

use crate::load::{CHANGES, TOPIC};
use crate::operator;
use crate::pipelines::Local;
use crate::stage::Stage;

const MAX_PARTITIONS: usize = 12;
/// Produce, OffsetCommit, AddOffsetsToTxn, EndTxn and TxnOffsetCommit.
const COMMITTING: [i16; 5] = [0, 8, 25, 26, 28];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    AddPartition,
    /// `offsets reset --to saved` on pipelines that run
    ResetToSaved,
    /// The database goes back to a backup from the start of the round
    RestoreDatabase,
    CutBeforeCommit,
    CutAfterCommit,
    LateCommit,
    /// A stop, `offsets rename`, and a start under the new name
    RenamePipeline,
    /// A stop, and a start without most of `data_dir`
    DeleteDataDir,
    /// SIGHUP, after each pipeline got another fetcher, and its sinks another order
    EditAndReload,
    LoseKafkaCommits,
    CutKafkaConnections,
    /// Commits to the bucket and to the catalog, or their replies
    LoseLakeCommits,
    /// Any request to those, or its reply, is lost, throttled or sent twice
    UpsetLakeRequests,
    KillInstance,
    FreezeInstance,
    StopInstance,
    FillInstanceDisk,
    KillBroker,
    FreezeBroker,
    /// A controlled shutdown, in which the broker hands its partitions to other leaders
    RollBroker,
    KillBuiltIn,
    FreezeBuiltIn,
    FillBuiltInDisk,
    KillDatabase,
    FreezeDatabase,
    FillDatabaseDisk,
    KillStore,
    FreezeStore,
    FreezeCatalog,
}

/// What a fault acts on. Faults that overlap have different targets, so at most one Kafka broker is
/// down.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Topics,
    DatabaseLink,
    KafkaLinks,
    Instance(usize),
    Cluster,
    BuiltIn,
    Database,
    LakeLinks,
    Store,
    Catalog,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub kind: Kind,
    /// Which instance or broker, where there are several.
    pub index: usize,
    pub seed: u64,
}

impl Fault {
    pub fn new(kind: Kind, index: usize, seed: u64) -> Self {
        // The pipeline that is renamed is the first instance's.
        let index = if kind == Kind::RenamePipeline {
            0
        } else {
            index
        };
        Self { kind, index, seed }
    }

    pub fn target(self) -> Target {
        use Kind::*;
        match self.kind {
            AddPartition => Target::Topics,
            CutBeforeCommit | CutAfterCommit | LateCommit => Target::DatabaseLink,
            LoseKafkaCommits | CutKafkaConnections => Target::KafkaLinks,
            KillInstance | FreezeInstance | StopInstance | FillInstanceDisk | ResetToSaved
            | RenamePipeline | DeleteDataDir | EditAndReload => Target::Instance(self.index),
            KillBroker | FreezeBroker | RollBroker => Target::Cluster,
            KillBuiltIn | FreezeBuiltIn | FillBuiltInDisk => Target::BuiltIn,
            KillDatabase | FreezeDatabase | FillDatabaseDisk | RestoreDatabase => Target::Database,
            LoseLakeCommits | UpsetLakeRequests => Target::LakeLinks,
            KillStore | FreezeStore => Target::Store,
            FreezeCatalog => Target::Catalog,
        }
    }

    pub fn is_possible(self, stage: &Stage) -> bool {
        self.kind != Kind::AddPartition
            || stage.loads[0].progress.partitions.load(SeqCst) < MAX_PARTITIONS
    }

    fn processes(self, stage: &Stage) -> Vec<u32> {
        match self.target() {
            Target::Instance(index) => stage.instances[index].processes(),
            Target::Cluster => stage.cluster.nodes[self.index].processes(),
            Target::BuiltIn => stage.built_in.processes(),
            Target::Database => stage.postgres.processes(),
            Target::Store => stage.lake.store.processes(),
            Target::Catalog => stage.lake.catalog().processes(),
            Target::Topics | Target::DatabaseLink | Target::KafkaLinks | Target::LakeLinks => {
                Vec::new()
            }
        }
    }

    /// Faults go in in the order of their kinds, so those that need working servers come first.
    pub fn inject(self, stage: &mut Stage) {
        use Kind::*;
        let processes = self.processes(stage);
        match self.kind {
            AddPartition => {
                let partitions = stage.loads[0].progress.partitions.load(SeqCst);
                stage.cluster.nodes[0].grow_topic(CHANGES, partitions as i32 + 1);
                for (kafka, load) in [&stage.cluster.nodes[0], &stage.built_in]
                    .into_iter()
                    .zip(&stage.loads)
                {
                    kafka.grow_topic(TOPIC, partitions as i32 + 1);
                    load.progress.partitions.fetch_add(1, SeqCst);
                }
            }
            ResetToSaved => operator::reset_to_saved(stage, self.index),
            RestoreDatabase => operator::back_up_database(stage),
            RenamePipeline => operator::rename_pipeline(stage, self.index),
            DeleteDataDir => operator::delete_data_dir(stage, self.index),
            EditAndReload => operator::edit_and_reload(stage, self.index),
            CutBeforeCommit => cut(stage, Cut::BeforeCommit),
            CutAfterCommit => cut(stage, Cut::AfterCommit),
            LateCommit => cut(stage, Cut::LateCommit),
            LoseKafkaCommits | CutKafkaConnections => {
                let mut random = fastrand::Rng::with_seed(self.seed);
                *stage.links.losses.lock().unwrap() = Some(Box::new(move |api| {
                    let percent = if self.kind == CutKafkaConnections {
                        5
                    } else {
                        30 * u8::from(api.is_some_and(|api| COMMITTING.contains(&api)))
                    };
                    random
                        .choice([Loss::Request, Loss::Answer])
                        .filter(|_| random.u8(..100) < percent)
                }));
            }
            LoseLakeCommits | UpsetLakeRequests => {
                stage.links.lake.iter().for_each(|proxy| self.upset(proxy));
            }
            KillStore => stage.lake.store.kill(),
            KillInstance => stage.instances[self.index].end("KILL"),
            StopInstance => stage.instances[self.index].end("TERM"),
            KillBroker | KillBuiltIn | KillDatabase => signal(&processes, "KILL"),
            RollBroker => signal(&processes, "TERM"),
            FreezeInstance | FreezeBroker | FreezeBuiltIn | FreezeDatabase | FreezeStore
            | FreezeCatalog => signal(&processes, "STOP"),
            FillInstanceDisk | FillBuiltInDisk | FillDatabaseDisk => {
                limit_files(&processes, "1001")
            }
        }
    }

    fn upset(self, proxy: &HttpProxy) {
        let random = Mutex::new(fastrand::Rng::with_seed(self.seed));
        proxy.handle(move |request, server| {
            let ways = match self.kind {
                Kind::UpsetLakeRequests => 20,
                _ if request.is_commit() => 5,
                _ => return server.send(&request),
            };
            let way = random.lock().unwrap().u8(..ways);
            match way {
                0 => server.lose(&request, Loss::Request),
                1 | 2 => server.lose(&request, Loss::Answer),
                3 => server.send(&request).and(server.send(&request)),
                4 if self.kind == Kind::UpsetLakeRequests => {
                    Message::answer(503, "<Error><Code>SlowDown</Code></Error>")
                }
                _ => server.send(&request),
            }
        });
    }

    pub fn heal(self, stage: &mut Stage) {
        use Kind::*;
        let processes = self.processes(stage);
        match self.kind {
            AddPartition | CutBeforeCommit | CutAfterCommit | LateCommit => {}
            ResetToSaved | EditAndReload => {}
            RestoreDatabase => operator::restore_database(stage),
            LoseKafkaCommits | CutKafkaConnections => *stage.links.losses.lock().unwrap() = None,
            LoseLakeCommits | UpsetLakeRequests => {
                stage.links.lake.iter().for_each(HttpProxy::mend)
            }
            KillStore => stage.lake.store.revive(),
            KillInstance | StopInstance | RenamePipeline | DeleteDataDir => {
                stage.instances[self.index].revive()
            }
            KillBroker | RollBroker | KillBuiltIn => {
                let broker = if self.kind == KillBuiltIn {
                    &stage.built_in
                } else {
                    &stage.cluster.nodes[self.index]
                };
                broker.kill();
                broker.revive();
            }
            // PostgreSQL gives up when it cannot write its log.
            KillDatabase | FillDatabaseDisk => {
                signal(&processes, "KILL");
                stage.postgres.kill();
                stage.postgres.revive();
            }
            FreezeInstance | FreezeBroker | FreezeBuiltIn | FreezeDatabase | FreezeStore
            | FreezeCatalog => signal(&processes, "CONT"),
            // A write to stdout cannot be taken back, so one that fails ends its pipeline.
            FillInstanceDisk if stage.instances[self.index].edition.runs(Local::Lines) => {
                stage.instances[self.index].end("KILL");
                stage.instances[self.index].revive();
            }
            FillInstanceDisk | FillBuiltInDisk => limit_files(&processes, "unlimited"),
        }
    }
}

/// Several commits in a row, of whichever pipelines come first.
fn cut(stage: &Stage, cut: Cut) {
    for _ in 0..4 {
        stage.links.database.arm(cut);
        wait_until("a commit is cut", || stage.links.database.has_fired());
    }
}

/// A limit on the size of files cuts writes short as a full disk does, and takes no privilege.
fn limit_files(processes: &[u32], bytes: &str) {
    for process in processes {
        // Even root may lack the right to limit another user's process.
        let owner = std::fs::metadata(format!("/proc/{process}"))
            .map(|entry| std::os::unix::fs::MetadataExt::uid(&entry));
        let mut prlimit = if owner.is_ok_and(|id| id != 0) {
            offtake_testkit::Postgres::unprivileged("prlimit")
        } else {
            Command::new("prlimit")
        };
        let done = prlimit
            .args([format!("--pid={process}"), format!("--fsize={bytes}:")])
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&done.stderr);
        assert!(
            done.status.success() || complaint.contains("No such process"),
            "{complaint}"
        );
    }
}
