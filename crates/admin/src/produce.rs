//! `produce`: lines to records, in order. It succeeds only once every record is acknowledged.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use offtake_core::text::counted;
use offtake_core::{FatalError, Partitioner, ProducerSettings, Step};
use offtake_formats::ProduceRecord;
use offtake_kafka::{
    Message, Producer, TargetCluster, Topic, check_producer_property, record_bytes,
};

const MAX_LINE_BYTES: u64 = 128 << 20;
const READ_BUFFER_BYTES: usize = 256 << 10;
const STDIN: &str = "-";

pub struct ProduceOptions<'a> {
    /// It is created if it is missing.
    pub topic: &'a str,
    /// None at all, or `-`, is stdin.
    pub files: &'a [PathBuf],
    pub format: LineFormat<'a>,
    /// For every record. Each is `NAME=VALUE`, or a name alone for a null value.
    pub headers: &'a [String],
    /// `None` keeps the partition that a line names, and otherwise hashes the key with murmur2.
    pub partitioner: Option<Partitioner>,
}

/// What a line holds.
#[derive(Clone, Copy)]
pub enum LineFormat<'a> {
    /// A value, for a record without a key.
    Value,
    /// A key, this separator and a value. The separator must not be empty.
    KeyAndValue { separator: &'a str },
    /// A JSON value, whose field at this path is also the key.
    ValueWithKeyField(&'a [Step]),
    /// A whole record, as `consume --json` writes it.
    Record,
}

#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is longer than the limit of 128 MiB")]
    TooLong,
    #[error("the text is UTF-16; save it as UTF-8")]
    Utf16,
    #[error("it has no key separator")]
    NoSeparator,
    /// It is not the JSON that its format needs.
    #[error("{0}")]
    Malformed(String),
    /// The topic's settings do not allow the record.
    #[error("{0}")]
    Rejected(offtake_kafka::AdmissionError),
    #[error(transparent)]
    Send(FatalError),
}

struct LineSource {
    name: String,
    reader: Box<dyn Read>,
}

impl LineSource {
    fn open(path: &Path) -> Result<Self, FatalError> {
        if path.as_os_str() == STDIN {
            return Ok(Self {
                name: "stdin".to_owned(),
                reader: Box::new(io::stdin()),
            });
        }
        let name = path.display().to_string();
        match File::open(path) {
            Ok(file) => Ok(Self {
                name,
                reader: Box::new(file),
            }),
            Err(error) => Err(FatalError::usage(format!(
                "cannot read {name}: {error}. Nothing was sent"
            ))),
        }
    }
}

pub fn produce(cluster: &ProducerSettings, options: &ProduceOptions<'_>) -> Result<(), FatalError> {
    for name in cluster.properties.keys() {
        check_producer_property(cluster, name)
            .map_err(|invalid| FatalError::usage(invalid.to_string()))?;
    }
    let sources = match options.files {
        [] => vec![LineSource::open(Path::new(STDIN))?],
        files => files
            .iter()
            .map(|path| LineSource::open(path))
            .collect::<Result<_, _>>()?,
    };

    let destination = TargetCluster::new(cluster, &Default::default())?;
    let topic = destination.find_or_create(options.topic, -1, &[], &[])?;
    if let Some(partitioner) = options.partitioner {
        topic.check(partitioner)?;
    }
    let producer = Producer::new(&destination, std::slice::from_ref(&topic), None)?;
    let headers = options
        .headers
        .iter()
        .map(|header| split_header(header))
        .collect();
    let mut sender = LineSender {
        options,
        topic,
        producer,
        headers,
        sent: 0,
    };

    // The lines before a bad one are still delivered.
    let read = sources
        .into_iter()
        .try_for_each(|source| sender.send_all(source));
    sender.producer.flush()?;
    tracing::info!("Kafka has acknowledged {}", counted(sender.sent, "record"));
    read
}

fn split_header(header: &str) -> (&[u8], Option<&[u8]>) {
    match header.split_once('=') {
        Some((name, value)) => (name.as_bytes(), Some(value.as_bytes())),
        None => (header.as_bytes(), None),
    }
}

