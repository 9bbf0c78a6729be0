//! The compiled schemas of a registry. They are fetched ahead of decoding, which then never waits.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use offtake_core::{Format, RegistrySettings};
use parking_lot::{Mutex, RwLock};
use thiserror::Error;

use super::schema_error::SchemaError;
use super::{avro_schema, protobuf_schema};
use crate::error::FormatError;
use crate::fetcher::{RegisteredSchema, RegistryUrl, SchemaFetcher};
use crate::framing::unframe;

pub(super) enum CompiledSchema {
    Avro(avro_schema::AvroSchema),
    Protobuf(prost_reflect::FileDescriptor),
    Json,
}

impl CompiledSchema {
    fn compile(registered: RegisteredSchema) -> Result<Self, SchemaError> {
        match registered {
            RegisteredSchema::Avro { text, references } => {
                let texts: Vec<_> = references
                    .iter()
                    .map(|each| each.text.as_str())
                    .chain([text.as_str()])
                    .collect();
                avro_schema::AvroSchema::compile(&texts).map(Self::Avro)
            }
            RegisteredSchema::Protobuf { text, references } => {
                let imports = references
                    .into_iter()
                    .map(|each| (each.name, each.text))
                    .collect();
                protobuf_schema::compile_registered(text, imports).map(Self::Protobuf)
            }
            RegisteredSchema::Json => Ok(Self::Json),
        }
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Avro(_) => Format::Avro,
            Self::Protobuf(_) => Format::Protobuf,
            Self::Json => Format::FramedJson,
        }
    }
}

/// Why a schema cannot be had. The record is not to blame, so the caller retries.
#[derive(Debug, Error)]
pub enum FetchError<E> {
    #[error("schema {id} of the registry at {registry}: {reason}")]
    Unavailable {
        id: u32,
        registry: String,
        reason: E,
    },
    #[error("schema {id} of the registry at {registry}: {reason}")]
    Invalid {
        id: u32,
        registry: String,
        reason: SchemaError,
    },
}

pub struct SchemaCache {
    settings: RegistrySettings,
    /// Without the user and the password.
    address: String,
    schemas: RwLock<HashMap<u32, Arc<CompiledSchema>>>,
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

    pub(super) fn schema(&self, id: u32) -> Result<Arc<CompiledSchema>, Box<FormatError>> {
        let known = self.schemas.read().get(&id).cloned();
        known.ok_or_else(|| {
            FormatError::UnknownSchema {
                registry: self.address.clone(),
                id,
            }
            .into()
        })
    }

    /// Caches the schema that `bytes` name, and returns its format. `None` means that they name
    /// none that exists.
    pub fn fetch_for<F: SchemaFetcher>(
        &self,
        bytes: &[u8],
        fetcher: &F,
    ) -> Result<Option<Format>, FetchError<F::Error>> {
        let Some((id, _)) = unframe(bytes)
            .ok()
            .filter(|(id, _)| i32::try_from(*id).is_ok())
        else {
            return Ok(None);
        };
        if let Ok(known) = self.schema(id) {
            return Ok(Some(known.format()));
        }
        let fetched = fetcher
            .fetch(id)
            .map_err(|reason| FetchError::Unavailable {
                id,
                registry: self.address.clone(),
                reason,
            })?;
        let Some(registered) = fetched else {
            return Ok(None);
        };
        let schema = CompiledSchema::compile(registered).map_err(|reason| FetchError::Invalid {
            id,
            registry: self.address.clone(),
            reason,
        })?;
        let format = schema.format();
        self.schemas.write().insert(id, Arc::new(schema));
        Ok(Some(format))
    }
}
