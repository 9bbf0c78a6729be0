# Dead letters outside the sink, and each place that notes the settled ones. The step marked `broken` is gone for the replay.
broker:
  settings: {log.retention.ms: -1, offsets.retention.minutes: 100000000}
x-letters: &letters
  source: {kind: kafka, brokers: embedded, topics: [letter-in]}
  process: [jq: 'if .n > 1 then error("too many") else . end'] # broken
  on_error: dead-letter
pipelines:
  - {<<: *letters, name: in-postgres, dead_letters: {path: letters.jsonl}, sink: {kind: postgres, url: "${URL}", table: settled, work_schema: letters}}
  - {<<: *letters, name: in-sqlite, dead_letters: {topic: letters}, sink: {kind: sqlite, path: letters.db, table: settled}}
  - {<<: *letters, name: renamed, dead_letters: {path: noted.jsonl}, sink: {kind: file, path: noted, roll: true}}
