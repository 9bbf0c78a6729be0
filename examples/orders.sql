CREATE TABLE orders (
  id bigint PRIMARY KEY,
  customer_id bigint NOT NULL,
  placed_at timestamptz NOT NULL,
  total numeric(12, 2) NOT NULL,
  status text NOT NULL DEFAULT 'new',
  items jsonb,
  kafka_offset bigint
);
