//! The types of data that belong to no format and to no sink, so that both can name them.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod decimal;
mod evolution;
mod types;

pub use decimal::Decimal;
pub use types::{Digits, Field, Type};
