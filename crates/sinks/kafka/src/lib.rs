//! The Kafka sink, and dead letters in a topic.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod letter_topic;
mod position_topic;
mod sink;
mod store;

pub use letter_topic::DeadLetterTopic;
pub use sink::TopicSink;
