//! Which messages reach a point of a log path, and how they are changed on the way.
//!
//! A pipeline has no paths, so each sink gets one of these as its `filter`. They simplify as they
//! are combined.

use crate::document::{DocumentValue, Map};

#[derive(Clone)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// A sink's filter that holds no other.
    Test(Map),
    /// The same, but it changes the message. So its place in the order matters, and so does one
    /// that cannot fail.
    Edit(Map),
}

impl Condition {
    pub const ALWAYS: Self = Self::All(Vec::new());
    pub const NEVER: Self = Self::Any(Vec::new());

    pub fn is_always(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    pub fn is_never(&self) -> bool {
        matches!(self, Self::Any(parts) if parts.is_empty())
    }

    pub fn has_edits(&self) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(Self::has_edits),
            Self::Not(_) | Self::Test(_) => false,
            Self::Edit(_) => true,
        }
    }

    pub fn and(self, other: Self) -> Self {
        if self.is_never() || other.is_never() {
            return Self::NEVER;
        }
        let parts = |condition| {
            if let Self::All(parts) = condition {
                parts
            } else {
                vec![condition]
            }
        };
        Self::joined(parts(self), parts(other), Self::All)
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_always() || (other.is_always() && !self.has_edits()) {
            return Self::ALWAYS;
        }
        let parts = |condition| {
            if let Self::Any(parts) = condition {
                parts
            } else {
                vec![condition]
            }
        };
        Self::joined(parts(self), parts(other), Self::Any)
    }

    fn joined(mut parts: Vec<Self>, more: Vec<Self>, join: fn(Vec<Self>) -> Self) -> Self {
        parts.extend(more);
        if parts.len() == 1 {
            parts.remove(0)
        } else {
            join(parts)
        }
    }

    pub fn negated(self) -> Self {
        match self {
            _ if self.is_always() => Self::NEVER,
            _ if self.is_never() => Self::ALWAYS,
            Self::Not(inner) if !inner.has_edits() => *inner,
            _ => Self::Not(Box::new(self)),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::All(parts) | Self::Any(parts) => 1 + parts.iter().map(Self::size).sum::<usize>(),
            Self::Not(inner) => 1 + inner.size(),
            Self::Test(_) | Self::Edit(_) => 1,
        }
    }
}

impl From<Condition> for DocumentValue {
    fn from(condition: Condition) -> Self {
        match condition {
            Condition::All(parts) => Map::of("all", parts),
            Condition::Any(parts) => Map::of("any", parts),
            Condition::Not(inner) => Map::of("not", *inner),
            Condition::Test(test) | Condition::Edit(test) => test,
        }
        .into()
    }
}
