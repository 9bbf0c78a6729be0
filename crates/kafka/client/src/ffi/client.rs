//! A librdkafka handle, its events and what it has heard from brokers.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::Stop;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::types::RDKafkaType;

use super::login::{self, Context};
use super::{Code, Owned, millis, string, sys};
use crate::complaint::refusal;
use crate::security::{Secured, secure};

const FETCH_API: i16 = 1;
const METADATA_API: i16 = 3;
const REFRESH_AFTER: Duration = Duration::from_millis(500);
/// Closing waits for brokers without a limit of its own.
const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub text: String,
}

impl Error {
    pub fn of(code: Code) -> Self {
        // SAFETY: returns a static or thread-local C string.
        Self { code, text: unsafe { string(sys::rd_kafka_err2str(code)) } }
    }

    pub fn check(code: Code) -> Result<(), Self> {
        if code == Code::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(Self::of(code)) }
    }
}

#[derive(Default)]
pub(super) struct Wire {
    pub fetched_bytes: AtomicU64,
    pub metadata_answers: AtomicU64,
    /// The addresses that the cluster has named, each with whether a connection to it was ever made.
    reached: Mutex<BTreeMap<String, bool>>,
}

pub(super) type Queue = Owned<sys::rd_kafka_queue_t>;
pub(super) struct Event(Owned<sys::rd_kafka_event_t>);

impl Event {
    pub fn next(queue: &Queue, wait: Duration) -> Option<Self> {
        // SAFETY: the queue is live, and the event is ours to destroy.
        unsafe { Owned::new(sys::rd_kafka_queue_poll(queue.get(), millis(wait)), sys::rd_kafka_event_destroy) }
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
            Error::check(sys::rd_kafka_event_error(self.get())).map_err(|error| Error {
                text: printable(&string(sys::rd_kafka_event_error_string(self.get()))),
                ..error
            })
        }
    }
}

/// The fields drop in this order, which librdkafka needs.
struct Handle {
    main_queue: Queue,
    consumer_queue: Queue,
    ffi: rdkafka::client::Client<Context>,
    wire: Arc<Wire>,
}

pub struct Client {
    handle: ManuallyDrop<Handle>,
    complaint: Mutex<Option<Error>>,
    /// The first record that could not be delivered.
    undelivered: Mutex<Option<Error>>,
    shows_log: bool,
    /// Under TLS, where the trusted authorities came from.
    pub trusted: Option<String>,
    /// Whether dropping waits for the goodbye to a group.
    pub(super) waits_for_close: bool,
}

impl Client {
    pub fn new(config: &ClientConfig) -> Result<Self, FatalError> {
        Self::of_type(config, RDKafkaType::RD_KAFKA_CONSUMER)
    }

    pub fn producer(config: &ClientConfig) -> Result<Self, FatalError> {
        Self::of_type(config, RDKafkaType::RD_KAFKA_PRODUCER)
    }

    fn of_type(config: &ClientConfig, kind: RDKafkaType) -> Result<Self, FatalError> {
        let refused = |error: rdkafka::error::KafkaError| {
            let why = match error {
                rdkafka::error::KafkaError::ClientConfig(_, _, name, _) => format!("`{name}` is not valid"),
                other => other.to_string(),
            };
            FatalError::usage(format!("librdkafka refuses the `properties`: {}", printable(&why)))
        };
        let Secured { config, tokens, trusted } = secure(config)?;
        let (config, has_tokens) = (&config, tokens.is_some());
        let native_config = config.create_native_config().map_err(refused)?;
        let wire = Arc::<Wire>::default();
        // SAFETY: `wire` outlives the handle, and so every call of the interceptor.
        unsafe {
            let events = sys::RD_KAFKA_EVENT_ERROR
                | sys::RD_KAFKA_EVENT_DR
                | sys::RD_KAFKA_EVENT_LOG
                | sys::RD_KAFKA_EVENT_REBALANCE
                | sys::RD_KAFKA_EVENT_OFFSET_COMMIT;
            sys::rd_kafka_conf_set_events(native_config.ptr(), events);
            if has_tokens {
                login::ask_for_tokens(native_config.ptr());
            }
            sys::rd_kafka_conf_interceptor_add_on_new(
                native_config.ptr(),
                c"offtake".as_ptr(),
                Some(on_new),
                Arc::as_ptr(&wire).cast_mut().cast(),
            );
        }
        let ffi = rdkafka::client::Client::new(config, native_config, kind, Context(tokens)).map_err(refused)?;
        if has_tokens {
            // SAFETY: the handle is live, and destroying a null error is allowed.
            unsafe { sys::rd_kafka_error_destroy(sys::rd_kafka_sasl_background_callbacks_enable(ffi.native_ptr())) }
        }
        // SAFETY: each call hands out a reference of our own to the queue.
        let queues = unsafe {
            let main = || Owned::new(sys::rd_kafka_queue_get_main(ffi.native_ptr()), sys::rd_kafka_queue_destroy);
            // A producer has only the one.
            main().zip(
                Owned::new(sys::rd_kafka_queue_get_consumer(ffi.native_ptr()), sys::rd_kafka_queue_destroy)
                    .or_else(main),
            )
        };
        let (main_queue, consumer_queue) = queues.ok_or_else(|| FatalError::failed("librdkafka gives no queue"))?;
        Ok(Self {
            handle: ManuallyDrop::new(Handle { main_queue, consumer_queue, ffi, wire }),
            complaint: Mutex::default(),
            undelivered: Mutex::default(),
            shows_log: config.get("debug").is_some(),
            trusted,
            waits_for_close: false,
        })
    }

