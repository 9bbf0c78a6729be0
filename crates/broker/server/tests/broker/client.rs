//! A bare client, which retries nothing. It encodes records with the protocol library, not the log.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
pub use kafka_protocol::ResponseError as Code;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::rig::{START_MS, TOPIC};

/// Builds a protocol structure from the fields that differ from the default.
macro_rules! msg {
    ($kind:path { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$kind>::default();
        $(message.$field = $value;)*
        message
    }};
}
pub(crate) use msg;

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub fn checked(code: i16) -> Result<(), Code> {
    code.err().map_or(Ok(()), Err)
}

pub fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let header = msg!(RequestHeader {
        request_api_key: R::KEY,
        request_api_version: version,
        client_id: Some(text("test"))
    });
    let mut bytes = Vec::new();
    header
        .encode(&mut bytes, R::header_version(version))
        .unwrap();
    request
        .encode(&mut bytes, version)
        .unwrap_or_else(|error| panic!("API {} v{version}: {error}", R::KEY));
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

/// A producer's identity, and its next sequence in each partition.
#[derive(Debug, Clone)]
pub struct Producer {
    pub transactional_id: Option<TransactionalId>,
    pub id: ProducerId,
    pub epoch: i16,
    pub sequences: [i32; 2],
}

impl Producer {
    pub fn plain() -> Self {
        Self {
            transactional_id: None,
            id: ProducerId(-1),
            epoch: -1,
            sequences: [-1; 2],
        }
    }

    pub fn request(&self, partition: i32, value: &str) -> ProduceRequest {
        let record = Record {
            transactional: self.transactional_id.is_some(),
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: *self.id,
            producer_epoch: self.epoch,
            timestamp_type: TimestampType::Creation,
            offset: 0,
            sequence: self.sequences[partition as usize % 2],
            timestamp: START_MS,
            key: Some(Bytes::from_static(b"key")),
            value: Some(value.to_owned().into()),
            headers: Default::default(),
        };
        let mut records = Vec::new();
        let options = RecordEncodeOptions {
            version: 2,
            compression: Compression::None,
        };
        RecordBatchEncoder::encode(&mut records, [&record], &options).unwrap();
        let data = msg!(produce_request::PartitionProduceData {
            index: partition,
            records: Some(records.into())
        });
        let topic = msg!(produce_request::TopicProduceData {
            name: text(TOPIC),
            partition_data: vec![data]
        });
        msg!(ProduceRequest {
            transactional_id: self.transactional_id.clone(),
            acks: -1,
            topic_data: vec![topic]
        })
    }

    fn name(&self) -> TransactionalId {
        self.transactional_id.clone().unwrap()
    }
}

pub fn fetch_request(partition: i32, offset: i64) -> FetchRequest {
    let wanted = msg!(fetch_request::FetchPartition {
        partition: partition,
        fetch_offset: offset,
        partition_max_bytes: 1 << 20
    });
    let topic = msg!(fetch_request::FetchTopic {
        topic: text(TOPIC),
        partitions: vec![wanted]
    });
    msg!(FetchRequest {
        isolation_level: 1,
        topics: vec![topic]
    })
}

