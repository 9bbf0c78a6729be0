//! Which table each topic goes to, and whether that table is there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use offtake_core::{
    FatalError, OnRounding, Partition, Positions, TableName, Template, TopicSelection,
};
use offtake_engine::Outcome;
use offtake_formats::{ColumnSet, Kind, Mapping, Naming};

use crate::column::{Column, Policy};
use crate::creation;
use crate::database::{Database, WriteError};
use crate::name::Name;
use crate::settings::{TargetSettings, targets_of};
use crate::shortcut::Shortcut;
use crate::staging::Staging;
use crate::table::{Mark, RowRef, Table};

pub struct Route {
    pub name: Name,
    /// Its index among the sink's targets.
    pub target: usize,
    /// `None` until the first records show what to create.
    pub bound: Option<Arc<BoundTable>>,
    /// Whether `bound` is taken over from an earlier session.
    pub was_known: bool,
    /// Why no table can have this name. It counts only once a record has a row, since Debezium's
    /// own topics have none.
    pub bad_name: Option<FatalError>,
}

/// A table that is there, and how records reach it.
pub struct BoundTable {
    pub table: Table,
    /// To the columns of [`Self::fields`].
    pub mapping: Mapping,
    /// `None` if rows go straight into the table.
    pub staging: Option<Staging>,
    /// A way past staging, for most rows.
    pub shortcut: Option<Shortcut>,
}

pub struct Routes {
    pub routes: Vec<Route>,
    /// The indexes of each slot's routes.
    pub by_slot: Vec<Vec<usize>>,
}

impl BoundTable {
    /// Within the caller's transaction. `is_staged` stages even the inserts that need no SQL.
    pub fn new<D: Database>(
        database: &mut D,
        mut table: Table,
        settings: &TargetSettings,
        is_staged: bool,
    ) -> Outcome<Self> {
        let needs_staging = is_staged
            || !settings.changes.is_plain_insert()
            || settings.rows.decoding.debezium.is_some();
        let mut staging = needs_staging
            .then(|| Staging::new(database, &table, settings))
            .transpose()?;
        let fields: Vec<_> = match &staging {
            Some(staging) => staging.mapped().collect(),
            None => table.columns.iter().map(|column| (column, false)).collect(),
        };
        let target = ColumnSet {
            description: format!("table {}", table.name),
            columns: fields
                .iter()
                .map(|(column, _)| column.name.as_str())
                .collect(),
            naming: D::DIALECT.naming,
        };
        let mut mapping = Mapping::new(&settings.rows, target).map_err(FatalError::usage)?;
        mapping.give_advice();
        if !mapping.feeds_any_column() && settings.max_columns.is_none() {
            return Err(FatalError::usage(format!(
                "nothing of a record would reach table {}. Map a column, as in `columns: \
                 {{payload: $value}}`",
                table.name
            ))
            .into());
        }
        for (index, (column, is_in_key)) in fields.into_iter().enumerate() {
            if column.kind == Kind::Json && !column.is_array() {
                mapping.expect_json(index);
            }
            if is_in_key {
                mapping.key_by(index, &column.name);
            }
        }
        if settings
            .max_columns
            .is_some_and(|max_columns| table.names.len() < max_columns)
        {
            mapping.evolve(table.names.clone());
        }
        // In another encoding, the database may refuse a character in a field that nothing picks.
        let may_copy = |staging: &&Staging| {
            !is_staged && staging.slots.takes_copy && database.holds_all_of_unicode()
        };
        let shortcut = staging
            .as_ref()
            .filter(may_copy)
            .and_then(|staging| Shortcut::new(&table, &staging.slots, &mapping));
        // Those that stage all only look, and change no table.
        let widens = settings.widens && !is_staged && !settings.unwidened.contains(&table.name);
        let filled = staging
            .as_mut()
            .map_or(&mut table.columns[..], Staging::columns_mut);
        for column in filled {
            column.policy = Policy {
                widens,
                rejects_rounding: settings.on_rounding == OnRounding::Reject,
            };
        }
        Ok(Self {
            table,
            mapping,
            staging,
            shortcut,
        })
    }

    /// The columns that a record fills.
    pub fn fields(&self) -> &[Column] {
        self.staging
            .as_ref()
            .map_or(&self.table.columns, |staging| {
                staging
                    .fields
                    .columns
                    .split_last()
                    .map_or(&[], |(_, fields)| fields)
            })
    }

