//! librdkafka's queues and their events. Responses, rebalances and delivery reports arrive this
//! way.

use std::ffi::c_int;
use std::time::Duration;

use super::{Error, Owned, millis, string, sys};

pub(super) type Queue = Owned<sys::rd_kafka_queue_t>;
pub(super) struct KafkaEvent(Owned<sys::rd_kafka_event_t>);

impl KafkaEvent {
    pub fn next(queue: &Queue, wait: Duration) -> Option<Self> {
        // SAFETY: the queue is live, and the event is ours to destroy.
        unsafe {
            Owned::new(
                sys::rd_kafka_queue_poll(queue.get(), millis(wait)),
                sys::rd_kafka_event_destroy,
            )
        }
        .map(Self)
    }

    pub fn get(&self) -> *mut sys::rd_kafka_event_t {
        self.0.get()
    }

    pub fn kind(&self) -> c_int {
        // SAFETY: the event is live.
        unsafe { sys::rd_kafka_event_type(self.get()) }
    }

    pub fn error(&self) -> Result<(), Error> {
        // SAFETY: the event is live, and its text is copied.
        unsafe {
            Error::check(sys::rd_kafka_event_error(self.get())).map_err(|error| {
                Error::reported(
                    error.code,
                    &string(sys::rd_kafka_event_error_string(self.get())),
                )
            })
        }
    }
}
