//! `source.topics`, and the strategy that follows from it.

use offtake_core::{Strategy, TOPIC_NAME_RULE, TopicEntry, TopicName, TopicRename, TopicSelection};

use crate::definition::KeySet;
use crate::definition::Syntax::{Either, Keys, List, Text};
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::placeholders::{TemplateUse, template};
use crate::value_type::{Custom, ListOf};

pub(crate) const TOPICS: Required = Key::required(
    "topics",
    &List(&Either(&[&TOPIC_NAME, &Keys(&TOPIC_KEYS)])),
    "[orders]",
    "The topics to read. See [Reading from Kafka](kafka.md).",
);

pub(crate) const EXCLUDE: Key<Vec<TopicName>> = Key::optional(
    "exclude",
    &ListOf(&TOPIC_NAME),
    "none",
    "Topics that the patterns in `topics` leave out.",
);

pub(crate) const RENAME: Key<Vec<TopicRename>> = Key::optional(
    "rename",
    &ListOf(&Custom {
        syntax: Keys(&RENAME_KEYS),
        read: rename,
    }),
    "none",
    "Changes what `{topic}` stands for in the names of tables, topics and paths. Each entry is \
     tried on what the one before has given.",
);
const RENAME_KEYS: KeySet = KeySet {
    id: "topic_rename",
    title: "Renaming of topics",
    keys: &[&[&OLD_NAME, &NEW_NAME]],
};
const OLD_NAME: Required<TopicName> = Key::required(
    "from",
    &TOPIC_NAME,
    "'shop\\.(.*)'",
    "The names that it is for.",
);
const NEW_NAME: Required = Key::required(
    "to",
    &Text("text"),
    "'{1}'",
    "The new name. It may hold `{topic}` and the captures of `from`, as `{1}`.",
);

pub(crate) const TOPIC_NAME: Custom<TopicName> = Custom::text("name or pattern", name);
const TOPIC_KEYS: KeySet = KeySet {
    id: "topic",
    title: "Source topic",
    keys: &[&[&NAME, &PARTITIONS]],
};
const NAME: Required<TopicName> = Key::required(
    "name",
    &TOPIC_NAME,
    "orders",
    "A topic's name, or a regular expression for several.",
);
const PARTITIONS: Defaulted<PartitionChoice> = Key::defaulted(
    "partitions",
    &Custom {
        syntax: List(&Text("number or `all`")),
        read: partitions,
    },
    "all",
    "The partitions to read. A pattern cannot have numbers.",
);

/// Stands for `all` in a list of partitions.
const ALL_PARTITIONS: i32 = -1;

enum PartitionChoice {
    All,
    Listed(Vec<i32>),
}

