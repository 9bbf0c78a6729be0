# Files that are committed whole, and those whose columns come from their first records.
broker:
  settings: {log.retention.ms: -1, offsets.retention.minutes: 100000000}
x-source: &in {kind: kafka, brokers: embedded, topics: [column-in]}
pipelines:
  - {name: csv, source: *in, sink: {kind: file, path: csv, encoding: csv, roll: true}}
  - {name: parquet, source: *in, sink: {kind: file, path: parquet, encoding: parquet}}
  - name: packed
    source: *in
    sinks: [{kind: file, id: archive, path: "packed/first-{partition}", compression: gzip, roll: true}]
