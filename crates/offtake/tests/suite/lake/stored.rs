//! What a bucket and a table hold in version 1 of their formats opens in every later build.

use super::{Kind, Site};

/// Two records of partition 0 are committed. `TOPIC` stands for the topic.
const CLAIMS: &str = r#""target":"TARGET","positions":[{"topic":"TOPIC","partition":0,"offset":2,"leader_epoch":0,"cluster_id":"","topic_id":"","delivered":true,"bad_in_a_row":0}],"history":[{"at":"2027-01-01T00:00:00.000Z","kind":"batch","topic":"TOPIC","partition":0,"from_offset":0,"to_offset":2,"records":2,"bad_records":0}],"counter":1798761600002,"owners":[{"epoch":1798761600000,"partitions":[{"topic":"TOPIC","partition":0}]}]"#;
const FILES: &str = r#"{"uploads":[{"key":"TOPIC/TOPIC-1798761600000-000000001.txt","id":"UPLOAD","epoch":1798761600000,"parts":[ETAG]}],"columns":{"columns":{},"parquet":{"":[{"name":"p","type":"int"},{"name":"n","type":{"decimal":{"precision":9,"scale":1}}},{"name":"in","type":{"struct":[{"name":"a","type":{"list":{"name":"element","type":{"timestamp":{"has_zone":true,"has_nanos":false}}}}}]}}]}},"former_keys":[]}"#;

#[test]
fn a_bucket_s_checkpoint_has_its_upload_completed_and_its_columns_kept() {
    let site = Site::new(Kind::Bucket, 1, "");
    let checkpoint = format!(r#"{{"format_version":1,{CLAIMS},"files":{FILES}}}"#);
    site.python(&format!(
        "
        key = dict(Bucket=BUCKET, Key='{0}/{0}-1798761600000-000000001.txt')
        id = s3.create_multipart_upload(**key)['UploadId']
        etag = s3.upload_part(UploadId=id, PartNumber=1, Body=b'0|0\\n0|1\\n', **key)['ETag']
        text = '{1}'.replace('UPLOAD', id).replace('ETAG', json.dumps(etag))
        s3.put_object(Bucket=BUCKET, Key='{0}/.offtake-{0}~checkpoint.json', Body=text)",
        site.topic,
        checkpoint
            .replace("TOPIC", &site.topic)
            .replace("TARGET", "files in ./")
    ));
    site.feed(3);
    site.load();
    assert_eq!(site.landed(), ["0|0", "0|1", r#"{"p":0,"n":2,"in":null}"#]);
    let types = site.python("print(*parquet(files(place)[1]).schema_arrow.types[:2])");
    assert_eq!(types, ["int32 decimal128(9, 1)"]);
}

#[test]
fn a_table_s_property_and_summary_tell_where_to_go_on() {
    let site = Site::new(Kind::Iceberg, 1, "");
    site.python(&format!(
        r#"
        catalog().create_namespace('{0}')
        rows, key = pa.table(dict(p=[0, 0], n=[0, 1])), 'offtake.positions.{0}'
        catalog().create_table(place, rows.schema, properties={{key: '{{"format_version":1,{1}}}'}})
        table().append(rows, snapshot_properties={{key: '{{"{0}":{{"0":2}}}}'}})"#,
        site.topic,
        CLAIMS
            .replace("TOPIC", &site.topic)
            .replace("TARGET", "this table")
    ));
    site.feed(3);
    site.load();
    site.expect_each_once();
}
