//! Reads all three versions of GPSS's file into one shape, so that the rest of the importer need
//! not tell them apart.

use super::options::*;
use crate::options::OptionTable;
use crate::reporter::read_all;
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

/// A table, and how rows are written to it.
pub struct OutputSpec<'a> {
    pub table: ConfigSection<'a>,
    pub mode: Spanned<OutputMode>,
    /// Version 3 has the clauses in a block of their own.
    pub clauses: Option<ConfigSection<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OutputMode {
    Insert,
    Update,
    Merge,
}

#[derive(Clone, Copy)]
enum FileVersion {
    /// Version 1 too.
    V2,
    V3,
}

const VERSIONS: [(&str, FileVersion); 6] = [
    ("1", FileVersion::V2),
    ("2", FileVersion::V2),
    ("v3", FileVersion::V3),
    ("3", FileVersion::V3),
    ("v2", FileVersion::V2),
    ("v1", FileVersion::V2),
];
const FORMATS: [(&str, &OptionTable); 6] = [
    ("json", &JSON),
    ("jsonl", &JSON),
    ("csv", &CSV),
    ("delimited", &DELIMITED),
    ("avro", &AVRO),
    ("binary", &BINARY),
];
const MODES: [(&str, OutputMode); 3] = [
    ("insert", OutputMode::Insert),
    ("update", OutputMode::Update),
    ("merge", OutputMode::Merge),
];

impl<'a> LoadJob<'a> {
    pub fn read(top: ConfigItem<'a>) -> Option<Self> {
        let blocks = top
            .peek("sources")
            .map(ConfigItem::list)
            .unwrap_or_default()
            .into_iter()
            .chain([top]);
        let mut others = blocks
            .flat_map(|block| ["FILE", "S3", "RABBITMQ"].map(|name| block.peek(name)))
            .flatten();
        if let Some(source) = others.next() {
            return source.fail(
                format!("this job reads {}, not Kafka", source.shown_name()),
                ONLY_KAFKA,
            );
        }
        let version = match top.peek("VERSION") {
            Some(version) => version.one_of(&VERSIONS)?.value,
            None if top.peek("targets").is_some() => FileVersion::V3,
            None => FileVersion::V2,
        };
        match version {
            FileVersion::V2 => Self::read_v2(top),
            FileVersion::V3 => Self::read_v3(top),
        }
    }

    /// Version 1 differs only in having the value's options directly under INPUT.
    fn read_v2(item: ConfigItem<'a>) -> Option<Self> {
        let top = item.section(&TOP)?;
        let kafka = top.require("KAFKA")?.section(&KAFKA)?;
        let input = kafka
            .require("INPUT")
            .and_then(|input| input.section(&INPUT));
        let outputs = kafka.get("OUTPUTS").or_else(|| kafka.require("OUTPUT"))?;
        let outputs = read_all(outputs.list(), OutputSpec::read_v2);
        let input = input?;
        let is_v1 = input.get("VALUE").is_none() && input.get("KEY").is_none();
        if !is_v1 && let Some(stray) = input.get("FORMAT").or(input.get("COLUMNS")) {
            return stray.fail(
                format!("{} cannot stand beside KEY or VALUE", stray.shown_name()),
                "move it under VALUE",
            );
        }
        let part = |name| {
            input
                .section(name, &CONTENT)
                .and_then(|section| ContentSpec::read_v2(&section))
        };
        let value = if is_v1 {
            Some(ContentSpec::read_v2(&input)?)
        } else {
            part("VALUE")
        };
        let key = part("KEY");
        let meta = part("META");
        let inner = [
            ("METADATA", &METADATA),
            ("COMMIT", &COMMIT),
            ("TASK", &TASK),
        ];
        let mut blocks: Vec<_> = inner
            .into_iter()
            .filter_map(|(name, table)| kafka.section(name, table))
            .collect();
        blocks.extend([input.require("SOURCE")?.section(&SOURCE)?, input, kafka]);
        blocks.extend(top.section("SCHEDULE", &SCHEDULE));
        blocks.push(top);
        Some(Self {
            top: item,
            blocks,
            value,
            key,
            meta,
            outputs: outputs?,
        })
    }

    fn read_v3(item: ConfigItem<'a>) -> Option<Self> {
        let top = item.section(&TOP_3)?;
        let database = only_entry(&top, "targets").and_then(|entry| {
            entry
                .section(&TARGET_3)?
                .require("gpdb")?
                .section(&DATABASE_3)
        });
        let kafka = only_entry(&top, "sources")?
            .section(&SOURCE_3)?
            .require("kafka")?
            .section(&KAFKA_3)?;
        let database = database?;
        let tables = database.require("tables")?;
        if tables.list().is_empty() {
            return tables.fail("`tables` is empty", "list at least one");
        }
        let outputs = read_all(tables.list(), OutputSpec::read_v3);
        let [value, key, meta] = ["value_content", "key_content", "meta"]
            .map(|name| kafka.get(name).and_then(ContentSpec::read_v3));
        if kafka.get("key_content").is_none() {
            kafka.require("value_content")?;
        }
        let task = kafka.section("task", &TASK_3);
        let batch = task
            .as_ref()
            .and_then(|task| task.section("batch_size", &BATCH_3));
        let schedule = top
            .section("option", &OPTION_3)
            .and_then(|option| option.section("schedule", &SCHEDULE));
        let blocks = [Some(database), Some(kafka), task, batch, schedule]
            .into_iter()
            .flatten()
            .collect();
        Some(Self {
            top: item,
            blocks,
            value,
            key,
            meta,
            outputs: outputs?,
        })
    }

