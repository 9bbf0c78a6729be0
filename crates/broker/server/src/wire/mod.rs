//! Getting requests off a socket without trusting any length in them, and responses onto it.

mod error;
mod frame;
mod output;

pub(crate) use error::ServeError;
pub(crate) use frame::{FrameLimits, FrameReader};
pub(crate) use output::{ResponseStream, set_size};
