//! Rolled files in a bucket, exactly once.
//!
//! A file is a multipart upload, which nobody sees while it is open. One conditional PUT of the
//! checkpoint records the positions and the uploads' parts: that is the commit. Completing the uploads
//! then stands in for a rename, and whoever finds one in the checkpoint may do it.
//!
//! An upload is listed in the checkpoint before it gets its first byte. So a successor knows which
//! ones to abort, and leaves those of the group's other members alone.

mod checkpoints;
mod readback;

use std::collections::HashSet;

use offtake_core::text::printable;
use offtake_core::{FatalError, OffsetRange, Positions};
use offtake_engine::{ConnectorError, Outcome, PositionStore, fail_point};
use offtake_lake::{ClaimStore, Finished, Output, SharedPositions};
use offtake_s3::{Bucket, Upload, UploadId};
use offtake_sink::SinkContext;

use self::checkpoints::{Checkpoints, ListedUpload};
use crate::columns::{ColumnStore, SavedColumns};
use crate::settings::{BucketSettings, FileSettings};
use crate::whole::FileStore;

pub struct BucketStore {
    positions: SharedPositions<Checkpoints>,
    bucket: Bucket,
    extension: String,
    file_bytes: u64,
    /// How many files this instance has begun.
    last_number: u64,
    /// Those of the transaction.
    uploads: Vec<UploadId>,
    /// Whether the checkpoint may list uploads that are this instance's to complete or abort.
    has_leftovers: bool,
}

impl BucketStore {
    pub fn new(
        settings: &FileSettings,
        place: &BucketSettings,
        context: &SinkContext,
    ) -> Result<Self, FatalError> {
        let bucket = Bucket::new(&place.root.bucket, &place.s3, None)?;
        let checkpoints = Checkpoints::new(&bucket, &place.root.key);
        Ok(Self {
            positions: SharedPositions::new(checkpoints, settings.target(), context),
            bucket,
            extension: settings.extension(),
            file_bytes: settings.roll.map_or(0, |roll| roll.bytes),
            last_number: 0,
            uploads: Vec::new(),
            has_leftovers: false,
        })
    }

    /// For `check --connect`.
    pub fn probe(&mut self) -> Outcome {
        self.positions.store.probe()
    }

    /// Completes the committed uploads, and aborts those that never will be. Only then are they
    /// struck off, since a file may be moved away as soon as it shows.
    fn settle(&mut self) -> Outcome {
        let (version, claims) = self.positions.load_own()?;
        let (own, open) = (
            self.positions.epoch(),
            HashSet::<_>::from_iter(&self.uploads),
        );
        let (mut committed, mut orphaned, mut given_up) = (Vec::new(), Vec::new(), HashSet::new());
        for ListedUpload {
            upload,
            epoch,
            parts,
        } in &version.files.uploads
        {
            let is_own = Some(*epoch) == own;
            match parts {
                Some(parts) if is_own || !claims.holds(*epoch) => {
                    committed.push((upload, &parts[..]))
                }
                None if !claims.holds(*epoch) => orphaned.push(upload),
                None if is_own && !open.contains(upload) => drop(given_up.insert(upload)),
                _ => {}
            }
        }
        if !committed.is_empty() {
            fail_point::reach("before-rename");
            let lost = self.bucket.complete_uploads(&committed)?;
            self.check_none_lost(&lost)?;
            fail_point::reach("after-rename");
        }
        self.bucket.abort_uploads(&orphaned)?;
        let done: HashSet<_> = committed.iter().map(|it| it.0).chain(orphaned).collect();
        // A commit of ours that got no reply may still arrive. Once the checkpoint has been replaced
        // it cannot, so only then is what it would have committed safe to abort.
        let mut struck_off = HashSet::new();
        self.positions.amend(|version| {
            let uploads = &mut version.files.uploads;
            let count = uploads.len();
            uploads.retain(|it| {
                let is_given_up = it.parts.is_none() && given_up.contains(&it.upload);
                !is_given_up && !done.contains(&it.upload)
            });
            struck_off.clone_from(&given_up);
            for listed in &*uploads {
                struck_off.remove(&listed.upload);
            }
            uploads.len() < count
        })?;
        self.has_leftovers = struck_off.len() < given_up.len();
        self.bucket.abort_uploads(&Vec::from_iter(struck_off))
    }

