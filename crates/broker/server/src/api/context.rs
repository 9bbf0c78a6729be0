//! What a handler is given besides its request, and the helpers that several handlers share.

use std::collections::HashSet;
use std::hash::Hash;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::RecvTimeoutError;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use offtake_log::{Isolation, Log};

use crate::api_error::ErrorCode;
use crate::broker::BrokerState;
use crate::coordinator::classic_group::PendingResponse;
use crate::wire::ServeError;

/// The two ends of a connection.
pub(crate) struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
}

/// What a handler knows besides the request's body.
pub(super) struct RequestContext<'a> {
    pub broker: &'a BrokerState,
    pub peer: &'a Peer,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: &'a str,
    /// The fields that the layout extracts, still encoded.
    pub extracted: &'a [Bytes],
}

impl RequestContext<'_> {
    /// The host and port that the client is told to connect to.
    pub fn advertised(&self) -> (StrBytes, i32) {
        match &self.broker.advertised {
            Some((host, port)) => (text(host), (*port).into()),
            None => (
                self.peer.local.ip().to_canonical().to_string().into(),
                self.peer.local.port().into(),
            ),
        }
    }

    /// As Java prints an address.
    pub fn client_host(&self) -> String {
        format!("/{}", self.peer.remote.ip())
    }

    /// Waits for the rest of a group, and then for the journal to hold what they settled.
    pub fn wait_for_group<T>(
        &self,
        answer: Result<PendingResponse<T>, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let answer = answer?;
        loop {
            match answer.recv_timeout(Duration::from_millis(100)) {
                Ok(result) => return self.broker.coordinator.run(|_| result),
                Err(RecvTimeoutError::Timeout) if !self.broker.is_stopping() => {}
                Err(_) => return Err(ErrorCode::NotCoordinator),
            }
        }
    }

    /// Versions before `first_version` know a fencing only by its older code.
    pub fn downgrade_fencing_error<T>(
        &self,
        first_version: i16,
        result: Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        match result {
            Err(ErrorCode::ProducerFenced) if self.version < first_version => {
                Err(ErrorCode::InvalidProducerEpoch)
            }
            result => result,
        }
    }
}

/// A whole response, with its size and header.
pub(super) fn encode<R: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    response: &R,
) -> Result<Vec<u8>, ServeError> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    let header_version = R::header_version(version);
    let size = header
        .compute_size(header_version)
        .and_then(|size| Ok(size + response.compute_size(version)?));
    let encoded = size.and_then(|size| {
        let mut frame = Vec::with_capacity(4 + size);
        frame.extend(i32::try_from(size)?.to_be_bytes());
        header.encode(&mut frame, header_version)?;
        response.encode(&mut frame, version)?;
        Ok(frame)
    });
    encoded.map_err(|error| ServeError::Encoding(error.to_string()))
}

/// A copy, which unlike a slice of the request does not keep the whole of it in memory.
pub(super) fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// Drops repeats, by which a small request could ask for an enormous response.
pub(super) fn distinct<T, K: Hash + Eq>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(move |item| seen.insert(key(item)))
}

pub(super) fn isolation(level: i8) -> Isolation {
    if level == 1 {
        Isolation::ReadCommitted
    } else {
        Isolation::ReadUncommitted
    }
}

/// A client that knew the log before a crash is made to check its position.
pub(super) fn check_leader_epoch(log: &Log, client_epoch: i32) -> Result<(), ErrorCode> {
    match client_epoch {
        ..0 => Ok(()),
        _ if client_epoch < log.leader_epoch() => Err(ErrorCode::FencedLeaderEpoch),
        _ if client_epoch > log.leader_epoch() => Err(ErrorCode::UnknownLeaderEpoch),
        _ => Ok(()),
    }
}
