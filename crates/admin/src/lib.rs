//! The commands that work on a Kafka cluster and run no pipeline: the doctor, the topic and group tools, and
//! `produce`.
//!
//! They return what they found or did, and log through `tracing`. Arguments and printing are the
//! binary's.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

pub mod connection;
pub mod doctor;
pub mod groups;
pub mod produce;
pub mod topic_settings;
pub mod topics;
