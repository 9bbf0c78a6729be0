source:
  kind: kafka
  brokers: [localhost:9092]
  topics: [orders]
  consumerGroup: totals
  offset: earliest
processor:
  workers: 2
sink:
  kind: kafka
  brokers: [localhost:9092]
  topic: totals
  partitioner: hash
