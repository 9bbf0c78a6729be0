//! A durable single-node broker that speaks Kafka's protocol.
//!
//! This crate is internal to Offtake and its interface may change in any release.
//!
//! ```no_run
//! let broker = offtake_broker::start(offtake_broker::Config::new("broker-data"))?;
//! println!("clients connect to {}", broker.address());
//! broker.stop()?;
//! # Ok::<(), offtake_broker::Error>(())
//! ```
//!
//! Each connection has a thread, which reads a request (`wire`), hands it to the file named after
//! it (`api`) and writes the answer. Records live in `topics`; groups, offsets and transactions in
//! the `coordinator`. A thread that holds a partition's lock may take the coordinator's, and never
//! the other way round.

mod address;
mod api;
mod api_error;
mod background;
mod broker;
mod config;
mod connection;
mod coordinator;
mod error;
mod lock;
mod partition;
mod pattern;
mod presets;
mod server;
mod settings;
mod syncer;
mod topics;
mod wire;

pub use address::check_address;
pub use api::is_valid_request;
pub use config::{Config, DEFAULT_LISTEN, TopicSpec};
pub use error::Error;
pub use pattern::is_valid_pattern;
pub use server::{RunningBroker, start, start_on};
pub use settings::{SettingError, check_setting, check_topic_setting};
pub use topics::check_topic_name;
