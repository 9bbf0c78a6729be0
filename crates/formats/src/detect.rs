//! Guesses, from a topic's first records, its format and the table that would suit it.

use offtake_core::*;
use offtake_schema::{Decimal, InferredType};

use crate::debezium::ChangeEvent;
use crate::framing::framed_format;
use crate::{Decoder, Kind, Mapping, Naming, Row, RowReader, Sample, Value, check_json};

/// The years 2001 to 2096, in seconds.
const LIKELY_TIMES: std::ops::Range<i128> = 1_000_000_000..4_000_000_000;

pub struct Detected {
    pub settings: RowSettings,
    pub columns: Vec<(String, InferredType)>,
    /// The fields of the records' keys, under Debezium.
    pub key: Vec<String>,
}

/// Whether four in five values pass, since a topic has its bad records.
fn mostly(values: &[&[u8]], test: impl Fn(&[u8]) -> bool) -> bool {
    values.iter().filter(|value| test(value)).count() * 5 >= values.len() * 4
}

/// There must be some `values`. A framed format is a guess that a registry can correct.
pub fn format(values: &[&[u8]]) -> (Format, FormatOptions) {
    let is_object =
        |value: &[u8]| check_json(value).is_ok_and(|json| json.trim_start().starts_with('{'));
    let syslog = Decoder::new(Format::Syslog, &FormatOptions::default());
    let format = if mostly(values, |value| framed_format(value).is_some()) {
        values
            .iter()
            .find_map(|value| framed_format(value))
            .unwrap_or(Format::Avro)
    } else if mostly(values, is_object) {
        Format::Json
    } else if mostly(values, |value| {
        value
            .trim_ascii()
            .split(|&byte| byte == b'\n')
            .all(is_object)
    }) {
        Format::JsonLines
    } else if mostly(values, |value| {
        syslog.to_json(value, 0, &mut String::new()).is_ok()
    }) {
        Format::Syslog
    } else if let Some(options) = [",", "\t", ";", "|"]
        .iter()
        .find_map(|delimiter| csv(values, delimiter))
    {
        return (Format::Csv, options);
    } else if mostly(values, |value| str::from_utf8(value).is_ok()) {
        Format::Text
    } else {
        Format::Raw
    };
    (format, FormatOptions::default())
}

/// The first line is a header if it is all names, and the next has a digit where it has none.
fn csv(values: &[&[u8]], delimiter: &str) -> Option<FormatOptions> {
    let mut lines = values
        .iter()
        .filter_map(|value| str::from_utf8(value).ok())
        .flat_map(str::lines);
    let first: Vec<_> = lines
        .next()?
        .trim_start_matches('\u{feff}')
        .split(delimiter)
        .map(|cell| cell.trim_matches('"'))
        .collect();
    let is_name = |(index, cell): (usize, &&str)| {
        cell.starts_with(char::is_alphabetic) && !first[..index].contains(cell)
    };
    let has_number = |line: &str| {
        line.split(delimiter)
            .any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
    };
    let header = first.len() <= 1600
        && first.iter().enumerate().all(is_name)
        && lines.next().is_some_and(has_number);
    let name = |(index, cell): (usize, &&str)| {
        if header {
            (*cell).to_owned()
        } else {
            format!("column_{}", index + 1)
        }
    };
    let null = ["NA", "\\N", "NULL"].into_iter().find(|null| {
        lines
            .clone()
            .any(|line| line.split(delimiter).any(|cell| cell == *null))
    });
    let csv = CsvOptions {
        delimiter: delimiter.into(),
        header,
        null: null.unwrap_or_default().into(),
        fields: first.iter().enumerate().map(name).collect(),
        ..CsvOptions::default()
    };
    let options = FormatOptions {
        csv,
        ..FormatOptions::default()
    };
    let decoder = Decoder::new(Format::Csv, &options);
    (first.len() > 1
        && mostly(values, |value| {
            decoder.to_json(value, 0, &mut String::new()).is_ok()
        }))
    .then_some(options)
}

