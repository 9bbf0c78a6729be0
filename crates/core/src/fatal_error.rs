//! The error that ends a run or a command.
//!
//! Each crate has typed errors of its own, and turns them into this one at its edge. The message is
//! put together only when it is shown, because the commands that it suggests need flags that only
//! the callers know.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::{Commands, Positions};

/// Why a run or a command ended badly. Its message names the cause and the remedy.
#[derive(Clone)]
pub struct FatalError {
    kind: ErrorKind,
    explain: Arc<dyn Fn(&Commands) -> String + Send + Sync>,
    commands: Commands,
    is_of_login: bool,
}

/// Ordered by how urgently a person must hear of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A server, a file or Offtake itself failed.
    Failed,
    /// The command line or the configuration is wrong.
    Usage,
    /// Records or positions are gone, and a person has to choose where to go on.
    DataMissing,
}

impl ErrorKind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Usage => 2,
            Self::DataMissing => 3,
        }
    }
}

impl FatalError {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn message(&self) -> String {
        (self.explain)(&self.commands)
    }
}

/// For Offtake's own crates.
#[doc(hidden)]
impl FatalError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self::with_commands(kind, move |_| message.clone())
    }

    /// For a message that tells the user to run `offtake offsets`.
    pub fn with_commands(
        kind: ErrorKind,
        explain: impl Fn(&Commands) -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            kind,
            explain: Arc::new(explain),
            commands: Commands::default(),
            is_of_login: false,
        }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn data_missing(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::DataMissing, message)
    }

    /// `what` was stored by a later release.
    pub fn newer_format(what: &str, found: i64, known: i64) -> Self {
        Self::failed(format!(
            "{what} has format version {found}, and this Offtake knows versions up to {known}. \
             Upgrade Offtake"
        ))
    }

    /// Marks an error that another password, key or certificate may mend.
    pub fn of_login(mut self) -> Self {
        self.is_of_login = true;
        self
    }

    pub fn is_of_login(&self) -> bool {
        self.is_of_login
    }

    /// Adds a flag, such as `--sink`, to each command that the message suggests.
    pub fn with_flag(mut self, flag: &str, value: &str) -> Self {
        self.commands = self.commands.with_flag(flag, value);
        self
    }

    /// Adds `--topic` for each of `some`, unless that is all the topics that the pipeline reads.
    pub fn for_topics(self, some: &BTreeSet<&str>, positions: &Positions) -> Self {
        if positions
            .keys()
            .all(|partition| some.contains(partition.topic.as_str()))
        {
            return self;
        }
        some.iter()
            .fold(self, |error, topic| error.with_flag("--topic", topic))
    }
}

impl fmt::Display for FatalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message())
    }
}

impl fmt::Debug for FatalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FatalError")
            .field("kind", &self.kind)
            .field("message", &self.message())
            .finish()
    }
}

impl PartialEq for FatalError {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message() == other.message()
    }
}

impl Eq for FatalError {}

impl std::error::Error for FatalError {}
