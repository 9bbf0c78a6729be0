//! Offtake behind real Debezium, real serializers and a real registry, and beside Sarama.
//! `scripts/interop` runs these.

mod debezium;
mod registry;
mod sarama;
#[expect(dead_code, reason = "it serves the main suite")]
#[path = "../suite/scene.rs"]
mod scene;
