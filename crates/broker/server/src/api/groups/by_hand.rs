//! Reading and writing the newest versions, which the protocol library lacks.
//!
//! All of them are flexible versions. The structures that they share with the version before are left to the library.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use offtake_wire::{DecodeError, WireReader, put_compact_length};
use uuid::Uuid;

use crate::api::call::Call;
use crate::api::route::Reply;
use crate::wire::{Fault, set_size};

/// The rest of a request's body. Its layout has been walked, so every list is within the limits.
pub(super) struct Reader(pub Bytes);

fn undecodable(error: impl ToString) -> Fault {
    Fault::Undecodable(error.to_string())
}

impl Reader {
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.read(|reader| reader.fixed())
    }

    pub fn int32(&mut self) -> Result<i32, Fault> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn uuid(&mut self) -> Result<Uuid, Fault> {
        self.fixed().map(Uuid::from_bytes)
    }

    pub fn nullable_text(&mut self) -> Result<Option<StrBytes>, Fault> {
        let Some(length) = self.read(|reader| reader.nullable_compact_length())? else {
            return Ok(None);
        };
        let from_text = self.0.clone();
        self.read(|reader| reader.skip(length))?;
        StrBytes::from_utf8(from_text.slice(..length)).map(Some).map_err(undecodable)
    }

    pub fn text(&mut self) -> Result<StrBytes, Fault> {
        self.nullable_text()?.ok_or(DecodeError::NullString.into())
    }

    pub fn nullable_list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T, Fault>) -> Result<Option<Vec<T>>, Fault> {
        let length = self.read(|reader| reader.nullable_compact_length())?;
        length.map(|length| (0..length).map(|_| item(self)).collect()).transpose()
    }

    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        self.nullable_list(item)?.ok_or(DecodeError::NullList.into())
    }

    pub fn structure<T: Decodable>(&mut self, version: i16) -> Result<T, Fault> {
        T::decode(&mut self.0, version).map_err(undecodable)
    }

    /// Skips the tagged fields with which a structure ends, and returns it.
    pub fn end<T>(&mut self, structure: T) -> Result<T, Fault> {
        self.read(|reader| reader.skip_tagged_fields())?;
        Ok(structure)
    }

    /// The body stays a `Bytes`, since strings and the library's structures share it.
    fn read<T>(&mut self, read: impl FnOnce(&mut WireReader) -> Result<T, DecodeError>) -> Result<T, Fault> {
        let mut reader = WireReader::new(&self.0);
        let value = read(&mut reader)?;
        self.0.advance(reader.position());
        Ok(value)
    }
}

/// A response whose body is a throttle time and one list, as all of these are.
pub(super) fn reply<T>(
    call: &Call,
    items: &[T],
    item: impl Fn(&mut Writer, &T) -> Result<(), Fault>,
) -> Result<Reply, Fault> {
    let mut writer = Writer(vec![0; 4]);
    writer.0.put_i32(call.correlation_id);
    writer.end();
    let throttle_ms = 0;
    writer.0.put_i32(throttle_ms);
    writer.list(items, item)?;
    writer.end();
    let Writer(mut frame) = writer;
    set_size(&mut frame, 0)?;
    Ok(Reply::Now(frame))
}

pub(super) struct Writer(Vec<u8>);

impl Writer {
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

    pub fn list<T>(&mut self, items: &[T], item: impl Fn(&mut Self, &T) -> Result<(), Fault>) -> Result<(), Fault> {
        put_compact_length(items.len(), &mut self.0);
        for each in items {
            item(self, each)?;
        }
        Ok(())
    }

    /// A topic by its id, with its partitions as `version` has them.
    pub fn topic(&mut self, id: Uuid, partitions: &[impl Encodable], version: i16) -> Result<(), Fault> {
        self.0.put_slice(id.as_bytes());
        self.list(partitions, |writer, partition| {
            partition.encode(&mut writer.0, version).map_err(|error| Fault::Encoding(error.to_string()))
        })?;
        self.end();
        Ok(())
    }

    /// Ends a structure, with no tagged fields.
    pub fn end(&mut self) {
        self.0.push(0);
    }
}
