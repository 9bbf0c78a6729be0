//! Following a table's schema and its partition spec.

use super::{Kind, Site};

impl Site {
    /// `fields` are Python for PyIceberg's `NestedField`s.
    fn create_table(&self, fields: &str) {
        self.python(&format!(
            "
            from pyiceberg.schema import Schema
            from pyiceberg.types import BinaryType, DateType, DecimalType, DoubleType, FixedType, FloatType, IntegerType, LongType
            from pyiceberg.types import NestedField as Field, StringType, StructType, TimestamptzType, TimeType, UUIDType
            catalog().create_namespace(place.split('.')[0])
            catalog().create_table(place, Schema({fields}))"
        ));
    }

    fn schema(&self) -> String {
        self.python(
            "print(', '.join(f'{it.name} {it.field_type}' for it in table().schema().fields))",
        )
        .remove(0)
    }
}

#[test]
fn a_new_table_gets_its_columns_and_its_spec_from_the_first_records() {
    let site = Site::new(
        Kind::Iceberg,
        1,
        "partition_by: ['day(ts)', 'bucket(4, user.name)']",
    );
    site.load();
    site.send([r#"{"id":1,"ts":"2026-01-01T00:30:00+01:00","user":{"name":"a"},"note":null}"#]);
    site.load();
    assert_eq!(
        site.schema(),
        "id decimal(38, 18), ts timestamptz, user struct<5: name: optional string>, note string"
    );
    let spec = "print([(it.name, str(it.transform)) for it in table().spec().fields], table().inspect.partitions()['partition'][0]['ts_day'])";
    assert_eq!(
        site.python(spec),
        ["[('ts_day', 'day'), ('user.name_bucket', 'bucket[4]')] 2025-12-31"]
    );
    site.send([r#"{"id":2,"new":1,"user":{"age":1}}"#]);
    site.load()
        .says("field `new` has no column")
        .says("struct `user` has no field `age`");
    assert_eq!(site.rows().len(), 2);

    // Merging and auditing read the manifests, where the name of a partition has to suit Avro.
    site.python("table().transaction().set_properties({'commit.manifest.min-count-to-merge': '2'}).commit_transaction()");
    site.send([r#"{"id":3,"user":{"name":"b"}}"#]);
    site.load();
    site.run("audit").expect(0);
    assert_eq!(
        site.python("print(table().scan(\"user.name = 'a'\").to_arrow().num_rows)"),
        ["1"]
    );
}

#[test]
fn partitioning_by_a_column_that_is_not_there_is_refused() {
    let site = Site::new(Kind::Iceberg, 1, "partition_by: ['day(tss)']");
    site.send([r#"{"id":1,"ts":"2026-01-01T00:00:00Z"}"#]);
    site.run("run --until-end")
        .expect(2)
        .says("`partition_by`, it names `tss`");
    site.edit("day(tss)", "truncate(1000, id)");
    site.run("run --until-end")
        .expect(2)
        .says("needs to know the digits of `id`");
    site.edit("truncate(1000, id)", "day(ts)");
    site.load();
    assert_eq!(site.rows().len(), 1);
}

#[test]
fn evolve_adds_fields_at_any_depth_and_widens_as_iceberg_allows() {
    let site = Site::new(Kind::Iceberg, 1, "evolve: {widen: true, max_columns: 6}");
    site.create_table("Field(1, 'id', IntegerType(), required=True, doc='kept'), Field(2, 'price', DecimalType(4, 2)), Field(3, 'in', StructType(Field(4, 'a', StringType())))");
    site.send([r#"{"id":1,"price":1}"#, r#"{"price":1}"#]);
    site.load();
    site.send([r#"{"id":5000000000,"price":12345.5,"in":{"b":true},"tags":["x"],"ok":true,"past":"the limit"}"#]);
    site.load().says("field `past` has no column");
    let schema = "id long, price decimal(7, 2), in struct<4: a: optional string, 7: b: optional boolean>, tags list<string>, ok boolean";
    assert_eq!(site.schema(), schema);
    assert_eq!(
        site.python("print(table().schema().fields[0])"),
        ["1: id: required long (kept)"]
    );
    assert_eq!(
        site.rows(),
        [
            r#"{"id":1,"price":1,"in":null,"tags":null,"ok":null}"#,
            r#"{"id":5000000000,"price":12345.5,"in":{"a":null,"b":true},"tags":["x"],"ok":true}"#,
        ]
    );
    assert!(site.dead_letters()[0].contains("the column is required"));
    site.run("audit").expect(0);
}

#[test]
fn columns_that_change_under_an_open_transaction_are_followed_by_their_ids() {
    let site = Site::new(Kind::Iceberg, 1, "commit_every: 100ms, evolve: true");
    site.send([r#"{"id":"1","old":"a","again":"b"}"#]);
    site.load();
    site.send([r#"{"id":"2","old":"c","again":"d"}"#]);
    let running = site.frozen_at("before-snapshot:2");
    site.python(
        "
        from pyiceberg.types import StringType
        table().update_schema().rename_column('old', 'new').delete_column('again').commit()
        table().update_schema().add_column('again', StringType()).commit()",
    );
    running.signal("CONT");
    site.send([r#"{"id":"3","new":"e"}"#]);
    offtake_testkit::wait_until("all has landed", || site.landed().len() == 3);
    running.terminate();
    assert_eq!(
        site.rows(),
        [
            r#"{"id":"1","new":"a","again":null}"#,
            r#"{"id":"2","new":"c","again":"d"}"#,
            r#"{"id":"3","new":"e","again":null}"#,
        ]
    );
}

#[test]
fn files_keep_their_own_spec_when_the_table_gets_another() {
    let site = Site::new(
        Kind::Iceberg,
        2,
        "commit_every: 100ms, columns: {p: {type: int}}",
    );
    site.feed(10);
    let running = site.frozen_at("before-snapshot:2");
    site.python("table().update_spec().add_identity('p').commit()");
    running.signal("CONT");
    site.await_landed();
    site.feed(10);
    site.await_landed();
    running.terminate();
    site.expect_each_once();
    let read = "print(sorted({it.file.spec_id for it in table().scan().plan_files()}), table().scan('p = 1').to_arrow().num_rows)";
    assert_eq!(site.python(read), ["[0, 1] 20"]);
}

/// PyIceberg works out each row's partition by itself, and prunes by what the manifests say.
#[test]
fn each_transform_gives_the_partition_and_the_bounds_that_filters_rely_on() {
    let fields = "Field(1, 'id', LongType()), Field(2, 'ts', TimestamptzType()), Field(3, 'on', DateType()), Field(4, 's', StringType()), \
        Field(5, 'd', DecimalType(9, 2)), Field(6, 'x', DoubleType()), Field(7, 'u', UUIDType()), Field(8, 'b', BinaryType()), \
        Field(9, 't', TimeType()), Field(10, 'wide', DecimalType(18, 2)), Field(11, 'f', FixedType(2))";
    let long = "é".repeat(70);
    let records = [
        format!(r#"{{"id":-1,"ts":"1969-12-30T23:59:59.5Z","on":"1969-12-31","s":"{long}z","d":-0.01,"x":"NaN","wide":-1.29,"t":"00:00:01"}}"#),
        format!(r#"{{"id":0,"ts":"1969-12-31T23:59:59.999999Z","on":"0001-01-01","s":"{long}a","d":1.28,"x":-1,"b":"\\x00ff00","f":"ab"}}"#),
        r#"{"id":7,"ts":"1970-01-01T00:00:00Z","on":"9999-12-31","s":"a/../b=c","d":9999999.99,"x":2,"wide":3,"u":"f79c3e09-677c-4bbd-a479-3f349cb785e7"}"#.into(),
        r#"{"id":8,"s":"null"}"#.into(),
        r#"{"id":9}"#.into(),
    ];
    let by = "ts:year ts:month ts:day ts:hour ts:identity on:year on:month on:day on:identity s:identity s:truncate[3] s:bucket[5] id:truncate[5] \
              id:bucket[5] d:identity d:truncate[50] d:bucket[5] u:bucket[5] b:truncate[2] b:bucket[5] t:bucket[5] f:identity x:void";
    let site = Site::new(Kind::Iceberg, 1, "");
    site.create_table(fields);
    site.python("table().transaction().set_properties({'commit.manifest.min-count-to-merge': '2'}).commit_transaction()");
    for (round, term) in [":"].into_iter().chain(by.split_whitespace()).enumerate() {
        let (column, transform) = term.split_once(':').unwrap();
        site.python(&format!(
            "
            from pyiceberg.transforms import parse_transform
            if {round}:
                with table().update_spec() as spec:
                    for it in table().spec().fields: spec.remove_field(it.name)
                    spec.add_field('{column}', parse_transform('{transform}'), 'by{round}')"
        ));
        site.send(&records);
        site.load();
    }
    let verdicts = site.python(
        "
        import math
        from pyiceberg.conversions import from_bytes
        from pyiceberg.partitioning import _to_partition_representation as internal
        now, wrong, rows_seen = table(), [], 0
        for task in now.scan().plan_files():
            file, rows = task.file, parquet(task.file.file_path).read().to_pylist()
            rows_seen += len(rows)
            plain = lambda value: value.bytes if isinstance(value, uuid.UUID) else value
            values = lambda field: [plain(None if row[field.name] is None else internal(field.field_type, row[field.name])) for row in rows]
            for index, part in enumerate(now.specs()[file.spec_id].fields):
                source = now.schema().find_field(part.source_id)
                expected = {part.transform.transform(source.field_type)(value) for value in values(source)}
                if expected != {plain(file.partition[index])}: wrong.append((str(part), expected, file.partition))
            for field in now.schema().fields:
                id, all = field.field_id, values(field)
                known = [it for it in all if it is not None] if not any(it != it for it in all) else []
                bounds = [plain(from_bytes(field.field_type, it[id])) for it in (file.lower_bounds, file.upper_bounds) if id in it]
                counts = (file.null_value_counts[id], file.nan_value_counts.get(id, 0))
                holds = bounds == [min(known), max(known)] or (field.name == 's' and bounds[0] <= min(known) and bounds[1] >= max(known)) if known else not bounds
                if not holds or counts != (all.count(None), sum(it != it for it in all)): wrong.append((field.name, all, bounds, counts))
        print(rows_seen, wrong)
        for filter in [\"ts < '1969-12-31T00:00:00+00:00'\", \"on = '0001-01-01'\", f\"s = '{'é' * 70}z'\", 'x is nan', 'x < 0', 'd < 0.00', 'id = 9 and s is null']:
            print(now.scan(filter).to_arrow().num_rows)",
    );
    assert_eq!(
        verdicts,
        ["120 []", "24", "24", "24", "24", "24", "24", "24"]
    );
    site.run("audit").expect(0);
}

#[test]
fn change_events_are_appended_as_a_history() {
    let site = Site::new(
        Kind::Iceberg,
        1,
        "cdc: debezium, columns: {op: $event.op, lsn: $event.source.lsn}",
    );
    let event = |op: &str, before: &str, after: &str, lsn: u8| {
        format!(r#"{{"op":"{op}","before":{before},"after":{after},"source":{{"lsn":{lsn}}}}}"#)
    };
    let (first, second) = (r#"{"id":1,"name":"a"}"#, r#"{"id":1,"name":"b"}"#);
    let toasted = r#"{"id":1,"name":"__debezium_unavailable_value"}"#;
    site.send([
        event("c", "null", first, 1),
        event("u", first, second, 2),
        event("u", "null", toasted, 3),
        event("d", second, "null", 4),
    ]);
    site.load();
    assert_eq!(
        site.landed(),
        [
            r#"{"id":1,"name":"a","op":"c","lsn":1}"#,
            r#"{"id":1,"name":"b","op":"u","lsn":2}"#,
            r#"{"id":1,"name":"b","op":"d","lsn":4}"#,
        ]
    );
    assert!(site.dead_letters()[0].contains("REPLICA IDENTITY FULL"));
}

#[test]
fn a_time_of_day_whose_unit_no_schema_tells_is_not_guessed() {
    let site = Site::new(
        Kind::Iceberg,
        1,
        "cdc: debezium, columns: {op: $event.op, at: {type: time}}",
    );
    let event =
        |at: u64| format!(r#"{{"op":"c","after":{{"at":{at},"price":"BNI="}},"source":{{}}}}"#);
    site.send([event(36_000_000), event(36_000_000_000)]);
    site.load().says("the type of `price` cannot be known");
    assert_eq!(
        site.python("print(*table().scan().to_arrow()['at'])"),
        ["10:00:00"]
    );
    assert!(site.dead_letters()[0].contains("milliseconds or microseconds"));
}
