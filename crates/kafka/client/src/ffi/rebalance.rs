//! A member's side of a rebalance. It takes the bare handle, since a client that is being dropped
//! needs it too.

use std::time::Duration;

use super::event::{KafkaEvent, Queue};
use super::list::new_list;
use super::{Code, string, sys};

#[derive(Clone, Copy)]
pub enum Rebalance {
    Assign,
    Revoke,
}

pub(super) fn is_cooperative(client: *mut sys::rd_kafka_t) -> bool {
    // SAFETY: the handle is live, and the result is a static C string or null.
    unsafe { string(sys::rd_kafka_rebalance_protocol(client)) == "COOPERATIVE" }
}

pub(super) fn acknowledge(client: *mut sys::rd_kafka_t, rebalance: Rebalance) {
    let nothing = new_list(&[]);
    // SAFETY: the handle and the list are live. Destroying a null error is allowed.
    unsafe {
        match (is_cooperative(client), rebalance) {
            (true, Rebalance::Assign) => {
                sys::rd_kafka_error_destroy(sys::rd_kafka_incremental_assign(client, nothing.get()))
            }
            (true, Rebalance::Revoke) => sys::rd_kafka_error_destroy(
                sys::rd_kafka_incremental_unassign(client, nothing.get()),
            ),
            (false, Rebalance::Assign) => drop(sys::rd_kafka_assign(client, nothing.get())),
            (false, Rebalance::Revoke) => drop(sys::rd_kafka_assign(client, std::ptr::null())),
        }
    }
}

/// Leaves the group, so that the others need not wait for a session to time out.
pub(super) fn leave(client: *mut sys::rd_kafka_t, queue: &Queue) {
    // SAFETY: the handle and the queue are live.
    unsafe {
        let error = sys::rd_kafka_consumer_close_queue(client, queue.get());
        while error.is_null() && sys::rd_kafka_consumer_closed(client) == 0 {
            if let Some(event) = KafkaEvent::next(queue, Duration::from_millis(10))
                .filter(|event| event.kind() == sys::RD_KAFKA_EVENT_REBALANCE)
            {
                let is_assign = event
                    .error()
                    .is_err_and(|error| error.code == Code::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS);
                acknowledge(
                    client,
                    if is_assign {
                        Rebalance::Assign
                    } else {
                        Rebalance::Revoke
                    },
                );
            }
        }
        sys::rd_kafka_error_destroy(error);
    }
}