/// Without its line break. `None` at the end of the input.
fn read_line<'b>(
    input: &mut impl BufRead,
    buffer: &'b mut Vec<u8>,
) -> Result<Option<&'b [u8]>, LineError> {
    buffer.clear();
    let length = input.take(MAX_LINE_BYTES + 1).read_until(b'\n', buffer)? as u64;
    if length == 0 {
        return Ok(None);
    }
    if length > MAX_LINE_BYTES {
        return Err(LineError::TooLong);
    }
    Ok(Some(match buffer.as_slice() {
        [line @ .., b'\r', b'\n'] | [line @ .., b'\n'] | line => line,
    }))
}

fn strip_byte_order_mark(first_line: &[u8]) -> Result<&[u8], LineError> {
    match encoding_rs::Encoding::for_bom(first_line) {
        None => Ok(first_line),
        Some((encoding, length)) if encoding == encoding_rs::UTF_8 => Ok(&first_line[length..]),
        Some(_) => Err(LineError::Utf16),
    }
}

struct LineSender<'a> {
    options: &'a ProduceOptions<'a>,
    topic: Topic,
    producer: Producer,
    headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
    sent: u64,
}

impl LineSender<'_> {
    fn send_all(&mut self, LineSource { name, reader }: LineSource) -> Result<(), FatalError> {
        let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
        let mut buffer = Vec::new();
        for number in 1_u64.. {
            let at_line = |error: LineError| {
                FatalError::failed(format!(
                    "line {number} of {name}: {error}. It and the lines after it were not sent"
                ))
            };
            let Some(mut line) = read_line(&mut input, &mut buffer).map_err(at_line)? else {
                break;
            };
            if number == 1 {
                line = strip_byte_order_mark(line).map_err(at_line)?;
            }
            if !line.is_empty() {
                self.send_line(line).map_err(at_line)?;
                self.sent += 1;
            }
        }
        Ok(())
    }

    fn send_line(&self, line: &[u8]) -> Result<(), LineError> {
        match self.options.format {
            LineFormat::Value => self.send(None, Some(line), &ProduceRecord::default()),
            LineFormat::KeyAndValue { separator } => {
                let found = line
                    .windows(separator.len())
                    .position(|window| window == separator.as_bytes());
                let at = found.ok_or(LineError::NoSeparator)?;
                self.send(
                    Some(&line[..at]),
                    Some(&line[at + separator.len()..]),
                    &ProduceRecord::default(),
                )
            }
            LineFormat::ValueWithKeyField(path) => {
                let key =
                    offtake_formats::text_at_path(line, path).map_err(LineError::Malformed)?;
                self.send(Some(key.as_bytes()), Some(line), &ProduceRecord::default())
            }
            LineFormat::Record => {
                let record = ProduceRecord::parse(line).map_err(LineError::Malformed)?;
                self.send(record.key.as_deref(), record.value.as_deref(), &record)
            }
        }
    }

    /// `metadata` has the headers, the timestamp and the partition that the line names.
    fn send(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        metadata: &ProduceRecord,
    ) -> Result<(), LineError> {
        let topic = &self.topic;
        let own_headers = metadata
            .headers
            .iter()
            .map(|(name, value)| (&name[..], value.as_deref()));
        let headers = own_headers.chain(self.headers.iter().copied());
        let timestamp_ms = metadata.timestamp_ms.unwrap_or(0);
        let bytes = record_bytes(key, value, headers.clone());
        topic
            .admit(bytes, key.is_some(), timestamp_ms)
            .map_err(LineError::Rejected)?;
        let partition = match (self.options.partitioner, metadata.partition) {
            (None, Some(given)) if (0..topic.partitions).contains(&given) => given,
            (chosen, given) => topic.partition_for(
                chosen.unwrap_or(Partitioner::Murmur2),
                key,
                given.unwrap_or(0),
            ),
        };
        let message = Message {
            partition,
            key,
            value,
            timestamp_ms,
        };
        self.producer
            .send(topic, message, headers)
            .map_err(|error| LineError::Send(error.into()))
    }
}