pub struct Client(pub TcpStream);

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        Self(stream)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.0.write_all(&frame(version, request)).unwrap();
    }

    #[track_caller]
    pub fn receive_bytes(&mut self) -> Bytes {
        let mut size = [0; 4];
        self.0.read_exact(&mut size).expect("a response comes");
        let mut bytes = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut bytes).unwrap();
        bytes.into()
    }

    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        let mut bytes = self.receive_bytes();
        ResponseHeader::decode(&mut bytes, R::header_version(version)).unwrap();
        let response = R::decode(&mut bytes, version).unwrap();
        assert!(bytes.is_empty());
        response
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive(version)
    }

    /// Waits for the broker to hang up. False if it answers, or does neither.
    pub fn is_closed(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
        }
    }

    pub fn produced(&mut self) -> Result<i64, Code> {
        let response: ProduceResponse = self.receive(11);
        let partition = &response.responses[0].partition_responses[0];
        checked(partition.error_code).map(|()| partition.base_offset)
    }

    pub fn produce(
        &mut self,
        producer: &mut Producer,
        partition: i32,
        value: &str,
    ) -> Result<i64, Code> {
        self.produce_in(11, producer, partition, value)
    }

    /// From version 12, the write adds its partition to the transaction.
    pub fn produce_in(
        &mut self,
        version: i16,
        producer: &mut Producer,
        partition: i32,
        value: &str,
    ) -> Result<i64, Code> {
        self.send(version, &producer.request(partition, value));
        self.produced()
            .inspect(|_| producer.sequences[partition as usize % 2] += i32::from(*producer.id >= 0))
    }

    pub fn put(&mut self, partition: i32, value: &str) -> Result<i64, Code> {
        self.produce(&mut Producer::plain(), partition, value)
    }

    pub fn fetch(&mut self, request: &FetchRequest) -> fetch_response::PartitionData {
        self.call(12, request)
            .responses
            .remove(0)
            .partitions
            .remove(0)
    }

    /// The committed values of a partition, with their offsets.
    pub fn read(&mut self, partition: i32) -> Vec<(i64, String)> {
        let mut offset = self.offset_at(partition, -2);
        let mut seen = Vec::new();
        loop {
            let data = self.fetch(&fetch_request(partition, offset));
            checked(data.error_code).unwrap();
            if offset == data.last_stable_offset {
                return seen;
            }
            let mut listed = data.aborted_transactions.unwrap();
            let mut aborting = HashSet::new();
            let batches = RecordBatchDecoder::decode_all(&mut data.records.unwrap()).unwrap();
            for record in batches.into_iter().flat_map(|batch| batch.records) {
                aborting.extend(
                    listed
                        .extract_if(.., |a| a.first_offset <= record.offset)
                        .map(|a| *a.producer_id),
                );
                if record.control {
                    aborting.remove(&record.producer_id);
                } else if !aborting.contains(&record.producer_id) {
                    seen.push((
                        record.offset,
                        String::from_utf8(record.value.unwrap().to_vec()).unwrap(),
                    ));
                }
                offset = record.offset + 1;
            }
        }
    }

    pub fn values(&mut self, partition: i32) -> Vec<String> {
        self.read(partition)
            .into_iter()
            .map(|(_, value)| value)
            .collect()
    }

    pub fn offset_at(&mut self, partition: i32, timestamp: i64) -> i64 {
        let wanted = msg!(list_offsets_request::ListOffsetsPartition {
            partition_index: partition,
            timestamp: timestamp
        });
        let topic = msg!(list_offsets_request::ListOffsetsTopic {
            name: text(TOPIC),
            partitions: vec![wanted]
        });
        self.call(
            7,
            &msg!(ListOffsetsRequest {
                topics: vec![topic]
            }),
        )
        .topics[0]
            .partitions[0]
            .offset
    }

    pub fn init(&mut self, transactional_id: Option<&str>) -> Result<Producer, Code> {
        let transactional_id = transactional_id.map(text);
        let request = msg!(InitProducerIdRequest {
            transactional_id: transactional_id.clone(),
            transaction_timeout_ms: 60_000
        });
        let response = self.call(4, &request);
        checked(response.error_code)?;
        Ok(Producer {
            transactional_id,
            id: response.producer_id,
            epoch: response.producer_epoch,
            sequences: [0; 2],
        })
    }

    pub fn add_partitions(&mut self, producer: &Producer, partitions: &[i32]) -> Result<(), Code> {
        let topic = msg!(add_partitions_to_txn_request::AddPartitionsToTxnTopic {
            name: text(TOPIC),
            partitions: partitions.to_vec()
        });
        let request = msg!(AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: producer.name(),
            v3_and_below_producer_id: producer.id,
            v3_and_below_producer_epoch: producer.epoch,
            v3_and_below_topics: vec![topic],
        });
        checked(
            self.call(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0]
                .partition_error_code,
        )
    }

    /// Adds an offset for partition 0 to the producer's transaction.
    pub fn commit_within(
        &mut self,
        producer: &Producer,
        group: &str,
        offset: i64,
    ) -> Result<(), Code> {
        let add = AddOffsetsToTxnRequest::default()
            .with_transactional_id(producer.name())
            .with_group_id(text(group));
        checked(
            self.call(
                3,
                &add.with_producer_id(producer.id)
                    .with_producer_epoch(producer.epoch),
            )
            .error_code,
        )?;
        let partition = msg!(txn_offset_commit_request::TxnOffsetCommitRequestPartition {
            committed_offset: offset
        });
        let topic = msg!(txn_offset_commit_request::TxnOffsetCommitRequestTopic {
            name: text(TOPIC),
            partitions: vec![partition]
        });
        let request = msg!(TxnOffsetCommitRequest {
            transactional_id: producer.name(),
            group_id: text(group),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            topics: vec![topic],
        });
        checked(self.call(3, &request).topics[0].partitions[0].error_code)
    }

    pub fn end(&mut self, producer: &Producer, commit: bool) -> Result<(), Code> {
        let request = EndTxnRequest::default()
            .with_transactional_id(producer.name())
            .with_committed(commit);
        checked(
            self.call(
                3,
                &request
                    .with_producer_id(producer.id)
                    .with_producer_epoch(producer.epoch),
            )
            .error_code,
        )
    }

    /// Ends the transaction as version 2 of the protocol does, and takes on the new epoch.
    pub fn end_and_renew(&mut self, producer: &mut Producer, commit: bool) -> Result<(), Code> {
        let request = EndTxnRequest::default()
            .with_transactional_id(producer.name())
            .with_committed(commit);
        let response = self.call(
            5,
            &request
                .with_producer_id(producer.id)
                .with_producer_epoch(producer.epoch),
        );
        checked(response.error_code)?;
        (producer.id, producer.epoch, producer.sequences) =
            (response.producer_id, response.producer_epoch, [0; 2]);
        Ok(())
    }

    /// Commits an offset for partition 0, as `member` with its id and generation, or as no member.
    pub fn commit(
        &mut self,
        group: &str,
        member: Option<(&str, i32)>,
        offset: i64,
    ) -> Result<(), Code> {
        let (member_id, generation) = member.unwrap_or(("", -1));
        let partition = msg!(offset_commit_request::OffsetCommitRequestPartition {
            committed_offset: offset
        });
        let topic = msg!(offset_commit_request::OffsetCommitRequestTopic {
            name: text(TOPIC),
            partitions: vec![partition]
        });
        let request = msg!(OffsetCommitRequest {
            group_id: text(group),
            member_id: text(member_id),
            generation_id_or_member_epoch: generation,
            topics: vec![topic]
        });
        checked(self.call(8, &request).topics[0].partitions[0].error_code)
    }

    pub fn committed(&mut self, group: &str) -> Result<i64, Code> {
        let topic = msg!(offset_fetch_request::OffsetFetchRequestTopic {
            name: text(TOPIC),
            partition_indexes: vec![0]
        });
        let request = msg!(OffsetFetchRequest {
            group_id: text(group),
            topics: Some(vec![topic]),
            require_stable: true
        });
        let partition = self.call(7, &request).topics.remove(0).partitions.remove(0);
        checked(partition.error_code).map(|()| partition.committed_offset)
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<(), Code> {
        checked(
            self.call(
                5,
                &msg!(DeleteTopicsRequest {
                    topic_names: vec![text(name)]
                }),
            )
            .responses[0]
                .error_code,
        )
    }

    pub fn create_topic(&mut self, name: &str, partitions: i32) -> Result<(), Code> {
        let topic = msg!(create_topics_request::CreatableTopic {
            name: text(name),
            num_partitions: partitions,
            replication_factor: -1
        });
        checked(
            self.call(
                7,
                &msg!(CreateTopicsRequest {
                    topics: vec![topic]
                }),
            )
            .topics[0]
                .error_code,
        )
    }
}
