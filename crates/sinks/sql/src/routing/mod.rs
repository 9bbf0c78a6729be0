//! Which table each topic goes to, and whether that table is there.

mod bound;
mod chosen;
mod truncates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use offtake_core::{FatalError, Partition, Positions, TableName, Template, TopicSelection};
use offtake_engine::Outcome;
use offtake_formats::Naming;

pub use self::bound::BoundTable;
pub use self::chosen::{Choice, FieldTarget, existing_tables};
pub use self::truncates::truncate_blockers;
use crate::creation;
use crate::database::Database;
use crate::name::Name;
use crate::settings::{TargetSettings, TopicDots, targets_of};
use crate::table::Answer;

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

#[derive(Default)]
pub struct Routes {
    pub routes: Vec<Route>,
    /// The indexes of the routes that every record of a slot takes.
    pub by_slot: Vec<Vec<usize>>,
    pub field_targets: Vec<FieldTarget>,
    /// Indexes into `field_targets`.
    pub field_targets_by_slot: Vec<Vec<usize>>,
}

impl Routes {
    /// Those for which no further table may be created.
    pub fn full_field_targets(&self) -> impl Iterator<Item = &FieldTarget> {
        self.field_targets.iter().filter(|target| target.room == 0)
    }
}

pub fn fixed_name(name: &TableName) -> Name {
    Name {
        schema: name.schema.as_ref().map(Template::to_string),
        table: name.table.to_string(),
    }
}

pub fn name_for(settings: &TargetSettings, topics: &TopicSelection, topic: &str) -> Name {
    let fill = |piece: &_| settings.spelling.of_topic(&topics.fill(piece, topic));
    let schema = settings.name.schema.as_ref().map(|it| it.render(fill));
    let table = settings.name.table.render(fill);
    let mut parts = table.rsplit('.').map(str::to_owned);
    match (settings.spelling.dots, parts.next(), parts.next()) {
        (TopicDots::Schema, Some(table), schema @ Some(_)) => Name { schema, table },
        _ => Name { schema, table },
    }
}

/// Why no target can have this name, as what follows "which".
fn why_bad(name: &Name, naming: Naming) -> Option<String> {
    let own = [
        "offtake_positions",
        "offtake_history",
        offtake_core::DEAD_LETTER_TABLE,
        crate::settled_letters::TABLE,
    ];
    let mut parts = name.schema.iter().chain([&name.table]);
    if own.iter().any(|own| own.eq_ignore_ascii_case(&name.table)) {
        Some("is one of Offtake's own".to_owned())
    } else if parts.any(|part| part.is_empty() || part.len() > naming.longest) {
        Some(format!(
            "has a name that is empty or longer than the database's limit of {} bytes",
            naming.longest
        ))
    } else {
        None
    }
}

/// Why `topic` cannot go to a table of this name. That is fatal at once unless it has change events.
fn bad_name(
    settings: &TargetSettings,
    name: &Name,
    topic: &str,
    naming: Naming,
) -> Result<Option<FatalError>, FatalError> {
    let Some(why) = why_bad(name, naming) else {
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
    let mut routes = Routes::default();
    for (index, settings) in targets
        .iter()
        .enumerate()
        .filter(|(_, settings)| settings.name.has_fields())
    {
        let target = FieldTarget::new(
            database,
            index,
            settings,
            known,
            is_staged,
            &mut routes.routes,
        )?;
        routes.field_targets.push(target);
    }
    let known: BTreeMap<_, _> = known
        .iter()
        .filter_map(|route| Some(((route.target, &route.name), route.bound.as_ref()?)))
        .collect();
    let mut indexes = BTreeMap::new();
    for (partition, position) in positions {
        let (mut of_slot, mut by_field) = (Vec::new(), Vec::new());
        for (target, settings) in targets_of(targets, &partition.topic) {
            if let Some(index) = routes
                .field_targets
                .iter()
                .position(|it| it.target == target)
            {
                by_field.push(index);
                continue;
            }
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
                    && let Some((name, signature)) =
                        resolve(database, settings, route.name.clone())?
                {
                    let table = database.table(&name, signature)?;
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
        routes.field_targets_by_slot.push(by_field);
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
             it. If it was renamed, put its new name into the file and go on from the same offsets \
             after {}. Otherwise restore it, or load it anew after {}{others}",
            commands.reset_to("saved"),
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
    let (mut found, mut by_field) = (BTreeMap::new(), BTreeSet::new());
    for topic in sources {
        for (target, settings) in targets_of(targets, topic) {
            let name = name_for(settings, topics, topic);
            if settings.name.has_fields() {
                by_field.insert(target);
            } else if bad_name(settings, &name, topic, D::DIALECT.naming)?.is_none() {
                match resolve(database, settings, name.clone())? {
                    Some((name, _)) => found.insert(name, true),
                    None => found.insert(name, false),
                };
            }
        }
    }
    for settings in by_field.into_iter().map(|target| &targets[target]) {
        for name in existing_tables(database, settings)? {
            found.extend(resolve(database, settings, name)?.map(|(name, _)| (name, true)));
        }
    }
    Ok(found)
}

/// The name that the database has for it, with its signature.
fn resolve<D: Database>(
    database: &mut D,
    settings: &TargetSettings,
    name: Name,
) -> Outcome<Option<(Name, Answer)>> {
    // SQL folds an unquoted name, so `Orders` may mean `orders`. Topics that differ in case stay
    // apart.
    let fold = |template: &Template, part: &String| {
        if template.is_fixed() {
            part.to_ascii_lowercase()
        } else {
            part.clone()
        }
    };
    let schema = match (&settings.name.schema, &name.schema) {
        (Some(template), Some(part)) => Some(fold(template, part)),
        (_, from_topic) => from_topic.clone(),
    };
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
            return Ok(Some((name.clone(), signature)));
        }
    }
    Ok(None)
}
