//! A dead letter's stored forms: a JSON line in a file, and a record with further headers in a topic.
//! Both are released, so a field may be added, but none changed.

use offtake_core::{Partition, Record, RecordError};
use serde_json::{Map, Value as Json};

use crate::envelope::envelope;

/// What a letter says beside its record.
#[derive(Debug, PartialEq)]
pub struct LetterFields {
    pub pipeline: String,
    pub topic: String,
    pub error: String,
    /// Earlier releases stored neither this nor the summary.
    pub cause: Option<String>,
    pub summary: Option<String>,
    /// Earlier releases stored none in a file.
    pub failed_at_ms: Option<i64>,
}

impl LetterFields {
    /// `None` if the line is no whole letter. [`crate::ProduceRecord::parse`] reads its record.
    pub fn from_line(line: &[u8]) -> Option<Self> {
        let json = serde_json::from_slice::<Json>(line).ok()?;
        let text = |name: &str| json[name].as_str().map(str::to_owned);
        Some(Self {
            pipeline: text("pipeline")?,
            topic: text("topic")?,
            error: text("error")?,
            cause: text("cause"),
            summary: text("summary"),
            failed_at_ms: json["failed_at"].as_i64(),
        })
    }
}

/// A letter that is about to be stored.
pub struct NewLetter<'a> {
    pub pipeline: &'a str,
    pub partition: &'a Partition,
    pub record: &'a Record<'a>,
    pub error: &'a RecordError,
    pub failed_at_ms: i64,
}

impl NewLetter<'_> {
    /// Without its line break.
    pub fn to_line(&self) -> String {
        let mut object = envelope(self.partition, self.record);
        object.extend([
            ("pipeline".to_owned(), self.pipeline.into()),
            ("error".to_owned(), self.error.message.as_str().into()),
            ("cause".to_owned(), self.error.code.as_str().into()),
            ("summary".to_owned(), self.error.summary.as_str().into()),
            ("failed_at".to_owned(), self.failed_at_ms.into()),
        ]);
        Json::Object(object).to_string()
    }

    /// Those that follow the record's own.
    pub fn to_headers(&self) -> [(&'static str, String); 9] {
        let meta = &self.record.meta;
        [
            ("offtake.pipeline", self.pipeline.to_owned()),
            ("offtake.topic", self.partition.topic.clone()),
            ("offtake.partition", self.partition.number.to_string()),
            ("offtake.offset", meta.offset.to_string()),
            ("offtake.timestamp", meta.timestamp_ms.to_string()),
            ("offtake.error", self.error.message.clone()),
            ("offtake.cause", self.error.code.as_str().to_owned()),
            ("offtake.summary", self.error.summary.clone()),
            ("offtake.failed_at", self.failed_at_ms.to_string()),
        ]
    }
}

/// A letter in a topic, as a file would have it. `None` for any other record.
pub fn line_from_headers(letter: &Record<'_>) -> Option<String> {
    // The record's own headers come first, and may be those of an earlier letter.
    let headers: Vec<_> = letter.headers.collect();
    let own = headers
        .iter()
        .rposition(|(name, _)| *name == b"offtake.pipeline")?;
    let mut added = Map::new();
    for (name, value) in &headers[own..] {
        let name = String::from_utf8_lossy(name.strip_prefix(b"offtake.").unwrap_or_default());
        let text = String::from_utf8_lossy(value.unwrap_or_default());
        let value = match &*name {
            "timestamp" | "partition" | "offset" | "failed_at" => text.parse::<i64>().ok()?.into(),
            "pipeline" | "topic" | "error" | "cause" | "summary" => text.into(),
            _ => continue,
        };
        added.insert(name.into_owned(), value);
    }
    let mut line = envelope(&Partition::new(added.get("topic")?.as_str()?, 0), letter);
    line.get_mut("headers")?.as_array_mut()?.truncate(own);
    // Earlier releases wrote no such header, and the letter's own time says the same.
    line.insert("failed_at".into(), letter.meta.timestamp_ms.into());
    line.extend(added);
    Some(Json::Object(line).to_string())
}

#[cfg(test)]
mod tests {
    use offtake_core::{Batch, CauseCode, NO_EPOCH, RecordMetadata};

    use super::*;

    fn batch(offset: i64, headers: &[(&str, String)]) -> Batch {
        let meta = RecordMetadata {
            slot: 0,
            leader_epoch: NO_EPOCH,
            offset,
            timestamp_ms: offset * 1000,
        };
        let mut batch = Batch::default();
        batch.push(meta, Some(b"key"), Some(b"\xff"));
        for (name, value) in headers {
            batch.push_header(name.as_bytes(), Some(value.as_bytes()));
        }
        batch
    }

    #[test]
    fn a_letter_reads_back_the_same_from_a_file_and_from_a_topic() {
        // The record has been a letter before.
        let own = [("offtake.pipeline", "earlier".to_owned())];
        let source = batch(7, &own);
        let letter = NewLetter {
            pipeline: "p",
            partition: &Partition::new("t", 3),
            record: &source.record(0),
            error: &RecordError::with_summary(CauseCode::Refused, "no 5", "no"),
            failed_at_ms: 9,
        };
        let line = letter.to_line();
        let expected = LetterFields {
            pipeline: "p".into(),
            topic: "t".into(),
            error: "no 5".into(),
            cause: Some(CauseCode::Refused.as_str().into()),
            summary: Some("no".into()),
            failed_at_ms: Some(9),
        };
        assert_eq!(LetterFields::from_line(line.as_bytes()), Some(expected));

        let in_topic = batch(100, &[&own[..], &letter.to_headers()].concat());
        let read = line_from_headers(&in_topic.record(0)).unwrap();
        let json = |line: &str| serde_json::from_str::<Json>(line).unwrap();
        assert_eq!(json(&read), json(&line));
        assert_eq!(line_from_headers(&batch(0, &[]).record(0)), None);
    }
}
