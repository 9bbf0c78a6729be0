//! `@version`, `@define`, `@include`, backticks and `block`: all that happens before the grammar.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::lexer::{self, Kind, Token};
use super::plain;
use crate::Context;
use crate::report::{Place, Report};

/// Of includes and blocks together.
const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 1000;
/// Of text that is read or put in.
const MAX_BYTES: usize = 16 << 20;

type Arguments = HashMap<String, Vec<Token>>;

struct Block {
    defaults: Arguments,
    body: Vec<Token>,
}

pub struct Expansion<'a> {
    report: &'a Report,
    context: &'a Context<'a>,
    defined: HashMap<String, String>,
    blocks: HashMap<String, Rc<Block>>,
    /// The files that are being read, the outermost first.
    open: Vec<PathBuf>,
    files: usize,
    bytes: usize,
    /// The first `@version`. `None` is the current one.
    version: Option<(u32, u32)>,
    pub tokens: Vec<Token>,
}

/// Takes what is between `open` and its partner off the front.
fn enclosed<'t>(rest: &mut &'t [Token], open: char, close: char) -> Option<&'t [Token]> {
    let mut depth = 0;
    let is_last = |token: &Token| {
        depth += i32::from(token.kind == Kind::Mark(open)) - i32::from(token.kind == Kind::Mark(close));
        depth == 0
    };
    let end = rest.iter().position(is_last).filter(|&end| end > 0)?;
    rest.split_off(..=end).map(|taken| &taken[1..end])
}

/// `name(value) ...`, each with all of its tokens.
fn arguments(mut rest: &[Token]) -> Option<Vec<(String, &[Token])>> {
    let mut arguments = Vec::new();
    while let Some(Token { kind: Kind::Keyword(name), .. }) = rest.first() {
        let whole = rest;
        rest = &rest[1..];
        let length = if name == "..." { 1 } else { enclosed(&mut rest, '(', ')')?.len() + 3 };
        arguments.extend((name != "...").then(|| (plain(name), &whole[..length])));
    }
    rest.is_empty().then_some(arguments)
}

fn value_of(argument: &[Token]) -> Vec<Token> {
    argument[2..argument.len() - 1].to_vec()
}

fn as_text(tokens: &[Token]) -> String {
    let texts = tokens.iter().filter_map(|token| {
        if let Kind::Keyword(text) | Kind::Text(text) = &token.kind { Some(&text[..]) } else { None }
    });
    texts.collect::<Vec<_>>().join(" ")
}

impl<'a> Expansion<'a> {
    pub fn of(text: &str, context: &'a Context<'a>, report: &'a Report) -> Option<Self> {
        // The first two stand in for syslog-ng's own library, which is not read.
        let defined = [
            ("scl-root", "scl".to_owned()),
            ("tty10", "/dev/tty10".to_owned()),
            ("syslog-ng-sysconfdir", context.resolve("").display().to_string()),
        ];
        let mut expansion = Self {
            report,
            context,
            defined: defined.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            blocks: HashMap::new(),
            open: Vec::new(),
            files: 0,
            bytes: 0,
            version: None,
            tokens: Vec::new(),
        };
        expansion.file(context.path, text, 0).map(|()| expansion)
    }

    pub fn is_older_than(&self, major: u32, minor: u32) -> bool {
        self.version.is_some_and(|version| version < (major, minor))
    }

    /// Whether an object replaces an earlier one of its name.
    pub fn allows_duplicates(&self) -> bool {
        let allowed = self.defined.get("allow-config-dups").and_then(|value| value.parse::<i64>().ok());
        self.is_older_than(3, 3) || allowed.is_some_and(|value| value != 0)
    }

