//! Knows the files that rotation leaves behind, so that none of their lines is read twice.

use std::fs;
use std::io;
use std::path::Path;

use super::OpenFiles;
use super::content::Packing;
use super::file::TailedFile;
use super::position::{FilePosition, HEAD_BYTES, Inode};

/// Whether it is named like `app.log.1` or `app.log-20270101`, beside an `app.log` that is no link to
/// it.
pub(super) fn has_rotated_name(path: &Path) -> bool {
    const SEPARATORS: [char; 3] = ['.', '-', '_'];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || SEPARATORS.contains(&c));
    let inode = |path: &Path| {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file);
        metadata.as_ref().map(Inode::of)
    };
    name.match_indices(SEPARATORS)
        .filter(|(at, _)| *at >= stem.len().max(1))
        .filter_map(|(at, _)| inode(&path.with_file_name(&name[..at])))
        .any(|live| Some(live) != inode(path))
}

/// Whether it may hold lines that have been read under another name. A compressed file that the
/// pattern asks for by its ending does not.
pub(super) fn may_be_copy(path: &Path, pattern: &str) -> bool {
    match Packing::of(path) {
        Some(_) => Packing::of(Path::new(pattern)).is_none(),
        None => has_rotated_name(path),
    }
}

fn may_be_original(file: &TailedFile, copy: &TailedFile) -> bool {
    let name = copy.path.as_os_str().as_encoded_bytes();
    let is_named_alike = name.starts_with(file.path.as_os_str().as_encoded_bytes());
    file.inode != copy.inode
        && file.content.packing.is_none()
        && (is_named_alike || file.is_rotated)
}

/// Whether `new` is empty so far, or a copy of one of the `open` files, which is then read in its
/// place.
pub(super) fn is_copy_of_open(new: &TailedFile, open: &OpenFiles) -> io::Result<bool> {
    let head = new.content.another()?.read(0, HEAD_BYTES)?.bytes;
    for file in open.values().filter(|file| may_be_original(file, new)) {
        if file.content.another()?.read(0, head.len())?.bytes == head {
            return Ok(true);
        }
    }
    Ok(head.is_empty())
}

/// How far `copy` has been read as another file, which is gone or truncated by now. The `saved`
/// positions are sorted by their offsets.
pub(super) fn read_so_far(
    copy: &TailedFile,
    open: &OpenFiles,
    saved: &[FilePosition],
) -> io::Result<Option<FilePosition>> {
    let (mut content, mut furthest) = (copy.content.another()?, None);
    let head = content.read(0, HEAD_BYTES)?.bytes;
    let is_of_another =
        |position: &&FilePosition| position.inode != copy.inode && position.checksum.is_some();
    for position in saved.iter().filter(is_of_another) {
        let original = || open.values().find(|file| file.inode == position.inode);
        if position.is_held_by(&mut content) {
            if original().is_none_or(|file| !file.still_holds(position)) {
                furthest = Some(position);
            }
        } else if let Some(file) = original()
            && may_be_original(file, copy)
            && file.has_started_with(&head)
            && content.unpacked_length()? < position.offset
        {
            // More was written and read between the copying and the truncation.
            return FilePosition::at_end(copy.inode.clone(), &mut content).map(Some);
        }
    }
    Ok(furthest.map(|position| FilePosition {
        inode: copy.inode.clone(),
        ..*position
    }))
}
