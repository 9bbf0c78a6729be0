//! The shape that all of the language shares: statements of words, calls, brackets and braces.

use super::lexer::{Kind, Token};
use super::plain;
use crate::document::Placed;
use crate::report::{Place, Report};

const MAX_DEPTH: usize = 32;
/// A bracket after one of these opens an expression, and makes no call.
const CONJUNCTIONS: [&str; 5] = ["and", "or", "not", "if", "elif"];

pub type Statement = Vec<Node>;

pub struct Node {
    pub form: Form,
    /// Of its first token.
    pub at: Place,
}

pub enum Form {
    Keyword(String),
    Text(String),
    Arrow,
    /// Only in brackets and in `condition()`, where it joins filter expressions.
    Semicolon,
    Call(String, Vec<Node>),
    Brackets(Vec<Node>),
    Braces(Vec<Statement>),
}

impl Node {
    /// A word or a string.
    pub fn value(&self) -> Option<Placed<String>> {
        matches!(self.form, Form::Keyword(_) | Form::Text(_)).then(|| Placed(self.name().to_owned(), self.at))
    }

    /// Empty unless it is a word or a string.
    pub fn name(&self) -> &str {
        if let Form::Keyword(text) | Form::Text(text) = &self.form { text } else { "" }
    }

    /// The keyword of a word or a call, and otherwise nothing.
    pub fn keyword(&self) -> String {
        if let Form::Keyword(word) | Form::Call(word, _) = &self.form { plain(word) } else { String::new() }
    }

    pub fn arguments(&self) -> &[Self] {
        if let Form::Call(_, nodes) | Form::Brackets(nodes) = &self.form { nodes } else { &[] }
    }

    pub fn body(&self) -> Option<&[Statement]> {
        if let Form::Braces(statements) = &self.form { Some(statements) } else { None }
    }
}

struct Parser<'a> {
    rest: &'a [Token],
    report: &'a Report,
}

pub fn parse(tokens: &[Token], report: &Report) -> Option<Vec<Statement>> {
    Parser { rest: tokens, report }.statements(None, false, 0)
}

impl Parser<'_> {
    fn take_mark(&mut self, mark: char) -> bool {
        self.rest.first().is_some_and(|token| token.kind == Kind::Mark(mark)) && self.rest.split_off_first().is_some()
    }

    /// `opened` is where the brace is that they are in. A filter's last statement needs no `;`.
    fn statements(&mut self, opened: Option<Place>, is_filter: bool, depth: usize) -> Option<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            let nodes = self.nodes(depth)?;
            if self.take_mark(';') {
                statements.extend(Some(nodes).filter(|nodes| !nodes.is_empty()));
                continue;
            }
            return match (self.rest.first(), opened, nodes.last()) {
                (None, Some(opened), _) => {
                    self.report.fault(opened, "this `{` is never closed", "close it, or check that the file is whole")
                }
                (Some(stray), ..) if opened.is_none() || stray.kind != Kind::Mark('}') => {
                    self.report.fault(stray.at, "this closes nothing", "check the brackets and braces before it")
                }
                (.., Some(last)) if !is_filter => self.report.fault(
                    last.at,
                    "this statement has no `;` at its end",
                    "add it, or check that the file is whole",
                ),
                _ => {
                    self.take_mark('}');
                    statements.extend(Some(nodes).filter(|nodes| !nodes.is_empty()));
                    Some(statements)
                }
            };
        }
    }

    /// Up to a `;`, a closing mark or the end.
    fn nodes(&mut self, depth: usize) -> Option<Vec<Node>> {
        let mut nodes: Vec<Node> = Vec::new();
        while let Some(Token { kind, at }) =
            self.rest.first().filter(|token| !matches!(token.kind, Kind::Mark(';' | ')' | '}')))
        {
            if depth > MAX_DEPTH {
                return self.report.fault(
                    *at,
                    format!("the file nests deeper than the limit of {MAX_DEPTH}"),
                    "check the brackets",
                );
            }
            self.rest = &self.rest[1..];
            let form = match kind {
                Kind::Keyword(word) if word == "condition" && self.take_mark('(') => {
                    Form::Call(word.clone(), self.bracketed(*at, depth)?)
                }
                Kind::Keyword(word) if !CONJUNCTIONS.contains(&word.as_str()) && self.take_mark('(') => {
                    let arguments = self.nodes(depth + 1)?;
                    self.close_bracket(*at)?;
                    Form::Call(word.clone(), arguments)
                }
                Kind::Keyword(word) => Form::Keyword(word.clone()),
                Kind::Text(text) => Form::Text(text.clone()),
                Kind::Mark('(') => Form::Brackets(self.bracketed(*at, depth)?),
                Kind::Mark('{') => {
                    let is_filter = nodes.first().is_some_and(|first| first.keyword() == "filter");
                    Form::Braces(self.statements(Some(*at), is_filter, depth + 1)?)
                }
                Kind::Mark(_) => Form::Arrow,
                Kind::Pragma(_) => {
                    return self.report.fault(*at, "a variable cannot hold a pragma", "write it on a line of its own");
                }
            };
            nodes.push(Node { form, at: *at });
        }
        Some(nodes)
    }

    fn bracketed(&mut self, opened: Place, depth: usize) -> Option<Vec<Node>> {
        let mut nodes = self.nodes(depth + 1)?;
        while self.take_mark(';') {
            nodes.push(Node { form: Form::Semicolon, at: opened });
            nodes.extend(self.nodes(depth + 1)?);
        }
        self.close_bracket(opened).map(|()| nodes)
    }

    fn close_bracket(&mut self, opened: Place) -> Option<()> {
        if self.take_mark(')') {
            Some(())
        } else {
            self.report.fault(opened, "this `(` is never closed", "close it before the next `;` or `}`")
        }
    }
}
