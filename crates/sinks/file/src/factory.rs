//! `kind: file` and `kind: stdout`. A file sink with `roll` has another writer than one that
//! appends, and one whose files are committed whole has a third.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use offtake_config::SinkKind;
use offtake_config::sink_keys::{LIST_KEYS, ROW_KEYS, TEMPLATE_KEYS};
use offtake_core::text::counted;
use offtake_core::{FatalError, Keyword, Partition, Piece, Positions, Target};
use offtake_engine::{DryRun, Outcome, PositionStore, Sink};
use offtake_lake::Compression;
use offtake_local::Instance;
use offtake_sink::{
    AuditSupport, Capabilities, CheckReport, NewDigestStore, OutputKind, PreviewTable, SinkContext,
    SinkFactory, SinkNames,
};

use crate::appended::Appended;
#[cfg(feature = "s3")]
use crate::bucket::BucketStore;
use crate::columns::{ColumnStore, SavedColumns};
use crate::config;
#[cfg(feature = "parquet")]
use crate::parquet::{self, ParquetSink, ParquetVerifier};
use crate::placement::Placement;
use crate::preview::preview;
use crate::readback::Readback;
use crate::rolled::Rolled;
use crate::settings::{Encoding, FileSettings, Roll, Root, TextSettings};
use crate::sink::TextSink;
use crate::stdout::Stdout;
use crate::verifier::FileVerifier;
use crate::whole::{FileStore, WholeFiles, WholeText};

/// Nobody sees a rolled file's records before it rolls, so there is no hurry to sync them.
const ROLLED_BATCH_WAIT: Duration = Duration::from_millis(250);

pub const FILE: SinkKind = SinkKind {
    name: "file",
    aliases: &[],
    description: "Writes [files](files.md), rolled or appended to, in a folder or [a bucket](s3.md).",
    keys: &[config::FILE_KEYS, TEMPLATE_KEYS, LIST_KEYS],
    read: |section| Some(Arc::new(FileFactory(config::file(section)?))),
};

pub const STDOUT: SinkKind = SinkKind {
    name: "stdout",
    aliases: &[],
    description: "Writes to [standard output](files.md#appended-files-and-stdout).",
    keys: &[ROW_KEYS, config::STDOUT_KEYS, TEMPLATE_KEYS, LIST_KEYS],
    read: |section| Some(Arc::new(StdoutFactory(config::stdout(section)))),
};

#[derive(Debug, PartialEq)]
struct FileFactory(FileSettings);

/// What a file sink writes to.
enum Store {
    Appended(Appended),
    Rolled(Box<Rolled>),
    #[cfg(feature = "s3")]
    Bucket(Box<BucketStore>),
}

impl FileFactory {
    fn store(&self, context: &SinkContext) -> Result<Store, FatalError> {
        let settings = &self.0;
        Ok(match (&settings.root, settings.roll) {
            (Root::Folder(root), None) => Store::Appended(Appended::new(
                root,
                settings.permissions,
                settings.compression,
                &instance(context),
                context.number,
            )),
            (Root::Folder(root), Some(roll)) => {
                let rolled = Rolled::new(
                    root,
                    settings,
                    roll,
                    context.pipeline(),
                    context.id.as_deref(),
                );
                let mut rolled = rolled.with_clock(context.clock.clone());
                rolled.select(context.number);
                Store::Rolled(Box::new(rolled))
            }
            #[cfg(feature = "s3")]
            (Root::Bucket(bucket), _) => {
                Store::Bucket(Box::new(BucketStore::new(settings, bucket, context)?))
            }
            #[cfg(not(feature = "s3"))]
            (Root::Bucket(_), _) => return Err(FatalError::usage("this build has no S3")),
        })
    }

    fn whole_files(&self, store: Box<dyn FileStore>, context: &SinkContext) -> Box<dyn Sink> {
        let (settings, roll) = (&self.0, self.0.roll.unwrap_or_default());
        #[cfg(feature = "parquet")]
        if settings.text.encoding == Encoding::Parquet {
            let files = WholeFiles::new(store, roll, context);
            return Box::new(ParquetSink::new(files, settings, context.topics()));
        }
        let writer = WholeText {
            files: WholeFiles::new(store, roll, context),
            compression: settings.compression.unwrap_or(Compression::None),
        };
        Box::new(TextSink::new(
            writer,
            &settings.text,
            settings.placement(context.topics()),
        ))
    }

    /// The store is asked only if the encoding takes columns from the records.
    fn saved_columns(&self, context: &SinkContext) -> Outcome<SavedColumns> {
        let TextSettings { encoding, rows, .. } = &self.0.text;
        let infers_csv = *encoding == Encoding::Csv && rows.columns.is_empty();
        if !infers_csv && *encoding != Encoding::Parquet {
            return Ok(SavedColumns::default());
        }
        match self.store(context)? {
            Store::Appended(mut appended) => appended.columns(),
            Store::Rolled(mut rolled) => rolled.columns(),
            #[cfg(feature = "s3")]
            Store::Bucket(mut bucket) => bucket.columns(),
        }
    }

    fn readback(&self, context: &SinkContext) -> Outcome<Readback> {
        match self.store(context)? {
            Store::Appended(appended) => appended.readback(),
            Store::Rolled(rolled) => rolled.readback(),
            #[cfg(feature = "s3")]
            Store::Bucket(bucket) => bucket.readback(),
        }
    }
}

fn instance(context: &SinkContext) -> Instance {
    Instance::new(&context.data_dir, context.pipeline())
}

