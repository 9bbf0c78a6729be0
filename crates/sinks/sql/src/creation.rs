//! Creates a missing table from the first records, and changes one as `evolve` asks.

use std::collections::BTreeMap;

use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::{Fields, NewColumn, Sample, Type};

use crate::database::{Database, TableDdl};
use crate::name::{Name, quoted};
use crate::settings::{Mode, OnDuplicate, Spelling, TargetSettings};
use crate::table::Table;

/// What a table lacks for some records.
#[derive(Default)]
pub struct SchemaChange {
    pub new_fields: Fields,
    /// By the columns' names.
    pub wider_types: BTreeMap<String, Type>,
}

impl SchemaChange {
    pub fn is_empty(&self) -> bool {
        self.new_fields.is_empty() && self.wider_types.is_empty()
    }

    pub fn widen(&mut self, column: &str, kind: &Type) {
        self.wider_types
            .entry(column.to_owned())
            .or_default()
            .widen(kind);
    }

    pub fn merge(&mut self, other: &Self) {
        self.new_fields.merge(&other.new_fields);
        for (column, kind) in &other.wider_types {
            self.widen(column, kind);
        }
    }
}

fn column<D: Database>(name: &str, kind: &Type) -> String {
    format!("{} {}", quoted(name), (D::DIALECT.column_type)(kind))
        .trim_end()
        .to_owned()
}

