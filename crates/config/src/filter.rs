//! A sink's `filter`: tests on a message, some of which change it.

use offtake_core::{Edit, Filter, Keyword, Operand, Operator, ValueType};

use crate::definition::KeySet;
use crate::definition::Syntax::{Either, Keys, List, SameKeys};
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::message::{MESSAGE_TEMPLATE, REGEX, SYSLOG_FACILITY, SYSLOG_LEVEL};
use crate::value_type::{ANY_TEXT, Custom, FLAG, ListOf, TEXT, Words};

/// A record is written once for each of the filters that it passes.
pub(crate) const FILTERS: Custom<Vec<Filter>> = Custom {
    syntax: Either(&[&Keys(&TEST_KEYS), &Keys(&EACH_KEYS)]),
    read: filters,
};

const EACH_KEYS: KeySet = KeySet {
    id: "each",
    title: "Filter with each",
    keys: &[&[&EACH]],
};
const EACH: Required = Key::required(
    "each",
    &List(&Keys(&TEST_KEYS)),
    "[{level: err}, {program: cron}]",
    "The record is written once for each filter of the list that it passes.",
);

/// In the order in which the tests of one map are tried.
const TEST_KEYS: KeySet = KeySet {
    id: "test",
    title: "Filter",
    keys: &[&[
        &ALL,
        &ANY,
        &NOT,
        &LEVEL,
        &FACILITY,
        &HOST,
        &PROGRAM,
        &MESSAGE,
        &MATCH,
        &IN_LIST,
        &COMPARE,
        &TAGS,
        &PARSE_JSON,
        &PARSE_PAIRS,
        &SET,
        &REPLACE,
        &UNSET,
    ]],
};
const NOT_TESTED: &str = "not tested";
const NO_CHANGE: &str = "no change";
const ALL: Key<Vec<Filter>> = Key::optional(
    "all",
    &ListOf(&NESTED),
    NOT_TESTED,
    "Passes if all of these filters do, tried in their order.",
);
const ANY: Key<Vec<Filter>> = Key::optional(
    "any",
    &ListOf(&NESTED),
    NOT_TESTED,
    "Passes at the first of these filters that does.",
);
const NOT: Key<Filter> = Key::optional("not", &NESTED, NOT_TESTED, "Passes if this filter fails.");
const LEVEL: Key<Vec<u8>> = Key::optional(
    "level",
    &ListOf(&SYSLOG_LEVEL),
    NOT_TESTED,
    "Passes if the message's level is one of these.",
);
const FACILITY: Key<Vec<u8>> = Key::optional(
    "facility",
    &ListOf(&SYSLOG_FACILITY),
    NOT_TESTED,
    "Passes if the message's facility is one of these.",
);
const HOST: Key<String> = Key::optional(
    "host",
    &REGEX,
    NOT_TESTED,
    "Passes if it is found in the host.",
);
const PROGRAM: Key<String> = Key::optional(
    "program",
    &REGEX,
    NOT_TESTED,
    "Passes if it is found in the program.",
);
const MESSAGE: Key<String> = Key::optional(
    "message",
    &REGEX,
    NOT_TESTED,
    "Passes if it is found in the message.",
);
const MATCH: Key<Filter> = Key::optional(
    "match",
    &Custom {
        syntax: Keys(&MATCH_KEYS),
        read: matches,
    },
    NOT_TESTED,
    "Passes if a pattern is found in a template's text.",
);
const IN_LIST: Key<Filter> = Key::optional(
    "in_list",
    &Custom {
        syntax: Keys(&IN_LIST_KEYS),
        read: in_list,
    },
    NOT_TESTED,
    "Passes if a template's text is one of some values.",
);
const COMPARE: Key<Filter> = Key::optional(
    "compare",
    &Custom {
        syntax: Keys(&COMPARE_KEYS),
        read: compare,
    },
    NOT_TESTED,
    "Passes if a [comparison](sinks.md#comparisons) holds.",
);
const TAGS: Key<Vec<String>> = Key::optional(
    "tags",
    &ListOf(&TEXT),
    NOT_TESTED,
    "Passes if the message has one of these tags.",
);
const PARSE_JSON: Key<Edit> = Key::optional(
    "parse_json",
    &Custom {
        syntax: Keys(&PARSE_JSON_KEYS),
        read: parse_json,
    },
    NO_CHANGE,
    "Stores each member of a JSON text, under a name such as `PREFIXuser.id`. It fails if there \
     is no JSON.",
);
const PARSE_PAIRS: Key<Edit> = Key::optional(
    "parse_pairs",
    &Custom {
        syntax: Keys(&PARSE_PAIRS_KEYS),
        read: parse_pairs,
    },
    NO_CHANGE,
    "Stores each pair of a text such as `a=1, b=\"two words\"`.",
);
const SET: Key<Edit> = Key::optional(
    "set",
    &Custom {
        syntax: Keys(&SET_KEYS),
        read: set,
    },
    NO_CHANGE,
    "Stores a value under a name.",
);
const REPLACE: Key<Edit> = Key::optional(
    "replace",
    &Custom {
        syntax: Keys(&REPLACE_KEYS),
        read: replace,
    },
    NO_CHANGE,
    "Replaces what a pattern matches in a value.",
);
const UNSET: Key<String> = Key::optional(
    "unset",
    &VALUE_NAME,
    NO_CHANGE,
    "Removes the value of this name.",
);

