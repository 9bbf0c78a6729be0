//! The doctor, and the tools for topics.
