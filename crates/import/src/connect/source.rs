//! What a connector reads, and as whom.

use offtake_core::{TOPIC_NAME_RULE, is_legal_topic_name};

use super::settings::{Keys, shown};
use super::{SinkClass, files, java, options};
use crate::document::{DocumentValue, Map};
use crate::span::Spanned;

#[derive(Clone)]
pub enum Topics {
    Listed(Vec<String>),
    Pattern(String),
}

/// None are listed after an error.
pub fn topics(keys: &Keys<'_>) -> Spanned<Topics> {
    let key = keys.either(["topics", "topics.regex"]);
    let topics = match (keys.has("topics"), keys.has("topics.regex")) {
        (true, true) => keys.fail("topics.regex", "cannot go with `topics`", "keep one"),
        (false, false) => keys.fail(key, "is missing", "add it, or `topics.regex`"),
        (false, true) => {
            java::topic_pattern(keys, key).map(|it| Topics::Pattern(it.written().into()))
        }
        (true, false) => {
            let names = keys.list(key);
            match names.iter().find(|name| !is_legal_topic_name(name)) {
                Some(name) => keys.fail(key, &format!("has {}", shown(name)), TOPIC_NAME_RULE),
                None => Some(Topics::Listed(names)),
            }
        }
    };
    Spanned::new(
        topics.unwrap_or(Topics::Listed(Vec::new())),
        keys.span_of(key),
    )
}

fn is_login(name: &str) -> bool {
    name == "security.protocol" || name.starts_with("ssl.") || name.starts_with("sasl.")
}

pub fn read(
    keys: &Keys<'_>,
    worker: &Keys<'_>,
    class: SinkClass,
    name: &str,
    topics: &Spanned<Topics>,
) -> Option<Map> {
    let (own, shared) = (keys.under("consumer.override"), worker.under("consumer"));
    let deciding = |name: &str| {
        if own.has(name) || !shared.has(name) {
            &own
        } else {
            &shared
        }
    };
    let default_group = match class {
        // It commits to this group, and to Connect's only for show.
        SinkClass::TabularIceberg => {
            keys.text_or("iceberg.control.group-id", &format!("cg-control-{name}"))
        }
        _ => deciding("group.id").text_or("group.id", &format!("connect-{name}")),
    };
    let (start, isolation) = ("auto.offset.reset", "isolation.level");
    let start = deciding(start).word(start, &[("earliest", None), ("latest", Some("latest"))]);
    let levels = [("read_uncommitted", false), ("read_committed", true)];
    let reads_committed = deciding(isolation).word(isolation, &levels);

    let servers = "bootstrap.servers";
    let has_own_cluster = deciding(servers).has(servers);
    let cluster = if has_own_cluster {
        deciding(servers)
    } else {
        worker
    };
    let properties = properties([&shared, &own], Some(worker).filter(|_| !has_own_cluster));
    own.check_rest(&options::CONSUMER);
    shared.check_rest(&options::CONSUMER);
    if !cluster.has(servers) {
        let message = "`bootstrap.servers` is missing, since it is the worker's";
        let remedy = "add `--worker FILE`, or `-p bootstrap.servers=HOST:PORT`";
        return keys.reporter.fail(keys.span, message, remedy);
    }
    let names = topics.clone().map(|topics| match topics {
        Topics::Listed(names) => names,
        Topics::Pattern(pattern) => vec![pattern],
    });
    let mut source = Map::of("brokers", cluster.passed(servers)?)
        .with("topics", names)
        .with("group", default_group)
        .with_comment("The connector's. A first start goes on from its offsets.")
        .with_some("start", start);
    if !reads_committed {
        source = source
            .with("isolation", "read_uncommitted")
            .with_comment("As in Connect. Without this, aborted transactions are left out.");
    }
    Some(source.with_some("properties", properties.non_empty()))
}

/// The later of `consumers` wins. Where neither has a login, that of `worker` is the cluster's.
fn properties(consumers: [&Keys<'_>; 2], worker: Option<&Keys<'_>>) -> Map {
    let has_login = |keys: &Keys<'_>| keys.names().into_iter().any(is_login);
    let worker = worker.filter(|_| !consumers.into_iter().any(has_login));
    if let Some(worker) = worker.filter(|it| it.has(files::HAS_HIDDEN_LOGIN) && !has_login(it)) {
        worker.reporter.error(
            worker.span_of(files::HAS_HIDDEN_LOGIN),
            "the worker's login is in Kubernetes' secrets, which Offtake does not read",
            "give it as properties, from `-p security.protocol=SSL` on",
        );
    }
    let mut properties = Map::default();
    let mut copy = |keys: &Keys<'_>, is_wanted: fn(&str) -> bool| {
        for name in keys.names().into_iter().filter(|name| is_wanted(name)) {
            if let Some(value) = keys.written(name) {
                properties.set(name, value.map(DocumentValue::with_references));
            }
        }
    };
    worker.into_iter().for_each(|worker| copy(worker, is_login));
    for keys in consumers {
        copy(keys, |name| {
            is_login(name) || name == "client.id" || name == "client.rack"
        });
    }
    properties
}
