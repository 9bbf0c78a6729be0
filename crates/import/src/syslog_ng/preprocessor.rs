//! Expands `@version`, `@define`, `@include`, backticks and `block`, so that the parser sees plain
//! tokens.
//!
//! Each of them can multiply the text, so depth, files and bytes are all limited.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::files::{list_files, read_file};
use super::lexer::{self, SyntaxToken, TokenKind, normalize};
use crate::context::ImportContext;
use crate::reporter::Reporter;
use crate::span::Span;

/// Of includes and blocks together.
const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 1000;
/// Of text that is read or put in.
const MAX_BYTES: usize = 16 << 20;

type BlockArguments = HashMap<String, Vec<SyntaxToken>>;

struct Block {
    defaults: BlockArguments,
    body: Vec<SyntaxToken>,
}

pub struct Preprocessor<'a> {
    reporter: &'a Reporter,
    context: &'a ImportContext<'a>,
    defined: HashMap<String, String>,
    blocks: HashMap<String, Rc<Block>>,
    /// The files that are being read, the outermost first.
    open: Vec<PathBuf>,
    files: usize,
    bytes: usize,
    /// The first `@version`. `None` is the current one.
    version: Option<(u32, u32)>,
    pub tokens: Vec<SyntaxToken>,
}

/// Takes what is between `open` and its partner off the front.
fn take_enclosed<'t>(
    rest: &mut &'t [SyntaxToken],
    open: char,
    close: char,
) -> Option<&'t [SyntaxToken]> {
    let tokens = *rest;
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        match token.kind {
            TokenKind::Punctuation(found) if found == open => depth += 1,
            TokenKind::Punctuation(found) if found == close => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            if index == 0 {
                return None;
            }
            *rest = &tokens[index + 1..];
            return Some(&tokens[1..index]);
        }
    }
    None
}

/// `name(value)`, in the definition or the use of a block.
struct BlockArgument<'t> {
    name: String,
    value: &'t [SyntaxToken],
    /// With the name and the brackets.
    whole: &'t [SyntaxToken],
}

/// `None` if anything else stands between them but `...`.
fn arguments(mut rest: &[SyntaxToken]) -> Option<Vec<BlockArgument<'_>>> {
    let mut arguments = Vec::new();
    while let Some(SyntaxToken {
        kind: TokenKind::Keyword(name),
        ..
    }) = rest.first()
    {
        let start = rest;
        rest = &rest[1..];
        if name == "..." {
            continue;
        }
        let value = take_enclosed(&mut rest, '(', ')')?;
        arguments.push(BlockArgument {
            name: normalize(name),
            value,
            whole: &start[..start.len() - rest.len()],
        });
    }
    rest.is_empty().then_some(arguments)
}

fn as_text(tokens: &[SyntaxToken]) -> String {
    let texts = tokens.iter().filter_map(|token| {
        if let TokenKind::Keyword(text) | TokenKind::Text(text) = &token.kind {
            Some(&text[..])
        } else {
            None
        }
    });
    texts.collect::<Vec<_>>().join(" ")
}

impl<'a> Preprocessor<'a> {
    pub fn run(text: &str, context: &'a ImportContext<'a>, reporter: &'a Reporter) -> Option<Self> {
        // The first two stand in for syslog-ng's own library, which is not read.
        let defined = [
            ("scl-root", "scl".to_owned()),
            ("tty10", "/dev/tty10".to_owned()),
            (
                "syslog-ng-sysconfdir",
                context.resolve("").display().to_string(),
            ),
        ];
        let mut preprocessor = Self {
            reporter,
            context,
            defined: defined
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
            blocks: HashMap::new(),
            open: Vec::new(),
            files: 0,
            bytes: 0,
            version: None,
            tokens: Vec::new(),
        };
        preprocessor.expand_file(context.path, text, 0)?;
        Some(preprocessor)
    }

    pub fn is_older_than(&self, major: u32, minor: u32) -> bool {
        self.version.is_some_and(|version| version < (major, minor))
    }

    /// Whether an object replaces an earlier one of its name.
    pub fn allows_duplicates(&self) -> bool {
        let allowed = self
            .defined
            .get("allow-config-dups")
            .and_then(|value| value.parse::<i64>().ok());
        self.is_older_than(3, 3) || allowed.is_some_and(|value| value != 0)
    }

