//! Compressed text, and paths by time.

use std::fs;

use super::{Kind, Site};

#[test]
fn rolled_text_is_compressed_and_reads_back_and_audits() {
    for (kind, compression, ending) in [
        (Kind::Folder, "gzip", ".jsonl.gz"),
        (Kind::Folder, "zstd", ".jsonl.zst"),
        (Kind::Bucket, "gzip", ".jsonl.gz"),
        (Kind::Bucket, "none", ".jsonl"),
    ] {
        let site = Site::new(
            kind,
            2,
            &format!("encoding: jsonl, roll: true, compression: {compression}"),
        );
        for _ in 0..2 {
            site.feed(500);
            site.load();
        }
        site.expect_each_once();
        let files = site.files();
        assert!(
            files.len() == 2 && files.iter().all(|file| file.ends_with(ending)),
            "{files:?}"
        );
        site.run("audit").expect(0);
    }
}

#[test]
fn an_appended_file_is_compressed_by_its_name_and_keeps_one_header() {
    for name in ["out.csv.gz", "out.csv.zst"] {
        let site = Site::new(
            Kind::Folder,
            1,
            &format!("path: '$PLACE/{name}', encoding: csv"),
        );
        for _ in 0..2 {
            site.feed(1);
            site.load();
        }
        assert_eq!(site.landed(), ["p,n", "0,0", "0,1"]);
        site.run("audit").expect(0);

        fs::write(site.path(&format!("out/{name}")), "p,n\n").unwrap();
        site.feed(1);
        site.run("run --until-end")
            .expect(2)
            .says("is not compressed with")
            .says("`compression: none`");
        site.edit("encoding: csv", "encoding: csv, compression: none");
        site.load();
        assert_eq!(site.read(&format!("out/{name}")), "p,n\n0,2\n");
    }
}

#[test]
fn each_csv_object_has_its_header_and_a_file_stays_within_its_size() {
    let site = Site::new(Kind::Bucket, 1, "encoding: csv, roll: {bytes: 12}");
    site.feed(5);
    site.load();
    let contents = site.python("for path in files(place): print(content(path))");
    assert_eq!(
        contents,
        [
            r"b'p,n\n0,0\n0,1\n'",
            r"b'p,n\n0,2\n0,3\n'",
            r"b'p,n\n0,4\n'"
        ]
    );
}

#[test]
fn a_template_s_files_in_a_bucket_span_batches() {
    let site = Site::new(Kind::Bucket, 1, "");
    site.configure(
        "",
        "encoding: verbatim, template: \"$MESSAGE\\n\"",
        "batch: {records: 10}",
    );
    site.feed(100);
    site.load();
    site.expect_each_once();
    assert_eq!(site.files().len(), 1);
}

#[test]
fn paths_by_a_field_s_time_read_as_hive_partitions() {
    for (kind, encoding) in [(Kind::Bucket, "parquet"), (Kind::Folder, "jsonl")] {
        let keys = "path: '$PLACE/day={date}/hour={hour}', roll: true, time_field: .ts";
        let site = Site::new(kind, 1, &format!("{keys}, encoding: {encoding}"));
        site.send([
            r#"{"id":1,"ts":"2026-03-05T04:33:45+05:30"}"#,
            r#"{"id":2,"ts":"1969-12-31T23:59:59.5Z"}"#,
            r#"{"id":3,"ts":"2026-03-04T23:00:00Z"}"#,
            r#"{"id":4}"#,
            r#"{"id":5,"ts":1767225600000}"#,
            r#"{"id":6,"ts":"infinity"}"#,
        ]);
        site.load();
        let format = encoding.replace("jsonl", "json");
        let read = format!(
            "store = bucket if place.startswith('s3') else None
all = ds.dataset(place.removeprefix('s3://'), filesystem=store, format='{format}', partitioning='hive')
show(all.to_table(columns=['id', 'day', 'hour']).sort_by('id'))"
        );
        assert_eq!(
            site.python(&read),
            [
                r#"{"id":1,"day":"2026-03-04","hour":23}"#,
                r#"{"id":2,"day":"1969-12-31","hour":23}"#,
                r#"{"id":3,"day":"2026-03-04","hour":23}"#,
            ]
        );
        let letters = site.dead_letters();
        for (letter, cause) in letters
            .iter()
            .zip(["needs a time", "epoch: ms", "years 1 to 9999"])
        {
            assert!(letter.contains(cause), "{letter}");
        }
        assert_eq!((letters.len(), site.files().len()), (3, 2));
        site.run("audit").expect(0);
    }
}

#[test]
fn a_time_field_is_read_as_its_column_is() {
    let keys = "path: '$PLACE/{date}', time_field: .ts, columns: {ts: {epoch: ms}}";
    let site = Site::new(Kind::Folder, 1, keys);
    site.send([r#"{"ts":1767225600000}"#]);
    site.load();
    assert_eq!(
        site.published("out"),
        [format!("2026-01-01/{}-000000000001.parquet", site.topic)]
    );
}
