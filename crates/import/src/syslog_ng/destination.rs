//! Translates `file()`, `stdout()` and `kafka()` destinations into sinks, and says which others are
//! left to syslog-ng.

use super::objects::Objects;
use super::options;
use super::paths::RoutedDestination;
use super::settings::{DriverSettings, NameValue};
use super::syntax::{NodeKind, SyntaxNode};
use super::templates::quoted;
use crate::document::Map;
use crate::reporter::Reporter;
use crate::span::Spanned;

const LINE: &str = "$STAMP $FULLHOST $MSGHDR$MSG\n";
const KAFKA_MESSAGE: &str = "$ISODATE $HOST $MSGHDR$MSG";

/// How the paths of consoles and terminals start. `/dev/tty` alone is that of the user who runs
/// Offtake.
const TERMINALS: [&str; 5] = [
    "/dev/console",
    "/dev/xconsole",
    "/dev/tty",
    "/dev/pts/",
    "/dev/vc/",
];

fn path_of(driver: &SyntaxNode) -> &str {
    driver.arguments().first().map_or("", SyntaxNode::name)
}

/// Whether it shows messages to people. Waiting for one of these would hold all others up.
fn is_terminal(driver: &SyntaxNode) -> bool {
    let path = path_of(driver);
    let is_device = TERMINALS.iter().any(|start| path.starts_with(start));
    match driver.keyword().as_str() {
        "usertty" | "getvirtconsole" => true,
        "pipe" | "fifo" => path.ends_with("xconsole") || is_device,
        "file" => path != "/dev/tty" && is_device,
        _ => false,
    }
}

/// Warns of each terminal. With nothing else, the positions would move past records that were
/// written nowhere.
pub fn without_terminals<'a>(
    destinations: Vec<RoutedDestination<'a>>,
    reporter: &Reporter,
) -> Option<Vec<RoutedDestination<'a>>> {
    let (terminals, others): (Vec<_>, Vec<_>) = destinations
        .into_iter()
        .partition(|destination| is_terminal(destination.driver));
    if others.is_empty()
        && terminals
            .iter()
            .all(|terminal| terminal.driver.keyword() == "file")
    {
        // There is no other destination to hold up.
        return Some(terminals);
    }
    for RoutedDestination { driver, .. } in &terminals {
        let shown = format!(
            "`{}({})`",
            driver.keyword(),
            offtake_core::text::excerpt(path_of(driver).as_bytes())
        );
        if others.is_empty() {
            let message = format!(
                "{shown} is not supported, and no other destination gets this source's records"
            );
            return reporter.fail(driver.span, message, "use `file()` or `stdout()`");
        }
        let remedy =
            "terminals are not written to. Use `file()` or `stdout()` for records that it must get";
        reporter.warn(
            driver.span,
            format!("{shown} is left to syslog-ng, and gets no records from Kafka"),
            remedy,
        );
        if driver.keyword() == "file" {
            reporter.note_correction(format!(
                "{shown} is no longer written to; a `file` sink in the imported file still is"
            ));
        }
    }
    Some(others)
}

pub fn read<'a>(driver: &'a SyntaxNode, objects: &Objects<'a>) -> Option<Map> {
    let reporter = objects.reporter;
    let kind = driver.keyword();
    let NodeKind::Call(name, arguments) = &driver.kind else {
        return reporter.fail(
            driver.span,
            "this is no driver that is supported in a destination",
            "use `file()`, `stdout()` or `kafka()`",
        );
    };
    if ["pipe", "fifo"].contains(&kind.as_str()) && path_of(driver) != "/dev/stdout" {
        let remedy = "use `file()`, or `stdout()` and send Offtake's output into the pipe";
        return reporter.fail(
            driver.span,
            "a named pipe is not supported, and its reader would get no records",
            remedy,
        );
    }
    options::DESTINATIONS.check(reporter, name, driver.span)?;
    let table = if kind.starts_with("kafka") {
        &options::KAFKA
    } else {
        &options::FILE
    };
    let has_path = ["file", "pipe", "fifo"].contains(&kind.as_str());
    let settings = DriverSettings::read(
        arguments.iter().skip(usize::from(has_path)),
        table,
        driver.span,
        reporter,
    )
    .with_global(&objects.global);
    settings.refuse_if_on("template-escape", options::NO_ESCAPING);
    if let Some(Spanned { value: 1.., span }) = settings.number("suppress") {
        reporter.error(
            span,
            "`suppress()` is not supported",
            "repeated messages are all written. Remove it",
        );
    }
    let is_one_line = settings
        .flags(&options::DESTINATION_FLAGS)
        .has("no-multi-line");
    let template = |names, default: &str| {
        let text = objects.template(
            settings
                .text(names)
                .unwrap_or(Spanned::new(default.to_owned(), driver.span)),
        )?;
        if is_one_line {
            on_one_line(text, reporter)
        } else {
            Some(text)
        }
    };
    let sink = match kind.as_str() {
        "stdout" => {
            Map::of("kind", "stdout").with("template", template("template file-template", LINE)?)
        }
        _ if has_path => file(arguments.first(), &settings, objects)?
            .with("template", template("template file-template", LINE)?),
        _ => kafka(&settings, objects)?
            .with("template", template("message template", KAFKA_MESSAGE)?),
    };
    Some(
        sink.with_some("time", time_settings(&settings).non_empty())
            .with_some("on_bad_cast", on_bad_cast(&settings)),
    )
}

