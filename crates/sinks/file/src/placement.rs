//! Which file or folder a record goes to.

use offtake_core::text::file_name;
use offtake_core::{
    ColumnRule, Format, OnUnknownField, Partition, Piece, Record, RowSettings, Template,
    TopicSelection,
};
use offtake_formats::{
    Cell, FormatError, Kind, Mapping, Row, RowReader, Value, ValueError, date_text,
};

const MILLIS_PER_HOUR: i64 = 3_600_000;
/// Those of the years 1 to 9999, counted from 1970.
const HOURS: std::ops::Range<i64> = -719_162 * 24..2_932_897 * 24;

/// The path below a sink's root.
pub struct Placement {
    path: Template,
    topics: TopicSelection,
    /// How many hours one path covers, if it depends on the time.
    hours_per_path: Option<i64>,
    /// For `time_field`, with the index of its column.
    time: Option<(Mapping, usize)>,
}

/// All of a record that its path depends on. Equal ones give equal paths.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    slot: u32,
    /// Since 1970.
    hour: i64,
    /// Comparing two empty strings is slow in glibc, which reads at their dangling address.
    rendered: Option<&'a str>,
}

/// One worker's state for finding places.
pub struct Placer<'p> {
    placement: &'p Placement,
    time: Option<RowReader<'p>>,
}

impl Placement {
    pub fn new(
        path: &Template,
        topics: &TopicSelection,
        time_field: Option<(&ColumnRule, &RowSettings)>,
    ) -> Self {
        let time = time_field.map(|(rule, rows)| {
            let format = rows.format.filter(|format| format.has_fields());
            // Without a header, the columns name CSV's fields.
            let mut columns = rows.columns.clone();
            columns.retain(|_| format == Some(Format::Csv));
            columns.push(rule.clone());
            let index = columns.len() - 1;
            let settings = RowSettings {
                format: format.or(Some(Format::Json)),
                on_unknown_field: OnUnknownField::Ignore,
                columns,
                ..rows.clone()
            };
            (Mapping::of_rules(&settings, "the path"), index)
        });
        let has = |piece| path.0.contains(&piece);
        Self {
            path: path.clone(),
            topics: topics.clone(),
            hours_per_path: has(Piece::Hour)
                .then_some(1)
                .or(has(Piece::Date).then_some(24)),
            time,
        }
    }

    pub fn is_fixed(&self) -> bool {
        self.path.is_fixed()
    }

    /// Names the files that share their columns: the path, with only the topic's part in it filled
    /// in.
    pub fn family(&self, partition: &Partition) -> String {
        self.path.render(|piece| match piece {
            Piece::Partition | Piece::Date | Piece::Hour | Piece::Rendered => "*".into(),
            _ => self.topics.fill(piece, &partition.topic),
        })
    }

    pub fn path(&self, partition: &Partition, place: Place<'_>) -> String {
        self.path.render(|piece| match piece {
            Piece::Partition => partition.number.to_string(),
            Piece::Date => date_text(place.hour.div_euclid(24) as i32),
            Piece::Hour => format!("{:02}", place.hour.rem_euclid(24)),
            Piece::Rendered => place.rendered.unwrap_or_default().to_owned(),
            _ => file_name(&self.topics.fill(piece, &partition.topic)),
        })
    }

    pub fn placer(&self) -> Placer<'_> {
        Placer {
            placement: self,
            time: self
                .time
                .as_ref()
                .map(|(mapping, _)| RowReader::new(mapping)),
        }
    }
}

impl Placer<'_> {
    /// `rendered` is what `path_template` gave.
    #[inline]
    pub fn place<'a>(
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
        rendered: &'a str,
    ) -> Result<Place<'a>, Box<FormatError>> {
        let mut hour = 0;
        if let Some(hours) = self.placement.hours_per_path {
            let own = (record.meta.timestamp_ms / MILLIS_PER_HOUR).clamp(0, HOURS.end - 1);
            hour = self
                .hour_in_field(partition, record, hours)?
                .unwrap_or(own - own % hours);
        }
        Ok(Place {
            slot: record.meta.slot,
            hour,
            rendered: (!rendered.is_empty()).then_some(rendered),
        })
    }

    /// A multiple of `hours`. `None` without `time_field`, and for a record without rows.
    fn hour_in_field(
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
        hours: i64,
    ) -> Result<Option<i64>, Box<FormatError>> {
        let Some((reader, (mapping, column))) =
            self.time.as_mut().zip(self.placement.time.as_ref())
        else {
            return Ok(None);
        };
        let mut first = None;
        reader.read(partition, record, |row| {
            let found = hour_of(row, mapping, *column).and_then(|hour| {
                let hour = hour - hour.rem_euclid(hours);
                let is_alike = *first.get_or_insert(hour) == hour;
                is_alike
                    .then_some(())
                    .ok_or("the lines of one record must all have one path".into())
            });
            found.map_err(|why| row.does_not_fit(*column, "time_field", "`time_field`", why))
        })?;
        Ok(first)
    }
}

fn hour_of(row: &Row<'_>, mapping: &Mapping, column: usize) -> Result<i64, ValueError> {
    let value = match row.get(column) {
        None | Some(Value::Null) => return Err(ValueError::Missing("the path needs a time")),
        // Rounding could carry it into the next hour.
        Some(Value::Timestamp(micros, _)) => Value::Timestamp(micros, 0),
        Some(value) => value,
    };
    let hour =
        match Kind::Timestamp(6).convert(value, mapping.reading(column), &mut String::new())? {
            Cell::Timestamp(micros) => Some(micros.div_euclid(MILLIS_PER_HOUR * 1000)),
            _ => None,
        };
    hour.filter(|hour| HOURS.contains(hour))
        .ok_or("it lies outside the years 1 to 9999".into())
}
