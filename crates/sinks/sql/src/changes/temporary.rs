//! A temporary table of staged rows.

use super::own_columns::ORDER;
use super::statements::{Count, Step};
use crate::name::Name;

/// A target may have all the columns that the database allows, which leaves no room for Offtake's
/// own. So a wide one has its columns in two tables, whose rows share their [`ORDER`].
pub struct Temporary {
    /// The first has the key, the version and Offtake's own columns.
    pub parts: Vec<TemporaryPart>,
}

pub struct TemporaryPart {
    pub name: Name,
    /// In quotes.
    pub columns: Vec<String>,
}

impl Temporary {
    /// The table that rows are deleted from.
    pub fn name(&self) -> String {
        self.parts[0].name.sql()
    }

    /// What follows FROM. It needs an alias.
    pub fn rows(&self) -> String {
        match &self.parts[..] {
            [first, second] => format!(
                "(SELECT * FROM {} JOIN {} USING ({ORDER}))",
                first.name.sql(),
                second.name.sql()
            ),
            _ => self.name(),
        }
    }

    pub fn clear(&self) -> impl Iterator<Item = Step> {
        let names = self.parts.iter().map(|part| part.name.sql());
        names.map(|name| Step::run(format!("DELETE FROM {name}")))
    }

    /// `values` are quoted columns, each with its expression. `from` follows FROM.
    pub fn insert(&self, values: &[(String, String)], from: &str, count: Count) -> Vec<Step> {
        let counts = [count, Count::Nothing];
        let insert = |(part, count): (&TemporaryPart, Count)| {
            let own: std::collections::HashSet<_> = part.columns.iter().collect();
            let values = values.iter().filter(|(column, _)| own.contains(column));
            let (columns, values): (Vec<_>, Vec<_>) = values.cloned().unzip();
            let sql = format!(
                "INSERT INTO {} ({}) SELECT {} FROM {from}",
                part.name.sql(),
                columns.join(", "),
                values.join(", ")
            );
            Step::Run(count, sql)
        };
        self.parts.iter().zip(counts).map(insert).collect()
    }
}
