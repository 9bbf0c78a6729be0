//! The errors that end a run whichever client fetches. `place` is a partition and an offset.

use offtake_core::FatalError;

pub(crate) fn truncated(place: &str, why: &str) -> FatalError {
    FatalError::data_missing(format!(
        "the log of {place} was truncated, as an unclean leader election does, so records that \
         were read are gone: {why}. Choose where to go on with `offtake offsets reset FILE \
         --topic NAME --partition N --to OFFSET`"
    ))
}

pub(crate) fn damaged(place: &str, why: &str) -> FatalError {
    FatalError::failed(format!(
        "the records of {place} are damaged: {why}. Run again; if they still are, pass over them \
         with `offtake offsets reset FILE --topic NAME --partition N --to OFFSET`"
    ))
}

pub(crate) fn too_large(place: &str, why: &str) -> FatalError {
    FatalError::failed(format!(
        "the records of {place} are too large for Offtake's own client: {why}. Set `source.client: \
         librdkafka`, and `receive.message.max.bytes` in its `properties` to their size or more"
    ))
}
