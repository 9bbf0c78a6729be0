//! jq filters, on jaq. Numbers that a filter does not compute with keep their digits.

mod scope;
mod values;

use jaq_core::data::JustLut;
use jaq_core::load::{Arena, Error as LoadError, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::{Num, Val};
use offtake_core::text::excerpt;
use offtake_core::{Batch, Partition, Processed, Record, Variable};
use offtake_engine::{Pending, Processor};
use offtake_formats::envelope::{header_object, meta_object};
use offtake_formats::{JsonSchemas, TypeCarrier};

use self::scope::Scope;
use self::values::write_value;
pub(crate) use self::values::{read_json, text_or_bytes, write_json};
use crate::error::{JqError, StepError};
use crate::output::reject;

/// For one record.
const MAX_OUTPUTS: usize = 100_000;
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// jaq's parser recurses, so a filter's size is bounded.
const MAX_FILTER_BYTES: usize = 64 << 10;
/// The compiler's stack grows with the filter, since a limit on memory may count all of it.
const BASE_STACK_BYTES: usize = 16 << 20;
/// A minus sign takes the most: 11 KiB in a debug build.
const STACK_PER_FILTER_BYTE: usize = 16 << 10;

pub struct Jq {
    filter: Filter<JustLut<Val>>,
    /// Those that the filter mentions, in the order in which they were declared to it. `$event`
    /// follows them.
    variables: Vec<Variable>,
    /// Whether the value is a string to the filter, and not JSON.
    reads_text: bool,
    scope: Scope,
}

/// What one worker keeps between records.
#[derive(Default)]
struct Buffers {
    envelopes: JsonSchemas,
    payload: String,
    unchanged: String,
    output: String,
    carrier: TypeCarrier,
}

/// The error says what is wrong with the filter, and where.
pub fn check_jq(filter: &str) -> Result<(), String> {
    Jq::new(filter, false, Default::default())
        .map(drop)
        .map_err(|error| error.to_string())
}

impl Jq {
    pub fn new(
        code: &str,
        reads_text: bool,
        events: offtake_core::ChangeEvents,
    ) -> Result<Self, JqError> {
        if code.len() > MAX_FILTER_BYTES {
            return Err(JqError::TooLong);
        }
        let named = Variable::NAMED
            .iter()
            .map(|&(name, variable)| (format!("${name}"), variable));
        let (mut names, variables): (Vec<_>, Vec<_>) =
            named.filter(|(name, _)| code.contains(name)).unzip();
        names.push("$event".into());
        let compiled = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .stack_size(BASE_STACK_BYTES + code.len() * STACK_PER_FILTER_BYTE)
                .spawn_scoped(scope, || compile(code, &names))
                .ok()?
                .join()
                .ok()
        });
        Ok(Self {
            filter: compiled.ok_or(JqError::CompilerFailed)??,
            variables,
            reads_text,
            scope: Scope::of(code, events),
        })
    }

    fn input(&self, value: &[u8]) -> Result<Val, StepError> {
        if self.reads_text {
            Ok(text_or_bytes(value))
        } else {
            read_json(value)
        }
    }

    fn apply(
        &self,
        out: &mut Processed,
        buffers: &mut Buffers,
        (partition, record): (&Partition, &Record<'_>),
        value: &[u8],
    ) -> Result<(), StepError> {
        let (mut json, mut types, mut envelope) = (value, record.types, None);
        if self.scope.opens_envelopes
            && !self.reads_text
            && let Some(payload) = buffers.envelopes.open_bytes(value)?
        {
            buffers.payload.clear();
            payload.push_json(&mut buffers.payload)?;
            (json, types) = (buffers.payload.trim_end().as_bytes(), payload.types);
            // It is a tombstone.
            if json == b"null" {
                out.push(record, Some(value));
                return Ok(());
            }
            envelope = Some(value);
        }
        let whole = self.input(json)?;
        // In jq's own spelling, for outputs to be compared with.
        buffers.unchanged.clear();
        if envelope.is_some() {
            write_json(&mut buffers.unchanged, &whole)
                .map_err(|reason| StepError::JqOutput { reason })?;
        }
        let (mut count, mut bytes) = (0, 0);
        let mut emit = |output: Val| {
            buffers.output.clear();
            let outcome = write_value(&mut buffers.output, &output, 0, MAX_OUTPUT_BYTES);
            let written = buffers.output.as_bytes();
            (count, bytes) = (count + 1, bytes + written.len());
            if count > MAX_OUTPUTS || bytes > MAX_OUTPUT_BYTES {
                return Err(StepError::JqOutputTooLarge);
            }
            outcome.map_err(|reason| StepError::JqOutput { reason })?;
            // What a filter only selects stays in its envelope, for the sinks that keep values whole.
            if envelope.is_some() && buffers.output == buffers.unchanged {
                out.push(record, envelope);
            } else {
                let types = types.and_then(|types| buffers.carrier.carry(types, json, written));
                out.push_typed(record, Some(written), types);
            }
            Ok(())
        };
        let run = |input: Val, each: &mut dyn FnMut(Val) -> Result<(), StepError>| {
            self.run((partition, record), &whole, input, each)
        };
        self.scope.apply(&whole, run, &mut emit)
    }

    /// Calls `each` with what the filter makes of `input`, which is the `whole` value or a row in it.
    fn run(
        &self,
        (partition, record): (&Partition, &Record<'_>),
        whole: &Val,
        input: Val,
        each: &mut dyn FnMut(Val) -> Result<(), StepError>,
    ) -> Result<(), StepError> {
        let number = |number: i64| Val::Num(Num::from_integral(number));
        let variable = |variable: &Variable| match variable {
            Variable::Topic => Val::from(partition.topic.clone()),
            Variable::Partition => number(partition.number.into()),
            Variable::Offset => number(record.meta.offset),
            Variable::Timestamp if record.meta.timestamp_ms < 0 => Val::Null,
            Variable::Timestamp => number(record.meta.timestamp_ms),
            Variable::Key => record.key.map_or(Val::Null, text_or_bytes),
            Variable::Value => whole.clone(),
            Variable::Meta => {
                jaq_json::read::parse_single(meta_object(partition, record).as_bytes())
                    .unwrap_or_default()
            }
            Variable::Headers => {
                jaq_json::read::parse_single(header_object(record.headers).to_string().as_bytes())
                    .unwrap_or_default()
            }
        };
        let variables = self.variables.iter().map(variable).chain([whole.clone()]);
        let context = Ctx::<JustLut<Val>>::new(&self.filter.lut, Vars::new(variables));
        self.filter.id.run((context, input)).try_for_each(|output| {
            each(output.map_err(|ended| {
                ended
                    .get_err()
                    .map_or(StepError::JqHalted, |error| StepError::JqFailed {
                        excerpt: excerpt(error.to_string().as_bytes()).into(),
                    })
            })?)
        })
    }
}

impl Processor for Jq {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        Box::new(move || {
            let mut out = Processed {
                batch: batch.sized_alike(),
                ..Processed::default()
            };
            let mut buffers = Buffers::default();
            for record in batch.good_records() {
                let Some(value) = record.value else {
                    out.push(&record, None);
                    continue;
                };
                let partition = &partitions[record.meta.slot as usize];
                let applied = self.apply(&mut out, &mut buffers, (partition, &record), value);
                if let Err(error) = applied {
                    reject(&mut out, &record, error);
                }
            }
            Ok(out)
        })
    }
}

