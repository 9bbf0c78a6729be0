//! A crash of PostgreSQL empties UNLOGGED tables and keeps the positions. To notice that, a
//! pipeline with such a target keeps one row in an UNLOGGED table of its own, which the same crash
//! empties.

use offtake_core::{FatalError, Positions};
use offtake_engine::{ConnectorError, Outcome};

use crate::database::{Database, Durability};
use crate::name::Name;
use crate::positions::PositionTable;

pub struct CrashMarker {
    marker: Name,
    target: Name,
}

impl CrashMarker {
    /// `None` unless one of `tables` is unlogged. It changes nothing, within the caller's
    /// transaction.
    pub fn of<'n, D: Database>(
        database: &mut D,
        position_table: &PositionTable,
        tables: impl Iterator<Item = &'n Name>,
    ) -> Outcome<Option<Self>> {
        for table in tables {
            if database.durability(table)? == Durability::Unlogged {
                // A pipeline's name may be too long for a table's.
                let table_name = format!(
                    "offtake_unlogged_{:08x}",
                    crc32c::crc32c(position_table.key().as_bytes())
                );
                let marker = Name {
                    schema: position_table.positions.schema.clone(),
                    table: table_name,
                };
                return Ok(Some(Self {
                    marker,
                    target: table.clone(),
                }));
            }
        }
        Ok(None)
    }

    /// Fails if rows that were delivered are lost. Without a marker, only an empty target shows
    /// that.
    pub fn check_at_start<D: Database>(
        &self,
        database: &mut D,
        position_table: &PositionTable,
        positions: &Positions,
    ) -> Outcome {
        let saved = position_table.positions_now(database)?;
        if !positions
            .values()
            .chain(saved.values())
            .any(|position| position.delivered)
        {
            return Ok(());
        }
        let verifier = if database.signature(&self.marker)?.is_empty() {
            &self.target
        } else {
            &self.marker
        };
        if database.is_known_to_be_empty(verifier)? {
            Err(self.lost())
        } else {
            Ok(())
        }
    }

    /// Returns false if this user may not create the marker.
    pub fn set<D: Database>(&self, database: &mut D) -> Outcome<bool> {
        let is_out_of_reach = database.transact(|database| {
            Ok(database.signature(&self.marker)?.is_empty()
                && !database.may_create(&self.marker)?)
        })?;
        if is_out_of_reach {
            return Ok(false);
        }
        let (marker, placement) = (self.marker.sql(), database.ddl().placement("", ""));
        let setting =
            format!("INSERT INTO {marker} SELECT now() WHERE NOT EXISTS (SELECT 1 FROM {marker})");
        let definition =
            format!("CREATE UNLOGGED TABLE {marker} (set_at timestamptz) {placement}; {setting}");
        database.create(&self.marker, &definition)?;
        database.transact(|database| database.run(&setting))?;
        Ok(true)
    }

    pub fn check<D: Database>(&self, database: &mut D) -> Outcome {
        let is_gone = database.transact(|database| database.is_known_to_be_empty(&self.marker))?;
        if is_gone { Err(self.lost()) } else { Ok(()) }
    }

    fn lost(&self) -> ConnectorError {
        let table = self.target.clone();
        FatalError::with_commands(offtake_core::ErrorKind::DataMissing, move |commands| {
            format!(
                "table {table} is UNLOGGED, and a crash or a failover has emptied it while the \
                 positions stayed. Load it again after {}, or go on without its rows after {}. \
                 `ALTER TABLE {} SET LOGGED` keeps this from recurring",
                commands.reset_to("earliest"),
                commands.reset_to("saved"),
                table.sql()
            )
        })
        .into()
    }
}
