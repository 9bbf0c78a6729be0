//! The keys of the sink that suits some sampled topics.

use offtake_core::{ColumnRule, EpochUnit, FatalError, Reading, Template, TopicSelection};
use offtake_sql_sink::{Database, Name, definition, doubts};

use super::commonest;
use super::sampling::Sampled;
use super::yaml::{indented, quoted, sql};

pub fn table_name(table: &str, topics: &TopicSelection, topic: &str) -> Name {
    let render = |part: &str| match Template::parse(part) {
        Ok(template) => template.render(|piece| topics.fill(piece, topic)),
        Err(_) => part.to_owned(),
    };
    let (schema, table) = table
        .split_once('.')
        .map_or((None, table), |(schema, table)| (Some(schema), table));
    Name {
        schema: schema.map(render),
        table: render(table),
    }
}

/// A `table` key for `name` alone. The dots of a topic's name become underscores.
pub fn table_key(name: &Name) -> String {
    let parts = name.schema.iter().chain([&name.table]);
    parts
        .map(|part| part.replace('.', "_"))
        .collect::<Vec<_>>()
        .join(".")
}

/// The value of the `cdc` key, if the records are change events.
pub fn cdc(sample: &Sampled) -> Option<&'static str> {
    let debezium = sample.detected.settings.decoding.debezium.as_ref()?;
    Some(if debezium.is_flattened {
        "{kind: debezium, flattened: true}"
    } else {
        "debezium"
    })
}

pub fn unit_word(unit: EpochUnit) -> &'static str {
    match unit {
        EpochUnit::Days => "days",
        EpochUnit::Seconds => "s",
        EpochUnit::Millis => "ms",
        EpochUnit::Micros => "us",
        EpochUnit::Nanos => "ns",
    }
}

fn columns(rules: &[ColumnRule]) -> String {
    let line = |rule: &ColumnRule| {
        let unit = match rule.reading {
            Reading::Epoch(unit) => unit_word(unit),
            _ => "s",
        };
        format!(
            "  {}: {{epoch: {unit}}}\n",
            serde_json::Value::from(rule.column.as_str())
        )
    };
    if rules.is_empty() {
        return String::new();
    }
    format!(
        "# These numbers look like times.\ncolumns:\n{}",
        rules.iter().map(line).collect::<String>()
    )
}

/// The value of a hook that creates the table, after a comment if its types are in doubt.
fn creation<D: Database>(name: &Name, sample: &Sampled) -> Result<(String, String), FatalError> {
    let (columns, key) = (&sample.detected.columns, &sample.detected.key);
    let mut lines: Vec<_> = definition::<D>(name, columns, key)?
        .iter()
        .map(|line| format!("  {line},"))
        .collect();
    lines.last_mut().map(String::pop);
    lines.insert(0, format!("CREATE TABLE IF NOT EXISTS {} (", name.sql()));
    lines.push(")".into());
    let comment = doubts(name, columns.iter(), key).map(|doubts| {
        tracing::warn!("{doubts}");
        format!("# Check this: {doubts}.\n")
    });
    Ok((comment.unwrap_or_default(), sql(&lines)))
}

/// The `before` key. Among several tables, it leaves those with a schema to the run.
fn before<D: Database>(
    tables: &[(Name, &Sampled)],
    is_one_table: bool,
) -> Result<String, FatalError> {
    let heading =
        "# The types lose nothing of the values seen. Narrow them before the first run.\n";
    let is_written = |sample: &Sampled| {
        !sample.detected.columns.is_empty() && (is_one_table || !sample.detected.has_schema)
    };
    let (mut entries, mut schemas) = (String::new(), Vec::new());
    for (name, sample) in tables.iter().filter(|(_, sample)| is_written(sample)) {
        let (comment, statement) = creation::<D>(name, sample)?;
        if is_one_table {
            return Ok(format!("{heading}{comment}before: {statement}"));
        }
        if let Some(schema) = name
            .schema
            .as_ref()
            .filter(|schema| *schema != "public" && !schemas.contains(schema))
        {
            schemas.push(schema);
            let schema = Name {
                schema: None,
                table: schema.clone(),
            };
            entries += &format!(
                "- {}\n",
                quoted(&format!("CREATE SCHEMA IF NOT EXISTS {}", schema.sql()))
            );
        }
        entries += &format!("{comment}- {statement}");
    }
    if entries.is_empty() {
        return Ok(entries);
    }
    Ok(format!("{heading}before:\n{}", indented(&entries, "  ")))
}

/// `samples` are of one format, and there must be some.
pub fn keys<D: Database>(
    place: &str,
    table: &str,
    topics: &TopicSelection,
    samples: &[&Sampled],
) -> Result<String, FatalError> {
    let is_one_table = Template::parse(table).is_ok_and(|table| table.is_fixed());
    let mut text = format!("{place}table: {}", quoted(table));
    text += if table == "{topic}" {
        "   # For a part of each topic's name, put that part in brackets and write \"{1}\".\n"
    } else {
        "\n"
    };
    let has_rows = |sample: &&&Sampled| !sample.detected.columns.is_empty();
    let usual_cdc = commonest(samples.iter().filter(has_rows).map(|sample| cdc(sample)))
        .unwrap_or(cdc(samples[0]));
    text += &match usual_cdc {
        None => "# mode: upsert   # Keeps one row for each primary key.\n".into(),
        Some(cdc) => format!(
            "# The records are change events, which keep a table in step with its source.\ncdc: {cdc}\n"
        ),
    };
    if samples.iter().any(|sample| sample.detected.has_schema) {
        text +=
            "evolve: {widen: true}   # Follows the schema as it gets new fields and wider types.\n";
    } else if samples[0].format.has_fields() {
        text += "evolve: true   # Adds a column for each new field.\n";
    }
    let mut overrides = String::new();
    for sample in samples {
        let mut own = columns(&sample.detected.settings.columns);
        if is_one_table {
            text += &own;
            continue;
        }
        if cdc(sample) != usual_cdc && (has_rows(&sample) || usual_cdc.is_none()) {
            own += &format!("cdc: {}\n", cdc(sample).unwrap_or("null"));
        }
        if !own.is_empty() {
            overrides += &format!("  {}:\n{}", quoted(&sample.topic), indented(&own, "    "));
        }
    }
    if !overrides.is_empty() {
        text += &format!("overrides:\n{overrides}");
    }
    let named = |sample: &&'_ Sampled| table_name(table, topics, &sample.topic);
    let tables: Vec<_> = samples
        .iter()
        .map(named)
        .zip(samples.iter().copied())
        .collect();
    Ok(text + &before::<D>(&tables, is_one_table)?)
}
