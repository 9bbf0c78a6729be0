//! `kind: discard`, for a pipeline whose steps do all the work. It is also the smallest example of
//! a sink.

use std::sync::Arc;

use offtake_config::SinkKind;
use offtake_core::{Batch, FatalError, Positions};
use offtake_engine::{EncodeStats, Encoder, Outcome, Output, Sink, WriteRequest};
use offtake_sink::{Capabilities, OutputKind, SinkContext, SinkFactory};

pub(crate) const DISCARD: SinkKind = SinkKind {
    name: "discard",
    aliases: &[],
    description: "Moves the positions and writes nothing. It can only be the one sink.",
    keys: &[],
    read: |_section| Some(Arc::new(DiscardFactory)),
};

#[derive(Debug, PartialEq)]
struct DiscardFactory;

impl SinkFactory for DiscardFactory {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            output: OutputKind::Discarded,
            ..Capabilities::default()
        }
    }

    fn default_id(&self) -> String {
        "nothing".into()
    }

    fn create(&self, _context: SinkContext) -> Result<Box<dyn Sink>, FatalError> {
        Ok(Box::new(DiscardSink))
    }
}

struct DiscardSink;

impl Sink for DiscardSink {
    fn open(&mut self, _positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        Ok(Box::new(DiscardEncoder))
    }

    fn write(&mut self, _request: &WriteRequest<'_>) -> Outcome {
        Ok(())
    }

    fn commit(&mut self, _request: &WriteRequest<'_>) -> Outcome {
        Ok(())
    }

    fn abort(&mut self) {}
}

struct DiscardEncoder;

impl Encoder for DiscardEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        stats.tombstones = batch
            .good_records()
            .filter(|record| record.value.is_none())
            .count() as u64;
        Box::new(())
    }
}
