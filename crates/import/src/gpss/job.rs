//! The three versions of the file, as one set of settings.

use super::options::*;
use crate::document::Placed;
use crate::options::Table;
use crate::section::{Item, Section};

pub struct Job<'a> {
    pub top: Item<'a>,
    /// The blocks whose options are the whole job's. No two have an option of the same name.
    blocks: Vec<Section<'a>>,
    pub value: Option<Content<'a>>,
    pub key: Option<Content<'a>>,
    pub meta: Option<Content<'a>>,
    pub outputs: Vec<Output<'a>>,
}

/// How one part of a record is read.
pub struct Content<'a> {
    pub format: Placed<&'static str>,
    pub columns: Vec<Item<'a>>,
    pub options: Option<Section<'a>>,
}

pub struct Output<'a> {
    pub table: Section<'a>,
    pub mode: Placed<&'static str>,
    /// Version 3 has the clauses in a block of their own.
    pub clauses: Option<Section<'a>>,
}

const FORMATS: [(&str, &Table); 6] =
    [("json", &JSON), ("jsonl", &JSON), ("csv", &CSV), ("delimited", &DELIMITED), ("avro", &AVRO), ("binary", &BINARY)];
const MODES: [&str; 3] = ["insert", "update", "merge"];

impl<'a> Job<'a> {
    pub fn read(top: Item<'a>) -> Option<Self> {
        let words = [("1", false), ("2", false), ("v3", true), ("3", true), ("v2", false), ("v1", false)];
        let places = top.peek("sources").map(Item::list).unwrap_or_default().into_iter().chain([top]);
        let mut others = places.flat_map(|place| ["FILE", "S3", "RABBITMQ"].map(|name| place.peek(name))).flatten();
        if let Some(source) = others.next() {
            return source.fault(format!("this job reads {}, not Kafka", source.shown_name()), ONLY_KAFKA);
        }
        let is_third = match top.peek("VERSION") {
            Some(version) => version.one_of(&words)?.0,
            None => top.peek("targets").is_some(),
        };
        if is_third { Self::third(top) } else { Self::second(top) }
    }

    /// The first version differs only in having the value's options directly under INPUT.
    fn second(item: Item<'a>) -> Option<Self> {
        let top = item.section(&TOP)?;
        let kafka = top.require("KAFKA")?.section(&KAFKA)?;
        let input = kafka.require("INPUT").and_then(|input| input.section(&INPUT));
        let outputs = kafka.get("OUTPUTS").or_else(|| kafka.require("OUTPUT")).map(Item::list);
        let outputs = outputs?.into_iter().map(|output| {
            let table = output.section(&OUTPUT)?;
            let mode = table.get("MODE").map_or(Some(Placed(MODES[0], output.at)), |mode| mode.word(&MODES))?;
            Some(Output { table, mode, clauses: None })
        });
        let (outputs, input) = (outputs.collect::<Vec<_>>(), input?);
        let part = |name| input.section(name, &CONTENT).and_then(|section| Content::second(&section));
        let is_first = input.get("VALUE").is_none() && input.get("KEY").is_none();
        if let Some(stray) = input.get("FORMAT").or(input.get("COLUMNS")).filter(|_| !is_first) {
            return stray
                .fault(format!("{} cannot stand beside KEY or VALUE", stray.shown_name()), "move it under VALUE");
        }
        let (value, key, meta) =
            (if is_first { Some(Content::second(&input)?) } else { part("VALUE") }, part("KEY"), part("META"));
        let inner = [("METADATA", &METADATA), ("COMMIT", &COMMIT), ("TASK", &TASK)];
        let mut blocks: Vec<_> = inner.into_iter().filter_map(|(name, table)| kafka.section(name, table)).collect();
        blocks.extend([input.require("SOURCE")?.section(&SOURCE)?, input, kafka]);
        blocks.extend(top.section("SCHEDULE", &SCHEDULE));
        blocks.push(top);
        Some(Self { top: item, blocks, value, key, meta, outputs: outputs.into_iter().collect::<Option<_>>()? })
    }