fn compile(code: &str, variables: &[String]) -> Result<Filter<JustLut<Val>>, JqError> {
    let near = |rest: &str| {
        if rest.is_empty() {
            "at its end".to_owned()
        } else {
            format!("at `{}`", excerpt(rest.as_bytes()))
        }
    };
    let unreadable = |error| match error {
        LoadError::Io(_) => Some("the filter cannot import modules".to_owned()),
        LoadError::Lex(errors) => errors.first().map(|(expected, rest)| {
            format!("the filter needs {} {}", expected.as_str(), near(rest))
        }),
        LoadError::Parse(errors) => errors.first().map(|(expected, rest)| {
            format!("the filter needs {} {}", expected.as_str(), near(rest))
        }),
    };
    let arena = Arena::default();
    let loader = Loader::new(
        jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs()),
    );
    let modules = loader
        .load(&arena, File { code, path: () })
        .map_err(|errors| JqError::Syntax {
            reason: errors
                .into_iter()
                .filter_map(|(_, error)| unreadable(error))
                .collect(),
        })?;
    // The environment holds secrets, which a filter could copy into records and errors.
    let functions = jaq_core::funs()
        .chain(jaq_std::funs())
        .chain(jaq_json::funs())
        .filter(|(name, ..)| *name != "env");
    Compiler::default()
        .with_funs(functions)
        .with_global_vars(variables.iter().map(String::as_str))
        .compile(modules)
        .map_err(|errors| {
            let unknown = errors
                .into_iter()
                .flat_map(|(_, errors)| errors)
                .map(|(name, kind)| format!("{} `{name}`", kind.as_str()));
            JqError::Undefined {
                symbols: unknown.collect(),
            }
        })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_compiler_has_the_stack_for_a_filter_that_nests_with_each_byte() {
        let filter = format!("{}1", "-".repeat(20_000));
        assert_eq!(super::check_jq(&filter), Ok(()));
    }
}