    /// Another instance may have completed an upload and struck it off since it was read here.
    fn check_none_lost(&mut self, lost: &[String]) -> Outcome {
        if lost.is_empty() {
            return Ok(());
        }
        let listed = self.positions.load_own()?.0.files.uploads;
        let Some(key) = lost
            .iter()
            .find(|key| listed.iter().any(|it| it.upload.key == **key))
        else {
            return Ok(());
        };
        Err(FatalError::data_missing(printable(&format!(
            "{} was committed, but its upload is gone and it is not there. A lifecycle rule may \
             have aborted the upload, and then its records are missing. Accept the loss with `offtake \
             offsets reset --to saved`. Or load that commit again: note its other files, which the \
             checkpoint lists under `uploads`, go back to where `offtake offsets history` says it \
             began with `offtake offsets import`, and delete those files",
            self.bucket.url(key)
        )))
        .into())
    }
}

impl ColumnStore for BucketStore {
    fn columns(&mut self) -> Outcome<SavedColumns> {
        let key = self.positions.key().to_owned();
        Ok(self.positions.store.load(&key)?.version.files.columns)
    }

    fn replace_columns(&mut self, old: &SavedColumns, new: SavedColumns) -> Outcome {
        self.positions.amend(|version| {
            let is_first = version.files.columns == *old;
            version.files.columns.clone_from(&new);
            is_first
        })
    }
}

impl FileStore for BucketStore {
    fn open(&mut self, positions: &Positions) -> Outcome {
        self.positions.hold(positions)?;
        self.settle()
    }

    fn create(&mut self, folders: &[&str]) -> Outcome<Vec<Box<dyn Output>>> {
        let epoch = self.positions.epoch().ok_or(ConnectorError::Fenced)?;
        let mut keys = Vec::new();
        for folder in folders {
            self.last_number += 1;
            keys.push(self.positions.store.file_key(
                folder,
                self.positions.key(),
                epoch,
                self.last_number,
                &self.extension,
            ));
        }
        let begun = self.bucket.begin_uploads(&keys)?;
        let first = self.uploads.len();
        self.uploads.extend(begun.iter().cloned());
        let listed = self.positions.amend(|version| {
            let uploads = &mut version.files.uploads;
            let is_new = uploads.iter().all(|it| Some(&it.upload) != begun.first());
            uploads.extend(begun.iter().map(|upload| ListedUpload {
                upload: upload.clone(),
                epoch,
                parts: None,
            }));
            is_new
        });
        if listed.is_err() {
            let _ = self.bucket.abort_uploads(&Vec::from_iter(&begun));
        }
        listed?;
        let open = |(index, upload)| {
            Ok(Box::new(Upload::open(&self.bucket, upload, index, self.file_bytes)?) as _)
        };
        (first..).zip(&begun).map(open).collect()
    }

    fn commit(&mut self, files: Vec<Finished>, ranges: &[OffsetRange]) -> Outcome {
        if files.is_empty() && ranges.is_empty() {
            return Ok(());
        }
        let epoch = self.positions.epoch().ok_or(ConnectorError::Fenced)?;
        let uploads = std::mem::take(&mut self.uploads);
        let own: HashSet<_> = uploads.iter().collect();
        self.has_leftovers = true;
        fail_point::reach("before-checkpoint");
        self.positions
            .commit(ranges, |store, key, mut version, claims| {
                let listed = &mut version.files.uploads;
                listed.retain(|it| !own.contains(&it.upload));
                listed.extend(files.iter().map(|file| ListedUpload {
                    upload: uploads[file.index].clone(),
                    epoch,
                    parts: Some(file.parts.clone()),
                }));
                store.replace(key, version, claims)
            })
    }

    fn abort(&mut self) {
        self.has_leftovers |= !self.uploads.is_empty();
        self.uploads.clear();
    }

    fn positions(&mut self) -> &mut dyn PositionStore {
        &mut self.positions
    }

    fn tick(&mut self) -> Outcome {
        // Without a claim, whoever has taken it settles them.
        if self.has_leftovers && self.positions.epoch().is_some() {
            self.settle()?;
        }
        Ok(())
    }

    fn close(&mut self) -> Outcome {
        match self.tick() {
            Err(ConnectorError::Fenced) => Ok(()),
            Err(ConnectorError::Retry(why)) => Err(FatalError::failed(format!(
                "{why}. The next run publishes what was committed"
            ))
            .into()),
            other => other,
        }
    }
}
