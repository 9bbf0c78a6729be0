//! Creates a missing table from the first records, and adds the columns that `evolve` asks for.

use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::Outcome;
use offtake_formats::{Fields, InferredType, Sample};

use crate::changes::find_column;
use crate::database::{Database, TableDdl};
use crate::name::{Name, quoted};
use crate::settings::{Mode, TargetSettings};
use crate::table::Table;

fn column<D: Database>(name: &str, guess: InferredType) -> String {
    format!("{} {}", quoted(name), (D::DIALECT.column_type)(guess))
        .trim_end()
        .to_owned()
}

/// What goes between the brackets of CREATE TABLE, an item for each line.
pub fn definition<D: Database>(
    name: &Name,
    columns: &[(String, InferredType)],
    key: &[String],
) -> Result<Vec<String>, FatalError> {
    let mut lines: Vec<_> = columns
        .iter()
        .map(|(name, guess)| column::<D>(name, *guess))
        .collect();
    if !key.is_empty() {
        lines.push(format!(
            "PRIMARY KEY ({})",
            key_list::<D>(name, columns, key)?
        ));
    }
    Ok(lines)
}

fn key_list<D: Database>(
    name: &Name,
    columns: &[(String, InferredType)],
    key: &[String],
) -> Result<String, FatalError> {
    let key_column = |wanted: &String| {
        let found = find_column(
            columns.iter().map(|(name, _)| name.as_str()),
            wanted,
            D::DIALECT.naming,
        );
        found.map(|index| quoted(&columns[index].0)).ok_or_else(|| {
            FatalError::usage(format!(
                "cannot create table {name}: the records have no field `{}` for `key`. Create the \
                 table first",
                printable(wanted)
            ))
        })
    };
    Ok(key
        .iter()
        .map(key_column)
        .collect::<Result<Vec<_>, _>>()?
        .join(", "))
}

/// Fails for settings that say too little of a table to create it.
pub fn check_creatable(name: &Name, settings: &TargetSettings) -> Result<(), FatalError> {
    let (changes, csv) = (&settings.changes, &settings.rows.decoding.value.csv);
    let why = if changes.mode == Mode::Update {
        "`mode: update` would leave a new one empty"
    } else if changes.mode == Mode::Upsert && changes.key.is_empty() {
        "without `sink.key` nothing says what its key is"
    } else if !changes.computed.is_empty() || !changes.inputs.is_empty() {
        "the records do not say which types its `sql` columns have"
    } else if settings.rows.format == Some(offtake_core::Format::Csv)
        && !csv.header
        && csv.fields.is_empty()
    {
        "CSV without `header` or `fields` does not name its columns"
    } else {
        return Ok(());
    };
    Err(FatalError::usage(format!(
        "table {name} does not exist, and {why}. Create it first"
    )))
}

/// `verb` is `CREATE TABLE`, or the like.
pub fn statement<D: Database>(
    ddl: &dyn TableDdl,
    verb: &str,
    name: &Name,
    sample: &Sample,
    settings: &TargetSettings,
) -> Result<String, FatalError> {
    let columns = sample
        .columns()
        .map_err(|why| FatalError::usage(format!("cannot create table {name}: {why}")))?;
    let lines = definition::<D>(name, &columns, &settings.changes.key)?.join(", ");
    let placement = ddl.placement("", &key_list::<D>(name, &columns, &settings.changes.key)?);
    Ok(format!("{verb} {} ({lines}) {placement}", name.sql())
        .trim_end()
        .to_owned())
}

pub fn create<D: Database>(
    database: &mut D,
    name: &Name,
    sample: &Sample,
    settings: &TargetSettings,
) -> Outcome {
    if !database
        .transact(|database| database.signature(name))?
        .is_empty()
    {
        return Ok(());
    }
    let statement = statement::<D>(database.ddl(), "CREATE TABLE", name, sample, settings)?;
    if database.create(name, &statement)? {
        tracing::info!("created a table: {}", printable(&statement));
    }
    Ok(())
}

/// Adds a nullable column for each field, as far as `max_columns`. Does nothing if the table has
/// changed meanwhile.
pub fn evolve<D: Database>(
    database: &mut D,
    table: &Table,
    fields: &Fields,
    max_columns: usize,
) -> Outcome {
    let naming = D::DIALECT.naming;
    let added = database.transact(|database| {
        database.run(&database.turn(&format!("evolve {}", table.name.table)))?;
        let (mut names, mut added) = (table.names.clone(), Vec::new());
        if database.signature(&table.name)? != table.signature {
            return Ok(added);
        }
        for (field, guess) in fields.iter() {
            let name = naming.column_for(field);
            if names.len() < max_columns
                && find_column(names.iter().map(String::as_str), name, naming).is_none()
            {
                names.push(name.to_owned());
                added.push(column::<D>(name, guess));
                let statement = format!(
                    "ALTER TABLE {} ADD COLUMN {}",
                    table.name.sql(),
                    column::<D>(name, guess)
                );
                database.run_users_sql(&format!("`evolve` of table {}", table.name), &statement)?;
            }
        }
        Ok(added)
    })?;
    if !added.is_empty() {
        tracing::info!(
            "added to table {}: {}",
            table.name,
            printable(&added.join(", "))
        );
    }
    if !added.is_empty() && table.names.len() + added.len() >= max_columns {
        tracing::warn!(
            "table {} has the {max_columns} columns that `evolve` allows; `on_unknown_field` \
             covers further fields",
            table.name
        );
    }
    Ok(())
}