    /// `names` are what the versions call one option.
    pub fn get(&self, names: &[&str]) -> Option<ConfigItem<'a>> {
        self.blocks
            .iter()
            .find_map(|block| names.iter().find_map(|name| block.get(name)))
    }

    /// `None` for empty text too.
    pub fn text(&self, names: &[&str]) -> Option<Spanned<String>> {
        self.blocks
            .iter()
            .find_map(|block| names.iter().find_map(|name| block.text(name)))
    }

    pub fn number(&self, names: &[&str]) -> Option<Spanned<u64>> {
        self.get(names)?.number()
    }

    /// For an option that has one name in all versions.
    pub fn require(&self, name: &str) -> Option<ConfigItem<'a>> {
        self.blocks
            .iter()
            .find(|block| block.takes(name))?
            .require(name)
    }
}

fn only_entry<'a>(section: &ConfigSection<'a>, name: &str) -> Option<ConfigItem<'a>> {
    let list = section.require(name)?;
    match list.list()[..] {
        [entry] => Some(entry),
        _ => list.fail(
            format!("`{name}` needs exactly one entry"),
            "write a file for each job",
        ),
    }
}

fn format_named(
    name: &str,
    item: ConfigItem<'_>,
) -> Option<(Spanned<&'static str>, &'static OptionTable)> {
    match FORMATS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))
    {
        Some(&(known, table)) => Some((Spanned::new(known, item.span), table)),
        None if name.eq_ignore_ascii_case("custom") => {
            item.fail("the format `custom` is not supported", CUSTOM)
        }
        None => item.fail(
            "this is none of the formats",
            "they are json, jsonl, csv, delimited, avro and binary",
        ),
    }
}

impl<'a> ContentSpec<'a> {
    fn read_v2(section: &ConfigSection<'a>) -> Option<Self> {
        let item = section.require("FORMAT")?;
        let (format, table) = format_named(&item.text()?.value, item)?;
        for (other, _) in FORMATS.iter().filter(|(other, _)| *other != format.value) {
            if let Some(unused) = section.get(&format!("{other}_OPTION")) {
                unused.warn_ignored("it is for another FORMAT");
            }
        }
        let options = section.section(&format!("{}_OPTION", format.value), table);
        Some(Self {
            format,
            columns: section
                .get("COLUMNS")
                .map(ConfigItem::list)
                .unwrap_or_default(),
            options,
        })
    }

    fn read_v3(item: ConfigItem<'a>) -> Option<Self> {
        let [only] = item.entries()?[..] else {
            return item.fail_expecting(
                "exactly one format",
                "`json: {column: {name: j, type: json}}`",
            );
        };
        let (mut format, table) = format_named(only.name, only)?;
        let options = only.section(table)?;
        if options.flag("is_jsonl") == Some(true) {
            format.value = "jsonl";
        }
        let columns = ["columns", "column", "source_column_name"]
            .iter()
            .find_map(|name| options.get(name));
        Some(Self {
            format,
            columns: columns.map(ConfigItem::list).unwrap_or_default(),
            options: Some(options),
        })
    }
}

impl<'a> OutputSpec<'a> {
    fn read_v2(item: ConfigItem<'a>) -> Option<Self> {
        Self::with_mode_word(item.section(&OUTPUT)?)
    }

    fn read_v3(item: ConfigItem<'a>) -> Option<Self> {
        let table = item.section(&TABLE_3)?;
        let Some(block) = table.get("mode").filter(ConfigItem::is_map) else {
            return Self::with_mode_word(table);
        };
        if let [only] = block.entries()?[..]
            && let Some(&(_, mode)) = MODES
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(only.name))
        {
            return Some(Self {
                table,
                mode: Spanned::new(mode, only.span),
                clauses: Some(only.section(&CLAUSES)?),
            });
        }
        block.fail_expecting("one of insert, update and merge", "`insert: {}`")
    }

    /// For a table whose mode is a word, or is left out.
    fn with_mode_word(table: ConfigSection<'a>) -> Option<Self> {
        let mode = match table.get("MODE") {
            Some(word) => word.one_of(&MODES)?,
            None => Spanned::new(OutputMode::Insert, table.item.span),
        };
        Some(Self {
            table,
            mode,
            clauses: None,
        })
    }
}
