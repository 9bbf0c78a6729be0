//! Streams a file out in the parts of a multipart upload, which no reader sees before it is completed.

use std::io::{self, Write};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt};
use offtake_aws::{RUNTIME, explain};
use offtake_engine::Outcome;
use offtake_lake::{Finished, Output};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use crate::{Bucket, block_on};

/// S3's least. All parts but the last have one size, as some stores demand.
const MIN_PART_BYTES: u64 = 5 << 20;
/// S3 allows 10,000, and a file may end up a little over its size.
const PLANNED_PARTS: u64 = 9000;
const REQUESTS_AT_ONCE: usize = 16;

/// An upload that has begun. It is saved, so its fields are a format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UploadId {
    pub key: String,
    pub id: String,
}

/// The bytes of one object.
pub struct Upload {
    bucket: Bucket,
    path: Path,
    index: usize,
    /// `None` until a file that completes itself has outgrown one part.
    id: Option<String>,
    completes_itself: bool,
    part_bytes: usize,
    buffer: Vec<u8>,
    sending: Option<JoinHandle<Result<PartId, Error>>>,
    parts: Vec<PartId>,
    bytes: u64,
}

fn part_ids(etags: &[String]) -> Vec<PartId> {
    let part = |etag: &String| PartId {
        content_id: etag.clone(),
    };
    etags.iter().map(part).collect()
}

impl Bucket {
    /// Runs one request for each of `items`, several at once, and keeps their order.
    fn for_each<'a, I, T, F: Future<Output = Outcome<T>>>(
        items: &'a [I],
        request: impl FnMut(&'a I) -> F,
    ) -> Outcome<Vec<T>> {
        block_on(
            stream::iter(items)
                .map(request)
                .buffered(REQUESTS_AT_ONCE)
                .try_collect(),
        )
    }

    pub fn begin_uploads(&self, keys: &[String]) -> Outcome<Vec<UploadId>> {
        Self::for_each(keys, |key| async {
            let id = self.store.create_multipart(&self.path(key)?).await;
            Ok(UploadId {
                key: key.clone(),
                id: self.outcome("write to", id)?,
            })
        })
    }

    /// Returns the keys of those uploads that are gone, and have left no object. Completing one twice
    /// is harmless.
    pub fn complete_uploads(&self, uploads: &[(&UploadId, &[String])]) -> Outcome<Vec<String>> {
        let lost = Self::for_each(uploads, |(upload, parts)| async {
            let path = self.path(&upload.key)?;
            let completed = self
                .store
                .complete_multipart(&path, &upload.id, part_ids(parts))
                .await;
            // One whose parts are not those that were committed is as good as gone.
            let is_damaged = completed
                .as_ref()
                .is_err_and(|it| explain(it).code == "InvalidPart");
            if !is_damaged && self.if_found("complete an upload to", completed)?.is_some() {
                return Ok(None);
            }
            let object = self.if_found("read", self.store.head(&path).await)?;
            Ok(object.is_none().then(|| upload.key.clone()))
        })?;
        Ok(lost.into_iter().flatten().collect())
    }

    pub fn abort_uploads(&self, uploads: &[&UploadId]) -> Outcome {
        let aborted = Self::for_each(uploads, |upload| async {
            let aborted = self
                .store
                .abort_multipart(&self.path(&upload.key)?, &upload.id)
                .await;
            self.if_found("abort an upload to", aborted)
        });
        aborted.map(drop)
    }
}

impl Upload {
    /// Fills an upload that has begun, and leaves it open. `index` is for [`Finished`].
    pub fn open(
        bucket: &Bucket,
        upload: &UploadId,
        index: usize,
        file_bytes: u64,
    ) -> Outcome<Self> {
        let mut open = Self::whole(bucket, &upload.key, index, file_bytes)?;
        (open.id, open.completes_itself) = (Some(upload.id.clone()), false);
        Ok(open)
    }

    /// Its object exists once it is finished.
    pub fn whole(bucket: &Bucket, key: &str, index: usize, file_bytes: u64) -> Outcome<Self> {
        Ok(Self {
            bucket: bucket.clone(),
            path: bucket.path(key)?,
            index,
            id: None,
            completes_itself: true,
            part_bytes: MIN_PART_BYTES.max(file_bytes.div_ceil(PLANNED_PARTS)) as usize,
            buffer: Vec::new(),
            sending: None,
            parts: Vec::new(),
            bytes: 0,
        })
    }

    fn io_error(&self, error: Error) -> io::Error {
        io::Error::other(self.bucket.failure("write to", &error))
    }

    async fn await_part(&mut self) -> Result<(), Error> {
        if let Some(sending) = self.sending.take() {
            self.parts.push(sending.await??);
        }
        Ok(())
    }

    /// Starts to send the buffer, once the part before it has arrived.
    async fn send_part(&mut self) -> Result<(), Error> {
        self.await_part().await?;
        let id = match &self.id {
            Some(id) => id.clone(),
            None => self
                .id
                .insert(self.bucket.store.create_multipart(&self.path).await?)
                .clone(),
        };
        let (store, path, number) = (
            self.bucket.store.clone(),
            self.path.clone(),
            self.parts.len(),
        );
        let part = std::mem::take(&mut self.buffer).into();
        self.sending =
            Some(RUNTIME.spawn(async move { store.put_part(&path, &id, number, part).await }));
        Ok(())
    }

    async fn send_rest(&mut self) -> Result<(), Error> {
        if self.id.is_none() {
            let bytes = std::mem::take(&mut self.buffer);
            return self
                .bucket
                .store
                .put(&self.path, bytes.into())
                .await
                .map(drop);
        }
        self.send_part().await?;
        self.await_part().await?;
        let Some(id) = self.id.as_ref().filter(|_| self.completes_itself) else {
            return Ok(());
        };
        let (store, parts) = (&self.bucket.store, std::mem::take(&mut self.parts));
        match store.complete_multipart(&self.path, id, parts).await {
            // The reply to an earlier try was lost.
            Err(Error::NotFound { .. }) => drop(store.head(&self.path).await?),
            completed => drop(completed?),
        }
        self.id = None;
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_bytes && !bytes.is_empty() {
            block_on(self.send_part()).map_err(|error| self.io_error(error))?;
        }
        let room = self.part_bytes - self.buffer.len();
        let taken = &bytes[..bytes.len().min(room)];
        // A small file takes little, and a large one never more than a part.
        if self.bytes + taken.len() as u64 > MIN_PART_BYTES / 8 {
            self.buffer.reserve_exact(room);
        }
        self.buffer.extend_from_slice(taken);
        self.bytes += taken.len() as u64;
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output for Upload {
    fn finish(mut self: Box<Self>) -> io::Result<Finished> {
        block_on(self.send_rest()).map_err(|error| self.io_error(error))?;
        Ok(Finished {
            index: self.index,
            bytes: self.bytes,
            parts: self.parts.drain(..).map(|part| part.content_id).collect(),
        })
    }
}

/// Nobody else knows of an upload that was to complete itself, so it is aborted here if it can be.
impl Drop for Upload {
    fn drop(&mut self) {
        let (sending, id) = (
            self.sending.take(),
            self.id.take().filter(|_| self.completes_itself),
        );
        if let Some(sending) = sending {
            sending.abort();
        }
        if let Some(id) = id {
            let (store, path) = (self.bucket.store.clone(), self.path.clone());
            RUNTIME.spawn(async move { store.abort_multipart(&path, &id).await });
        }
    }
}
