//! Watches a client's connections and responses from inside librdkafka, which has no call that
//! reports them.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Code, string, sys};

const FETCH_API: i16 = 1;
const METADATA_API: i16 = 3;

#[derive(Default)]
pub(super) struct ConnectionStats {
    pub fetched_bytes: AtomicU64,
    pub metadata_responses: AtomicU64,
    /// The addresses that the cluster has named, each with whether a connection to it was ever
    /// made.
    pub reached: Mutex<BTreeMap<String, bool>>,
    /// Whether librdkafka has called a record delivered only because a later batch was.
    pub has_unconfirmed_record: AtomicBool,
}

/// # Safety
/// `client` is live, and `stats` points to a [`ConnectionStats`] that outlives it.
pub(super) unsafe extern "C" fn on_new(
    client: *mut sys::rd_kafka_t,
    _: *const sys::rd_kafka_conf_t,
    stats: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> Code {
    unsafe {
        sys::rd_kafka_interceptor_add_on_broker_state_change(
            client,
            c"offtake".as_ptr(),
            Some(on_state),
            stats,
        );
        sys::rd_kafka_interceptor_add_on_acknowledgement(
            client,
            c"offtake".as_ptr(),
            Some(on_acknowledgement),
            stats,
        );
        sys::rd_kafka_interceptor_add_on_response_received(
            client,
            c"offtake".as_ptr(),
            Some(on_response),
            stats,
        )
    }
}

unsafe extern "C" fn on_state(
    _: *mut sys::rd_kafka_t,
    broker_id: i32,
    _protocol: *const c_char,
    host: *const c_char,
    port: c_int,
    state: *const c_char,
    stats: *mut c_void,
) -> Code {
    // SAFETY: promised to `on_new`. The texts are C strings.
    let (stats, host, state) = unsafe {
        (
            &*stats.cast::<ConnectionStats>(),
            string(host),
            string(state),
        )
    };
    // Only a broker that the cluster has named has an id.
    if broker_id >= 0 && !["INIT", "DOWN"].contains(&state.as_str()) {
        let mut reached = stats.reached.lock();
        *reached.entry(format!("{host}:{port}")).or_default() |= !state.ends_with("CONNECT");
    }
    Code::RD_KAFKA_RESP_ERR_NO_ERROR
}

unsafe extern "C" fn on_acknowledgement(
    _: *mut sys::rd_kafka_t,
    record: *mut sys::rd_kafka_message_t,
    stats: *mut c_void,
) -> Code {
    // SAFETY: promised to `on_new`. The record is live during the call.
    let (stats, code, broker_id) = unsafe {
        (
            &*stats.cast::<ConnectionStats>(),
            (*record).err,
            sys::rd_kafka_message_broker_id(record),
        )
    };
    // Only the answer to its own batch gives a record a broker.
    if code == Code::RD_KAFKA_RESP_ERR_NO_ERROR && broker_id < 0 {
        stats.has_unconfirmed_record.store(true, Ordering::SeqCst);
    }
    Code::RD_KAFKA_RESP_ERR_NO_ERROR
}

unsafe extern "C" fn on_response(
    _: *mut sys::rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    _broker_id: i32,
    api: i16,
    _version: i16,
    _correlation: i32,
    size: usize,
    _round_trip: i64,
    _: Code,
    stats: *mut c_void,
) -> Code {
    // SAFETY: promised to `on_new`.
    let stats = unsafe { &*stats.cast::<ConnectionStats>() };
    match api {
        FETCH_API => stats
            .fetched_bytes
            .fetch_add(size as u64, Ordering::Relaxed),
        METADATA_API => stats.metadata_responses.fetch_add(1, Ordering::SeqCst),
        _ => 0,
    };
    Code::RD_KAFKA_RESP_ERR_NO_ERROR
}
