//! Applies one sink's filters and templates to records. This is all that the engine sees of the
//! crate.
//!
//! As with syslog-ng's log paths, a record is written once for each filter that it passes, with
//! that filter's edits.

use offtake_core::{
    FatalError, OnBadCast, Partition, Processed, Record, TimeStyle, Transform, TransformSettings,
};

use crate::clock::{MessageTime, TimeFormatter};
use crate::context::MessageContext;
use crate::error::RenderError;
use crate::filter::Predicate;
use crate::message::LogMessage;
use crate::path;
use crate::receive::receive;
use crate::template::MessageTemplate;

pub struct MessageTransform {
    context: MessageContext,
    times: TimeFormatter,
    path_times: TimeFormatter,
    /// Whether there is nothing to apply, so that records need not be parsed.
    is_plain: bool,
    filters: Vec<Predicate>,
    value: Option<MessageTemplate>,
    key: Option<MessageTemplate>,
    path: Option<MessageTemplate>,
}

/// The outputs of one record. The buffers are used again for the next.
struct RecordOutputs {
    /// As many as there can be outputs.
    buffers: Vec<OutputBuffers>,
    /// For each output, the index of its buffers. Outputs without edits are equal, and share
    /// theirs.
    order: Vec<usize>,
    scratch: Vec<u8>,
}

#[derive(Clone, Default)]
struct OutputBuffers {
    key: Vec<u8>,
    value: Vec<u8>,
    path: Vec<u8>,
}

fn usage_error(error: impl std::error::Error) -> FatalError {
    FatalError::usage(error.to_string())
}

impl MessageTransform {
    pub fn new(settings: &TransformSettings) -> Result<Self, FatalError> {
        let template = |text: &Option<String>| {
            text.as_deref()
                .map(MessageTemplate::parse)
                .transpose()
                .map_err(usage_error)
        };
        let time = &settings.time;
        Ok(Self {
            context: MessageContext::new(
                &settings.message,
                settings.on_bad_cast.unwrap_or(OnBadCast::Reject),
            ),
            times: TimeFormatter::new(time),
            path_times: TimeFormatter::new(&TimeStyle {
                zone: time.path_zone.clone(),
                ..time.clone()
            }),
            is_plain: settings.is_plain(),
            filters: settings
                .filters
                .iter()
                .map(Predicate::new)
                .collect::<Result<_, _>>()
                .map_err(usage_error)?,
            value: template(&settings.template)?,
            key: template(&settings.key_template)?,
            path: template(&settings.path_template)?,
        })
    }

    /// Leaves in `outputs` what the sink is to get.
    fn render(
        &self,
        message: &mut LogMessage<'_>,
        outputs: &mut RecordOutputs,
    ) -> Result<(), RenderError> {
        if self.filters.is_empty() {
            return self.add_output(message, outputs);
        }
        let edits_before = message.edits.len();
        let mut unedited_output = None;
        for filter in &self.filters {
            let passes = filter.apply(message, &self.times, &mut outputs.scratch)?;
            if !passes {
                continue;
            }
            if message.edits.len() > edits_before {
                self.add_output(message, outputs)?;
                message.edits.truncate(edits_before);
            } else if let Some(index) = unedited_output {
                outputs.order.push(index);
            } else {
                unedited_output = Some(outputs.order.len());
                self.add_output(message, outputs)?;
            }
        }
        Ok(())
    }

    fn add_output(
        &self,
        message: &LogMessage<'_>,
        outputs: &mut RecordOutputs,
    ) -> Result<(), RenderError> {
        let index = outputs.order.len();
        outputs.order.push(index);
        let buffers = &mut outputs.buffers[index];
        if let Some(template) = &self.value {
            template.text(message, &self.times, &mut buffers.value)?;
        }
        if let Some(template) = &self.key {
            template.text(message, &self.times, &mut buffers.key)?;
        }
        if let Some(template) = &self.path {
            buffers.path.clear();
            template.render_escaped(
                message,
                &self.path_times,
                &mut buffers.path,
                path::escape_value,
            )?;
            path::confine(&mut buffers.path)?;
        }
        Ok(())
    }

    /// Where there is no template, the record's own key or value stays.
    fn push_output(&self, record: Record<'_>, buffers: &OutputBuffers, out: &mut Processed) {
        let key = match self.key {
            Some(_) if buffers.key.is_empty() => None,
            Some(_) => Some(&buffers.key[..]),
            None => record.key,
        };
        let value = if self.value.is_some() {
            Some(&buffers.value[..])
        } else {
            record.value
        };
        out.push(&Record { key, ..record }, value);
        if self.path.is_some() {
            out.batch.push_path(&String::from_utf8_lossy(&buffers.path));
        }
    }
}

impl Transform for MessageTransform {
    fn apply(
        &self,
        records: &mut dyn Iterator<Item = Record<'_>>,
        partitions: &[Partition],
    ) -> Processed {
        let mut out = Processed::default();
        let now = MessageTime::now(&self.context.zone);
        let buffers = vec![OutputBuffers::default(); self.filters.len().max(1)];
        let mut outputs = RecordOutputs {
            buffers,
            order: Vec::new(),
            scratch: Vec::new(),
        };
        for record in records {
            // A tombstone is not a message, so a template has nothing to make a value from.
            if record.value.is_none() && self.value.is_some() {
                continue;
            }
            outputs.order.clear();
            if self.is_plain {
                outputs.order.push(0);
            } else {
                let mut message = receive(
                    &self.context,
                    &partitions[record.meta.slot as usize],
                    record,
                    now,
                );
                if let Err(error) = self.render(&mut message, &mut outputs) {
                    out.rejects.push((record.index, error.into()));
                    continue;
                }
            }
            for &index in &outputs.order {
                self.push_output(record, &outputs.buffers[index], &mut out);
            }
        }
        out
    }
}
