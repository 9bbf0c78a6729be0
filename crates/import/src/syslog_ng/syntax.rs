//! Parses tokens into the shape that all of the language shares: statements of words, calls,
//! brackets and braces.
//!
//! It knows no option, so a configuration may hold drivers that Offtake has never heard of.

use super::lexer::{SyntaxToken, TokenKind, normalize};
use crate::reporter::Reporter;
use crate::span::{Span, Spanned};

const MAX_DEPTH: usize = 32;
/// A bracket after one of these opens an expression, and makes no call.
const CONJUNCTIONS: [&str; 5] = ["and", "or", "not", "if", "elif"];

/// Never empty.
pub type Statement = Vec<SyntaxNode>;

pub struct SyntaxNode {
    pub kind: NodeKind,
    /// Of its first token.
    pub span: Span,
}

pub enum NodeKind {
    Keyword(String),
    Text(String),
    Arrow,
    /// Only in brackets and in `condition()`, where it joins filter expressions.
    Semicolon,
    Call(String, Vec<SyntaxNode>),
    Brackets(Vec<SyntaxNode>),
    Braces(Vec<Statement>),
}

impl SyntaxNode {
    /// A word or a string.
    pub fn value(&self) -> Option<Spanned<String>> {
        matches!(self.kind, NodeKind::Keyword(_) | NodeKind::Text(_))
            .then(|| Spanned::new(self.name().to_owned(), self.span))
    }

    /// Empty unless it is a word or a string.
    pub fn name(&self) -> &str {
        if let NodeKind::Keyword(text) | NodeKind::Text(text) = &self.kind {
            text
        } else {
            ""
        }
    }

    /// The keyword of a word or a call, and otherwise nothing.
    pub fn keyword(&self) -> String {
        if let NodeKind::Keyword(word) | NodeKind::Call(word, _) = &self.kind {
            normalize(word)
        } else {
            String::new()
        }
    }

    /// Whether it is the `kafka()` driver, by either of its names.
    pub fn is_kafka(&self) -> bool {
        ["kafka", "kafka-c"].contains(&self.keyword().as_str())
    }

    pub fn arguments(&self) -> &[Self] {
        if let NodeKind::Call(_, nodes) | NodeKind::Brackets(nodes) = &self.kind {
            nodes
        } else {
            &[]
        }
    }

    pub fn body(&self) -> Option<&[Statement]> {
        if let NodeKind::Braces(statements) = &self.kind {
            Some(statements)
        } else {
            None
        }
    }
}

/// Whether the statement is a `log` or a `channel`, which hold statements of a path.
pub fn is_inner_path(nodes: &[SyntaxNode]) -> bool {
    ["log", "channel"].contains(&nodes[0].keyword().as_str())
}

struct StatementParser<'a> {
    rest: &'a [SyntaxToken],
    reporter: &'a Reporter,
}

pub fn parse(tokens: &[SyntaxToken], reporter: &Reporter) -> Option<Vec<Statement>> {
    StatementParser {
        rest: tokens,
        reporter,
    }
    .statements(None, false, 0)
}

impl StatementParser<'_> {
    fn is_at(&self, punctuation: char) -> bool {
        self.rest
            .first()
            .is_some_and(|token| token.kind == TokenKind::Punctuation(punctuation))
    }

    fn advance(&mut self) {
        self.rest.split_off_first();
    }

    /// `opened` is where the brace is that they are in. A filter's last statement needs no `;`.
    fn statements(
        &mut self,
        opened: Option<Span>,
        is_filter: bool,
        depth: usize,
    ) -> Option<Vec<Statement>> {
        let mut statements = Vec::new();
        let mut nodes = self.nodes(depth)?;
        while self.is_at(';') {
            self.advance();
            statements.push(nodes);
            nodes = self.nodes(depth)?;
        }
        match (self.rest.first(), opened) {
            (None, Some(opened)) => {
                return self.reporter.fail(
                    opened,
                    "this `{` is never closed",
                    "close it, or check that the file is whole",
                );
            }
            (Some(stray), _) if opened.is_none() || !self.is_at('}') => {
                return self.reporter.fail(
                    stray.span,
                    "this closes nothing",
                    "check the brackets and braces before it",
                );
            }
            _ => self.advance(),
        }
        if let Some(last) = nodes.last()
            && !is_filter
        {
            return self.reporter.fail(
                last.span,
                "this statement has no `;` at its end",
                "add it, or check that the file is whole",
            );
        }
        statements.push(nodes);
        statements.retain(|nodes| !nodes.is_empty());
        Some(statements)
    }

    /// Up to a `;`, a closing bracket or brace, or the end.
    fn nodes(&mut self, depth: usize) -> Option<Vec<SyntaxNode>> {
        let mut nodes: Vec<SyntaxNode> = Vec::new();
        while let Some(SyntaxToken { kind, span }) = self
            .rest
            .first()
            .filter(|token| !matches!(token.kind, TokenKind::Punctuation(';' | ')' | '}')))
        {
            if depth > MAX_DEPTH {
                return self.reporter.fail(
                    *span,
                    format!("the file nests deeper than the limit of {MAX_DEPTH}"),
                    "check the brackets",
                );
            }
            self.advance();
            let node_kind = match kind {
                TokenKind::Keyword(word) if word == "condition" && self.is_at('(') => {
                    self.advance();
                    NodeKind::Call(word.clone(), self.bracketed(*span, depth)?)
                }
                TokenKind::Keyword(word)
                    if !CONJUNCTIONS.contains(&word.as_str()) && self.is_at('(') =>
                {
                    self.advance();
                    let arguments = self.nodes(depth + 1)?;
                    self.close_bracket(*span)?;
                    NodeKind::Call(word.clone(), arguments)
                }
                TokenKind::Keyword(word) => NodeKind::Keyword(word.clone()),
                TokenKind::Text(text) => NodeKind::Text(text.clone()),
                TokenKind::Punctuation('(') => NodeKind::Brackets(self.bracketed(*span, depth)?),
                TokenKind::Punctuation('{') => {
                    let is_filter = nodes
                        .first()
                        .is_some_and(|first| first.keyword() == "filter");
                    NodeKind::Braces(self.statements(Some(*span), is_filter, depth + 1)?)
                }
                // The loop ends before any other punctuation.
                TokenKind::Arrow | TokenKind::Punctuation(_) => NodeKind::Arrow,
                TokenKind::Pragma(_) => {
                    return self.reporter.fail(
                        *span,
                        "a variable cannot hold a pragma",
                        "write it on a line of its own",
                    );
                }
            };
            nodes.push(SyntaxNode {
                kind: node_kind,
                span: *span,
            });
        }
        Some(nodes)
    }

    fn bracketed(&mut self, opened: Span, depth: usize) -> Option<Vec<SyntaxNode>> {
        let mut nodes = self.nodes(depth + 1)?;
        while self.is_at(';') {
            self.advance();
            nodes.push(SyntaxNode {
                kind: NodeKind::Semicolon,
                span: opened,
            });
            nodes.extend(self.nodes(depth + 1)?);
        }
        self.close_bracket(opened)?;
        Some(nodes)
    }

    fn close_bracket(&mut self, opened: Span) -> Option<()> {
        if self.is_at(')') {
            self.advance();
            Some(())
        } else {
            self.reporter.fail(
                opened,
                "this `(` is never closed",
                "close it before the next `;` or `}`",
            )
        }
    }
}
