//! A table as the catalog has given it.

use std::collections::HashMap;
use std::str::FromStr;

use iceberg::spec::{Snapshot, SnapshotReference, TableMetadata};
use offtake_core::text::printable;
use offtake_core::{FatalError, Secret};
use offtake_s3::Keys;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::config::TableName;

pub struct Table {
    pub metadata: TableMetadata,
    /// Its branches and tags.
    pub refs: HashMap<String, SnapshotReference>,
    /// How to reach its files, as far as the catalog says.
    pub access: Access,
}

#[derive(Default)]
pub struct Access {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub keys: Option<Keys>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded<'a> {
    #[serde(borrow)]
    metadata: &'a RawValue,
    config: Option<HashMap<String, String>>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

#[derive(Deserialize)]
struct StorageCredential {
    prefix: String,
    config: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Refs {
    refs: Option<HashMap<String, SnapshotReference>>,
}

impl Table {
    /// `defaults` are the catalog's properties for all tables.
    pub fn parse(
        json: &[u8],
        defaults: &HashMap<String, String>,
        name: &TableName,
    ) -> Result<Self, FatalError> {
        let unreadable = |why: String| {
            FatalError::failed(printable(&format!(
                "cannot read the metadata of table {name}: {why}"
            )))
        };
        // That error could quote a credential.
        let loaded: Loaded<'_> = serde_json::from_slice(json)
            .map_err(|_| unreadable("the catalog's answer has another form".into()))?;
        let text = loaded.metadata.get();
        let metadata: TableMetadata =
            serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))?;
        let Refs { refs } =
            serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))?;

        let mut config = defaults.clone();
        config.extend(loaded.config.unwrap_or_default());
        let mut vended = loaded.storage_credentials.unwrap_or_default();
        let location = format!("{}/", metadata.location());
        vended.retain(|it| location.starts_with(&it.prefix));
        config.extend(
            vended
                .into_iter()
                .max_by_key(|it| it.prefix.len())
                .into_iter()
                .flat_map(|it| it.config),
        );
        let mut take = |key: &str| config.remove(key).filter(|value| !value.is_empty());
        let keys = take("s3.access-key-id")
            .zip(take("s3.secret-access-key"))
            .map(|(id, secret)| Keys {
                id: Secret(id),
                secret: Secret(secret),
                token: take("s3.session-token").map(Secret),
            });
        Ok(Self {
            metadata,
            refs: refs.unwrap_or_default(),
            access: Access {
                endpoint: take("s3.endpoint"),
                region: take("s3.region").or_else(|| take("client.region")),
                keys,
            },
        })
    }

    /// `None` also if it cannot be read as a `T`.
    pub fn property<T: FromStr>(&self, name: &str) -> Option<T> {
        self.metadata
            .properties()
            .get(name)?
            .trim()
            .to_lowercase()
            .parse()
            .ok()
    }

    fn folder(&self, property: &str, default: &str) -> String {
        match self.metadata.properties().get(property) {
            Some(folder) => folder.trim_end_matches('/').to_owned(),
            None => format!(
                "{}/{default}",
                self.metadata.location().trim_end_matches('/')
            ),
        }
    }

    pub fn data_folder(&self) -> String {
        self.folder("write.data.path", "data")
    }

    pub fn metadata_folder(&self) -> String {
        self.folder("write.metadata.path", "metadata")
    }

    /// The snapshots of `main`, newest first, as far back as none is missing.
    pub fn ancestry(&self) -> impl Iterator<Item = &Snapshot> {
        self.history_of(self.metadata.current_snapshot_id().unwrap_or(-1))
    }

    /// That snapshot, and then its ancestors.
    pub fn history_of(&self, id: i64) -> impl Iterator<Item = &Snapshot> {
        let find = |id| self.metadata.snapshot_by_id(id).map(|snapshot| &**snapshot);
        let all = std::iter::successors(find(id), move |snapshot| {
            find(snapshot.parent_snapshot_id()?)
        });
        // The bound is for parents that go in a circle.
        all.take(self.metadata.snapshots().len())
    }
}