const NESTED: Custom<Filter> = Custom {
    syntax: SameKeys,
    read: filter,
};
const VALUE_NAME: Custom<String> = Custom::text("name", value_name);
const OPERAND: Custom<Operand> = Custom {
    syntax: Either(&[&MESSAGE_TEMPLATE, &Keys(&OPERAND_KEYS)]),
    read: operand,
};

const MATCH_KEYS: KeySet = KeySet {
    id: "match",
    title: "Match",
    keys: &[&[&MATCH_TEMPLATE, &MATCH_PATTERN, &MATCH_STORE]],
};
const MATCH_TEMPLATE: Required<String> = Key::required(
    "template",
    &MESSAGE_TEMPLATE,
    "$PID",
    "Makes the text that is searched.",
);
const MATCH_PATTERN: Required<String> =
    Key::required("pattern", &REGEX, "^1", "What is searched for.");
const MATCH_STORE: Defaulted<bool> = Key::defaulted(
    "store",
    &FLAG,
    "false",
    "Whether the pattern's groups are stored, as `$1` and by their names.",
);

const IN_LIST_KEYS: KeySet = KeySet {
    id: "in_list",
    title: "In list",
    keys: &[&[&IN_LIST_TEMPLATE, &VALUES]],
};
const IN_LIST_TEMPLATE: Required<String> = Key::required(
    "template",
    &MESSAGE_TEMPLATE,
    "$HOST",
    "Makes the text that is looked up.",
);
const VALUES: Required<Vec<String>> = Key::required(
    "values",
    &ListOf(&ANY_TEXT),
    "[a, b]",
    "The texts that pass.",
);

const COMPARE_KEYS: KeySet = KeySet {
    id: "compare",
    title: "Compare",
    keys: &[&[&LEFT, &OPERATOR, &RIGHT]],
};
const LEFT: Required<Operand> = Key::required("left", &OPERAND, "$PID", "The left side.");
const OPERATOR: Required<Operator> = Key::required(
    "operator",
    &Words(Operator::KEYWORDS),
    "eq",
    "[How the sides are compared](sinks.md#comparisons).",
);
const RIGHT: Required<Operand> = Key::required("right", &OPERAND, "$PID", "The right side.");

const OPERAND_KEYS: KeySet = KeySet {
    id: "operand",
    title: "Typed template",
    keys: &[&[&OPERAND_TEMPLATE, &OPERAND_TYPE]],
};
const OPERAND_TEMPLATE: Required<String> =
    Key::required("template", &MESSAGE_TEMPLATE, "$PID", "Makes the value.");
const OPERAND_TYPE: Key<ValueType> = Key::optional(
    "type",
    &Words(ValueType::KEYWORDS),
    "the template's own",
    "The type that the value is cast to.",
);

