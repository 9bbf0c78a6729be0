//! TLS and SASL.

mod sasl;
mod scram;
mod tls;

pub(crate) use sasl::Login;
pub use sasl::{Token, Tokens};
pub(crate) use tls::{Tls, io_error};
