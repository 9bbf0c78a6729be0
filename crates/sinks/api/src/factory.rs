//! A configured sink before it is connected.

use std::any::Any;
use std::fmt::Debug;
use std::path::PathBuf;

use offtake_core::{FatalError, Partition, Positions, ProducerSettings, Template};
use offtake_engine::{DryRun, Outcome, Sink};

use crate::{
    AuditSupport, Capabilities, DeadLetterTable, NewDigestStore, PreviewTable, SinkContext,
};

/// One sink's settings, and all that depends on its kind. Implement it for a type that derives
/// `Debug` and `PartialEq`.
///
/// - It holds no connection, and `Debug` shows no secret.
/// - Two factories are equal if their sinks would run alike. A reload restarts a pipeline only if
///   they are not.
/// - Only the sink from [`Self::create`] and the table from [`Self::dead_letter_table`] change
///   anything.
///
/// Three methods are required. The defaults of the others say that the sink lacks what the command
/// asks for.
pub trait SinkFactory: DynEq + Debug + Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// What the sink is called where it has no `id`: its table, topic or path. It never holds a
    /// server's address.
    fn default_id(&self) -> String;

    /// Connects to nothing yet, so that a server which is down can be waited for.
    fn create(&self, context: SinkContext) -> Result<Box<dyn Sink>, FatalError>;

    /// For the plan that `check` and `run` show.
    fn describe(&self, _pipeline: &str) -> String {
        self.default_id()
    }

    fn names(&self, _context: &SinkContext) -> Result<SinkNames, FatalError> {
        Ok(SinkNames {
            label: self.default_id(),
            target: self.default_id(),
        })
    }

    /// Whether the two would keep their positions in one store, as far as the settings tell.
    fn has_store_of(&self, other: &dyn SinkFactory) -> bool {
        self.type_id() == (other as &dyn Any).type_id()
    }

    /// Where it keeps state files, if it does. Sinks with the same folder get different
    /// [`SinkContext::number`]s.
    fn state_folder(&self, _context: &SinkContext) -> Option<PathBuf> {
        None
    }

    /// The file or folder on this machine that it must be able to write, if the settings fix one.
    fn local_output(&self) -> Option<PathBuf> {
        None
    }

    /// The topics that it writes, if it does. Loops, `--until-end` and the built-in broker depend
    /// on those.
    fn kafka_output(&self) -> Option<KafkaOutput<'_>> {
        None
    }

    /// For `check --connect`: what a run would find. `saved` are the sink's positions in
    /// `partitions`.
    fn check(
        &self,
        _context: SinkContext,
        _saved: &Positions,
        _partitions: &[Partition],
    ) -> Outcome<CheckReport> {
        Ok(CheckReport::default())
    }

    /// For `preview`: the rows that the records would become. Those that would not are rejected in
    /// `records`. `partitions` are by slot, and sorted. It asks no Kafka.
    fn preview(
        &self,
        _context: SinkContext,
        _partitions: &[Partition],
        _records: &mut DryRun,
    ) -> Outcome<Vec<PreviewTable>> {
        Ok(Vec::new())
    }

    /// For `audit`.
    fn verifier(
        &self,
        _context: SinkContext,
        _new_digests: NewDigestStore,
    ) -> Outcome<AuditSupport> {
        Ok(AuditSupport::Unsupported("it cannot be read again"))
    }

    /// For `dead-letters`, if the sink can keep them in a table.
    fn dead_letter_table(
        &self,
        _context: SinkContext,
    ) -> Result<Option<Box<dyn DeadLetterTable>>, FatalError> {
        Ok(None)
    }
}

/// How a sink is known outside itself.
pub struct SinkNames {
    /// What `--sink` calls it, where it has no `id`.
    pub label: String,
    /// What positions outside the sink are saved with. Changing it makes another target of the
    /// sink.
    pub target: String,
}

pub struct KafkaOutput<'a> {
    pub producer: &'a ProducerSettings,
    pub topic: &'a Template,
}

#[derive(Default)]
pub struct CheckReport {
    pub findings: Vec<String>,
    /// What does not keep a run from starting, and could lose or double records later.
    pub warnings: Vec<String>,
}

/// Equality behind `dyn`. Every type with `PartialEq` has it.
pub trait DynEq: Any {
    fn dyn_eq(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + Any> DynEq for T {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl PartialEq for dyn SinkFactory {
    fn eq(&self, other: &Self) -> bool {
        self.dyn_eq(other)
    }
}

impl dyn SinkFactory {
    /// `None` if it is of another kind.
    pub fn downcast<T: SinkFactory>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}
