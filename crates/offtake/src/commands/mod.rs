//! A file for each command, and a few for what commands share.

pub mod audit;
pub mod broker;
pub mod check;
mod connection;
pub mod consume;
pub mod dead_letters;
pub mod doctor;
mod exit;
pub mod group;
pub mod import;
pub mod init;
mod listing;
pub mod manual;
pub mod offsets;
pub mod pipeline_file;
pub mod preview;
pub mod produce;
pub mod run;
pub mod topic;

pub use exit::CommandError;