    pub(super) fn get(&self) -> *mut sys::rd_kafka_t {
        self.handle.ffi.native_ptr()
    }

    pub(super) fn ffi(&self) -> &rdkafka::client::Client<Context> {
        &self.handle.ffi
    }

    pub(super) fn consumer_queue(&self) -> &Queue {
        &self.handle.consumer_queue
    }

    pub(super) fn wire(&self) -> &Wire {
        &self.handle.wire
    }

    /// Takes log lines and errors off the main queue, where they would pile up.
    pub fn serve_events(&self) {
        while let Some(event) = Event::next(&self.handle.main_queue, Duration::ZERO) {
            match (event.kind(), event.error()) {
                (sys::RD_KAFKA_EVENT_LOG, _) => self.log(&event),
                (sys::RD_KAFKA_EVENT_DR, reported) => {
                    let mut undelivered = self.undelivered.lock();
                    // Records are purged because of another's error, which says more.
                    let purges = [Code::RD_KAFKA_RESP_ERR__PURGE_QUEUE, Code::RD_KAFKA_RESP_ERR__PURGE_INFLIGHT];
                    if reported.is_err() && undelivered.as_ref().is_none_or(|first| purges.contains(&first.code)) {
                        *undelivered = reported.err();
                    }
                }
                // This one follows the error that tells why.
                (_, Err(error)) if error.code != Code::RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN => {
                    let mut complaint = self.complaint.lock();
                    // The hang-up that follows a refusal says less.
                    if refusal(&error).is_some() || complaint.as_ref().and_then(refusal).is_none() {
                        *complaint = Some(error);
                    }
                }
                _ => {}
            }
        }
    }

    fn log(&self, event: &Event) {
        let (mut facility, mut line, mut level) = (std::ptr::null(), std::ptr::null(), 0);
        // SAFETY: the event is a live log event, and its texts are copied.
        let line = unsafe {
            sys::rd_kafka_event_log(event.get(), &mut facility, &mut line, &mut level);
            printable(&format!("librdkafka {}: {}", string(facility), string(line)))
        };
        if self.shows_log { tracing::info!("{line}") } else { tracing::debug!("{line}") }
    }

    pub fn delivery_failure(&self) -> Option<Error> {
        self.undelivered.lock().clone()
    }

    pub fn take_delivery_failure(&self) -> Option<Error> {
        self.serve_events();
        self.undelivered.lock().take()
    }

    /// `NO_ERROR` while the client is still of use.
    pub fn fatal_code(&self) -> Code {
        let mut why = [0; 8];
        // SAFETY: the handle is live, and the buffer's length is given.
        unsafe { sys::rd_kafka_fatal_error(self.get(), why.as_mut_ptr(), why.len()) }
    }

    /// The latest connection error since the last request that worked.
    pub fn complaint(&self) -> Option<Error> {
        self.serve_events();
        self.complaint.lock().clone()
    }

    /// The advertised addresses that were tried, and never with success.
    pub fn unreached_brokers(&self) -> Vec<String> {
        let reached = self.wire().reached.lock();
        reached.iter().filter(|(_, is_reached)| !**is_reached).map(|(address, _)| printable(address)).collect()
    }

