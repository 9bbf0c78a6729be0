//! The objects of one bucket.
//!
//! A store that refuses the first request is set up wrongly, which ends the run. Once it has
//! answered one, every error is waited out.

use std::fs::File;
use std::io::{Seek, Write};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3ConfigKey};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use offtake_aws::explain;
use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_lake::SwapOutcome;
use offtake_lake::s3::S3Settings;

use crate::completion::build_padding;
use crate::{LentKeys, block_on, identity};

const MAX_KEY_BYTES: usize = 1024;
/// Each request has a time limit, so a large object is read in ranges.
const RANGE_BYTES: u64 = 8 << 20;

/// Clones share their connections.
#[derive(Clone)]
pub struct Bucket {
    pub(crate) store: AmazonS3,
    name: Arc<str>,
    has_answered: Arc<AtomicBool>,
}

impl Bucket {
    /// It sends nothing yet.
    pub fn new(
        name: &str,
        settings: &S3Settings,
        lent: Option<&LentKeys>,
    ) -> Result<Self, FatalError> {
        let unusable = |why: String| FatalError::usage(format!("cannot use s3://{name}: {why}"));
        let builder =
            offtake_aws::builder(&identity(settings), lent).map_err(|error| unusable(error.0))?;
        let builder = builder.with_bucket_name(name);
        let store = match builder.get_config_value(&AmazonS3ConfigKey::Endpoint) {
            Some(_) => build_padding(builder),
            // AWS's certificates do not cover a bucket's name that has dots.
            None => builder
                .with_virtual_hosted_style_request(!name.contains('.'))
                .build(),
        };
        Ok(Self {
            store: store.map_err(|error| unusable(explain(&error).text))?,
            name: name.into(),
            has_answered: Arc::default(),
        })
    }

    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    pub(crate) fn path(&self, key: &str) -> Outcome<Path> {
        let path = Path::parse(key).ok().filter(|_| key.len() <= MAX_KEY_BYTES);
        let invalid = || {
            FatalError::usage(printable(&format!(
                "{} is no name for an object. It may have at most {MAX_KEY_BYTES} bytes, and no \
                 control character, `//`, `.` or `..`",
                self.url(key)
            )))
        };
        Ok(path.ok_or_else(invalid)?)
    }

    /// It names only the bucket, so that one outage stays one line in the log.
    pub(crate) fn failure(&self, verb: &str, error: &Error) -> String {
        format!("cannot {verb} s3://{}: {}", self.name, explain(error).text)
    }

    pub(crate) fn outcome<T>(&self, verb: &str, result: Result<T, Error>) -> Outcome<T> {
        match result {
            Ok(value) => {
                self.has_answered.store(true, Ordering::Relaxed);
                Ok(value)
            }
            Err(error)
                if explain(&error).is_refusal && !self.has_answered.load(Ordering::Relaxed) =>
            {
                Err(FatalError::failed(self.failure(verb, &error))
                    .of_login()
                    .into())
            }
            Err(error) => Err(ConnectorError::Retry(self.failure(verb, &error))),
        }
    }

    /// `None` if there is no such object or upload, in a bucket that exists.
    pub(crate) fn if_found<T>(&self, verb: &str, result: Result<T, Error>) -> Outcome<Option<T>> {
        match result {
            Err(error @ Error::NotFound { .. }) if explain(&error).code != "NoSuchBucket" => {
                self.outcome(verb, Ok(None))
            }
            result => self.outcome(verb, result.map(Some)),
        }
    }

    /// The object's bytes and its ETag.
    pub fn get(&self, key: &str) -> Outcome<Option<(Bytes, String)>> {
        let path = self.path(key)?;
        let got = block_on(async {
            let object = self.store.get(&path).await?;
            let etag = object.meta.e_tag.clone().unwrap_or_default();
            Ok((object.bytes().await?, etag))
        });
        self.if_found("read", got)
    }

    pub fn size(&self, key: &str) -> Outcome<Option<u64>> {
        let head = block_on(self.store.head(&self.path(key)?));
        self.if_found("read", head.map(|meta| meta.size))
    }

