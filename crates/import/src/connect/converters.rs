//! Converters, as formats.

use super::options;
use super::settings::{Keys, shown};
use crate::document::{DocumentValue, Map};
use crate::span::{Span, Spanned};

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Json,
    /// With its schema beside each value.
    EnvelopedJson,
    Avro,
    Protobuf,
    JsonSchema,
    Text,
    Bytes,
}

pub struct Converter {
    pub encoding: Encoding,
    /// The keys of `format` besides its kind.
    pub options: Map,
    span: Span,
}

impl Converter {
    pub fn has_fields(&self) -> bool {
        !matches!(self.encoding, Encoding::Text | Encoding::Bytes)
    }

    pub fn format(self) -> Spanned<DocumentValue> {
        let kind = match self.encoding {
            Encoding::Json | Encoding::EnvelopedJson => "json",
            Encoding::Avro => "avro",
            Encoding::Protobuf => "protobuf",
            Encoding::JsonSchema => "json-schema",
            Encoding::Text => "text",
            Encoding::Bytes => "raw",
        };
        let format = match self.options.non_empty() {
            Some(options) => Map::of("kind", kind).and(options).into(),
            None => kind.into(),
        };
        Spanned::new(format, self.span)
    }
}

/// `part` is `key` or `value`.
pub fn read(connector: &Keys<'_>, worker: &Keys<'_>, part: &str) -> Option<Converter> {
    let key = &format!("{part}.converter");
    let owner = match (connector.has(key), worker.has(key)) {
        (true, _) => connector,
        (false, true) => worker,
        (false, false) => {
            connector.under(key).pass_over();
            let remedy = format!("add `--worker FILE`, or `-p {key}=CLASS`");
            return connector.fail(
                key,
                "is missing, and nothing else says how to read records",
                &remedy,
            );
        }
    };
    if !connector.has(key) {
        let unread = connector.under(key);
        for name in unread.names() {
            let remedy =
                format!("add `{key}`; Connect too takes the worker's with all its settings");
            unread.warn(
                name,
                "has no effect, since the connector names no converter",
                &remedy,
            );
        }
    }
    let (class, keys) = (owner.text(key)?.value, owner.under(key));
    let (package, name) = class.rsplit_once('.').unwrap_or(("", &class));
    let is_known = package.is_empty()
        || ["org.apache.kafka.connect.", "io.confluent.connect."]
            .iter()
            .any(|it| package.starts_with(it));
    let encoding = match name.strip_suffix("Converter").unwrap_or(name) {
        "Json" if is_known && keys.flag("schemas.enable", true) => Encoding::EnvelopedJson,
        "Json" if is_known => Encoding::Json,
        "Avro" if is_known => Encoding::Avro,
        "Protobuf" if is_known => Encoding::Protobuf,
        "JsonSchema" if is_known => Encoding::JsonSchema,
        "String" if is_known => Encoding::Text,
        "ByteArray" if is_known => Encoding::Bytes,
        _ => {
            keys.pass_over();
            return owner.fail(
                key,
                &format!("is {}, which is not supported", shown(&class)),
                "Offtake reads what Kafka's JSON, string and bytes converters do, and Confluent's \
                 for Avro, Protobuf and JSON Schema",
            );
        }
    };
    let registry = matches!(
        encoding,
        Encoding::Avro | Encoding::Protobuf | Encoding::JsonSchema
    )
    .then(|| registry(&keys));
    keys.check_rest(&options::CONVERTER);
    Some(Converter {
        encoding,
        options: match registry {
            Some(registry) => Map::of("registry", registry?),
            None => Map::default(),
        },
        span: owner.span_of(key),
    })
}

fn registry(keys: &Keys<'_>) -> Option<DocumentValue> {
    let sources = [("URL", false), ("USER_INFO", true)];
    let source = keys.either([
        "basic.auth.credentials.source",
        "schema.registry.basic.auth.credentials.source",
    ]);
    let user_info = keys.either([
        "basic.auth.user.info",
        "schema.registry.basic.auth.user.info",
    ]);
    let mut login = Map::default();
    if keys.word(source, &sources)
        && let Some([user, password]) = keys.passed_pair(user_info)
    {
        login = Map::of("username", user).with("password", password);
    }
    keys.word("bearer.auth.credentials.source", &[("STATIC_TOKEN", ())]);
    login = login.with_some("token", keys.passed("bearer.auth.token"));
    let trusts_pem = keys
        .text_or("schema.registry.ssl.truststore.type", "")
        .eq_ignore_ascii_case("PEM");
    if trusts_pem && let Some(path) = keys.text("schema.registry.ssl.truststore.location") {
        login.set("ca_file", path.map(|path| keys.context().resolve(path)));
    }

    let key = "schema.registry.url";
    if !keys.has(key) {
        return keys.fail(key, "is missing", "add the registry's address");
    }
    let mut url = keys.written(key)?;
    if let Some((first, _)) = url.value.split_once(',') {
        keys.warn(
            key,
            "has several addresses, of which only the first is asked",
            "name a load balancer",
        );
        url.value = first.trim().to_owned();
    }
    let url = url.map(DocumentValue::with_references);
    Some(match login.non_empty() {
        Some(login) => Map::of("url", url).and(login).into(),
        None => url.into(),
    })
}
