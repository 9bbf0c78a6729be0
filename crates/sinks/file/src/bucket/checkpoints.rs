//! The checkpoints under a prefix, and the names of the files beside them.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use offtake_core::FatalError;
use offtake_core::text::{file_name, name_of_file, printable};
use offtake_engine::Outcome;
use offtake_lake::{ClaimStore, Claims, Loaded, SwapOutcome};
use offtake_local::disk;
use offtake_s3::{Bucket, UploadId};
use serde::{Deserialize, Serialize};

use crate::columns::SavedColumns;
use crate::rolled::{CHECKPOINT, OWN_PREFIX};

/// How many objects a first start looks at for files of its own.
const MAX_KEYS_SEARCHED: usize = 100_000;

/// What a checkpoint has beside its claims. It is saved, so its fields are a format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Files {
    pub uploads: Vec<ListedUpload>,
    pub columns: SavedColumns,
    /// What files were named after before `offsets rename`.
    pub former_keys: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ListedUpload {
    #[serde(flatten)]
    pub upload: UploadId,
    /// That of the claim which began it.
    pub epoch: u64,
    /// Their ETags, once it is committed.
    pub parts: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct Stored<C, F> {
    #[serde(flatten)]
    claims: C,
    files: F,
}

pub(super) struct Version {
    pub files: Files,
    etag: Option<String>,
}

pub(super) struct Checkpoints {
    bucket: Bucket,
    /// Empty, or with a slash at its end.
    pub prefix: String,
    is_probed: bool,
}

/// The key in the name of a file: `KEY-EPOCH-NUMBER.EXTENSION`.
pub(super) fn written_by(object: &str) -> Option<String> {
    let name = object.rsplit('/').next()?;
    let [rest, epoch, key] = name.rsplitn(3, '-').collect::<Vec<_>>().try_into().ok()?;
    let is_number =
        |text: &str, digits| text.len() >= digits && text.bytes().all(|it| it.is_ascii_digit());
    (is_number(epoch, 13) && is_number(rest.split_once('.')?.0, 9)).then(|| name_of_file(key))
}

impl Checkpoints {
    pub fn new(bucket: &Bucket, prefix: &str) -> Self {
        Self {
            bucket: bucket.clone(),
            prefix: prefix.to_owned(),
            is_probed: false,
        }
    }

    fn object(&self, key: &str) -> String {
        format!("{}{OWN_PREFIX}{}~{CHECKPOINT}", self.prefix, file_name(key))
    }

    /// With a slash at its end, unless it is the whole bucket.
    pub fn folder(&self, below_root: &str) -> String {
        let names = below_root
            .split('/')
            .filter(|name| !matches!(*name, "" | "."));
        names.fold(self.prefix.clone(), |folder, name| folder + name + "/")
    }

    /// Epochs rise, so the names of a partition's files sort in the order of writing.
    pub fn file_key(
        &self,
        folder: &str,
        key: &str,
        epoch: u64,
        number: u64,
        extension: &str,
    ) -> String {
        format!(
            "{}{}-{epoch:013}-{number:09}.{extension}",
            self.folder(folder),
            file_name(key)
        )
    }

    pub fn probe(&mut self) -> Outcome {
        if !self.is_probed {
            self.bucket
                .probe_conditions(&format!("{}{OWN_PREFIX}probe-", self.prefix))?;
            self.is_probed = true;
        }
        Ok(())
    }
}

impl ClaimStore for Checkpoints {
    type Version = Version;

    fn name(&self) -> String {
        self.bucket.url(&self.prefix)
    }

    fn keys(&mut self) -> Outcome<Vec<String>> {
        let (start, mut keys) = (format!("{}{OWN_PREFIX}", self.prefix), Vec::new());
        self.bucket.list(&start, |object| {
            let name = object
                .strip_prefix(&start)
                .and_then(|name| name.split_once('~'));
            keys.extend(
                name.filter(|it| it.1 == CHECKPOINT)
                    .map(|it| name_of_file(it.0)),
            );
            ControlFlow::Continue(())
        })?;
        Ok(keys)
    }

    fn load(&mut self, key: &str) -> Outcome<Loaded<Version>> {
        let object = self.object(key);
        let (claims, files, etag) = match self.bucket.get(&object)? {
            Some((json, etag)) => {
                let Stored { claims, files } =
                    disk::from_json(&json, &printable(&self.bucket.url(&object)))?;
                (Some(claims), files, Some(etag))
            }
            None => Default::default(),
        };
        Ok(Loaded {
            claims,
            mismatch: None,
            version: Version { files, etag },
        })
    }

    fn replace(
        &mut self,
        key: &str,
        Version { files, etag }: Version,
        claims: &Claims,
    ) -> Outcome<SwapOutcome> {
        self.probe()?;
        let json = disk::to_json(&Stored { claims, files });
        let json = json
            .map_err(|error| FatalError::failed(format!("cannot write a checkpoint: {error}")))?;
        self.bucket
            .put_if(&self.object(key), json.into(), etag.as_deref())
    }

    fn remove(&mut self, key: &str) -> Outcome {
        self.bucket.delete(&self.object(key))
    }

    fn find_output(&mut self, key: &str) -> Outcome<Option<String>> {
        let (mut found, mut searched) = (None, 0);
        self.bucket.list(&self.prefix, |object| {
            searched += 1;
            if written_by(object).is_some_and(|writer| writer == key) {
                found = Some(printable(&format!(
                    "it has written {}",
                    self.bucket.url(object)
                )));
            }
            if found.is_some() || searched == MAX_KEYS_SEARCHED {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?;
        Ok(found)
    }

    /// Publishes what can be, and strikes off the uploads whose loss the operator has now dealt with.
    fn prepare_reset(&mut self, version: &mut Version) -> Outcome {
        let uploads = &mut version.files.uploads;
        let committed = uploads
            .iter()
            .filter_map(|it| Some((&it.upload, it.parts.as_deref()?)));
        self.bucket
            .complete_uploads(&committed.collect::<Vec<_>>())?;
        uploads.retain(|it| it.parts.is_none());
        Ok(())
    }

    fn inherit(version: &mut Version, former_key: &str, former: &Version) {
        let (files, former) = (&mut version.files, former.files.clone());
        let uploads: Vec<_> = former
            .uploads
            .into_iter()
            .filter(|it| !files.uploads.contains(it))
            .collect();
        files.uploads.extend(uploads);
        files.former_keys.extend(
            former
                .former_keys
                .into_iter()
                .chain([former_key.to_owned()]),
        );
        if files.columns == SavedColumns::default() {
            files.columns = former.columns;
        }
    }
}