const PARSE_JSON_KEYS: KeySet = KeySet {
    id: "parse_json",
    title: "Parse JSON",
    keys: &[&[&PARSED_TEMPLATE, &PREFIX, &MARKER]],
};
const PARSED_TEMPLATE: Defaulted<String> = Key::defaulted(
    "template",
    &MESSAGE_TEMPLATE,
    "$MESSAGE",
    "Makes the text that is parsed.",
);
const PREFIX: Defaulted<String> = Key::defaulted(
    "prefix",
    &ANY_TEXT,
    "",
    "Comes before each name that is stored.",
);
const MARKER: Defaulted<String> =
    Key::defaulted("marker", &ANY_TEXT, "", "The text that the JSON follows.");

const PARSE_PAIRS_KEYS: KeySet = KeySet {
    id: "parse_pairs",
    title: "Parse pairs",
    keys: &[&[&PARSED_TEMPLATE, &PREFIX, &VALUE_SEPARATOR, &PAIR_SEPARATOR]],
};
const VALUE_SEPARATOR: Defaulted<u8> = Key::defaulted(
    "value_separator",
    &Custom::text("ASCII character", character),
    "=",
    "Stands between a name and its value.",
);
const PAIR_SEPARATOR: Defaulted<String> = Key::defaulted(
    "pair_separator",
    &ANY_TEXT,
    ", ",
    "Stands between two pairs.",
);

const SET_KEYS: KeySet = KeySet {
    id: "set",
    title: "Set",
    keys: &[&[&SET_NAME, &SET_VALUE]],
};
const SET_NAME: Required<String> = Key::required(
    "name",
    &VALUE_NAME,
    "HOST",
    "The name under which the value is stored.",
);
const SET_VALUE: Required<Operand> =
    Key::required("value", &OPERAND, "$PROGRAM", "The value to store.");

const REPLACE_KEYS: KeySet = KeySet {
    id: "replace",
    title: "Replace",
    keys: &[&[
        &REPLACE_NAME,
        &REPLACE_PATTERN,
        &REPLACEMENT,
        &GLOBAL,
        &REPLACE_STORE,
    ]],
};
const REPLACE_NAME: Required<String> = Key::required(
    "name",
    &VALUE_NAME,
    "MESSAGE",
    "The name of the value that is changed.",
);
const REPLACE_PATTERN: Required<String> =
    Key::required("pattern", &REGEX, "'[0-9]+'", "What is replaced.");
const REPLACEMENT: Required<String> =
    Key::required("template", &MESSAGE_TEMPLATE, "N", "Makes the replacement.");
const GLOBAL: Defaulted<bool> = Key::defaulted(
    "global",
    &FLAG,
    "false",
    "Whether each match is replaced, and not only the first.",
);
const REPLACE_STORE: Defaulted<bool> = Key::defaulted(
    "store",
    &FLAG,
    "true",
    "Whether the pattern's groups are stored, so that the template can use them.",
);

fn filters(item: &Item<'_>) -> Option<Vec<Filter>> {
    // Beside other keys, or empty, `each` is reported as an unknown test.
    if let Some(each) = item.peek(&EACH)
        && item.entries()?.len() == 1
        && !each.list().is_empty()
    {
        return Some(each.list().iter().filter_map(filter).collect());
    }
    Some(vec![filter(item)?])
}

/// All the tests of one map must pass.
fn filter(item: &Item<'_>) -> Option<Filter> {
    let section = item.section(&TEST_KEYS)?;
    let found_in = |subject: &'static str| {
        move |pattern| Filter::Matches {
            subject: subject.into(),
            pattern,
        }
    };
    let tests = [
        section.read(&ALL).map(Filter::All),
        section.read(&ANY).map(Filter::Any),
        section.read(&NOT).map(|inner| Filter::Not(Box::new(inner))),
        section.read(&LEVEL).map(Filter::Levels),
        section.read(&FACILITY).map(Filter::Facilities),
        section.read(&HOST).map(found_in("$FULLHOST")),
        section.read(&PROGRAM).map(found_in("$PROGRAM")),
        section.read(&MESSAGE).map(found_in("$MESSAGE")),
        section.read(&MATCH),
        section.read(&IN_LIST),
        section.read(&COMPARE),
        section.read(&TAGS).map(Filter::Tags),
        section.read(&PARSE_JSON).map(Filter::Edit),
        section.read(&PARSE_PAIRS).map(Filter::Edit),
        section.read(&SET).map(Filter::Edit),
        section.read(&REPLACE).map(Filter::Edit),
        section
            .read(&UNSET)
            .map(|name| Filter::Edit(Edit::Unset { name })),
    ];
    let mut tests: Vec<_> = tests.into_iter().flatten().collect();
    if tests.len() == 1 {
        tests.pop()
    } else {
        Some(Filter::All(tests))
    }
}

