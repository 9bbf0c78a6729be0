//! Guesses, from a topic's first records, its format and the table that would suit it.

use offtake_core::*;
use offtake_schema::{Decimal, Type};

use crate::debezium::{FLATTENED_MARKS, Message, Notice};
use crate::framing::{Encoded, framed_format};
use crate::{Decoder, Kind, Mapping, Naming, NewColumn, Row, RowReader, Sample, Value, check_json};

/// The years 2001 to 2096, in seconds.
const LIKELY_TIMES: std::ops::Range<i128> = 1_000_000_000..4_000_000_000;

pub struct Detected {
    pub settings: RowSettings,
    /// None if the records are only Debezium's notices, or only deletes.
    pub columns: Vec<NewColumn>,
    /// The columns whose values have all been integers of 64 bits.
    pub whole_numbers: Vec<String>,
    /// Whether a schema says what the columns are.
    pub has_schema: bool,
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
        syslog
            .to_json(Encoded::bare(value), &mut String::new())
            .is_ok()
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
            decoder
                .to_json(Encoded::bare(value), &mut String::new())
                .is_ok()
        }))
    .then_some(options)
}

fn each_row(
    settings: &RowSettings,
    (partition, batch): (&Partition, &Batch),
    mut each: impl FnMut(&Row<'_>),
) {
    let mapping = Mapping::of_rules(settings, "");
    let mut reader = RowReader::new(&mapping);
    for record in batch.good_records() {
        // A bad record says nothing of the table.
        let _ = reader.read(partition, &record, |row| {
            each(row);
            Ok(())
        });
    }
}

/// How the records are to be read as change events, if most of them are Debezium's. Also returns
/// whether any has a schema.
fn debezium(settings: &RowSettings, records: (&Partition, &Batch)) -> (Option<Debezium>, bool) {
    let (mut rows, mut events, mut flattened, mut has_schema) = (0, 0, 0, false);
    let whole_events = Debezium::default();
    each_row(settings, records, |row| {
        let whole = row.whole();
        rows += 1;
        has_schema |= row.schema().is_some();
        events += match Message::read(whole, &whole_events, "") {
            Ok(Message::Notice(Notice::Heartbeat)) => {
                usize::from(records.0.topic.contains("heartbeat"))
            }
            Ok(Message::Notice(_)) => 1,
            Ok(_) => usize::from(whole.field("source").is_some()),
            Err(_) => 0,
        };
        flattened += usize::from(
            FLATTENED_MARKS
                .iter()
                .any(|mark| whole.field_text(mark).is_some()),
        );
    });
    let settings = Debezium {
        is_flattened: events * 2 <= rows,
        ..whole_events
    };
    (
        (events.max(flattened) * 2 > rows).then_some(settings),
        has_schema,
    )
}

/// For records of one topic. The error says why the fields cannot all be columns.
pub fn table(
    format: Format,
    options: FormatOptions,
    records @ (partition, batch): (&Partition, &Batch),
    naming: Naming,
) -> Result<Detected, String> {
    let decoding = Decoding {
        framed_key: options
            .registry
            .is_some()
            .then(|| (format, options.clone())),
        value: options,
        ..Decoding::default()
    };
    let mut settings = RowSettings::lenient(Some(format), decoding);
    let (debezium, has_schema) = debezium(&settings, records);
    let is_debezium = debezium.is_some();
    settings.decoding.debezium = debezium;
    let mut sample = Sample::new(&settings, naming).keyed(is_debezium);
    for record in batch.good_records() {
        // A bad record says nothing of the table.
        let _ = sample.add(partition, &record);
    }
    let mut columns = sample.columns()?;
    // Those of CSV and syslog say no more than that each field is text.
    let has_schema = has_schema && !matches!(format, Format::Csv | Format::Syslog);
    let mut whole_numbers = Vec::new();
    if format.has_fields() {
        let rule = |column: &NewColumn| ColumnRule::by_name(&column.name);
        let all_fields = RowSettings {
            columns: columns.iter().map(rule).collect(),
            ..settings.clone()
        };
        let mut stats = vec![FieldStats::default(); columns.len()];
        each_row(&all_fields, records, |row| {
            for (column, stats) in stats.iter_mut().enumerate() {
                stats.add(row.get(column).unwrap_or(Value::Null));
            }
        });
        for (column, stats) in columns.iter_mut().zip(stats) {
            if stats.whole_numbers == stats.values {
                whole_numbers.push(column.name.clone());
            }
            if let Some(rule) = stats.refine(&column.name, &mut column.kind, format) {
                settings.columns.push(rule);
            }
        }
    }
    Ok(Detected {
        settings,
        columns,
        whole_numbers,
        has_schema,
        key: sample.key(),
    })
}

/// How many of a field's values there were, and how many of them were of each sort.
#[derive(Clone, Default)]
struct FieldStats {
    values: usize,
    times: usize,
    dates: usize,
    numbers: usize,
    whole_numbers: usize,
    /// In seconds, and then in each thousandth of the unit before.
    epochs: [usize; 4],
}

impl FieldStats {
    fn add(&mut self, value: Value<'_>) {
        self.values += usize::from(value != Value::Null);
        let (Value::Text(_) | Value::Number(_) | Value::Integer(_), Some(text)) =
            (value, value.to_text())
        else {
            return;
        };
        if Kind::Timestamp(6)
            .convert(value, &Reading::Plain, &mut String::new())
            .is_ok()
            && text.starts_with(|c: char| c.is_ascii_digit())
        {
            self.times += 1;
            self.dates += usize::from(text.len() == 10);
        }
        // A code such as 007 would lose its zeros.
        let is_code = text.starts_with('+')
            || (text.len() > 1 && text.starts_with('0') && !text.starts_with("0."));
        if !is_code && let Some(number) = Decimal::parse(&text) {
            self.numbers += 1;
            self.whole_numbers += usize::from(text.parse::<i64>().is_ok());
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
    fn refine(&self, name: &str, inferred: &mut Type, format: Format) -> Option<ColumnRule> {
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
            *inferred = Type::INSTANT;
            return Some(ColumnRule {
                reading: Reading::Epoch(unit),
                ..ColumnRule::by_name(name)
            });
        }
        match *inferred {
            Type::TEXT if is_all(self.dates) => *inferred = Type::Date,
            Type::TEXT if is_all(self.times) => *inferred = Type::INSTANT,
            Type::TEXT if is_all(self.numbers) && format == Format::Csv => *inferred = Type::NUMBER,
            _ => {}
        }
        None
    }
}
