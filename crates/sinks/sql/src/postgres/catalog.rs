//! Reads a table's columns and their types from the catalog.

use offtake_core::text::printable;
use offtake_core::{FatalError, Reading};
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::debezium::is_unknown_type;
use offtake_formats::{Kind, Precision, Shape, Type, Value};

use super::connection::Postgres;
use super::sql::{identity_and_generated, literal, relation};
use super::{greenplum, views};
use crate::column::{Absent, Column, Policy, TypeVariant};
use crate::database::Database;
use crate::name::Name;
use crate::table::{Answer, RowEncoding, Table};

/// A default stands as a digest, since its text depends on settings such as the time zone.
pub fn signature_query(name: &Name, version: u32) -> String {
    let [identity, generated] = identity_and_generated(version);
    let has_policies = if version >= 905 {
        "c.relrowsecurity AND row_security_active(c.oid)"
    } else {
        "false"
    };
    format!(
        "SELECT c.relkind, a.attname, a.atttypid, a.atttypmod, format_type(a.atttypid, \
         a.atttypmod),
                a.attnotnull AND c.relkind = 'r' AND NOT EXISTS (SELECT 1 FROM pg_trigger WHERE \
         tgrelid = c.oid AND NOT tgisinternal),
                md5(CAST(d.adbin AS text)), {identity}, {generated},
                CASE WHEN c.relhasrules AND EXISTS (SELECT 1 FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3')
                     THEN 'has a rule' WHEN {has_policies} THEN 'has row-level security' END
         FROM pg_class c
         LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
         LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
         WHERE c.oid = {} ORDER BY a.attnum",
        relation(name)
    )
}

/// A column's type, with domains and arrays seen through.
struct Resolved {
    kind: Kind,
    narrow_type: Option<Type>,
    variant: TypeVariant,
    has_binary_form: bool,
    has_default: bool,
}

fn built_in(oid: &str, modifier: i32) -> Option<Resolved> {
    let declared = modifier.checked_sub(4).filter(|&declared| declared >= 0);
    let length = u32::try_from(modifier).ok();
    // An interval has its fields in the high half, and all ones for no precision.
    let digits = u8::try_from(modifier & 0xffff).unwrap_or(6);
    let oid = oid.parse::<u32>().ok()?;
    let kind = match oid {
        16 => Kind::Bool,
        17 => Kind::Bytes,
        20 => Kind::Integer(8),
        21 => Kind::Integer(2),
        23 => Kind::Integer(4),
        18 => Kind::Text(Some(1)),
        19 => Kind::Text(Some(63)),
        25 => Kind::Text(None),
        1042 | 1043 => Kind::Text(declared.map(|length| length as usize)),
        114 | 3802 => Kind::Json,
        700 => Kind::Float32,
        701 => Kind::Float64,
        1082 => Kind::Date,
        1114 | 1184 => Kind::Timestamp(digits),
        1083 | 1266 => Kind::Time(digits),
        1186 => Kind::Interval(digits),
        // The precision is in the high half, and the scale is a signed number of 11 bits.
        1700 => Kind::Decimal(declared.map(|declared| {
            let scale = ((declared & 0x7ff) ^ 1024) - 1024;
            let whole = (declared >> 16) - scale;
            Precision { whole, scale }
        })),
        2950 => Kind::Uuid,
        790 => Kind::Money,
        1560 => Kind::Bits(length.or(Some(1))),
        1562 => Kind::Bits(None),
        _ => return None,
    };
    let has_zone = matches!(oid, 1184 | 1266);
    let narrow_type = match kind {
        Kind::Integer(bytes) => Some(Type::Integer(bytes)),
        Kind::Float32 => Some(Type::Float32),
        Kind::Decimal(Some(Precision { whole, scale })) => {
            Some(Type::decimal((whole + scale) as u32, scale))
        }
        // A wider `char` would pad its values.
        Kind::Text(Some(length)) if oid == 1043 => Some(Type::Text(Some(length as u32))),
        Kind::Time(digits) => Some(Type::Time { digits, has_zone }),
        Kind::Timestamp(digits) => Some(Type::Timestamp { digits, has_zone }),
        _ => None,
    };
    let is_only_text = matches!(
        kind,
        Kind::Time(_) | Kind::Interval(_) | Kind::Money | Kind::Bits(_)
    );
    Some(Resolved {
        kind,
        narrow_type,
        variant: if oid == 3802 {
            TypeVariant::Jsonb
        } else {
            TypeVariant::None
        },
        has_binary_form: !is_only_text && oid != 18,
        has_default: false,
    })
}

fn resolve(database: &mut Postgres, oid: &str, modifier: i32) -> Outcome<Resolved> {
    if let Some(resolved) = built_in(oid, modifier) {
        return Ok(resolved);
    }
    let answer = database.run(&format!(
        "SELECT t.typtype, t.typbasetype, t.typtypmod, t.typdefault IS NOT NULL, e.oid, e.typdelim, t.typname
         FROM pg_type t LEFT JOIN pg_type e ON e.typarray = t.oid WHERE t.oid = {}",
        literal(oid)
    ))?;
    let Some(
        [
            class,
            base,
            base_modifier,
            has_default,
            element,
            delimiter,
            name,
        ],
    ) = answer.first().map(Vec::as_slice)
    else {
        return Err(ConnectorError::SchemaChanged);
    };
    let as_text = Resolved {
        kind: match Shape::named(name) {
            Some(shape) if class == "b" => Kind::Geometric(shape),
            _ if class == "b" && name == "hstore" => Kind::Hstore,
            _ => Kind::Text(None),
        },
        narrow_type: None,
        variant: if is_unknown_type(name) {
            TypeVariant::UnknownToDebezium
        } else {
            TypeVariant::None
        },
        has_binary_form: class == "e",
        has_default: has_default == "t",
    };
    Ok(if class == "d" {
        Resolved {
            has_default: as_text.has_default,
            narrow_type: None,
            ..resolve(database, base, base_modifier.parse().unwrap_or(-1))?
        }
    } else if let Some(delimiter) = delimiter.bytes().next() {
        let element = resolve(database, element, modifier)?;
        Resolved {
            kind: if let TypeVariant::Array(_) = element.variant {
                as_text.kind
            } else {
                element.kind
            },
            narrow_type: element
                .narrow_type
                .map(|element| Type::Array(element.into())),
            variant: TypeVariant::Array(delimiter),
            ..as_text
        }
    } else {
        as_text
    })
}

pub fn table(database: &mut Postgres, name: &Name, signature: Answer) -> Outcome<Table> {
    let (mut columns, mut defaults, mut encoding) =
        (Vec::new(), Vec::new(), RowEncoding::BinaryCopy);
    greenplum::check_writable(database, name)?;
    let access = views::access(database, name, &signature)?;
    let expressions = database.run(&format!(
        "SELECT md5(CAST(adbin AS text)), pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE \
         adrelid = {}",
        relation(name)
    ))?;
    for row in &signature {
        let [
            relation_kind,
            column,
            oid,
            modifier,
            type_name,
            is_required,
            default,
            identity,
            generated,
            _,
        ] = row.as_slice()
        else {
            continue;
        };
        if !["r", "p", "f", "v"].contains(&relation_kind.as_str()) {
            return Err(FatalError::usage(format!(
                "{name} is no table, so it cannot take rows. Correct `sink.table`"
            ))
            .into());
        }
        if column.is_empty()
            || identity == "a"
            || !generated.is_empty()
            || access.read_only.contains(column)
        {
            continue;
        }
        let resolved = resolve(database, oid, modifier.parse().unwrap_or(-1))?;
        if !resolved.has_binary_form {
            encoding = RowEncoding::TextCopy;
        }
        defaults.push(
            expressions
                .iter()
                .find(|row| row[0] == *default)
                .and_then(|row| constant(&row[1], type_name)),
        );
        columns.push(Column {
            name: column.clone(),
            described: printable(&format!("{column} ({type_name})")),
            kind: resolved.kind,
            variant: resolved.variant,
            absent: if resolved.has_default || !default.is_empty() || !identity.is_empty() {
                Absent::Omit
            } else {
                Absent::Null
            },
            is_required: is_required == "t",
            narrow_type: resolved
                .narrow_type
                .filter(|_| ["r", "p"].contains(&relation_kind.as_str())),
            policy: Policy::default(),
        });
    }
    for (column, default) in columns.iter_mut().zip(defaults) {
        let value = match (column.kind, column.variant, &default) {
            (_, TypeVariant::Array(_), Some(text)) => Value::Text(text),
            // These read their text differently from how a record's value is read.
            (
                Kind::Bytes | Kind::Date | Kind::Timestamp(_) | Kind::Time(_) | Kind::Interval(_),
                ..,
            )
            | (.., None) => continue,
            (Kind::Json, _, Some(text)) => Value::Json(text),
            (.., Some(text)) => Value::Text(text),
        };
        let mut encoded = Vec::new();
        if encoding
            .write(&mut encoded, column, value, &Reading::Plain)
            .is_ok()
        {
            column.absent = Absent::Constant(encoded);
        }
    }
    Ok(Table {
        name: name.clone(),
        names: signature
            .iter()
            .filter_map(|row| row.get(1).cloned())
            .collect(),
        columns,
        encoding,
        needs_insert: access.needs_insert,
        signature,
    })
}

/// The text of a default that is a plain constant of the column's own type, such as `5`, `true` or
/// `'new'::text`.
fn constant(default: &str, type_name: &str) -> Option<String> {
    let base_type = type_name.split('(').next().unwrap_or_default();
    let is_number = [
        "smallint",
        "integer",
        "bigint",
        "numeric",
        "double precision",
    ]
    .contains(&base_type);
    if (is_number && offtake_formats::Decimal::parse(default).is_some())
        || (base_type == "boolean" && ["true", "false"].contains(&default))
    {
        return Some(default.to_owned());
    }
    let quoted = default
        .strip_prefix('\'')?
        .strip_suffix(base_type)?
        .strip_suffix("'::")?;
    (!quoted.replace("''", "").contains(['\'', '\\'])).then(|| quoted.replace("''", "'"))
}

/// Wherever this pipeline has positions already. Else the first of the search path and the target's
/// schema that has Offtake's tables, or failing that allows creating them.
pub fn own_schema(
    database: &mut Postgres,
    pipeline: &str,
    target_schema: Option<&str>,
) -> Outcome<Option<String>> {
    let candidates = database.run(&format!(
        "SELECT n.nspname, has_table_privilege(c.oid, 'SELECT'), has_schema_privilege(n.oid, \
         'CREATE')
         FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = \
         'offtake_positions'
         WHERE (n.nspname = ANY (current_schemas(false)) OR n.nspname = {}) AND \
         has_schema_privilege(n.oid, 'USAGE')
         ORDER BY (SELECT min(place) FROM generate_subscripts(current_schemas(false), 1) place
                   WHERE (current_schemas(false))[place] = n.nspname) NULLS LAST",
        literal(target_schema.unwrap_or_default())
    ))?;
    let with_tables: Vec<_> = candidates
        .iter()
        .filter(|candidate| !candidate[1].is_empty())
        .collect();
    for candidate in with_tables
        .iter()
        .filter(|candidate| with_tables.len() > 1 && candidate[1] == "t")
    {
        let positions = Name {
            schema: Some(candidate[0].clone()),
            table: "offtake_positions".into(),
        };
        if !database
            .run(&format!(
                "SELECT 1 FROM {} WHERE {} IN (pipeline, regexp_replace(pipeline, '#[0-9]+$', \
                 '')) LIMIT 1",
                positions.sql(),
                literal(pipeline)
            ))?
            .is_empty()
        {
            return Ok(positions.schema);
        }
    }
    // Tables that cannot be read may hold this pipeline's positions, so they are waited for and
    // never passed over.
    let chosen = with_tables
        .first()
        .copied()
        .or_else(|| candidates.iter().find(|candidate| candidate[2] == "t"));
    match (chosen, candidates.first()) {
        (Some(candidate), _) => Ok(Some(candidate[0].clone())),
        (None, first) => Err(ConnectorError::Retry(format!(
            "permission denied to create Offtake's own tables. Run `GRANT CREATE ON SCHEMA {} TO \
             ...` for this user",
            printable(first.map_or("public", |candidate| &candidate[0]))
        ))),
    }
}
