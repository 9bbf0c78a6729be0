//! Reading and writing the newest versions, which the protocol library lacks.
//!
//! All of them are flexible versions. The structures that they share with the version before are
//! left to the library.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use offtake_wire::{DecodeError, WireReader, put_compact_length};
use uuid::Uuid;

use crate::api::context::RequestContext;
use crate::api::route::Reply;
use crate::wire::{ServeError, set_size};

/// The rest of a request's body. Its layout has been walked, so every list is within the limits.
pub(super) struct BodyReader(pub Bytes);

fn undecodable(error: impl ToString) -> ServeError {
    ServeError::Undecodable(error.to_string())
}

impl BodyReader {
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], ServeError> {
        self.read(|reader| reader.fixed())
    }

    pub fn int32(&mut self) -> Result<i32, ServeError> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn uuid(&mut self) -> Result<Uuid, ServeError> {
        self.fixed().map(Uuid::from_bytes)
    }

    pub fn nullable_text(&mut self) -> Result<Option<StrBytes>, ServeError> {
        let Some(length) = self.read(|reader| reader.nullable_compact_length())? else {
            return Ok(None);
        };
        let from_text = self.0.clone();
        self.read(|reader| reader.skip(length))?;
        StrBytes::from_utf8(from_text.slice(..length))
            .map(Some)
            .map_err(undecodable)
    }

    pub fn text(&mut self) -> Result<StrBytes, ServeError> {
        self.nullable_text()?.ok_or(DecodeError::NullString.into())
    }

    pub fn nullable_list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, ServeError>,
    ) -> Result<Option<Vec<T>>, ServeError> {
        let length = self.read(|reader| reader.nullable_compact_length())?;
        length
            .map(|length| (0..length).map(|_| item(self)).collect())
            .transpose()
    }

    pub fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, ServeError>,
    ) -> Result<Vec<T>, ServeError> {
        self.nullable_list(item)?
            .ok_or(DecodeError::NullList.into())
    }

    pub fn structure<T: Decodable>(&mut self, version: i16) -> Result<T, ServeError> {
        T::decode(&mut self.0, version).map_err(undecodable)
    }

    /// Skips the tagged fields with which a structure ends, and returns it.
    pub fn end<T>(&mut self, structure: T) -> Result<T, ServeError> {
        self.read(|reader| reader.skip_tagged_fields())?;
        Ok(structure)
    }

    /// The body stays a `Bytes`, since strings and the library's structures share it.
    fn read<T>(
        &mut self,
        read: impl FnOnce(&mut WireReader) -> Result<T, DecodeError>,
    ) -> Result<T, ServeError> {
        let mut reader = WireReader::new(&self.0);
        let value = read(&mut reader)?;
        self.0.advance(reader.position());
        Ok(value)
    }
}

/// A response whose body is a throttle time and one list, as all of these are.
pub(super) fn reply<T>(
    context: &RequestContext,
    items: &[T],
    item: impl Fn(&mut BodyWriter, &T) -> Result<(), ServeError>,
) -> Result<Reply, ServeError> {
    let mut writer = BodyWriter(vec![0; 4]);
    writer.0.put_i32(context.correlation_id);
    writer.end();
    let throttle_ms = 0;
    writer.0.put_i32(throttle_ms);
    writer.list(items, item)?;
    writer.end();
    let BodyWriter(mut frame) = writer;
    set_size(&mut frame, 0)?;
    Ok(Reply::Now(frame))
}

pub(super) struct BodyWriter(Vec<u8>);

impl BodyWriter {
    pub fn int16(&mut self, value: i16) {
        self.0.put_i16(value);
    }

    pub fn text(&mut self, text: &str) {
        put_compact_length(text.len(), &mut self.0);
        self.0.put_slice(text.as_bytes());
    }

    pub fn null(&mut self) {
        self.0.push(0);
    }

    pub fn list<T>(
        &mut self,
        items: &[T],
        item: impl Fn(&mut Self, &T) -> Result<(), ServeError>,
    ) -> Result<(), ServeError> {
        put_compact_length(items.len(), &mut self.0);
        for each in items {
            item(self, each)?;
        }
        Ok(())
    }

    /// A topic by its id, with its partitions as `version` has them.
    pub fn topic(
        &mut self,
        id: Uuid,
        partitions: &[impl Encodable],
        version: i16,
    ) -> Result<(), ServeError> {
        self.0.put_slice(id.as_bytes());
        self.list(partitions, |writer, partition| {
            partition
                .encode(&mut writer.0, version)
                .map_err(|error| ServeError::Encoding(error.to_string()))
        })?;
        self.end();
        Ok(())
    }

    /// Ends a structure, with no tagged fields.
    pub fn end(&mut self) {
        self.0.push(0);
    }
}
