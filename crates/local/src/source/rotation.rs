//! Knows the files that rotation leaves behind, so that none of their lines is read twice.

use std::io;
use std::path::Path;

use super::content::Packing;
use super::file::TailedFile;
use super::position::FilePosition;

/// A file that starts with this much of another is taken for its copy.
const COMPARED_BYTES: usize = 64 << 10;

/// Whether it is named like `app.log.1` or `app.log-20270101`, beside an `app.log`.
pub(super) fn has_rotated_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let live = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c));
    let suffix = &name[live.len()..];
    suffix.starts_with(['.', '-', '_']) && !live.is_empty() && path.with_file_name(live).is_file()
}

/// Whether it may hold lines that have been read under another name. A compressed file that the
/// pattern asks for by its ending does not.
pub(super) fn may_be_copy(path: &Path, pattern: &str) -> bool {
    match Packing::of(path) {
        Some(_) => Packing::of(Path::new(pattern)).is_none(),
        None => has_rotated_name(path),
    }
}

/// Whether `new` is empty so far, or a copy of one of the `open` files, which is then read in its
/// place.
pub(super) fn is_copy_of_open<'a>(
    new: &TailedFile,
    open: impl Iterator<Item = &'a TailedFile>,
) -> io::Result<bool> {
    let head = new.content.another()?.read(0, COMPARED_BYTES)?.bytes;
    let name = new.path.as_os_str().as_encoded_bytes();
    let is_related = |file: &&TailedFile| {
        let is_named_alike = name.starts_with(file.path.as_os_str().as_encoded_bytes());
        file.content.packing.is_none() && (is_named_alike || !file.path.exists())
    };
    for file in open.filter(is_related) {
        if file.content.another()?.read(0, head.len())?.bytes == head {
            return Ok(true);
        }
    }
    Ok(head.is_empty())
}

/// The furthest of other files' `saved` positions whose bytes `copy` has too. They are sorted by
/// their offsets.
pub(super) fn read_so_far(
    copy: &TailedFile,
    saved: &[FilePosition],
) -> io::Result<Option<FilePosition>> {
    let (mut content, mut furthest) = (copy.content.another()?, None);
    for position in saved.iter().filter(|position| position.inode != copy.inode) {
        if position.checksum.is_some() && position.is_held_by(&mut content) {
            furthest = Some(position);
        }
    }
    Ok(furthest.map(|position| FilePosition {
        inode: copy.inode.clone(),
        ..*position
    }))
}
