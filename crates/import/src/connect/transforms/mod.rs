//! Reads `transforms` and `predicates` into a [`Chain`].

mod keys;
mod routers;
mod unwrap;
mod values;

use super::chain::{Action, Chain, Condition, Key, Step};
use super::jdbc::Vendor;
use super::settings::{Keys, shown};
use super::source::Topics;
use super::{SinkClass, java, options};
use crate::document::Map;
use crate::span::{Span, Spanned};

const KAFKA: &str = "org.apache.kafka.connect.transforms.";
const MAX_TRANSFORMS: usize = 200;

/// One transform, on its way into the chain.
struct Transform<'a, 'c> {
    keys: Keys<'a>,
    condition: Condition,
    /// The present names of the topics that pass `condition`, if it tests topics that are listed.
    chosen_names: Option<Vec<String>>,
    chain: &'c mut Chain,
    /// Whether the value's converter is JSON's without schemas.
    is_schemaless: bool,
}

pub fn read(
    connector: &Keys<'_>,
    topics: &Spanned<Topics>,
    class: SinkClass,
    is_schemaless: bool,
) -> Chain {
    let mut chain = Chain::new(&topics.value);
    let mut names = connector.list("transforms");
    if names.len() > MAX_TRANSFORMS {
        connector.fail::<()>(
            "transforms",
            "passes the limit of 200",
            "split the connector",
        );
        names.clear();
    }
    let takes_tombstones = match class {
        SinkClass::Jdbc(Vendor::Confluent | Vendor::Aiven) => {
            connector.flag("delete.enabled", false)
        }
        SinkClass::S3 => false,
        _ => true,
    };
    for name in names {
        let keys = connector.under("transforms").under(&name);
        let mut transform = Transform {
            keys: keys.clone(),
            condition: Condition::Always,
            chosen_names: None,
            chain: &mut chain,
            is_schemaless,
        };
        // After an error the transform is still read, for its own errors.
        if let Some(condition) = transform.read_predicate(connector) {
            transform.condition = condition;
        }
        match transform.read(&name, takes_tombstones) {
            Some(()) => keys.check_rest(&options::TRANSFORM),
            None => keys.pass_over(),
        }
    }
    chain
}

/// The class of a transform or a predicate, without its package if that is Kafka's.
fn class_of(keys: &Keys<'_>) -> Option<String> {
    let class = keys.require("type", "name its class")?.value;
    let own = class.strip_prefix(KAFKA).unwrap_or(&class);
    Some(own.strip_prefix("predicates.").unwrap_or(own).to_owned())
}

fn refuse_class<T>(keys: &Keys<'_>, class: &str) -> Option<T> {
    keys.pass_over();
    keys.fail(
        "type",
        &format!("is {}, which is not supported", shown(class)),
        "Offtake has Apache Kafka's own and Debezium's `ExtractNewRecordState`. Import the rest, \
         and add a `jq` or `python` step",
    )
}

impl Transform<'_, '_> {
    fn read_predicate(&mut self, connector: &Keys<'_>) -> Option<Condition> {
        let (transform, chain) = (&self.keys, &self.chain);
        let is_negated = transform.flag("negate", false);
        let Some(name) = transform.text("predicate") else {
            return Some(Condition::Always);
        };
        if !connector.list("predicates").contains(&name.value) {
            return transform.fail("predicate", "names none of `predicates`", "list it there");
        }
        let keys = connector.under("predicates").under(&name.value);
        let test = match class_of(&keys)?.as_str() {
            "RecordIsTombstone" => Map::of("tombstone", true),
            "HasHeaderKey" => {
                let header = keys.require("name", "name the header")?;
                match chain.headers.get(&header.value) {
                    None => Map::of("header", header),
                    Some(Some(is_there)) => return Some(Condition::known(*is_there != is_negated)),
                    Some(None) => {
                        let why =
                            "is a header that an earlier transform changes for some records only";
                        return keys.fail("name", why, "use that transform's predicate here");
                    }
                }
            }
            "TopicNameMatches" => {
                let pattern = java::topic_pattern(&keys, "pattern")?;
                self.chosen_names = chain.routed_topics().map(|topics| {
                    let names = topics.iter().map(|(_, name)| name.clone());
                    names
                        .filter(|name| pattern.fits(name) != is_negated)
                        .collect()
                });
                match chain.topics_matching(&pattern) {
                    Some(topics) if topics.is_empty() => return Some(Condition::known(is_negated)),
                    Some(topics) => Map::of("topic", topics),
                    None => return routers::refuse_after_router(&keys, "pattern"),
                }
            }
            other => return refuse_class(&keys, other),
        };
        Some(Condition::tested(test, is_negated))
    }

    fn read(&mut self, name: &str, takes_tombstones: bool) -> Option<()> {
        let class = class_of(&self.keys)?;
        match class.split_once('$').unwrap_or((&class, "")) {
            ("Filter", "") => self.push(Action::Change(Vec::new(), Map::of("discard", true))),
            ("RegexRouter", "") => routers::by_regex(self)?,
            ("TimestampRouter", "") => routers::by_time(self)?,
            ("ValueToKey", "") => keys::from_value(self, name)?,
            ("InsertHeader", "") => {
                let header = self.keys.require("header", "name the header")?;
                self.set_headers(vec![header.value], true);
            }
            ("DropHeaders", "") => self.set_headers(self.keys.list("headers"), false),
            ("HeaderFrom", part @ ("Key" | "Value")) => {
                self.set_headers(self.keys.list("headers"), true);
                let moves = self
                    .keys
                    .word("operation", &[("copy", false), ("move", true)]);
                match part {
                    "Value" if moves => self.push(Action::Drop(self.keys.list("fields"))),
                    _ if moves => self.set_key(None, name),
                    _ => {}
                }
            }
            ("io.debezium.transforms.ExtractNewRecordState" | "ExtractNewRecordState", "") => {
                unwrap::read(self, takes_tombstones);
            }
            // It names the schema, which no sink here goes by.
            ("SetSchemaMetadata", "Key" | "Value") => self.keys.pass_over(),
            (kind, "Key") if values::KINDS.contains(&kind) => keys::change(self, kind, name)?,
            (kind, "Value") if values::KINDS.contains(&kind) => values::read(self, kind)?,
            _ => return refuse_class(&self.keys, &class),
        }
        Some(())
    }

    fn span(&self) -> Span {
        self.keys.span_of("type")
    }

    fn push(&mut self, action: Action) {
        if !matches!(self.condition, Condition::Never) {
            let (condition, span) = (self.condition.clone(), self.span());
            self.chain.steps.push(Step {
                action,
                condition,
                span,
            });
        }
    }

    fn set_headers(&mut self, names: Vec<String>, is_there: bool) {
        let is_there = match self.condition {
            Condition::Never => return,
            Condition::Always => Some(is_there),
            Condition::Tested(_) => None,
        };
        self.chain
            .headers
            .extend(names.into_iter().map(|name| (name, is_there)));
    }

    /// `None` is a key that cannot be told. `name` is the transform's.
    fn set_key(&mut self, key: Option<Key>, name: &str) {
        let key = match self.condition {
            Condition::Never => return,
            Condition::Always => key,
            Condition::Tested(_) => None,
        };
        let unknown = Key::Unknown(Spanned::new(name.to_owned(), self.span()));
        self.chain.key = key.unwrap_or(unknown);
    }
}
