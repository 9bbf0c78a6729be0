//! The keys of the file and stdout sinks.

use std::time::Duration;

use offtake_config::sink_keys::{Item, Section, split_path, template};
use offtake_core::{Piece, RowSettings, Template, TopicSelection};

use crate::settings::{Encoding, FileSettings, Roll, TextSettings};

const DEFAULT_ROLL: Roll = Roll { bytes: 128 << 20, every: Duration::from_secs(300) };

pub fn text(section: &Section<'_>, rows: RowSettings) -> TextSettings {
    let has_template = section.get("template").is_some();
    let encoding =
        section.read("encoding", Item::word).unwrap_or(if has_template { Encoding::Verbatim } else { Encoding::Lines });
    if let Some(item) = section.get("escape_formulas").filter(|_| encoding != Encoding::Csv) {
        item.error("`escape_formulas` is for CSV", "set `encoding: csv`, or remove it");
    }
    if let Some(item) = section.get("columns").filter(|_| matches!(encoding, Encoding::Lines | Encoding::Verbatim)) {
        item.error(
            format!("`encoding: {encoding}` writes each value as it is, and has no columns"),
            "set `encoding` to `jsonl` or `csv`",
        );
    }
    if let Some(format) =
        rows.format.filter(|format| format.is_decoded() && rows.columns.is_empty() && encoding != Encoding::Csv)
    {
        section.item.error(
            format!("`format: {format}` reaches a text sink only as columns"),
            "list `columns`, or set `encoding: csv`",
        );
    }
    TextSettings { encoding, escape_formulas: section.read("escape_formulas", Item::flag).unwrap_or(false), rows }
}

pub fn file(section: &Section<'_>, rows: RowSettings, topics: &TopicSelection) -> Option<FileSettings> {
    let text = text(section, rows);
    let roll = section.get("roll").map_or(Some(None), roll);
    let permissions = section.read("permissions", |item| match roll {
        Some(Some(_)) => {
            item.fault("`permissions` is for a file that is appended to", "remove it, and set those of the folder")
        }
        _ => item.parsed("permissions in octal", "`0640`", |text| {
            u32::from_str_radix(text, 8).ok().filter(|&bits| bits <= 0o777)
        }),
    });
    if let Some(item) = section.get("path_template") {
        if section.get("path").is_some() || !text.rows.columns.is_empty() {
            item.error("`path_template` cannot stand beside `path` or `columns`", "keep one of them");
        }
        let root = item.reader.folder.join(split_path(&item.local_path()?).0).components().collect();
        return Some(FileSettings {
            root,
            below_root: Template(vec![Piece::Rendered]),
            roll: roll?,
            permissions,
            text,
        });
    }
    let item = section.require("path", "out/{topic}")?;
    let path = item.local_path()?;
    let roll = roll?;
    let fixed = &path[..path.find(['{', '}']).unwrap_or(path.len())];
    let root_length =
        if roll.is_some() && fixed == path { path.len() } else { fixed.rfind('/').map_or(0, |slash| slash + 1) };
    let (root, below_root) = path.split_at(root_length);
    if below_root.split('/').any(|part| part == "..")
        || (roll.is_none() && (below_root.is_empty() || below_root.ends_with('/')))
    {
        return item.invalid(
            "a file's path, or with `roll` a folder's",
            "end it in a file name or add `roll`, and use no `..` after a placeholder",
        );
    }
    let root = item.reader.folder.join(root).components().collect();
    Some(FileSettings { root, below_root: template(item, below_root, topics, true)?, roll, permissions, text })
}

fn roll(item: &Item<'_>) -> Option<Option<Roll>> {
    if !item.is_map() {
        return Some(
            item.parsed("`bytes`, `every` or both", "`{bytes: 128MiB, every: 5m}`", |text| text.parse::<bool>().ok())?
                .then_some(DEFAULT_ROLL),
        );
    }
    let section = item.section(&["bytes", "every"])?;
    Some(Some(Roll {
        bytes: section.read("bytes", |bytes| bytes.size("1", "1TiB")).map_or(DEFAULT_ROLL.bytes, |bytes| bytes as u64),
        every: section.read("every", Item::duration).unwrap_or(DEFAULT_ROLL.every),
    }))
}
