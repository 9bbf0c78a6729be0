//! `preview` for topics. It asks no broker, so what a topic's settings would refuse is not found.

use std::collections::BTreeMap;

use offtake_core::{Batch, FatalError, Partition, TOPIC_NAME_RULE, is_legal_topic_name};
use offtake_formats::envelope::header_list;
use offtake_sink::{PreviewKind, PreviewRow, PreviewTable};

use crate::encoder::stripped;
use crate::routing::Router;
use crate::settings::Kept;

/// One table for each topic.
pub(crate) fn preview(
    router: &Router,
    kept: Kept,
    partitions: &[Partition],
    records: &Batch,
) -> Result<Vec<PreviewTable>, FatalError> {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for record in records.good_records() {
        let record = stripped(record, kept, 0);
        let headers = header_list(record.headers, false).to_string();
        let cells = [record.key, record.value, Some(headers.as_bytes())];
        by_topic
            .entry(router.topic_for(&partitions[record.meta.slot as usize].topic))
            .or_default()
            .push(PreviewRow::of_bytes(record.index, &cells));
    }
    if let Some(name) = by_topic.keys().find(|name| !is_legal_topic_name(name)) {
        return Err(FatalError::usage(format!(
            "{name:?} is no legal topic name: {TOPIC_NAME_RULE}"
        )));
    }
    let table = |(name, rows)| PreviewTable {
        kind: PreviewKind::Topic,
        name,
        columns: ["key", "value", "headers"].map(String::from).into(),
        rows,
        ..PreviewTable::default()
    };
    Ok(by_topic.into_iter().map(table).collect())
}
