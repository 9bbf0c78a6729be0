//! Which file or folder a record goes to.

use jiff::tz::TimeZone;
use offtake_core::text::file_name;
use offtake_core::{
    ColumnRule, ColumnSource, Format, OnUnknownField, Partition, Piece, Reading, Record,
    RowSettings, Template, TopicSelection,
};
use offtake_formats::{
    Cell, Decimal, FormatError, Kind, Mapping, Row, RowReader, Value, ValueError, date_text,
};

/// Leaves room in a file system's 255 for the text around it.
const MAX_FIELD_BYTES: usize = 200;
const MILLIS_PER_HOUR: i64 = 3_600_000;
/// Those of the years 1 to 9999, counted from 1970.
const HOURS: std::ops::Range<i64> = -719_162 * 24..2_932_897 * 24;

/// The path below a sink's root.
pub struct Placement {
    path: Template,
    topics: TopicSelection,
    /// How many hours one path covers, if it depends on the time.
    hours_per_path: Option<i64>,
    /// `None` is UTC.
    zone: Option<TimeZone>,
    /// For the fields that a path depends on.
    mapping: Option<Mapping>,
    /// The column of `time_field`.
    time_column: Option<usize>,
    /// Those of the fields in `path`, in its order.
    field_columns: std::ops::Range<usize>,
}

/// All of a record that its path depends on. Equal ones give equal paths.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    slot: u32,
    /// Since 1970.
    hour: i64,
    /// Changes whenever the texts of the path's fields do.
    fields: usize,
    /// Comparing two empty strings is slow in glibc, which reads at their dangling address.
    rendered: Option<&'a str>,
}

/// One worker's state for finding places.
pub struct Placer<'p> {
    placement: &'p Placement,
    reader: Option<RowReader<'p>>,
    /// Those of the path's fields in the latest record.
    texts: Vec<String>,
    /// How often they have changed.
    changes: usize,
}

impl Placement {
    /// For a sink that has a single destination.
    pub fn fixed(topics: &TopicSelection) -> Self {
        let rows = RowSettings::lenient(None, Default::default());
        Self::new(&Template(Vec::new()), topics, &rows, None, None)
    }

    pub fn new(
        path: &Template,
        topics: &TopicSelection,
        rows: &RowSettings,
        time_field: Option<&ColumnRule>,
        zone: Option<&str>,
    ) -> Self {
        let format = rows.format.filter(|format| format.has_fields());
        // Without a header, the columns name CSV's fields.
        let mut columns = rows.columns.clone();
        columns.retain(|_| format == Some(Format::Csv));
        let (own, time_column) = (columns.len(), time_field.map(|_| columns.len()));
        columns.extend(time_field.cloned());
        let first_field = columns.len();
        columns.extend(path.0.iter().filter_map(|piece| {
            let Piece::Field(field) = piece else {
                return None;
            };
            Some(ColumnRule {
                source: ColumnSource::Path(offtake_config::parse_path(field)?),
                ..ColumnRule::by_name(field)
            })
        }));
        let field_columns = first_field..columns.len();
        let mapping = (columns.len() > own).then(|| {
            let settings = RowSettings {
                format: format.or(Some(Format::Json)),
                on_unknown_field: OnUnknownField::Ignore,
                columns,
                ..rows.clone()
            };
            Mapping::of_rules(&settings, "the path")
        });
        Self {
            path: path.clone(),
            topics: topics.clone(),
            hours_per_path: match path.0.contains(&Piece::Hour) {
                true => Some(1),
                false => path.0.iter().any(Piece::is_of_time).then_some(24),
            },
            zone: zone.and_then(|name| TimeZone::get(name).ok()),
            mapping,
            time_column,
            field_columns,
        }
    }

    pub fn is_fixed(&self) -> bool {
        self.path.is_fixed()
    }

    /// Names the files that share their columns: the path, with only the topic's part in it filled
    /// in.
    pub fn family(&self, partition: &Partition) -> String {
        self.path.render(|piece| match piece {
            Piece::Topic | Piece::Capture(_) => self.topics.fill(piece, &partition.topic),
            _ => "*".into(),
        })
    }

    pub fn placer(&self) -> Placer<'_> {
        Placer {
            placement: self,
            reader: self.mapping.as_ref().map(RowReader::new),
            texts: Vec::new(),
            changes: 0,
        }
    }

    /// The first hour of the path for this time, by the zone's clock.
    #[inline]
    fn first_hour(&self, millis: i64) -> i64 {
        let Some(hours) = self.hours_per_path else {
            return 0;
        };
        let time = self
            .zone
            .as_ref()
            .zip(jiff::Timestamp::from_millisecond(millis).ok());
        let offset = time.map_or(0, |(zone, time)| zone.to_offset(time).seconds());
        let hour = millis
            .saturating_add(i64::from(offset) * 1000)
            .div_euclid(MILLIS_PER_HOUR);
        let hour = hour.clamp(HOURS.start, HOURS.end - 1);
        hour - hour.rem_euclid(hours)
    }

    /// The hour, if a field has it, and the texts of the path's fields.
    fn place_of(&self, mapping: &Mapping, row: &Row<'_>) -> Result<RowPlace, Box<FormatError>> {
        let hour = |column| {
            let millis = millis_of(row, mapping, column).map(|millis| self.first_hour(millis));
            millis.map_err(|why| row.does_not_fit(column, "time_field", "`time_field`", why))
        };
        let text = |column| {
            text_of(row, column).map_err(|why| row.does_not_fit(column, "path", "the path", why))
        };
        let texts: Result<_, _> = self.field_columns.clone().map(text).collect();
        Ok((self.time_column.map(hour).transpose()?, texts?))
    }
}

