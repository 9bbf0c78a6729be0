//! TLS and SASL.

mod sasl;
mod scram;
mod tls;

pub(crate) use sasl::Login;
pub use sasl::{GssapiExchange, LoginError, LoginProvider, Token};
pub use scram::is_valid_scram_challenge;
pub(crate) use tls::{Tls, io_error};