    /// Has `send` make a request that answers on the given queue, and waits for the answer.
    pub(super) fn ask(
        &self,
        timeout: Duration,
        stop: &Stop,
        send: impl FnOnce(*mut sys::rd_kafka_queue_t) -> Code,
    ) -> Result<Event, Error> {
        // SAFETY: the handle is live, and the queue is ours to destroy.
        let queue = unsafe { Owned::new(sys::rd_kafka_queue_new(self.get()), sys::rd_kafka_queue_destroy) };
        let queue = queue.ok_or_else(|| Error::of(Code::RD_KAFKA_RESP_ERR__FAIL))?;
        Error::check(send(queue.get()))?;
        let (deadline, mut refresh_at) = (Instant::now() + timeout, Instant::now() + REFRESH_AFTER);
        loop {
            if let Some(answer) = Event::next(&queue, Duration::from_millis(100)) {
                answer.error()?;
                self.serve_events();
                *self.complaint.lock() = None;
                return Ok(answer);
            }
            let refused = self.complaint().filter(|error| refusal(error).is_some());
            if refused.is_some() || Instant::now() >= deadline || stop.is_requested() {
                *self.complaint.lock() = self.complaint().filter(|_| refused.is_none());
                return Err(refused.unwrap_or_else(|| Error::of(Code::RD_KAFKA_RESP_ERR__TIMED_OUT)));
            }
            if Instant::now() >= refresh_at {
                self.refresh_brokers();
                refresh_at = Instant::now() + REFRESH_AFTER;
            }
        }
    }

    /// librdkafka sends a question to the controller or leader that it last heard of, and if that is dead, asks
    /// nobody else for minutes. This has it find out who has those roles now.
    pub fn refresh_brokers(&self) {
        let mut metadata = std::ptr::null();
        // SAFETY: the handle is live, and the answer is ours to destroy.
        unsafe {
            let asked =
                sys::rd_kafka_metadata(self.get(), 0, std::ptr::null_mut(), &mut metadata, millis(REFRESH_AFTER));
            if Error::check(asked).is_ok() {
                sys::rd_kafka_metadata_destroy(metadata);
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        let handle = unsafe { ManuallyDrop::take(&mut self.handle) };
        let (closed, wait) = mpsc::channel::<()>();
        let is_member = self.waits_for_close;
        std::thread::spawn(move || {
            if is_member {
                super::group::leave(handle.ffi.native_ptr(), &handle.consumer_queue);
            }
            drop(closed);
            drop(handle);
        });
        if is_member {
            let _ = wait.recv_timeout(CLOSE_DEADLINE);
        }
    }
}

unsafe extern "C" fn on_new(
    client: *mut sys::rd_kafka_t,
    _: *const sys::rd_kafka_conf_t,
    wire: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> Code {
    unsafe {
        sys::rd_kafka_interceptor_add_on_broker_state_change(client, c"offtake".as_ptr(), Some(on_state), wire);
        sys::rd_kafka_interceptor_add_on_response_received(client, c"offtake".as_ptr(), Some(on_response), wire)
    }
}

unsafe extern "C" fn on_state(
    _: *mut sys::rd_kafka_t,
    broker_id: i32,
    _protocol: *const c_char,
    host: *const c_char,
    port: c_int,
    state: *const c_char,
    wire: *mut c_void,
) -> Code {
    // SAFETY: see `Client::new`. The texts are C strings.
    let (wire, host, state) = unsafe { (&*wire.cast::<Wire>(), string(host), string(state)) };
    // Only a broker that the cluster has named has an id.
    if broker_id >= 0 && !["INIT", "DOWN"].contains(&state.as_str()) {
        let mut reached = wire.reached.lock();
        *reached.entry(format!("{host}:{port}")).or_default() |= !state.ends_with("CONNECT");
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
    wire: *mut c_void,
) -> Code {
    // SAFETY: see `Client::new`.
    let wire = unsafe { &*wire.cast::<Wire>() };
    match api {
        FETCH_API => wire.fetched_bytes.fetch_add(size as u64, Ordering::Relaxed),
        METADATA_API => wire.metadata_answers.fetch_add(1, Ordering::SeqCst),
        _ => 0,
    };
    Code::RD_KAFKA_RESP_ERR_NO_ERROR
}
