//! The three versions of the file, as one set of settings.

use super::options::*;
use crate::options::OptionTable;
use crate::section::{ConfigItem, ConfigSection};
use crate::span::Spanned;

pub struct LoadJob<'a> {
    pub top: ConfigItem<'a>,
    /// The blocks whose options are the whole job's. No two have an option of the same name.
    blocks: Vec<ConfigSection<'a>>,
    pub value: Option<ContentSpec<'a>>,
    pub key: Option<ContentSpec<'a>>,
    pub meta: Option<ContentSpec<'a>>,
    pub outputs: Vec<OutputSpec<'a>>,
}

/// How one part of a record is read.
pub struct ContentSpec<'a> {
    pub format: Spanned<&'static str>,
    pub columns: Vec<ConfigItem<'a>>,
    pub options: Option<ConfigSection<'a>>,
}

pub struct OutputSpec<'a> {
    pub table: ConfigSection<'a>,
    pub mode: Spanned<&'static str>,
    /// Version 3 has the clauses in a block of their own.
    pub clauses: Option<ConfigSection<'a>>,
}

const FORMATS: [(&str, &OptionTable); 6] =
    [("json", &JSON), ("jsonl", &JSON), ("csv", &CSV), ("delimited", &DELIMITED), ("avro", &AVRO), ("binary", &BINARY)];
const MODES: [&str; 3] = ["insert", "update", "merge"];

impl<'a> LoadJob<'a> {
    pub fn read(top: ConfigItem<'a>) -> Option<Self> {
        let words = [("1", false), ("2", false), ("v3", true), ("3", true), ("v2", false), ("v1", false)];
        let places = top.peek("sources").map(ConfigItem::list).unwrap_or_default().into_iter().chain([top]);
        let mut others = places.flat_map(|place| ["FILE", "S3", "RABBITMQ"].map(|name| place.peek(name))).flatten();
        if let Some(source) = others.next() {
            return source.fail(format!("this job reads {}, not Kafka", source.shown_name()), ONLY_KAFKA);
        }
        let is_v3 = match top.peek("VERSION") {
            Some(version) => version.one_of(&words)?.value,
            None => top.peek("targets").is_some(),
        };
        if is_v3 { Self::read_v3(top) } else { Self::read_v2(top) }
    }

    /// The first version differs only in having the value's options directly under INPUT.
    fn read_v2(item: ConfigItem<'a>) -> Option<Self> {
        let top = item.section(&TOP)?;
        let kafka = top.require("KAFKA")?.section(&KAFKA)?;
        let input = kafka.require("INPUT").and_then(|input| input.section(&INPUT));
        let outputs = kafka.get("OUTPUTS").or_else(|| kafka.require("OUTPUT")).map(ConfigItem::list);
        let outputs = outputs?.into_iter().map(|output| {
            let table = output.section(&OUTPUT)?;
            let mode = table.get("MODE").map_or(Some(Spanned::new(MODES[0], output.span)), |mode| mode.word(&MODES))?;
            Some(OutputSpec { table, mode, clauses: None })
        });
        let (outputs, input) = (outputs.collect::<Vec<_>>(), input?);
        let part = |name| input.section(name, &CONTENT).and_then(|section| ContentSpec::read_v2(&section));
        let is_v1 = input.get("VALUE").is_none() && input.get("KEY").is_none();
        if let Some(stray) = input.get("FORMAT").or(input.get("COLUMNS")).filter(|_| !is_v1) {
            return stray
                .fail(format!("{} cannot stand beside KEY or VALUE", stray.shown_name()), "move it under VALUE");
        }
        let (value, key, meta) =
            (if is_v1 { Some(ContentSpec::read_v2(&input)?) } else { part("VALUE") }, part("KEY"), part("META"));
        let inner = [("METADATA", &METADATA), ("COMMIT", &COMMIT), ("TASK", &TASK)];
        let mut blocks: Vec<_> = inner.into_iter().filter_map(|(name, table)| kafka.section(name, table)).collect();
        blocks.extend([input.require("SOURCE")?.section(&SOURCE)?, input, kafka]);
        blocks.extend(top.section("SCHEDULE", &SCHEDULE));
        blocks.push(top);
        Some(Self { top: item, blocks, value, key, meta, outputs: outputs.into_iter().collect::<Option<_>>()? })
    }

