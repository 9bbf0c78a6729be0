//! What nearly every handler needs.

pub(super) use kafka_protocol::protocol::StrBytes;
pub(super) use offtake_wire::WireField::*;

pub(super) use super::context::{RequestContext, distinct, text};
pub(super) use super::route::{ApiRoute, RequestHandler};
pub(super) use crate::api_error::{ApiError, ErrorCode, ErrorFields};
