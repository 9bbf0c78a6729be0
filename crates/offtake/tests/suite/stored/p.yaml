# A pipeline for each place where Offtake stores something.
broker:
  settings: {log.retention.ms: -1, offsets.retention.minutes: 100000000}
  topics: [{name: in, partitions: 1, sample: first.jsonl}, {name: out, partitions: 1}]
x-source: &in {kind: kafka, brokers: embedded, topics: [in]}
pipelines:
  - {name: postgres, source: *in, sink: {kind: postgres, url: "${URL}", table: t}}
  - {name: sqlite, source: *in, sink: {kind: sqlite, path: out.db, table: t}}
  - {name: rolled, source: *in, sink: {kind: file, path: rolled, roll: true}}
  - {name: local, source: *in, sink: {kind: file, path: local.txt}}
  - {name: group, source: {<<: *in, group: g}, sink: {kind: file, path: group.txt}}
  - {name: topic, source: *in, sink: {kind: kafka, topic: out}}
  - {name: copy, source: {<<: *in, topics: [out]}, sink: {kind: file, path: copy.txt}}
