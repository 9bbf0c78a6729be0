use offtake_core::{Batch, Format, FormatOptions, OnTombstone, Partition, Processed, Record};
use offtake_engine::{Pending, Processor};
use offtake_formats::{Decoder, Documents, check_json};

use crate::error::StepError;
use crate::output::{emit, reject};

/// Checks values against their `format`, and gives each document in them a record of its own.
pub struct Decode(Format, Decoder);

impl Decode {
    pub fn new(format: Format, options: &FormatOptions) -> Self {
        Self(format, Decoder::new(format, options))
    }

    fn decode(&self, out: &mut Processed, record: &Record<'_>) -> Result<(), StepError> {
        if let Some(value) = record.value.filter(|_| self.0.is_decoded()) {
            let mut json = String::new();
            self.1.to_json(value, record.meta.timestamp_ms, &mut json)?;
            json.lines().for_each(|document| emit(out, record, Some(document.as_bytes())));
            return Ok(());
        }
        let Some(documents) = Documents::of(record, self.0, OnTombstone::Skip)? else {
            emit(out, record, None);
            return Ok(());
        };
        for document in documents {
            if self.0 != Format::Text {
                check_json(document)?;
            }
            emit(out, record, Some(document));
        }
        Ok(())
    }
}

impl Processor for Decode {
    fn begin<'a>(&'a self, batch: &'a Batch, _: &'a [Partition]) -> Pending<'a> {
        Box::new(move || {
            let mut out = Processed { batch: batch.sized_alike(), ..Processed::default() };
            for record in batch.good_records() {
                self.decode(&mut out, &record).unwrap_or_else(|error| reject(&mut out, &record, error));
            }
            Ok(out)
        })
    }
}
