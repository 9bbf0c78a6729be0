//! A compiled template. The types that contain each other are together here, apart from the passes
//! that walk them.

use offtake_core::{Operator, ValueType};

use super::functions::{Arithmetic, LetterCase, TextFunction};
use super::json::JsonNesting;
use super::selection::PairSelection;
use crate::macros::Macro;

pub struct MessageTemplate {
    pub(super) parts: Vec<TemplatePart>,
}

pub(super) enum TemplatePart {
    Text(String),
    Macro {
        name: Macro,
        default: Option<String>,
    },
    /// `$(echo)`, `$(lowercase)` and `$(uppercase)`, which write straight to the output.
    Words {
        case: LetterCase,
        words: Vec<MessageTemplate>,
    },
    Json {
        pairs: Box<ValuePairs>,
        nesting: JsonNesting,
    },
    Welf(Box<ValuePairs>),
    If(Box<Conditional>),
    Call {
        function: TemplateFunction,
        arguments: Vec<MessageTemplate>,
    },
}

/// A function that needs all of its arguments rendered first.
pub(super) enum TemplateFunction {
    Length,
    Arithmetic(Arithmetic),
    Text(TextFunction),
}

pub(super) struct Conditional {
    pub condition: Comparison,
    pub then: MessageTemplate,
    pub otherwise: MessageTemplate,
}

/// The arguments of `$(format-json)` or `$(format-welf)`.
pub(super) struct ValuePairs {
    pub selection: PairSelection,
    pub explicit: Vec<ExplicitPair>,
}

/// An argument of the form `name=template`.
pub(super) struct ExplicitPair {
    pub name: String,
    pub value: TypedTemplate,
}

/// A template whose type matters, as in a comparison.
pub struct TypedTemplate {
    pub(super) template: MessageTemplate,
    pub(super) cast: Option<ValueType>,
}

/// `left OPERATOR right`, in a filter or in `$(if)`.
pub struct Comparison {
    pub(super) left: TypedTemplate,
    pub(super) operator: Operator,
    pub(super) right: TypedTemplate,
}
