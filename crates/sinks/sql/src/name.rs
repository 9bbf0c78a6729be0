//! The names of tables, as SQL and as people read them.

use std::fmt;

use offtake_core::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub schema: Option<String>,
    pub table: String,
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Name {
    pub fn sql(&self) -> String {
        self.schema
            .iter()
            .chain([&self.table])
            .map(|part| quoted(part))
            .collect::<Vec<_>>()
            .join(".")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", printable(schema))?;
        }
        f.write_str(&printable(&self.table))
    }
}
