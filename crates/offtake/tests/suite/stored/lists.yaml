# Sinks that share a store, and a Kafka sink in a group. Those marked `behind` have missed the latest run.
broker:
  settings: {log.retention.ms: -1, offsets.retention.minutes: 100000000}
x-source: &in {kind: kafka, brokers: embedded, topics: [list-in]}
pipelines:
  - name: grouped
    source: {<<: *in, group: grouped}
    sink: {kind: kafka, topic: grouped-out}
  - name: appended
    source: *in
    sinks:
      - {kind: file, path: list-a.txt}
      - {kind: file, path: list-b.txt}
  - name: list
    source: *in
    sinks:
      - {kind: postgres, url: "${URL}", table: a, work_schema: lists}
      - {kind: sqlite, path: list.db, table: a}
      - {kind: file, path: "list/{topic}", roll: true}
      - {kind: kafka, topic: list-a}
      - {kind: postgres, url: "${URL}", table: b, work_schema: lists} # behind
      - {kind: sqlite, path: list.db, table: b} # behind
      - {kind: file, path: "list/{partition}", roll: true} # behind
      - {kind: kafka, topic: list-b} # behind
