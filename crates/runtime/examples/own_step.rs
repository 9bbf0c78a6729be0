//! Runs a pipeline file with one more step, written in Rust: it notes in each record where it came
//! from.
//!
//! `cargo run -p offtake-runtime --example own_step -- examples/quickstart/pipeline.yaml`

use offtake_runtime::{PipelineFile, Record, RunOptions};
use serde_json::{Map, Value};

fn add_origin(record: Record<'_>) -> Result<Vec<Vec<u8>>, String> {
    // Raw values keep their digits as they are.
    let mut fields: std::collections::BTreeMap<String, Box<serde_json::value::RawValue>> =
        serde_json::from_slice(record.value).map_err(|error| format!("no JSON object: {error}"))?;
    let origin = Map::from_iter([
        ("topic".into(), record.topic.into()),
        ("offset".into(), record.offset.into()),
    ]);
    fields.insert(
        "origin".into(),
        serde_json::value::to_raw_value(&Value::Object(origin))
            .map_err(|error| error.to_string())?,
    );
    Ok(vec![
        serde_json::to_vec(&fields).map_err(|error| error.to_string())?,
    ])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a pipeline file")?;
    for pipeline in PipelineFile::load(path, None)?.pipelines() {
        let counters = pipeline
            .start_with(RunOptions::default().until_end(true), add_origin)
            .wait()?;
        eprintln!(
            "{}: {} rows, {} dead letters",
            pipeline.name(),
            counters.rows,
            counters.dead_letters
        );
    }
    Ok(())
}
