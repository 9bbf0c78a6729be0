//! `dead-letters`: counts or shows the records that were set aside, sends them through the pipeline
//! again, or gives them up.

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use offtake_core::text::{counted, excerpt, grouped, printable};
use offtake_runtime::{
    Cause, ChangedRow, Letter, LetterFilter, ReplayOptions, ReplayPreview, Replayed,
};
use serde_json::{Map, Value, json};

use super::CommandError;
use super::listing::Listing;
use super::pipeline_file::PipelineSelection;
use crate::output;

/// How many letters a person is shown, unless told otherwise.
const DEFAULT_LIMIT: usize = 20;
const CAUSE_HEADINGS: [&str; 4] = [">LETTERS", "FIRST", "CODE", "CAUSE"];

#[derive(Subcommand)]
pub enum Command {
    /// Count the dead letters by cause
    List(Letters),
    /// Show each dead letter, with its record and its whole error
    Show {
        #[command(flatten)]
        letters: Letters,
        /// How many to show [default: 20, and with --json all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Send the dead letters through the pipeline as it is now. Each lands once, or stays a letter
    Replay {
        #[command(flatten)]
        letters: Letters,
        /// Apply upserts and deletes that have no version, though their rows may have changed
        /// since
        #[arg(long)]
        overwrite: bool,
        /// Also replay the letters of a file or a topic whose records a run may have landed
        #[arg(long)]
        force: bool,
        /// Show the rows that would change, and change none
        #[arg(long)]
        dry_run: bool,
    },
    /// Give dead letters up for good. This never prompts, and covers all unless narrowed
    Discard {
        #[command(flatten)]
        letters: Letters,
        /// Show what would be discarded, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub struct Letters {
    #[command(flatten)]
    selection: PipelineSelection,
    /// Only letters with this code, or with this text in the cause that `list` shows; may be repeated
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    cause: Vec<String>,
    /// Only letters from this topic; may be repeated
    #[arg(long)]
    topic: Vec<String>,
    /// Only letters from this partition; may be repeated
    #[arg(long, value_delimiter = ',')]
    partition: Vec<i32>,
    /// Only the letter of this offset; may be repeated
    #[arg(long, value_delimiter = ',')]
    offset: Vec<i64>,
    /// Only letters that failed at an RFC 3339 time or later, or within a span such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<i64>,
}

impl Letters {
    fn filter(&self) -> LetterFilter {
        let mut filter = LetterFilter::default();
        filter.causes.clone_from(&self.cause);
        filter.topics.clone_from(&self.topic);
        filter.partitions.clone_from(&self.partition);
        filter.offsets.clone_from(&self.offset);
        filter.since_ms = self.since;
        filter
    }
}

/// In milliseconds since 1970.
fn parse_since(text: &str) -> Result<i64, &'static str> {
    if let Ok(time) = text.parse::<jiff::Timestamp>() {
        return Ok(time.as_millisecond());
    }
    let span = offtake_config::parse_span(text).and_then(|span| span.as_millis().try_into().ok());
    span.map(|millis| offtake_core::now_ms().saturating_sub(millis))
        .ok_or(
            "write a time with its zone, such as 2026-01-31T12:00:00Z, or a span such as 2h or 7d",
        )
}

pub fn run(command: &Command, json: bool) -> Result<(), CommandError> {
    match command {
        Command::List(letters) => list(letters, json),
        Command::Show { letters, limit } => show(letters, *limit, json),
        Command::Replay {
            letters,
            overwrite,
            force,
            dry_run,
        } => {
            let pipeline = letters.selection.load_one(json)?;
            let mut options = ReplayOptions::default();
            options.filter = letters.filter();
            options.overwrite = *overwrite;
            options.force = *force;
            if *dry_run {
                report_trial(&pipeline.preview_replay_with(&options)?, json);
            } else {
                report_replay(pipeline.replay_with(&options)?, json);
            }
            Ok(())
        }
        Command::Discard { letters, dry_run } => discard(letters, *dry_run, json),
    }
}

fn cause_cells(cause: &Cause) -> Vec<String> {
    vec![
        grouped(cause.letters),
        cause.first.place.to_string(),
        cause.code.clone().unwrap_or("-".into()),
        cause.cause.clone(),
    ]
}

fn list(letters: &Letters, json: bool) -> Result<(), CommandError> {
    let (pipelines, filter) = (letters.selection.load_all(json)?, letters.filter());
    let listing = Listing::fetch(&pipelines, |pipeline| pipeline.dead_letters_where(&filter));
    if json {
        listing.print_json("causes");
    } else {
        listing.print_table(&CAUSE_HEADINGS, cause_cells);
    }
    listing.into_result()
}

fn discard(letters: &Letters, dry_run: bool, json: bool) -> Result<(), CommandError> {
    let (pipeline, filter) = (letters.selection.load_one(json)?, letters.filter());
    let causes = if dry_run {
        pipeline.dead_letters_where(&filter)?
    } else {
        pipeline.discard_dead_letters(&filter)?
    };
    let count: u64 = causes.iter().map(|cause| cause.letters).sum();
    if json {
        output::json(&json!({"discarded": count, "dry_run": dry_run, "causes": causes}));
    } else if count > 0 {
        output::table(&CAUSE_HEADINGS, causes.iter().map(cause_cells));
    }
    let count = counted(count, "letter");
    if dry_run {
        tracing::info!("{count} would be discarded. Nothing has changed");
    } else {
        tracing::info!("{count} discarded");
    }
    Ok(())
}

fn show(letters: &Letters, limit: Option<usize>, json: bool) -> Result<(), CommandError> {
    let limit = limit.unwrap_or(if json { usize::MAX } else { DEFAULT_LIMIT });
    let pipelines = letters.selection.load_all(json)?;
    let listing = Listing::fetch(&pipelines, |pipeline| {
        let shown = pipeline.show_dead_letters(&letters.filter(), limit)?;
        let (count, total) = (shown.letters.len() as u64, counted(shown.total, "letter"));
        if count < shown.total {
            let count = grouped(count);
            tracing::info!(
                pipeline = pipeline.name(),
                "{count} of {total}; `--limit` shows more"
            );
        } else {
            tracing::info!(pipeline = pipeline.name(), "{total}");
        }
        Ok(shown.letters)
    });
    if json {
        listing.print_json("letters");
    } else {
        for (pipeline, letters) in &listing.pipelines {
            letters.iter().for_each(|it| print_letter(pipeline, it));
        }
    }
    listing.into_result()
}

fn print_letter(pipeline: &str, letter: &Letter) {
    output::line(&printable(&format!("{pipeline}: {}", letter.place)));
    let print = |label: &str, text: &str| output::line(&printable(&format!("  {label:12} {text}")));
    let failed_at = letter.failed_at.map(jiff::Timestamp::from_millisecond);
    if let Some(Ok(time)) = failed_at {
        print("failed at", &time.to_string());
    }
    print("code", letter.cause.as_deref().unwrap_or("-"));
    print("error", &letter.error);
    for name in ["key", "key_base64", "value", "value_base64", "headers"] {
        match letter.record.get(name) {
            Some(Value::String(text)) => print(name, text),
            Some(Value::Null) if name == "value" => print("tombstone", ""),
            Some(list @ Value::Array(headers)) if !headers.is_empty() => {
                print(name, &list.to_string())
            }
            _ => {}
        }
    }
    output::line("");
}

/// Follows the counts of a replay.
fn held_back(count: u64) -> String {
    match count {
        0 => String::new(),
        _ => format!(", besides {} held back", grouped(count)),
    }
}

fn report_replay(replayed: Replayed, json: bool) {
    if json {
        output::json(&json!(replayed));
    }
    tracing::info!(
        "{} landed, and {} remain{}",
        counted(replayed.landed, "letter"),
        grouped(replayed.remaining),
        held_back(replayed.held_back)
    );
}

fn report_trial(preview: &ReplayPreview, json: bool) {
    if json {
        output::json(&json!(preview));
    } else {
        if !preview.changes.is_empty() {
            let headings = ["TABLE", "CHANGE", "KEY", "VALUES"];
            output::table(&headings, preview.changes.iter().map(describe));
        }
        for reject in &preview.rejects {
            output::line(&printable(&format!(
                "stays {}: {}",
                reject.place, reject.error
            )));
        }
    }
    tracing::info!(
        "{} would land and change {}, and {} would remain{}. Nothing has changed{}",
        counted(preview.landed, "letter"),
        counted(preview.changes.len() as u64, "row"),
        grouped(preview.rejects.len() as u64),
        held_back(preview.held_back),
        if preview.needs_overwrite {
            "; the replay needs `--overwrite`"
        } else {
            ""
        }
    );
}

/// Of an update, only the columns that differ.
fn describe(change: &ChangedRow) -> Vec<String> {
    let shown = |value: &Value| {
        value
            .as_str()
            .map_or("NULL".into(), |text| excerpt(text.as_bytes()))
    };
    let cells = |row: &Map<String, Value>, is_key: bool| -> Vec<String> {
        let wanted = row
            .iter()
            .filter(|(name, _)| change.key.contains(name) == is_key);
        wanted
            .map(|(name, value)| format!("{name}={}", shown(value)))
            .collect()
    };
    let (verb, key, values) = match (&change.before, &change.after) {
        (Some(before), Some(after)) => {
            let differing = before
                .iter()
                .zip(after.values())
                .filter(|((_, old), new)| old != new);
            let step = |((name, old), new)| format!("{name}: {} -> {}", shown(old), shown(new));
            ("update", cells(before, true), differing.map(step).collect())
        }
        (None, Some(row)) => ("insert", cells(row, true), cells(row, false)),
        (Some(row), None) => ("delete", cells(row, true), cells(row, false)),
        (None, None) => ("", Vec::new(), Vec::new()),
    };
    vec![
        change.table.clone(),
        verb.into(),
        key.join(", "),
        values.join(", "),
    ]
}