impl SinkFactory for FileFactory {
    fn capabilities(&self) -> Capabilities {
        let Some(roll) = self.0.roll else {
            return Capabilities::default();
        };
        let is_in_bucket = matches!(self.0.root, Root::Bucket(_));
        Capabilities {
            keeps_positions: true,
            shares_positions: is_in_bucket,
            fences_on_reset: is_in_bucket,
            batch_wait: Some(ROLLED_BATCH_WAIT),
            commit_wait: if self.0.has_whole_files() {
                roll.every
            } else {
                Duration::ZERO
            },
            ..Capabilities::default()
        }
    }

    fn default_id(&self) -> String {
        self.0.shown(&self.0.below_root.to_string())
    }

    fn create(&self, context: SinkContext) -> Result<Box<dyn Sink>, FatalError> {
        let (text, placement) = (&self.0.text, || self.0.placement(context.topics()));
        Ok(match self.store(&context)? {
            Store::Appended(appended) => Box::new(TextSink::new(appended, text, placement())),
            Store::Rolled(rolled) if self.0.has_whole_files() => self.whole_files(rolled, &context),
            Store::Rolled(rolled) => Box::new(TextSink::new(*rolled, text, placement())),
            #[cfg(feature = "s3")]
            Store::Bucket(bucket) => self.whole_files(bucket, &context),
        })
    }

    fn describe(&self, _pipeline: &str) -> String {
        let path = self.0.shown(&self.0.below_root.render(|piece| match piece {
            Piece::Rendered => "...".to_owned(),
            other => other.to_string(),
        }));
        let encoding = match self.0.compression.filter(|it| *it != Compression::None) {
            Some(compression) => format!("{} ({})", self.0.text.encoding, compression.word()),
            None => self.0.text.encoding.to_string(),
        };
        match self.0.roll {
            Some(Roll { bytes, every }) => {
                format!(
                    "{encoding} files in {path}, rolled at {} or after {every:?}",
                    counted(bytes, "byte")
                )
            }
            None => format!("{encoding} appended to {path}"),
        }
    }

    fn names(&self, context: &SinkContext) -> Result<SinkNames, FatalError> {
        let path = self.default_id();
        let (label, as_saved) = match &self.0.root {
            Root::Folder(root) => (
                context.portable(Path::new(&path)),
                context.portable(&root.join(self.0.below_root.to_string())),
            ),
            Root::Bucket(_) => (path.clone(), path),
        };
        Ok(SinkNames {
            label,
            target: format!("path {as_saved}"),
        })
    }

    fn state_folder(&self, context: &SinkContext) -> Option<PathBuf> {
        Some(match &self.0.root {
            Root::Bucket(bucket) => bucket.root.to_string().into(),
            Root::Folder(root) if self.0.roll.is_some() => root.clone(),
            Root::Folder(_) => instance(context).path(""),
        })
    }

    fn local_output(&self) -> Option<PathBuf> {
        let Root::Folder(root) = &self.0.root else {
            return None;
        };
        match self.0.roll {
            Some(_) => Some(root.clone()),
            None => (self.0.below_root.is_fixed()).then(|| self.default_id().into()),
        }
    }

    fn check(
        &self,
        context: SinkContext,
        _saved: &Positions,
        _partitions: &[Partition],
    ) -> Outcome<CheckReport> {
        let findings = match self.store(&context)? {
            #[cfg(feature = "s3")]
            Store::Bucket(mut bucket) => {
                bucket.probe()?;
                vec![format!(
                    "{} can be written, and has conditional writes",
                    self.0.shown("")
                )]
            }
            _ => Vec::new(),
        };
        Ok(CheckReport {
            findings,
            warnings: Vec::new(),
        })
    }

    fn preview(
        &self,
        context: SinkContext,
        partitions: &[Partition],
        records: &mut DryRun,
    ) -> Outcome<Vec<PreviewTable>> {
        let (settings, topics) = (&self.0, context.topics());
        let saved = self.saved_columns(&context)?;
        #[cfg(feature = "parquet")]
        if settings.text.encoding == Encoding::Parquet {
            return parquet::preview(settings, topics, &saved, partitions, records);
        }
        preview(
            &settings.text,
            settings.placement(topics),
            saved,
            |path| settings.shown(path),
            partitions,
            records,
        )
    }

    fn verifier(&self, context: SinkContext, new_digests: NewDigestStore) -> Outcome<AuditSupport> {
        let (settings, topics) = (&self.0, context.topics());
        Ok(AuditSupport::Supported(match settings.text.encoding {
            Encoding::Verbatim => {
                return Ok(AuditSupport::Unsupported(
                    "nothing shows where a record ends",
                ));
            }
            #[cfg(feature = "parquet")]
            Encoding::Parquet => Box::new(ParquetVerifier::new(
                self.readback(&context)?,
                settings,
                topics,
                new_digests()?,
            )),
            _ => Box::new(FileVerifier::new(
                self.readback(&context)?,
                settings,
                topics,
                new_digests()?,
            )),
        }))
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
        Target::STDOUT.into()
    }

    fn create(&self, context: SinkContext) -> Result<Box<dyn Sink>, FatalError> {
        Ok(Box::new(TextSink::new(
            Stdout::default(),
            &self.0,
            Placement::fixed(context.topics()),
        )))
    }

    fn describe(&self, _pipeline: &str) -> String {
        format!("{} on stdout", self.0.encoding)
    }

    fn preview(
        &self,
        context: SinkContext,
        partitions: &[Partition],
        records: &mut DryRun,
    ) -> Outcome<Vec<PreviewTable>> {
        preview(
            &self.0,
            Placement::fixed(context.topics()),
            SavedColumns::default(),
            |_| self.default_id(),
            partitions,
            records,
        )
    }
}
