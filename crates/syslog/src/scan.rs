//! The small steps by which every rule of the grammar moves through a line.

/// Takes `prefix`, or else gives `None` and takes nothing.
pub fn expect(rest: &mut &[u8], prefix: &[u8]) -> Option<()> {
    *rest = rest.strip_prefix(prefix)?;
    Some(())
}

/// Takes `prefix` if it is there, and says whether it was.
pub fn accept(rest: &mut &[u8], prefix: &[u8]) -> bool {
    expect(rest, prefix).is_some()
}

pub fn take_while<'a>(rest: &mut &'a [u8], is_taken: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, after) = rest.split_at(rest.iter().take_while(|byte| is_taken(byte)).count());
    *rest = after;
    taken
}

/// Takes all before the first of `delimiters`, which stays. Without one, it takes everything.
pub fn take_until<'a>(rest: &mut &'a [u8], delimiters: &[u8]) -> &'a [u8] {
    take_while(rest, |byte| !delimiters.contains(byte))
}

pub fn skip(rest: &mut &[u8], any_of: &[u8]) {
    take_while(rest, |byte| any_of.contains(byte));
}

pub fn split_once(mut text: &[u8], delimiter: u8) -> Option<(&[u8], &[u8])> {
    let before = take_until(&mut text, &[delimiter]);
    expect(&mut text, &[delimiter])?;
    Some((before, text))
}
