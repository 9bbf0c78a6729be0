//! `preview`: prints the rows that a pipeline would write, and the records that it would reject.

use clap::Args;
use offtake_core::text::{counted, excerpt, printable};
use offtake_runtime::{PreviewedRow, PreviewedTable};

use super::CommandError;
use super::pipeline_file::PipelineSelection;
use crate::output;

#[derive(Args)]
#[command(mut_arg("format", |format| format.long("from-tool")))]
pub struct Arguments {
    #[command(flatten)]
    selection: PipelineSelection,
    /// How many records to read
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    records: u32,
    /// An RFC 3339 time to read from [default: the oldest records]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let pipeline = arguments.selection.load_one(json)?;
    let preview = pipeline.preview(arguments.records as usize, arguments.from.as_deref())?;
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
    tracing::info!(
        "read {}, rejected {}, and changed nothing",
        counted(preview.records as u64, "record"),
        preview.rejects.len()
    );
    Ok(())
}

fn print_table(table: &PreviewedTable) {
    output::line(&format!("table {}", table.table));
    let headings: Vec<_> = ["RECORD", ""]
        .into_iter()
        .chain(table.columns.iter().map(String::as_str))
        .collect();
    let cells = |row: &PreviewedRow| {
        let cell = |column| {
            row.values.get(column).map_or("-".to_owned(), |value| {
                excerpt(value.as_str().unwrap_or("NULL").as_bytes())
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
