//! Compiles `.proto` files, from disk or from a registry.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::SchemaFile;
use offtake_core::text::{excerpt, printable};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::{Compiler, Error};

use super::limits::{MAX_DEPTH, read_limited};
use super::protobuf_imports::built_in;
use super::schema_error::SchemaError;

enum ProtoFiles {
    Folder(PathBuf),
    /// By name: source text, or a descriptor in base64.
    Texts(HashMap<String, String>),
}

impl FileResolver for ProtoFiles {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Ok(well_known) = GoogleFileResolver::new().open_file(name) {
            return Ok(well_known);
        }
        let own = match self {
            Self::Folder(folder) if folder.join(name).exists() => Some(
                String::from_utf8_lossy(&read_limited(&folder.join(name)).map_err(Error::new)?)
                    .into_owned(),
            ),
            Self::Folder(_) => None,
            Self::Texts(texts) => texts.get(name).cloned(),
        };
        let text = own
            .or_else(|| built_in(name))
            .ok_or_else(|| Error::file_not_found(name))?;
        if let Some(descriptor) = BASE64_STANDARD
            .decode(&text)
            .ok()
            .and_then(|bytes| FileDescriptorProto::decode(&bytes[..]).ok())
        {
            let named = FileDescriptorProto {
                name: Some(name.to_owned()),
                ..descriptor
            };
            return Ok(File::from_file_descriptor_proto(named));
        }
        // The parser recurses without a limit of its own.
        let mut depths = text.bytes().scan(0_usize, |depth, byte| {
            *depth = (*depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
            Some(*depth)
        });
        if depths.any(|depth| depth > MAX_DEPTH / 2) {
            return Err(Error::new(format!(
                "it nests deeper than the limit of {}",
                MAX_DEPTH / 2
            )));
        }
        File::from_source(name, &text)
    }
}

fn compile(sources: ProtoFiles, root: &str) -> Result<FileDescriptor, SchemaError> {
    let mut compiler = Compiler::with_file_resolver(sources);
    // Only the debug form has the line.
    compiler
        .open_file(root)
        .map_err(|error| SchemaError::Protobuf {
            reason: printable(&format!("{error:?}")),
        })?;
    compiler
        .descriptor_pool()
        .get_file_by_name(root)
        .ok_or(SchemaError::EmptyProtobuf)
}

/// `references` are the files that `text` imports, by name.
pub fn compile_registered(
    text: &str,
    references: &[(&str, &str)],
) -> Result<FileDescriptor, SchemaError> {
    const ROOT: &str = "registered schema.proto";
    let files = references.iter().copied().chain([(ROOT, text)]);
    let files = files.map(|(name, text)| (name.to_owned(), text.to_owned()));
    compile(ProtoFiles::Texts(files.collect()), ROOT)
}

/// `message` may be left out if the file has just one.
pub fn load(path: &Path, message: Option<&str>) -> Result<SchemaFile, SchemaError> {
    let content = read_limited(path)?;
    let file = match DescriptorPool::decode(&content[..])
        .ok()
        .and_then(|pool| pool.files().last())
    {
        Some(compiled) => compiled,
        None => compile(
            ProtoFiles::Folder(path.parent().unwrap_or(path).to_owned()),
            &path.file_name().unwrap_or_default().to_string_lossy(),
        )?,
    };
    let (pool, own) = (file.parent_pool(), file.messages().collect::<Vec<_>>());
    let chosen = match message {
        Some(name) => pool
            .get_message_by_name(name)
            .or_else(|| own.iter().find(|each| each.name() == name).cloned()),
        None if own.len() == 1 => own.first().cloned(),
        None => None,
    };
    let chosen = chosen.ok_or_else(|| {
        let names: Vec<_> = own.iter().map(MessageDescriptor::full_name).collect();
        SchemaError::MessageNotChosen {
            excerpt: excerpt(names.join(", ").as_bytes()),
        }
    })?;
    Ok(SchemaFile {
        content: pool.encode_to_vec(),
        message: chosen.full_name().to_owned(),
        is_framed: false,
    })
}

pub fn message_of(file: &SchemaFile) -> Result<MessageDescriptor, SchemaError> {
    let pool = DescriptorPool::decode(&file.content[..]).map_err(SchemaError::Descriptor)?;
    pool.get_message_by_name(&file.message)
        .ok_or(SchemaError::NoSuchMessage)
}
