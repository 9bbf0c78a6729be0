//! The step before all others, which hands them JSON whatever the format of the records.

use offtake_core::{Batch, Format, FormatOptions, OnTombstone, Partition, Processed, Record};
use offtake_engine::{Pending, Processor};
use offtake_formats::{Decoder, Documents, check_json};

use crate::error::StepError;
use crate::output::{emit, reject};

/// Checks values against their `format`, and gives each document in them a record of its own.
pub struct Decode {
    format: Format,
    decoder: Decoder,
}

impl Decode {
    pub fn new(format: Format, options: &FormatOptions) -> Self {
        Self {
            format,
            decoder: Decoder::new(format, options),
        }
    }

    fn decode(&self, out: &mut Processed, record: &Record<'_>) -> Result<(), StepError> {
        if self.format.is_decoded()
            && let Some(value) = record.value
        {
            let mut json = String::new();
            self.decoder
                .to_json(value, record.meta.timestamp_ms, &mut json)?;
            for document in json.lines() {
                emit(out, record, Some(document.as_bytes()));
            }
            return Ok(());
        }
        let Some(documents) = Documents::of(record, self.format, OnTombstone::Skip)? else {
            emit(out, record, None);
            return Ok(());
        };
        for document in documents {
            if self.format != Format::Text {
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
            let mut out = Processed {
                batch: batch.sized_alike(),
                ..Processed::default()
            };
            for record in batch.good_records() {
                if let Err(error) = self.decode(&mut out, &record) {
                    reject(&mut out, &record, error);
                }
            }
            Ok(out)
        })
    }
}
