//! Debezium's change events: what each says, and what its values mean where no schema does.

mod event;
mod mongodb;
mod placeholder;
mod restate;

pub(crate) use self::event::{Event, Message, Operation, flattened_path, is_event};
pub use self::event::{FLATTENED_MARKS, Notice};
pub(crate) use self::mongodb::{MONGODB_KEY, read_document};
pub(crate) use self::placeholder::Placeholders;
pub use self::restate::{Restated, Target, ValueNormalizer};
pub use crate::decode::annotation::is_unknown_type;
