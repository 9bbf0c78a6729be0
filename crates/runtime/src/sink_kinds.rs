//! Every kind of sink. A new one is a module like `discard`, and a line here.
//! The JSON Schema and the reference follow this list; tests run with `UPDATE_DOCS=1` write the
//! reference anew.

use offtake_config::SinkKind;

pub(crate) const SINK_KINDS: &[SinkKind] = &[
    offtake_sql_sink::POSTGRES,
    offtake_sql_sink::SQLITE,
    offtake_file_sink::FILE,
    offtake_file_sink::STDOUT,
    #[cfg(feature = "iceberg")]
    offtake_iceberg_sink::ICEBERG,
    #[cfg(not(feature = "iceberg"))]
    SinkKind::left_out("iceberg"),
    offtake_kafka_sink::KAFKA,
    crate::discard::DISCARD,
];
