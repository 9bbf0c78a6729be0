//! The one table from SQLite's result codes to classes.

use rusqlite::ffi;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// While rows are written. Elsewhere it is a wrong statement, or is waited for.
    BadRecord,
    /// The row's fault if it fails again after another has passed, and otherwise the database's.
    Doubtful,
    Wait,
    Stop,
}

/// `None` for a code that SQLite does not define as an error.
fn classify(primary_code: i32) -> Option<ErrorClass> {
    use ffi::*;
    Some(match primary_code {
        // The generic code is what a function fails with, as for malformed JSON.
        SQLITE_ERROR | SQLITE_CONSTRAINT | SQLITE_MISMATCH | SQLITE_TOOBIG => ErrorClass::BadRecord,
        SQLITE_BUSY | SQLITE_LOCKED | SQLITE_PROTOCOL | SQLITE_SCHEMA | SQLITE_ABORT
        | SQLITE_INTERRUPT => ErrorClass::Wait,
        SQLITE_NOMEM | SQLITE_FULL | SQLITE_IOERR | SQLITE_NOLFS | SQLITE_NOTFOUND => {
            ErrorClass::Wait
        }
        SQLITE_PERM | SQLITE_READONLY | SQLITE_CANTOPEN | SQLITE_AUTH => ErrorClass::Wait,
        SQLITE_CORRUPT | SQLITE_NOTADB | SQLITE_FORMAT | SQLITE_EMPTY => ErrorClass::Stop,
        SQLITE_INTERNAL | SQLITE_MISUSE | SQLITE_RANGE => ErrorClass::Stop,
        _ => return None,
    })
}

/// A statement that cannot be compiled has no result code, and is no row's fault.
pub fn class_of(error: &rusqlite::Error) -> ErrorClass {
    error.sqlite_error().map_or(ErrorClass::Wait, |error| {
        classify(error.extended_code.get() & 0xff).unwrap_or(ErrorClass::Doubtful)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_result_code_that_sqlite_has_words_for_has_a_class() {
        let words = |code| {
            ffi::Error::new(code)
                .to_string()
                .replace(&code.to_string(), "")
        };
        let is_error = |&code: &i32| ![ffi::SQLITE_NOTICE, ffi::SQLITE_WARNING].contains(&code);
        let defined: Vec<_> = (1..ffi::SQLITE_ROW)
            .filter(is_error)
            .filter(|&code| words(code) != words(99))
            .collect();
        assert!(defined.len() > 20, "{defined:?}");
        assert_eq!(
            defined.into_iter().find(|&code| classify(code).is_none()),
            None
        );
    }
}
