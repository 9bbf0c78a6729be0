//! `offsets import`: all positions at once, from what `offsets show --json` prints or from
//! syslog-ng's persist file.

use std::collections::BTreeMap;
use std::io::Read;

use offtake_core::text::printable;
use offtake_core::{FatalError, Partition, RangeKind};
use serde::Deserialize;

use super::changes::ResetLine;
use super::overwrite::{Offsets, Overwrite, lock_unless_fenced};
use super::survey::survey;
use crate::stores::with_stores;
use crate::{Failure, Pipeline};

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
struct Report {
    pipelines: Vec<ShownPipeline>,
}

#[derive(Deserialize)]
struct ShownPipeline {
    #[serde(default)]
    name: String,
    partitions: Vec<ShownPartition>,
}

#[derive(Deserialize)]
struct ShownPartition {
    topic: String,
    partition: i32,
    /// It may be null, but a slip in its name must not pass for that.
    #[serde(deserialize_with = "Option::deserialize")]
    position: Option<i64>,
    #[serde(default)]
    sinks: BTreeMap<String, i64>,
}

fn refused(why: impl std::fmt::Display) -> FatalError {
    FatalError::usage(printable(&format!(
        "cannot import the offsets: {why}. Nothing was changed"
    )))
}

/// Of several pipelines in the report, that of this name counts. So do the positions of `sink`,
/// where it has its own.
fn from_report(bytes: &[u8], name: &str, sink: Option<&str>) -> Result<Offsets, FatalError> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let Report { mut pipelines } = serde_json::from_str(&text).map_err(|error| {
        refused(format!(
            "they are neither what `offtake offsets show --json` prints nor a syslog-ng persist \
             file ({error})"
        ))
    })?;
    if pipelines.len() > 1 {
        pipelines.retain(|pipeline| pipeline.name == name);
    }
    let [pipeline] = &pipelines[..] else {
        return Err(refused(format!(
            "they are not of one pipeline, or one named `{name}`"
        )));
    };
    let mut offsets = Offsets::new();
    for ShownPartition {
        topic,
        partition,
        position,
        sinks,
    } in &pipeline.partitions
    {
        // One that was edited by hand holds for all.
        let own = sink
            .and_then(|sink| sinks.get(sink))
            .filter(|_| sinks.values().min() == position.as_ref());
        let (partition, Some(position)) = (
            Partition::new(topic, *partition),
            own.copied().or(*position),
        ) else {
            continue;
        };
        if offsets
            .insert(partition.clone(), position)
            .is_some_and(|earlier| earlier != position)
        {
            return Err(refused(format!("{partition} has two different positions")));
        }
    }
    Ok(offsets)
}

/// For `offtake-fuzz`, since an import needs Kafka.
pub fn is_valid_offsets_report(bytes: &[u8]) -> bool {
    from_report(bytes, "orders", Some("table t")).is_ok()
}

impl Pipeline {
    /// Sets the position of each partition that `file` has an offset for, and is otherwise like
    /// [`Self::reset`]. `sink` names one of several.
    pub fn import_offsets(
        &self,
        file: impl Read,
        sink: Option<&str>,
        dry_run: bool,
    ) -> Result<Vec<ResetLine>, Failure> {
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(refused)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(refused("the file is larger than the limit of 64 MiB").into());
        }
        let is_persist_file = offtake_import::is_persist_file(&bytes);
        let imported = if is_persist_file {
            offtake_import::PersistFile::parse(&bytes)
                .map_err(refused)?
                .bookmarks()
        } else {
            from_report(&bytes, self.name(), None)?
        };
        let _lock = lock_unless_fenced(&self.plan, dry_run)?;
        with_stores(&self.plan, |stores| {
            let survey = survey(stores)?;
            let (known, unknown): (Offsets, Offsets) = imported
                .clone()
                .into_iter()
                .partition(|(partition, _)| survey.logs.contains_key(partition));
            // A persist file has the bookmarks of all of syslog-ng's sources.
            if !is_persist_file && let Some(partition) = unknown.keys().next() {
                return Err(refused(format!("the pipeline does not read {partition}")).into());
            }
            if known.is_empty() {
                return Err(refused("none is for a partition that the pipeline reads").into());
            }
            for partition in survey
                .partitions
                .iter()
                .filter(|partition| !known.contains_key(partition))
            {
                tracing::warn!(
                    "the file has no offset for {partition}, which starts where it would have"
                );
            }
            let of_sink = |index: usize| match survey.sinks[index].label.as_deref() {
                Some(label) if !is_persist_file => {
                    from_report(&bytes, self.name(), Some(label)).map(|offsets| (index, offsets))
                }
                _ => Ok((index, known.clone())),
            };
            let offsets = stores
                .chosen(sink)?
                .map(of_sink)
                .collect::<Result<_, _>>()?;
            Overwrite {
                offsets,
                kind: RangeKind::Import,
                forgets_delivery: false,
                dry_run,
            }
            .apply(stores, &survey)
        })
        .map_err(Failure::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_read_as_editors_and_shells_save_it_and_a_doubtful_one_is_refused() {
        let report = |partitions: &str| {
            format!(r#"{{"pipelines": [{{"name": "old", "partitions": [{partitions}]}}]}}"#)
        };
        let one = r#"{"topic": "t", "partition": 0, "position": 7, "lag": 1}"#;
        let plain = report(&format!(
            r#"{one}, {{"topic": "t", "partition": 1, "position": null}}"#
        ));
        let utf16: Vec<_> = format!("\u{feff}{plain}\r\n")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [
            plain.as_bytes(),
            format!("\u{feff}{plain}").as_bytes(),
            &utf16,
        ] {
            assert_eq!(
                from_report(bytes, "new", None),
                Ok([(Partition::new("t", 0), 7)].into())
            );
        }
        for (partitions, why) in [
            (
                format!("{one}, {}", one.replace('7', "8")),
                "two different positions",
            ),
            (
                one.replace("position", "offset"),
                "missing field `position`",
            ),
            (one.replace('7', "7.5"), "floating point"),
        ] {
            assert!(
                from_report(report(&partitions).as_bytes(), "new", None)
                    .unwrap_err()
                    .message()
                    .contains(why),
                "{why}"
            );
        }
    }
}
