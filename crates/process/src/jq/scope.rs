//! What a filter gets as its input: what the sink would see, unless it names the wrapping.

use jaq_json::Val;

use crate::error::StepError;

const ENVELOPE_FIELDS: [&str; 2] = ["payload", "schema"];
const EVENT_FIELDS: [&str; 9] = [
    "before",
    "after",
    "op",
    "source",
    "transaction",
    "ts_ms",
    "ts_us",
    "ts_ns",
    "updateDescription",
];

type Each<'a> = &'a mut dyn FnMut(Val) -> Result<(), StepError>;

pub struct Scope {
    pub opens_envelopes: bool,
    /// Whether its input is the row of a change event.
    pub takes_rows: bool,
    names_event: bool,
}

impl Scope {
    pub fn of(code: &str, has_change_events: bool) -> Self {
        let names_any = |fields: &[&str]| fields.iter().any(|field| names(code, field));
        let opens_envelopes = !names_any(&ENVELOPE_FIELDS);
        Self {
            opens_envelopes,
            takes_rows: has_change_events && opens_envelopes && !names_any(&EVENT_FIELDS),
            names_event: code.contains("$event"),
        }
    }

    /// Calls `emit` with the event once for each row that `run` makes of its own.
    ///
    /// A delete may have no more of its row than the key, so a filter on other fields says nothing
    /// of it. Only one that asks for `$event` can drop it.
    pub fn apply_to_rows(
        &self,
        event: &Val,
        run: impl Fn(Val, Each<'_>) -> Result<(), StepError>,
        emit: Each<'_>,
    ) -> Result<(), StepError> {
        let [before, after] = ["before", "after"].map(|name| row(event, name));
        // What is no event is the filter's to make into one. MongoDB's rows are text.
        if field(event, "op").is_none() || matches!(field(event, "after"), Some(Val::TStr(_))) {
            return run(event.clone(), emit);
        }
        let mut new_before = None;
        let old = before.clone().unwrap_or_default();
        let has_run = (before.is_some() || after.is_none())
            && run(old, &mut |row| {
                new_before.get_or_insert(row);
                Ok(())
            })
            .is_ok();
        let is_dropped = has_run && new_before.is_none() && self.names_event;
        let event = match new_before.filter(|_| before.is_some()) {
            Some(row) => with_field(event, "before", row),
            None => event.clone(),
        };
        match after {
            Some(after) => run(after, &mut |row| emit(with_field(&event, "after", row))),
            None if is_dropped => Ok(()),
            None => emit(event),
        }
    }
}

fn field<'a>(object: &'a Val, name: &str) -> Option<&'a Val> {
    match object {
        Val::Obj(fields) => fields.get(&Val::from(name.to_owned())),
        _ => None,
    }
}

fn row(event: &Val, name: &str) -> Option<Val> {
    field(event, name)
        .filter(|row| matches!(row, Val::Obj(_)))
        .cloned()
}

fn with_field(object: &Val, name: &str, value: Val) -> Val {
    let Val::Obj(fields) = object else {
        return object.clone();
    };
    let mut fields = (**fields).clone();
    fields.insert(Val::from(name.to_owned()), value);
    Val::obj(fields)
}

/// Whether the filter reads a field of this name at the top of its input, as `.name`, `."name"`,
/// `.["name"]`, `has("name")` and `{name}` do. A field further down, or of `$event`, does not count.
fn names(code: &str, field: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    code.match_indices(field).any(|(at, _)| {
        let (before, after) = (&code[..at], &code[at + field.len()..]);
        if before.ends_with(is_word) || after.starts_with(is_word) {
            return false;
        }
        let lead = ["[\"", ".[\"", ".\"", "."]
            .iter()
            .filter_map(|lead| before.strip_suffix(lead))
            .min_by_key(|lead| lead.len());
        match lead {
            Some(lead) if lead.ends_with("$value") => true,
            Some(lead) => {
                before[lead.len()..].starts_with('.')
                    && !lead.ends_with(|c| is_word(c) || "])\"?".contains(c))
            }
            None => {
                before.ends_with("has(\"")
                    || (before.trim_end().ends_with(['{', ','])
                        && after.trim_start().starts_with(['}', ',']))
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn only_a_field_at_the_top_is_named() {
        for code in [
            ".payload",
            "select(.payload.paid)",
            r#".["payload"]"#,
            r#"."payload""#,
            "{payload}",
            "{id, payload}",
            r#"has("payload")"#,
            "$value.payload",
        ] {
            assert!(names(code, "payload"), "{code}");
        }
        for code in [
            ".after.payload",
            "$event.payload",
            ".payloads",
            "{payload: .body}",
            ".a[0].payload",
            r#"select(.kind == "payload")"#,
            r#".a["payload"]"#,
            r#"["payload"]"#,
        ] {
            assert!(!names(code, "payload"), "{code}");
        }
    }
}
