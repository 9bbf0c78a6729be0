//! The keys of a Parquet or Iceberg sink that suits a sampled topic.

use offtake_core::Reading;
use offtake_formats::{NewColumn, Type};

use super::Init;
use super::sampling::Sampled;
use super::sink::{cdc, unit_word};
use super::yaml::quoted;

const CREDENTIALS: &str =
    "# Credentials come from AWS's usual chain, such as AWS_ACCESS_KEY_ID or AWS_PROFILE.\n";

fn s3(init: &Init) -> String {
    match &init.endpoint {
        Some(endpoint) => format!("{CREDENTIALS}s3: {{endpoint: {}}}\n", quoted(endpoint)),
        None => CREDENTIALS.to_owned(),
    }
}

pub fn parquet(init: &Init, path: &str, sample: &Sampled) -> String {
    let mut text = format!("kind: file\npath: {}\nencoding: parquet\n", quoted(path));
    if path.to_lowercase().starts_with("s3://") {
        text += &s3(init);
    }
    text += "# roll: {bytes: 128MiB, every: 5m}   # When a file appears.\n";
    match columns(sample) {
        none if none.is_empty() || cdc(sample).is_some() => text,
        columns => {
            format!("{text}evolve: true   # Other fields get columns too.\n{TYPES}{columns}")
        }
    }
}

pub fn iceberg(init: &Init, (url, table): (&str, &str), sample: &Sampled) -> String {
    let warehouse = init
        .warehouse
        .as_ref()
        .map(|it| format!(", warehouse: {}", quoted(it)));
    let mut text = format!(
        "kind: iceberg\ncatalog: {{url: {}{}}}\ntable: {}\n{}",
        quoted(url),
        warehouse.unwrap_or_default(),
        quoted(table),
        s3(init)
    );
    let is_time = |column: &&NewColumn| matches!(column.kind.base(), Type::Timestamp { .. });
    if let Some(column) = sample.detected.columns.iter().find(is_time) {
        let term = quoted(&format!("day({})", column.name));
        text += &format!("# partition_by: [{term}]   # Choose before the first run.\n");
    }
    if sample.format.has_fields() {
        text += "evolve: {widen: true}   # Follows the records as they get new fields and wider types.\n";
    }
    let mut columns = columns(sample);
    if let Some(cdc) = cdc(sample) {
        text += &format!(
            "# The records are change events, and the table keeps their history.\ncdc: {cdc}\n"
        );
        columns += "  _op: $event.op\n";
    }
    if columns.is_empty() {
        text
    } else {
        format!("{text}{TYPES}{columns}")
    }
}

const TYPES: &str =
    "# These types lose nothing of the values seen. Check them before the first run.\ncolumns:\n";

/// The entries for what a run would not tell from a few values: times, and numbers that are whole.
fn columns(sample: &Sampled) -> String {
    let detected = &sample.detected;
    let entry = |column: &NewColumn| {
        let rule = detected
            .settings
            .columns
            .iter()
            .find(|rule| rule.column == column.name);
        let keys = match (rule.map(|rule| &rule.reading), &column.kind) {
            (Some(&Reading::Epoch(unit)), _) => format!("epoch: {}", unit_word(unit)),
            _ if detected.has_schema || column.is_in_doubt => return None,
            (_, &Type::INSTANT) => "type: timestamptz".into(),
            (_, Type::Date) => "type: date".into(),
            (_, &Type::NUMBER) if detected.whole_numbers.contains(&column.name) => {
                "type: long".into()
            }
            _ => return None,
        };
        Some(format!("  {}: {{{keys}}}\n", quoted(&column.name)))
    };
    detected.columns.iter().filter_map(entry).collect()
}
