//! Records to columns, with the folder that each row goes to.

use std::collections::HashMap;
use std::sync::Arc;

use offtake_columnar::{ColumnLayout, ColumnSettings, Evolution, Routed, RowEncoder};
use offtake_core::text::printable;
use offtake_core::{Batch, FatalError, Partition, TopicSelection};
use offtake_engine::{EncodeStats, Encoder, Output};

use crate::columns::SavedColumns;
use crate::placement::Placement;
use crate::settings::FileSettings;
use crate::whole::FileKey;

pub struct ParquetPlan {
    columns: Arc<ColumnSettings>,
    pub placement: Placement,
}

impl ParquetPlan {
    pub fn new(settings: &FileSettings, topics: &TopicSelection) -> Arc<Self> {
        let columns = ColumnSettings {
            rows: settings.text.rows.clone(),
            types: settings.parquet.types.clone(),
            time_columns: Vec::new(),
            on_rounding: settings.parquet.on_rounding,
            evolution: Evolution::Files,
            lists_all_columns: settings.parquet.lists_all_columns,
            has_nanos: true,
        };
        Arc::new(Self {
            columns: Arc::new(columns),
            placement: settings.placement(topics),
        })
    }
}

/// The columns of a session's files.
pub struct Families {
    pub plan: Arc<ParquetPlan>,
    /// By slot.
    pub partitions: Vec<Partition>,
    /// By slot, an index into `layouts`.
    of_slot: Vec<usize>,
    /// Each with the name of its family.
    pub layouts: Vec<(String, Arc<ColumnLayout>)>,
}

impl Families {
    pub fn new(
        plan: &Arc<ParquetPlan>,
        partitions: Vec<Partition>,
        saved: &SavedColumns,
    ) -> Result<Arc<Self>, FatalError> {
        let (mut of_slot, mut layouts) = (Vec::new(), Vec::new());
        let mut indexes = HashMap::new();
        for partition in &partitions {
            let name = plan.placement.family(partition);
            let index = *indexes.entry(name.clone()).or_insert(layouts.len());
            of_slot.push(index);
            if index < layouts.len() {
                continue;
            }
            let earlier = saved
                .parquet
                .get(&name)
                .cloned()
                .map(serde_json::from_value)
                .transpose();
            let earlier = earlier.map_err(|error| {
                FatalError::failed(printable(&format!(
                    "the saved columns of the Parquet files are damaged ({error}). Restore them"
                )))
            })?;
            let columns = plan.columns.for_files(earlier.unwrap_or_default());
            layouts.push((
                name,
                Arc::new(ColumnLayout::new(
                    &plan.columns,
                    columns,
                    "the Parquet files",
                )?),
            ));
        }
        Ok(Arc::new(Self {
            plan: plan.clone(),
            partitions,
            of_slot,
            layouts,
        }))
    }
}

pub struct ParquetEncoder(pub Arc<Families>);

/// What a batch holds for one family of files.
pub struct FamilyRows {
    pub family: usize,
    pub routed: Routed<FileKey>,
}

struct Filling<'l> {
    encoder: RowEncoder<'l>,
    routes: Vec<(FileKey, Vec<u32>)>,
    by_folder: HashMap<String, usize>,
}

impl Encoder for ParquetEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let Families {
            plan,
            partitions,
            of_slot,
            layouts,
        } = &*self.0;
        let mut fillings: Vec<Option<Filling<'_>>> = layouts.iter().map(|_| None).collect();
        let (mut placer, mut last) = (plan.placement.placer(), None);
        for record in batch.good_records() {
            let slot = record.meta.slot as usize;
            let place = match placer.place(&partitions[slot], &record, batch.path(record.index)) {
                Ok(place) => place,
                Err(error) => {
                    stats.rejects.push((record.index, error.into()));
                    continue;
                }
            };
            let (name, layout) = &layouts[of_slot[slot]];
            let Filling {
                encoder,
                routes,
                by_folder,
            } = fillings[of_slot[slot]].get_or_insert_with(|| Filling {
                encoder: RowEncoder::new(layout),
                routes: Vec::new(),
                by_folder: HashMap::new(),
            });
            let route = match last {
                Some((last_place, route)) if last_place == place => route,
                _ => *by_folder
                    .entry(placer.path(&partitions[slot], place))
                    .or_insert_with_key(|folder| {
                        let key = FileKey {
                            folder: folder.clone(),
                            columns: name.clone(),
                        };
                        stats.memory +=
                            size_of::<(FileKey, [u32; 8])>() + folder.len() + name.len();
                        routes.push((key, Vec::new()));
                        routes.len() - 1
                    }),
            };
            last = Some((place, route));
            let first = encoder.rows() as u32;
            encoder.push(&partitions[slot], &record, stats);
            routes[route].1.extend(first..encoder.rows() as u32);
        }
        let finish = |(family, filling): (usize, Option<Filling<'_>>)| {
            let Filling {
                encoder,
                mut routes,
                ..
            } = filling?;
            let rows = encoder.finish(stats);
            routes.retain(|_| !rows.records.is_empty());
            Some(FamilyRows {
                family,
                routed: Routed { rows, routes },
            })
        };
        Box::new(
            fillings
                .into_iter()
                .enumerate()
                .filter_map(finish)
                .collect::<Vec<_>>(),
        )
    }
}
