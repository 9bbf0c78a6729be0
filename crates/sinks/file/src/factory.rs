//! `kind: file` and `kind: stdout`. A file sink with `roll` has another writer than one that
//! appends.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use offtake_config::SinkKind;
use offtake_config::sink_keys::{LIST_KEYS, ROW_KEYS, TEMPLATE_KEYS};
use offtake_core::text::counted;
use offtake_core::{FatalError, Template};
use offtake_engine::{Outcome, PositionStore, Sink};
use offtake_local::Instance;
use offtake_sink::{
    AuditSupport, Capabilities, NewDigestStore, OutputKind, SinkContext, SinkFactory, SinkNames,
};

use crate::appended::Appended;
use crate::config;
use crate::rolled::Rolled;
use crate::settings::{Encoding, FileSettings, Roll, TextSettings};
use crate::sink::TextSink;
use crate::stdout::Stdout;
use crate::verifier::FileVerifier;

/// Nobody sees a rolled file's records before it rolls, so there is no hurry to sync them.
const ROLLED_BATCH_WAIT: Duration = Duration::from_millis(250);

pub const FILE: SinkKind = SinkKind {
    name: "file",
    aliases: &[],
    description: "Writes [files](files.md), rolled or appended to.",
    keys: &[ROW_KEYS, config::FILE_KEYS, TEMPLATE_KEYS, LIST_KEYS],
    read: |section| {
        Some(Arc::new(FileFactory(config::file(
            &section.keys,
            section.rows(),
            &section.topics,
        )?)))
    },
};

pub const STDOUT: SinkKind = SinkKind {
    name: "stdout",
    aliases: &[],
    description: "Writes to [standard output](files.md#appended-files-and-stdout).",
    keys: &[ROW_KEYS, config::STDOUT_KEYS, TEMPLATE_KEYS, LIST_KEYS],
    read: |section| {
        Some(Arc::new(StdoutFactory(config::text(
            &section.keys,
            section.rows(),
        ))))
    },
};

#[derive(Debug, PartialEq)]
struct FileFactory(FileSettings);

impl FileFactory {
    fn rolled(&self, roll: Roll, context: &SinkContext) -> Rolled {
        let mut writer = Rolled::new(&self.0, roll, context.pipeline(), context.id.as_deref())
            .with_clock(context.clock.clone());
        writer.select(context.number);
        writer
    }

    fn appended(&self, context: &SinkContext) -> Appended {
        Appended::new(
            &self.0.root,
            self.0.permissions,
            &instance(context),
            context.number,
        )
    }
}

fn instance(context: &SinkContext) -> Instance {
    Instance::new(&context.data_dir, context.pipeline())
}

impl SinkFactory for FileFactory {
    fn capabilities(&self) -> Capabilities {
        match self.0.roll {
            Some(_) => Capabilities {
                keeps_positions: true,
                batch_wait: Some(ROLLED_BATCH_WAIT),
                ..Capabilities::default()
            },
            None => Capabilities::default(),
        }
    }

    fn default_id(&self) -> String {
        self.0.path().display().to_string()
    }

    fn create(&self, context: SinkContext) -> Result<Box<dyn Sink>, FatalError> {
        let FileSettings {
            below_root,
            text,
            roll,
            ..
        } = &self.0;
        Ok(match *roll {
            Some(roll) => Box::new(TextSink::new(
                self.rolled(roll, &context),
                text,
                below_root,
                context.topics(),
            )),
            None => Box::new(TextSink::new(
                self.appended(&context),
                text,
                below_root,
                context.topics(),
            )),
        })
    }

    fn describe(&self, _pipeline: &str) -> String {
        let FileSettings {
            root,
            below_root,
            roll,
            text,
            ..
        } = &self.0;
        let path: PathBuf = root
            .join(below_root.to_string().replace("{rendered}", "..."))
            .components()
            .collect();
        let (encoding, path) = (text.encoding, path.display());
        match roll {
            Some(Roll { bytes, every }) => {
                format!(
                    "{encoding} files in {path}, rolled at {} or after {every:?}",
                    counted(*bytes, "byte")
                )
            }
            None => format!("{encoding} appended to {path}"),
        }
    }

    fn names(&self, context: &SinkContext) -> Result<SinkNames, FatalError> {
        let as_saved = self.0.root.join(self.0.below_root.to_string());
        Ok(SinkNames {
            label: context.portable(&self.0.path()),
            target: format!("path {}", context.portable(&as_saved)),
        })
    }

    fn state_folder(&self, context: &SinkContext) -> Option<PathBuf> {
        Some(if self.0.roll.is_some() {
            self.0.root.clone()
        } else {
            instance(context).path("")
        })
    }

    fn verifier(&self, context: SinkContext, new_digests: NewDigestStore) -> Outcome<AuditSupport> {
        if self.0.text.encoding == Encoding::Verbatim {
            return Ok(AuditSupport::Unsupported(
                "nothing shows where a record ends",
            ));
        }
        let files = match self.0.roll {
            Some(roll) => self.rolled(roll, &context).readback()?,
            None => self.appended(&context).readback(),
        };
        Ok(AuditSupport::Supported(Box::new(FileVerifier::new(
            files,
            &self.0,
            context.topics(),
            new_digests()?,
        ))))
    }
}

#[derive(Debug, PartialEq)]
struct StdoutFactory(TextSettings);

impl SinkFactory for StdoutFactory {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            output: OutputKind::Stdout,
            ..Capabilities::default()
        }
    }

    fn default_id(&self) -> String {
        "stdout".into()
    }

    fn create(&self, context: SinkContext) -> Result<Box<dyn Sink>, FatalError> {
        Ok(Box::new(TextSink::new(
            Stdout::default(),
            &self.0,
            &Template(Vec::new()),
            context.topics(),
        )))
    }

    fn describe(&self, _pipeline: &str) -> String {
        format!("{} on stdout", self.0.encoding)
    }
}
