//! Reads the manual's pages, and the blocks in them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::scene::repository;

/// By its path below `docs`, without `.md`.
pub fn page(name: &str) -> String {
    fs::read_to_string(repository(&format!("docs/{name}.md"))).unwrap()
}

/// Each with its name, and the README as `../README`.
pub fn pages() -> Vec<(String, String)> {
    let docs = repository("docs");
    let name_of = |path: &PathBuf| {
        let below = path.strip_prefix(&docs).unwrap().to_str().unwrap();
        below.strip_suffix(".md").map(str::to_owned)
    };
    let mut names: Vec<_> = files_below(&docs).iter().filter_map(name_of).collect();
    names.push("../README".into());
    names.sort();
    let with_text = |name: String| {
        let text = page(&name);
        (name, text)
    };
    names.into_iter().map(with_text).collect()
}

pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_below(&path));
        } else {
            files.push(path);
        }
    }
    files
}

/// A fenced block.
pub struct Block<'t> {
    /// The prose between it and the block before.
    lead: &'t str,
    pub language: &'t str,
    pub text: &'t str,
}

impl<'t> Block<'t> {
    /// The file that the prose names, if that ends like "Save this as `orders.yaml`:".
    pub fn file_after(&self, words: &str) -> Option<&'t str> {
        let (before, name) = self.lead.trim_end().strip_suffix("`:")?.rsplit_once('`')?;
        let before = before.trim_end().to_lowercase();
        before.ends_with(words).then_some(name)
    }
}

pub fn all_blocks(page: &str) -> Vec<Block<'_>> {
    let parts: Vec<_> = page.split("```").collect();
    let mut found = Vec::new();
    for pair in parts.chunks(2) {
        if let [lead, block] = *pair {
            let (language, text) = block.split_once('\n').unwrap();
            found.push(Block {
                lead,
                language,
                text,
            });
        }
    }
    found
}

pub fn blocks<'t>(page: &'t str, language: &str) -> Vec<&'t str> {
    all_blocks(page)
        .into_iter()
        .filter(|block| block.language == language)
        .map(|block| block.text)
        .collect()
}

/// The lines of a page's `sh` blocks that run Offtake, without that first word.
pub fn offtake_commands(page: &str) -> Vec<&str> {
    blocks(page, "sh")
        .into_iter()
        .flat_map(str::lines)
        .filter_map(|line| line.trim().strip_prefix("offtake "))
        .collect()
}

/// Whether `text` is `pattern`, in which `...` stands for anything.
pub fn is_like(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once("...") else {
        return pattern == text;
    };
    let Some(mut text) = text.strip_prefix(first) else {
        return false;
    };
    let (middle, last) = rest.rsplit_once("...").unwrap_or(("", rest));
    for part in middle.split("...") {
        match text.split_once(part) {
            Some((_, after)) => text = after,
            None => return false,
        }
    }
    text.ends_with(last)
}

#[test]
fn only_three_dots_stand_for_other_text() {
    assert!(is_like("a...c...e", "abcde") && is_like("...", "") && is_like("a", "a"));
    assert!(!is_like("a...c", "abcd") && !is_like("a...d...c", "acd") && !is_like("", "a"));
}
