//! Dead letters in a topic: the original bytes, with the cause in headers.

use offtake_core::{FatalError, Partitioner, ProducerSettings};
use offtake_engine::{DeadLetter, DeadLetterQueue, Outcome, Stop};
use offtake_formats::dead_letter::NewLetter;
use offtake_kafka::{Message, Producer, TargetCluster, Topic, record_bytes};

/// For a topic that Offtake creates, so that a record which is too large elsewhere fits.
const SETTINGS: [(&str, &str); 1] = [("max.message.bytes", "67108864")];

pub(crate) fn find_or_create(destination: &TargetCluster, name: &str) -> Outcome<Topic> {
    destination.find_or_create(name, 1, &[], &SETTINGS)
}

pub(crate) fn send(
    producer: &Producer,
    topic: &Topic,
    pipeline: &str,
    letters: &[DeadLetter<'_>],
) -> Outcome {
    for DeadLetter {
        partition,
        record,
        error,
    } in letters
    {
        let letter = NewLetter {
            pipeline,
            partition,
            record,
            error,
            failed_at_ms: offtake_core::now_ms(),
        };
        let cause = letter.to_headers();
        let headers = record.headers.chain(
            cause
                .iter()
                .map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))),
        );
        topic
            .admit(
                record_bytes(record.key, record.value, headers.clone()),
                record.key.is_some(),
                0,
            )
            .map_err(|why| {
                FatalError::failed(format!(
                    "the bad record at {partition} offset {} cannot be a dead letter either: \
                     {why}. Its error was: {error}",
                    record.meta.offset
                ))
            })?;
        // The letter has today's time, so that retention does not delete it at once.
        let partition = topic.partition_for(Partitioner::Source, None, partition.number);
        producer.send(
            topic,
            Message {
                partition,
                key: record.key,
                value: record.value,
                timestamp_ms: 0,
            },
            headers,
        )?;
    }
    Ok(())
}

/// For a sink that is no topic, and so has no transaction to put them in.
pub struct DeadLetterTopic {
    destination: TargetCluster,
    name: String,
    pipeline: String,
    connected: Option<(Topic, Producer)>,
}

impl DeadLetterTopic {
    pub fn new(
        settings: &ProducerSettings,
        name: &str,
        pipeline: &str,
        stop: &Stop,
    ) -> Result<Self, FatalError> {
        Ok(Self {
            destination: TargetCluster::new(settings, stop)?,
            name: name.to_owned(),
            pipeline: pipeline.to_owned(),
            connected: None,
        })
    }
}

impl DeadLetterQueue for DeadLetterTopic {
    fn keep(&mut self, letters: &[DeadLetter<'_>]) -> Outcome {
        let (topic, producer) = match self.connected.take() {
            Some(connected) => connected,
            None => {
                let topic = find_or_create(&self.destination, &self.name)?;
                (
                    topic.clone(),
                    Producer::new(&self.destination, &[topic], None)?,
                )
            }
        };
        send(&producer, &topic, &self.pipeline, letters)?;
        producer.flush()?;
        self.connected = Some((topic, producer));
        Ok(())
    }
}
