//! A librdkafka handle, its events and what it has heard from brokers.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::Stop;
use offtake_fetch::Relay;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::types::RDKafkaType;

use super::event::{KafkaEvent, Queue};
use super::interceptor::{self, ConnectionStats};
use super::login::LoginContext;
use super::{Code, Error, Owned, millis, rebalance, string, sys};

const REFRESH_AFTER: Duration = Duration::from_millis(500);
/// Closing waits for brokers without a limit of its own.
const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// The fields drop in this order, which librdkafka needs.
struct ClientHandle {
    main_queue: Queue,
    consumer_queue: Queue,
    inner: rdkafka::client::Client<LoginContext>,
    stats: Arc<ConnectionStats>,
}

pub struct Client {
    handle: ManuallyDrop<ClientHandle>,
    last_connection_error: Mutex<Option<Error>>,
    /// The first record that could not be delivered.
    delivery_error: Mutex<Option<Error>>,
    shows_log: bool,
    /// Under TLS, where the trusted authorities came from.
    pub trusted: Option<String>,
    /// Whether dropping leaves the group, and waits for that.
    pub(super) waits_for_close: bool,
}

impl Client {
    /// `config` holds only what librdkafka knows.
    pub fn create(
        config: &ClientConfig,
        kind: RDKafkaType,
        context: LoginContext,
        trusted: Option<String>,
    ) -> Result<Self, FatalError> {
        // Before librdkafka does it, which would have OpenSSL free its state at exit. Clients are
        // destroyed on threads that nobody waits for, and those may still use it then.
        openssl::init();
        let refused = |error: rdkafka::error::KafkaError| {
            let why = match error {
                rdkafka::error::KafkaError::ClientConfig(_, _, name, _) => {
                    format!("`{name}` is not valid")
                }
                other => other.to_string(),
            };
            FatalError::usage(format!(
                "librdkafka refuses the `properties`: {}",
                printable(&why)
            ))
            .of_login()
        };
        let has_tokens = matches!(context, LoginContext::Tokens(_));
        let native_config = config.create_native_config().map_err(refused)?;
        let stats = Arc::<ConnectionStats>::default();
        // SAFETY: `stats` outlives the handle, and so every call of the interceptor.
        unsafe {
            let events = sys::RD_KAFKA_EVENT_ERROR
                | sys::RD_KAFKA_EVENT_DR
                | sys::RD_KAFKA_EVENT_LOG
                | sys::RD_KAFKA_EVENT_REBALANCE
                | sys::RD_KAFKA_EVENT_OFFSET_COMMIT;
            sys::rd_kafka_conf_set_events(native_config.ptr(), events);
            context.set_callbacks(native_config.ptr());
            sys::rd_kafka_conf_interceptor_add_on_new(
                native_config.ptr(),
                c"offtake".as_ptr(),
                Some(interceptor::on_new),
                Arc::as_ptr(&stats).cast_mut().cast(),
            );
        }
        let inner =
            rdkafka::client::Client::new(config, native_config, kind, context).map_err(refused)?;
        if has_tokens {
            // SAFETY: the handle is live, and destroying a null error is allowed.
            unsafe {
                sys::rd_kafka_error_destroy(sys::rd_kafka_sasl_background_callbacks_enable(
                    inner.native_ptr(),
                ))
            }
        }
        // SAFETY: each call hands out a reference of our own to the queue.
        let queues = unsafe {
            let main = || {
                Owned::new(
                    sys::rd_kafka_queue_get_main(inner.native_ptr()),
                    sys::rd_kafka_queue_destroy,
                )
            };
            // A producer has only the one.
            main().zip(
                Owned::new(
                    sys::rd_kafka_queue_get_consumer(inner.native_ptr()),
                    sys::rd_kafka_queue_destroy,
                )
                .or_else(main),
            )
        };
        let (main_queue, consumer_queue) =
            queues.ok_or_else(|| FatalError::failed("librdkafka gives no queue"))?;
        Ok(Self {
            handle: ManuallyDrop::new(ClientHandle {
                main_queue,
                consumer_queue,
                inner,
                stats,
            }),
            last_connection_error: Mutex::default(),
            delivery_error: Mutex::default(),
            shows_log: config.get("debug").is_some(),
            trusted,
            waits_for_close: false,
        })
    }

    pub(super) fn get(&self) -> *mut sys::rd_kafka_t {
        self.handle.inner.native_ptr()
    }

    pub(super) fn inner(&self) -> &rdkafka::client::Client<LoginContext> {
        &self.handle.inner
    }

    pub(super) fn consumer_queue(&self) -> &Queue {
        &self.handle.consumer_queue
    }

    pub(super) fn stats(&self) -> &ConnectionStats {
        &self.handle.stats
    }

