//! What Offtake has stored and reads back, which a crash or an editor may have damaged.

use std::fs;
use std::sync::LazyLock;

use offtake_engine::Notes;
use offtake_lake::Claims;
use offtake_local::{Checkpoint, disk};
use offtake_runtime::{LetterFilter, Pipeline, PipelineFile, is_valid_offsets_report};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::{Target, texts};

/// A checkpoint of a folder, a bucket or a table; a pipeline's notes; a file of dead letters; or
/// what `offsets import` takes.
pub const STORED: Target = Target {
    name: "stored",
    run: |input| {
        let checkpoint = reads_back::<Checkpoint>(input);
        if let Some(checkpoint) = &checkpoint {
            drop((checkpoint.saved(), checkpoint.saved_target()));
            Checkpoint::default().adopt(checkpoint, "stdout");
        }
        let accepted = [
            checkpoint.is_some(),
            reads_back::<Claims>(input).is_some(),
            reads_back::<Notes>(input).is_some(),
            is_valid_offsets_report(input),
            has_letters(input),
        ];
        accepted.contains(&true)
    },
    seeds: || {
        texts(&[
            r#"{"format_version":1,"target":"table t (id: a)","positions":[{"topic":"t","partition":0,"offset":2,"leader_epoch":0,
            "cluster_id":"c","topic_id":"i","delivered":true,"bad_in_a_row":0}],"history":[{"at":"2027-01-01T00:00:00.000Z","kind":"batch",
            "topic":"t","partition":0,"from_offset":0,"to_offset":2,"records":2,"bad_records":0}],"counter":7,
            "owners":[{"epoch":5,"partitions":[{"topic":"t","partition":0}]}]}"#,
            r#"{"format_version":1,"sinks":["path a"],"in_sinks":true,"former_names":["b"],"group":"g","positions":[],"handed_over":[]}"#,
            r#"{"pipelines":[{"name":"orders","partitions":[{"topic":"t","partition":0,"position":3,"sinks":{"table t":4,"stdout":3}}]}]}"#,
            concat!(
                r#"{"pipeline":"n","topic":"t","partition":0,"offset":3,"timestamp":5,"key_base64":"/w==","value":"x","#,
                r#""headers":[{"name":"h","value":null}],"error":"it is bad","cause":"malformed","summary":"bad","failed_at":9}"#,
                "\n",
                r#"{"pipeline":"n","topic":"t","partition":0,"offset":4,"value":"y","error":"field .a (`b`) has 12 \"c\" at 'd'"}"#,
            ),
        ])
    },
};

/// What is read must be written in a form that reads the same again.
fn reads_back<T: Serialize + DeserializeOwned>(input: &[u8]) -> Option<T> {
    let read: T = disk::from_json(input, "it").ok()?;
    let written = disk::to_json(&read).expect("what was read can be written");
    let again: T = disk::from_json(written.as_bytes(), "it").expect("what was written can be read");
    assert_eq!(disk::to_json(&again).ok(), Some(written));
    Some(read)
}

static WITH_LETTERS: LazyLock<(TempDir, Pipeline)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().expect("there is room for a file");
    let text = "name: n\nsource: {kind: file, path: in}\nsink: {kind: stdout}\n\
                on_error: dead-letter\ndead_letters: {path: letters}";
    let file = PipelineFile::parse(text, folder.path()).expect("the pipeline is valid");
    (folder, file.pipelines()[0].clone())
});

/// Damaged lines are passed over, and each letter that is counted can be shown.
fn has_letters(input: &[u8]) -> bool {
    let (folder, pipeline) = &*WITH_LETTERS;
    fs::write(folder.path().join("letters"), input).expect("there is room for a file");
    let causes = pipeline.dead_letters().expect("no line stops a listing");
    let shown = pipeline.show_dead_letters(&LetterFilter::default(), usize::MAX);
    let shown = shown.expect("no line stops the showing").letters;
    let counted: u64 = causes.iter().map(|cause| cause.letters).sum();
    assert_eq!(counted, shown.len() as u64);
    counted > 0
}
