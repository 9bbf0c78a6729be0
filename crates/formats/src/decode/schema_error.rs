//! Why a schema cannot be read or compiled.

use std::io;
use std::path::PathBuf;

use thiserror::Error;

#[derive(Debug, Error)]
pub enum SchemaError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{} is larger than the limit of 8 MiB", path.display())]
    TooLarge { path: PathBuf },
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("the Avro schema is not JSON: {0}")]
    AvroNotJson(serde_json::Error),
    #[error("in the Avro schema, {0}")]
    Avro(AvroSchemaError),
    #[error("the Protobuf schema does not compile: {reason}")]
    Protobuf { reason: String },
    #[error("the Protobuf schema is empty")]
    EmptyProtobuf,
    #[error(transparent)]
    Descriptor(prost_reflect::DescriptorError),
    #[error("`message` must name one of the file's messages: {excerpt}")]
    MessageNotChosen { excerpt: String },
    #[error("the schema has no such message")]
    NoSuchMessage,
}

#[derive(Debug, Error)]
pub enum AvroSchemaError {
    #[error("`{json}` is no type")]
    NotType { json: String },
    #[error("type `{excerpt}` is not defined")]
    UndefinedType { excerpt: String },
    #[error("a `{key}` is missing")]
    MissingKey { key: &'static str },
    #[error("`{key}` is no list")]
    NotList { key: &'static str },
    #[error("a `size` is no number")]
    SizeNotNumber,
    #[error("a field is no object")]
    FieldNotObject,
    #[error("a name is no text")]
    NameNotText,
}
