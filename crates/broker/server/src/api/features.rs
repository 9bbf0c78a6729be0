//! Kafka's feature flags, by which clients choose a protocol. Their levels are fixed here.

pub(super) struct Feature {
    pub name: &'static str,
    /// The oldest level whose clients are served.
    pub oldest: i16,
    pub level: i16,
}

pub(super) const FEATURES: &[Feature] = &[
    Feature {
        name: "group.version",
        oldest: 0,
        level: 1,
    },
    // There is no metadata log, but tools tell a broker's release by this. It is Kafka 4.4's.
    Feature {
        name: "metadata.version",
        oldest: 7,
        level: 33,
    },
    Feature {
        name: "transaction.version",
        oldest: 0,
        level: 2,
    },
];
