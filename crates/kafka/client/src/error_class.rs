//! The one table from Kafka's error codes to classes, for whatever writes to Kafka.

use crate::ffi::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorClass {
    /// Kafka refuses a whole record batch for one record, so the engine has to find it.
    BadRecord,
    Wait,
    /// Like `Wait`, and a smaller transaction may pass.
    TimedOut,
    Fenced,
    Stop,
}

/// A code that is not named is waited for. Kafka has few that blame a record, and finding out about
/// another would take writing records out of their order.
pub(crate) fn classify(code: Code) -> ErrorClass {
    use Code::*;
    match code {
        RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE
        | RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE
        | RD_KAFKA_RESP_ERR_INVALID_RECORD
        | RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP => ErrorClass::BadRecord,
        RD_KAFKA_RESP_ERR__MSG_TIMED_OUT => ErrorClass::TimedOut,
        RD_KAFKA_RESP_ERR__FENCED | RD_KAFKA_RESP_ERR_PRODUCER_FENCED => ErrorClass::Fenced,
        // Only another setting of the producer's can help.
        RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT
        | RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS
        | RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE
        | RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT => ErrorClass::Stop,
        _ => ErrorClass::Wait,
    }
}

/// Whether the error is one that a topic has for a moment, when it is new or its leader moves.
pub(crate) fn is_transient(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART
            | RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_ID
            | RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE
            | RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION
            | RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE
            | RD_KAFKA_RESP_ERR_FENCED_LEADER_EPOCH
            | RD_KAFKA_RESP_ERR_UNKNOWN_LEADER_EPOCH
            | RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS
            | RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE
            | RD_KAFKA_RESP_ERR_NOT_COORDINATOR
            | RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION
            | RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC
    )
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError;

    use super::*;

    #[test]
    fn what_kafka_calls_retriable_is_waited_for_and_only_errors_of_records_blame_one() {
        let known = (1..=200).filter_map(|number: i16| {
            Some((
                Code::try_from(i32::from(number)).ok()?,
                ResponseError::try_from_code(number)?,
            ))
        });
        let known: Vec<_> = known.collect();
        assert!(known.len() > 100);
        let mut blaming = Vec::new();
        for (code, error) in known {
            assert!(
                !error.is_retriable() || classify(code) == ErrorClass::Wait,
                "{error:?}"
            );
            assert!(!is_transient(code) || error.is_retriable(), "{error:?}");
            if classify(code) == ErrorClass::BadRecord {
                blaming.push(error);
            }
        }
        use ResponseError::*;
        assert_eq!(
            blaming,
            [
                MessageTooLarge,
                RecordListTooLarge,
                InvalidTimestamp,
                InvalidRecord
            ]
        );
    }
}
