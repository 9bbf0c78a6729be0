//! The step before all others, which hands them JSON whatever the format of the records.

use offtake_core::{Batch, Format, FormatOptions, OnTombstone, Partition, Processed, Record};
use offtake_engine::{Pending, Processor};
use offtake_formats::{DecodeBuffers, Decoder, Documents, Encoded, check_json};

use crate::error::StepError;
use crate::output::reject;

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

    fn decode(
        &self,
        out: &mut Processed,
        (partition, record): (&Partition, &Record<'_>),
        (buffers, json): &mut (DecodeBuffers, String),
    ) -> Result<(), StepError> {
        if self.format.is_decoded()
            && let Some(value) = Encoded::value(partition, record)
        {
            let decoded = self.decoder.decode(value, buffers)?;
            json.clear();
            decoded.push_json(json)?;
            // CSV is all text, which its JSON says as well.
            let types = decoded.types.filter(|_| self.format != Format::Csv);
            for document in json.lines() {
                out.push_typed(record, Some(document.as_bytes()), types.cloned());
            }
            return Ok(());
        }
        let Some(documents) = Documents::of(record, self.format, OnTombstone::Skip)? else {
            out.push(record, None);
            return Ok(());
        };
        for document in documents {
            if self.format != Format::Text {
                check_json(document)?;
            }
            out.push(record, Some(document));
        }
        Ok(())
    }
}

impl Processor for Decode {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        Box::new(move || {
            let mut out = Processed {
                batch: batch.sized_alike(),
                ..Processed::default()
            };
            let mut buffers = Default::default();
            for record in batch.good_records() {
                let partition = &partitions[record.meta.slot as usize];
                if let Err(error) = self.decode(&mut out, (partition, &record), &mut buffers) {
                    reject(&mut out, &record, error);
                }
            }
            Ok(out)
        })
    }
}
