# Needs no server: offtake run examples/quickstart/pipeline.yaml --until-end
broker:
  topics: [{name: orders, sample: orders.jsonl}]

pipelines:
  # Loads each order once, however often it runs.
  - name: orders
    source: &orders {kind: kafka, brokers: embedded, topics: [orders]}
    sink: {kind: sqlite, path: offtake-data/shop.db, table: orders}

  # Prints the same rows, on every run.
  - name: show
    source: *orders
    sink: {kind: stdout, encoding: csv}
    delivery: none
    positions: none
