//! Offtake behind real Debezium, real serializers and a real registry, and beside Kafka Connect's sinks,
//! Sarama, Spark and DuckDB. `scripts/interop` runs these.

mod connect;
mod connect_sinks;
mod debezium;
mod kerberos;
mod lake;
mod logins;
mod mariadb_mirror;
mod msk_iam;
mod postgres_mirror;
mod registry;
mod sarama;
#[expect(dead_code, reason = "it serves the main suite")]
#[path = "../suite/scene.rs"]
mod scene;
mod status_page;
