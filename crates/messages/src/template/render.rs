//! Writes a template's output for one message. This runs for every record, so parts append to the
//! caller's buffer.

use offtake_core::{MessageFlag, Operator, Relation, ValueType};

use super::comparison::{self, TypedBytes};
use super::selection::PairValues;
use super::tree::{
    Comparison, MessageTemplate, TemplateFunction, TemplatePart, TypedTemplate, ValuePairs,
};
use super::{functions, json, welf};
use crate::clock::TimeFormatter;
use crate::error::RenderError;
use crate::message::LogMessage;
use crate::value::TypedValue;

/// The limit of one record's output, beyond four times its own size.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

pub fn check_size(bytes: usize, message: &LogMessage<'_>) -> Result<(), RenderError> {
    if bytes > MAX_OUTPUT_BYTES + 4 * message.raw.len() {
        Err(RenderError::OutputTooLarge)
    } else {
        Ok(())
    }
}

impl MessageTemplate {
    /// Appends to `out`. The type is text, unless one macro or function is all of the template.
    pub fn render(
        &self,
        message: &LogMessage<'_>,
        times: &TimeFormatter,
        out: &mut Vec<u8>,
    ) -> Result<ValueType, RenderError> {
        self.render_escaped(message, times, out, |_, _| {})
    }

    /// Replaces what `buffer` holds.
    pub fn text<'b>(
        &self,
        message: &LogMessage<'_>,
        times: &TimeFormatter,
        buffer: &'b mut Vec<u8>,
    ) -> Result<&'b [u8], RenderError> {
        buffer.clear();
        self.render(message, times, buffer)?;
        Ok(buffer)
    }

    /// After each macro or function, calls `escape` with `out` and the index at which that value
    /// starts.
    pub fn render_escaped(
        &self,
        message: &LogMessage<'_>,
        times: &TimeFormatter,
        out: &mut Vec<u8>,
        escape: impl Fn(&mut Vec<u8>, usize),
    ) -> Result<ValueType, RenderError> {
        let mut kind = ValueType::Text;
        for part in &self.parts {
            let start = out.len();
            kind = match part {
                TemplatePart::Text(text) => {
                    out.extend_from_slice(text.as_bytes());
                    continue;
                }
                TemplatePart::Macro { name, default } => {
                    let found = name.write(message, times, out);
                    match default {
                        Some(default) if out.len() == start => {
                            out.extend_from_slice(default.as_bytes());
                            ValueType::Text
                        }
                        _ => found.unwrap_or_else(|| exact_or_text(ValueType::Null, message)),
                    }
                }
                TemplatePart::Words { case, words } => {
                    render_words(words, message, times, out)?;
                    case.apply(out, start);
                    ValueType::Text
                }
                TemplatePart::Json { pairs, nesting } => {
                    json::push_object(
                        &pairs.values(message, times)?,
                        *nesting,
                        message.context.on_bad_cast,
                        out,
                    )?;
                    exact_or_text(ValueType::Json, message)
                }
                TemplatePart::Welf(pairs) => {
                    welf::push_pairs(pairs.values(message, times)?, out);
                    ValueType::Text
                }
                TemplatePart::If(conditional) => {
                    let holds = conditional
                        .condition
                        .holds(message, times, &mut Vec::new())?;
                    let branch = if holds {
                        &conditional.then
                    } else {
                        &conditional.otherwise
                    };
                    branch.render(message, times, out)?
                }
                TemplatePart::Call {
                    function,
                    arguments,
                } => {
                    let result = function.call(render_arguments(arguments, message, times)?);
                    out.extend_from_slice(&result.bytes);
                    result.kind
                }
            };
            escape(out, start);
            check_size(out.len(), message)?;
        }
        Ok(if self.parts.len() == 1 {
            kind
        } else {
            ValueType::Text
        })
    }
}

