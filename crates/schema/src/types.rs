//! The tree of types that a schema declares, or that values suggest.

/// What values are. Each may also be null.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Type {
    /// Nothing is known, as when only nulls were seen.
    #[default]
    Unknown,
    /// Values of several types, or nested ones without a schema.
    Any,
    Bool,
    /// Signed, of this many bytes.
    Integer(u8),
    Float32,
    Float64,
    /// Without digits, each value has a scale of its own.
    Decimal(Option<Digits>),
    /// With the most characters that it has.
    Text(Option<u32>),
    /// Text that is one of these symbols.
    Enum(Vec<String>),
    Bytes,
    /// So many bits, as bytes with the least significant first. Without a length it varies.
    Bits(Option<u32>),
    Uuid,
    /// Text that holds JSON.
    Json,
    Date,
    /// A time of day. `digits` are those after the second's point.
    Time {
        digits: u8,
        has_zone: bool,
    },
    /// With a zone it is an instant, and without one it is what a calendar and a clock show.
    Timestamp {
        digits: u8,
        has_zone: bool,
    },
    /// A length of time.
    Interval,
    Array(Box<Type>),
    /// Its keys are text.
    Map(Box<Type>),
    Struct(Vec<Field>),
    /// The PostgreSQL type that the source column has, such as `inet` or `timestamp(0)`. Every
    /// other target goes by `base`. The name is never text from a record.
    Postgres {
        name: String,
        base: Box<Type>,
    },
}

/// A decimal's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digits {
    /// How many it has in all, if the schema says.
    pub precision: Option<u32>,
    /// How many of them follow the point.
    pub scale: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub kind: Type,
    /// Whether the schema gives it a default other than null.
    pub has_default: bool,
}

impl Field {
    pub fn new(name: impl Into<String>, kind: Type) -> Self {
        Self {
            name: name.into(),
            kind,
            has_default: false,
        }
    }
}

impl Type {
    pub const TEXT: Self = Self::Text(None);
    /// Any number. It is what values suggest, since a fraction may follow whole numbers.
    pub const NUMBER: Self = Self::Decimal(None);
    pub const INSTANT: Self = Self::Timestamp {
        digits: 6,
        has_zone: true,
    };

    pub fn decimal(precision: u32, scale: i32) -> Self {
        Self::Decimal(Some(Digits {
            precision: Some(precision),
            scale,
        }))
    }

    /// This type, under the name that PostgreSQL has for it.
    pub fn in_postgres(self, name: impl Into<String>) -> Self {
        Self::Postgres {
            name: name.into(),
            base: Box::new(self),
        }
    }

    /// A time or a timestamp under a name that declares its digits, such as `timetz(3)`. Any other
    /// type stays as it is.
    pub fn with_declared_digits(self) -> Self {
        let (name, digits, has_zone) = match self {
            Self::Time { digits, has_zone } => ("time", digits, has_zone),
            Self::Timestamp { digits, has_zone } => ("timestamp", digits, has_zone),
            _ => return self,
        };
        let zone = if has_zone { "tz" } else { "" };
        self.in_postgres(format!("{name}{zone}({digits})"))
    }

    /// The type without PostgreSQL's name for it.
    pub fn base(&self) -> &Self {
        match self {
            Self::Postgres { base, .. } => base.base(),
            other => other,
        }
    }

    /// Roughly how many types take as much memory as this one's own names and symbols.
    pub fn weight_of_names(&self) -> usize {
        let weight = |name: &String| name.len() / size_of::<Self>();
        match self.base() {
            Self::Enum(symbols) => symbols.len() + symbols.iter().map(weight).sum::<usize>(),
            other => other.fields().iter().map(|field| weight(&field.name)).sum(),
        }
    }

    /// None unless it is a struct.
    pub fn fields(&self) -> &[Field] {
        match self.base() {
            Self::Struct(fields) => fields,
            _ => &[],
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.name == name)
    }
}