/// What goes between the brackets of CREATE TABLE, an item for each line.
pub fn definition<D: Database>(
    name: &Name,
    columns: &[NewColumn],
    key: &[String],
) -> Result<Vec<String>, FatalError> {
    let mut lines: Vec<_> = columns
        .iter()
        .map(|new| column::<D>(&new.name, &new.kind))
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
    columns: &[NewColumn],
    key: &[String],
) -> Result<String, FatalError> {
    let key_column = |wanted: &String| {
        let names = columns.iter().map(|column| column.name.as_str());
        let found = D::DIALECT.naming.find(names, wanted);
        found.map(|index| quoted(&columns[index].name)).ok_or_else(|| {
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

/// Says which of a table's new columns may have the wrong types, if any may.
pub fn doubts<'a>(
    table: &Name,
    columns: impl Iterator<Item = &'a NewColumn>,
    key: &[String],
) -> Option<String> {
    // A key that counts up is far likelier than one of days.
    let is_counter = |column: &NewColumn| column.kind == Type::NUMBER && key.contains(&column.name);
    let in_doubt = columns.filter(|column| column.is_in_doubt && !is_counter(column));
    let names: Vec<_> = in_doubt
        .map(|column| format!("`{}`", printable(&column.name)))
        .collect();
    (!names.is_empty()).then(|| {
        format!(
            "the events for table {table} have no schema, so the types of {} cannot be known. Debezium \
             writes decimals and bytes as base64, and dates and times as numbers, which these columns \
             keep as they come. Declare them as their source does, or have the connector send schemas",
            names.join(", ")
        )
    })
}

fn cannot_create(name: &Name, why: &str) -> FatalError {
    FatalError::usage(format!(
        "table {name} does not exist, and {why}. Create it first"
    ))
}

/// Fails for settings that say too little of a table to create it.
pub fn check_creatable(name: &Name, settings: &TargetSettings) -> Result<(), FatalError> {
    why_not_creatable(settings).map_or(Ok(()), |why| Err(cannot_create(name, why)))
}

pub fn why_not_creatable(settings: &TargetSettings) -> Option<&'static str> {
    let (changes, csv) = (&settings.changes, &settings.rows.decoding.value.csv);
    let why = if !settings.creates {
        "`create` is off"
    } else if changes.mode == Mode::Update {
        "`mode: update` would leave a new one empty"
    } else if settings.partitions.is_some() {
        "`create_partitions` does not say which column it is partitioned by"
    } else if changes.on_duplicate == OnDuplicate::Skip && changes.key.is_empty() {
        "without `sink.key` a new one would have no key for `on_duplicate`"
    } else if !changes.computed.is_empty() {
        "the records do not say which types its `sql` columns have"
    } else if !changes.inputs.is_empty() {
        "with `inputs` nothing says which fields are to be its columns"
    } else if settings.rows.format == Some(offtake_core::Format::Csv)
        && !csv.header
        && csv.fields.is_empty()
    {
        "CSV without `header` or `fields` does not name its columns"
    } else {
        return None;
    };
    Some(why)
}

fn primary_key(
    name: &Name,
    sample: &Sample,
    settings: &TargetSettings,
) -> Result<Vec<String>, FatalError> {
    if !settings.takes_key_from_records() {
        return Ok(settings.key().to_vec());
    }
    let key = sample.key();
    if key.is_empty() && (sample.has_key() || !settings.may_be_keyless()) {
        let why = "without `sink.key` nothing says what its key is, since the records have no keys \
                   with named fields";
        return Err(cannot_create(name, why));
    }
    Ok(key)
}

/// A table that is yet to be created.
pub struct NewTable {
    columns: Vec<NewColumn>,
    key: Vec<String>,
}

impl NewTable {
    pub fn new(
        name: &Name,
        sample: &Sample,
        settings: &TargetSettings,
    ) -> Result<Self, FatalError> {
        let mut columns = sample
            .columns()
            .map_err(|why| FatalError::usage(format!("cannot create table {name}: {why}")))?;
        for column in &mut columns {
            column.name = settings.spelling.of_column(&column.name);
        }
        let key = primary_key(name, sample, settings)?;
        Ok(Self { columns, key })
    }

    /// `verb` is `CREATE TABLE`, or the like.
    pub fn statement<D: Database>(
        &self,
        ddl: &dyn TableDdl,
        verb: &str,
        name: &Name,
    ) -> Result<String, FatalError> {
        let lines = definition::<D>(name, &self.columns, &self.key)?.join(", ");
        let placement = ddl.placement("", &key_list::<D>(name, &self.columns, &self.key)?);
        Ok(format!("{verb} {} ({lines}) {placement}", name.sql())
            .trim_end()
            .to_owned())
    }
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
    let table = NewTable::new(name, sample, settings)?;
    let statement = table.statement::<D>(database.ddl(), "CREATE TABLE", name)?;
    if !database.create(name, &statement)? {
        return Ok(());
    }
    let growth = match settings.max_columns {
        Some(_) => "",
        None => ". It gets no column for a later field, unless the sink has `evolve: true`",
    };
    tracing::info!("created a table: {}{growth}", printable(&statement));
    if let Some(doubts) = doubts(name, table.columns.iter(), &table.key) {
        tracing::warn!("{doubts}");
    }
    Ok(())
}

#[derive(PartialEq)]
pub enum Evolution {
    /// By this instance or by another.
    Changed,
    /// As when a view uses the column. Nothing has changed.
    WideningRefused,
}

/// Widens columns, and adds a nullable one for each field as far as `max_columns`. Does nothing if
/// the table has changed meanwhile.
pub fn evolve<D: Database>(
    database: &mut D,
    table: &Table,
    growth: &SchemaChange,
    max_columns: usize,
    spelling: Spelling,
) -> Outcome<Evolution> {
    let naming = D::DIALECT.naming;
    let (mut names, mut added) = (table.names.clone(), Vec::new());
    for field in growth.new_fields.iter() {
        let name = naming.column_for(&field.name);
        if names.len() < max_columns && !names.iter().any(|column| naming.matches(name, column)) {
            names.push(name.to_owned());
            added.push(field);
        }
    }
    let definition = |field: &&NewColumn| {
        column::<D>(
            &spelling.of_column(naming.column_for(&field.name)),
            &field.kind,
        )
    };
    let mut is_widening = false;
    let changed = database.transact(|database| {
        database.run(&database.turn(&format!("evolve {}", table.name.table)))?;
        if database.signature(&table.name)? != table.signature {
            return Ok(false);
        }
        let alter = |database: &mut D, change: &str| {
            let statement = format!("ALTER TABLE {} {change}", table.name.sql());
            database.run_users_sql(&format!("`evolve` of table {}", table.name), &statement)
        };
        if let Some(change) = widening(database, table, growth)? {
            is_widening = true;
            alter(database, &change)?;
            is_widening = false;
        }
        for field in &added {
            alter(database, &format!("ADD COLUMN {}", definition(field)))?;
        }
        Ok(true)
    });
    if let (Err(ConnectorError::Fatal(refusal)), true) = (&changed, is_widening) {
        tracing::warn!(
            "table {} keeps its types until the next start, so values that do not fit them are bad \
             records or are rounded: {}",
            table.name,
            refusal
                .message()
                .trim_end_matches(". Correct the pipeline file")
        );
        return Ok(Evolution::WideningRefused);
    }
    if !changed? {
        return Ok(Evolution::Changed);
    }
    for (name, kind) in &growth.wider_types {
        let widened = printable(&column::<D>(name, kind));
        tracing::info!("widened in table {}: {widened}", table.name);
    }
    if !added.is_empty() {
        let definitions: Vec<_> = added.iter().map(definition).collect();
        tracing::info!(
            "added to table {}: {}",
            table.name,
            printable(&definitions.join(", "))
        );
        warn_of_additions(table, &added, max_columns);
    }
    Ok(Evolution::Changed)
}

/// One change for all columns, so that the table is written anew at most once.
fn widening<D: Database>(
    database: &mut D,
    table: &Table,
    growth: &SchemaChange,
) -> Outcome<Option<String>> {
    if growth.wider_types.is_empty() {
        return Ok(None);
    }
    let declared = database.details(table)?.columns;
    let changes = table
        .columns
        .iter()
        .zip(&declared)
        .filter_map(|(column, (declared, _))| {
            let kind = (D::DIALECT.column_type)(growth.wider_types.get(&column.name)?);
            // Unless it is named again, the column loses it.
            let collation = declared.find(" COLLATE ").map_or("", |at| &declared[at..]);
            Some(format!(
                "ALTER COLUMN {} TYPE {kind}{collation}",
                quoted(&column.name)
            ))
        });
    Ok(Some(changes.collect::<Vec<_>>().join(", ")))
}

fn warn_of_additions(table: &Table, added: &[&NewColumn], max_columns: usize) {
    if let Some(doubts) = doubts(&table.name, added.iter().copied(), &[]) {
        tracing::warn!("{doubts}");
    }
    for field in added.iter().filter(|field| field.has_default) {
        tracing::warn!(
            "field `{}` has a default in its schema, which the earlier rows of table {} do not get. \
             If the source gave it to its own, set it here too",
            printable(&field.name),
            table.name
        );
    }
    if table.names.len() + added.len() >= max_columns {
        tracing::warn!(
            "table {} has the {max_columns} columns that `evolve` allows; `on_unknown_field` \
             covers further fields",
            table.name
        );
    }
}
