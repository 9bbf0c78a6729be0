//! A field in a table's name: the tables that records choose, and the limit on their number.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use offtake_core::{CauseCode, Piece, RecordError, Step, Template, TopicSelection};
use offtake_engine::Outcome;
use offtake_formats::{Naming, NamingFields};

use super::{BoundTable, Route, resolve, why_bad};
use crate::creation;
use crate::database::Database;
use crate::name::Name;
use crate::settings::TargetSettings;

/// A target with a field in its name.
pub struct FieldTarget {
    pub target: usize,
    pub fields: NamingFields,
    /// By the name that records give. `None` is for one that something else has.
    routes: HashMap<Name, Option<usize>>,
    /// All that have such a name, whoever has made them.
    pub existing: HashSet<Name>,
    /// How many more may be created.
    pub room: usize,
}

/// Where a row goes.
pub enum Choice {
    Route(usize),
    /// To a table that has to be looked up first.
    New(Name),
}

pub fn field_paths(settings: &TargetSettings) -> Vec<Vec<Step>> {
    let fields = settings.name.fields();
    fields.filter_map(offtake_config::parse_path).collect()
}

/// Within the caller's transaction. Each is named as a record would name it.
pub fn existing_tables<D: Database>(
    database: &mut D,
    settings: &TargetSettings,
) -> Outcome<HashSet<Name>> {
    let like = |template: &Template| {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => text
                .replace('\\', "\\\\")
                .replace('%', "\\%")
                .replace('_', "\\_"),
            _ => "_%".to_owned(),
        };
        template.0.iter().map(piece).collect::<String>()
    };
    let name = &settings.name;
    let found = database.tables_like(
        name.schema.as_ref().map(like).as_deref(),
        &like(&name.table),
    )?;
    let fixed_schema = name.schema.as_ref().filter(|schema| schema.is_fixed());
    let as_named = |found: Name| Name {
        schema: fixed_schema.map(Template::to_string).or(found.schema),
        table: found.table,
    };
    let naming = D::DIALECT.naming;
    let names = found
        .into_iter()
        .map(as_named)
        .filter(|name| why_unfit(name, naming).is_none());
    Ok(names.map(|name| identity(name, naming)).collect())
}

/// One for all the spellings that mean the same table.
fn identity(mut name: Name, naming: Naming) -> Name {
    if naming.ignores_case {
        name.table.make_ascii_lowercase();
    }
    name
}

fn why_unfit(name: &Name, naming: Naming) -> Option<String> {
    let is_reserved = |part: &String| {
        let part = part.to_ascii_lowercase();
        part == "information_schema"
            || ["pg_", "sqlite_", "offtake_unlogged_"]
                .iter()
                .any(|start| part.starts_with(start))
    };
    let mut parts = name.schema.iter().chain([&name.table]);
    why_bad(name, naming).or_else(|| parts.any(is_reserved).then(|| "has a reserved name".into()))
}

impl FieldTarget {
    /// Within the caller's transaction. It adds a route for each table that has been chosen.
    pub fn new<D: Database>(
        database: &mut D,
        target: usize,
        settings: &TargetSettings,
        known: &[Route],
        is_staged: bool,
        routes: &mut Vec<Route>,
    ) -> Outcome<Self> {
        let mut found = Vec::new();
        for chosen in &settings.chosen {
            let is_known = |route: &&Route| route.target == target && route.name == *chosen;
            let known = known
                .iter()
                .find(is_known)
                .and_then(|route| route.bound.clone());
            let in_catalog = match known {
                Some(_) => None,
                None => resolve(database, settings, chosen.clone())?,
            };
            found.push((chosen, known, in_catalog));
        }
        // After those, so that it has every table that they have found.
        let existing = existing_tables(database, settings)?;
        let (mut by_name, mut missing) = (HashMap::new(), 0);
        for (chosen, known, in_catalog) in found {
            let identity = identity(chosen.clone(), D::DIALECT.naming);
            let mut route = Route {
                name: chosen.clone(),
                target,
                was_known: known.is_some(),
                bound: known,
                bad_name: None,
            };
            // It may be an index, a sequence, a type or a partition.
            if route.bound.is_none()
                && !existing.contains(&identity)
                && (in_catalog.is_some() || database.is_name_taken(chosen)?)
            {
                by_name.insert(identity, None);
                continue;
            }
            if let Some((name, signature)) = in_catalog {
                let table = database.table(&name, signature)?;
                route.bound = Some(BoundTable::new(database, table, settings, is_staged)?.into());
                route.name = name;
            }
            missing += usize::from(route.bound.is_none());
            by_name.insert(identity, Some(routes.len()));
            routes.push(route);
        }
        let room = match creation::why_not_creatable(settings) {
            Some(_) => 0,
            None => settings.max_tables.saturating_sub(existing.len() + missing),
        };
        let replaces_rows = settings.changes.explodes;
        Ok(Self {
            target,
            fields: NamingFields::new(&settings.rows, field_paths(settings), replaces_rows),
            routes: by_name,
            existing,
            room,
        })
    }

    /// `texts` are those of the name's fields. `dead_letters` is a table that no row may go to.
    pub fn choose(
        &self,
        settings: &TargetSettings,
        naming: Naming,
        dead_letters: Option<&Name>,
        topics: &TopicSelection,
        topic: &str,
        texts: &[Cow<'_, str>],
    ) -> Result<Choice, RecordError> {
        let mut texts = texts.iter();
        let mut render = |template: &Template| {
            template.render(|piece| match piece {
                Piece::Field(_) => texts.next().map_or(String::new(), |text| text.to_string()),
                _ => settings.spelling.of_topic(&topics.fill(piece, topic)),
            })
        };
        let name = Name {
            schema: settings.name.schema.as_ref().map(&mut render),
            table: render(&settings.name.table),
        };
        let identity = identity(name.clone(), naming);
        let is_for_letters = |letters: &Name| letters.table.eq_ignore_ascii_case(&name.table);
        let why = match self.routes.get(&identity) {
            Some(Some(route)) => return Ok(Choice::Route(*route)),
            Some(None) => "is the name of something that is no table of its own".to_owned(),
            None if let Some(why) = why_unfit(&name, naming) => why,
            None if dead_letters.is_some_and(is_for_letters) => {
                "is one of Offtake's own".to_owned()
            }
            None if self.room > 0 || self.existing.contains(&identity) => {
                return Ok(Choice::New(name));
            }
            None => match creation::why_not_creatable(settings) {
                Some(why) => format!("does not exist, and {why}. Create it first"),
                None => format!(
                    "would be one more than the {} of `max_tables`. Raise that, or create the table",
                    settings.max_tables
                ),
            },
        };
        let shown = offtake_core::text::excerpt(name.to_string().as_bytes());
        Err(RecordError::with_summary(
            CauseCode::TemplateFailed,
            format!("the record would go to table {shown}, which {why}"),
            format!("the record would go to a table which {why}"),
        ))
    }

    /// Has `settings` remember as many of `names` as there is room for.
    pub fn admit<'n>(
        &self,
        settings: &mut TargetSettings,
        names: impl Iterator<Item = &'n Name>,
        naming: Naming,
    ) {
        let (mut room, mut seen) = (self.room, HashSet::new());
        for name in names {
            let identity = identity(name.clone(), naming);
            let exists = self.existing.contains(&identity);
            if (exists || room > 0) && seen.insert(identity) && !settings.chosen.contains(name) {
                room -= usize::from(!exists);
                settings.chosen.push(name.clone());
            }
        }
    }
}
