//! Runs all pipelines of a file.
