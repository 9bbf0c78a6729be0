//! `check --connect` for a table sink.

use offtake_core::text::printable;
use offtake_core::{FatalError, Partition, Position, Positions};
use offtake_engine::Outcome;

use crate::database::{Database, Durability};
use crate::routing::{self, Route};
use crate::sink::TableSink;
use crate::unlogged::CrashMarker;

impl<D: Database> TableSink<D> {
    /// Warns of tables whose rows can be lost apart from their positions, and fails if that has
    /// happened.
    pub fn inspect_durability(
        &mut self,
        saved: &Positions,
        partitions: &[Partition],
    ) -> Outcome<Vec<String>> {
        let (targets, topics) = (self.settings.targets.clone(), self.topics.clone());
        self.look(|position_table, database| {
            let tables = routing::existing(database, &targets, &topics, partitions.iter())?;
            if let Some(marker) = CrashMarker::of(database, position_table, tables.iter())? {
                marker.check_at_start(database, position_table, saved)?;
            }
            let mut warnings = Vec::new();
            for name in tables {
                warnings.extend(match database.durability(&name)? {
                    Durability::Logged => None,
                    Durability::Unlogged => Some(format!(
                        "table {name} is UNLOGGED, so a crash or a failover empties it. The run \
                         then stops with exit code 3"
                    )),
                    Durability::Foreign => Some(format!(
                        "table {name} is a foreign table or has one as a partition. Its rows are \
                         not committed together with the positions, so a crash can lose or double \
                         them"
                    )),
                });
            }
            Ok(warnings)
        })
    }

    /// Says what a run would find for these partitions, and changes nothing.
    pub fn inspect(&mut self, saved: &Positions, partitions: &[Partition]) -> Outcome<Vec<String>> {
        if !self.database.exists() {
            return Ok(vec![
                "the database does not exist yet, and will be created".into(),
            ]);
        }
        let positions = partitions
            .iter()
            .map(|partition| {
                (
                    partition.clone(),
                    saved.get(partition).cloned().unwrap_or(Position::at(0)),
                )
            })
            .collect();
        self.database.transact(|database| {
            let (targets, topics) = (&self.settings.targets, &self.topics);
            if !self.settings.hooks.before.is_empty() {
                routing::check_not_lost(database, targets, topics, &positions)?;
                if let Some(name) =
                    routing::first_missing(database, targets, topics, partitions.iter())?
                {
                    return Ok(vec![format!(
                        "table {name} does not exist yet; `before` may create it, so no columns \
                         are checked"
                    )]);
                }
            }
            let routes = routing::find(database, targets, topics, &positions, false)?.routes;
            let note = |Route {
                            name,
                            bound,
                            target,
                            ..
                        }| match bound {
                None => Ok(format!(
                    "table {name} does not exist yet, and will be created from the first records"
                )),
                Some(_) if !database.may_insert(&name)? => Err(FatalError::failed(format!(
                    "this user may not write to table {name}. Run `GRANT INSERT ON {} TO ...`",
                    name.sql()
                ))
                .into()),
                Some(bound) => {
                    if let Some(staging) = &bound.staging {
                        staging.probe(database)?;
                    }
                    let how = if bound.shortcut.is_some() {
                        "by picking and casting"
                    } else {
                        "from SQL"
                    };
                    let fields = bound.fields().iter().enumerate();
                    let feeds = fields.map(|(index, column)| {
                        format!("{} from {}", column.described, bound.mapping.source(index))
                    });
                    let computed = self.settings.targets[target].changes.computed.iter();
                    let feeds = feeds
                        .chain(computed.map(|(column, _)| format!("{} {how}", printable(column))));
                    Ok(format!(
                        "table {name}: {}",
                        feeds.collect::<Vec<_>>().join(", ")
                    ))
                }
            };
            routes.into_iter().map(note).collect()
        })
    }
}
