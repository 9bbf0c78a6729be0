//! Where in the other tool's files a value was read, so that a diagnostic can quote the line that
//! the user wrote.

use std::ops::Range;

/// A range of bytes in one of the files that were read. The default is the start of the
/// configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The number that `Reporter::add_file` gave the file.
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// In the configuration itself, and not in a file that it includes.
    pub fn in_main_file(bytes: &Range<usize>) -> Self {
        Self {
            file: 0,
            start: bytes.start,
            end: bytes.end,
        }
    }
}

/// A value, and where it was read.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

impl<T> Spanned<T> {
    pub fn new(value: T, span: Span) -> Self {
        Self { value, span }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Spanned<U> {
        Spanned::new(change(self.value), self.span)
    }
}
