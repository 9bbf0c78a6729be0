//! Owners for the objects of librdkafka and of Kerberos's library. No pointer leaves this module.

mod admin;
mod client;
mod error;
mod event;
mod fetcher;
mod group;
mod group_admin;
pub mod gssapi;
mod interceptor;
mod list;
mod login;
mod producer;
mod rebalance;
mod topics;

use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;

pub use admin::{AuthorizedOperations, OffsetQuery, Operation, TopicMetadata};
pub use client::Client;
pub use error::{Error, HandshakeFailure, LOGIN_UNAVAILABLE};
pub use fetcher::{Fetched, Fetcher};
pub use group::GroupEvent;
pub use group_admin::{GroupDescription, GroupListing, MemberDescription};
pub use list::PartitionEntry;
pub use login::LoginContext;
pub use producer::{ConsumerGroupMetadata, ProducerRecord, TransactionError, hash_partition};
use rdkafka::bindings as sys;
pub use rdkafka::types::RDKafkaRespErr as Code;
pub use rebalance::Rebalance;
pub use topics::{Setting, SettingOrigin, Settings};

/// A pointer that is destroyed with its owner.
struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or is the caller's to pass to `destroy`.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.get()) }
    }
}

// SAFETY: librdkafka's objects belong to no thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: its queues lock themselves.
unsafe impl Sync for Owned<sys::rd_kafka_queue_t> {}
// SAFETY: it is only ever read.
unsafe impl Sync for Owned<sys::rd_kafka_consumer_group_metadata_t> {}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn string(pointer: *const c_char) -> String {
    if pointer.is_null() {
        String::new()
    } else {
        unsafe { CStr::from_ptr(pointer) }
            .to_string_lossy()
            .into_owned()
    }
}

/// # Safety
/// `pointer` is null, or points to `length` items that outlive `'a`.
unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Option<&'a [T]> {
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, length) })
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

fn millis(duration: std::time::Duration) -> i32 {
    duration
        .as_micros()
        .div_ceil(1000)
        .try_into()
        .unwrap_or(i32::MAX)
}

/// The names of librdkafka's global properties, for "did you mean".
pub fn property_names() -> Vec<String> {
    // A dump leaves out what has no default.
    const UNSET: [&str; 8] = [
        "sasl.username",
        "sasl.password",
        "ssl.ca.location",
        "ssl.certificate.location",
        "ssl.key.location",
        "ssl.key.password",
        "group.id",
        "group.instance.id",
    ];
    let Ok(config) = rdkafka::ClientConfig::new().create_native_config() else {
        return Vec::new();
    };
    let mut count = 0;
    // SAFETY: the dump holds `count` C strings, names and values by turns, and is read before it is
    // freed.
    unsafe {
        let dump = sys::rd_kafka_conf_dump(config.ptr(), &mut count);
        let names = slice(dump, count)
            .unwrap_or_default()
            .iter()
            .step_by(2)
            .map(|&name| string(name));
        let names = names.chain(UNSET.map(str::to_owned)).collect();
        sys::rd_kafka_conf_dump_free(dump, count);
        names
    }
}