pub(crate) fn read(topics: &Item<'_>, hint: Strategy) -> Option<(TopicSelection, Strategy)> {
    let items = topics.list();
    if items.is_empty() {
        return topics.fail(
            "`source.topics` is empty",
            "name a topic, as in `topics: [orders]`",
        );
    }
    let mut entries: Vec<(TopicEntry, &Item<'_>)> = Vec::new();
    for (entry, item) in items.iter().filter_map(|item| Some((entry(item)?, item))) {
        let Some((earlier, _)) = entries
            .iter_mut()
            .find(|(earlier, _)| earlier.name == entry.name)
        else {
            entries.push((entry, item));
            continue;
        };
        match (&mut earlier.partitions, entry.partitions) {
            (None, None) => {}
            (Some(listed), Some(more)) => listed.extend(more),
            _ => item.error(
                format!(
                    "topic `{}` is listed both with all its partitions and with some",
                    entry.name.written()
                ),
                "keep one of the two entries",
            ),
        }
    }

    let takes_all = entries.iter().any(|(entry, _)| entry.partitions.is_none());
    for (entry, item) in &mut entries {
        let name = entry.name.written();
        let Some(listed) = &mut entry.partitions else {
            continue;
        };
        listed.sort_unstable();
        listed.dedup();
        if hint == Strategy::Subscribe && listed.len() > 1 {
            item.error(
                format!(
                    "`strategy: subscribe` cannot read several chosen partitions of topic \
                     `{name}`, since a subscription is to whole topics"
                ),
                "use `strategy: assign`, or `partitions: all`",
            );
        } else if takes_all {
            item.warn(
                format!(
                    "all partitions of topic `{name}` are read, not only those listed, since \
                     another entry takes all of its partitions"
                ),
                "list the partitions of every topic, or move this one to a pipeline of its own",
            );
            entry.partitions = None;
        }
    }
    let selection = TopicSelection::new(entries.into_iter().map(|(entry, _)| entry).collect());
    Some((
        selection,
        if takes_all { Strategy::Subscribe } else { hint },
    ))
}

fn entry(item: &Item<'_>) -> Option<TopicEntry> {
    if !item.is_map() {
        return Some(TopicEntry {
            name: name(item)?,
            partitions: None,
        });
    }
    let section = item.section(&TOPIC_KEYS)?;
    let partitions = section.try_value(&PARTITIONS);
    let name = section.read_required(&NAME)?;
    match partitions? {
        PartitionChoice::All => Some(TopicEntry {
            name,
            partitions: None,
        }),
        PartitionChoice::Listed(_) if matches!(name, TopicName::Pattern { .. }) => item.fail(
            "a pattern cannot have partition numbers, since the topics that it will match are not \
             known",
            "use `partitions: all`, or name each topic",
        ),
        PartitionChoice::Listed(numbers) => Some(TopicEntry {
            name,
            partitions: Some(numbers),
        }),
    }
}

fn name(item: &Item<'_>) -> Option<TopicName> {
    let text = item.text()?;
    if !text.contains(['^', '$', '*', '+', '?', '[', '(', '{', '|', '\\'])
        && !offtake_core::is_legal_topic_name(&text)
    {
        return item.fail(
            format!(
                "{} is no legal topic name, and as a pattern it can match none",
                item.written()
            ),
            format!("{TOPIC_NAME_RULE}; write several topics as a list, as in `[a, b]`"),
        );
    }
    if text.ends_with('*')
        && text[..text.len() - 1]
            .ends_with(|c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    {
        item.warn(
            format!(
                "{} is a regular expression, in which `*` repeats the character before it",
                item.written()
            ),
            "for any ending, write `.*`",
        );
    }
    TopicName::parse(&text).ok().or_else(|| {
        item.fail(
            format!(
                "{} is neither a legal topic name nor a valid regular expression",
                item.written()
            ),
            "a pattern looks like `logs-.*`",
        )
    })
}

fn rename(item: &Item<'_>) -> Option<TopicRename> {
    let section = item.section(&RENAME_KEYS)?;
    let (from, to) = (
        section.read_required(&OLD_NAME),
        section.require(&NEW_NAME)?,
    );
    let from = from?;
    let matched = TopicSelection::new(vec![TopicEntry {
        name: from.clone(),
        partitions: None,
    }]);
    let to = template(to, &to.text()?, &matched, TemplateUse::Topic)?;
    Some(TopicRename { from, to })
}

fn partitions(item: &Item<'_>) -> Option<PartitionChoice> {
    let number = |text: &str| {
        if text.eq_ignore_ascii_case("all") {
            Some(ALL_PARTITIONS)
        } else {
            text.parse().ok().filter(|&number| number >= ALL_PARTITIONS)
        }
    };
    let numbers = |item: &Item<'_>| {
        item.parsed("partition numbers, or `all`", "`[0, 1]`", |text| {
            text.split(',')
                .map(|part| number(part.trim()))
                .collect::<Option<Vec<i32>>>()
        })
    };
    let listed: Vec<_> = item.list().iter().map(numbers).collect();
    let listed = listed.into_iter().collect::<Option<Vec<_>>>()?.concat();
    match (
        listed
            .iter()
            .filter(|&&number| number == ALL_PARTITIONS)
            .count(),
        listed.len(),
    ) {
        (_, 0) => item.fail(
            "the list of partitions is empty",
            "list some, or write `all`",
        ),
        (0, _) => Some(PartitionChoice::Listed(listed)),
        (all, length) if all == length => Some(PartitionChoice::All),
        _ => item.fail(
            "the list holds both all partitions and single ones",
            "keep `all`, or the numbers",
        ),
    }
}

/// Has `selection` leave out the topics that `list` names.
pub(crate) fn exclude(list: &Item<'_>, selection: &mut TopicSelection) {
    let excluded = EXCLUDE.read(list).unwrap_or_default();
    let is_excluded = |topic: &&str| excluded.iter().any(|name| name.matches(topic));
    if let Some(topic) = selection.exact_names().find(is_excluded) {
        list.error(
            format!("topic `{topic}` is both listed and excluded"),
            "remove it from one of the two",
        );
    }
    selection.excluded = excluded;
}
