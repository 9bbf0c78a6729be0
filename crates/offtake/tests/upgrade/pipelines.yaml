# Each kind of pipeline that the first release had, in the keys that it knew. Both builds run this file as it is.
broker: {topics: [{name: relay, partitions: 3}]}
x-source: &in {kind: kafka, brokers: ["$BROKERS"], topics: [$TOPIC]}
x-table: &table {kind: postgres, url: "$URL"}
x-odd-fails: &odd-fails [jq: 'if .n % 2 == 1 then error("odd") else . end']
pipelines:
  - {name: leased, source: *in, sink: {<<: *table, table: leased}}
  - {name: grouped, source: {<<: *in, group: grouped}, sink: {<<: *table, table: grouped}}
  - {name: sharded, source: *in, sink: {<<: *table, table: sharded, connections: 2}}
  - {name: upserted, source: *in, sink: {<<: *table, table: upserted, mode: upsert}}
  - {name: mirrored, source: {<<: *in, topics: [events]}, sink: {<<: *table, table: mirrored, cdc: debezium}}
  - name: tables
    source: *in
    sink: {<<: *table, tables: [{table: all_records}, {table: latest, mode: upsert}]}
  - {name: sqlite, source: *in, sink: {kind: sqlite, path: out.db, table: t}}

  - {name: rolled, source: *in, sink: {kind: file, path: "rolled/{partition}", roll: {every: 2s}}}
  - {name: csv, source: *in, sink: {kind: file, path: csv, encoding: csv, roll: {every: 2s}}}
  - {name: appended, source: *in, sink: {kind: file, path: appended.txt}}
  - {name: appended-in-group, source: {<<: *in, group: appended}, sink: {kind: file, path: in-group.txt}}

  - {name: copied, source: *in, sink: {kind: kafka, topic: copied, partitioner: source}}
  - name: copied-in-group
    source: {<<: *in, group: copied}
    sink: {kind: kafka, topic: copied-in-group, partitioner: source}
  - name: list
    source: *in
    sinks:
      - {<<: *table, table: first_of_list}
      - {<<: *table, table: second_of_list}
      - {kind: file, path: list, roll: {every: 2s}}
      - {kind: kafka, topic: list, partitioner: source}

  - {name: from-file, source: {kind: file, path: in.jsonl}, sink: {<<: *table, table: from_file}}
  - {name: python, source: *in, process: [python: {path: unchanged.py}], sink: {<<: *table, table: by_python}}
  - {name: letters-in-table, source: *in, process: *odd-fails, sink: {<<: *table, table: even}}
  - name: letters-in-file
    source: *in
    process: *odd-fails
    on_error: dead-letter
    dead_letters: {path: letters.jsonl}
    sink: {kind: file, path: even, roll: {every: 2s}}
  - name: letters-in-topic
    source: *in
    process: *odd-fails
    on_error: dead-letter
    dead_letters: {topic: letters}
    sink: {kind: kafka, topic: even, partitioner: source}

  # The built-in broker is killed with its process.
  - {name: to-built-in, source: *in, sink: {kind: kafka, brokers: embedded, topic: relay, partitioner: source}}
  - name: from-built-in
    source: {kind: kafka, brokers: embedded, topics: [relay], group: relayed}
    sink: {<<: *table, table: relayed}
