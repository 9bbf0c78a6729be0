//! A consumer group's membership and offsets.

use std::time::Duration;

use offtake_core::Partition;
use offtake_engine::Stop;

use super::event::KafkaEvent;
use super::list::{new_list, read_list};
use super::rebalance::{self, Rebalance};
use super::{Client, Code, Error, PartitionEntry, millis, sys};

pub enum GroupEvent {
    Assigned(Vec<Partition>),
    /// `lost` partitions may be someone else's already.
    Revoked {
        partitions: Vec<Partition>,
        lost: bool,
    },
    Error(Error),
}

impl Client {
    pub fn into_member(mut self) -> Self {
        self.waits_for_close = true;
        self
    }

    pub fn subscribe(&self, topics: &[String]) -> Result<(), Error> {
        let list = new_list(
            &topics
                .iter()
                .map(|topic| PartitionEntry::at(&Partition::new(topic, -1), -1))
                .collect::<Vec<_>>(),
        );
        // SAFETY: the handle and the list are live.
        Error::check(unsafe {
            if topics.is_empty() {
                sys::rd_kafka_unsubscribe(self.get())
            } else {
                sys::rd_kafka_subscribe(self.get(), list.get())
            }
        })
    }

    /// Must be called often, and each rebalance must be followed by [`Self::acknowledge`].
    pub fn group_event(&self, wait: Duration) -> Option<GroupEvent> {
        self.serve_events();
        let event = KafkaEvent::next(self.consumer_queue(), wait)?;
        let error = event.error().err()?;
        if event.kind() != sys::RD_KAFKA_EVENT_REBALANCE {
            return Some(GroupEvent::Error(error));
        }
        // SAFETY: the list belongs to the live event.
        let (listed, lost) = unsafe {
            (
                read_list(sys::rd_kafka_event_topic_partition_list(event.get())),
                sys::rd_kafka_assignment_lost(self.get()) != 0,
            )
        };
        let partitions = listed.into_iter().map(|listed| listed.partition).collect();
        Some(
            if error.code == Code::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
                GroupEvent::Assigned(partitions)
            } else {
                GroupEvent::Revoked { partitions, lost }
            },
        )
    }

    /// Whether a rebalance changes only the partitions that it names.
    pub fn is_cooperative(&self) -> bool {
        rebalance::is_cooperative(self.get())
    }

    /// Lets a rebalance go on. The group's view changes, but this client is given nothing to fetch.
    pub fn acknowledge(&self, rebalance: Rebalance) {
        rebalance::acknowledge(self.get(), rebalance);
    }

    /// The error after which this client is of no more use, if there was one.
    pub fn fatal_error(&self) -> Option<String> {
        self.inner().fatal_error().map(|(_, why)| why)
    }

    pub fn committed(
        &self,
        partitions: &[Partition],
        timeout: Duration,
    ) -> Result<Vec<PartitionEntry>, Error> {
        let list = new_list(
            &partitions
                .iter()
                .map(|partition| PartitionEntry::at(partition, -1))
                .collect::<Vec<_>>(),
        );
        // SAFETY: the handle and the list are live.
        unsafe {
            Error::check(sys::rd_kafka_committed(
                self.get(),
                list.get(),
                millis(timeout),
            ))?;
            Ok(read_list(list.get()))
        }
    }

    pub fn commit(&self, offsets: &[PartitionEntry], timeout: Duration) -> Result<(), Error> {
        let list = new_list(offsets);
        // SAFETY: the request copies the list. The list that is read belongs to `answer`.
        unsafe {
            // A stop does not cut this short, since the last commit of a clean exit comes after it.
            let answer = self.request(timeout, &Stop::default(), |queue| {
                sys::rd_kafka_commit_queue(
                    self.get(),
                    list.get(),
                    queue,
                    None,
                    std::ptr::null_mut(),
                )
            })?;
            read_list(sys::rd_kafka_event_topic_partition_list(answer.get()))
                .iter()
                .try_for_each(|listed| Error::check(listed.error))
        }
    }
}