    /// A copy in a file without a name, at its start.
    pub fn download(&self, key: &str) -> Outcome<Option<File>> {
        let Some(size) = self.size(key)? else {
            return Ok(None);
        };
        let no_room = |error| FatalError::failed(format!("cannot write a temporary file: {error}"));
        let (path, mut file) = (self.path(key)?, tempfile::tempfile().map_err(no_room)?);
        for start in (0..size).step_by(RANGE_BYTES as usize) {
            let range = block_on(
                self.store
                    .get_range(&path, start..size.min(start + RANGE_BYTES)),
            );
            file.write_all(&self.outcome("read", range)?)
                .map_err(no_room)?;
        }
        file.rewind().map_err(no_room)?;
        Ok(Some(file))
    }

    pub fn put(&self, key: &str, bytes: Bytes) -> Outcome {
        let put = block_on(self.store.put(&self.path(key)?, bytes.into()));
        self.outcome("write to", put).map(drop)
    }

    /// Replaces the version with that `etag`, or without one creates the object.
    pub fn put_if(&self, key: &str, bytes: Bytes, etag: Option<&str>) -> Outcome<SwapOutcome> {
        let attempt = self.try_put_if(&self.path(key)?, bytes, etag);
        attempt.map_err(|error| ConnectorError::OutcomeUnknown(self.failure("write to", &error)))
    }

    fn try_put_if(
        &self,
        path: &Path,
        bytes: Bytes,
        etag: Option<&str>,
    ) -> Result<SwapOutcome, Error> {
        let mode = etag.map_or(PutMode::Create, |etag| {
            PutMode::Update(UpdateVersion {
                e_tag: Some(etag.to_owned()),
                version: None,
            })
        });
        match block_on(self.store.put_opts(path, bytes.into(), mode.into())) {
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => {
                Ok(SwapOutcome::Conflict)
            }
            put => put.map(|_| SwapOutcome::Done),
        }
    }

    pub fn delete(&self, key: &str) -> Outcome {
        let deleted = block_on(self.store.delete(&self.path(key)?));
        self.if_found("delete from", deleted).map(drop)
    }

    /// Calls `each` with the keys that start with `prefix`, in order.
    pub fn list(&self, prefix: &str, mut each: impl FnMut(&str) -> ControlFlow<()>) -> Outcome {
        let mut page_token = None;
        loop {
            let options = PaginatedListOptions {
                page_token,
                ..PaginatedListOptions::default()
            };
            let page = block_on(self.store.list_paginated(Some(prefix), options));
            if let Err(Error::InvalidPath { source }) = &page {
                return Err(FatalError::usage(printable(&format!(
                    "cannot list {}: {source}. Move that object, or choose another prefix",
                    self.url(prefix)
                )))
                .into());
            }
            let page = self.outcome("list", page)?;
            let mut objects = page.result.objects.iter();
            if objects.any(|object| each(object.location.as_ref()).is_break())
                || page.page_token.is_none()
            {
                return Ok(());
            }
            page_token = page.page_token;
        }
    }

    /// Fails unless the store heeds both conditions of a PUT, on which fencing rests. It writes an
    /// object whose key starts with `prefix`, and deletes it.
    pub fn probe_conditions(&self, prefix: &str) -> Outcome {
        let key = format!("{prefix}{}", uuid::Uuid::new_v4().simple());
        let path = self.path(&key)?;
        let probe = || {
            let stale = block_on(self.store.put(&path, "1".into()))?
                .e_tag
                .unwrap_or_default();
            block_on(self.store.put(&path, "2".into()))?;
            // MinIO closes the connection after a refusal, and resets it if a body is unread. So
            // these have none, and the request after each gets a second try.
            let create = self.try_put_if(&path, Bytes::new(), None)?;
            let update = || self.try_put_if(&path, Bytes::new(), Some(&stale));
            Ok([create, update().or_else(|_| update())?])
        };
        let attempts = probe();
        if self.delete(&key).is_err() && attempts.is_ok() {
            let _ = self.delete(&key);
        }
        match attempts {
            // That the store lets this client read does not show that it lets it write.
            Err(error) if explain(&error).is_refusal => {
                return Err(FatalError::failed(self.failure("write to", &error)).into());
            }
            attempts => {
                if self.outcome("write to", attempts)? == [SwapOutcome::Conflict; 2] {
                    return Ok(());
                }
            }
        }
        Err(FatalError::usage(format!(
            "the store of s3://{} ignores `If-Match` or `If-None-Match` on a PUT. Without those \
             conditions two instances could both commit the same records. Use a store, or a \
             version of it, that has conditional writes",
            self.name
        ))
        .into())
    }
}
