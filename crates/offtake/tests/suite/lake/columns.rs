//! How Parquet files and new tables get their columns.

use super::{Kind, Site};

/// Each file's columns, as PyArrow names their types.
fn types(site: &Site) -> Vec<String> {
    let list = if site.kind == Kind::Iceberg {
        "table_files"
    } else {
        "files"
    };
    site.python(&format!(
        "for path in {list}(place): print(', '.join(f'{{it.name}} {{it.type}}' for it in parquet(path).schema_arrow))"
    ))
}

fn with_schema(fields: &str, payload: &str) -> String {
    format!(r#"{{"schema":{{"type":"struct","fields":[{fields}]}},"payload":{payload}}}"#)
}

#[test]
fn inferred_types_hold_what_follows_so_that_all_reads_as_one() {
    for kind in [Kind::Bucket, Kind::Iceberg] {
        let site = Site::new(kind, 1, "");
        let records = [
            r#"{"id":1,"n":7,"user":{"name":"a","tags":[]},"items":[{"price":2}]}"#,
            r#"{"id":2,"n":18446744073709551615,"user":{"name":"","tags":["x",null]},"items":[]}"#,
            r#"{"id":3,"n":-0.000000000000000001,"user":null,"items":[null,{"price":19.99}]}"#,
        ];
        for record in records {
            site.send([record]);
            site.load();
        }
        assert_eq!(site.rows(), records);
        let mut types = types(&site);
        types.dedup();
        assert_eq!(types.len(), 1, "{types:?}");

        site.send([
            r#"{"id":4,"n":0.0000000000000000001}"#,
            r#"{"id":5,"items":[{"price":"free"}]}"#,
        ]);
        site.load();
        let letters = site.dead_letters();
        assert!(
            letters[0].contains("column n (decimal(38,18)): it would be rounded"),
            "{letters:?}"
        );
        assert!(letters[1].contains("price, it is no number"), "{letters:?}");
        site.run("audit").expect(0);
    }
}

#[test]
fn a_new_field_starts_a_new_file_and_a_null_waits_for_its_type() {
    let site = Site::new(Kind::Folder, 1, "");
    site.configure("", "", "batch: {records: 1}");
    site.send([
        r#"{"id":"a","late":null,"in":{"a":true}}"#,
        r#"{"id":"b","late":null,"in":{"a":true,"b":null}}"#,
        r#"{"id":"c","late":true}"#,
        r#"{"id":"d","in":{"b":"x"}}"#,
        r#"{"id":"e"}"#,
    ]);
    site.load();
    assert_eq!(
        types(&site),
        [
            "id string, in struct<a: bool>",
            "id string, in struct<a: bool>, late bool",
            "id string, in struct<a: bool, b: string>, late bool",
        ]
    );
    assert_eq!(site.landed().len(), 5);
    site.run("audit").expect(0);
}

#[test]
fn a_schema_gives_the_types_and_a_changed_one_starts_a_new_file() {
    let site = Site::new(Kind::Folder, 1, "");
    site.configure("", "", "batch: {records: 1}");
    let first = r#"{"field":"id","type":"int32"},{"field":"at","type":"int64","name":"io.debezium.time.NanoTimestamp"},
        {"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2","connect.decimal.precision":"9"}},
        {"field":"marks","type":"map","keys":{"type":"string"},"values":{"type":"float"}},{"field":"unset","type":"boolean","optional":true}"#;
    let payload =
        |id: &str| format!(r#"{{"id":{id},"at":1000000001,"price":"BNI=","marks":{{"a":0.5}}}}"#);
    let second = first.replace(r#""id","type":"int32""#, r#""id","type":"int64""#);
    site.send([
        with_schema(first, &payload("1")),
        with_schema(&second, &payload("5000000000")),
        with_schema(first, &payload("3")),
    ]);
    site.load();
    let rest =
        "at timestamp[ns], price decimal128(9, 2), marks map<string, float ('marks')>, unset bool";
    assert_eq!(
        types(&site),
        [format!("id int32, {rest}"), format!("id int64, {rest}")]
    );
    let values = "
        for path in files(place):
            rows = parquet(path).read()
            show(rows.set_column(1, 'at', rows['at'].cast('int64')))";
    let row = |id: &str| {
        format!(r#"{{"id":{id},"at":1000000001,"price":12.34,"marks":[["a",0.5]],"unset":null}}"#)
    };
    assert_eq!(site.python(values), ["1", "5000000000", "3"].map(row));
    site.run("audit").expect(0);
}

#[test]
fn columns_list_all_unless_the_files_evolve() {
    let columns =
        "columns: {price: {from: .cost, type: 'decimal(12,2)'}, at: $offset, none: .absent}";
    let site = Site::new(Kind::Folder, 1, columns);
    site.send([r#"{"cost":1.5,"more":true}"#]);
    site.load().says("field `more` has no column");
    site.configure(
        "",
        &format!("{columns}, evolve: true, on_rounding: warn"),
        "",
    );
    site.send([r#"{"cost":1.005,"more":true}"#]);
    site.load().says("column `price` rounds values");
    let listed = "price decimal128(12, 2), at int64, none string";
    assert_eq!(
        types(&site),
        [listed.to_owned(), format!("{listed}, more bool")]
    );
    assert_eq!(
        site.landed()[1],
        r#"{"price":1.01,"at":1,"none":null,"more":true}"#
    );
}

#[test]
fn raw_records_keep_all_their_parts() {
    let site = Site::new(Kind::Folder, 1, "");
    site.configure("", "", "format: raw");
    site.send([b"\xff\x00"]);
    site.load();
    let expected = "topic string, partition int64, offset int64, timestamp timestamp[us, tz=UTC], key binary, value binary, headers string";
    assert_eq!(types(&site), [expected]);
    assert!(site.landed()[0].ends_with(r#""key":null,"value":"\\xff00","headers":"{}"}"#));
}

#[test]
fn a_field_that_can_be_no_column_costs_only_its_record() {
    let site = Site::new(Kind::Iceberg, 1, "evolve: true");
    site.send([
        r#"{"id":1}"#,
        r#"{"id":2,"a.b":1,"a":{"b":2}}"#,
        r#"{"id":3,"c":true}"#,
        r#"{"x":1,"X":2}"#,
        "[1]",
    ]);
    site.load();
    assert_eq!(
        site.rows(),
        [r#"{"id":1,"c":null}"#, r#"{"id":3,"c":true}"#]
    );
    assert_eq!(site.dead_letters().len(), 3);
}

/// Each record is a batch of its own.
#[track_caller]
fn loaded(kind: Kind, (keys, rest): (&str, &str), records: &[&str]) -> Site {
    let site = Site::new(kind, 1, "");
    site.configure("", keys, &format!("batch: {{records: 1}}\n{rest}"));
    site.send(records);
    site.load();
    site
}

#[test]
fn fields_that_need_no_column_are_no_trouble_and_later_ones_still_get_theirs() {
    for (keys, records, last) in [
        (
            "columns: {o: $offset}, evolve: true",
            ["{}", r#"{"a":"b"}"#],
            r#"{"o":1,"a":"b"}"#,
        ),
        (
            "columns: {doc: .}, evolve: true",
            ["{}", r#"{"a":"b"}"#],
            r#"{"doc":[["a","\"b\""]]}"#,
        ),
        (
            "columns: [a]",
            [r#"{"":0,"a":"a"}"#, r#"{"":1,"a":"b"}"#],
            r#"{"a":"b"}"#,
        ),
    ] {
        let site = loaded(Kind::Folder, (keys, ""), &records);
        assert_eq!(
            (site.landed().pop().unwrap().as_str(), site.dead_letters()),
            (last, vec![])
        );
    }
}

#[test]
fn a_nested_value_is_hashed_or_refused_and_never_stored_plain() {
    let keys = "columns: {l: {type: 'list<string>', hmac: Jefe}, m: {type: 'map<string, string>', hmac: Jefe}}";
    let records = [
        r#"{"l":["what do ya want for nothing?"]}"#,
        r#"{"m":{"a":"b"}}"#,
    ];
    let site = loaded(Kind::Folder, (keys, ""), &records);
    let hash = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    assert_eq!(site.landed(), [format!(r#"{{"l":["{hash}"],"m":null}}"#)]);
    assert!(site.dead_letters()[0].contains("takes no `hmac`"));
}

#[test]
fn nested_keys_that_readers_would_choke_on_are_folded_or_refused() {
    let keys = "evolve: true, columns: {m: {type: 'map<int, string>'}}";
    let many = format!(r#"{{"l":[{}{{}}]}}"#, "{},".repeat(100_000));
    let wide: Vec<_> = (0..11).map(|it| format!(r#""k{it}":null"#)).collect();
    let wide = format!(
        r#"{{"l":[{{{}}}]}}"#,
        wide.join(",").replace("null", "true")
    );
    let records = [
        r#"{"h":{"Host":"a"}}"#,
        r#"{"h":{"host":"b"}}"#,
        r#"{"h":{"host":"x","Host":"c"}}"#,
        r#"{"m":{"1":"a","01":"b"}}"#,
        &wide,
        &many,
    ];
    let site = loaded(Kind::Iceberg, (keys, ""), &records);
    let hosts = site.python(
        "print(sorted(str(it) for it in table().scan().to_arrow()['h'].to_pylist() if it))",
    );
    assert_eq!(
        hosts,
        [r#"["{'Host': 'a'}", "{'Host': 'b'}", "{'Host': 'c'}"]"#]
    );
    let letters = site.dead_letters();
    assert!(
        letters[0].contains("a key twice") && letters[1].contains("1,000,000 null"),
        "{letters:?}"
    );
}

#[test]
fn what_a_step_has_changed_keeps_its_column_and_its_type() {
    let fields = r#"{"field":"id","type":"double"},{"field":"c","type":"struct","fields":[{"field":"n","type":"int32"},{"field":"mail","type":"string"}]}"#;
    let record = |id| {
        with_schema(
            fields,
            &format!(r#"{{"id":{id},"c":{{"n":1,"mail":"A"}}}}"#),
        )
    };
    let steps = "process: [jq: '.id *= 2 | .c.mail |= ascii_downcase']";
    for kind in [Kind::Folder, Kind::Iceberg] {
        let site = loaded(kind, ("", steps), &[&record(5), &record(0)]);
        assert_eq!(
            types(&site),
            ["c struct<n: int32, mail: string>, id decimal128(38, 18)"]
        );
        assert_eq!(
            site.rows(),
            [0, 10].map(|id| format!(r#"{{"c":{{"n":1,"mail":"a"}},"id":{id}}}"#))
        );
    }
}

#[test]
fn a_map_that_kafka_connect_writes_as_pairs_is_kept_and_so_is_a_type_that_opens_up() {
    let map = r#"{"field":"v","type":"map","keys":{"type":"int32"},"values":{"type":"string"}}"#;
    let records = [
        with_schema(r#"{"field":"v","type":"int32"}"#, r#"{"v":1}"#),
        with_schema(map, r#"{"v":[[1,"a"]]}"#),
    ];
    let site = loaded(Kind::Folder, ("", ""), &[&records[0], &records[1]]);
    assert_eq!(site.landed(), [r#"{"v":1}"#, r#"{"v":"[[1,\"a\"]]"}"#]);
}

#[test]
fn each_codec_is_used_and_statistics_bound_each_row_group() {
    for codec in ["zstd", "gzip", "snappy", "none"] {
        let site = Site::new(
            Kind::Folder,
            1,
            &format!(
                "compression: {codec}, columns: {{id: {{type: long}}, x: {{type: double}}, s: .s, d: .d, nan: {{type: float}}}}"
            ),
        );
        let long = "é".repeat(100);
        site.send([
            format!(r#"{{"id":-5,"x":0.5,"nan":"NaN","s":"{long}b","d":-1.5}}"#),
            format!(r#"{{"id":9,"x":2.5,"s":"{long}a","d":3}}"#),
            r#"{"id":0,"x":-1,"nan":1}"#.into(),
        ]);
        site.load();
        let statistics = site.python(
            "
            group = parquet(files(place)[0]).metadata.row_group(0)
            print(group.column(0).compression)
            for index in (0, 1, 3, 4):
                found = group.column(index).statistics
                print(exact([found.min, found.max, found.null_count]))
            texts = group.column(2).statistics
            print(texts.min <= 'é' * 100 + 'a', texts.max >= 'é' * 100 + 'b', len(texts.max) < 100)",
        );
        let codec = codec.to_uppercase().replace("NONE", "UNCOMPRESSED");
        assert_eq!(
            statistics,
            [
                &codec,
                "[-5,9,0]",
                "[-1.0,2.5,0]",
                "[-1.5,3,1]",
                "[null,null,1]",
                "True True True"
            ]
        );
    }
}

#[test]
fn a_thousand_columns_nested_or_not_land_in_several_row_groups() {
    let site = Site::new(Kind::Folder, 1, "");
    site.configure("", "", "memory: 4MB");
    let fields = |id: usize| {
        Vec::from_iter((0..499).map(|column| format!(r#""c{column}":{}"#, id + column))).join(",")
    };
    let records = Vec::from_iter(
        (0..300).map(|id| format!(r#"{{"id":{id},"in":[{{{0}}}],{0}}}"#, fields(id))),
    );
    site.send(&records);
    site.load();
    assert!(site.rows() == records);
    assert_eq!(
        site.python("print([parquet(it).num_row_groups > 1 for it in files(place)])"),
        ["[True]"]
    );
}
