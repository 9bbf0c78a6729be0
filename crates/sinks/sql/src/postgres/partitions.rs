//! Reads and adds the partitions of a table that is partitioned by ranges of time.

use std::ops::Range;

use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::Cell;

use super::connection::Postgres;
use super::sql::{literal, relation};
use crate::database::{CreatePartitions, Database, WriteError};
use crate::name::Name;

impl CreatePartitions for Postgres {
    fn partition_column(&mut self, name: &Name) -> Outcome<Option<String>> {
        if self.version() < 1000 {
            return Ok(None);
        }
        let columns = self.run(&format!(
            "SELECT attname FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]
             WHERE partrelid = {} AND partstrat = 'r' AND partnatts = 1",
            relation(name)
        ))?;
        Ok(columns.concat().pop())
    }

    fn partition_ranges(&mut self, name: &Name) -> Outcome<Vec<Range<i64>>> {
        let seconds = |word: &str| {
            format!(
                "extract(epoch FROM CAST(substring(bound FROM '{word} [(]''([^'']*)''[)]') AS timestamptz))"
            )
        };
        let answer = self.run(&format!(
            "SET LOCAL timezone = 'UTC';
             SELECT {}, {} FROM (SELECT pg_get_expr(relpartbound, oid) AS bound FROM pg_class
               JOIN pg_inherits ON inhrelid = oid WHERE inhparent = {}) AS bounds WHERE bound <> 'DEFAULT'",
            seconds("FROM"),
            seconds("TO"),
            relation(name)
        ))?;
        // MINVALUE and MAXVALUE have no text.
        let micros = |seconds: &str, open: i64| {
            seconds
                .parse::<f64>()
                .map_or(open, |seconds| (seconds * 1e6).round() as i64)
        };
        let range = |row: &Vec<String>| micros(&row[0], i64::MIN)..micros(&row[1], i64::MAX);
        Ok(answer.iter().map(range).collect())
    }

    fn create_partition(
        &mut self,
        name: &Name,
        suffix: &str,
        range: &Range<i64>,
    ) -> Result<Name, WriteError> {
        let schema = self.run(&format!(
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = {}",
            relation(name)
        ))?;
        let schema = Some(schema.concat().pop().ok_or(ConnectorError::SchemaChanged)?);
        let (mut ending, mut number) = (format!("_{suffix}"), 1);
        let partition = loop {
            let room = Self::DIALECT.naming.longest - ending.len();
            let table = format!(
                "{}{ending}",
                &name.table[..name.table.floor_char_boundary(room)]
            );
            let partition = Name {
                schema: schema.clone(),
                table,
            };
            if self.signature(&partition)?.is_empty() {
                break partition;
            }
            number += 1;
            ending = format!("_{suffix}_{number}");
        };
        let [from, to] = [range.start, range.end]
            .map(|micros| literal(&Cell::Timestamp(micros).into_text().unwrap_or_default()));
        self.execute(&format!(
            "CREATE TABLE {} PARTITION OF {} FOR VALUES FROM ({from}) TO ({to})",
            partition.sql(),
            name.sql()
        ))?;
        Ok(partition)
    }

    fn may_create_partitions(&mut self, name: &Name) -> Outcome<bool> {
        let answer = self.run(&format!(
            "SELECT pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE')
             FROM pg_class WHERE oid = {}",
            relation(name)
        ))?;
        Ok(answer == [["t"]])
    }
}
