//! DescribeLogDirs, which librdkafka lacks, over a connection of our own.
//!
//! The response is read here and not by `kafka-protocol`, which allocates whatever an array's
//! length claims.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use offtake_core::Partition;
use offtake_wire::{DecodeError, WireReader};
use serde::Serialize;

use crate::lookup::TIMEOUT;

const API_KEY: i16 = 35;
/// The newest has the disks' sizes, and came with Kafka 3.3. A broker hangs up on a version that it
/// lacks.
const VERSIONS: [i16; 2] = [4, 2];
const MAX_RESPONSE_BYTES: u32 = 64 << 20;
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

/// Reads a response of version 2 to 4, without its leading size. `None` if it is malformed or
/// reports an error.
pub fn parse_log_dirs(response: &[u8], version: i16) -> Option<LogDirs> {
    let mut reader = WireReader::new(response);
    let _correlation_id = reader.int32().ok()?;
    reader.skip_tagged_fields().ok()?;
    let _throttle_ms = reader.int32().ok()?;
    let error_code = if version >= 3 {
        reader.int16().ok()?
    } else {
        0
    };
    let dir_count = reader.compact_length().ok()?;
    // Older brokers have no error code, and refuse by listing no folder.
    if error_code != 0 || dir_count == 0 {
        return None;
    }
    let mut dirs = LogDirs::default();
    for _ in 0..dir_count {
        dirs.read_dir(&mut reader, version).ok()?;
    }
    // Folders on one disk report it once each.
    dirs.disks.sort();
    dirs.disks.dedup();
    Some(dirs)
}

impl LogDirs {
    fn read_dir(&mut self, reader: &mut WireReader, version: i16) -> Result<(), DecodeError> {
        let _error_code = reader.int16()?;
        let _path = reader.compact_bytes()?;
        for _ in 0..reader.compact_length()? {
            self.read_topic(reader)?;
        }
        if version >= 4 {
            let total_bytes = read_size(reader)?;
            let free_bytes = read_size(reader)?;
            if let (Some(total_bytes), Some(free_bytes)) = (total_bytes, free_bytes) {
                self.disks.push(Disk {
                    total_bytes,
                    free_bytes,
                });
            }
        }
        reader.skip_tagged_fields()
    }

    fn read_topic(&mut self, reader: &mut WireReader) -> Result<(), DecodeError> {
        let topic =
            str::from_utf8(reader.compact_bytes()?).map_err(|_| DecodeError::InvalidUtf8)?;
        if topic.len() > MAX_TOPIC_NAME_BYTES {
            return Err(DecodeError::StringTooLong {
                limit: MAX_TOPIC_NAME_BYTES,
            });
        }
        for _ in 0..reader.compact_length()? {
            let index = reader.int32()?;
            let size = read_size(reader)?;
            let _offset_lag = reader.int64()?;
            // A future replica is a copy on its way to another folder.
            let is_future = reader.boolean()?;
            reader.skip_tagged_fields()?;
            if let Some(size) = size
                && !is_future
            {
                self.sizes.insert(Partition::new(topic, index), size);
            }
        }
        reader.skip_tagged_fields()
    }
}

/// `None` if the broker does not know it, which it says by a negative number.
fn read_size(reader: &mut WireReader) -> Result<Option<u64>, DecodeError> {
    Ok(reader.int64()?.try_into().ok())
}

fn exchange(host: &str, port: u16, version: i16) -> io::Result<Vec<u8>> {
    let connect = |address| TcpStream::connect_timeout(&address, TIMEOUT).ok();
    let mut stream = (host, port)
        .to_socket_addrs()?
        .find_map(connect)
        .ok_or(io::ErrorKind::NotConnected)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    // After the client's id: no tags, all topics, no tags.
    let request = [
        &API_KEY.to_be_bytes()[..],
        &version.to_be_bytes(),
        b"\0\0\0\0",
        b"\0\x07offtake",
        b"\0\0\0",
    ]
    .concat();
    stream.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat())?;
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let mut response = Vec::new();
    stream
        .take(u32::from_be_bytes(size).min(MAX_RESPONSE_BYTES).into())
        .read_to_end(&mut response)?;
    Ok(response)
}

/// Asks a listener that has no TLS and no login.
pub(super) fn ask(host: &str, port: u16) -> Option<LogDirs> {
    VERSIONS
        .into_iter()
        .find_map(|version| parse_log_dirs(&exchange(host, port, version).ok()?, version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_read_and_no_damaged_one_panics() {
        let partition = [&3_i32.to_be_bytes()[..], &700_i64.to_be_bytes(), &[0; 10]].concat();
        let disk = [9000_i64.to_be_bytes(), 800_i64.to_be_bytes()].concat();
        let answer = [
            &[0; 11][..],
            b"\x02\0\0\x02/\x02\x02t\x02",
            &partition,
            b"\0",
            &disk,
            b"\0\0",
        ]
        .concat();
        let expected = LogDirs {
            sizes: [(Partition::new("t", 3), 700)].into(),
            disks: vec![Disk {
                total_bytes: 9000,
                free_bytes: 800,
            }],
        };
        assert_eq!(parse_log_dirs(&answer, 4), Some(expected));
        assert!((0..answer.len() - 1).all(|length| parse_log_dirs(&answer[..length], 4).is_none()));
        let mut random = fastrand::Rng::with_seed(35);
        for _ in 0..20_000 {
            let mut damaged = answer.clone();
            (0..3).for_each(|_| damaged[random.usize(..answer.len())] = random.u8(..));
            assert!(
                parse_log_dirs(&damaged, random.i16(2..5)).is_none_or(|dirs| dirs.sizes.len() <= 2)
            );
        }
    }
}
