//! The keys of the file and stdout sinks.

use std::time::Duration;

use offtake_config::SinkSection;
use offtake_config::sink_keys::Syntax::{Either, Flag, Keys};
use offtake_config::sink_keys::{
    self, ByteSize, COLUMN_KEYS, COLUMN_SOURCE, Custom, DURATION, Defaulted, FLAG, Item, Key,
    KeyGroup, KeySet, ON_LAKE_ROUNDING, ON_TOMBSTONE, ON_UNKNOWN_FIELD, PATH_TEMPLATE, Required,
    RowContext, Section, TEMPLATE, TYPED_COLUMNS, TemplateUse, Words, check_source, column_rule,
    split_path, template,
};
use offtake_core::{
    ColumnRule, ColumnSource, Format, Keyword, Piece, Reading, RowSettings, Template,
    TopicSelection,
};
use offtake_lake::Compression;
use offtake_lake::s3::{Location, S3, S3Settings};

use crate::settings::{
    BucketSettings, Encoding, FileSettings, ParquetSettings, Roll, Root, TextSettings,
};

pub(crate) const FILE_KEYS: KeyGroup = &[
    &COLUMNS,
    &ON_UNKNOWN_FIELD,
    &ON_TOMBSTONE,
    &PATH,
    &PATH_TEMPLATE,
    &TIME_FIELD,
    &TIMEZONE,
    &ENCODING,
    &COMPRESSION,
    &ROLL,
    &S3,
    &PERMISSIONS,
    &ESCAPE_FORMULAS,
    &ON_LAKE_ROUNDING,
    &EVOLVE,
];
pub(crate) const STDOUT_KEYS: KeyGroup = &[&TEXT_ENCODING, &ESCAPE_FORMULAS];

const COLUMNS: Key = Key::optional(
    sink_keys::COLUMNS.name,
    &TYPED_COLUMNS,
    "by the encoding",
    "All the [columns](tables.md#columns) that are written. A list names fields that keep their \
     names. Only Parquet's have a `type`.",
);
const PATH: Required<String> = Key::required(
    "path",
    &Custom::text("path", path_text),
    "out/{topic}",
    "A file, or with `roll` a folder, or `s3://BUCKET/PREFIX`. It may hold `{topic}`, a pattern's \
     captures as `{1}`, `{partition}`, a field as `{.type}`, and the record's `{date}`, `{year}`, \
     `{month}`, `{day}` and `{hour}`.",
)
.unless("there is a `path_template`");
const EVOLVE: Key<bool> = Key::optional(
    "evolve",
    &FLAG,
    "`true` without `columns`",
    "For Parquet: whether fields that `columns` does not name [get columns too](parquet.md#columns).",
);
const TIME_FIELD: Key<ColumnRule> = Key::optional(
    "time_field",
    &Custom {
        syntax: Either(&[&COLUMN_SOURCE, &Keys(&COLUMN_KEYS)]),
        read: |item| column_rule("time_field", item, &COLUMN_KEYS),
    },
    "the record's timestamp",
    "The field that [`{date}` and `{hour}`](files.md#paths-by-time) come from.",
);
const TIMEZONE: Key<String> = Key::optional(
    "timezone",
    &Custom::text("time zone", offtake_config::sink_keys::timezone),
    "UTC",
    "The zone of the dates and hours in `path`.",
);
const COMPRESSION: Key<Compression> = Key::optional(
    "compression",
    &Words(Compression::KEYWORDS),
    "`zstd` for Parquet; for text `none`, unless an appended file's name ends in `.gz` or `.zst`",
    "[How files are compressed](files.md#compression). Only Parquet has `snappy`.",
);
/// Standard output has the encodings that are text.
const TEXT_ENCODING: Defaulted<Encoding> = Key::defaulted(
    "encoding",
    &Words(Encoding::KEYWORDS.split_at(4).0),
    "lines",
    "[How records are written](files.md#encodings). With a `template` the default is `verbatim`.",
);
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
     one. Parquet and a bucket's files are always rolled.",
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

pub fn stdout(sink: &SinkSection<'_>) -> TextSettings {
    text(
        &sink.keys,
        encoding(&sink.keys, &TEXT_ENCODING),
        sink.rows(),
    )
}

fn encoding(section: &Section<'_>, key: &Defaulted<Encoding>) -> Encoding {
    if section.has(&TEMPLATE) {
        section.read(key).unwrap_or(Encoding::Verbatim)
    } else {
        section.value(key)
    }
}

