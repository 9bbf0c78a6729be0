//! Settings whose value is one of a few words, each with the word that the pipeline file has for
//! it.

use std::fmt;

/// An enum whose variants are words of the pipeline file.
///
/// Every variant has a word. Where it has several, the first is the one that is shown.
pub trait Keyword: Copy + PartialEq + 'static {
    const KEYWORDS: &[(&str, Self)];

    fn word(self) -> &'static str {
        Self::KEYWORDS
            .iter()
            .find(|(_, variant)| *variant == self)
            .map_or("", |(word, _)| word)
    }
}

macro_rules! words {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),+ }

        impl Keyword for $name {
            const KEYWORDS: &[(&str, Self)] = &[$(($word, Self::$variant)),+];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.word())
            }
        }
    )+};
}

words! {
    Delivery { ExactlyOnce = "exactly-once", AtLeastOnce = "at-least-once", AtMostOnce = "at-most-once", None = "none" }
    /// Where positions are kept.
    Store { Sink = "sink", Local = "local", Broker = "broker", None = "none" }
    Strategy { Assign = "assign", Subscribe = "subscribe" }
    Balance { Range = "range", RoundRobin = "roundrobin", Sticky = "sticky" }
    OnGap { Stop = "stop", Skip = "skip", Latest = "latest" }
    Isolation { ReadCommitted = "read_committed", ReadUncommitted = "read_uncommitted" }
    /// Who fetches.
    KafkaClient { Auto = "auto", Native = "native", Librdkafka = "librdkafka" }
    /// Whether workers take chunks from one queue, or are dealt them in turn.
    WorkerQueues { Shared = "shared", Separate = "separate" }
    OnError { DeadLetter = "dead-letter", Stop = "stop", Skip = "skip" }
    /// For a value in `$(format-json)` that is not of the type it is cast to.
    OnBadCast { Reject = "reject", Text = "text", Omit = "omit" }
    OnUnknownField { Warn = "warn", Ignore = "ignore", Reject = "reject" }
    OnRounding { Warn = "warn", Reject = "reject", Ignore = "ignore" }
    /// For a file's last line without a line break.
    LastLine { Auto = "auto", Read = "read", Wait = "wait" }
    /// Which day a time with an offset is on.
    Day { Utc = "utc", Written = "written" }
    /// Debezium's `binary.handling.mode`.
    BinaryMode { Bytes = "bytes", Base64 = "base64", Base64UrlSafe = "base64-url-safe", Hex = "hex" }
    /// Debezium's `time.precision.mode`.
    TimeMode {
        Adaptive = "adaptive", AdaptiveTimeMicroseconds = "adaptive_time_microseconds", Connect = "connect",
        Microseconds = "microseconds", Nanoseconds = "nanoseconds", IsoString = "isostring", Structured = "structured"
    }
    OnTombstone { Skip = "skip", Reject = "reject", Delete = "delete" }
    Format {
        Json = "json", JsonLines = "jsonl", Raw = "raw", Text = "text", Csv = "csv", Avro = "avro",
        Protobuf = "protobuf", Syslog = "syslog", FramedJson = "json-schema"
    }
}
