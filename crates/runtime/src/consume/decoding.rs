//! Turns keys and values that have a schema into JSON, and leaves the rest of each record alone.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use offtake_core::{
    Batch, FatalError, Format, FormatOptions, Partition, Processed, Record, RegistrySettings,
    SchemaFile, Secret,
};
use offtake_engine::{Pending, Processor};
use offtake_formats::{Decoder, Encoded, FormatError, SchemaName, load_schema};

use super::ConsumeOptions;
use crate::schemas::Registry;

const WITH_SCHEMAS: [Format; 3] = [Format::Avro, Format::Protobuf, Format::FramedJson];

pub(super) struct Decode {
    registry: Option<Arc<Registry>>,
    /// One for each format that the registry's schemas may have, or that of the schema's file.
    decoders: Vec<(Format, Decoder)>,
    /// That of every value. Without it, a value that names no schema is left as it is.
    value_format: Option<Format>,
    shows_keys: bool,
}

fn format_of_file(path: &Path) -> Result<Format, FatalError> {
    match path.extension().and_then(|ending| ending.to_str()) {
        Some("avsc") => Ok(Format::Avro),
        Some("proto") => Ok(Format::Protobuf),
        _ => Err(FatalError::usage(
            "the schema's name ends in neither .avsc nor .proto, so add `--format avro` or \
             `--format protobuf`",
        )),
    }
}

impl Decode {
    /// `None` if nothing is to be decoded.
    pub fn new(asked: &ConsumeOptions<'_>) -> Result<Option<Self>, FatalError> {
        let (mut options, mut value_format) = (FormatOptions::default(), asked.format);
        let formats = match (asked.schema, asked.registry, asked.format) {
            (Some(path), ..) => {
                let format = asked.format.map_or_else(|| format_of_file(path), Ok)?;
                let schema = load_schema(format, path, asked.message)
                    .map_err(|why| FatalError::usage(format!("`--schema`: {why}")))?;
                options.schema = Some(SchemaFile {
                    is_framed: asked.is_framed,
                    ..schema
                });
                value_format = Some(format);
                vec![format]
            }
            (None, Some(url), _) => {
                options.registry = Some(RegistrySettings {
                    url: Secret(url.to_owned()),
                    login: None,
                    ca_file: None,
                    identity: None,
                });
                WITH_SCHEMAS.into()
            }
            (None, None, Some(format)) => {
                return Err(FatalError::usage(format!(
                    "{format} needs a schema. Add `--registry URL` or `--schema FILE`"
                )));
            }
            (None, None, None) => return Ok(None),
        };
        let decoder = |format| (format, Decoder::new(format, &options));
        Ok(Some(Self {
            registry: options.registry.as_ref().map(Registry::new),
            decoders: formats.into_iter().map(decoder).collect(),
            value_format,
            shows_keys: asked.shows_keys,
        }))
    }

    /// That of the schema which `encoded` names, if the registry has it. `unknown` spares it the
    /// same question again.
    fn registered_format(
        &self,
        encoded: &Encoded<'_>,
        unknown: &mut HashSet<SchemaName>,
    ) -> Result<Option<Format>, FatalError> {
        let name = SchemaName::of(encoded).filter(|name| !unknown.contains(name));
        let Some((registry, name)) = self.registry.as_ref().zip(name) else {
            return Ok(None);
        };
        let format = registry.fetch(&name);
        let format = format.map_err(|error| FatalError::failed(error.to_string()))?;
        if format.is_none() {
            unknown.insert(name);
        }
        Ok(format)
    }

    fn decode<'r>(
        &self,
        encoded: Encoded<'r>,
        format: Option<Format>,
    ) -> Result<Cow<'r, [u8]>, Box<FormatError>> {
        let Some((_, decoder)) = self.decoders.iter().find(|it| Some(it.0) == format) else {
            return Ok(encoded.bytes.into());
        };
        let mut json = String::new();
        decoder.to_json(encoded, &mut json)?;
        json.truncate(json.trim_end().len());
        Ok(json.into_bytes().into())
    }

    fn push(
        &self,
        done: &mut Processed,
        (partition, record): (&Partition, &Record<'_>),
        unknown: &mut HashSet<SchemaName>,
    ) -> Result<(), FatalError> {
        let mut key = None;
        if let Some(encoded) = Encoded::key(partition, record).filter(|_| self.shows_keys) {
            let format = self.registered_format(&encoded, unknown)?;
            // A key may look framed by chance, as a small number does.
            key = self.decode(encoded, format).ok();
        }
        let mut value = None;
        if let Some(encoded) = Encoded::value(partition, record) {
            let registered = self.registered_format(&encoded, unknown)?;
            // Any decoder reports an id that the registry lacks.
            let unregistered = encoded.schema_id().map(|_| Format::Avro);
            match self.decode(encoded, self.value_format.or(registered).or(unregistered)) {
                Ok(decoded) => value = Some(decoded),
                Err(error) => {
                    done.rejects.push((record.index, error.into()));
                    return Ok(());
                }
            }
        }
        let key = key.as_deref().or(record.key);
        done.push(&Record { key, ..*record }, value.as_deref());
        Ok(())
    }
}

impl Processor for Decode {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        Box::new(move || {
            let (mut done, mut unknown) = (Processed::default(), HashSet::new());
            for record in batch.good_records() {
                let partition = &partitions[record.meta.slot as usize];
                self.push(&mut done, (partition, &record), &mut unknown)?;
            }
            Ok(done)
        })
    }
}
