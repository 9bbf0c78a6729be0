//! DescribeLogDirs: the size of each partition, and the space left.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::prelude::*;
use super::route::{Reply, answer};
use crate::wire::{ServeError, set_size};

pub(super) const ROUTE: ApiRoute =
    ApiRoute::custom::<DescribeLogDirsRequest>(1..=5, &[Structs(&[Text, Int32s])], serve);

fn serve(body: Bytes, context: &RequestContext) -> Result<Reply, ServeError> {
    let mut frame = answer::<DescribeLogDirsRequest>(body, context)?;
    if context.version >= 5 {
        // The library lacks the folder's last field. Two empty lists of tagged fields follow it.
        let is_cordoned = false;
        frame.insert(frame.len() - 2, is_cordoned.into());
        set_size(&mut frame, 0)?;
    }
    Ok(Reply::Now(frame))
}

impl RequestHandler for DescribeLogDirsRequest {
    fn handle(self, context: &RequestContext) -> DescribeLogDirsResponse {
        let RequestContext { broker, .. } = context;
        let wanted: Option<BTreeMap<_, _>> = self.topics.map(|all| {
            all.into_iter()
                .map(|t| (t.topic.to_string(), t.partitions))
                .collect()
        });
        let topics = broker.topics.all().into_iter().filter_map(|topic| {
            let indexes = match &wanted {
                Some(wanted) => wanted.get(&topic.name)?.clone(),
                None => (0..topic.partitions.len() as i32).collect(),
            };
            let partitions = indexes.into_iter().filter_map(|index| {
                let size = topic
                    .partition(index)
                    .ok()?
                    .with(|log| Ok(log.size_bytes()))
                    .ok()?;
                Some(
                    DescribeLogDirsPartition::default()
                        .with_partition_index(index)
                        .with_partition_size(size as i64),
                )
            });
            Some(
                DescribeLogDirsTopic::default()
                    .with_name(text(&topic.name))
                    .with_partitions(partitions.collect()),
            )
        });
        let mut dir = DescribeLogDirsResult::default()
            .with_log_dir(text(&broker.log_dir()))
            .with_topics(topics.collect());
        if let Ok(space) = broker.storage.disk().space(&broker.data_dir) {
            dir = dir
                .with_total_bytes(space.total_bytes as i64)
                .with_usable_bytes(space.usable_bytes as i64);
        }
        DescribeLogDirsResponse::default().with_results(vec![dir])
    }
}