type RowPlace = (Option<i64>, Vec<String>);

impl Placer<'_> {
    /// `rendered` is what `path_template` gave.
    #[inline]
    pub fn place<'a>(
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
        rendered: &'a str,
    ) -> Result<Place<'a>, Box<FormatError>> {
        let mut hour = None;
        if self.reader.is_some() {
            let (in_field, texts) = self.read_fields(partition, record)?.unwrap_or_default();
            hour = in_field;
            if self.texts != texts {
                (self.texts, self.changes) = (texts, self.changes + 1);
            }
        }
        Ok(Place {
            slot: record.meta.slot,
            hour: hour
                .unwrap_or_else(|| self.placement.first_hour(record.meta.timestamp_ms.max(0))),
            fields: self.changes,
            rendered: (!rendered.is_empty()).then_some(rendered),
        })
    }

    /// For the latest place.
    pub fn path(&self, partition: &Partition, place: Place<'_>) -> String {
        let Placement { path, topics, .. } = self.placement;
        let date = date_text(place.hour.div_euclid(24) as i32);
        let of_date = |index| date.split('-').nth(index).unwrap_or_default().to_owned();
        let mut fields = self.texts.iter();
        path.render(|piece| match piece {
            Piece::Partition => partition.number.to_string(),
            Piece::Date => date.clone(),
            Piece::Year => of_date(0),
            Piece::Month => of_date(1),
            Piece::Day => of_date(2),
            Piece::Hour => format!("{:02}", place.hour.rem_euclid(24)),
            Piece::Rendered => place.rendered.unwrap_or_default().to_owned(),
            Piece::Field(_) => file_name(fields.next().map_or("", String::as_str)),
            _ => file_name(&topics.fill(piece, &partition.topic)),
        })
    }

    /// `None` for a record without rows.
    fn read_fields(
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
    ) -> Result<Option<RowPlace>, Box<FormatError>> {
        let placement = self.placement;
        let Some((reader, mapping)) = self.reader.as_mut().zip(placement.mapping.as_ref()) else {
            return Ok(None);
        };
        let mut first = None;
        reader.read(partition, record, |row| {
            let place = placement.place_of(mapping, row)?;
            if first.as_ref().is_some_and(|first| *first != place) {
                let column = placement
                    .time_column
                    .unwrap_or(placement.field_columns.start);
                let why = "the lines of one record must all have one path";
                return Err(row.does_not_fit(column, "path", "the path", why.into()));
            }
            first = Some(place);
            Ok(())
        })?;
        Ok(first)
    }
}

fn text_of(row: &Row<'_>, column: usize) -> Result<String, ValueError> {
    let value = row.get(column).filter(|value| *value != Value::Null);
    let value = value.ok_or(ValueError::Missing("the path needs its value"))?;
    let text = value
        .to_text()
        .filter(|_| !value.is_list() && !value.is_object());
    let text = text.ok_or("a list or an object cannot be a folder's name")?;
    match file_name(&text).len() {
        ..=MAX_FIELD_BYTES => Ok(text.into_owned()),
        _ => Err("as a folder's name it passes the limit of 200 bytes".into()),
    }
}

fn millis_of(row: &Row<'_>, mapping: &Mapping, column: usize) -> Result<i64, ValueError> {
    let value = match row.get(column) {
        None | Some(Value::Null) => return Err(ValueError::Missing("the path needs a time")),
        // Rounding could carry it into the next hour.
        Some(Value::Timestamp(micros, _)) => Value::Timestamp(micros, 0),
        Some(value) => value,
    };
    let reading = match (mapping.reading(column), value) {
        // The unit is for numbers, and ISO 8601 needs none.
        (Reading::Epoch(_), Value::Text(text)) if Decimal::parse(text).is_none() => &Reading::Plain,
        (reading, _) => reading,
    };
    let millis = match Kind::Timestamp(6).convert(value, reading, &mut String::new())? {
        Cell::Timestamp(micros) => Some(micros.div_euclid(1000)),
        _ => None,
    };
    millis
        .filter(|millis| HOURS.contains(&millis.div_euclid(MILLIS_PER_HOUR)))
        .ok_or("it lies outside the years 1 to 9999".into())
}