    fn read_v3(item: ConfigItem<'a>) -> Option<Self> {
        let top = item.section(&TOP_3)?;
        let only = |list: &str, kinds: &'static OptionTable, kind: &str, table: &'static OptionTable| match top
            .require(list)?
            .list()[..]
        {
            [entry] => entry.section(kinds)?.require(kind)?.section(table),
            _ => top.get(list)?.fail(format!("`{list}` needs exactly one entry"), "write a file for each job"),
        };
        let (database, kafka) =
            (only("targets", &TARGET_3, "gpdb", &DATABASE_3), only("sources", &SOURCE_3, "kafka", &KAFKA_3));
        let (database, kafka) = (database?, kafka?);
        let tables = database.require("tables")?;
        let outputs: Vec<_> = tables.list().into_iter().map(OutputSpec::read_v3).collect();
        if outputs.is_empty() {
            return tables.fail("`tables` is empty", "list at least one");
        }
        let [value, key, meta] =
            ["value_content", "key_content", "meta"].map(|name| kafka.get(name).and_then(ContentSpec::read_v3));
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
    pub fn get(&self, names: &[&str]) -> Option<ConfigItem<'a>> {
        self.blocks.iter().find_map(|block| names.iter().find_map(|name| block.get(name)))
    }

    /// `None` for empty text too.
    pub fn text(&self, names: &[&str]) -> Option<Spanned<String>> {
        self.blocks.iter().find_map(|block| names.iter().find_map(|name| block.text(name)))
    }

    pub fn number(&self, names: &[&str]) -> Option<Spanned<u64>> {
        self.get(names)?.number()
    }

    pub fn require(&self, names: &[&str]) -> Option<ConfigItem<'a>> {
        self.blocks.iter().find(|block| block.takes(names[0]))?.require(names[0])
    }
}

fn format_named(name: &str, item: ConfigItem<'_>) -> Option<(Spanned<&'static str>, &'static OptionTable)> {
    match FORMATS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())) {
        Some(&(known, table)) => Some((Spanned::new(known, item.span), table)),
        None if name.eq_ignore_ascii_case("custom") => item.fail("the format `custom` is not supported", CUSTOM),
        None => item.fail("this is none of the formats", "they are json, jsonl, csv, delimited, avro and binary"),
    }
}

impl<'a> ContentSpec<'a> {
    fn read_v2(section: &ConfigSection<'a>) -> Option<Self> {
        let item = section.require("FORMAT")?;
        let (format, table) = format_named(&item.text()?.value, item)?;
        for (other, _) in FORMATS.iter().filter(|(other, _)| *other != format.value) {
            section
                .get(&format!("{other}_OPTION"))
                .iter()
                .for_each(|unused| unused.warn_ignored("it is for another FORMAT"));
        }
        let options = section.section(&format!("{}_OPTION", format.value), table);
        Some(Self { format, columns: section.get("COLUMNS").map(ConfigItem::list).unwrap_or_default(), options })
    }

    fn read_v3(item: ConfigItem<'a>) -> Option<Self> {
        let [only] = item.entries()?[..] else {
            return item.fail_expecting("exactly one format", "`json: {column: {name: j, type: json}}`");
        };
        let (mut format, table) = format_named(only.name, only)?;
        let options = only.section(table)?;
        if options.flag("is_jsonl") == Some(true) {
            format.value = "jsonl";
        }
        let columns = ["columns", "column", "source_column_name"].iter().find_map(|name| options.get(name));
        Some(Self { format, columns: columns.map(ConfigItem::list).unwrap_or_default(), options: Some(options) })
    }
}

impl<'a> OutputSpec<'a> {
    fn read_v3(item: ConfigItem<'a>) -> Option<Self> {
        let table = item.section(&TABLE_3)?;
        let (mode, clauses) = match table.get("mode") {
            None => (Spanned::new(MODES[0], item.span), None),
            Some(mode) if !mode.is_map() => (mode.word(&MODES)?, None),
            Some(mode) => {
                let named =
                    |entry: &ConfigItem<'a>| MODES.into_iter().find(|known| known.eq_ignore_ascii_case(entry.name));
                let entries = mode.entries()?;
                let found = entries.first().filter(|_| entries.len() == 1).and_then(|only| Some((named(only)?, *only)));
                let (name, only) =
                    found.or_else(|| mode.fail_expecting("one of insert, update and merge", "`insert: {}`"))?;
                (Spanned::new(name, only.span), Some(only.section(&CLAUSES)?))
            }
        };
        Some(Self { table, mode, clauses })
    }
}
