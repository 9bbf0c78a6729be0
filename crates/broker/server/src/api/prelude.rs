//! What nearly every handler needs.

pub(super) use kafka_protocol::protocol::StrBytes;
pub(super) use offtake_wire::Field::*;

pub(super) use super::call::{Call, distinct, text};
pub(super) use super::route::{Handle, Route};
pub(super) use crate::failure::{Code, Failure, Outcome};
