//! What becomes of each of syslog-ng's options.

use crate::options::{OptionTable, honoured, ignored, refused, table};

pub const NO_ESCAPING: &str = "use `$(format-json)`, which escapes its values";
const OFF_ONLY: &str = "`no`, the default. `yes` is refused";
const NO_QUEUE: &str = "Kafka is the queue: a position moves only once its message is written";
const USE_A_STEP: &str = "use a `jq` or `python` step in the imported pipeline file";
const TIMING: &str = "Offtake has its own timing, and waits an outage out";

const RECEPTION: OptionTable = table(
    "a source, or `options`",
    &[
        honoured(
            "keep-hostname",
            "`message.flags`. By default `$HOST` is this machine",
        ),
        honoured(
            "keep-timestamp",
            "as in syslog-ng's `kafka()` source, a message keeps its time either way",
        ),
        honoured(
            "chain-hostnames long-hostnames use-fqdn normalize-hostnames",
            "`message.flags`",
        ),
        ignored(
            "check-hostname check-program",
            "syslog-ng's `kafka()` source passes over it too",
        ),
        ignored("use-dns dns-cache", "no message has an address to look up"),
        ignored(
            "log-iw-size",
            "`log-fetch-limit()` and `memory` bound what is in flight",
        ),
        ignored(
            "log-msg-size trim-large-messages",
            "no message is cut short",
        ),
        ignored("time-reopen", TIMING),
    ],
);

pub const SOURCE: OptionTable = OptionTable {
    title: "the `kafka()` source",
    rows: &[
        honoured("bootstrap-servers", "`brokers`"),
        honoured("topic", "`topics`"),
        honoured(
            "config",
            "`properties`; `group.id` is `group` under `persist-store(remote)`",
        ),
        honoured("strategy-hint", "`strategy`"),
        honoured(
            "persist-store",
            "`positions: local`, the default, or `broker`",
        ),
        honoured(
            "persist-name",
            "`name`; by default it comes from the source's name",
        ),
        honoured(
            "disable-bookmarks",
            "`positions: none`. Bookmarks that exist are still read",
        ),
        honoured("ignore-saved-bookmarks", "`resume: false`"),
        honoured("read-old-records", "`start` and `on_gap`; by default yes"),
        honoured("store-metadata", "the `.kafka.*` pairs; by default yes"),
        honoured(
            "workers",
            "`workers`, less the one that fetches; by default 2",
        ),
        honoured("separate-worker-queues", "`worker_queues`"),
        honoured("single-worker-queue", "`worker_queues`"),
        honoured("log-fetch-limit", "`buffer_records`; by default 10,000"),
        honoured("flags", "see the source's flags"),
        honoured("tags", "`message.tags`"),
        honoured("time-zone", "`message.timezone`"),
        honoured(
            "default-facility default-level default-priority default-severity",
            "`message.priority`. As in syslog-ng's `kafka()` source, it replaces the message's own",
        ),
        honoured("host-override", "`message.host`"),
        honoured("program-override log-prefix", "`message.program`"),
        honoured("use-syslogng-pid", OFF_ONLY),
        ignored(
            "log-fetch-delay log-fetch-retry-delay log-fetch-queue-full-delay",
            "reading blocks on its queue, and never sleeps",
        ),
        ignored("poll-timeout state-update-timeout", TIMING),
        ignored(
            "kafka-logging internal",
            "librdkafka's warnings go to Offtake's log",
        ),
        refused(
            "format sdata-prefix",
            "use `flags(no-parse)`, or a `jq` step in the imported pipeline file",
        ),
        refused("hook-commands", "run the commands from the service's unit"),
    ],
    shares: &[&RECEPTION],
};

pub const SOURCE_FLAGS: OptionTable = table(
    "the source's flags",
    &[
        honoured(
            "no-parse",
            "the whole value is `$MESSAGE`. Without a default, the level is `debug` and the \
             facility `7f`",
        ),
        honoured(
            "syslog-protocol expect-hostname store-legacy-msghdr piggyback-errors",
            "the default",
        ),
        honoured(
            "no-hostname dont-store-legacy-msghdr no-multi-line store-raw-message no-header \
             check-hostname",
            "`message.flags`",
        ),
        ignored(
            "threaded assume-utf8 validate-utf8 empty-lines",
            "it changes no message",
        ),
        refused(
            "sanitize-utf8 check-program guess-timezone kernel no-rfc3164-fallback \
             no-piggyback-errors",
            USE_A_STEP,
        ),
    ],
);

pub const DESTINATIONS: OptionTable = table(
    "destinations",
    &[
        honoured(
            "file",
            "a `file` sink. A console or a terminal is left to syslog-ng, with a warning",
        ),
        honoured(
            "pipe fifo",
            "`/dev/stdout` is a `stdout` sink. A console or a terminal is left to syslog-ng, and \
             any other is refused",
        ),
        ignored(
            "usertty getvirtconsole",
            "it is left to syslog-ng, with a warning",
        ),
        honoured("stdout", "a `stdout` sink"),
        honoured("kafka kafka-c", "a `kafka` sink"),
        refused(
            "sql",
            "use a `postgres` or `sqlite` sink in the imported pipeline file",
        ),
        refused(
            "network syslog tcp udp tcp6 udp6 http program unix-stream unix-dgram smtp snmp \
             riemann loki opentelemetry syslog-ng elasticsearch-http opensearch mongodb redis \
             amqp python",
            "write to a file that syslog-ng follows, or leave this path to it",
        ),
    ],
);

