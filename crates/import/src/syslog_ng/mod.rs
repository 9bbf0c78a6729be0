//! Imports syslog-ng's configuration. Each `kafka()` source becomes a pipeline, with a sink for
//! each destination that its paths reach.
//!
//! The text goes through `lexer`, `preprocessor` and `syntax` into `objects`. Then `discovery`
//! finds the sources, `paths` works out what reaches each destination, and `source` and
//! `destination` write the pipeline's keys.

mod condition;
mod destination;
mod discovery;
mod edits;
mod files;
mod filter;
mod lexer;
mod message;
mod objects;
pub mod options;
mod paths;
mod pattern;
pub mod persist;
mod persist_path;
mod preprocessor;
mod settings;
mod source;
mod syntax;
mod templates;

use offtake_config::Diagnostic;

use self::discovery::RoutedSource;
use self::objects::Objects;
use self::paths::RoutedDestination;
use self::preprocessor::Preprocessor;
use self::source::SourceDriver;
use crate::context::{ImportContext, pipeline_name};
use crate::document::Map;
use crate::imported::Imported;
use crate::reporter::{Reporter, read_all};
use crate::span::{Span, Spanned};

pub fn import(text: &str, context: &ImportContext<'_>) -> Result<Imported, Vec<Diagnostic>> {
    let reporter = Reporter::default();
    let pipelines = Preprocessor::run(text, context, &reporter).and_then(|preprocessor| {
        let statements = syntax::parse(&preprocessor.tokens, &reporter)?;
        pipelines(
            &Objects::collect(&statements, &preprocessor, context, &reporter),
            context,
        )
    });
    Imported::new("syslog-ng", pipelines.map(Map::of_pipelines), reporter)
}

fn pipelines(objects: &Objects<'_>, context: &ImportContext<'_>) -> Option<Vec<Spanned<Map>>> {
    let sources = discovery::kafka_sources(objects)?;
    // After an error, the path may be the very thing that could not be read.
    if sources.is_empty() && !objects.reporter.has_errors() {
        let message = "no log path starts from a `kafka()` source, so there is nothing to run";
        let remedy = "add one, as in `log { source(s_kafka); destination(d_file); };`";
        return objects.reporter.fail(Span::default(), message, remedy);
    }
    let mut wanted_names = Vec::new();
    read_all(&sources, |source| {
        pipeline(source, &mut wanted_names, objects, context)
    })
}

/// `wanted_names` are those of the pipelines before it.
fn pipeline<'a>(
    routed: &RoutedSource<'a>,
    wanted_names: &mut Vec<String>,
    objects: &Objects<'a>,
    context: &ImportContext<'_>,
) -> Option<Spanned<Map>> {
    let source = SourceDriver::read(routed.driver, objects);
    let name = distinct_name(source.name(routed.object_name), wanted_names);
    let settings = source.settings(&name, routed.object_name, context);
    let message = source.message(routed.object_name, objects.has_types);
    let destinations = paths::destinations(objects, routed.channel, &routed.paths)?;
    let destinations = destination::without_terminals(destinations, objects.reporter)?;
    let sinks = read_all(destinations, |destination| sink(destination, objects));
    source.note_corrections(objects);
    let sinks = sinks?;
    let sinks = if sinks.is_empty() {
        Map::of("sink", Map::of("kind", "discard"))
    } else {
        Map::of("sinks", sinks)
    };
    let dead_letters = context.dead_letters(
        &name,
        "For a message that a template or a destination cannot take.",
    );
    let pipeline = Map::of("name", name)
        .and(settings?)
        .with("message", message)
        .and(sinks)
        .and(dead_letters);
    Some(Spanned::new(pipeline, routed.driver.span))
}

/// A name that is wanted again gets a number.
fn distinct_name(wanted: String, wanted_names: &mut Vec<String>) -> String {
    let name = match wanted_names
        .iter()
        .filter(|earlier| **earlier == wanted)
        .count()
    {
        0 => pipeline_name(&wanted),
        earlier => pipeline_name(&format!("{wanted}-{}", earlier + 1)),
    };
    wanted_names.push(wanted);
    name
}

fn sink<'a>(
    RoutedDestination { driver, conditions }: RoutedDestination<'a>,
    objects: &Objects<'a>,
) -> Option<Spanned<Map>> {
    let sink = destination::read(driver, objects)?;
    let sink = match <[_; 1]>::try_from(conditions) {
        Ok([only]) if only.is_always() => sink,
        Ok([only]) => sink.with("filter", only),
        Err(several) => sink
            .with("filter", Map::of("each", several))
            .with_comment("A copy for each path that the message passes."),
    };
    Some(Spanned::new(sink, driver.span))
}
