DATABASE: {{database}}
VERSION: 2
KAFKA:
  INPUT:
    SOURCE: {BROKERS: "{{brokers}}", TOPIC: orders}
    VALUE:
      COLUMNS: [{NAME: j, TYPE: json}]
      FORMAT: json
    FILTER: (j->>'quantity')::int > 0
    ERROR_LIMIT: 25
  OUTPUT:
    TABLE: latest_orders
    MODE: MERGE
    MATCH_COLUMNS: [id]
    MAPPING:
      id: (j->>'id')::bigint
      quantity: (j->>'quantity')::int
  COMMIT: {MINIMAL_INTERVAL: 200}
  TASK:
    PREPARE_SQL: CREATE TABLE IF NOT EXISTS latest_orders (id bigint, quantity int)