    pub fn write(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        is_in_savepoint: bool,
    ) -> Result<(), WriteError> {
        let Some(staging) = &self.staging else {
            return database.bulk_load(&self.table, rows);
        };
        if rows.is_empty() && is_in_savepoint {
            return staging.apply(database, rows, is_in_savepoint);
        }
        let is_same_way = |one: &RowRef<'_>, next: &RowRef<'_>| {
            one.is_by_shortcut() == next.is_by_shortcut()
                && !one.is_truncate()
                && !next.is_truncate()
        };
        for run in rows.chunk_by(is_same_way) {
            match &self.shortcut {
                _ if let Some(Mark::Truncate(time)) = run[0].mark() => {
                    staging.truncate(database, time.as_deref())?
                }
                Some(shortcut) if run[0].is_by_shortcut() => {
                    // Defaults and triggers see the same time zone either way.
                    database.run(&database.staging_settings())?;
                    database.bulk_load(&shortcut.table, run)?;
                }
                _ => staging.apply(database, run, is_in_savepoint)?,
            }
        }
        Ok(())
    }
}

pub fn fixed_name(name: &TableName) -> Name {
    Name {
        schema: name.schema.as_ref().map(Template::to_string),
        table: name.table.to_string(),
    }
}

pub fn name_for(settings: &TargetSettings, topics: &TopicSelection, topic: &str) -> Name {
    let render = |template: &Template| template.render(|piece| topics.fill(piece, topic));
    Name {
        schema: settings.name.schema.as_ref().map(render),
        table: render(&settings.name.table),
    }
}

/// Why `topic` cannot go to a table of this name. That is fatal at once unless it has change events.
fn bad_name(
    settings: &TargetSettings,
    name: &Name,
    topic: &str,
    naming: Naming,
) -> Result<Option<FatalError>, FatalError> {
    let is_own = [
        "offtake_positions",
        "offtake_history",
        offtake_core::DEAD_LETTER_TABLE,
    ]
    .iter()
    .any(|own| own.eq_ignore_ascii_case(&name.table));
    let why = if is_own {
        "is one of Offtake's own".to_owned()
    } else if name
        .schema
        .iter()
        .chain([&name.table])
        .any(|part| part.is_empty() || part.len() > naming.longest)
    {
        format!(
            "has a name that is empty or longer than the database's limit of {} bytes",
            naming.longest
        )
    } else {
        return Ok(None);
    };
    let error = FatalError::usage(format!(
        "topic {topic} would go to table {name}, which {why}. Change `sink.table`, or leave the \
         topic out of `source.topics`"
    ));
    match settings.rows.decoding.debezium {
        Some(_) if name.table.is_empty() || name.schema.as_deref() == Some("") => Ok(Some(error)),
        _ => Err(error),
    }
}

/// Looks the tables up within the caller's transaction. `is_staged` stages even plain inserts.
pub fn find<D: Database>(
    database: &mut D,
    targets: &[TargetSettings],
    topics: &TopicSelection,
    positions: &Positions,
    is_staged: bool,
) -> Outcome<Routes> {
    find_beside(&[], database, targets, topics, positions, is_staged)
}

/// As [`find`], without looking up again the tables that are `known`. A commit notices if one of
/// them has changed.
pub fn find_beside<D: Database>(
    known: &[Route],
    database: &mut D,
    targets: &[TargetSettings],
    topics: &TopicSelection,
    positions: &Positions,
    is_staged: bool,
) -> Outcome<Routes> {
    let known: BTreeMap<_, _> = known
        .iter()
        .filter_map(|route| Some(((route.target, &route.name), route.bound.as_ref()?)))
        .collect();
    let mut indexes = BTreeMap::new();
    let mut routes = Routes {
        routes: Vec::new(),
        by_slot: Vec::new(),
    };
    for (partition, position) in positions {
        let mut of_slot = Vec::new();
        for (target, settings) in targets_of(targets, &partition.topic) {
            let name = name_for(settings, topics, &partition.topic);
            let bad_name = bad_name(settings, &name, &partition.topic, D::DIALECT.naming)?;
            let index = *indexes
                .entry((target, name.clone()))
                .or_insert(routes.routes.len());
            if index == routes.routes.len() {
                let mut route = Route {
                    bound: known.get(&(target, &name)).copied().cloned(),
                    was_known: known.contains_key(&(target, &name)),
                    name,
                    target,
                    bad_name,
                };
                if !route.was_known
                    && route.bad_name.is_none()
                    && let (name, Some(table)) = look_up(database, settings, route.name.clone())?
                {
                    route.name = name;
                    route.bound =
                        Some(BoundTable::new(database, table, settings, is_staged)?.into());
                }
                routes.routes.push(route);
            }
            if let Route {
                name, bound: None, ..
            } = &routes.routes[index]
            {
                if position.delivered {
                    return Err(lost(name, targets, topics, positions).into());
                }
                creation::check_creatable(name, settings)?;
            }
            of_slot.push(index);
        }
        routes.by_slot.push(of_slot);
    }
    Ok(routes)
}

