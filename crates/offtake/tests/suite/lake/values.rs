//! No value is changed on its way into either sink. In `values.tsv`, `DEAD` is a dead letter.

use offtake_testkit::{Process, tool};

use super::{Kind, Site};

#[test]
fn values_arrive_exact_or_not_at_all() {
    let cases: Vec<Vec<_>> = include_str!("values.tsv")
        .lines()
        .skip(1)
        .map(|line| line.split('\t').collect())
        .collect();
    let mut types: Vec<_> = cases.iter().map(|case| case[0]).collect();
    types.dedup();
    let column = |kind: &str| {
        format!(
            "v{}",
            types.iter().position(|known| *known == kind).unwrap()
        )
    };
    let columns: Vec<_> = types
        .iter()
        .map(|kind| format!("{}: {{type: '{kind}'}}", column(kind)))
        .collect();
    for kind in [Kind::Bucket, Kind::Iceberg] {
        let site = Site::new(kind, 1, "");
        let keys = format!("columns: {{id: {{type: int}}, {}}}", columns.join(", "));
        site.configure("", &keys, "error_limit: {in_a_row: 1000}");
        site.send(
            (0..)
                .zip(&cases)
                .map(|(id, case)| format!(r#"{{"id":{id},"{}":{}}}"#, column(case[0]), case[1])),
        );
        site.load();
        let names: Vec<_> = cases.iter().map(|case| column(case[0])).collect();
        let found = site.python(&format!(
            "rows = {{row['id']: row for row in {}.to_pylist()}}
for id, name in enumerate({names:?}): print(exact(rows[id][name]) if id in rows else 'DEAD')",
            site.as_arrow()
        ));
        let wrong = cases
            .iter()
            .zip(&found)
            .filter(|(case, found)| case[2] != *found);
        assert_eq!(Vec::from_iter(wrong), [], "{kind:?}");
        assert_eq!(
            site.dead_letters().len(),
            found.iter().filter(|it| *it == "DEAD").count()
        );
        site.run("audit").expect(0);
    }
}

#[test]
fn inference_keeps_every_digit_of_the_first_records() {
    let record = r#"{"id":1,"big":512000000000000000000017,"small":0.1000000000000000055511151231257827,"float":1e+300,"huge":1e400,"mixed":[1,"1"],"empty":{}}"#;
    let expected = r#"{"id":1,"big":512000000000000000000017,"small":0.1000000000000000055511151231257827,"float":1e+300,"huge":"1e400","mixed":["1","\"1\""],"empty":[]}"#;
    for kind in [Kind::Folder, Kind::Iceberg] {
        let site = Site::new(kind, 1, "");
        site.send([record]);
        site.load();
        assert_eq!(site.rows(), [expected]);
    }
}

#[test]
fn nanoseconds_are_kept_where_they_are_declared() {
    let site = Site::new(
        Kind::Folder,
        1,
        "columns: {a: {type: timestamptz_ns}, b: {type: timestamp_ns, epoch: s}}",
    );
    site.send([
        r#"{"a":"1970-01-01T00:59:59.999999999+01:00","b":1.000000501}"#,
        r#"{"a":"9999-01-01T00:00:00Z"}"#,
        r#"{"a":"1970-01-01 00:00:00.123456789 +0000 UTC m=+0.000012345"}"#,
    ]);
    site.load();
    let read = "print([it.cast('int64').to_pylist() for it in dataset(place).to_table().columns])";
    assert_eq!(site.python(read), ["[[-1, 123456789], [1000000501, None]]"]);
    assert!(site.dead_letters()[0].contains("too far from 1970"));
}

#[test]
fn the_flights_equal_their_csv_in_both_sinks_with_and_without_filters() {
    let site = Site::new(Kind::Iceberg, 3, "");
    site.send_flights();
    let (store, catalog) = (
        offtake_testkit::Lake::shared().store.url(),
        &site.catalog.url,
    );
    let (s3, prefix) = (
        offtake_testkit::lake::s3_keys(&store),
        format!("s3://lake/{}", site.topic),
    );
    site.file(&format!(
        "name: flights
source: {{kind: kafka, brokers: ['$BROKERS'], topics: [$TOPIC]}}
sinks:
- {{kind: iceberg, catalog: {{url: '{catalog}'}}, table: {}, partition_by: ['month(time_hour)', origin], {s3}}}
- {{kind: file, path: '{prefix}/date={{date}}', time_field: .time_hour, encoding: parquet, {s3},
   evolve: true, columns: {{time_hour: {{type: timestamptz}}}}}}",
        site.place()
    ));
    Process::start(&mut site.command("run --until-end"))
        .wait_long()
        .expect(0)
        .says("336,776 records");
    let compare = format!(
        "
        import pyarrow.compute as pc, pyarrow.csv as csv
        options = csv.ConvertOptions(null_values=['NA'], strings_can_be_null=True)
        all = csv.read_csv('{}', convert_options=options)
        order = [(name, 'ascending') for name in all.column_names]
        def compare(found, filter):
            expected = all.filter(filter).sort_by(order)
            print(expected.num_rows, found.select(all.column_names).cast(all.schema).sort_by(order).equals(expected))
        late = (pc.field('dep_delay') > 600) & (pc.field('origin') == 'JFK')
        compare(table().scan().to_arrow(), pc.scalar(True))
        compare(table().scan(\"dep_delay > 600 and origin = 'JFK'\").to_arrow(), late)
        compare(dataset('{prefix}').to_table(), pc.scalar(True))
        compare(dataset('{prefix}').to_table(filter=late), late)",
        tool("flights.csv").display()
    );
    assert_eq!(
        site.python(&compare),
        ["336776 True", "18 True", "336776 True", "18 True"]
    );
}
