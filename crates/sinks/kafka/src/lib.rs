//! The Kafka sink, and dead letters in a topic.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod config;
mod encoder;
mod factory;
mod letter_topic;
mod position_topic;
mod preview;
mod routing;
mod settings;
mod sink;
mod store;
mod transaction;
mod verifier;

pub use factory::KAFKA;
pub use letter_topic::DeadLetterTopic;
