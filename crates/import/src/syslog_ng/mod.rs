//! syslog-ng: each `kafka()` source becomes a pipeline, with a sink for each destination that its paths reach.

mod condition;
mod destination;
mod edits;
mod filter;
mod hand_over;
mod lexer;
mod message;
mod objects;
pub mod options;
mod paths;
mod pattern;
pub mod persist;
mod preprocessor;
mod settings;
mod source;
mod syntax;
mod templates;

use offtake_config::Diagnostic;

use self::objects::Objects;
use self::preprocessor::Preprocessor;
use self::source::SourceDriver;
use self::syntax::{Statement, SyntaxNode};
use crate::context::{Context, pipeline_name};
use crate::document::Map;
use crate::imported::Imported;
use crate::reporter::Reporter;
use crate::span::{Span, Spanned};

/// A `kafka()` driver, the name of its source, and the paths that start there.
struct Reader<'a> {
    driver: &'a SyntaxNode,
    source: &'a str,
    /// The source's own steps, which come before each path.
    channel: Option<&'a [Statement]>,
    paths: Vec<(&'a [Statement], Span)>,
}

pub fn import(text: &str, context: &Context<'_>) -> Result<Imported, Vec<Diagnostic>> {
    let reporter = Reporter::default();
    let pipelines = Preprocessor::of(text, context, &reporter).and_then(|preprocessor| {
        let statements = syntax::parse(&preprocessor.tokens, &reporter)?;
        pipelines(&Objects::collect(&statements, &preprocessor, context, &reporter), context)
    });
    Imported::new("syslog-ng", pipelines.map(Map::of_pipelines), reporter)
}

fn readers<'a>(objects: &Objects<'a>) -> Option<Vec<Reader<'a>>> {
    let mut readers: Vec<Reader<'a>> = Vec::new();
    for &path @ (body, span) in &objects.paths {
        paths::refuse_inner_sources(objects, body, false);
        for source in paths::sources(objects, body) {
            for (driver, channel) in paths::origins(objects, source) {
                objects.spend(readers.len() + 1, span)?;
                if !driver.is_kafka() {
                    let name =
                        if source.name.is_empty() { String::new() } else { format!(" of source `{}`", source.name) };
                    let message = format!("the paths from `{}()`{name} are left to syslog-ng", driver.keyword());
                    objects.reporter.warn(span, message, "only `kafka()` sources run here");
                    continue;
                }
                match readers.iter_mut().find(|known| std::ptr::eq(known.driver, driver)) {
                    Some(known) => known.paths.extend(
                        Some(path).filter(|_| known.paths.last().is_none_or(|last| !std::ptr::eq(last.0, body))),
                    ),
                    None => readers.push(Reader { driver, source: source.name, channel, paths: vec![path] }),
                }
            }
        }
    }
    Some(readers)
}

fn pipelines(objects: &Objects<'_>, context: &Context<'_>) -> Option<Vec<Spanned<Map>>> {
    let readers = readers(objects)?;
    // After an error, the path may be the very thing that could not be read.
    if readers.is_empty() && !objects.reporter.has_errors() {
        let message = "no log path starts from a `kafka()` source, so there is nothing to run";
        return objects.reporter.fail(
            Span::default(),
            message,
            "add one, as in `log { source(s_kafka); destination(d_file); };`",
        );
    }
    let mut names = Vec::new();
    let pipeline = |Reader { driver, source: object, channel, paths }| {
        let source = SourceDriver::read(driver, objects);
        names.push(source.name(object));
        let wanted = names.last()?;
        let name = pipeline_name(&match names.iter().filter(|name| *name == wanted).count() {
            1 => wanted.clone(),
            count => format!("{wanted}-{count}"),
        });
        let (settings, message) = (source.settings(&name, object, context), source.message(object, objects.has_types));
        let sink = |(driver, mut conditions): paths::Delivery<'_>| {
            let sink = destination::read(driver, objects)?;
            let sink = match conditions.len() {
                1 => sink.with_some("filter", conditions.pop().filter(|only| !only.is_always())),
                _ => sink
                    .with("filter", Map::of("each", conditions))
                    .because("A copy for each path that the message passes."),
            };
            Some(Spanned::new(sink, driver.span))
        };
        let deliveries =
            destination::without_terminals(paths::deliveries(objects, channel, &paths)?, objects.reporter)?;
        let sinks: Vec<_> = deliveries.into_iter().map(sink).collect();
        source.note_corrections(objects);
        let sinks: Vec<_> = sinks.into_iter().collect::<Option<_>>()?;
        let sinks =
            if sinks.is_empty() { Map::of("sink", Map::of("kind", "discard")) } else { Map::of("sinks", sinks) };
        let pipeline = Map::of("name", name.clone()).and(settings?).with("message", message).and(sinks);
        Some(Spanned::new(
            pipeline.and(context.dead_letters(&name, "For a message that a template or a destination cannot take.")),
            driver.span,
        ))
    };
    readers.into_iter().map(pipeline).collect::<Vec<_>>().into_iter().collect()
}