const WRITING: OptionTable = table(
    "a destination, or `options`",
    &[
        honoured("ts-format", "`time.stamp`"),
        honoured("frac-digits", "`time.fraction_digits`"),
        honoured("time-zone send-time-zone", "`time.zone`"),
        honoured("local-time-zone", "`time.path_zone`"),
        honoured("perm", "`permissions`; by default 0600"),
        honoured("template-escape", OFF_ONLY),
        ignored(
            "create-dirs dir-perm dir-owner dir-group owner group",
            "folders are always created, with the permissions that the umask leaves, and all \
             belongs to the user who runs Offtake",
        ),
        ignored(
            "flush-lines flush-timeout fsync sync sync-freq time-reap",
            "each batch is synced, and files are not kept open",
        ),
        ignored("log-fifo-size disk-buffer throttle retries", NO_QUEUE),
        ignored("mark-freq mark-mode mark", "no MARK messages are written"),
        honoured("on-error", "`on_bad_cast`"),
        honoured("suppress", "0, the default. Any other is refused"),
    ],
);

pub const FILE: OptionTable = OptionTable {
    title: "`file()` and `stdout()`",
    rows: &[
        honoured(
            "template",
            "`template`; by default `$STAMP $FULLHOST $MSGHDR$MSG\\n`",
        ),
        honoured("flags", "see the destination's flags"),
        ignored("persist-name", "a destination keeps no state"),
        ignored("time-reopen optional", TIMING),
        refused(
            "overwrite-if-older symlink-as pad-size truncate-size hook-commands",
            "use logrotate, or `roll` in the imported pipeline file",
        ),
    ],
    shares: &[&WRITING],
};

pub const KAFKA: OptionTable = OptionTable {
    title: "the `kafka()` destination",
    rows: &[
        honoured("bootstrap-servers", "`brokers`"),
        honoured("topic", "`topic`. Its only macro may be `${.kafka.topic}`"),
        honoured(
            "message template",
            "`template`; by default `$ISODATE $HOST $MSGHDR$MSG`",
        ),
        honoured("key", "`key_template`"),
        honoured(
            "config",
            "`properties`; `partitioner` is `partitioner`, by default `murmur2`",
        ),
        honoured("flags", "see the destination's flags"),
        ignored("fallback-topic", "the topic's name is always legal"),
        ignored(
            "sync-send workers batch-lines batch-timeout poll-timeout flush-timeout-on-shutdown \
             flush-timeout-on-reload time-reopen persist-name kafka-logging",
            "one ordered producer writes each batch, and waits until all of it is acknowledged",
        ),
    ],
    shares: &[&WRITING],
};

pub const DESTINATION_FLAGS: OptionTable = table(
    "the destination's flags",
    &[
        honoured(
            "no-multi-line",
            "part of the `template`, which must end in `\\n`",
        ),
        ignored(
            "threaded ignore-errors seqnum no-seqnum no-seqnum-all",
            "it changes no message",
        ),
        refused(
            "syslog-protocol seqnum-all",
            "write the format as a `template()`",
        ),
    ],
);

pub const TEMPLATE: OptionTable = table(
    "a template",
    &[
        honoured("template", "`template`"),
        honoured("template-escape", OFF_ONLY),
    ],
);

pub const GLOBAL: OptionTable = OptionTable {
    title: "`options`",
    rows: &[
        honoured("file-template", "the default `template` of files"),
        honoured("recv-time-zone", "`message.timezone`"),
        honoured("bad-hostname", "`message.bad_host`"),
        honoured("custom-domain", "`message.domain`"),
        ignored(
            "stats stats-freq stats-level stats-lifetime stats-max-dynamics log-level healthcheck",
            "use `run --listen` for metrics, and `--verbose`",
        ),
        ignored(
            "threaded log-fetch-limit time-sleep proto-template use-rcptid use-uniqid jvm-options \
             pass-unix-credentials dns-cache-size dns-cache-expire dns-cache-expire-failed \
             dns-cache-hosts min-iw-size-per-reader log-flow-control",
            "it is for other sources and destinations",
        ),
    ],
    shares: &[&RECEPTION, &WRITING],
};

pub const PATH: OptionTable = table(
    "a log path",
    &[
        honoured("source", "named or inline"),
        honoured("filter", "`filter` of the sinks that follow"),
        honoured("destination", "named or inline"),
        honoured("log channel", "an inner path"),
        honoured("if", "with `elif` and `else`"),
        honoured("flags", "see the path's flags"),
        honoured(
            "junction",
            "where a step follows it, each channel but the last must be `final`",
        ),
        honoured(
            "parser rewrite",
            "part of the `filter` of the sinks that follow",
        ),
        ignored(
            "parallelize",
            "the source's `workers()` share the work, and keep the order",
        ),
        refused("filterx", USE_A_STEP),
    ],
);

