//! The keys of a sink with typed columns.

use offtake_config::sink_keys::{DECLARED_TYPE, Item};
use offtake_core::{ColumnRule, Reading};

use crate::ColumnType;

/// The types that `columns` declares, by a `type` or by how a value is read.
pub fn declared_types(
    columns: Option<&Item<'_>>,
    rules: &[ColumnRule],
) -> Vec<(String, ColumnType)> {
    let entries = columns.filter(|item| item.is_map()).and_then(Item::entries);
    let entries = entries.unwrap_or_default();
    let declared = |rule: &ColumnRule| {
        let entry = entries.iter().find(|(name, _)| *name == rule.column);
        let kind = match entry.and_then(|(_, item)| item.peek(&DECLARED_TYPE)) {
            Some(item) => ColumnType::parse(&item.text()?).or_else(|| {
                item.invalid(
                    "a type",
                    "write boolean, int, long, float, double, \"decimal(12,2)\" with up to 38 \
                     digits, date, time, timestamp, timestamptz, timestamp_ns, timestamptz_ns, \
                     string, json, uuid, binary, list<T>, \"map<K, V>\" or \"struct<a: T, b: U>\", \
                     nested up to 32 deep",
                )
            })?,
            None => match rule.reading {
                Reading::Plain => return None,
                Reading::Epoch(_) | Reading::TimeFormat(_) => ColumnType::INSTANT,
                Reading::Day(..) => ColumnType::Date,
                Reading::Hmac(_) => ColumnType::String,
                Reading::Base64 => ColumnType::Binary,
            },
        };
        Some((rule.column.clone(), kind))
    };
    rules.iter().filter_map(declared).collect()
}