fn lost(
    name: &Name,
    targets: &[TargetSettings],
    topics: &TopicSelection,
    positions: &Positions,
) -> FatalError {
    let goes_there = |topic: &&str| {
        let mut names =
            targets_of(targets, topic).map(|(_, target)| name_for(target, topics, topic));
        names.any(|each| each.table.eq_ignore_ascii_case(&name.table))
    };
    let others = if targets
        .iter()
        .filter(|target| target.only_for.is_none())
        .count()
        > 1
    {
        ". That fills the other `tables` again too, so empty them first"
    } else {
        ""
    };
    let table = name.to_string();
    FatalError::with_commands(offtake_core::ErrorKind::DataMissing, move |commands| {
        format!(
            "table {table} is gone, though the saved positions say that records were written to \
             it. Restore it, or load it anew after {}{others}",
            commands.reset_to("earliest")
        )
    })
    .for_topics(
        &positions
            .keys()
            .map(|partition| partition.topic.as_str())
            .filter(goes_there)
            .collect(),
        positions,
    )
}

/// Fails if a table that has had records is gone, before a hook can hide that by creating it.
pub fn check_not_lost<D: Database>(
    database: &mut D,
    targets: &[TargetSettings],
    topics: &TopicSelection,
    positions: &Positions,
) -> Outcome {
    let delivered = positions
        .iter()
        .filter(|(_, at)| at.delivered)
        .map(|(partition, _)| partition);
    first_missing(database, targets, topics, delivered)?.map_or(Ok(()), |name| {
        Err(lost(&name, targets, topics, positions).into())
    })
}

/// Among the tables that `partitions` go to.
pub fn first_missing<'p, D: Database>(
    database: &mut D,
    targets: &[TargetSettings],
    topics: &TopicSelection,
    partitions: impl Iterator<Item = &'p Partition>,
) -> Outcome<Option<Name>> {
    let mut missing = look_up_all(database, targets, topics, partitions)?
        .into_iter()
        .filter(|(_, exists)| !exists);
    Ok(missing.next().map(|(name, _)| name))
}

/// Those of the same tables that are there.
pub fn existing<'p, D: Database>(
    database: &mut D,
    targets: &[TargetSettings],
    topics: &TopicSelection,
    partitions: impl Iterator<Item = &'p Partition>,
) -> Outcome<Vec<Name>> {
    let found = look_up_all(database, targets, topics, partitions)?
        .into_iter()
        .filter(|(_, exists)| *exists);
    Ok(found.map(|(name, _)| name).collect())
}

/// Each with whether it exists.
fn look_up_all<'p, D: Database>(
    database: &mut D,
    targets: &[TargetSettings],
    topics: &TopicSelection,
    partitions: impl Iterator<Item = &'p Partition>,
) -> Outcome<BTreeMap<Name, bool>> {
    let sources: BTreeSet<_> = partitions.map(|partition| &partition.topic).collect();
    let mut found = BTreeMap::new();
    for topic in sources {
        for (_, settings) in targets_of(targets, topic) {
            let name = name_for(settings, topics, topic);
            if bad_name(settings, &name, topic, D::DIALECT.naming)?.is_none() {
                let (name, table) = look_up(database, settings, name)?;
                found.insert(name, table.is_some());
            }
        }
    }
    Ok(found)
}

fn look_up<D: Database>(
    database: &mut D,
    settings: &TargetSettings,
    name: Name,
) -> Outcome<(Name, Option<Table>)> {
    // SQL folds an unquoted name, so `Orders` may mean `orders`. Topics that differ in case stay
    // apart.
    let fold = |template: &Template, part: &String| {
        if template.is_fixed() {
            part.to_ascii_lowercase()
        } else {
            part.clone()
        }
    };
    let schema = settings
        .name
        .schema
        .iter()
        .zip(&name.schema)
        .map(|(template, part)| fold(template, part))
        .next();
    let folded = Name {
        schema,
        table: fold(&settings.name.table, &name.table),
    };
    for name in [Some(&name), Some(&folded).filter(|folded| **folded != name)]
        .into_iter()
        .flatten()
    {
        let signature = database.signature(name)?;
        if !signature.is_empty() {
            return Ok((name.clone(), Some(database.table(name, signature)?)));
        }
    }
    Ok((name, None))
}
