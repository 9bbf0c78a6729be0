//! Kafka's record batches, codecs and wire format.
