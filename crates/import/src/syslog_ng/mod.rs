//! syslog-ng: each `kafka()` source becomes a pipeline, with a sink for each destination that its paths reach.

mod condition;
mod destination;
mod edits;
mod expansion;
mod filter;
mod hand_over;
mod lexer;
mod message;
mod objects;
pub mod options;
mod paths;
mod pattern;
pub mod persist;
mod settings;
mod source;
mod syntax;
mod templates;

use offtake_config::Diagnostic;

use self::expansion::Expansion;
use self::objects::Objects;
use self::source::Source;
use self::syntax::{Node, Statement};
use crate::document::{Map, Placed};
use crate::report::{Imported, Place, Report};
use crate::{Context, pipeline_name};

/// A `kafka()` driver, the name of its source, and the paths that start there.
struct Reader<'a> {
    driver: &'a Node,
    source: &'a str,
    /// The source's own steps, which come before each path.
    channel: Option<&'a [Statement]>,
    paths: Vec<(&'a [Statement], Place)>,
}

/// Keywords are the same with `-` and `_`.
fn plain(word: &str) -> String {
    word.to_ascii_lowercase().replace('_', "-")
}

fn is_kafka(driver: &Node) -> bool {
    ["kafka", "kafka-c"].contains(&driver.keyword().as_str())
}

pub fn import(text: &str, context: &Context<'_>) -> Result<Imported, Vec<Diagnostic>> {
    let report = Report::default();
    let pipelines = Expansion::of(text, context, &report).and_then(|expansion| {
        let statements = syntax::parse(&expansion.tokens, &report)?;
        pipelines(&Objects::collect(&statements, &expansion, context, &report), context)
    });
    report.finish("syslog-ng", pipelines.map(Map::of_pipelines))
}

fn readers<'a>(objects: &Objects<'a>) -> Option<Vec<Reader<'a>>> {
    let mut readers: Vec<Reader<'a>> = Vec::new();
    for &path @ (body, at) in &objects.paths {
        paths::refuse_inner_sources(objects, body, false);
        for source in paths::sources(objects, body) {
            for (driver, channel) in paths::origins(objects, source) {
                objects.spend(readers.len() + 1, at)?;
                if !is_kafka(driver) {
                    let name =
                        if source.name.is_empty() { String::new() } else { format!(" of source `{}`", source.name) };
                    let message = format!("the paths from `{}()`{name} are left to syslog-ng", driver.keyword());
                    objects.report.warn(at, message, "only `kafka()` sources run here");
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

fn pipelines(objects: &Objects<'_>, context: &Context<'_>) -> Option<Vec<Placed<Map>>> {
    let readers = readers(objects)?;
    // After an error, the path may be the very thing that could not be read.
    if readers.is_empty() && !objects.report.has_errors() {
        let message = "no log path starts from a `kafka()` source, so there is nothing to run";
        return objects.report.fault(
            Place::default(),
            message,
            "add one, as in `log { source(s_kafka); destination(d_file); };`",
        );
    }
    let mut names = Vec::new();
    let pipeline = |Reader { driver, source: object, channel, paths }| {
        let source = Source::read(driver, objects);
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
            Some(Placed(sink, driver.at))
        };
        let deliveries = destination::without_terminals(paths::deliveries(objects, channel, &paths)?, objects.report)?;
        let sinks: Vec<_> = deliveries.into_iter().map(sink).collect();
        source.note_corrections(objects);
        let sinks: Vec<_> = sinks.into_iter().collect::<Option<_>>()?;
        let sinks =
            if sinks.is_empty() { Map::of("sink", Map::of("kind", "discard")) } else { Map::of("sinks", sinks) };
        let pipeline = Map::of("name", name.clone()).and(settings?).with("message", message).and(sinks);
        Some(Placed(
            pipeline.and(context.dead_letters(&name, "For a message that a template or a destination cannot take.")),
            driver.at,
        ))
    };
    readers.into_iter().map(pipeline).collect::<Vec<_>>().into_iter().collect()
}