    /// Takes log lines and errors off the main queue, where they would pile up.
    pub fn serve_events(&self) {
        while let Some(event) = KafkaEvent::next(&self.handle.main_queue, Duration::ZERO) {
            match (event.kind(), event.error()) {
                (sys::RD_KAFKA_EVENT_LOG, _) => self.log(&event),
                (sys::RD_KAFKA_EVENT_DR, reported) => {
                    let mut delivery_error = self.delivery_error.lock();
                    // Records are purged because of another's error, which says more.
                    let purges = [
                        Code::RD_KAFKA_RESP_ERR__PURGE_QUEUE,
                        Code::RD_KAFKA_RESP_ERR__PURGE_INFLIGHT,
                    ];
                    if reported.is_err()
                        && delivery_error
                            .as_ref()
                            .is_none_or(|first| purges.contains(&first.code))
                    {
                        *delivery_error = reported.err();
                    }
                }
                // This one follows the error that tells why.
                (_, Err(error)) if error.code == Code::RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN => {}
                // Behind a relay, librdkafka knows only that a socket has closed.
                (_, Err(error))
                    if self.relay().is_none() || self.last_connection_error.lock().is_none() =>
                {
                    self.note_connection_error(error);
                }
                _ => {}
            }
        }
        if let Some(error) = self.relay().and_then(Relay::take_error) {
            self.note_connection_error(error.into());
        }
        let unconfirmed = &self.stats().has_unconfirmed_record;
        if unconfirmed.swap(false, Ordering::SeqCst) {
            self.delivery_error.lock().get_or_insert(Error {
                code: Code::RD_KAFKA_RESP_ERR__INCONSISTENT,
                text: "it has stored a later batch of a partition, and perhaps not an earlier one"
                    .to_owned(),
            });
        }
    }

    fn note_connection_error(&self, error: Error) {
        let mut last = self.last_connection_error.lock();
        // The disconnect that follows a failed handshake says less.
        if error.is_handshake_failure() || !last.as_ref().is_some_and(Error::is_handshake_failure) {
            *last = Some(error);
        }
    }

    fn relay(&self) -> Option<&Relay> {
        match &**self.handle.inner.context() {
            LoginContext::Relay(relay) => Some(relay),
            _ => None,
        }
    }

    fn log(&self, event: &KafkaEvent) {
        let (mut facility, mut line, mut level) = (std::ptr::null(), std::ptr::null(), 0);
        // SAFETY: the event is a live log event, and its texts are copied.
        let line = unsafe {
            sys::rd_kafka_event_log(event.get(), &mut facility, &mut line, &mut level);
            printable(&format!(
                "librdkafka {}: {}",
                string(facility),
                string(line)
            ))
        };
        if self.shows_log {
            tracing::info!("{line}")
        } else {
            tracing::debug!("{line}")
        }
    }

    pub fn delivery_failure(&self) -> Option<Error> {
        self.delivery_error.lock().clone()
    }

    pub fn take_delivery_failure(&self) -> Option<Error> {
        self.serve_events();
        self.delivery_error.lock().take()
    }

    /// `NO_ERROR` while the client is still of use.
    pub fn fatal_code(&self) -> Code {
        let mut why = [0; 8];
        // SAFETY: the handle is live, and the buffer's length is given.
        unsafe { sys::rd_kafka_fatal_error(self.get(), why.as_mut_ptr(), why.len()) }
    }

    /// The latest connection error since the last request that worked.
    pub fn last_connection_error(&self) -> Option<Error> {
        self.serve_events();
        self.last_connection_error.lock().clone()
    }

    /// The advertised addresses that were tried, and never with success.
    pub fn unreached_brokers(&self) -> Vec<String> {
        let reached = self.stats().reached.lock();
        reached
            .iter()
            .filter(|(_, is_reached)| !**is_reached)
            .map(|(address, _)| printable(address))
            .collect()
    }

    /// Has `send` make a request that answers on the given queue, and waits for the answer.
    pub(super) fn request(
        &self,
        timeout: Duration,
        stop: &Stop,
        send: impl FnOnce(*mut sys::rd_kafka_queue_t) -> Code,
    ) -> Result<KafkaEvent, Error> {
        // SAFETY: the handle is live, and the queue is ours to destroy.
        let queue = unsafe {
            Owned::new(
                sys::rd_kafka_queue_new(self.get()),
                sys::rd_kafka_queue_destroy,
            )
        };
        let queue = queue.ok_or_else(|| Error::of(Code::RD_KAFKA_RESP_ERR__FAIL))?;
        Error::check(send(queue.get()))?;
        let (deadline, mut refresh_at) = (Instant::now() + timeout, Instant::now() + REFRESH_AFTER);
        loop {
            if let Some(answer) = KafkaEvent::next(&queue, Duration::from_millis(100)) {
                answer.error()?;
                self.serve_events();
                *self.last_connection_error.lock() = None;
                return Ok(answer);
            }
            if let Some(error) = self
                .last_connection_error()
                .filter(Error::is_handshake_failure)
            {
                self.serve_events();
                *self.last_connection_error.lock() = None;
                return Err(error);
            }
            if Instant::now() >= deadline || stop.is_requested() {
                self.serve_events();
                return Err(Error::of(Code::RD_KAFKA_RESP_ERR__TIMED_OUT));
            }
            if Instant::now() >= refresh_at {
                self.refresh_brokers();
                refresh_at = Instant::now() + REFRESH_AFTER;
            }
        }
    }

    /// librdkafka sends a request to the controller or leader that it last heard of, and if that is
    /// dead, asks nobody else for minutes. This has it find out who has those roles now.
    pub fn refresh_brokers(&self) {
        let mut metadata = std::ptr::null();
        // SAFETY: the handle is live, and the answer is ours to destroy.
        unsafe {
            let asked = sys::rd_kafka_metadata(
                self.get(),
                0,
                std::ptr::null_mut(),
                &mut metadata,
                millis(REFRESH_AFTER),
            );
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
                rebalance::leave(handle.inner.native_ptr(), &handle.consumer_queue);
            }
            drop(closed);
            drop(handle);
        });
        if is_member {
            let _ = wait.recv_timeout(CLOSE_DEADLINE);
        }
    }
}
