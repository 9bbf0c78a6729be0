//! When two names are alike: but for their case, or near enough for "did you mean".

/// How a field's name is compared with a column's, in all of Unicode.
pub fn same_ignoring_case(one: &str, other: &str) -> bool {
    folded(one).eq(folded(other))
}

/// What names share that are the [`same_ignoring_case`].
pub fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// The known word that `text` is most likely a misspelling of, if any is near. Letter case does not
/// count.
pub fn closest<'k>(text: &str, known: &[&'k str]) -> Option<&'k str> {
    if !(1..100).contains(&text.len()) {
        return None;
    }
    let text = text.to_lowercase();
    let distance = |word: &&str| strsim::damerau_levenshtein(word, &text);
    let is_near = |word: &&str| {
        let shares_start = text.len() > 3 && (word.starts_with(&text) || text.starts_with(*word));
        shares_start || distance(word) <= word.len().div_ceil(4).min(3)
    };
    known.iter().copied().filter(is_near).min_by_key(distance)
}
