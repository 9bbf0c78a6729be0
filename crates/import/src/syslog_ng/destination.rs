//! `file()`, `stdout()` and `kafka()` as destinations.

use super::objects::Objects;
use super::options;
use super::settings::Settings;
use super::syntax::{Form, Node};
use crate::Context;
use crate::document::{Map, Placed};

const LINE: &str = "$STAMP $HOST $MSGHDR$MSG\n";
const KAFKA_MESSAGE: &str = "$ISODATE $HOST $MSGHDR$MSG";

pub fn read<'a>(driver: &'a Node, objects: &Objects<'a>, context: &Context<'_>) -> Option<Map> {
    let (report, kind) = (objects.report, driver.keyword());
    let Form::Call(name, arguments) = &driver.form else {
        return report.fault(
            driver.at,
            "this is no driver that is supported in a destination",
            "use `file()`, `stdout()` or `kafka()`",
        );
    };
    options::DESTINATIONS.admits(report, name, driver.at).then_some(())?;
    let table = if kind.starts_with("kafka") { &options::KAFKA } else { &options::FILE };
    let settings = Settings::read(arguments.iter().skip(usize::from(kind == "file")), table, driver.at, report)
        .over(&objects.global);
    settings.refuse_if_on("template-escape", options::NO_ESCAPING);
    // None is honoured, so this only reports them.
    settings.flags(&options::DESTINATION_FLAGS);
    let template = |names, default: &str| {
        settings.text(names).map_or(Some(Placed(default.to_owned(), driver.at)), |text| objects.template(text))
    };
    let sink = match kind.as_str() {
        "stdout" => Map::of("kind", "stdout").with("template", template("template file-template", LINE)?),
        "file" => {
            file(arguments.first(), &settings, context)?.with("template", template("template file-template", LINE)?)
        }
        _ => kafka(&settings)?.with("template", template("message template", KAFKA_MESSAGE)?),
    };
    let stamps = [
        ("rfc3164", "bsd"),
        ("bsd", "bsd"),
        ("rfc3339", "iso"),
        ("iso", "iso"),
        ("full", "full"),
        ("unix", "unix"),
        ("utc", "unix"),
    ];
    let stamp = settings
        .parsed("ts-format", "bsd, iso, full or unix", |text| Some(stamps.iter().find(|(known, _)| *known == text)?.1));
    let time = Map::default()
        .with_some("zone", settings.text("time-zone send-time-zone"))
        .with_some("path_zone", settings.text("local-time-zone"))
        .with_some("fraction_digits", settings.number("frac-digits").map(|digits| digits.map(|digits| digits.min(6))))
        .with_some("stamp", stamp);
    Some(sink.with_some("time", time.non_empty()))
}

fn file(first: Option<&Node>, settings: &Settings<'_>, context: &Context<'_>) -> Option<Map> {
    let Placed(path, at) = first
        .and_then(Node::value)
        .or_else(|| settings.report.fault(settings.at, "`file()` needs a path", "put it first, in quotes"))?;
    if path == "/dev/stdout" {
        return Some(Map::of("kind", "stdout"));
    }
    let whole = context.resolve("").join(&path).display().to_string();
    let (key, path) = if path.contains('$') {
        ("path_template", whole)
    } else {
        ("path", whole.replace('{', "{{").replace('}', "}}"))
    };
    let permissions = settings.text("perm").unwrap_or(Placed("0600".into(), at));
    Some(
        Map::of("kind", "file")
            .with(key, Placed(path, at))
            .with_some("permissions", Some(permissions).filter(|bits| bits.0 != "-1")),
    )
}

fn kafka(settings: &Settings<'_>) -> Option<Map> {
    let report = settings.report;
    let (mut properties, mut brokers, mut hash) = (Map::default(), None, None);
    for (Placed(name, at), value) in settings.all("config").flat_map(|call| settings.pairs(call)) {
        match name.as_str() {
            "bootstrap.servers" | "metadata.broker.list" => brokers = Some(value),
            "partitioner" => hash = Some(value),
            _ => properties.set(&name, Placed(value.0, at)),
        }
    }
    let brokers = brokers.filter(|_| settings.last("bootstrap-servers").is_none());
    let brokers = brokers.or_else(|| settings.value_of(settings.require("bootstrap-servers")?));
    let topic = settings.value_of(settings.require("topic")?)?.map(|topic| topic.replace("${.kafka.topic}", "{topic}"));
    if topic.0.contains('$') {
        return report.fault(
            topic.1,
            "a topic's name can hold no macro but `${.kafka.topic}`",
            "write a destination for each topic, each with its filter",
        );
    }
    let key = settings.text("key");
    if hash.is_none() && key.is_some() {
        report.corrected(
            "a `kafka()` destination now chooses partitions by murmur2, as syslog-ng does, and no longer by CRC32, so keys \
             move to other partitions; `config(\"partitioner\" => \"consistent_random\")` keeps them where they were",
        );
    }
    let hash = hash.unwrap_or(Placed("murmur2_random".to_owned(), settings.at));
    let partitioner = match hash.0.trim_end_matches("_random") {
        "consistent" => Map::of("partitioner", "crc32").with("keyless", "random"),
        known @ ("murmur2" | "fnv1a") => Map::of("partitioner", known).with("keyless", "random"),
        other => Map::of("partitioner", Placed(other, hash.1)),
    };
    Some(
        Map::of("kind", "kafka")
            .with("brokers", brokers?)
            .with("topic", topic)
            .and(partitioner)
            .with("keep", Vec::from_iter(key.is_some().then_some("key")))
            .with_some("key_template", key)
            .with_some("properties", properties.non_empty()),
    )
}