fn text(section: &Section<'_>, encoding: Encoding, rows: RowSettings) -> TextSettings {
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
    {
        let csv = &rows.decoding.value.csv;
        let lacks_names = format == Format::Csv && csv.fields.is_empty() && !csv.header;
        match encoding {
            Encoding::Verbatim => section.item.error(
                format!("`encoding: verbatim` writes values as they are, so `format: {format}` \
                     would not apply"),
                "set `encoding: jsonl`, or remove `format`",
            ),
            Encoding::Lines | Encoding::JsonLines if lacks_names => section.item.error(
                "here nothing gives the fields of the CSV their names",
                "list them, as in `format: {kind: csv, fields: [id, total]}`, or set `header: true`",
            ),
            _ => {}
        }
    }
    TextSettings {
        encoding,
        escape_formulas: section.value(&ESCAPE_FORMULAS),
        rows,
    }
}

pub fn file(sink: &SinkSection<'_>) -> Option<FileSettings> {
    let section = &sink.keys;
    let encoding = encoding(section, &ENCODING);
    let is_parquet = encoding == Encoding::Parquet;
    let mut rows = sink.rows_with(RowContext {
        has_types: is_parquet,
        ..RowContext::default()
    });
    let parquet = parquet(section, is_parquet, &rows);
    let reads_fields = |rule: &ColumnRule| matches!(rule.source, ColumnSource::Path(_));
    if is_parquet && parquet.lists_all_columns && !rows.columns.iter().any(reads_fields) {
        rows.format.get_or_insert(Format::Raw);
    }
    let text = text(section, encoding, rows);
    let path_item = section
        .get(&PATH_TEMPLATE)
        .or_else(|| section.require(&PATH));
    let path = path_item.and_then(path_text);
    let is_in_bucket = path.as_deref().and_then(in_bucket).is_some();
    let mode = write_mode(section, is_parquet || is_in_bucket);
    let permissions = section.read_with(&PERMISSIONS, |item| match mode {
        Some(WriteMode::Roll(_)) => item.fail(
            "`permissions` is for a file that is appended to",
            "remove it, and set those of the folder",
        ),
        _ => PERMISSIONS.read(item),
    });
    let compression = section.read_with(&COMPRESSION, |item| match COMPRESSION.read(item)? {
        Compression::Snappy if !is_parquet => item.fail(
            "only Parquet has `snappy`, since readers do not agree on what such a text file looks like",
            "use `zstd` or `gzip`",
        ),
        compression => Some(compression),
    });
    let s3 = S3Settings::read(section);
    if let Some(item) = section.get(&S3).filter(|_| path.is_some() && !is_in_bucket) {
        item.error(
            "`s3` is for a path in a bucket",
            "write the path as `s3://BUCKET/PREFIX`, or remove `s3`",
        );
    }
    let time_field = section.read_with(&TIME_FIELD, |item| {
        time_field(item, &text.rows, path.as_deref()?)
    });

    let (item, path, roll) = (path_item?, path?, mode?.roll());
    let (root, below_root) = if section.has(&PATH_TEMPLATE) {
        if section.has(&PATH) || !text.rows.columns.is_empty() {
            item.error(
                "`path_template` cannot stand beside `path` or `columns`",
                "keep one of them",
            );
        }
        (split_path(&path).0, Template(vec![Piece::Rendered]))
    } else {
        split_at_placeholder(item, &path, roll.is_some(), &sink.topics)?
    };
    let root = if is_in_bucket {
        let root = bucket_root(item, root)?;
        Root::Bucket(BucketSettings { root, s3 })
    } else {
        Root::Folder(item.folder().join(root).components().collect())
    };
    Some(FileSettings {
        root,
        below_root,
        roll,
        permissions,
        compression,
        time_field,
        timezone: section.read(&TIMEZONE),
        text,
        parquet,
    })
}

/// What follows `s3://`.
fn in_bucket(path: &str) -> Option<&str> {
    let (scheme, rest) = path.trim_start().split_once("://")?;
    scheme.eq_ignore_ascii_case("s3").then_some(rest)
}

fn path_text(item: &Item<'_>) -> Option<String> {
    let text = item.text()?;
    match in_bucket(&text) {
        Some(_) if !cfg!(feature = "s3") => item.lacks_feature("`s3://`", "s3"),
        Some(_) => Some(text.trim().to_owned()),
        None => item.local_path_or("name a local file or folder, or `s3://BUCKET/PREFIX`"),
    }
}

