use std::collections::HashSet;
use std::hash::Hash;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::RecvTimeoutError;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use offtake_log::{Isolation, Log};

use crate::broker::Broker;
use crate::coordinator::group::Answer;
use crate::failure::Code;
use crate::wire::Fault;

/// The two ends of a connection.
pub(crate) struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
}

/// What a handler knows besides the request's body.
pub(super) struct Call<'a> {
    pub broker: &'a Broker,
    pub peer: &'a Peer,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: &'a str,
    /// The fields that the layout sets aside, still encoded.
    pub asides: &'a [Bytes],
}

impl Call<'_> {
    /// The host and port that the client is told to connect to.
    pub fn advertised(&self) -> (StrBytes, i32) {
        match &self.broker.advertised {
            Some((host, port)) => (text(host), (*port).into()),
            None => (self.peer.local.ip().to_canonical().to_string().into(), self.peer.local.port().into()),
        }
    }

    /// As Java prints an address.
    pub fn client_host(&self) -> String {
        format!("/{}", self.peer.remote.ip())
    }

    /// Waits for the rest of a group, and then for the journal to hold what they settled.
    pub fn await_group<T>(&self, answer: Result<Answer<T>, Code>) -> Result<T, Code> {
        let answer = answer?;
        loop {
            match answer.recv_timeout(Duration::from_millis(100)) {
                Ok(outcome) => return self.broker.coordinator.run(|_| outcome),
                Err(RecvTimeoutError::Timeout) if !self.broker.is_stopping() => {}
                Err(_) => return Err(Code::NotCoordinator),
            }
        }
    }

    /// Versions before `first_version` know a fencing only by its older code.
    pub fn with_known_fencing<T>(&self, first_version: i16, outcome: Result<T, Code>) -> Result<T, Code> {
        match outcome {
            Err(Code::ProducerFenced) if self.version < first_version => Err(Code::InvalidProducerEpoch),
            outcome => outcome,
        }
    }
}

/// A whole response, with its size and header.
pub(super) fn encode<R: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    response: &R,
) -> Result<Vec<u8>, Fault> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    let header_version = R::header_version(version);
    let size = header.compute_size(header_version).and_then(|size| Ok(size + response.compute_size(version)?));
    let encoded = size.and_then(|size| {
        let mut frame = Vec::with_capacity(4 + size);
        frame.extend(i32::try_from(size)?.to_be_bytes());
        header.encode(&mut frame, header_version)?;
        response.encode(&mut frame, version)?;
        Ok(frame)
    });
    encoded.map_err(|error| Fault::Encoding(error.to_string()))
}

/// A copy, which unlike a slice of the request does not keep the whole of it in memory.
pub(super) fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// Drops repeats, by which a small request could ask for an enormous response.
pub(super) fn distinct<T, K: Hash + Eq>(items: Vec<T>, key: impl Fn(&T) -> K) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(move |item| seen.insert(key(item)))
}

pub(super) fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::ReadCommitted } else { Isolation::ReadUncommitted }
}

/// A client that knew the log before a crash is made to check its position.
pub(super) fn check_leader_epoch(log: &Log, believed: i32) -> Result<(), Code> {
    match believed {
        ..0 => Ok(()),
        _ if believed < log.leader_epoch() => Err(Code::FencedLeaderEpoch),
        _ if believed > log.leader_epoch() => Err(Code::UnknownLeaderEpoch),
        _ => Ok(()),
    }
}
