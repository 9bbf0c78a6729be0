//! The files in a bucket that go with one version of its positions, for an audit.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::ControlFlow;
use std::time::Duration;

use offtake_core::FatalError;
use offtake_engine::Outcome;
use offtake_lake::ClaimStore;
use offtake_s3::Bucket;

use super::BucketStore;
use super::checkpoints::written_by;
use crate::compression;
use crate::readback::{EachFile, Readback, StoredFiles};

const TRIES: u32 = 40;
const PAUSE: Duration = Duration::from_millis(100);

struct Listing {
    bucket: Bucket,
    /// By folder below the root, without a slash at its end.
    objects: BTreeMap<String, Vec<String>>,
}

impl BucketStore {
    /// The listing counts only if no commit has come between its start and its end.
    pub fn readback(mut self) -> Outcome<Readback> {
        let key = self.positions.key().to_owned();
        let store = &mut self.positions.store;
        for _ in 0..TRIES {
            let before = store.load(&key)?;
            let files = before.version.files;
            let mut objects = BTreeMap::<_, Vec<_>>::new();
            self.bucket.list(&store.prefix, |object| {
                if written_by(object).is_some_and(|it| it == key || files.former_keys.contains(&it))
                {
                    let below_root = &object[store.prefix.len()..];
                    let folder = below_root.rsplit_once('/').map_or("", |it| it.0);
                    objects
                        .entry(folder.to_owned())
                        .or_default()
                        .push(object.to_owned());
                }
                ControlFlow::Continue(())
            })?;
            let [positions, now] = [before.claims, store.load(&key)?.claims]
                .map(|it| it.unwrap_or_default().checkpoint.positions);
            if positions == now && files.uploads.iter().all(|it| it.parts.is_none()) {
                let listing = Listing {
                    bucket: self.bucket,
                    objects,
                };
                return Ok(Readback::new(listing, files.columns, Some(positions)));
            }
            std::thread::sleep(PAUSE);
        }
        Err(FatalError::failed(format!(
            "the files in {} keep changing, or some are committed and wait to be published. Let \
             the pipeline run until it is idle, and audit then",
            store.name()
        ))
        .into())
    }
}

impl StoredFiles for Listing {
    fn each_file(&self, destination: &str, each: EachFile<'_>) -> Outcome {
        let names: Vec<_> = destination
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .collect();
        for object in self.objects.get(&names.join("/")).into_iter().flatten() {
            if let Some(file) = self.bucket.download(object)? {
                each(file.take(u64::MAX), compression::of_name(object)).map_err(|error| {
                    FatalError::failed(format!("cannot read {}: {error}", self.bucket.url(object)))
                })?;
            }
        }
        Ok(())
    }
}
