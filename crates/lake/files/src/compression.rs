//! The values of `compression`.

use offtake_core::Keyword;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Zstd,
    Gzip,
    Snappy,
    None,
}

impl Keyword for Compression {
    const KEYWORDS: &[(&str, Self)] = &[
        ("zstd", Self::Zstd),
        ("gzip", Self::Gzip),
        ("snappy", Self::Snappy),
        ("none", Self::None),
    ];
}
