//! What becomes of each of Bruco's keys.

use crate::options::{OptionTable, honoured, ignored};

pub const TOP: OptionTable = OptionTable {
    title: "the configuration",
    rows: &[
        honoured(
            "source",
            "`source`. The kinds `nats` and `http` are refused",
        ),
        honoured(
            "processor",
            "a `python` step with `compat: bruco`. Without it the value is copied and the key \
             dropped",
        ),
        honoured(
            "sink",
            "`sink`. Without it results are discarded. The kind `nats` is refused",
        ),
    ],
    shares: &[],
};

pub const SOURCE: OptionTable = OptionTable {
    title: "`source`",
    rows: &[
        honoured("kind", "`kafka`"),
        honoured("brokers", "`brokers`"),
        honoured("topics", "`topics`"),
        honoured("consumerGroup", "`group`, whose offsets are the positions"),
        honoured("offset", "`start`; by default `latest`"),
        honoured("balanceStrategy", "`balance`; by default `range`"),
        honoured(
            "fireAndForget",
            "`order: none` if true, and by default `order: partition`",
        ),
        honoured("rebalanceTimeout", "`rebalance_timeout`; by default 60 s"),
        honoured("channelBufferSize", "`buffer_records`; by default 256"),
        honoured("fetchDefaultBytes", "`fetch_bytes`; by default 1 MiB"),
    ],
    shares: &[],
};

pub const PROCESSOR: OptionTable = OptionTable {
    title: "`processor`",
    rows: &[
        honoured(
            "handlerPath",
            "the handler's folder; by default that of the configuration",
        ),
        honoured("moduleName", "the handler's file; by default `handler`"),
        honoured("workers", "`workers`; 1 if absent or 0"),
        honoured("env", "`env`"),
    ],
    shares: &[],
};

pub const VARIABLE: OptionTable = OptionTable {
    title: "an entry of `env`",
    rows: &[
        honoured("name", "the variable's name"),
        honoured("value", "its value"),
        ignored(
            "valueFrom",
            "only Kubernetes can look it up. The handler inherits Offtake's environment, so set \
             it there",
        ),
    ],
    shares: &[],
};

pub const SINK: OptionTable = OptionTable {
    title: "`sink`",
    rows: &[
        honoured("kind", "`kafka`"),
        honoured("brokers", "`brokers`"),
        honoured("topic", "`topic`"),
        honoured(
            "partitioner",
            "`hash` is `fnv1a`, with records that have no key placed at random; `random`; `manual`",
        ),
        honoured(
            "partition",
            "the partition under `manual`, which is then the default",
        ),
    ],
    shares: &[],
};

pub const RESOURCE: OptionTable = OptionTable {
    title: "the `spec` of a Kubernetes resource",
    rows: &[
        honoured("stream", "the configuration"),
        honoured("env", "`env` of the handler"),
        honoured(
            "functionURL",
            "the function's folder, if it is a local one. Nothing is downloaded",
        ),
        ignored(
            "name replicas image imagePullPolicy imagePullSecrets resources",
            "this is one process. Start an instance for each replica, and they share the group",
        ),
    ],
    shares: &[],
};

#[cfg(test)]
pub const ALL: &[&OptionTable] = &[&TOP, &SOURCE, &PROCESSOR, &VARIABLE, &SINK, &RESOURCE];