    fn spend(&mut self, bytes: usize, at: Place) -> Option<()> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            return self.report.fault(
                at,
                "the configuration expands past the limit of 16 MiB",
                "use fewer includes, blocks and variables",
            );
        }
        Some(())
    }

    fn file(&mut self, path: &Path, text: &str, depth: usize) -> Option<()> {
        let text = offtake_config::with_plain_line_ends(text);
        let file = self.report.add_file(path, &text);
        self.spend(text.len(), Place { file, ..Place::default() })?;
        let tokens = lexer::tokens(&text, |start, end| Place { file, start, end }, self.report)?;
        self.open.push(if self.context.reads_files {
            path.canonicalize().unwrap_or(path.to_owned())
        } else {
            path.to_owned()
        });
        self.expand(&tokens, &Arguments::new(), depth)?;
        self.open.pop().map(drop)
    }

    fn expand(&mut self, mut rest: &[Token], given: &Arguments, depth: usize) -> Option<()> {
        if let Some(first) = rest.first().filter(|_| depth > MAX_DEPTH) {
            return self.report.fault(
                first.at,
                format!("includes and blocks nest deeper than the limit of {MAX_DEPTH}"),
                "check for a block that uses itself",
            );
        }
        while let Some(token) = rest.split_off_first() {
            let starts_statement = self.tokens.last().is_none_or(|last| last.kind == Kind::Mark(';'));
            match (&token.kind, rest.first().map(|next| &next.kind)) {
                (Kind::Pragma(line), _) => self.pragma(line, token.at, depth)?,
                (Kind::Keyword(word), Some(Kind::Keyword(_))) if word == "block" && starts_statement => {
                    self.define_block(&mut rest).or_else(|| {
                        self.report.fault(
                            token.at,
                            "this block is not whole",
                            "write it like `block source name(option(default)) { ... };`",
                        )
                    })?;
                }
                (Kind::Keyword(word), Some(Kind::Text(path))) if word == "include" && starts_statement => {
                    rest = &rest[1..];
                    let path = self.fill(path, given, token.at)?;
                    self.include(&path, token.at, depth)?;
                }
                (Kind::Keyword(word), Some(Kind::Mark('('))) if self.blocks.contains_key(&plain(word)) => {
                    self.use_block(&plain(word), token.at, &mut rest, given, depth)?;
                }
                _ => {
                    let filled = self.filled(token, given)?;
                    self.tokens.extend(filled);
                }
            }
        }
        Some(())
    }

    fn filled(&mut self, token: &Token, given: &Arguments) -> Option<Vec<Token>> {
        let at = token.at;
        let tokens = match &token.kind {
            Kind::Text(text) => vec![Token { kind: Kind::Text(self.fill(text, given, at)?), at }],
            Kind::Keyword(word) if word.contains('`') => match given.get(&plain(word.trim_matches('`'))) {
                Some(tokens) => tokens.clone(),
                None => lexer::tokens(&self.fill(word, given, at)?, |_, _| at, self.report)?,
            },
            _ => vec![token.clone()],
        };
        self.spend(as_text(&tokens).len() + tokens.len(), at).map(|()| tokens)
    }

    /// As in syslog-ng, a name that nothing defines is empty.
    fn fill(&mut self, text: &str, given: &Arguments, at: Place) -> Option<String> {
        if text.matches('`').count() % 2 == 1 {
            return self.report.fault(
                at,
                "a backtick is never closed",
                "close it, or write two for the character itself",
            );
        }
        let mut filled = String::new();
        for (index, piece) in text.split('`').enumerate() {
            let value = match piece {
                _ if index % 2 == 0 => piece.to_owned(),
                "" => "`".to_owned(),
                name => {
                    let own = given
                        .get(&plain(name))
                        .map(|tokens| as_text(tokens))
                        .or_else(|| self.defined.get(&plain(name)).cloned());
                    own.or_else(|| (self.context.variable)(name)).unwrap_or_else(|| {
                        // Its name is not shown, since it may be a piece of a password.
                        self.report.warn(
                            at,
                            "nothing defines a name in backticks here, so it is empty",
                            "use `@define`, or the environment",
                        );
                        String::new()
                    })
                }
            };
            self.spend(value.len(), at)?;
            filled += &value;
        }
        Some(filled)
    }

    fn pragma(&mut self, line: &str, at: Place, depth: usize) -> Option<()> {
        let (name, rest) = line.split_at(line.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(line.len()));
        let mut values = Vec::new();
        for token in lexer::tokens(rest.trim_start().trim_start_matches(':'), |_, _| at, self.report)? {
            values.extend(self.filled(&token, &Arguments::new())?);
        }
        match (name, &values[..]) {
            ("version", [version, ..]) => {
                let version = as_text(std::slice::from_ref(version));
                let mut numbers = version.split('.').map(|number| number.parse().ok());
                let (major, minor) = (numbers.next().flatten(), numbers.next().flatten().unwrap_or(0));
                if major.is_none() && version != "current" {
                    return self.report.fault(at, "this is no version", "write it like `@version: 4.11`");
                }
                self.version = self.version.or(major.map(|major| (major, minor)));
            }
            ("define", [_, _, ..]) => drop(self.defined.insert(plain(&as_text(&values[..1])), as_text(&values[1..]))),
            ("include", [_, ..]) => self.include(&as_text(&values[..1]), at, depth)?,
            ("module" | "requires" | "line" | "config", _) => {}
            _ => {
                return self.report.fault(
                    at,
                    "this pragma is unknown or not whole",
                    "there are `@version`, `@define NAME VALUE` and `@include \"FILE\"`",
                );
            }
        }
        Some(())
    }

    fn include(&mut self, name: &str, at: Place, depth: usize) -> Option<()> {
        // syslog-ng's own library of drivers.
        let is_library = name.starts_with("scl/") || name.contains("/share/syslog-ng/include/scl/");
        if Path::new(name).ends_with("scl.conf") || is_library || !self.context.reads_files {
            return Some(());
        }
        let search_path = self.defined.get("include-path").map_or("", String::as_str).split(':');
        let folders: Vec<_> = search_path.chain([""]).map(|folder| self.context.resolve(folder)).collect();
        let folder = folders.iter().find(|folder| folder.join(name).exists()).unwrap_or(&folders[0]);
        let listed = included(folder, name).map_err(|why| {
            self.report.error(
                at,
                format!("these files cannot be listed: {why}"),
                "check the pattern and the permissions",
            )
        });
        for path in listed.ok()? {
            self.files += 1;
            if path.canonicalize().is_ok_and(|path| self.open.contains(&path)) {
                return self.report.fault(
                    at,
                    format!("this makes a cycle: {} includes itself", path.display()),
                    "remove one of the includes",
                );
            } else if self.files > MAX_FILES {
                return self.report.fault(
                    at,
                    format!("more than the limit of {MAX_FILES} files are included"),
                    "join some of them",
                );
            }
            match offtake_config::read_text(&path) {
                Ok(text) => self.file(&path, &text, depth + 1)?,
                Err((why, remedy)) => return self.report.fault(at, format!("{} {why}", path.display()), remedy),
            }
        }
        Some(())
    }

    fn define_block(&mut self, rest: &mut &[Token]) -> Option<()> {
        let name = plain(&as_text(&rest.split_off(..2)?[1..]));
        let parameters = arguments(enclosed(rest, '(', ')')?)?;
        let defaults = parameters.into_iter().map(|(name, tokens)| (name, value_of(tokens))).collect();
        self.blocks.insert(name, Rc::new(Block { defaults, body: enclosed(rest, '{', '}')?.to_vec() }));
        Some(())
    }

    fn use_block(&mut self, name: &str, at: Place, rest: &mut &[Token], given: &Arguments, depth: usize) -> Option<()> {
        let report = self.report;
        let misfit = || {
            report.error(at, "a block takes options by name", "write each like `name(value)`, and close the brackets")
        };
        let block = self.blocks.get(name)?.clone();
        let mut written = Vec::new();
        for token in enclosed(rest, '(', ')').ok_or_else(misfit).ok()? {
            written.extend(self.filled(token, given)?);
        }
        let mut values = Arguments::from([(plain("__VARARGS__"), Vec::new())]);
        for (name, default) in &block.defaults {
            let filled: Option<Vec<_>> = default.iter().map(|token| self.filled(token, given)).collect();
            values.insert(name.clone(), filled?.concat());
        }
        for (name, tokens) in arguments(&written).ok_or_else(misfit).ok()? {
            if !block.defaults.contains_key(&name) {
                values.entry(plain("__VARARGS__")).or_default().extend_from_slice(tokens);
            }
            values.insert(name, value_of(tokens));
        }
        self.spend(block.body.len() + 1, at)?;
        self.expand(&block.body, &values, depth + 1)
    }
}

/// The files of a folder or a glob, in order. Like syslog-ng, it leaves out a folder's hidden files and editors' copies.
fn included(folder: &Path, written: &str) -> Result<Vec<PathBuf>, String> {
    let (path, is_glob) = (folder.join(written), written.contains(['*', '?']));
    let escaped = |path: &Path| PathBuf::from(glob::Pattern::escape(&path.to_string_lossy()));
    let pattern = match () {
        _ if is_glob => escaped(folder).join(written.replace("**", "*")),
        _ if path.is_dir() => escaped(&path).join("*"),
        _ => return Ok(vec![path]),
    };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| error.msg.to_owned())?;
    let mut files: Vec<_> = found.take(MAX_FILES + 1).collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    let is_plain = |name: &std::ffi::OsStr| {
        name.as_encoded_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
    };
    files.retain(|file| file.is_file() && (is_glob || file.file_name().is_some_and(is_plain)));
    Ok(files)
}
