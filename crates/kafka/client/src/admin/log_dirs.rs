//! DescribeLogDirs, which librdkafka lacks, over a connection of our own.
//!
//! The answer is read here and not by `kafka-protocol`, which allocates whatever an array's length claims.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use offtake_core::Partition;
use serde::Serialize;

use crate::cluster::TIMEOUT;

const API: i16 = 35;
/// The newest has the disks' sizes, and came with Kafka 3.3. A broker hangs up on a version that it lacks.
const VERSIONS: [i16; 2] = [4, 2];
const MAX_ANSWER_BYTES: u32 = 64 << 20;
const MAX_TOPIC_NAME_BYTES: usize = 249;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Disk {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// What one broker holds.
#[derive(Debug, Default, PartialEq)]
pub struct LogDirs {
    pub sizes: BTreeMap<Partition, u64>,
    pub disks: Vec<Disk>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn size(&mut self) -> Option<Option<u64>> {
        self.fixed().map(|bytes| i64::from_be_bytes(bytes).try_into().ok())
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in (0..28).step_by(7) {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn count(&mut self) -> Option<usize> {
        self.varint().map(|length| length.saturating_sub(1))
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        self.count().and_then(|length| self.0.split_off(..length))
    }

    fn skip_tags(&mut self) -> Option<()> {
        (0..self.varint()?).try_for_each(|_| {
            let (_tag, length) = (self.varint()?, self.varint()?);
            self.0.split_off(..length).map(drop)
        })
    }
}

/// Reads an answer of version 2 to 4, without its leading size. `None` if it is malformed or a refusal.
pub fn parse_log_dirs(answer: &[u8], version: i16) -> Option<LogDirs> {
    let (mut reader, mut dirs) = (Reader(answer), LogDirs::default());
    let (_correlation, (), _throttle) = (reader.fixed::<4>()?, reader.skip_tags()?, reader.fixed::<4>()?);
    if version >= 3 && reader.fixed()? != [0, 0] {
        return None;
    }
    // Older brokers refuse by listing no folder.
    for _ in 0..reader.count().filter(|&folders| folders > 0)? {
        let (_error, _path) = (reader.fixed::<2>()?, reader.text()?);
        for _ in 0..reader.count()? {
            let topic = std::str::from_utf8(reader.text()?).ok().filter(|name| name.len() <= MAX_TOPIC_NAME_BYTES)?;
            for _ in 0..reader.count()? {
                let (number, bytes) = (i32::from_be_bytes(reader.fixed()?), reader.size()?);
                let (_lag, [is_future], ()) = (reader.size()?, reader.fixed()?, reader.skip_tags()?);
                dirs.sizes.extend(bytes.filter(|_| is_future == 0).map(|bytes| (Partition::new(topic, number), bytes)));
            }
            reader.skip_tags()?;
        }
        if version >= 4
            && let (Some(total_bytes), Some(free_bytes)) = (reader.size()?, reader.size()?)
        {
            dirs.disks.push(Disk { total_bytes, free_bytes });
        }
        reader.skip_tags()?;
    }
    // Folders on one disk report it once each.
    dirs.disks.sort();
    dirs.disks.dedup();
    Some(dirs)
}

fn exchange(host: &str, port: u16, version: i16) -> io::Result<Vec<u8>> {
    let connect = |address| TcpStream::connect_timeout(&address, TIMEOUT).ok();
    let mut stream = (host, port).to_socket_addrs()?.find_map(connect).ok_or(io::ErrorKind::NotConnected)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    // After the client's id: no tags, all topics, no tags.
    let request = [&API.to_be_bytes()[..], &version.to_be_bytes(), b"\0\0\0\0", b"\0\x07offtake", b"\0\0\0"].concat();
    stream.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat())?;
    let (mut size, mut answer) = ([0; 4], Vec::new());
    stream.read_exact(&mut size)?;
    stream.take(u32::from_be_bytes(size).min(MAX_ANSWER_BYTES).into()).read_to_end(&mut answer)?;
    Ok(answer)
}

/// Asks a listener that has no TLS and no login.
pub(super) fn ask(host: &str, port: u16) -> Option<LogDirs> {
    VERSIONS.into_iter().find_map(|version| parse_log_dirs(&exchange(host, port, version).ok()?, version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_read_and_no_damaged_one_panics() {
        let partition = [&3_i32.to_be_bytes()[..], &700_i64.to_be_bytes(), &[0; 10]].concat();
        let disk = [9000_i64.to_be_bytes(), 800_i64.to_be_bytes()].concat();
        let answer = [&[0; 11][..], b"\x02\0\0\x02/\x02\x02t\x02", &partition, b"\0", &disk, b"\0\0"].concat();
        let expected = LogDirs {
            sizes: [(Partition::new("t", 3), 700)].into(),
            disks: vec![Disk { total_bytes: 9000, free_bytes: 800 }],
        };
        assert_eq!(parse_log_dirs(&answer, 4), Some(expected));
        assert!((0..answer.len() - 1).all(|length| parse_log_dirs(&answer[..length], 4).is_none()));
        let mut random = fastrand::Rng::with_seed(35);
        for _ in 0..20_000 {
            let mut damaged = answer.clone();
            (0..3).for_each(|_| damaged[random.usize(..answer.len())] = random.u8(..));
            assert!(parse_log_dirs(&damaged, random.i16(2..5)).is_none_or(|dirs| dirs.sizes.len() <= 2));
        }
    }
}