pub const PATH_FLAGS: OptionTable = table(
    "the path's flags",
    &[
        honoured(
            "final fallback catchall",
            "part of the sinks' filters. A path that holds inner paths cannot decide what another \
             gets",
        ),
        honoured("flow-control", "always so"),
        refused(
            "drop-unmatched no-flow-control",
            "use `final`. No message is ever dropped for want of room",
        ),
    ],
);

pub const FILTERS: OptionTable = table(
    "filters",
    &[
        honoured("level priority severity", "`level`"),
        honoured("facility", "`facility`"),
        honoured("program", "`program`"),
        honoured("host", "`host`"),
        honoured("message", "`message`"),
        honoured("match source", "`match`"),
        honoured("tags", "`tags`"),
        honoured(
            "in-list",
            "`in_list`. The file is read at the start, and on a reload",
        ),
        honoured(
            "netmask netmask6",
            "as in syslog-ng, every record comes from the loopback address",
        ),
        honoured("filter", "the filter of that name"),
        refused(
            "rate-limit throttle",
            "no message is dropped for its rate. Remove it",
        ),
        refused("blank", "use `match()` with `value()`"),
    ],
);

pub const MATCHING: OptionTable = table(
    "a filter with a pattern",
    &[
        honoured("type", "`pcre`, `posix`, `string` or `glob`"),
        honoured("value template", "what `match()` looks at"),
        honoured("flags", "see the pattern's flags"),
    ],
);

pub const MATCHING_FLAGS: OptionTable = table(
    "the pattern's flags",
    &[
        honoured(
            "ignore-case icase utf8 unicode prefix substring",
            "part of the pattern",
        ),
        honoured("store-matches", "`store`, for `$1` and named groups"),
        honoured("global", "`subst()` replaces every match"),
        ignored("disable-jit dupnames", "it changes no match"),
        refused("newline", "write `\\r?\\n` in the pattern"),
    ],
);

pub const REWRITES: OptionTable = table(
    "rewrite rules",
    &[
        honoured("set", "`set`"),
        honoured("unset", "`unset`"),
        honoured("subst", "`replace`"),
        refused(
            "set-tag clear-tag set-severity set-facility set-pri set-matches unset-matches rename \
             groupset groupunset fix-time-zone set-time-zone guess-time-zone credit-card-mask \
             credit-card-hash",
            "use `set()`, `unset()` or `subst()`",
        ),
    ],
);

pub const REWRITE: OptionTable = table(
    "a rewrite rule",
    &[
        honoured(
            "value",
            "`name`; by default `MESSAGE`. Structured data cannot be changed",
        ),
        honoured("condition", "a test before the change"),
    ],
);

pub const SUBST: OptionTable = OptionTable {
    title: "`subst()`",
    rows: &[
        honoured("type", "`pcre`, `posix` or `string`"),
        honoured("flags", "see the pattern's flags"),
    ],
    shares: &[&REWRITE],
};

pub const PARSERS: OptionTable = table(
    "parsers",
    &[
        honoured("json-parser", "`parse_json`"),
        honoured("kv-parser", "`parse_pairs`"),
        refused(
            "csv-parser regexp-parser",
            "use `match()` with named groups and `flags(store-matches)`",
        ),
        refused(
            "db-parser date-parser syslog-parser xml geoip2 grouping-by add-contextual-data \
             map-value-pairs app-parser python",
            USE_A_STEP,
        ),
    ],
);

const PARSER: OptionTable = table(
    "a parser",
    &[
        honoured("prefix", "`prefix`"),
        honoured("template", "`template`; by default `$MESSAGE`"),
    ],
);

pub const JSON_PARSER: OptionTable = OptionTable {
    title: "`json-parser()`",
    rows: &[
        honoured("marker", "`marker`"),
        refused("extract-prefix key-delimiter", USE_A_STEP),
    ],
    shares: &[&PARSER],
};

pub const KV_PARSER: OptionTable = OptionTable {
    title: "`kv-parser()`",
    rows: &[
        honoured("value-separator", "`value_separator`"),
        honoured("pair-separator", "`pair_separator`"),
        refused("extract-stray-words-into", USE_A_STEP),
    ],
    shares: &[&PARSER],
};

#[cfg(test)]
pub const ALL: &[&OptionTable] = &[
    &SOURCE,
    &SOURCE_FLAGS,
    &RECEPTION,
    &DESTINATIONS,
    &FILE,
    &KAFKA,
    &WRITING,
    &DESTINATION_FLAGS,
    &TEMPLATE,
    &GLOBAL,
    &PATH,
    &PATH_FLAGS,
    &FILTERS,
    &MATCHING,
    &MATCHING_FLAGS,
    &REWRITES,
    &REWRITE,
    &SUBST,
    &PARSERS,
    &PARSER,
    &JSON_PARSER,
    &KV_PARSER,
];
