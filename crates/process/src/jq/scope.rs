//! What a filter gets as its input: what the sink would see, unless it names the wrapping.

use jaq_json::Val;
use offtake_core::ChangeEvents;
use offtake_formats::debezium::FLATTENED_MARKS;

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

/// Calls its second argument with each output for the first.
pub trait Run: Fn(Val, Each<'_>) -> Result<(), StepError> {}
impl<F: Fn(Val, Each<'_>) -> Result<(), StepError>> Run for F {}

pub struct Scope {
    pub opens_envelopes: bool,
    /// Whether its input is the row of a change event.
    takes_rows: bool,
    /// Whether a flattened event keeps what says that it is a delete.
    keeps_marks: bool,
    names_event: bool,
}

impl Scope {
    pub fn of(code: &str, events: ChangeEvents) -> Self {
        let names_any = |fields: &[&str]| fields.iter().any(|field| names(code, field));
        let opens_envelopes = !names_any(&ENVELOPE_FIELDS);
        Self {
            opens_envelopes,
            takes_rows: events.are_whole && opens_envelopes && !names_any(&EVENT_FIELDS),
            keeps_marks: events.are_flattened && opens_envelopes && !names_any(&FLATTENED_MARKS),
            names_event: code.contains("$event"),
        }
    }

    /// Calls `emit` with each value that the filter, which is `run`, makes of a record's.
    ///
    /// A delete may have no more of its row than the key, so a filter on other fields says nothing
    /// of it. Only one that asks for `$event` can drop it.
    pub fn apply(&self, whole: &Val, run: impl Run, emit: Each<'_>) -> Result<(), StepError> {
        let has = |name: &&str| field(whole, name).is_some();
        if self.takes_rows && has(&"op") && ["before", "after", "source"].iter().any(has) {
            self.apply_to_event(whole, run, emit)
        } else if self.keeps_marks && FLATTENED_MARKS.iter().any(has) {
            self.apply_to_flattened(whole, run, emit)
        } else {
            run(whole.clone(), emit)
        }
    }

    /// No row passes that the filter has not seen and given back.
    fn apply_to_event(&self, event: &Val, run: impl Run, emit: Each<'_>) -> Result<(), StepError> {
        let [before, after] = ["before", "after"].map(|name| row(event, name));
        let is_delete = before.is_some() && after.is_none();
        let (mut new_before, mut has_run) = (None, false);
        if before.is_some() || after.is_none() {
            let ran = run(before.clone().unwrap_or_default(), &mut |row| {
                new_before.get_or_insert(row);
                Ok(())
            });
            has_run = ran.is_ok();
            if is_delete {
                ran?;
            }
        }
        let is_dropped = has_run && new_before.is_none() && self.names_event;
        let event = match before {
            Some(_) => with_row(event, "before", new_before.unwrap_or_default()),
            None => event.clone(),
        };
        match after {
            Some(after) => run(after, &mut |row| emit(with_row(&event, "after", row))),
            None if is_dropped => Ok(()),
            None => emit(event),
        }
    }

    fn apply_to_flattened(
        &self,
        event: &Val,
        run: impl Run,
        emit: Each<'_>,
    ) -> Result<(), StepError> {
        let marked = |row: Val| {
            let marks = FLATTENED_MARKS
                .iter()
                .filter_map(|name| Some((name, field(event, name)?)));
            marks.fold(row, |row, (name, mark)| {
                with_field(&row, name, mark.clone())
            })
        };
        let mut has_output = false;
        run(event.clone(), &mut |row| {
            has_output = true;
            emit(marked(row))
        })?;
        let says = |name, text: &str| field(event, name) == Some(&Val::from(text.to_owned()));
        let is_delete = says("__deleted", "true")
            || says("__op", "d")
            || field(event, "__deleted") == Some(&Val::Bool(true));
        if is_delete && !has_output && !self.names_event {
            // The record's key says which row it is.
            emit(marked(Val::obj(Default::default())))?;
        }
        Ok(())
    }
}

fn field<'a>(object: &'a Val, name: &str) -> Option<&'a Val> {
    match object {
        Val::Obj(fields) => fields.get(&Val::from(name.to_owned())),
        _ => None,
    }
}

/// MongoDB's rows are text.
fn row(event: &Val, name: &str) -> Option<Val> {
    let row = match field(event, name)? {
        Val::TStr(json) => super::read_json(json).ok()?,
        row => row.clone(),
    };
    matches!(row, Val::Obj(_)).then_some(row)
}

fn with_row(event: &Val, name: &str, row: Val) -> Val {
    match (field(event, name), &row) {
        (Some(Val::TStr(_)), Val::Obj(_)) => with_field(event, name, Val::from(row.to_string())),
        _ => with_field(event, name, row),
    }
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
/// `.["name"]`, `has("name")`, `{name}`, `getpath` and patterns do. A field further down, or of `$event`, does not count.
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
            Some(lead) if lead.ends_with("getpath(") => true,
            Some(lead) if let Some(variable) = lead.trim_end_matches(is_word).strip_suffix('$') => {
                !["$event", "$key", "$headers", "$meta"].contains(&&lead[variable.len()..])
            }
            Some(lead) => {
                before[lead.len()..].starts_with('.')
                    && !lead.ends_with(|c| is_word(c) || "])\"?".contains(c))
            }
            None => {
                let is_taken_apart = code.contains("as {")
                    && (before.ends_with('$')
                        || after.trim_start_matches([':', ' ']).starts_with(['$', '{']));
                is_taken_apart
                    || before.ends_with("has(\"")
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
            ". as $e | $e.payload",
            ". as {payload: $p} | $p",
            r#"getpath(["payload"])"#,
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
