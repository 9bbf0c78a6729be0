//! A table as the store of its pipelines' positions.

use std::collections::BTreeMap;
use std::sync::Arc;

use iceberg::spec::Snapshot;
use iceberg::{TableRequirement, TableUpdate};
use offtake_core::text::printable;
use offtake_core::{FatalError, Partition, Position, Positions};
use offtake_engine::{Clock, ConnectorError, Outcome};
use offtake_lake::{ClaimStore, Claims, Loaded, SwapOutcome};
use offtake_local::disk;
use offtake_sink::SinkContext;
use uuid::Uuid;

use crate::catalog::Catalog;
use crate::commit::manifests::cannot_write;
use crate::commit::{self, Added, OWN_KEYS, Stamp};
use crate::config::IcebergSettings;
use crate::storage::Storage;
use crate::table::Table;

/// What a snapshot's summary has of the positions, by topic and partition. A table may keep
/// thousands of summaries, so the rest is only in the property.
type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

fn property(key: &str) -> String {
    format!("{OWN_KEYS}positions.{key}")
}

fn offsets_of(positions: &Positions) -> Offsets {
    let mut offsets = Offsets::new();
    for (Partition { topic, number }, position) in positions {
        offsets
            .entry(topic.clone())
            .or_default()
            .insert(*number, position.offset);
    }
    offsets
}

pub struct TableStore {
    pub catalog: Catalog,
    pub storage: Storage,
    name: String,
    catalog_url: String,
    /// That of the table when it was first seen.
    uuid: Option<Uuid>,
    clock: Arc<dyn Clock>,
}

impl TableStore {
    pub fn new(settings: &IcebergSettings, context: &SinkContext) -> Result<Self, FatalError> {
        Ok(Self {
            catalog: Catalog::new(&settings.catalog, &settings.table, context.clock.clone())?,
            storage: Storage::new(&settings.s3),
            name: format!("table {}", settings.table),
            catalog_url: settings.catalog.url.clone(),
            uuid: None,
            clock: context.clock.clone(),
        })
    }

    pub fn table(&mut self) -> Outcome<Option<Table>> {
        let table = self.catalog.load()?;
        if let Some(table) = &table {
            self.storage.follow(&table.access);
        }
        Ok(table)
    }

    /// Commits the files and the claims together.
    pub fn append(
        &mut self,
        key: &str,
        table: &Table,
        claims: &Claims,
        added: &Added,
    ) -> Outcome<SwapOutcome> {
        let stamp = Stamp {
            key: property(key),
            in_summary: serde_json::to_string(&offsets_of(&claims.checkpoint.positions))
                .map_err(cannot_write)?,
            in_properties: disk::to_json(claims).map_err(cannot_write)?,
            unix_ms: self.clock.unix_ms(),
        };
        commit::append((&mut self.catalog, &mut self.storage), table, added, stamp)
    }

    /// The claims in the property, and why they no longer go with the table's rows, if they do not.
    fn claims_in(
        &self,
        table: &Table,
        key: &str,
    ) -> Result<(Option<Claims>, Option<String>), FatalError> {
        let (property, name) = (property(key), &self.name);
        let shown = printable(&format!("property {property} of {name}"));
        let saved = table.metadata.properties().get(&property);
        let saved: Option<Claims> = saved
            .map(|json| disk::from_json(json.as_bytes(), &shown))
            .transpose()?;
        let offsets_in = |snapshot: &Snapshot| -> Option<Offsets> {
            serde_json::from_str(snapshot.summary().additional_properties.get(&property)?).ok()
        };
        let held = table.ancestry().find_map(offsets_in);
        let mismatch = match (&saved, &held) {
            (None, held) if held.as_ref().is_none_or(Offsets::is_empty) => None,
            (None, _) => Some(format!("{name} has its snapshots, and has lost {property}")),
            (Some(saved), Some(held)) => (offsets_of(&saved.checkpoint.positions) != *held)
                .then(|| format!("{name} was rolled back, and its last known offsets are where its rows now end")),
            (Some(saved), None) => {
                // Once all that has expired, only the property is left, and nothing speaks against it.
                let has_expired = table.ancestry().last().is_some_and(|oldest| {
                    let is_later = |it: &&Arc<Snapshot>| commit::order(it) > commit::order(oldest);
                    let mut later = table.metadata.snapshots().filter(is_later);
                    oldest.parent_snapshot_id().is_some() && !later.any(|it| offsets_in(it).is_some())
                });
                (!has_expired && !saved.checkpoint.positions.is_empty())
                    .then(|| format!("{name} was replaced or rolled back, and has none of its snapshots any more"))
            }
        };
        let Some(held) = held.filter(|_| mismatch.is_some()) else {
            return Ok((saved, mismatch));
        };
        let mut claims = saved.unwrap_or_default();
        let known = std::mem::take(&mut claims.checkpoint.positions);
        for (topic, offsets) in held {
            for (number, offset) in offsets {
                let partition = Partition::new(&topic, number);
                let position = Position::at(offset)
                    .in_log_of(known.get(&partition).unwrap_or(&Position::at(0)));
                claims.checkpoint.positions.insert(partition, position);
            }
        }
        Ok((Some(claims), mismatch))
    }
}

impl ClaimStore for TableStore {
    type Version = Option<Table>;

    fn name(&self) -> String {
        format!("{} at {}", self.name, self.catalog_url)
    }

    fn keys(&mut self) -> Outcome<Vec<String>> {
        let (table, start) = (self.table()?, property(""));
        let names = table
            .iter()
            .flat_map(|table| table.metadata.properties().keys());
        Ok(names
            .filter_map(|name| name.strip_prefix(&start))
            .map(str::to_owned)
            .collect())
    }

    fn load(&mut self, key: &str) -> Outcome<Loaded<Option<Table>>> {
        let table = self.table()?;
        let uuid = table.as_ref().map(|table| table.metadata.uuid());
        self.uuid = self.uuid.or(uuid);
        let (claims, mismatch) = match &table {
            Some(_) if uuid != self.uuid => (
                None,
                Some(format!("{} was dropped and made again", self.name)),
            ),
            None if self.uuid.is_some() => (None, Some(format!("{} was dropped", self.name))),
            Some(table) => self.claims_in(table, key)?,
            None => (None, None),
        };
        Ok(Loaded {
            claims,
            mismatch,
            version: table,
        })
    }

    /// Positions are saved before the first record is read, so a new table starts without columns.
    fn replace(
        &mut self,
        key: &str,
        table: Option<Table>,
        claims: &Claims,
    ) -> Outcome<SwapOutcome> {
        match table {
            Some(table) => self.append(key, &table, claims, &Added::nothing()),
            None => self.catalog.create().map(|()| SwapOutcome::Conflict),
        }
    }

    fn remove(&mut self, key: &str) -> Outcome {
        let requirements =
            Vec::from_iter(self.uuid.map(|uuid| TableRequirement::UuidMatch { uuid }));
        let removals = vec![property(key)];
        match self
            .catalog
            .commit(&requirements, &[TableUpdate::RemoveProperties { removals }])?
        {
            SwapOutcome::Done => Ok(()),
            SwapOutcome::Conflict => Err(ConnectorError::Retry(format!(
                "{} has changed meanwhile",
                self.name
            ))),
        }
    }
}
