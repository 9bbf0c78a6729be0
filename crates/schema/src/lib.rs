//! The types of data.
