//! Types as a pipeline file and messages spell them, such as `list<decimal(12,2)>`.

use std::fmt;

use crate::types::MAX_PRECISION;
use crate::{Column, ColumnType};

const MAX_DEPTH: usize = 32;

const fn timestamp(has_zone: bool, has_nanos: bool) -> ColumnType {
    ColumnType::Timestamp {
        has_zone,
        has_nanos,
    }
}

/// A type's first name is the one that is shown.
static NAMES: [(&[&str], ColumnType); 15] = [
    (&["boolean", "bool"], ColumnType::Boolean),
    (&["int", "integer", "int32"], ColumnType::Int),
    (&["long", "bigint", "int64"], ColumnType::Long),
    (&["float", "real", "float32"], ColumnType::Float),
    (&["double", "float64"], ColumnType::Double),
    (&["date"], ColumnType::Date),
    (&["time"], ColumnType::Time),
    (&["timestamp"], timestamp(false, false)),
    (&["timestamptz"], timestamp(true, false)),
    (&["timestamp_ns"], timestamp(false, true)),
    (&["timestamptz_ns"], timestamp(true, true)),
    (&["string", "text", "varchar"], ColumnType::String),
    (&["json"], ColumnType::Json),
    (&["uuid"], ColumnType::Uuid),
    (&["binary", "bytes"], ColumnType::Binary),
];

impl ColumnType {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parser = Parser(text);
        parser.kind(0).filter(|_| parser.0.trim().is_empty())
    }
}

/// Holds the text that is left.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn take(&mut self, mark: char) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(mark)?;
        Some(())
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start();
        let end = text.find(|c: char| c.is_whitespace() || "<>(),:".contains(c));
        let word;
        (word, self.0) = text.split_at(end.unwrap_or(text.len()));
        (!word.is_empty()).then_some(word)
    }

    fn kind(&mut self, depth: usize) -> Option<ColumnType> {
        let word = self.word().filter(|_| depth < MAX_DEPTH)?.to_lowercase();
        if let "decimal" | "numeric" = word.as_str() {
            return self.decimal();
        }
        if self.take('<').is_none() {
            let named = NAMES.iter().find(|(names, _)| names.contains(&&*word));
            return named.map(|(_, kind)| kind.clone());
        }
        let nested = match word.as_str() {
            "list" | "array" => ColumnType::list(self.kind(depth + 1)?),
            "map" => {
                let key = self
                    .kind(depth + 1)
                    .filter(|key| key.children().is_empty())?;
                self.take(',')?;
                ColumnType::map(key, self.kind(depth + 1)?)
            }
            "struct" => ColumnType::Struct(self.fields(depth)?),
            _ => return None,
        };
        self.take('>').map(|()| nested)
    }

    fn decimal(&mut self) -> Option<ColumnType> {
        self.take('(')?;
        let precision = self.word()?.parse().ok()?;
        let scale = match self.take(',') {
            Some(()) => self.word()?.parse().ok()?,
            None => 0,
        };
        self.take(')')?;
        let is_valid = (1..=MAX_PRECISION).contains(&precision) && scale <= precision;
        is_valid.then_some(ColumnType::Decimal { precision, scale })
    }

    fn fields(&mut self, depth: usize) -> Option<Vec<Column>> {
        let mut fields: Vec<Column> = Vec::new();
        while fields.is_empty() || self.take(',').is_some() {
            let name = self.word()?;
            if fields.iter().any(|field| field.name == name) {
                return None;
            }
            self.take(':')?;
            fields.push(Column::new(name, self.kind(depth + 1)?));
        }
        Some(fields)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Fixed(bytes) => write!(f, "fixed({bytes})"),
            Self::List(element) => write!(f, "list<{}>", element.kind),
            Self::Map(entry) => write!(f, "map<{}, {}>", entry[0].kind, entry[1].kind),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|it| format!("{}: {}", it.name, it.kind));
                write!(f, "struct<{}>", fields.collect::<Vec<_>>().join(", "))
            }
            plain => {
                let named = NAMES.iter().find(|(_, kind)| kind == plain);
                f.write_str(named.map_or("", |(names, _)| names[0]))
            }
        }
    }
}