fn time_settings(settings: &DriverSettings<'_>) -> Map {
    let stamps = [
        ("rfc3164", "bsd"),
        ("bsd", "bsd"),
        ("rfc3339", "iso"),
        ("iso", "iso"),
        ("full", "full"),
        ("unix", "unix"),
        ("utc", "unix"),
    ];
    let stamp = settings.parsed("ts-format", "bsd, iso, full or unix", |text| {
        Some(stamps.iter().find(|(known, _)| *known == text)?.1)
    });
    Map::default()
        .with_some("zone", settings.text("time-zone send-time-zone"))
        .with_some("path_zone", settings.text("local-time-zone"))
        .with_some(
            "fraction_digits",
            settings
                .number("frac-digits")
                .map(|digits| digits.map(|digits| digits.min(6))),
        )
        .with_some("stamp", stamp)
}

fn on_bad_cast(settings: &DriverSettings<'_>) -> Option<Spanned<&'static str>> {
    let choice = settings.parsed(
        "on-error",
        "drop-message, drop-property or fallback-to-string",
        |text| match text.replace('_', "-").trim_start_matches("silently-") {
            "drop-message" => Some("reject"),
            "drop-property" => Some("omit"),
            "fallback-to-string" => Some("text"),
            _ => None,
        },
    );
    let choice = choice.filter(|choice| choice.value != "reject")?;
    settings.reporter.note_correction(
        "`on-error()` is now honoured, so a message with a value that is not of its type is \
         written, and is no dead letter",
    );
    Some(choice)
}

fn on_one_line(
    Spanned {
        value: template,
        span,
    }: Spanned<String>,
    reporter: &Reporter,
) -> Option<Spanned<String>> {
    let line = template.strip_suffix('\n').or_else(|| {
        reporter.fail(
            span,
            "`flags(no-multi-line)` needs a template that ends in `\\n`",
            "put the flag on the source",
        )
    })?;
    Some(Spanned::new(
        format!("$(replace-delimiter '\r\n' ' ' {})\n", quoted(line)),
        span,
    ))
}

fn file(
    first: Option<&SyntaxNode>,
    settings: &DriverSettings<'_>,
    objects: &Objects<'_>,
) -> Option<Map> {
    let Spanned { value: path, span } = first.and_then(SyntaxNode::value).or_else(|| {
        settings.reporter.fail(
            settings.span,
            "`file()` needs a path",
            "put it first, in quotes",
        )
    })?;
    if path == "/dev/stdout" {
        return Some(Map::of("kind", "stdout"));
    }
    objects.note_dependencies(&path);
    let whole = objects
        .context
        .resolve("")
        .join(&path)
        .display()
        .to_string();
    let sink = Map::of("kind", "file");
    let sink = if path.contains('$') {
        sink.with("path_template", Spanned::new(whole, span))
    } else {
        sink.with(
            "path",
            Spanned::new(whole.replace('{', "{{").replace('}', "}}"), span),
        )
    };
    Some(sink.with_some("permissions", permissions(settings)))
}

/// `perm()` and `perm(-1)` leave them to the umask.
fn permissions(settings: &DriverSettings<'_>) -> Option<Spanned<String>> {
    let Some(call) = settings.last("perm") else {
        return Some(Spanned::new("0600".into(), settings.span));
    };
    if call
        .arguments()
        .first()
        .is_none_or(|bits| bits.name() == "-1")
    {
        return None;
    }
    let bits = settings.value_of(call)?;
    if !bits.value.starts_with('0') {
        let message = "`perm()` is read as octal here, where syslog-ng reads a number without a \
                       `0` in front as decimal";
        settings
            .reporter
            .warn(bits.span, message, "write it like `perm(0640)`");
    }
    Some(bits)
}

fn kafka(settings: &DriverSettings<'_>, objects: &Objects<'_>) -> Option<Map> {
    let reporter = settings.reporter;
    let mut properties = Map::default();
    let mut brokers = None;
    let mut hash = None;
    for NameValue { name, value } in settings.all("config").flat_map(|call| settings.pairs(call)) {
        match name.value.as_str() {
            "bootstrap.servers" | "metadata.broker.list" => brokers = Some(value),
            "partitioner" => hash = Some(value),
            other => properties.set(other, Spanned::new(value.value, name.span)),
        }
    }
    // The option wins over the property.
    if brokers.is_none() || settings.last("bootstrap-servers").is_some() {
        brokers = settings
            .require("bootstrap-servers")
            .and_then(|call| settings.value_of(call));
    }
    let topic = settings
        .value_of(settings.require("topic")?)?
        .map(|topic| topic.replace("${.kafka.topic}", "{topic}"));
    if topic.value.contains('$') {
        return reporter.fail(
            topic.span,
            "a topic's name can hold no macro but `${.kafka.topic}`",
            "write a destination for each topic, each with its filter",
        );
    }
    let key = match settings.text("key") {
        Some(key) => Some(objects.expand_template(key)?),
        None => None,
    };
    if hash.is_none() && key.is_some() {
        reporter.note_correction(
            "a `kafka()` destination now chooses partitions by murmur2, as syslog-ng does, and no \
             longer by CRC32, so keys move to other partitions; `config(\"partitioner\" => \
             \"consistent_random\")` keeps them where they were",
        );
    }
    let hash = hash.unwrap_or(Spanned::new("murmur2_random".to_owned(), settings.span));
    let partitioner = match hash.value.trim_end_matches("_random") {
        "consistent" => Map::of("partitioner", "crc32").with("keyless", "random"),
        known @ ("murmur2" | "fnv1a") => Map::of("partitioner", known).with("keyless", "random"),
        other => Map::of("partitioner", Spanned::new(other, hash.span)),
    };
    Some(
        Map::of("kind", "kafka")
            .with("brokers", brokers?)
            .with("topic", topic)
            .and(partitioner)
            .with(
                "keep",
                if key.is_some() {
                    vec!["key"]
                } else {
                    Vec::new()
                },
            )
            .with_some("key_template", key)
            .with_some("properties", properties.non_empty()),
    )
}
