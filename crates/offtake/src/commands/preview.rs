//! `preview`: prints the rows that a pipeline would write, and the records that it would reject.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use offtake_core::text::{counted, excerpt, printable};
use offtake_runtime::{
    ErrorKind, FatalError, Pipeline, Preview, PreviewInput, PreviewedRow, PreviewedTable,
};

use super::CommandError;
use super::pipeline_file::PipelineSelection;
use crate::output;

const DEFAULT_RECORDS: usize = 20;
/// All of it is in memory, with its rows.
const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(Args)]
#[command(mut_arg("format", |format| format.long("from-tool")))]
pub struct Arguments {
    #[command(flatten)]
    selection: PipelineSelection,
    /// How many records to read [default: 20, and all of --input]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    records: Option<u32>,
    /// An RFC 3339 time to read from [default: the oldest records]
    #[arg(long, value_name = "TIME", conflicts_with = "input")]
    from: Option<String>,
    /// Take a value from each line of this file, in place of the source; - is stdin
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The lines of --input are whole records, as `consume --json` prints them
    #[arg(long, requires = "input")]
    whole_records: bool,
    /// The topic that the lines of --input stand for [default: the source's first]
    #[arg(long, requires = "input")]
    topic: Option<String>,
    /// Exit 1 if a record is rejected
    #[arg(long)]
    strict: bool,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let preview = preview(&arguments.selection.load_one(json)?, arguments)?;
    if json {
        output::json(&serde_json::json!(preview));
    } else {
        for table in &preview.tables {
            print_table(table);
        }
        for reject in &preview.rejects {
            output::line(&printable(&format!(
                "rejected {}: {}",
                reject.place, reject.error
            )));
        }
    }
    let summary = format!(
        "read {}, rejected {}, and changed nothing",
        counted(preview.records as u64, "record"),
        preview.rejects.len()
    );
    if arguments.strict && !preview.rejects.is_empty() {
        tracing::error!("{summary}");
        return Err(CommandError::Reported(ErrorKind::Failed));
    }
    tracing::info!("{summary}");
    if arguments.strict && preview.records == 0 {
        tracing::warn!("without records, `--strict` has tested nothing");
    }
    Ok(())
}

fn preview(pipeline: &Pipeline, arguments: &Arguments) -> Result<Preview, FatalError> {
    let records = arguments.records.map(|count| count as usize);
    let Some(path) = &arguments.input else {
        let records = records.unwrap_or(DEFAULT_RECORDS);
        return Ok(pipeline.preview(records, arguments.from.as_deref())?);
    };
    let name = path.display().to_string();
    let content = read_input(path)
        .map_err(|error| FatalError::usage(printable(&format!("cannot read {name}: {error}"))))?;
    let mut input = PreviewInput::new(&name, &content);
    input.has_whole_records = arguments.whole_records;
    input.topic = arguments.topic.as_deref();
    input.max_records = records;
    Ok(pipeline.preview_input(&input)?)
}

fn read_input(path: &Path) -> std::io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let mut content = Vec::new();
    if reader.take(MAX_INPUT_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_INPUT_BYTES {
        return Err(std::io::Error::other(
            "it is larger than the limit of 64 MiB. Give a part of it",
        ));
    }
    Ok(content)
}

fn print_table(table: &PreviewedTable) {
    output::line(&printable(&match table.kind {
        "text" => format!("text to {}", table.table),
        kind => format!("{kind} {}", table.table),
    }));
    // A CSV's header stands above its lines.
    let names = table.header.as_ref().map(std::slice::from_ref);
    let names = names.unwrap_or(&table.columns);
    // Many columns have to fit side by side.
    let shown = |text: &str| match table.kind {
        "table" => excerpt(text.as_bytes()),
        _ => text.to_owned(),
    };
    let headings: Vec<_> = ["RECORD", ""]
        .into_iter()
        .chain(names.iter().map(String::as_str))
        .collect();
    let cells = |row: &PreviewedRow| {
        let cell = |column| {
            row.values.get(column).map_or("-".to_owned(), |value| {
                shown(value.as_str().unwrap_or("NULL"))
            })
        };
        let start = [
            row.place.to_string(),
            if row.is_delete { "delete" } else { "" }.to_owned(),
        ];
        start
            .into_iter()
            .chain(table.columns.iter().map(cell))
            .collect()
    };
    output::table(&headings, table.rows.iter().map(cells));
    if !table.new_columns.is_empty() {
        output::line(&printable(&format!(
            "`evolve` would add: {}",
            table.new_columns.join(", ")
        )));
    }
    output::line("");
}
