//! The compiled schemas of a registry. They are fetched ahead of decoding, which then never waits.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use offtake_core::{Format, RegistrySettings};
use parking_lot::{Mutex, RwLock};
use prost_reflect::FileDescriptor;
use thiserror::Error;

use super::avro_schema::AvroSchema;
use super::protobuf::{ProtobufMessage, message_at};
use super::schema_error::SchemaError;
use super::typed_json::TypedJson;
use super::{json_schema, protobuf_schema};
use crate::error::FormatError;
use crate::fetcher::{RegisteredSchema, RegistryUrl, SchemaFetcher};
use crate::framing::{Encoded, SchemaId};

pub(super) enum CompiledSchema {
    Avro(AvroSchema),
    Protobuf(ProtobufFile),
    Json(TypedJson),
}

pub(super) struct ProtobufFile {
    file: FileDescriptor,
    /// Those that have been read, by their indexes.
    messages: RwLock<HashMap<Vec<usize>, Arc<ProtobufMessage>>>,
}

impl ProtobufFile {
    pub fn message(&self, path: Vec<usize>) -> Result<Arc<ProtobufMessage>, Box<FormatError>> {
        if let Some(known) = self.messages.read().get(&path) {
            return Ok(known.clone());
        }
        let descriptor = message_at(&self.file, &path).ok_or(FormatError::UnknownMessageIndex)?;
        let message = Arc::new(ProtobufMessage::new(descriptor));
        Ok(self.messages.write().entry(path).or_insert(message).clone())
    }
}

impl CompiledSchema {
    fn compile(schema: &RegisteredSchema) -> Result<Self, SchemaError> {
        let references = schema.references.iter();
        let references: Vec<_> = references
            .map(|each| (each.name.as_str(), each.text.as_str()))
            .collect();
        Ok(match schema.format {
            Format::Protobuf => Self::Protobuf(ProtobufFile {
                file: protobuf_schema::compile_registered(&schema.text, &references)?,
                messages: RwLock::default(),
            }),
            Format::FramedJson => Self::Json(json_schema::compile(&schema.text, &references)),
            _ => {
                let texts = references.iter().map(|(_, text)| *text);
                let texts: Vec<_> = texts.chain([schema.text.as_str()]).collect();
                Self::Avro(AvroSchema::compile(&texts)?)
            }
        })
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Avro(_) => Format::Avro,
            Self::Protobuf(_) => Format::Protobuf,
            Self::Json(_) => Format::FramedJson,
        }
    }
}

/// Why a schema cannot be had. The record is not to blame, so the caller retries.
#[derive(Debug, Error)]
pub enum FetchError<E> {
    #[error("schema {id} of the registry at {registry}: {reason}")]
    Unavailable {
        id: SchemaId,
        registry: String,
        reason: E,
    },
    #[error("schema {id} of the registry at {registry}: {reason}")]
    Invalid {
        id: SchemaId,
        registry: String,
        reason: Box<SchemaError>,
    },
}

/// A schema as a record names it. The subject tells apart a registry's contexts, in which one
/// number can mean different schemas.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SchemaName {
    pub id: SchemaId,
    pub subject: String,
}

impl SchemaName {
    pub fn of(encoded: &Encoded<'_>) -> Option<Self> {
        Some(Self {
            id: encoded.schema_id()?,
            subject: encoded.subject(),
        })
    }
}

pub struct SchemaCache {
    settings: RegistrySettings,
    /// Without the user and the password.
    address: String,
    schemas: RwLock<HashMap<SchemaName, Arc<CompiledSchema>>>,
}

impl SchemaCache {
    /// Equal settings give the same cache while anyone holds it, which is how decoders find what
    /// was fetched.
    pub fn shared(settings: &RegistrySettings) -> Arc<Self> {
        static IN_USE: Mutex<Vec<Weak<SchemaCache>>> = Mutex::new(Vec::new());
        let mut in_use = IN_USE.lock();
        in_use.retain(|cache| cache.strong_count() > 0);
        if let Some(known) = in_use
            .iter()
            .filter_map(Weak::upgrade)
            .find(|cache| cache.settings == *settings)
        {
            return known;
        }
        let address = RegistryUrl::of(settings).address;
        let cache = Arc::new(Self {
            settings: settings.clone(),
            address,
            schemas: RwLock::default(),
        });
        in_use.push(Arc::downgrade(&cache));
        cache
    }

    pub(super) fn schema(
        &self,
        name: &SchemaName,
    ) -> Result<Arc<CompiledSchema>, Box<FormatError>> {
        let known = self.schemas.read().get(name).cloned();
        known.ok_or_else(|| {
            Box::new(FormatError::UnknownSchema {
                registry: self.address.clone(),
                id: name.id,
            })
        })
    }

    /// Caches the schema, and returns its format. `None` means that there is no such schema.
    pub fn fetch<F: SchemaFetcher>(
        &self,
        name: &SchemaName,
        fetcher: &F,
    ) -> Result<Option<Format>, FetchError<F::Error>> {
        let (id, registry) = (name.id, self.address.clone());
        if matches!(id, SchemaId::Number(number) if i32::try_from(number).is_err()) {
            return Ok(None);
        }
        if let Ok(known) = self.schema(name) {
            return Ok(Some(known.format()));
        }
        let registered = match fetcher.fetch(name) {
            Ok(Some(registered)) => registered,
            Ok(None) => return Ok(None),
            Err(reason) => {
                return Err(FetchError::Unavailable {
                    id,
                    registry,
                    reason,
                });
            }
        };
        let schema =
            CompiledSchema::compile(&registered).map_err(|reason| FetchError::Invalid {
                id,
                registry,
                reason: Box::new(reason),
            })?;
        self.schemas.write().insert(name.clone(), Arc::new(schema));
        Ok(Some(registered.format))
    }
}
