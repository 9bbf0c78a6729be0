//! The broker through its socket, on a simulated disk and clock.

mod admin;
mod client;
mod durability;
mod groups;
mod groups_samples;
mod hostile;
mod records;
mod rig;
mod samples;
mod transactions;
