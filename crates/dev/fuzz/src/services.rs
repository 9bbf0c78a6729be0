//! What an Iceberg catalog and the issuers of AWS's credentials answer.

use std::collections::HashMap;

use offtake_iceberg_sink::for_fuzzing::{
    Partitioner, Table, TableName, columns_of, schema_with, terms_of,
};

use crate::{Target, texts};

pub const SERVICE_ANSWER: Target = Target {
    name: "service-answer",
    run: |input| is_writable_table(input) || offtake_aws::is_valid_credentials(input),
    seeds: || {
        texts(&[
            r#"{"config": {"s3.region": "r"}, "storage-credentials": [{"prefix": "s3://b", "config": {"s3.access-key-id": "a", "s3.secret-access-key": "s"}}],
"metadata": {"format-version": 2, "table-uuid": "123e4567-e89b-12d3-a456-426614174000", "location": "s3://b/t", "last-sequence-number": 2,
"last-updated-ms": 1767225600000, "last-column-id": 8, "current-schema-id": 0, "schemas": [{"type": "struct", "schema-id": 0, "fields": [
{"id": 1, "name": "at", "required": true, "type": "timestamptz"}, {"id": 2, "name": "n", "required": false, "type": "decimal(9,2)"},
{"id": 3, "name": "m", "required": false, "type": {"type": "map", "key-id": 4, "key": "string", "value-id": 5, "value-required": false,
"value": {"type": "list", "element-id": 6, "element-required": true, "element": {"type": "struct", "fields": [
{"id": 7, "name": "f", "required": false, "type": "fixed[4]"}]}}}}, {"id": 8, "name": "d", "required": false, "type": "int"}]}],
"default-spec-id": 0, "last-partition-id": 1001, "partition-specs": [{"spec-id": 0, "fields": [{"source-id": 1, "field-id": 1000, "name": "a", "transform": "day"},
{"source-id": 2, "field-id": 1001, "name": "b", "transform": "bucket[4]"}]}], "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
"properties": {"write.data.path": "s3://b/d/"}, "current-snapshot-id": 2, "refs": {"main": {"snapshot-id": 2, "type": "branch"}}, "snapshots": [
{"snapshot-id": 1, "sequence-number": 1, "timestamp-ms": 1767225600000, "manifest-list": "s3://b/1", "summary": {"operation": "append"}},
{"snapshot-id": 2, "parent-snapshot-id": 1, "sequence-number": 2, "timestamp-ms": 1767225600000, "manifest-list": "s3://b/2", "summary": {"operation": "append"}}]}}"#,
            "<Credentials><AccessKeyId>a</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
             <SessionToken>t</SessionToken><Expiration>2030-01-01T00:00:00Z</Expiration></Credentials>",
            r#"{"AccessKeyId": "a", "SecretAccessKey": "s", "Token": "t", "Expiration": "9999-01-01T00:00:00+01:00"}"#,
        ])
    },
};

/// Does with a table what a sink does before it writes.
fn is_writable_table(answer: &[u8]) -> bool {
    let name = TableName {
        namespace: vec!["n".into()],
        name: "t".into(),
    };
    let Ok(table) = Table::parse(answer, &HashMap::new(), &name) else {
        return false;
    };
    let metadata = &table.metadata;
    assert!(table.ancestry().count() <= metadata.snapshots().len());
    drop((table.data_folder(), table.metadata_folder()));
    let Ok(columns) = columns_of(metadata) else {
        return false;
    };
    let (spec, schema) = (metadata.default_partition_spec(), metadata.current_schema());
    drop((terms_of(spec, schema), schema_with(metadata, &columns)));
    Partitioner::new(spec, schema, &columns).is_ok()
}