fn matches(item: &Item<'_>) -> Option<Filter> {
    let section = item.section(&MATCH_KEYS)?;
    let subject = section.read_required(&MATCH_TEMPLATE);
    let pattern = section.read_required(&MATCH_PATTERN)?;
    let subject = subject?;
    if section.value(&MATCH_STORE) {
        Some(Filter::Edit(Edit::Capture { subject, pattern }))
    } else {
        Some(Filter::Matches { subject, pattern })
    }
}

fn in_list(item: &Item<'_>) -> Option<Filter> {
    let section = item.section(&IN_LIST_KEYS)?;
    let subject = section.read_required(&IN_LIST_TEMPLATE);
    let values = section.read_required(&VALUES)?;
    Some(Filter::InList {
        subject: subject?,
        values,
    })
}

fn compare(item: &Item<'_>) -> Option<Filter> {
    let section = item.section(&COMPARE_KEYS)?;
    let left = section.read_required(&LEFT);
    let right = section.read_required(&RIGHT);
    let operator = section.read_required(&OPERATOR)?;
    Some(Filter::Compare(left?, operator, right?))
}

fn set(item: &Item<'_>) -> Option<Edit> {
    let section = item.section(&SET_KEYS)?;
    let name = section.read_required(&SET_NAME);
    Some(Edit::Set {
        value: section.read_required(&SET_VALUE)?,
        name: name?,
    })
}

fn replace(item: &Item<'_>) -> Option<Edit> {
    let section = item.section(&REPLACE_KEYS)?;
    let name = section.read_required(&REPLACE_NAME);
    let pattern = section.read_required(&REPLACE_PATTERN);
    Some(Edit::Replace {
        template: section.read_required(&REPLACEMENT)?,
        name: name?,
        pattern: pattern?,
        is_global: section.value(&GLOBAL),
        stores_groups: section.value(&REPLACE_STORE),
    })
}

fn parse_json(item: &Item<'_>) -> Option<Edit> {
    let section = item.section(&PARSE_JSON_KEYS)?;
    Some(Edit::ParseJson {
        prefix: section.value(&PREFIX),
        marker: section.value(&MARKER),
        subject: section.value(&PARSED_TEMPLATE),
    })
}

fn parse_pairs(item: &Item<'_>) -> Option<Edit> {
    let section = item.section(&PARSE_PAIRS_KEYS)?;
    Some(Edit::ParsePairs {
        value_separator: section.value(&VALUE_SEPARATOR),
        pair_separator: section.value_with(&PAIR_SEPARATOR, |item| {
            PAIR_SEPARATOR.read(item).filter(|text| !text.is_empty())
        }),
        subject: section.value(&PARSED_TEMPLATE),
        prefix: section.value(&PREFIX),
    })
}

fn character(item: &Item<'_>) -> Option<u8> {
    match item.any_text()?.as_bytes() {
        &[byte] => Some(byte),
        _ => item.invalid("one ASCII character", "write it like `':'`"),
    }
}

fn operand(item: &Item<'_>) -> Option<Operand> {
    if !item.is_map() {
        return Some(Operand {
            template: OPERAND_TEMPLATE.read(item)?,
            cast: None,
        });
    }
    let section = item.section(&OPERAND_KEYS)?;
    Some(Operand {
        cast: section.read(&OPERAND_TYPE),
        template: section.read_required(&OPERAND_TEMPLATE)?,
    })
}

fn value_name(item: &Item<'_>) -> Option<String> {
    let name = item.text()?;
    match offtake_messages::check_name(&name) {
        Ok(()) => Some(name),
        Err(why) => item.fail(
            format!("this value cannot be changed: {why}"),
            "use another name",
        ),
    }
}
