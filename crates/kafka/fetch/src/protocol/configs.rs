//! DescribeConfigs, for the retention settings of topics.

use std::collections::BTreeMap;

use offtake_wire::DecodeError;

use super::{Api, NEVER_FLEXIBLE, Reader, Request, Writer};

const TOPIC_RESOURCE: u8 = 2;

pub(crate) struct DescribeConfigs {
    pub topics: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub error_code: i16,
    pub values: BTreeMap<String, String>,
}

impl Request for DescribeConfigs {
    const API: Api = Api {
        name: "DescribeConfigs",
        key: 32,
        min_version: 0,
        max_version: 2,
        first_flexible: NEVER_FLEXIBLE,
    };
    type Response = BTreeMap<String, TopicConfig>;

    fn encode(&self, body: &mut Writer) {
        body.structures(&self.topics, |resource, name| {
            resource.bytes.push(TOPIC_RESOURCE);
            resource.string(name);
            // All of its settings.
            resource.null_array();
        });
        if body.version >= 1 {
            let lists_synonyms = false;
            body.boolean(lists_synonyms);
        }
    }

    fn decode(body: &mut Reader<'_>) -> Result<Self::Response, DecodeError> {
        let _throttle_ms = body.wire.int32()?;
        let topics = body.structures(|resource| {
            let (error_code, _message) = (resource.wire.int16()?, resource.string()?);
            let ([_kind], name) = (resource.wire.fixed()?, resource.string()?);
            let values = resource.structures(read_setting)?.into_iter().collect();
            Ok((name, TopicConfig { error_code, values }))
        })?;
        Ok(topics.into_iter().collect())
    }
}

fn read_setting(setting: &mut Reader<'_>) -> Result<(String, String), DecodeError> {
    let name_and_value = (setting.string()?, setting.string()?);
    let [_is_read_only, _origin, _is_sensitive] = setting.wire.fixed()?;
    if setting.version >= 1 {
        setting.structures(|synonym| {
            let (_name, _value) = (synonym.string()?, synonym.string()?);
            synonym.wire.skip(1)
        })?;
    }
    Ok(name_and_value)
}