    fn count_bytes(&mut self, bytes: usize, span: Span) -> Option<()> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            return self.reporter.fail(
                span,
                "the configuration expands past the limit of 16 MiB",
                "use fewer includes, blocks and variables",
            );
        }
        Some(())
    }

    fn expand_file(&mut self, path: &Path, text: &str, depth: usize) -> Option<()> {
        let text = offtake_config::with_plain_line_ends(text);
        let file = self.reporter.add_file(path, &text);
        self.count_bytes(
            text.len(),
            Span {
                file,
                ..Span::default()
            },
        )?;
        let tokens = lexer::tokens(&text, |start, end| Span { file, start, end }, self.reporter)?;
        self.open.push(if self.context.reads_files {
            path.canonicalize().unwrap_or(path.to_owned())
        } else {
            path.to_owned()
        });
        self.expand(&tokens, &BlockArguments::new(), depth)?;
        self.open.pop();
        Some(())
    }

    fn expand(
        &mut self,
        mut rest: &[SyntaxToken],
        given: &BlockArguments,
        depth: usize,
    ) -> Option<()> {
        if depth > MAX_DEPTH
            && let Some(first) = rest.first()
        {
            return self.reporter.fail(
                first.span,
                format!("includes and blocks nest deeper than the limit of {MAX_DEPTH}"),
                "check for a block that uses itself",
            );
        }
        while let Some(token) = rest.split_off_first() {
            let starts_statement = self
                .tokens
                .last()
                .is_none_or(|last| last.kind == TokenKind::Punctuation(';'));
            match (&token.kind, rest.first().map(|next| &next.kind)) {
                (TokenKind::Pragma(line), _) => self.pragma(line, token.span, depth)?,
                (TokenKind::Keyword(word), Some(TokenKind::Keyword(_)))
                    if word == "block" && starts_statement =>
                {
                    self.define_block(&mut rest).or_else(|| {
                        self.reporter.fail(
                            token.span,
                            "this block is not whole",
                            "write it like `block source name(option(default)) { ... };`",
                        )
                    })?;
                }
                (TokenKind::Keyword(word), Some(TokenKind::Text(path)))
                    if word == "include" && starts_statement =>
                {
                    rest = &rest[1..];
                    let path = self.fill_text(path, given, token.span)?;
                    self.include(&path, token.span, depth)?;
                }
                (TokenKind::Keyword(word), Some(TokenKind::Punctuation('(')))
                    if self.blocks.contains_key(&normalize(word)) =>
                {
                    self.use_block(&normalize(word), token.span, &mut rest, given, depth)?;
                }
                _ => {
                    let filled = self.fill_token(token, given)?;
                    self.tokens.extend(filled);
                }
            }
        }
        Some(())
    }

    fn fill_token(
        &mut self,
        token: &SyntaxToken,
        given: &BlockArguments,
    ) -> Option<Vec<SyntaxToken>> {
        let span = token.span;
        let tokens = match &token.kind {
            TokenKind::Text(text) => {
                vec![SyntaxToken {
                    kind: TokenKind::Text(self.fill_text(text, given, span)?),
                    span,
                }]
            }
            TokenKind::Keyword(word) if word.contains('`') => {
                match given.get(&normalize(word.trim_matches('`'))) {
                    Some(tokens) => tokens.clone(),
                    None => lexer::tokens(
                        &self.fill_text(word, given, span)?,
                        |_, _| span,
                        self.reporter,
                    )?,
                }
            }
            _ => vec![token.clone()],
        };
        self.count_bytes(as_text(&tokens).len() + tokens.len(), span)?;
        Some(tokens)
    }

    /// Replaces each name in backticks by its value.
    fn fill_text(&mut self, text: &str, given: &BlockArguments, span: Span) -> Option<String> {
        if text.matches('`').count() % 2 == 1 {
            return self.reporter.fail(
                span,
                "a backtick is never closed",
                "close it, or write two for the character itself",
            );
        }
        let mut filled = String::new();
        for (index, piece) in text.split('`').enumerate() {
            let value = match piece {
                _ if index % 2 == 0 => piece.to_owned(),
                "" => "`".to_owned(),
                name => self.variable(name, given, span),
            };
            self.count_bytes(value.len(), span)?;
            filled += &value;
        }
        Some(filled)
    }

    /// As in syslog-ng, a name that nothing defines is empty.
    fn variable(&self, name: &str, given: &BlockArguments, span: Span) -> String {
        let key = normalize(name);
        let own = given
            .get(&key)
            .map(|tokens| as_text(tokens))
            .or_else(|| self.defined.get(&key).cloned());
        if let Some(value) = own.or_else(|| (self.context.variable)(name)) {
            return value;
        }
        // Its name is not shown, since it may be a piece of a password.
        let message = "nothing defines a name in backticks here, so it is empty";
        self.reporter
            .warn(span, message, "use `@define`, or the environment");
        String::new()
    }

    fn pragma(&mut self, line: &str, span: Span, depth: usize) -> Option<()> {
        let (name, rest) = line.split_at(
            line.find(|c: char| !c.is_ascii_alphabetic())
                .unwrap_or(line.len()),
        );
        let mut values = Vec::new();
        for token in lexer::tokens(
            rest.trim_start().trim_start_matches(':'),
            |_, _| span,
            self.reporter,
        )? {
            values.extend(self.fill_token(&token, &BlockArguments::new())?);
        }
        match (name, &values[..]) {
            ("version", [version, ..]) => {
                let version = as_text(std::slice::from_ref(version));
                let mut numbers = version.split('.').map(|number| number.parse().ok());
                let major = numbers.next().flatten();
                let minor = numbers.next().flatten().unwrap_or(0);
                if major.is_none() && version != "current" {
                    return self.reporter.fail(
                        span,
                        "this is no version",
                        "write it like `@version: 4.11`",
                    );
                }
                self.version = self.version.or(major.map(|major| (major, minor)));
            }
            ("define", [_, _, ..]) => {
                self.defined
                    .insert(normalize(&as_text(&values[..1])), as_text(&values[1..]));
            }
            ("include", [_, ..]) => self.include(&as_text(&values[..1]), span, depth)?,
            ("module" | "requires" | "line" | "config", _) => {}
            _ => {
                return self.reporter.fail(
                    span,
                    "this pragma is unknown or not whole",
                    "there are `@version`, `@define NAME VALUE` and `@include \"FILE\"`",
                );
            }
        }
        Some(())
    }

    fn include(&mut self, name: &str, span: Span, depth: usize) -> Option<()> {
        // syslog-ng's own library of drivers.
        let is_library = name.starts_with("scl/") || name.contains("/share/syslog-ng/include/scl/");
        if Path::new(name).ends_with("scl.conf") || is_library || !self.context.reads_files {
            return Some(());
        }
        let search_path = self
            .defined
            .get("include-path")
            .map_or("", String::as_str)
            .split(':');
        let folders: Vec<_> = search_path
            .chain([""])
            .map(|folder| self.context.resolve(folder))
            .collect();
        let folder = folders
            .iter()
            .find(|folder| folder.join(name).exists())
            .unwrap_or(&folders[0]);
        // One more than the limit, so that passing it is seen.
        let listed = match list_files(folder, name, MAX_FILES + 1) {
            Ok(listed) => listed,
            Err(error) => {
                let message = format!("these files cannot be listed: {error}");
                return self
                    .reporter
                    .fail(span, message, "check the pattern and the permissions");
            }
        };
        for path in listed {
            self.files += 1;
            if path
                .canonicalize()
                .is_ok_and(|path| self.open.contains(&path))
            {
                let message = format!("this makes a cycle: {} includes itself", path.display());
                return self
                    .reporter
                    .fail(span, message, "remove one of the includes");
            }
            if self.files > MAX_FILES {
                let message = format!("more than the limit of {MAX_FILES} files are included");
                return self.reporter.fail(span, message, "join some of them");
            }
            let text = read_file(&path, span, self.reporter)?;
            self.expand_file(&path, &text, depth + 1)?;
        }
        Some(())
    }

    fn define_block(&mut self, rest: &mut &[SyntaxToken]) -> Option<()> {
        let name = normalize(&as_text(&rest.split_off(..2)?[1..]));
        let parameters = arguments(take_enclosed(rest, '(', ')')?)?;
        let defaults = parameters
            .into_iter()
            .map(|parameter| (parameter.name, parameter.value.to_vec()))
            .collect();
        self.blocks.insert(
            name,
            Rc::new(Block {
                defaults,
                body: take_enclosed(rest, '{', '}')?.to_vec(),
            }),
        );
        Some(())
    }

    fn use_block(
        &mut self,
        name: &str,
        span: Span,
        rest: &mut &[SyntaxToken],
        given: &BlockArguments,
        depth: usize,
    ) -> Option<()> {
        let message = "a block takes options by name";
        let remedy = "write each like `name(value)`, and close the brackets";
        let block = self.blocks.get(name)?.clone();
        let Some(enclosed) = take_enclosed(rest, '(', ')') else {
            return self.reporter.fail(span, message, remedy);
        };
        let mut written = Vec::new();
        for token in enclosed {
            written.extend(self.fill_token(token, given)?);
        }
        let mut values = BlockArguments::from([(normalize("__VARARGS__"), Vec::new())]);
        for (name, default) in &block.defaults {
            let filled: Option<Vec<_>> = default
                .iter()
                .map(|token| self.fill_token(token, given))
                .collect();
            values.insert(name.clone(), filled?.concat());
        }
        let Some(arguments) = arguments(&written) else {
            return self.reporter.fail(span, message, remedy);
        };
        for BlockArgument { name, value, whole } in arguments {
            if !block.defaults.contains_key(&name) {
                values
                    .entry(normalize("__VARARGS__"))
                    .or_default()
                    .extend_from_slice(whole);
            }
            values.insert(name, value.to_vec());
        }
        self.count_bytes(block.body.len() + 1, span)?;
        self.expand(&block.body, &values, depth + 1)
    }
}
