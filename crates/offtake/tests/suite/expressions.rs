//! `sql` columns, `where`, hooks and `tables`.

use crate::mirror::{DIALECTS, Dialect, Mirror};

#[test]
fn the_database_computes_and_filters_and_a_failing_row_is_a_dead_letter() {
    for dialect in DIALECTS {
        // SQLite divides by zero without complaint.
        let failing = if dialect == Dialect::Sqlite {
            "json(CASE qty WHEN 0 THEN ''{'' ELSE 1 END)"
        } else {
            "(qty / qty)"
        };
        let keys = format!(
            "columns: {{total: {{sql: 'price * qty * {failing} -- a comment'}}}}, where: \"state <> 'test'\",
             inputs: {{price: numeric, state: {{from: .meta.state, type: text}}}}"
        );
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE t (id int, qty int, note text DEFAULT 'none', total numeric)",
            &keys,
        );
        mirror.load([
            r#"{"id":4,"qty":3,"price":1.5,"meta":{"state":"live"}}"#,
            r#"{"id":3,"qty":0,"price":1,"meta":{"state":"test"}}"#,
            r#"{"id":2,"qty":0,"price":1,"meta":{"state":"live"}}"#,
            r#"{"id":1,"qty":2,"note":"'); DROP TABLE t; --","meta":{"state":"live"}}"#,
        ]);
        mirror.expect(
            "SELECT * FROM t ORDER BY 1 DESC",
            &["4|3|none|4.5", "1|2|'); DROP TABLE t; --|NULL"],
        );
        mirror.expect_letters(&[(2, "table t refuses the row")]);
    }
}

#[test]
fn a_computed_key_serves_tombstones_too() {
    for dialect in DIALECTS {
        let keys = "mode: upsert, columns: {id: {sql: 'lower(mail)'}}, inputs: {mail: text}";
        let mirror = Mirror::new(dialect, "CREATE TABLE t (id text PRIMARY KEY, n int)", keys);
        mirror.load([
            r#"{"mail":"A","n":1}"#,
            r#"{"mail":"a","n":2}"#,
            r#"{"mail":"b","n":3}"#,
            "B =>",
            r#"{"n":4}"#,
        ]);
        mirror.expect("SELECT * FROM t", &["a|2"]);
        mirror.expect_letters(&[(4, "a row needs its key")]);
    }
}

#[test]
fn wrong_sql_stops_the_run_and_makes_no_dead_letters() {
    for dialect in [Dialect::Postgres, Dialect::Sqlite] {
        let mirror = Mirror::new(dialect, "CREATE TABLE t (id int)", "where: 'price > 0'");
        mirror.send([r#"{"id":1}"#]);
        mirror
            .scene
            .run("check --connect")
            .expect(2)
            .says("refuses the SQL for table t")
            .says("price");
        mirror.scene.run("run --until-end").expect(2).says("price");
        for hook in ["'INSERT INTO nowhere VALUES (1)'", "ROLLBACK"] {
            mirror.pipeline(&format!("after_batch: {hook}"), "");
            mirror
                .scene
                .run("run --until-end")
                .expect(2)
                .says("`sink.after_batch`");
        }
        mirror.expect("SELECT count(*) FROM t", &["0"]);
        mirror.pipeline("mode: insert", "");
        mirror.scene.load();
        mirror.expect("SELECT * FROM t", &["1"]);
        mirror.expect_letters(&[]);
    }
}

#[test]
fn hooks_run_around_the_run_and_within_each_batch() {
    for dialect in [Dialect::Postgres, Dialect::Sqlite] {
        let mirror = Mirror::new(dialect, "CREATE TABLE journal (hook text, n int)", "");
        let note = |hook| format!("\"INSERT INTO journal SELECT '{hook}', count(*) FROM t\"");
        let keys = format!(
            "before: ['CREATE TABLE t (id int)', {}], after_batch: {}, after: {}",
            note("before"),
            note("batch"),
            note("after")
        );
        mirror.pipeline(&keys, "batch: {records: 2}");
        mirror.load([r#"{"id":1}"#; 4]);
        mirror.expect(
            "SELECT * FROM journal ORDER BY n, hook DESC",
            &["before|0", "batch|2", "batch|4", "after|4"],
        );
    }
}

#[test]
fn a_record_reaches_all_of_its_tables_or_none() {
    for dialect in DIALECTS {
        let mirror = Mirror::new(
            dialect,
            "CREATE TABLE users (id int PRIMARY KEY, name text);
             CREATE TABLE orders (id int, user_id int REFERENCES users, qty int CHECK (qty > 0))",
            "tables: [{table: users, mode: upsert, columns: {id: .user.id, name: .user.name}}, {table: orders, columns: {user_id: .user.id}}]",
        );
        let order = |id, qty, user, name| {
            format!(r#"{{"id":{id},"qty":{qty},"user":{{"id":{user},"name":"{name}"}}}}"#)
        };
        mirror.load([
            order(1, "1", 7, "Ada"),
            order(2, "0", 7, "Bad"),
            order(3, "\"x\"", 8, "Bad"),
            order(4, "2", 9, "Cy"),
        ]);
        mirror.expect("SELECT * FROM users ORDER BY 1", &["7|Ada", "9|Cy"]);
        mirror.expect("SELECT * FROM orders ORDER BY 1", &["1|7|1", "4|9|2"]);
        mirror.expect_letters(&[(1, "table orders refuses"), (2, "for table orders")]);
    }
}
