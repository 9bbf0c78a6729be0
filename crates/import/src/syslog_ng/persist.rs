//! Reads the Kafka bookmarks in syslog-ng's persist file, so that a first start goes on where
//! syslog-ng stopped.
//!
//! The file's own numbers are big-endian. After a header of 64 bytes comes a list of keys, each a
//! name and the address of its value; an empty name links to the list's next block. A value's size
//! stands 8 bytes before it.

use std::collections::BTreeMap;

use offtake_core::{Partition, is_legal_topic_name};

const FIRST_KEY: usize = 64;
const BOOKMARK_VERSION: u8 = 1;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PersistError {
    #[error("it is cut off or damaged")]
    Damaged,
    #[error(
        "it has a format that Offtake does not know; syslog-ng 4 writes SLP4, with bookmarks of \
         version 1"
    )]
    UnknownFormat,
}

pub fn is_persist_file(bytes: &[u8]) -> bool {
    bytes.starts_with(b"SLP")
}

fn bytes_at(file: &[u8], at: usize, length: usize) -> Result<&[u8], PersistError> {
    file.get(at..)
        .and_then(|rest| rest.get(..length))
        .ok_or(PersistError::Damaged)
}

fn number_at(file: &[u8], at: usize) -> Result<usize, PersistError> {
    let bytes = file
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .ok_or(PersistError::Damaged)?;
    Ok(u32::from_be_bytes(*bytes) as usize)
}

/// `TOPIC#PARTITION`. Other drivers' names have brackets.
fn partition_named(name: &[u8]) -> Option<Partition> {
    let (topic, number) = str::from_utf8(name).ok()?.rsplit_once('#')?;
    is_legal_topic_name(topic).then_some(Partition::new(topic, number.parse().ok()?))
}

/// What a persist file tells of `kafka()` sources.
#[derive(Debug, Default, PartialEq)]
pub struct PersistFile {
    /// Each partition that a source has been given, with the next offset to read if it has a
    /// bookmark.
    pub partitions: BTreeMap<Partition, Option<i64>>,
    /// It ends the name of a group that syslog-ng has generated.
    pub host_id: Option<u32>,
}

impl PersistFile {
    pub fn parse(file: &[u8]) -> Result<Self, PersistError> {
        if !file.starts_with(b"SLP4") {
            return Err(PersistError::UnknownFormat);
        }
        let mut keys_left = number_at(file, 8)?;
        let mut at = FIRST_KEY;
        let mut found = Self::default();
        while keys_left > 0 {
            let name = bytes_at(file, at + 4, number_at(file, at)?)?;
            let address = number_at(file, at + 4 + name.len())?;
            if name.is_empty() {
                // Blocks are added at the end, so a link that does not lead on would be a loop.
                if address <= at {
                    return Err(PersistError::Damaged);
                }
                at = address;
                continue;
            }
            keys_left -= 1;
            at += 8 + name.len();
            // A later key of the same name replaces an earlier one.
            if let Some(partition) = partition_named(name) {
                found
                    .partitions
                    .insert(partition, next_offset(value_at(file, address)?)?);
            } else if name == b"host_id" {
                let id = value_at(file, address)?
                    .get(4..)
                    .and_then(<[u8]>::first_chunk);
                found.host_id = id.map(|bytes| u32::from_ne_bytes(*bytes));
            }
        }
        Ok(found)
    }

    pub fn bookmarks(&self) -> BTreeMap<Partition, i64> {
        self.partitions
            .iter()
            .filter_map(|(partition, next)| Some((partition.clone(), (*next)?)))
            .collect()
    }
}

fn value_at(file: &[u8], address: usize) -> Result<&[u8], PersistError> {
    bytes_at(
        file,
        address,
        number_at(file, address.checked_sub(8).ok_or(PersistError::Damaged)?)?,
    )
}

fn next_offset(bookmark: &[u8]) -> Result<Option<i64>, PersistError> {
    let Some(&[version, is_big_endian, _, _, _, _, _, _, ref offset @ ..]) =
        bookmark.first_chunk::<16>()
    else {
        return Err(PersistError::Damaged);
    };
    if version != BOOKMARK_VERSION {
        return Err(PersistError::UnknownFormat);
    }
    // The last offset that was processed, or negative if none was.
    match if is_big_endian == 0 {
        i64::from_le_bytes(*offset)
    } else {
        i64::from_be_bytes(*offset)
    } {
        last @ 0.. => last.checked_add(1).map(Some).ok_or(PersistError::Damaged),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_persist_file(file: &[u8]) -> Result<BTreeMap<Partition, i64>, PersistError> {
        PersistFile::parse(file).map(|file| file.bookmarks())
    }

    /// Each key has a block of its own.
    fn file(entries: &[(&str, i64, bool)]) -> Vec<u8> {
        let mut file = [
            &b"SLP4\0\0\0\0"[..],
            &(entries.len() as u32).to_be_bytes(),
            &[0; 52],
        ]
        .concat();
        for &(name, last, is_big_endian) in entries {
            let address = (file.len() + name.len() + 24) as u32;
            let numbers = |numbers: &[u32]| {
                numbers
                    .iter()
                    .flat_map(|number| number.to_be_bytes())
                    .collect::<Vec<_>>()
            };
            file.extend(
                [
                    numbers(&[name.len() as u32]),
                    name.into(),
                    numbers(&[address, 0, address + 24, 24, 0]),
                ]
                .concat(),
            );
            let offset = if is_big_endian {
                last.to_be_bytes()
            } else {
                last.to_le_bytes()
            };
            file.extend([[1, is_big_endian.into(), 0, 0, 0, 0, 0, 0], offset, [0; 8]].concat());
        }
        file
    }

    #[test]
    fn a_bookmark_gives_the_next_offset_and_no_damage_panics() {
        let whole = file(&[
            ("a#0", 3, false),
            ("run_id", 9, false),
            ("a#1", -1001, false),
            ("b#2", 7, true),
            ("a#0", 4, false),
        ]);
        let expected = [(Partition::new("a", 0), 5), (Partition::new("b", 2), 8)];
        assert_eq!(read_persist_file(&whole), Ok(expected.into()));
        (4..whole.len()).for_each(|length| {
            assert_eq!(
                read_persist_file(&whole[..length]),
                Err(PersistError::Damaged)
            )
        });
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let mut damaged = whole.clone();
            (0..3).for_each(|_| damaged[random.usize(..whole.len())] = random.u8(..));
            assert!(
                read_persist_file(&damaged)
                    .iter()
                    .flatten()
                    .all(|(_, &offset)| offset > 0)
            );
        }
    }
}
