name: orders
source:
  kind: kafka
  brokers: ${KAFKA_BROKERS:-localhost:9092}
  topics: [orders]
sink:
  kind: postgres
  # Without a `url`, the usual PG* variables say where the database is.
  table: orders
  # Other columns are filled from the fields of the same name.
  columns:
    customer_id: .customer.id
    placed_at: {from: .placed_ms, epoch: ms}
    kafka_offset: $offset
