//! Errors that a response reports to its client, and Kafka's code for each error of the log.

use std::time::{Duration, Instant};

pub(crate) use kafka_protocol::ResponseError as ErrorCode;
use kafka_protocol::protocol::StrBytes;
use offtake_log::{AppendError, Error, InvalidRecord};
use offtake_wire::batch::BatchError;
use parking_lot::Mutex;

use crate::SettingError;

/// A protocol error code, with a message for the responses that can carry them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ApiError {
    pub code: ErrorCode,
    pub message: String,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    /// A message may quote the request, and must still fit the protocol's strings.
    pub fn wire_message(&self) -> Option<StrBytes> {
        let short = &self.message[..self.message.floor_char_boundary(1000)];
        (!short.is_empty()).then(|| short.to_owned().into())
    }
}

impl From<ErrorCode> for ApiError {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, String::new())
    }
}

impl From<SettingError> for ApiError {
    fn from(error: SettingError) -> Self {
        Self::new(ErrorCode::InvalidConfig, error.to_string())
    }
}

impl From<BatchError> for ApiError {
    fn from(error: BatchError) -> Self {
        AppendError::from(error).into()
    }
}

impl From<AppendError> for ApiError {
    fn from(error: AppendError) -> Self {
        let code = match &error {
            AppendError::Batch(BatchError::Corrupt(_)) => ErrorCode::CorruptMessage,
            AppendError::Batch(BatchError::Invalid(_)) => ErrorCode::InvalidRecord,
            AppendError::TooLarge { .. }
            | AppendError::Batch(BatchError::DecompressedTooLarge { .. }) => {
                ErrorCode::MessageTooLarge
            }
            AppendError::LargerThanSegment { .. } => ErrorCode::RecordListTooLarge,
            AppendError::InvalidRecords { errors, .. } => {
                let is_mistimed = errors
                    .iter()
                    .any(|(_, error)| matches!(error, InvalidRecord::Timestamp { .. }));
                if is_mistimed {
                    ErrorCode::InvalidTimestamp
                } else {
                    ErrorCode::InvalidRecord
                }
            }
            AppendError::StaleEpoch { .. } => ErrorCode::InvalidProducerEpoch,
            AppendError::OutOfOrder { .. } => ErrorCode::OutOfOrderSequenceNumber,
            AppendError::TransactionOpen { .. } => ErrorCode::InvalidTxnState,
        };
        Self::new(code, error.to_string())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Rejected(error) => return error.into(),
            Error::OutOfRange { .. } => {
                return Self::new(ErrorCode::OffsetOutOfRange, error.to_string());
            }
            Error::Damaged { .. } => ErrorCode::CorruptMessage,
            Error::Io { .. } | Error::Version { .. } => ErrorCode::KafkaStorageError,
        };
        report_storage_error(&error);
        Self::new(code, error.to_string())
    }
}

/// Clients retry many times a second, so a failing disk is logged only now and then.
fn report_storage_error(error: &Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    if last.is_none_or(|last| last.elapsed() > Duration::from_secs(5)) {
        *last = Some(Instant::now());
        tracing::error!("{error}");
    }
}

/// A result as the error fields of a response: code 0 and no message for a success, and for nothing
/// else.
pub(crate) trait ErrorFields {
    fn error_code(&self) -> i16;
    fn error_message(&self) -> Option<StrBytes> {
        None
    }
}

impl<T> ErrorFields for Result<T, ErrorCode> {
    fn error_code(&self) -> i16 {
        self.as_ref().err().map_or(0, ErrorCode::code)
    }
}

impl<T> ErrorFields for Result<T, ApiError> {
    fn error_code(&self) -> i16 {
        self.as_ref().err().map_or(0, |error| error.code.code())
    }

    fn error_message(&self) -> Option<StrBytes> {
        self.as_ref().err()?.wire_message()
    }
}
