//! Log lines on stderr: plain, or one JSON object each.

use std::fmt::Debug;
use std::io::{IsTerminal, Write};

use clap::{Args, ValueEnum};
use indicatif::{MultiProgress, ProgressDrawTarget};
use offtake_core::text::printable;
use serde_json::{Map, Value as Json};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

#[derive(Args)]
pub struct LogOptions {
    /// How log lines look [default: plain, or json with --json]
    #[arg(long, global = true, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
    /// Log only warnings and errors
    #[arg(long, short, global = true, conflicts_with = "verbose")]
    quiet: bool,
    /// Log details too
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Plain,
    Json,
}

/// Whether stderr may carry colours.
pub fn is_styled() -> bool {
    std::io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Returns the place for progress bars, which is hidden unless a person is watching.
pub fn start(options: &LogOptions, json: bool) -> MultiProgress {
    let format = options.log_format.unwrap_or(if json {
        LogFormat::Json
    } else {
        LogFormat::Plain
    });
    let shows_bars = format == LogFormat::Plain && !options.quiet;
    let target = if shows_bars {
        ProgressDrawTarget::stderr()
    } else {
        ProgressDrawTarget::hidden()
    };
    let progress_bars = MultiProgress::with_draw_target(target);
    let level = match options {
        LogOptions { quiet: true, .. } => LevelFilter::WARN,
        LogOptions { verbose: true, .. } => LevelFilter::DEBUG,
        _ => LevelFilter::INFO,
    };
    let writer = LogWriter {
        format,
        progress_bars: progress_bars.clone(),
        is_terminal: std::io::stderr().is_terminal(),
        is_styled: is_styled(),
    };
    // Libraries log their requests, whose addresses may hold a token.
    let own_lines = Targets::new().with_target("offtake", level);
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(own_lines).with(writer),
    )
    .expect("logging starts once");
    progress_bars
}

/// Writes each event as one line, above the progress bars.
struct LogWriter {
    format: LogFormat,
    progress_bars: MultiProgress,
    is_terminal: bool,
    is_styled: bool,
}

#[derive(Clone, Default)]
struct LogFields(Map<String, Json>);

impl Visit for LogFields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name().into(), value.into());
    }
}

fn json_line(level: Level, fields: Map<String, Json>) -> String {
    let mut object = Map::new();
    object.insert(
        "time".to_owned(),
        format!("{:.3}", jiff::Timestamp::now()).into(),
    );
    object.insert("level".to_owned(), level.as_str().to_lowercase().into());
    object.extend(fields);
    Json::Object(object).to_string()
}

impl LogWriter {
    fn plain_line(&self, level: Level, mut fields: Map<String, Json>) -> String {
        let text = |value: Json| {
            printable(
                &value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
            )
        };
        let (label, colour) = match level {
            Level::ERROR => ("error: ", "1;31"),
            Level::WARN => ("warning: ", "1;33"),
            _ => ("", "0"),
        };
        let label = if self.is_styled && !label.is_empty() {
            format!("\x1b[{colour}m{label}\x1b[0m")
        } else {
            label.to_owned()
        };
        let time = if self.is_terminal {
            String::new()
        } else {
            format!("{:.3} ", jiff::Timestamp::now())
        };
        let pipeline = fields
            .shift_remove("pipeline")
            .map(|name| text(name) + ": ")
            .unwrap_or_default();
        let message = fields.shift_remove("message").map(text).unwrap_or_default();
        let rest: String = fields
            .into_iter()
            .map(|(name, value)| format!(" {name}={}", text(value)))
            .collect();
        format!("{time}{label}{pipeline}{message}{rest}")
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogWriter {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = LogFields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut fields = context
            .event_span(event)
            .and_then(|span| span.extensions().get::<LogFields>().cloned())
            .unwrap_or_default();
        event.record(&mut fields);
        let line = match self.format {
            LogFormat::Plain => self.plain_line(level, fields.0),
            LogFormat::Json => json_line(level, fields.0),
        };
        // A log that nobody reads any more is no reason to stop loading.
        self.progress_bars
            .suspend(|| drop(std::io::stderr().write_all((line + "\n").as_bytes())));
    }
}
