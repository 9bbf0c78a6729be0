//! Applies one sink's filters and templates to records.

use offtake_core::text::excerpt;
use offtake_core::{FatalError, OnBadCast, Partition, Processed, Record, TimeStyle, Transform, TransformSettings};

use crate::clock::{Style, Time};
use crate::filter::Test;
use crate::message::{Message, Reception};
use crate::template::Template;

const MAX_FILE_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 2048;

pub struct MessageTransform {
    reception: Reception,
    style: Style,
    path_style: Style,
    is_plain: bool,
    tests: Vec<Test>,
    value: Option<Template>,
    key: Option<Template>,
    path: Option<Template>,
}

impl MessageTransform {
    pub fn new(shape: &TransformSettings) -> Result<Self, FatalError> {
        let template = |text: &Option<String>| {
            text.as_deref().map(|text| Template::parse(text, 0)).transpose().map_err(FatalError::usage)
        };
        Ok(Self {
            reception: Reception::new(&shape.message, shape.on_bad_cast.unwrap_or(OnBadCast::Reject)),
            style: Style::new(&shape.time),
            path_style: Style::new(&TimeStyle { zone: shape.time.path_zone.clone(), ..shape.time.clone() }),
            is_plain: shape.is_plain(),
            tests: shape.filters.iter().map(Test::new).collect::<Result<_, _>>().map_err(FatalError::usage)?,
            value: template(&shape.template)?,
            key: template(&shape.key_template)?,
            path: template(&shape.path_template)?,
        })
    }

    /// Leaves in `copies` what the sink is to get.
    fn render(&self, message: &mut Message<'_>, copies: &mut Copies) -> Result<(), String> {
        if self.tests.is_empty() {
            return self.add_copy(message, copies);
        }
        let (before, mut unedited) = (message.edits.len(), None);
        for test in &self.tests {
            if !test.passes(message, &self.style, &mut copies.scratch)? {
                continue;
            }
            match unedited {
                _ if message.edits.len() > before => self.add_copy(message, copies)?,
                Some(index) => copies.order.push(index),
                None => {
                    unedited = Some(copies.order.len());
                    self.add_copy(message, copies)?;
                }
            }
            message.edits.truncate(before);
        }
        Ok(())
    }

    fn add_copy(&self, message: &Message<'_>, copies: &mut Copies) -> Result<(), String> {
        let index = copies.order.len();
        copies.order.push(index);
        let Buffers { key, value, path } = &mut copies.buffers[index];
        for (template, buffer) in [(&self.value, value), (&self.key, key)] {
            if let Some(template) = template {
                template.text(message, &self.style, buffer)?;
            }
        }
        if let Some(template) = &self.path {
            path.clear();
            template.render_with(message, &self.path_style, path, defuse)?;
            settle_path(path)?;
        }
        Ok(())
    }
}

/// What one record comes to.
struct Copies {
    /// As many as there can be copies.
    buffers: Vec<Buffers>,
    /// For each copy, the index of its buffers.
    order: Vec<usize>,
    scratch: Vec<u8>,
}

#[derive(Clone, Default)]
struct Buffers {
    key: Vec<u8>,
    value: Vec<u8>,
    path: Vec<u8>,
}

/// What a message brings into a path is part of one name, and cannot make it a hidden one such as a checkpoint's.
fn defuse(path: &mut Vec<u8>, start: usize) {
    let starts_name = path[..start].last().is_none_or(|&byte| byte == b'/');
    if starts_name && path.get(start) == Some(&b'.') {
        path.splice(start..=start, *b"%2E");
    }
    for chunk in path.split_off(start).utf8_chunks() {
        let is_special = |byte: &u8| *byte == b'/' || byte.is_ascii_control();
        let escape = |byte: &u8| format!("%{byte:02X}").into_bytes();
        chunk
            .valid()
            .bytes()
            .for_each(|byte| if is_special(&byte) { path.extend(escape(&byte)) } else { path.push(byte) });
        path.extend(chunk.invalid().iter().flat_map(escape));
    }
}

/// Keeps the path below its root, and naming a file.
fn settle_path(path: &mut Vec<u8>) -> Result<(), String> {
    let mut names = path.split(|&byte| byte == b'/');
    if path.len() > MAX_PATH_BYTES || names.clone().any(|name| name.len() > MAX_FILE_NAME_BYTES) {
        return Err(format!("the path `{}` is too long for a file", excerpt(path)));
    }
    if names.any(|name| matches!(name, b"" | b"." | b"..")) {
        let visible = |name: &[u8]| match name {
            b"" => b"%".to_vec(),
            b"." | b".." => [&b"%2E"[..], &name[1..]].concat(),
            _ => name.to_vec(),
        };
        *path = path.split(|&byte| byte == b'/').map(visible).collect::<Vec<_>>().join(&b'/');
    }
    Ok(())
}

impl Transform for MessageTransform {
    fn shape(&self, records: &mut dyn Iterator<Item = Record<'_>>, partitions: &[Partition]) -> Processed {
        let (mut out, now) = (Processed::default(), Time::now(&self.reception.zone));
        let buffers = vec![Buffers::default(); self.tests.len().max(1)];
        let mut copies = Copies { buffers, order: Vec::new(), scratch: Vec::new() };
        // A tombstone is no message, so no template has anything to say of it.
        for record in records.filter(|record| record.value.is_some() || self.value.is_none()) {
            let partition = &partitions[record.meta.slot as usize];
            copies.order.clear();
            if self.is_plain {
                copies.order.push(0);
            } else if let Err(error) = self.render(&mut self.reception.receive(partition, record, now), &mut copies) {
                out.rejects
                    .push((record.index, offtake_core::RecordError::new(offtake_core::CauseCode::Template, error)));
                continue;
            }
            for Buffers { key, value, path } in copies.order.iter().map(|&index| &copies.buffers[index]) {
                let key = if self.key.is_some() { Some(&key[..]).filter(|key| !key.is_empty()) } else { record.key };
                out.push(&Record { key, ..record }, if self.value.is_some() { Some(value) } else { record.value });
                if self.path.is_some() {
                    out.batch.push_path(&String::from_utf8_lossy(path));
                }
            }
        }
        out
    }
}
