//! Kafka's `FileStreamSink`.

use super::Connector;
use super::chain::Action;
use super::converters::Encoding;
use super::java::literal;
use crate::document::Map;

pub fn sink(connector: &mut Connector<'_>) -> Option<Map> {
    let Connector {
        keys,
        chain,
        values,
        ..
    } = connector;
    let sink = match keys.text("file") {
        Some(path) => {
            let path = path.map(|path| literal(&keys.context().resolve(path).to_string_lossy()));
            Map::of("kind", "file").with("path", path)
        }
        None => Map::of("kind", "stdout"),
    };
    let encoding = values.as_ref()?.encoding;
    if encoding != Encoding::Text {
        keys.warn(
            "value.converter",
            "gives values that Connect prints in Java's way, such as `Struct{id=1}`. Here they are JSON, or bytes as they are",
            "check what reads the file",
        );
    }
    if !chain.steps.is_empty() || !matches!(encoding, Encoding::Text | Encoding::Bytes) {
        chain.push(Action::Reshape(Map::of("encode", "text")), keys.span);
    }
    Some(Map::of("sink", sink))
}
