//! The requests that a reader needs, in every version from Kafka 0.11's on.
//!
//! Responses are read here and not by `kafka-protocol`, which allocates whatever an array's length
//! claims. The tests hold both directions to that crate.

mod codec;
mod configs;
mod fetch;
mod handshake;
mod metadata;
mod offsets;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use offtake_wire::DecodeError;

use self::codec::{Reader, Writer};
pub(crate) use self::configs::DescribeConfigs;
pub use self::configs::TopicConfig;
pub(crate) use self::fetch::{
    AbortedTransaction, Fetch, FetchOptions, FetchedPartition, PartitionKey, Topic, TopicRef,
    Wanted,
};
pub(crate) use self::handshake::{ApiVersions, SaslAuthenticate, SaslHandshake, Versions};
pub(crate) use self::metadata::{Leader, MetadataRequest, NO_TOPIC_ID, TopicId};
pub use self::metadata::{Metadata, TopicMetadata};
pub use self::offsets::ListedOffset;
pub(crate) use self::offsets::{EpochEnd, ListOffsets, OffsetForLeaderEpoch};

const NEVER_FLEXIBLE: i16 = i16::MAX;

pub(crate) struct Api {
    pub name: &'static str,
    pub key: i16,
    pub min_version: i16,
    pub max_version: i16,
    /// From this version on, lengths are varints and each structure ends in tagged fields.
    first_flexible: i16,
}

pub(crate) trait Request: Send + Sync {
    const API: Api;
    type Response: Send;

    /// The newest version that can carry this very request.
    fn max_version(&self) -> i16 {
        Self::API.max_version
    }

    fn encode(&self, body: &mut Writer);

    fn decode(body: &mut Reader<'_>) -> Result<Self::Response, DecodeError>;

    /// For how long the broker wants no further request on the connection.
    fn throttle(_response: &Self::Response) -> Duration {
        Duration::ZERO
    }
}

/// The request as it is sent, with its size.
pub(crate) fn encode<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &str,
) -> Vec<u8> {
    // The client id keeps its old form in every version.
    let mut frame = Writer::new(version, false);
    frame.int32(0);
    frame.int16(R::API.key);
    frame.int16(version);
    frame.int32(correlation_id);
    frame.string(client_id);
    frame.is_flexible = version >= R::API.first_flexible;
    frame.end_structure();
    request.encode(&mut frame);
    frame.end_structure();
    let mut bytes = frame.bytes;
    let size = (bytes.len() - 4) as i32;
    bytes[..4].copy_from_slice(&size.to_be_bytes());
    bytes
}

/// Reads what follows a response's size and correlation id.
pub(crate) fn decode<R: Request>(bytes: &Bytes, version: i16) -> Result<R::Response, DecodeError> {
    let mut reader = Reader::new(bytes, version, version >= R::API.first_flexible);
    reader.end_structure()?;
    R::decode(&mut reader)
}

/// For fuzzing. The first two bytes choose the request and its version, and the rest is its
/// response.
pub fn is_valid_response(input: &[u8]) -> bool {
    fn is_valid<R: Request>(choice: u8, bytes: &Bytes) -> bool {
        let version = i16::from(choice).clamp(R::API.min_version, R::API.max_version);
        decode::<R>(bytes, version).is_ok()
    }
    let [api, version, bytes @ ..] = input else {
        return false;
    };
    let check = match api % 8 {
        0 => is_valid::<Fetch>,
        1 => is_valid::<MetadataRequest>,
        2 => is_valid::<ListOffsets>,
        3 => is_valid::<OffsetForLeaderEpoch>,
        4 => is_valid::<DescribeConfigs>,
        5 => is_valid::<ApiVersions>,
        6 => is_valid::<SaslHandshake>,
        _ => is_valid::<SaslAuthenticate>,
    };
    check(*version, &Bytes::copy_from_slice(bytes))
}
