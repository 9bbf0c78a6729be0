//! Finds the `kafka()` sources that are in use, and the log paths that start from each. Each
//! becomes a pipeline.

use super::objects::{ConfigObject, LogPath, Objects};
use super::syntax::{Statement, SyntaxNode, is_inner_path};

/// A `kafka()` driver, and the paths that start from it.
pub struct RoutedSource<'a> {
    pub driver: &'a SyntaxNode,
    /// That of the `source` that holds the driver. Empty if it is written inline.
    pub object_name: &'a str,
    /// The source's own steps, which come before each path.
    pub channel: &'a [Statement],
    pub paths: Vec<LogPath<'a>>,
}

/// Warns of the other sources, which are left to syslog-ng.
pub fn kafka_sources<'a>(objects: &Objects<'a>) -> Option<Vec<RoutedSource<'a>>> {
    let mut sources: Vec<RoutedSource<'a>> = Vec::new();
    for &path in &objects.paths {
        refuse_nested_sources(objects, path.body);
        for object in source_objects(objects, path.body) {
            for found in drivers(objects, object) {
                objects.count_work(sources.len() + 1, path.span)?;
                if !found.driver.is_kafka() {
                    let name = if object.name.is_empty() {
                        String::new()
                    } else {
                        format!(" of source `{}`", object.name)
                    };
                    let message = format!(
                        "the paths from `{}()`{name} are left to syslog-ng",
                        found.driver.keyword()
                    );
                    objects
                        .reporter
                        .warn(path.span, message, "only `kafka()` sources run here");
                    continue;
                }
                match sources
                    .iter_mut()
                    .find(|known| std::ptr::eq(known.driver, found.driver))
                {
                    // A path that names a source twice counts once.
                    Some(known)
                        if known
                            .paths
                            .last()
                            .is_some_and(|last| std::ptr::eq(last.body, path.body)) => {}
                    Some(known) => known.paths.push(path),
                    None => sources.push(RoutedSource {
                        paths: vec![path],
                        ..found
                    }),
                }
            }
        }
    }
    Some(sources)
}

/// The sources that a path at the top starts from.
fn source_objects<'a>(objects: &Objects<'a>, body: &'a [Statement]) -> Vec<ConfigObject<'a>> {
    let steps = |keyword: &'static str| {
        body.iter()
            .filter(move |nodes| nodes[0].keyword() == keyword)
    };
    let mut sources: Vec<_> = steps("source")
        .filter_map(|nodes| objects.used(nodes))
        .collect();
    let is_catchall = steps("flags")
        .flat_map(|nodes| nodes[0].arguments())
        .any(|flag| flag.name() == "catchall");
    if is_catchall {
        let mut all: Vec<_> = objects.of_kind("source").collect();
        all.sort_by_key(|source| source.name);
        sources.extend(all);
    }
    sources
}

/// The drivers of a source, also those in `channel { source { ... }; parser { ... }; };`. They have
/// no paths yet.
fn drivers<'a>(objects: &Objects<'a>, object: ConfigObject<'a>) -> Vec<RoutedSource<'a>> {
    let source = |driver, channel| RoutedSource {
        driver,
        object_name: object.name,
        channel,
        paths: Vec::new(),
    };
    let mut sources = Vec::new();
    for nodes in object.body {
        let channel = match nodes[nodes.len() - 1].body() {
            Some(channel) if is_inner_path(nodes) => channel,
            _ => {
                sources.extend(
                    nodes
                        .iter()
                        .filter(|node| node.body().is_none())
                        .map(|driver| source(driver, &[])),
                );
                refuse_nested_sources(objects, std::slice::from_ref(nodes));
                continue;
            }
        };
        for step in channel {
            match step[step.len() - 1].body() {
                Some(drivers) if step[0].keyword() == "source" => {
                    sources.extend(
                        drivers
                            .iter()
                            .flatten()
                            .map(|driver| source(driver, channel)),
                    );
                    refuse_sources(objects, drivers);
                }
                _ => refuse_sources(objects, std::slice::from_ref(step)),
            }
        }
    }
    sources
}

/// Refuses each Kafka source in the braces of these statements. In a junction, a channel or an
/// inner path, it would otherwise be left out unnoticed.
fn refuse_nested_sources<'a>(objects: &Objects<'a>, body: &'a [Statement]) {
    // In a filter, `source()` is a test.
    for nodes in body.iter().filter(|nodes| nodes[0].keyword() != "filter") {
        for inner in nodes.iter().filter_map(SyntaxNode::body) {
            refuse_sources(objects, inner);
        }
    }
}

/// As [`refuse_nested_sources`], and also among the statements themselves.
fn refuse_sources<'a>(objects: &Objects<'a>, body: &'a [Statement]) {
    for nodes in body {
        let source = if nodes[0].keyword() == "source" {
            objects.used(nodes)
        } else {
            None
        };
        if source.is_some_and(|source| source.drivers().any(SyntaxNode::is_kafka)) {
            let message = "a `kafka()` source is supported only at the start of a path";
            objects
                .reporter
                .error(nodes[0].span, message, "move it there");
        }
        refuse_nested_sources(objects, std::slice::from_ref(nodes));
    }
}
