//! `produce`: lines to records, in order. It ends well only once every record is acknowledged.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use clap::Args;
use offtake_core::text::counted;
use offtake_core::{FatalError, Keyword, Partitioner, Step};
use offtake_formats::Opened;
use offtake_kafka::{Destination, Message, Producer, Topic, check_producer_property, record_bytes};

use super::Ended;
use super::connection::Connection;

const MAX_LINE_BYTES: u64 = 128 << 20;

#[derive(Args)]
pub struct Arguments {
    /// It is created if it is missing
    topic: String,
    /// Files of one record to a line; with --json, as `consume --json` writes them [default: stdin]
    files: Vec<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    /// The key is what stands before the first SEPARATOR of a line
    #[arg(long, short = 'K', visible_alias = "separator", value_name = "SEPARATOR", conflicts_with = "key", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// The key is this field of a JSON line, as `.user.id`
    #[arg(long, value_name = "PATH", value_parser = |text: &str| offtake_config::parse_path(text).ok_or("a path looks like `.user.id`"))]
    key: Option<std::vec::Vec<Step>>,
    /// A header for every record; may be repeated
    #[arg(long, short = 'H', value_name = "NAME=VALUE")]
    header: Vec<String>,
    /// murmur2, crc32, fnv1a, random or a partition's number. Under a hash, records without a key go to partition 0
    #[arg(long, short, visible_alias = "partition", value_parser = partitioner)]
    partitioner: Option<Partitioner>,
}

fn partitioner(text: &str) -> Result<Partitioner, &'static str> {
    let named = Partitioner::KEYWORDS
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text))
        .map(|&(_, partitioner)| partitioner);
    named
        .or_else(|| text.parse::<u16>().ok().map(|number| Partitioner::Fixed(number.into())))
        .ok_or("it is no partitioner and no partition")
}

struct Sender<'a> {
    arguments: &'a Arguments,
    json: bool,
    topic: Topic,
    producer: Producer,
    headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
    sent: u64,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), Ended> {
    if json && (arguments.key.is_some() || arguments.key_separator.is_some()) {
        return Err(
            FatalError::usage("with --json each line brings its own key; leave out --key and --key-separator").into()
        );
    }
    let settings = arguments.connection.settings()?;
    settings
        .properties
        .keys()
        .try_for_each(|name| check_producer_property(&settings, name))
        .map_err(FatalError::usage)?;
    let open = |path: &PathBuf| match File::open(path) {
        _ if path.as_os_str() == "-" => Ok(("stdin".to_owned(), Box::new(std::io::stdin()) as Box<dyn Read>)),
        Ok(file) => Ok((path.display().to_string(), Box::new(file) as Box<dyn Read>)),
        Err(error) => Err(FatalError::usage(format!("cannot read {}: {error}. Nothing was sent", path.display()))),
    };
    let stdin = ["-".into()];
    let inputs: Vec<_> = if arguments.files.is_empty() { &stdin[..] } else { &arguments.files }
        .iter()
        .map(open)
        .collect::<Result<_, _>>()?;

    let destination = Destination::new(&settings, &Default::default())?;
    let topic = destination.find_or_create(&arguments.topic, -1, &[], &[]).map_err(FatalError::from)?;
    arguments.partitioner.iter().try_for_each(|&partitioner| topic.check(partitioner))?;
    let producer = Producer::new(&destination, std::slice::from_ref(&topic), None).map_err(FatalError::from)?;
    let headers = arguments.header.iter().map(|header| {
        header
            .split_once('=')
            .map_or((header.as_bytes(), None), |(name, value)| (name.as_bytes(), Some(value.as_bytes())))
    });
    let mut sender = Sender { arguments, json, topic, producer, headers: headers.collect(), sent: 0 };

    let read = inputs.into_iter().try_for_each(|(name, input)| sender.send_all(&name, input));
    sender.producer.flush().map_err(FatalError::from)?;
    tracing::info!("Kafka has acknowledged {}", counted(sender.sent, "record"));
    Ok(read?)
}

impl Sender<'_> {
    fn send_all(&mut self, name: &str, input: impl Read) -> Result<(), FatalError> {
        let (mut input, mut buffer) = (BufReader::with_capacity(1 << 18, input), Vec::new());
        for number in 1_u64.. {
            let stop_at = |why: &dyn std::fmt::Display| {
                FatalError::failed(format!("line {number} of {name}: {why}. It and the lines after it were not sent"))
            };
            buffer.clear();
            match input
                .by_ref()
                .take(MAX_LINE_BYTES + 1)
                .read_until(b'\n', &mut buffer)
                .map_err(|error| stop_at(&error))? as u64
            {
                0 => break,
                1..=MAX_LINE_BYTES => {}
                _ => return Err(stop_at(&"it is longer than the limit of 128 MiB")),
            }
            let line = buffer.strip_suffix(b"\n").map_or(&buffer[..], |line| line.strip_suffix(b"\r").unwrap_or(line));
            if number == 1 && (line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff")) {
                return Err(stop_at(&"the text is UTF-16; save it as UTF-8"));
            }
            let line = line.strip_prefix(b"\xef\xbb\xbf").filter(|_| number == 1).unwrap_or(line);
            if !line.is_empty() {
                self.send(line).map_err(|why| stop_at(&why))?;
                self.sent += 1;
            }
        }
        Ok(())
    }

    fn send(&self, line: &[u8]) -> Result<(), String> {
        let Self { arguments, topic, .. } = self;
        let opened = if self.json { Opened::parse(line)? } else { Opened::default() };
        let picked = arguments.key.as_ref().map(|path| offtake_formats::pick_text(line, path)).transpose()?;
        let (key, value) = match &arguments.key_separator {
            _ if self.json => (opened.key.as_deref(), opened.value.as_deref()),
            Some(separator) => {
                let at = line
                    .windows(separator.len())
                    .position(|window| window == separator.as_bytes())
                    .ok_or("it has no key separator")?;
                (Some(&line[..at]), Some(&line[at + separator.len()..]))
            }
            None => (picked.as_ref().map(String::as_bytes), Some(line)),
        };
        let headers = opened
            .headers
            .iter()
            .map(|(name, value)| (&name[..], value.as_deref()))
            .chain(self.headers.iter().copied());
        let timestamp_ms = opened.timestamp_ms.unwrap_or(0);
        topic.admit(record_bytes(key, value, headers.clone()), key.is_some(), timestamp_ms)?;
        let partition = match (arguments.partitioner, opened.partition) {
            (None, Some(given)) if (0..topic.partitions).contains(&given) => given,
            (chosen, given) => topic.partition_for(chosen.unwrap_or(Partitioner::Murmur2), key, given.unwrap_or(0)),
        };
        self.producer
            .send(topic, Message { partition, key, value, timestamp_ms }, headers)
            .map_err(|error| FatalError::from(error).message())
    }
}
