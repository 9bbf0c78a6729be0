//! Links lead somewhere, and each page can be reached.

use std::fs;

use super::pages::pages;
use crate::scene::repository;

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (name, text) in pages() {
        let page = repository(&format!("docs/{name}.md"));
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.starts_with("https:"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let has_heading = || {
                fs::read_to_string(&path)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(
                path.exists() && (anchor.is_empty() || has_heading()),
                "{name} links to {link}"
            );
        }
    }
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = fs::read_to_string(repository("README.md")).unwrap();
    for (name, _) in pages().iter().filter(|(name, _)| name != "../README") {
        assert!(readme.contains(&format!("](docs/{name}.md")), "{name}");
    }
}
