//! The transforms that change a record's topic.

use offtake_core::{Template, TopicName, TopicRename};

use super::Transform;
use crate::connect::chain::{Condition, TimeRouter};
use crate::connect::java;
use crate::connect::settings::Keys;
use crate::span::Spanned;

/// For a setting that needs the topic as routers have left it, where that is not known.
pub fn refuse_after_router<T>(keys: &Keys<'_>, name: &str) -> Option<T> {
    keys.fail(
        name,
        "goes by a topic that a router has changed",
        "put the router last, or list the connector's `topics` and route them with `RegexRouter`",
    )
}

pub fn by_regex(transform: &mut Transform<'_, '_>) -> Option<()> {
    let (keys, span) = (transform.keys.clone(), transform.span());
    let from = java::topic_pattern(&keys, "regex");
    let replacement = keys.require("replacement", "add the new name")?.value;
    let from = from?;
    let Some(to) = java::replacement(&replacement, &from) else {
        return keys.fail(
            "replacement",
            "names a group that `regex` lacks",
            "write a `$` as `\\$`",
        );
    };
    let rename = TopicRename {
        from,
        to: Template::parse(&to).ok()?,
    };
    if transform.chain.time_router.is_some() {
        return refuse_after_router(&keys, "regex");
    }
    match &transform.condition {
        Condition::Never => {}
        Condition::Always => transform.chain.rename_topics(&rename, &to, span),
        Condition::Tested(_) => by_regex_for_some(transform, &rename)?,
    }
    Some(())
}

/// A name can depend on the topic alone, so each topic that passes gets an entry of its own.
fn by_regex_for_some(transform: &mut Transform<'_, '_>, rename: &TopicRename) -> Option<()> {
    let Some(mut names) = transform.chosen_names.clone() else {
        return refuse_predicate(&transform.keys);
    };
    names.sort();
    names.dedup();
    let all: Vec<_> = names
        .iter()
        .map(|name| (name, rename.apply(name)))
        .collect();
    for (old, new) in all.iter().filter(|(old, new)| *old != new) {
        // The next entry would rename it again.
        if names.contains(new) {
            return refuse_predicate(&transform.keys);
        }
        let (from, to) = (TopicName::Exact((*old).clone()), java::literal(new));
        let rename = TopicRename {
            from,
            to: Template::parse(&to).ok()?,
        };
        transform
            .chain
            .rename_topics(&rename, &to, transform.span());
    }
    Some(())
}

fn refuse_predicate(keys: &Keys<'_>) -> Option<()> {
    keys.fail(
        "predicate",
        "is not supported for this router",
        "say in `regex` which topics it is for, or split the connector by `Filter`",
    )
}

pub fn by_time(transform: &mut Transform<'_, '_>) -> Option<()> {
    let keys = &transform.keys;
    let pattern = keys.text_or("timestamp.format", "yyyyMMdd");
    let router = TimeRouter {
        topic_format: keys.text_or("topic.format", "${topic}-${timestamp}"),
        time_format: java::time_format(keys, "timestamp.format", &pattern, java::TimeUse::Writing)?,
    };
    match transform.condition {
        Condition::Never => {}
        Condition::Tested(_) => refuse_predicate(keys)?,
        Condition::Always if transform.chain.time_router.is_some() => {
            refuse_after_router(keys, "type")?
        }
        Condition::Always => {
            transform.chain.time_router = Some(Spanned::new(router, transform.span()))
        }
    }
    Some(())
}