/// The folders before the first placeholder, and the rest.
fn split_at_placeholder<'a>(
    item: &Item<'_>,
    path: &'a str,
    is_rolled: bool,
    topics: &TopicSelection,
) -> Option<(&'a str, Template)> {
    let fixed = &path[..path.find(['{', '}']).unwrap_or(path.len())];
    let root_length = if is_rolled && fixed == path {
        path.len()
    } else {
        fixed.rfind('/').map_or(0, |slash| slash + 1)
    };
    let (root, below_root) = path.split_at(root_length);
    if below_root.split('/').any(|part| part == "..")
        || (!is_rolled && (below_root.is_empty() || below_root.ends_with('/')))
    {
        return item.invalid(
            "a file's path, or with `roll` a folder's",
            "end it in a file name or add `roll`, and use no `..` after a placeholder",
        );
    }
    Some((root, template(item, below_root, topics, TemplateUse::Path)?))
}

fn bucket_root(item: &Item<'_>, root: &str) -> Option<Location> {
    // Not quoted, since an address may have been given a login.
    let Some(mut location) = in_bucket(root).and_then(Location::parse) else {
        return item.fail(
            format!("`{}` names no bucket", item.name),
            "write it like `s3://BUCKET/PREFIX`, with placeholders only in the prefix. Another \
             store's address goes in `s3.endpoint`",
        );
    };
    let names: Vec<_> = location
        .key
        .split('/')
        .filter(|name| !name.is_empty())
        .collect();
    if names
        .iter()
        .any(|name| matches!(*name, "." | "..") || name.contains(char::is_control))
    {
        return item.invalid(
            "a prefix without `.`, `..` or control characters",
            "remove them",
        );
    }
    location.key = names.iter().map(|name| format!("{name}/")).collect();
    Some(location)
}

fn write_mode(section: &Section<'_>, must_roll: bool) -> Option<WriteMode> {
    match (section.try_value(&ROLL)?, section.get(&ROLL)) {
        (WriteMode::Append, Some(item)) if must_roll => item.fail(
            "neither a Parquet file nor an object in a bucket can be appended to",
            "remove `roll`, or give its `bytes` and `every`",
        ),
        (WriteMode::Append, None) if must_roll => Some(rolled(&section.item.empty_section())),
        (mode, _) => Some(mode),
    }
}

fn parquet(section: &Section<'_>, is_parquet: bool, rows: &RowSettings) -> ParquetSettings {
    let own_keys = [section.get(&ON_LAKE_ROUNDING), section.get(&EVOLVE)];
    for item in own_keys.into_iter().flatten().filter(|_| !is_parquet) {
        item.error(
            format!("`{}` is for Parquet", item.name),
            "set `encoding: parquet`, or remove it",
        );
    }
    let evolves = section.read_with(&EVOLVE, |item| match EVOLVE.read(item)? {
        false if rows.columns.is_empty() => item.fail(
            "without `columns`, Parquet files always follow the records",
            "list the `columns` to keep, or remove `evolve`",
        ),
        evolves => Some(evolves),
    });
    if let Some(item) = section
        .get(&ENCODING)
        .filter(|_| is_parquet && !cfg!(feature = "parquet"))
    {
        item.lacks_feature::<()>("`encoding: parquet`", "parquet");
    }
    ParquetSettings {
        #[cfg(feature = "parquet")]
        types: offtake_columnar::keys::declared_types(
            section.get(&COLUMNS).filter(|_| is_parquet),
            &rows.columns,
        ),
        on_rounding: section.value(&ON_LAKE_ROUNDING),
        lists_all_columns: !evolves.unwrap_or(rows.columns.is_empty()),
    }
}

/// It is read as the column of the same field is, unless it says how.
fn time_field(item: &Item<'_>, rows: &RowSettings, path: &str) -> Option<ColumnRule> {
    let mut rule = TIME_FIELD.read(item)?;
    check_source(&rule, item, RowContext::default());
    if Template::parse(path).is_ok_and(|path| !path.0.iter().any(Piece::is_of_time)) {
        item.error(
            "`time_field` is for a path with `{date}` or `{hour}`",
            "add one, or remove it",
        );
    }
    let tells_time =
        |reading: &Reading| matches!(reading, Reading::Epoch(_) | Reading::TimeFormat(_));
    if rule.reading == Reading::Plain {
        let same = rows
            .columns
            .iter()
            .find(|it| it.source == rule.source && tells_time(&it.reading));
        rule.reading = same.map(|it| it.reading.clone()).unwrap_or_default();
    } else if !tells_time(&rule.reading) {
        item.error(
            "`time_field` is read by `epoch` or `format` alone",
            "remove the rest",
        );
    }
    Some(rule)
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
    Some(rolled(&section))
}

fn rolled(section: &Section<'_>) -> WriteMode {
    WriteMode::Roll(Roll {
        bytes: section.value(&BYTES) as u64,
        every: section.value(&EVERY),
    })
}