/// For the types that only the flag `exact-types` gives.
fn exact_or_text(kind: ValueType, message: &LogMessage<'_>) -> ValueType {
    if message.context.has(MessageFlag::ExactTypes) {
        kind
    } else {
        ValueType::Text
    }
}

fn render_words(
    words: &[MessageTemplate],
    message: &LogMessage<'_>,
    times: &TimeFormatter,
    out: &mut Vec<u8>,
) -> Result<(), RenderError> {
    for (index, word) in words.iter().enumerate() {
        if index > 0 {
            out.push(b' ');
        }
        word.render(message, times, out)?;
    }
    Ok(())
}

fn render_arguments(
    arguments: &[MessageTemplate],
    message: &LogMessage<'_>,
    times: &TimeFormatter,
) -> Result<Vec<Vec<u8>>, RenderError> {
    let mut texts = Vec::new();
    let mut total_bytes = 0;
    for argument in arguments {
        let mut text = Vec::new();
        argument.render(message, times, &mut text)?;
        total_bytes += text.len();
        check_size(total_bytes, message)?;
        texts.push(text);
    }
    Ok(texts)
}

impl TemplateFunction {
    fn call(&self, arguments: Vec<Vec<u8>>) -> TypedValue {
        match self {
            Self::Length => functions::lengths(&arguments),
            Self::Arithmetic(operation) => operation.apply(&arguments),
            Self::Text(function) => TypedValue::text(function.apply(arguments)),
        }
    }
}

impl ValuePairs {
    fn values(
        &self,
        message: &LogMessage<'_>,
        times: &TimeFormatter,
    ) -> Result<PairValues, RenderError> {
        let selection = &self.selection;
        let mut values = selection.values(message, times);
        let mut total_bytes = 0;
        for pair in &self.explicit {
            let mut bytes = Vec::new();
            let kind = pair.value.template.render(message, times, &mut bytes)?;
            total_bytes += bytes.len();
            check_size(total_bytes, message)?;
            let kind = pair
                .value
                .cast
                .unwrap_or(selection.output_type(kind, message));
            values.insert(selection.rename(&pair.name), TypedValue { bytes, kind });
        }
        if selection.omits_empty {
            values.retain(|_, value| !value.bytes.is_empty());
        }
        Ok(values)
    }
}

impl TypedTemplate {
    pub fn render(
        &self,
        message: &LogMessage<'_>,
        times: &TimeFormatter,
        out: &mut Vec<u8>,
    ) -> Result<ValueType, RenderError> {
        let own = self.template.render(message, times, out)?;
        Ok(self
            .cast
            .unwrap_or(if message.context.has(MessageFlag::Untyped) {
                ValueType::Text
            } else {
                own
            }))
    }
}

impl Comparison {
    pub fn holds(
        &self,
        message: &LogMessage<'_>,
        times: &TimeFormatter,
        scratch: &mut Vec<u8>,
    ) -> Result<bool, RenderError> {
        scratch.clear();
        let left_type = self.left.render(message, times, scratch)?;
        let middle = scratch.len();
        let right_type = self.right.render(message, times, scratch)?;
        let (left, right) = scratch.split_at(middle);
        let has_cast = self.left.cast.is_some() || self.right.cast.is_some();
        Ok(match self.operator {
            Operator::AsText(relation) => comparison::as_text(left, relation, right),
            Operator::ByType(relation)
                if message.context.has(MessageFlag::Untyped) && !has_cast =>
            {
                comparison::as_integers(left, relation, right)
            }
            Operator::Strictly(relation) if left_type != right_type => {
                relation == Relation::Unequal
            }
            Operator::ByType(relation) | Operator::Strictly(relation) => {
                let left = TypedBytes {
                    bytes: left,
                    kind: left_type,
                };
                let right = TypedBytes {
                    bytes: right,
                    kind: right_type,
                };
                comparison::by_type(left, relation, right)
            }
        })
    }
}
