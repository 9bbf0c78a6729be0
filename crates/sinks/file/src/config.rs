//! The keys of the file and stdout sinks.

use std::time::Duration;

use offtake_config::sink_keys::Syntax::{Either, Flag, Keys};
use offtake_config::sink_keys::{
    ByteSize, COLUMNS, Custom, DURATION, Defaulted, FLAG, Item, Key, KeyGroup, KeySet,
    PATH_TEMPLATE, Required, Section, TEMPLATE, TemplateUse, Words, split_path, template,
};
use offtake_core::{Keyword, Piece, RowSettings, Template, TopicSelection};

use crate::settings::{Encoding, FileSettings, Roll, TextSettings};

pub(crate) const FILE_KEYS: KeyGroup = &[
    &PATH,
    &PATH_TEMPLATE,
    &ENCODING,
    &ROLL,
    &PERMISSIONS,
    &ESCAPE_FORMULAS,
];
pub(crate) const STDOUT_KEYS: KeyGroup = &[&ENCODING, &ESCAPE_FORMULAS];

const PATH: Required<String> = Key::required(
    "path",
    &Custom::text("path", |item| item.local_path()),
    "out/{topic}",
    "A file, or with `roll` a folder. It may hold `{topic}`, a pattern's captures as `{1}`, \
     `{partition}`, and `{date}`, the record's day in UTC.",
)
.unless("there is a `path_template`");
const ENCODING: Defaulted<Encoding> = Key::defaulted(
    "encoding",
    &Words(Encoding::KEYWORDS),
    "lines",
    "[How records are written](files.md#encodings). With a `template` the default is `verbatim`.",
);
const ROLL: Defaulted<WriteMode> = Key::defaulted(
    "roll",
    &Custom {
        syntax: Either(&[&Flag, &Keys(&ROLL_KEYS)]),
        read: roll,
    },
    "false",
    "Whether to write [whole files](files.md#rolled-files), exactly once, rather than append to \
     one.",
);
const PERMISSIONS: Key<u32> = Key::optional(
    "permissions",
    &Custom::text("octal number", permissions),
    "by the umask",
    "Those of an appended file that the sink creates.",
);
const ESCAPE_FORMULAS: Defaulted<bool> = Key::defaulted(
    "escape_formulas",
    &FLAG,
    "false",
    "Under `encoding: csv`, puts a `'` before each cell that would run in a spreadsheet.",
);

const ROLL_KEYS: KeySet = KeySet {
    id: "roll",
    title: "Roll",
    keys: &[&[&BYTES, &EVERY]],
};
const BYTES: Defaulted<usize> = Key::defaulted(
    "bytes",
    &ByteSize {
        min: "1",
        max: "1TiB",
    },
    "128MiB",
    "A file is published when it has this size.",
);
const EVERY: Defaulted<Duration> = Key::defaulted(
    "every",
    &DURATION,
    "5m",
    "A file is published this long after its first record.",
);

#[derive(Clone, Copy)]
enum WriteMode {
    Append,
    Roll(Roll),
}

impl WriteMode {
    fn roll(self) -> Option<Roll> {
        match self {
            Self::Append => None,
            Self::Roll(roll) => Some(roll),
        }
    }
}

pub fn text(section: &Section<'_>, rows: RowSettings) -> TextSettings {
    let encoding = if section.has(&TEMPLATE) {
        section.read(&ENCODING).unwrap_or(Encoding::Verbatim)
    } else {
        section.value(&ENCODING)
    };
    if encoding != Encoding::Csv
        && let Some(item) = section.get(&ESCAPE_FORMULAS)
    {
        item.error(
            "`escape_formulas` is for CSV",
            "set `encoding: csv`, or remove it",
        );
    }
    if matches!(encoding, Encoding::Lines | Encoding::Verbatim)
        && let Some(item) = section.get(&COLUMNS)
    {
        item.error(
            format!("`encoding: {encoding}` writes each value as it is, and has no columns"),
            "set `encoding` to `jsonl` or `csv`",
        );
    }
    if let Some(format) = rows.format
        && format.is_decoded()
        && rows.columns.is_empty()
        && encoding != Encoding::Csv
    {
        section.item.error(
            format!("`format: {format}` reaches a text sink only as columns"),
            "list `columns`, or set `encoding: csv`",
        );
    }
    TextSettings {
        encoding,
        escape_formulas: section.value(&ESCAPE_FORMULAS),
        rows,
    }
}

pub fn file(
    section: &Section<'_>,
    rows: RowSettings,
    topics: &TopicSelection,
) -> Option<FileSettings> {
    let text = text(section, rows);
    let mode = section.try_value(&ROLL);
    let permissions = section.read_with(&PERMISSIONS, |item| match mode {
        Some(WriteMode::Roll(_)) => item.fail(
            "`permissions` is for a file that is appended to",
            "remove it, and set those of the folder",
        ),
        _ => PERMISSIONS.read(item),
    });
    if let Some(item) = section.get(&PATH_TEMPLATE) {
        if section.has(&PATH) || !text.rows.columns.is_empty() {
            item.error(
                "`path_template` cannot stand beside `path` or `columns`",
                "keep one of them",
            );
        }
        let root = item
            .folder()
            .join(split_path(&item.local_path()?).0)
            .components()
            .collect();
        let below_root = Template(vec![Piece::Rendered]);
        return Some(FileSettings {
            root,
            below_root,
            roll: mode?.roll(),
            permissions,
            text,
        });
    }
    let item = section.require(&PATH)?;
    let path = PATH.read(item)?;
    let roll = mode?.roll();
    let fixed = &path[..path.find(['{', '}']).unwrap_or(path.len())];
    let root_length = if roll.is_some() && fixed == path {
        path.len()
    } else {
        fixed.rfind('/').map_or(0, |slash| slash + 1)
    };
    let (root, below_root) = path.split_at(root_length);
    if below_root.split('/').any(|part| part == "..")
        || (roll.is_none() && (below_root.is_empty() || below_root.ends_with('/')))
    {
        return item.invalid(
            "a file's path, or with `roll` a folder's",
            "end it in a file name or add `roll`, and use no `..` after a placeholder",
        );
    }
    let root = item.folder().join(root).components().collect();
    Some(FileSettings {
        root,
        below_root: template(item, below_root, topics, TemplateUse::Path)?,
        roll,
        permissions,
        text,
    })
}

fn permissions(item: &Item<'_>) -> Option<u32> {
    item.parsed("permissions in octal", "`0640`", |text| {
        u32::from_str_radix(text, 8)
            .ok()
            .filter(|&bits| bits <= 0o777)
    })
}

fn roll(item: &Item<'_>) -> Option<WriteMode> {
    let section = if item.is_map() {
        item.section(&ROLL_KEYS)?
    } else {
        let rolls: bool = item.parsed(
            "`bytes`, `every` or both",
            "`{bytes: 128MiB, every: 5m}`",
            |text| text.parse().ok(),
        )?;
        if !rolls {
            return Some(WriteMode::Append);
        }
        item.empty_section()
    };
    Some(WriteMode::Roll(Roll {
        bytes: section.value(&BYTES) as u64,
        every: section.value(&EVERY),
    }))
}
