//! The objects of a table, by the addresses that its metadata has for them.

use std::collections::HashMap;

use bytes::Bytes;
use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_lake::s3::{Location, S3Settings};
use offtake_s3::{Bucket, LentKeys};

use crate::table::Access;

pub struct Storage {
    /// The pipeline's, which outrank the catalog's.
    own: S3Settings,
    settings: S3Settings,
    vended: Option<LentKeys>,
    buckets: HashMap<String, Bucket>,
}

impl Storage {
    pub fn new(settings: &S3Settings) -> Self {
        Self {
            own: settings.clone(),
            settings: settings.clone(),
            vended: None,
            buckets: HashMap::new(),
        }
    }

    /// Each load of the table brings fresh keys, which uploads that are under way then use too.
    pub fn follow(&mut self, access: &Access) {
        let settings = S3Settings {
            endpoint: self.own.endpoint.clone().or(access.endpoint.clone()),
            region: self.own.region.clone().or(access.region.clone()),
            keys: self.own.keys.clone(),
        };
        if settings != self.settings || access.keys.is_some() != self.vended.is_some() {
            self.settings = settings;
            self.vended = access.keys.clone().map(LentKeys::new);
            self.buckets.clear();
        } else if let Some((vended, keys)) = self.vended.as_ref().zip(access.keys.clone()) {
            vended.replace(keys);
        }
    }

    /// The bucket and the key.
    pub fn locate(&mut self, address: &str) -> Outcome<(Bucket, String)> {
        let in_bucket = address
            .split_once("://")
            .filter(|(scheme, _)| matches!(*scheme, "s3" | "s3a" | "s3n"));
        let Some(Location { bucket, key }) = in_bucket.and_then(|(_, rest)| Location::parse(rest))
        else {
            return Err(FatalError::usage(printable(&format!(
                "the table keeps its files at {address}, and Offtake reaches only those in S3. Use \
                 a warehouse whose address starts with s3://"
            )))
            .into());
        };
        if let Some(known) = self.buckets.get(&bucket) {
            return Ok((known.clone(), key));
        }
        let client = Bucket::new(&bucket, &self.settings, self.vended.as_ref())?;
        self.buckets.insert(bucket, client.clone());
        Ok((client, key))
    }

    /// One that is missing may have expired since the table was loaded, so that is tried again.
    pub fn read(&mut self, address: &str) -> Outcome<Bytes> {
        let (bucket, key) = self.locate(address)?;
        let missing = || {
            ConnectorError::Retry(printable(&format!(
                "{address}, which the table lists, is missing"
            )))
        };
        Ok(bucket.get(&key)?.ok_or_else(missing)?.0)
    }

    pub fn write(&mut self, address: &str, bytes: Bytes) -> Outcome {
        let (bucket, key) = self.locate(address)?;
        bucket.put(&key, bytes)
    }

    pub fn delete(&mut self, address: &str) -> Outcome {
        let (bucket, key) = self.locate(address)?;
        bucket.delete(&key)
    }
}
