use std::time::{Duration, Instant};

pub(crate) use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use offtake_log::{Error, RecordFault, Refusal};
use offtake_wire::batch::BatchError;
use parking_lot::Mutex;

use crate::SettingError;

/// A protocol error code, with words for the responses that can carry them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Failure {
    pub code: Code,
    pub message: String,
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// A message may quote the request, and must still fit the protocol's strings.
    pub fn wire_message(&self) -> Option<StrBytes> {
        let short = &self.message[..self.message.floor_char_boundary(1000)];
        (!short.is_empty()).then(|| short.to_owned().into())
    }
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self::new(code, String::new())
    }
}

impl From<SettingError> for Failure {
    fn from(error: SettingError) -> Self {
        Self::new(Code::InvalidConfig, error.to_string())
    }
}

impl From<BatchError> for Failure {
    fn from(error: BatchError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match &refusal {
            Refusal::Batch(BatchError::Corrupt(_)) => Code::CorruptMessage,
            Refusal::Batch(BatchError::Invalid(_)) => Code::InvalidRecord,
            Refusal::TooLarge { .. } | Refusal::Batch(BatchError::DecompressedTooLarge { .. }) => Code::MessageTooLarge,
            Refusal::LargerThanSegment { .. } => Code::RecordListTooLarge,
            Refusal::Records { faults, .. } => {
                let is_mistimed = faults.iter().any(|(_, fault)| matches!(fault, RecordFault::Timestamp { .. }));
                if is_mistimed { Code::InvalidTimestamp } else { Code::InvalidRecord }
            }
            Refusal::StaleEpoch { .. } => Code::InvalidProducerEpoch,
            Refusal::OutOfOrder { .. } => Code::OutOfOrderSequenceNumber,
            Refusal::TransactionOpen { .. } => Code::InvalidTxnState,
        };
        Self::new(code, refusal.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Refused(refusal) => return refusal.into(),
            Error::OutOfRange { .. } => return Self::new(Code::OffsetOutOfRange, error.to_string()),
            Error::Damaged { .. } => Code::CorruptMessage,
            Error::Io { .. } | Error::Version { .. } => Code::KafkaStorageError,
        };
        report_storage_error(&error);
        Self::new(code, error.to_string())
    }
}

/// Clients retry many times a second, so a sick disk is logged only now and then.
fn report_storage_error(error: &Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    if last.is_none_or(|last| last.elapsed() > Duration::from_secs(5)) {
        *last = Some(Instant::now());
        tracing::error!("{error}");
    }
}

/// A result as the error fields of a response: code 0 and no message for a success, and for nothing else.
pub(crate) trait Outcome {
    fn error_code(&self) -> i16;
    fn error_message(&self) -> Option<StrBytes> {
        None
    }
}

impl<T> Outcome for Result<T, Code> {
    fn error_code(&self) -> i16 {
        self.as_ref().err().map_or(0, Code::code)
    }
}

impl<T> Outcome for Result<T, Failure> {
    fn error_code(&self) -> i16 {
        self.as_ref().err().map_or(0, |failure| failure.code.code())
    }

    fn error_message(&self) -> Option<StrBytes> {
        self.as_ref().err()?.wire_message()
    }
}
