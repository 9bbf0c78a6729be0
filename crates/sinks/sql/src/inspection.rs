//! `check --connect` for a table sink.

use offtake_core::text::printable;
use offtake_core::{FatalError, Partition, Position, Positions};
use offtake_engine::Outcome;

use crate::database::{Database, Durability, data_error_of};
use crate::routing::{self, BoundTable};
use crate::settings::{Mode, TargetSettings};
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

    /// A warning if the tables were emptied or made anew while their positions stayed. That may be
    /// meant, so it does not stop a run.
    pub fn inspect_emptied(&mut self, saved: &Positions) -> Outcome<Option<String>> {
        let hooks = &self.settings.hooks;
        let may_move_rows = !hooks.after.is_empty() || !hooks.after_batch.is_empty();
        let delivered = || saved.iter().filter(|(_, at)| at.delivered);
        if may_move_rows || delivered().next().is_none() {
            return Ok(None);
        }
        let (targets, topics) = (self.settings.targets.clone(), self.topics.clone());
        self.look(|_, database| {
            let partitions = delivered().map(|(partition, _)| partition);
            let tables = routing::existing(database, &targets, &topics, partitions)?;
            // One of several may be empty because no record was meant for it.
            for name in &tables {
                if !database.is_blank(name)? {
                    return Ok(None);
                }
            }
            Ok(tables.first().map(|name| {
                format!(
                    "table {name} is empty, though the saved positions say that records were \
                     written to it. They are loaded again only after `offtake offsets reset FILE \
                     --to earliest`, with `--sink` if the pipeline has several"
                )
            }))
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
            let (mut targets, mut notes) = (targets.clone(), Vec::new());
            for target in targets.iter_mut().filter(|target| target.name.has_fields()) {
                target
                    .chosen
                    .extend(routing::existing_tables(database, target)?);
                target.chosen.sort();
                notes.push(format!(
                    "records choose among the tables {}, of which there are {} so far",
                    printable(&target.name.to_string()),
                    target.chosen.len()
                ));
            }
            for route in routing::find(database, &targets, topics, &positions, false)?.routes {
                notes.push(match &route.bound {
                    Some(bound) => {
                        check_writable(database, bound)?;
                        describe::<D>(bound, &targets[route.target])
                    }
                    None => format!(
                        "table {} does not exist yet, and will be created from the first records",
                        route.name
                    ),
                });
            }
            Ok(notes)
        })
    }
}

/// Within the caller's transaction, writes no rows in the way that a run would, and undoes what
/// triggers make of that.
fn check_writable(database: &mut impl Database, bound: &BoundTable) -> Outcome {
    let name = &bound.table.name;
    if let Some(remedy) = database.obstacle(name)? {
        let why = format!(
            "this user may not write to table {name}. {}",
            printable(&remedy)
        );
        return Err(FatalError::failed(why).into());
    }
    if bound.partitioning.is_some() && !database.may_create_partitions(name)? {
        return Err(FatalError::failed(format!(
            "this user may not add partitions to table {name}. That takes its owner, and CREATE on \
             its schema"
        ))
        .into());
    }
    database.run("SAVEPOINT inspection")?;
    if let Some(staging) = &bound.staging {
        staging.probe(database)?;
    }
    database.prepare_savepoints(&bound.table, bound.staging.is_some())?;
    if let Some(error) = data_error_of(bound.write(database, &[], true).map(drop))? {
        let why = format!("table {name} refuses even no rows: {}", error.message);
        return Err(FatalError::failed(why).into());
    }
    database
        .run("ROLLBACK TO inspection; RELEASE inspection")
        .map(drop)
}

/// What fills each column, and by which statement.
fn describe<D: Database>(bound: &BoundTable, settings: &TargetSettings) -> String {
    let how = if bound.shortcut.is_some() {
        "by picking and casting"
    } else {
        "from SQL"
    };
    let fields = bound.fields().iter().enumerate();
    let feeds = fields.map(|(index, column)| {
        format!("{} from {}", column.described, bound.mapping.source(index))
    });
    let computed = settings.changes.computed.iter();
    let feeds = feeds.chain(computed.map(|(column, _)| format!("{} {how}", printable(column))));
    let way = match (settings.changes.mode, &bound.table.needs_insert) {
        (Mode::Insert, Some(why)) => format!("INSERT from a temporary table, since it {why}"),
        _ if bound.staging.is_none() || bound.shortcut.is_some() => D::DIALECT.bulk_load.to_owned(),
        (Mode::Insert, None) => "INSERT from a temporary table".to_owned(),
        (Mode::Upsert, _) => "UPDATE and INSERT from a temporary table".to_owned(),
        (Mode::Update, _) => "UPDATE from a temporary table".to_owned(),
    };
    format!(
        "table {}: {}; written by {way}",
        bound.table.name,
        feeds.collect::<Vec<_>>().join(", ")
    )
}
