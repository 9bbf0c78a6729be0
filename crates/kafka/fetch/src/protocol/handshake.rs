//! What opens a connection: ApiVersions, SaslHandshake and SaslAuthenticate.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use offtake_wire::DecodeError;

use super::{Api, NEVER_FLEXIBLE, Reader, Request, Writer};

/// By API key, the oldest and the newest version that a broker has.
pub(crate) type Versions = BTreeMap<i16, (i16, i16)>;

/// Every broker answers version 0.
pub(crate) struct ApiVersions;

impl Request for ApiVersions {
    const API: Api = Api {
        name: "ApiVersions",
        key: 18,
        min_version: 0,
        max_version: 0,
        first_flexible: NEVER_FLEXIBLE,
    };
    type Response = Versions;

    fn encode(&self, _body: &mut Writer) {}

    fn decode(body: &mut Reader<'_>) -> Result<Versions, DecodeError> {
        let _error_code = body.wire.int16()?;
        let apis =
            body.array(|api| Ok((api.wire.int16()?, (api.wire.int16()?, api.wire.int16()?))))?;
        Ok(apis.into_iter().collect())
    }
}

pub(crate) struct SaslHandshake {
    pub mechanism: &'static str,
}

pub(crate) struct Mechanisms {
    pub error_code: i16,
    pub enabled: Vec<String>,
}

impl Request for SaslHandshake {
    const API: Api = Api {
        name: "SaslHandshake",
        key: 17,
        min_version: 1,
        max_version: 1,
        first_flexible: NEVER_FLEXIBLE,
    };
    type Response = Mechanisms;

    fn encode(&self, body: &mut Writer) {
        body.string(self.mechanism);
    }

    fn decode(body: &mut Reader<'_>) -> Result<Mechanisms, DecodeError> {
        Ok(Mechanisms {
            error_code: body.wire.int16()?,
            enabled: body.array(Reader::string)?,
        })
    }
}

pub(crate) struct SaslAuthenticate(pub Vec<u8>);

pub(crate) struct Challenge {
    pub error_code: i16,
    pub error_message: String,
    pub bytes: Bytes,
    /// After which the client has to authenticate again.
    pub session_lifetime: Option<Duration>,
}

impl Request for SaslAuthenticate {
    const API: Api = Api {
        name: "SaslAuthenticate",
        key: 36,
        min_version: 0,
        max_version: 1,
        first_flexible: NEVER_FLEXIBLE,
    };
    type Response = Challenge;

    fn encode(&self, body: &mut Writer) {
        body.length(self.0.len());
        body.bytes.extend(&self.0);
    }

    fn decode(body: &mut Reader<'_>) -> Result<Challenge, DecodeError> {
        let (error_code, error_message) = (body.wire.int16()?, body.string()?);
        let bytes = body.bytes()?;
        let millis = if body.version >= 1 {
            body.wire.int64()?
        } else {
            0
        };
        Ok(Challenge {
            error_code,
            error_message,
            bytes,
            session_lifetime: (millis > 0).then(|| Duration::from_millis(millis as u64)),
        })
    }
}