    fn third(item: Item<'a>) -> Option<Self> {
        let top = item.section(&TOP_3)?;
        let only = |list: &str, kinds: &'static Table, kind: &str, table: &'static Table| match top
            .require(list)?
            .list()[..]
        {
            [entry] => entry.section(kinds)?.require(kind)?.section(table),
            _ => top.get(list)?.fault(format!("`{list}` needs exactly one entry"), "write a file for each job"),
        };
        let (database, kafka) =
            (only("targets", &TARGET_3, "gpdb", &DATABASE_3), only("sources", &SOURCE_3, "kafka", &KAFKA_3));
        let (database, kafka) = (database?, kafka?);
        let tables = database.require("tables")?;
        let outputs: Vec<_> = tables.list().into_iter().map(Output::third).collect();
        if outputs.is_empty() {
            return tables.fault("`tables` is empty", "list at least one");
        }
        let [value, key, meta] =
            ["value_content", "key_content", "meta"].map(|name| kafka.get(name).and_then(Content::third));
        if kafka.get("key_content").is_none() {
            kafka.require("value_content")?;
        }
        let task = kafka.section("task", &TASK_3);
        let batch = task.as_ref().and_then(|task| task.section("batch_size", &BATCH_3));
        let schedule = top.section("option", &OPTION_3).and_then(|option| option.section("schedule", &SCHEDULE));
        let blocks = [Some(database), Some(kafka), task, batch, schedule].into_iter().flatten().collect();
        Some(Self { top: item, blocks, value, key, meta, outputs: outputs.into_iter().collect::<Option<_>>()? })
    }

    /// `names` are an option's in the versions.
    pub fn get(&self, names: &[&str]) -> Option<Item<'a>> {
        self.blocks.iter().find_map(|block| names.iter().find_map(|name| block.get(name)))
    }

    /// `None` for empty text too.
    pub fn text(&self, names: &[&str]) -> Option<Placed<String>> {
        self.blocks.iter().find_map(|block| names.iter().find_map(|name| block.text(name)))
    }

    pub fn number(&self, names: &[&str]) -> Option<Placed<u64>> {
        self.get(names)?.number()
    }

    pub fn require(&self, names: &[&str]) -> Option<Item<'a>> {
        self.blocks.iter().find(|block| block.takes(names[0]))?.require(names[0])
    }
}

fn format_named(name: &str, item: Item<'_>) -> Option<(Placed<&'static str>, &'static Table)> {
    match FORMATS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())) {
        Some(&(known, table)) => Some((Placed(known, item.at), table)),
        None if name.eq_ignore_ascii_case("custom") => item.fault("the format `custom` is not supported", CUSTOM),
        None => item.fault("this is none of the formats", "they are json, jsonl, csv, delimited, avro and binary"),
    }
}

impl<'a> Content<'a> {
    fn second(section: &Section<'a>) -> Option<Self> {
        let item = section.require("FORMAT")?;
        let (format, table) = format_named(&item.text()?.0, item)?;
        for (other, _) in FORMATS.iter().filter(|(other, _)| *other != format.0) {
            section.get(&format!("{other}_OPTION")).iter().for_each(|unused| unused.idle("it is for another FORMAT"));
        }
        let options = section.section(&format!("{}_OPTION", format.0), table);
        Some(Self { format, columns: section.get("COLUMNS").map(Item::list).unwrap_or_default(), options })
    }

    fn third(item: Item<'a>) -> Option<Self> {
        let [only] = item.entries()?[..] else {
            return item.misfit("exactly one format", "`json: {column: {name: j, type: json}}`");
        };
        let (mut format, table) = format_named(only.name, only)?;
        let options = only.section(table)?;
        if options.flag("is_jsonl") == Some(true) {
            format.0 = "jsonl";
        }
        let columns = ["columns", "column", "source_column_name"].iter().find_map(|name| options.get(name));
        Some(Self { format, columns: columns.map(Item::list).unwrap_or_default(), options: Some(options) })
    }
}

impl<'a> Output<'a> {
    fn third(item: Item<'a>) -> Option<Self> {
        let table = item.section(&TABLE_3)?;
        let (mode, clauses) = match table.get("mode") {
            None => (Placed(MODES[0], item.at), None),
            Some(mode) if !mode.is_map() => (mode.word(&MODES)?, None),
            Some(mode) => {
                let named = |entry: &Item<'a>| MODES.into_iter().find(|known| known.eq_ignore_ascii_case(entry.name));
                let entries = mode.entries()?;
                let found = entries.first().filter(|_| entries.len() == 1).and_then(|only| Some((named(only)?, *only)));
                let (name, only) = found.or_else(|| mode.misfit("one of insert, update and merge", "`insert: {}`"))?;
                (Placed(name, only.at), Some(only.section(&CLAUSES)?))
            }
        };
        Some(Self { table, mode, clauses })
    }
}
