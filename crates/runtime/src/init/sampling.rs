//! Reads a topic's first records, and detects their format and their table.

use offtake_config::Plan;
use offtake_core::{Decoding, Format, RegistrySettings, Secret, Start};
use offtake_formats::detect::{self, Detected};
use offtake_formats::{Encoded, Naming};

use super::yaml::format_entry;
use crate::schemas::Schemas;
use crate::{Failure, excerpt};

pub struct Sampled {
    /// That of the first record.
    pub topic: String,
    pub records: usize,
    pub format: Format,
    pub detected: Detected,
}

impl Sampled {
    pub fn format_entry(&self) -> String {
        format_entry(self.format, &self.detected.settings.decoding.value)
    }
}

/// `None` if no record has a value.
pub fn read(
    plan: &Plan,
    records: usize,
    registry: Option<&str>,
    naming: Naming,
) -> Result<Option<Sampled>, Failure> {
    let (partitions, batch) = excerpt::read(plan, Start::Earliest, records)?;
    let encoded: Vec<_> = batch
        .good_records()
        .filter_map(|record| Encoded::value(&partitions[record.meta.slot as usize], &record))
        .collect();
    let values: Vec<_> = encoded.iter().map(|value| value.bytes).collect();
    if values.is_empty() {
        return Ok(None);
    }
    let partition = &partitions[batch.record(0).meta.slot as usize];
    let (mut format, mut options) = detect::format(&values);
    if encoded.iter().all(Encoded::has_id_in_header) {
        (format, options) = (
            if format == Format::Json {
                Format::FramedJson
            } else {
                Format::Avro
            },
            Default::default(),
        );
    }
    let is_framed = matches!(format, Format::Avro | Format::Protobuf | Format::FramedJson);
    options.registry = registry.filter(|_| is_framed).map(|url| RegistrySettings {
        url: Secret(url.to_owned()),
        login: None,
        ca_file: None,
        identity: None,
    });
    let schemas = Schemas::of(&Decoding {
        value: options.clone(),
        key: Some((format, options.clone())),
        ..Decoding::default()
    });
    schemas.fetch_or_fail(&batch, &partitions)?;
    if options.registry.is_some() {
        format = encoded
            .into_iter()
            .find_map(|value| schemas.format_of_value(value))
            .unwrap_or(format);
    } else if is_framed && format != Format::FramedJson {
        return Err(Failure::usage(format!(
            "the records of topic {} look like {format} from a schema registry. Name it with \
             `--registry URL`",
            partition.topic
        )));
    }
    let detected = detect::table(format, options, (partition, &batch), naming).map_err(|why| {
        Failure::failed(format!(
            "cannot make a table of the records of topic {}: {why}",
            partition.topic
        ))
    })?;
    Ok(Some(Sampled {
        topic: partition.topic.clone(),
        records: batch.len(),
        format,
        detected,
    }))
}