fn each_row(mapping: &Mapping, batch: &Batch, mut each: impl FnMut(&Row<'_>)) {
    let mut reader = RowReader::new(mapping);
    for record in batch.good_records() {
        // A bad record says nothing of the table.
        let _ = reader.read(&Partition::new("", 0), &record, |row| {
            each(row);
            Ok(())
        });
    }
}

fn columns(
    settings: &RowSettings,
    batch: &Batch,
    naming: Naming,
) -> Result<Vec<(String, InferredType)>, String> {
    let mut sample = Sample::new(settings, naming);
    for record in batch.good_records() {
        // A bad record says nothing of the table.
        let _ = sample.add(&Partition::new("", 0), &record);
    }
    sample.columns()
}

/// The error says why the fields cannot all be columns.
pub fn table(
    format: Format,
    options: FormatOptions,
    batch: &Batch,
    naming: Naming,
) -> Result<Detected, String> {
    let mut settings = RowSettings {
        format: Some(format),
        decoding: Decoding {
            value: options,
            ..Decoding::default()
        },
        columns: Vec::new(),
        on_unknown_field: OnUnknownField::Ignore,
        on_tombstone: OnTombstone::Skip,
    };
    let (mut rows, mut events) = (0, 0);
    let fields = RowSettings {
        columns: vec![ColumnRule::by_name("op")],
        ..settings.clone()
    };
    each_row(&Mapping::of_rules(&fields, ""), batch, |row| {
        rows += 1;
        events +=
            usize::from(row.json.contains("\"source\"") && ChangeEvent::read(row.json).is_ok());
    });
    let mut key = Vec::new();
    if events * 2 > rows {
        let mut keys = Batch::default();
        for record in batch.good_records() {
            keys.push(record.meta, None, record.key);
        }
        key = columns(&settings, &keys, naming)?
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        settings.decoding.debezium = Some(Debezium::default());
    }
    let mut columns = columns(&settings, batch, naming)?;
    if format.has_fields() {
        let rules = columns
            .iter()
            .map(|(name, _)| ColumnRule::by_name(name))
            .collect();
        let mut stats = vec![FieldStats::default(); columns.len()];
        each_row(
            &Mapping::of_rules(
                &RowSettings {
                    columns: rules,
                    ..settings.clone()
                },
                "",
            ),
            batch,
            |row| {
                for (column, stats) in stats.iter_mut().enumerate() {
                    if let Some(value) = row.get(column) {
                        stats.add(value);
                    }
                }
            },
        );
        for ((name, inferred), stats) in columns.iter_mut().zip(stats) {
            if let Some(rule) = stats.refine(name, inferred, format) {
                settings.columns.push(rule);
            }
        }
    }
    Ok(Detected {
        settings,
        columns,
        key,
    })
}

/// How many of a field's values there were, and how many of them were of each sort.
#[derive(Clone, Default)]
struct FieldStats {
    values: usize,
    times: usize,
    dates: usize,
    numbers: usize,
    /// In seconds, and then in each thousandth of the unit before.
    epochs: [usize; 4],
}

impl FieldStats {
    fn add(&mut self, value: Value<'_>) {
        self.values += usize::from(value != Value::Null);
        let (Value::Text(text) | Value::Number(text)) = value else {
            return;
        };
        if Kind::Timestamp.convert(value, &Reading::Plain).is_ok() {
            self.times += 1;
            self.dates += usize::from(text.len() == 10);
        }
        // A code such as 007 would lose its zeros.
        let is_code = text.starts_with('+')
            || (text.len() > 1 && text.starts_with('0') && !text.starts_with("0."));
        if !is_code && let Some(number) = Decimal::parse(text) {
            self.numbers += 1;
            for (count, shift) in self.epochs.iter_mut().zip([0, -3, -6, -9]) {
                *count += usize::from(
                    number
                        .rounded(shift)
                        .is_some_and(|seconds| LIKELY_TIMES.contains(&seconds)),
                );
            }
        }
    }

    /// Narrows `inferred`, and returns the rule that this takes, if any.
    fn refine(
        &self,
        name: &str,
        inferred: &mut InferredType,
        format: Format,
    ) -> Option<ColumnRule> {
        let is_all = |count: usize| count == self.values && count > 0;
        let lower = name.to_lowercase();
        let is_named_like_time = name.ends_with("At")
            || ["time", "date", "created", "updated", "epoch"]
                .iter()
                .any(|word| lower.contains(word))
            || lower.split('_').any(|word| ["at", "ts"].contains(&word));
        let units = [
            EpochUnit::Seconds,
            EpochUnit::Millis,
            EpochUnit::Micros,
            EpochUnit::Nanos,
        ];
        if let Some((unit, _)) = units
            .into_iter()
            .zip(self.epochs)
            .find(|(_, count)| is_named_like_time && is_all(*count))
        {
            *inferred = InferredType::Timestamp;
            return Some(ColumnRule {
                reading: Reading::Epoch(unit),
                ..ColumnRule::by_name(name)
            });
        }
        *inferred = match *inferred {
            InferredType::Text if is_all(self.dates) => InferredType::Date,
            InferredType::Text if is_all(self.times) => InferredType::Timestamp,
            InferredType::Text if is_all(self.numbers) && format == Format::Csv => {
                InferredType::Number
            }
            other => other,
        };
        None
    }
}
